import pytest

from rss_jax import InputError
from rss_jax.runs.config import resolve
from rss_jax.runs.recipes import read_recipe

CLEAN = "task: toy_reach\nsteps: 100000000\nseed: 10\nlearning_rate: 0.0003\nnet: [64, 32]\nadaptive_lr: true\n"


def read(tmp_path, content):
    path = tmp_path / "recipe.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return resolve(read_recipe(path))


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("100000000", "1e8").replace("0.0003", "3e-4"),
        CLEAN.replace("100000000", "100_000_000").replace("seed: 10", "seed: 010"),
        CLEAN.replace("100000000", "1.0E+8").replace("true", "yes"),
        CLEAN.replace("[64, 32]", "64, 32").replace("learning_rate", "lr") + "env_overrides:\n",
        CLEAN.replace("\n", "  \r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_a_recipe_as_people_type_it_reads_as_a_clean_one(tmp_path, typed):
    config = read(tmp_path, typed)
    assert config == read(tmp_path, CLEAN)
    assert (config.run.steps, config.run.seed, config.learner.net) == (10**8, 10, (64, 32))


def test_flags_beat_the_file_which_beats_the_task_s_recipe():
    file = {"task": "go2_stabilize", "seed": 1, "gamma": 0.5, "env_overrides": {"friction": 1.0, "pushes": 0}}
    config = resolve(file, {"seed": "2", "env_overrides": {"pushes": 2}})
    assert (config.run.seed, config.learner.gamma, config.learner.problem) == (2, 0.5, "reach-stay")
    assert config.run.env_overrides == {"friction": 1.0, "pushes": 2}


def test_a_resolved_configuration_reads_back_unchanged(tmp_path):
    config = resolve({"task": "go2_locomote", "lr": 1e-5, "env_overrides": {"friction": [0.5, 1.0]}})
    assert read(tmp_path, config.to_yaml()) == config


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "learing_rate: 1", "Did you mean 'learning_rate'"),
        (CLEAN + "seed: 3", "line 7: seed is given twice"),
        (CLEAN + "lr: 0.1", "learning_rate is given twice"),
        (CLEAN + "normalize_reward: true", "g is never normalised"),
        (CLEAN + "num_envs: 10.5", "num_envs cannot be 10.5"),
        (CLEAN + "clip_range: .inf", "finite"),
        (CLEAN + "policy_kwargs: 3", "policy_kwargs cannot be 3"),
        (CLEAN + "version: 2", "newer rss_jax"),
        (CLEAN + "gamma: [", "line 7"),
        (CLEAN + "load: !!python/object/apply:os.getcwd []", "constructor"),
        (CLEAN + "a: &a [1]\nb: *a", "no aliases"),
        pytest.param("[" * 50_000, "nest at most", id="deep"),
        pytest.param("#" * 200_000, "too large", id="large"),
        (b"task: \xff\xfe\xfd", "cannot be read"),
        ("- toy_reach", "key: value"),
        ("", "Name a task"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
