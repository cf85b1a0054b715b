"""Reading YAML as people type it: recipe files, and the values on a command line."""

import pathlib
from typing import Any

import yaml

from rss_jax.errors import InputError

MAX_BYTES, MAX_DEPTH = 100_000, 8


class _Loader(yaml.SafeLoader):
    """Refuses what YAML would otherwise get wrong in silence: a repeated key, and 010 read as eight."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for i, (key, _) in enumerate(node.value):
            if key.value in keys[:i]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if node.value.lstrip("+-").isdigit() else node.value.replace("_", "")


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH or isinstance(event, yaml.AliasEvent):
                raise InputError(f"{source} must have no aliases, and nest at most {MAX_DEPTH} deep.")
        return yaml.load(text, _Loader)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source} cannot be read as YAML: {error}") from None


def read_recipe(path: pathlib.Path) -> dict[str, Any]:
    with path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is too large for a recipe: the limit is {MAX_BYTES:,} bytes.")
    recipe = parse_yaml(text, str(path))
    if not isinstance(recipe, dict | None):
        raise InputError(f"{path} must hold lines of the form `key: value`.")
    return recipe or {}
