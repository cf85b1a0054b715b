import pathlib
import re

import pytest

from rss_jax.runs.config import resolve
from rss_jax.runs.recipes import parse_yaml
from rss_jax.tasks import registry

ROOT = pathlib.Path(__file__).parents[1]


def blocks(language):
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    found = ((page, re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)) for page in pages)
    return [pytest.param(text, id=f"{page.stem}-{i}") for page, texts in found for i, text in enumerate(texts)]


@pytest.mark.parametrize("code", blocks("python"))
def test_an_example_runs(code, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", dict(registry._REGISTERED))
    exec(code, {"__name__": __name__})


@pytest.mark.parametrize("text", blocks("yaml"))
def test_a_recipe_is_read(text):
    assert resolve(parse_yaml(text, "the manual")).run.task in text


def test_ci_runs_the_readme_s_test_command():
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] in (ROOT / "README.md").read_text().splitlines()
