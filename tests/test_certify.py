"""certify and evaluate --shield, as a user runs them."""

import json
import pathlib
import shutil
import types

import numpy as np
import onnx
import pytest

import rss_jax
from rss_jax import certify, cli, evaluate, train
from rss_jax.filters.actors import Viewer, onnx_actor
from rss_jax.filters.critic import AMPLE_MARGIN
from rss_jax.runs.shielded import Nominal, new_design


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a fallback that keeps a point between two walls, and a certified shield."""
    folder = tmp_path_factory.mktemp("shields")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        flags = "--task toy_reach --problem avoid --num-envs 64 --net 16,16 --batch-size 256 --eval-episodes 50"
        assert train.main([*flags.split(), "--steps", "1e5", "--out", "fallback"]) == 0
        flags = "--shield qcbf --nominal toys:outwards --attack random --risk 0.05 --fit-steps 1.2e6 --attacker-steps 1"
        assert certify.main(["fallback", *flags.split()]) == 0
        shutil.move("runs/toy_reach_qcbf_1", "certified")
        shutil.rmtree("runs")
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))


def scores(capsys, *flags):
    capsys.readouterr()
    assert evaluate.main(["fallback", "--json", "--episodes", "200", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def write_onnx(path, batch, inputs=1):
    graph = f"double (float[{batch}, {inputs}] x) => (float[{batch}, {inputs}] y) {{ y = Add(x, x) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {graph}'), path)
    return pathlib.Path(path)


def test_a_certified_shield_saves_a_hostile_controller_and_is_not_just_the_fallback(capsys):
    certificate = json.loads(pathlib.Path("certified/certificate.json").read_text())
    assert certificate["upper_bound"] <= certificate["risk"] == 0.05
    assert certificate["conditions"].items() >= {"task": "toy_reach", "horizon": 50, "attack": "random"}.items()
    assert certificate["conditions"]["randomisation"]["high"] == 0.5
    result = scores(capsys, "--shield", "certified", "--nominal", "toys:outwards", "--attack", "random", "--seed", "5")
    assert result["safe_rate"] > 0.92
    assert result["baselines"]["nominal_alone"]["safe_rate"] == 0
    assert result["fallback_rate"] < result["intervention_rate"] < 0.7
    assert certificate["intervention_rate"] == pytest.approx(result["intervention_rate"], abs=0.05)
    assert min(result["episode"]["g"]) < 0.5
    assert "One episode" in pathlib.Path("runs/toy_reach_shielded_1/report.html").read_text()


def test_the_fitted_q_is_near_the_lowest_margin_that_follows():
    critic = rss_jax.load_shield("certified").design.critic
    x, u = np.float32(np.meshgrid(np.linspace(0.45, 0.8, 8), np.linspace(-0.5, 1, 4))).reshape(2, -1, 1)
    path = [x + 0.1 * u]
    for _ in range(30):
        path.append(path[-1] + 0.1 * critic.fallback(path[-1]))
    lowest = np.minimum(1 - np.abs(path).max(0), AMPLE_MARGIN)[:, 0]
    assert np.abs(critic(x, u) - lowest).mean() < 0.08
    assert (critic(x, u) - lowest).max() < 0.03  # it errs towards caution, even at the wall


@pytest.mark.parametrize("shield", ["gameplay --horizon 8 --delay 1 --futures 2", "rcbf --fit-steps 1"])
def test_the_red_team_attacks_the_whole_shielded_system(capsys, shield):
    flags = f"--shield {shield} --nominal toys:outwards --threshold=-3"
    flags += " --attacker-steps 1 --attack fresh --steps 1 --restarts 1 --force 0.15"
    assert scores(capsys, *flags.split())["safe_rate"] < 0.1  # nothing holds against more than the motor has


def test_no_certificate_is_written_if_no_threshold_will_do(capsys):
    flags = ["fallback", "--shield", "rollout", "--nominal", "fallback", "--env-override", "drift=0.2", "--risk", "0.2"]
    assert certify.main([*flags, "--horizon", "9", "--futures", "1"]) == 1
    assert "no certificate" in capsys.readouterr().err
    assert not pathlib.Path("runs").exists()


def test_training_through_a_certified_shield_resumes():
    flags = "--task toy_reward --num-envs 64 --net 8 --eval-episodes 5 --shield certified --steps 1 --out learner"
    assert train.main(flags.split()) == train.main(["--resume", "learner", "--steps", "4000"]) == 0
    assert pathlib.Path("learner/metrics.jsonl").read_text().count("train/intervention_rate") == 3


@pytest.mark.parametrize("batch", ["N", 1])
def test_an_onnx_file_is_a_controller(batch):
    pytest.importorskip("onnxruntime")
    actor = onnx_actor(write_onnx("double.onnx", batch), rss_jax.make("toy_reach"))
    np.testing.assert_allclose(actor(np.float32([[0.1], [-0.3]])), [[0.2], [-0.6]])


def test_each_controller_builds_its_own_observation():
    stander, walker = rss_jax.load("go2_stabilize"), rss_jax.load("go2_walker_flat")
    for fallback, nominal in (stander, "go2_walker_flat"), (walker, "go2_stabilize"):
        assert new_design(fallback, "value", Nominal.named(nominal)).world.spec.task_id == "go2_walker_flat"

    reordered = types.SimpleNamespace(observation_layout=dict(reversed(walker.task.observation_layout.items())))
    terms = {name: np.arange(size) + i for i, (name, size) in enumerate(walker.task.observation_layout.items())}
    seen = Viewer.of(stander.policy, reordered).seen(np.concatenate(list(reversed(terms.values()))))
    np.testing.assert_array_equal(seen, np.concatenate([terms[name] for name, _ in stander.policy.info.terms]))


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (certify, "fallback", "--shield"),
        (certify, "fallback --shield qbcf --nominal fallback", "Did you mean 'qcbf'"),
        (certify, "fallback --shield value --nominal fallback --risk 1e-4", "at least 46,050"),
        (certify, "fallback --shield value --nominal fallback --confidence 99", "confidence cannot be '99'"),
        (certify, "fallback --shield value --nominal go2_walker_flat", "differ in robot"),
        (certify, "fallback --shield value --nominal fallback --task toy_slow", "differ in period"),
        (certify, "fallback --shield value --nominal fallback --task toy_geared", "differ in action map"),
        (certify, "fallback --shield value --nominal fallback --kappa 0.5", "qcbf, rcbf"),
        (certify, "fallback --shield value --nominal fallback --attack trained", "never met the shield"),
        (certify, "fallback --shield value --nominal fallback --out certified", "already holds a certificate"),
        (certify, "fallback --shield rollout --nominal fallback --horizon 8", "twice the delay"),
        (certify, "fallback --shield rollout --nominal fallback --futures 4000 --episodes 1e6", "GB of memory"),
        (certify, "fallback --shield value --nominal toys:inwards", "cannot be imported"),
        (certify, "fallback --shield value --nominal math:sqrt", "must be a JAX function"),
        (certify, "fallback --shield value --nominal wide.onnx", "must map float32 [batch, 1]"),
        (certify, "fallback --shield value --nominal text.onnx", "cannot be read as ONNX"),
        (evaluate, "fallback --nominal fallback", "without --shield"),
        (evaluate, "fallback --shield value", "--nominal"),
        (evaluate, "fallback --shield valu", "Did you mean 'value'"),
        (evaluate, "fallback --shield certified", "--nominal toys:outwards"),
        (evaluate, "fallback --shield certified --kappa 0.1", "fixed in a certified shield"),
        (evaluate, "go2_stabilize --shield certified", "other weights"),
        (evaluate, "fallback --shield swapped", "not the file that was certified"),
        (evaluate, "fallback --shield edited", "has been edited"),
        (train, "--task go2_stabilize --shield certified", "differ in robot"),
        (train, "--task toy_reach --shield fallback", "no certificate.json"),
    ],
)
def test_bad_input_gets_one_line(capsys, command, flags, message):
    if ".onnx" in flags:
        pytest.importorskip("onnxruntime")
    write_onnx("wide.onnx", "N", inputs=3)
    pathlib.Path("text.onnx").write_text("not a graph")
    shutil.copy("certified/expected_0.npz", shutil.copytree("certified", "swapped") + "/fallback.npz")
    edited = pathlib.Path(shutil.copytree("certified", "edited"), "certificate.json")
    edited.write_text(json.dumps(json.loads(edited.read_text()) | {"threshold": -9}))
    capsys.readouterr()
    assert cli.run(command.main, flags.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not pathlib.Path("runs").exists()
