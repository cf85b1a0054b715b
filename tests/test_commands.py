"""The commands, as a user runs them."""

import gc
import json
import os
import pathlib
import shlex
import shutil
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import psutil
import pytest
import toys

import rss_jax
from rss_jax import cli, evaluate, train
from rss_jax.runs.config import resolve
from rss_jax.runs.directory import RunDirectory
from rss_jax.runs.logs import read_records
from rss_jax.runs.training import Job

TOY = shlex.split(
    "--task toy_reward --num-envs 64 --n-steps 16 --net 16,16 --batch-size 256 --adaptive-lr --eval-episodes 50"
)


@pytest.fixture(autouse=True)
def leave_jax_s_settings_alone(monkeypatch):
    monkeypatch.setattr(cli, "keep_compiled_programs", lambda: None)


@pytest.fixture(scope="module")
def finished(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    python("-m", "toys", "train", *TOY, "--steps", "4e5", "--checkpoint-seconds", "0.1", cwd=folder)
    return RunDirectory(folder / "runs/toy_reward_1")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def assert_same_training(a, b):
    with np.load(a.checkpoints()[-1]) as first, np.load(b.checkpoints()[-1]) as second:
        np.testing.assert_equal(dict(first), dict(second))
    logs = [[{k: v for k, v in record.items() if "time/" not in k} for record in read_records(run)] for run in (a, b)]
    assert logs[0] == logs[1]


def test_the_main_job_writes_a_whole_run_and_a_second_process_compiles_no_kernel(python, tmp_path):
    command = "-m", "rss_jax.train", "--task", "go2_stabilize", "--steps", "1e5", "--eval-episodes", "32"
    cache = tmp_path / "cache"
    output = python(*command, cwd=tmp_path, RSS_JAX_CACHE=str(cache))
    assert "on lanes" in output.stderr
    assert "random action" in output.stdout
    first, second = (RunDirectory(tmp_path / f"runs/go2_stabilize_{n}") for n in (1, 2))
    assert {"episodes", "safe_rate", "safe_rate_interval", "success_rate"} <= json.loads(
        first.evaluation.read_text()
    ).keys()
    assert "image/svg+xml" in first.report.read_text()
    assert b"train/approx_kl" in next(first.path.glob("events.out.tfevents*")).read_bytes()

    kernels = {path: path.stat().st_mtime_ns for path in (cache / "kernels").iterdir()}
    assert len(kernels) == 2  # one to reset and one to step, for training and evaluation alike
    assert sum(path.stat().st_size for path in kernels) < 600_000  # the time to compile follows the size
    python("-m", "rss_jax.train", "--config", first.config, cwd=tmp_path, RSS_JAX_CACHE=str(cache))
    assert {path: path.stat().st_mtime_ns for path in (cache / "kernels").iterdir()} == kernels
    assert_same_training(first, second)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_bit_for_bit_in_a_new_process(python, finished, tmp_path, stop):
    run = RunDirectory(tmp_path / "a run")
    command = [sys.executable, toys.__file__, "train", "--config", finished.config, "--out", run.path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not (run.checkpoints() and len(read_records(run)) > 20):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.send_signal(stop)
        message = process.communicate()[1]
    assert not run.evaluation.exists()
    if stop == signal.SIGINT:
        assert (process.returncode, "Traceback" in message) == (130, False)
        assert f"--resume '{run.path}'" in message
        assert run.checkpoints()[-1] == run.checkpoint_at(read_records(run)[-1]["steps"])
    python("-m", "toys", "train", "--resume", run.path)
    assert_same_training(run, finished)


def test_evaluate_repeats_the_run_s_own_evaluation_and_takes_overrides(finished, capsys):
    def scores(*flags):
        assert evaluate.main([str(finished.path), "--json", "--episodes", "50", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    assert scores() == json.loads(finished.evaluation.read_text())
    assert scores("--env-override", "drift=2e-1")["safe_rate"] == 0


def test_a_two_player_run_can_be_attacked_in_every_way(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = "--task toy_reach --family off_policy --adversary --force-max 0.03 --num-envs 64 --net 8 --dstb-net 8"
    assert train.main([*flags.split(), "--steps", "1", "--eval-episodes", "50"]) == 0
    assert "--attack fresh" in capsys.readouterr().out

    def output(*flags):
        assert evaluate.main(["runs/toy_reach_sac_adv_1", "--episodes", "50", "--attack", *flags]) == 0
        return capsys.readouterr().out

    assert "not robustness" in output("trained")
    assert json.loads(output("random", "--force", "2", "--json"))["safe_rate"] == 0
    assert "Break force" in output("fresh", "--restarts", "1", "--steps", "1")
    attacked = RunDirectory(pathlib.Path("runs/toy_reach_sac_adv_attacked_1"))
    assert json.loads(attacked.evaluation.read_text())["force"] == 0.03
    assert "Survival against force" in attacked.report.read_text()


def test_a_policy_saved_on_one_device_layout_acts_alike_on_another(python, finished, tmp_path):
    policy = rss_jax.load(finished.path).policy
    replicated = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ["devices"]), jax.P())
    assert len(replicated.device_set) == 2
    jax.device_put(policy, replicated).save(tmp_path / "policy.npz")
    code = "import sys, pathlib, numpy; from rss_jax.learners.policy import Policy\n"
    code += "print(Policy.load(pathlib.Path(sys.argv[1]))(numpy.array([-0.28])).item())"
    assert float(python("-c", code, tmp_path / "policy.npz").stdout) == policy(np.array([-0.28])).item()


def test_load_starts_from_a_run_and_resume_can_extend_one(finished, tmp_path):
    run = RunDirectory(tmp_path / "warm")
    assert train.main([*TOY, "--steps", "0", "--load", str(finished.path), "--out", str(run.path)]) == 0
    toys.assert_trees_equal(rss_jax.load(run.path).policy, rss_jax.load(finished.path).policy)
    assert train.main(["--resume", str(run.path), "--steps", "2048"]) == 0
    assert [record["steps"] for record in read_records(run)] == [1024, 2048]


def test_memory_levels_off_with_logging_saving_and_evaluation(tmp_path):
    settings = {"task": "toy_reach", "num_envs": 128, "steps": 2048 * 300, "checkpoint_seconds": 0.05, **toys.QUICK}
    job, usage, run = Job(resolve(settings)), [], RunDirectory(tmp_path)

    def measure(record):
        if record["steps"] % (2048 * 50) == 0:
            job.evaluate(run)
            gc.collect()
            usage.append((len(jax.live_arrays()), psutil.Process().memory_info().rss))

    job.train(run, measure)
    assert usage[-1][0] <= usage[1][0]
    assert usage[-1][1] - usage[1][1] < 15e6
    assert len(run.checkpoints()) == 2


def test_a_user_s_text_stays_text_in_the_report(finished, tmp_path):
    source = tmp_path / "<script>"
    shutil.copytree(finished.path, source)
    train.main([*TOY, "--steps", "0", "--load", str(source), "--out", str(tmp_path / "run")])
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (train, "--task go2_stabilise", "Did you mean 'go2_stabilize'"),
        (train, "--task toy_avoid --step 5", "Did you mean '--steps'"),
        (train, "--task toy_avoid --steps many", "steps cannot be 'many'"),
        (train, "--task toy_avoid --problem reach-avoid", "no target"),
        (train, "--task toy_avoid --normalize-reward", "g is never normalised"),
        (train, "--task toy_avoid --env-override drift", "K=V"),
        (train, "--task toy_avoid --env-override drif=1", "Did you mean 'drift'"),
        (train, "--task toy_avoid --backend mujoco", "evaluate only"),
        (train, "--task go2_stabilize --num-envs 1e9", "GB of memory"),
        (train, "--task toy_avoid --config missing.yaml", "missing.yaml"),
        (train, "--task toy_avoid --out run", "already holds a run"),
        (train, "--task go2_stabilize --load run", "go2_stabilize has 12 actions"),
        (train, "--resume run --lr 1", "takes only --steps"),
        (train, "--resume damaged", "is damaged"),
        (train, "--resume go2_stabilize", "--load go2_stabilize"),
        (train, "--task toy_avoid --adversary", "has no adversary"),
        (train, "--task toy_reach --adversary --force-max=-1e0", "force_max cannot be"),
        (train, "--task toy_reach --family sac --n-epochs 3", "n_epochs is a setting of PPO"),
        (train, "--task go2_stabilize --family sac --buffer-size 1e9", "GB of memory"),
        (train, "", "Name a task"),
        (evaluate, "rum", "Did you mean 'run'"),
        (evaluate, "damaged", "is damaged"),
        (evaluate, "go2_stabilize --attack trained", "no trained attacker"),
        (evaluate, "go2_stabilize --attack fresh --force -5", "force cannot be '-5'"),
        (evaluate, "go2_stabilize --force 5", "when the attack is none"),
        (evaluate, "go2_stabilize --attack fresh --out run", "already holds a run"),
        (evaluate, "run --attack fresh", "has no adversary"),
        (evaluate, "run --episodes 0", "episodes cannot be '0'"),
        (evaluate, "run --backend mujoco", "no MuJoCo model"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(finished, tmp_path, monkeypatch, capsys, command, flags, message):
    monkeypatch.chdir(tmp_path)
    for name in ("run", "damaged"):
        shutil.copytree(finished.path, name)
    damaged = RunDirectory(pathlib.Path("damaged"))
    for path in damaged.checkpoints()[-1], damaged.policy:
        os.truncate(path, 1000)
    before = contents(tmp_path)
    assert cli.run(command.main, flags.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert contents(tmp_path) == before
    assert not pathlib.Path("runs").exists()


def test_two_processes_cannot_train_in_one_directory(python, finished):
    with finished.locked():
        assert "Another process" in python("-m", "toys", "train", "--resume", finished.path, check=False).stderr


def test_help_and_listing_load_nothing_heavy_and_importing_changes_no_setting(python):
    code = """
import sys, rss_jax, rss_jax.train, rss_jax.evaluate
rss_jax.list_tasks(), rss_jax.train._parser().format_help()
assert not {"jax", "mujoco", "numpy"} & set(sys.modules)
import jax, jax.experimental, flax, optax
before = dict(jax.config.values)
[getattr(rss_jax, name) for name in rss_jax.__all__], rss_jax.make("go2_stabilize").system.engine
assert {name: jax.config.values[name] for name in before} == before
"""
    assert python("-c", code).stdout == ""
