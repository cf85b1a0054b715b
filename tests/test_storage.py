import numpy as np
import pytest

from rss_jax import InputError, storage

TREE = {"weights": np.arange(300, dtype=np.float32), "count": np.int32(7)}


def test_any_damage_is_refused_or_harmless(tmp_path):
    path, rng, refused = tmp_path / "file.npz", np.random.default_rng(0), 0
    storage.write_arrays(path, "checkpoint", {}, TREE)
    whole = path.read_bytes()
    for place in rng.integers(0, len(whole), 400):
        flipped = whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            path.write_bytes(damaged)
            try:
                tree = storage.fill_tree(TREE, storage.read_arrays(path, "checkpoint")[1], path)
            except InputError:
                refused += 1
            else:
                np.testing.assert_equal({name: np.asarray(x) for name, x in tree.items()}, TREE)
    assert refused > 600


def test_a_pickle_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.savez(tmp_path / "file.npz", weights=np.array([Payload()]))
    with pytest.raises(InputError, match="damaged"):
        storage.read_arrays(tmp_path / "file.npz", "policy")
    assert not (tmp_path / "ran").exists()


def test_another_kind_or_a_newer_format_is_named(tmp_path):
    storage.write_arrays(tmp_path / "file.npz", "policy", {"version": 2}, TREE)
    with pytest.raises(InputError, match="holds a policy, not a checkpoint"):
        storage.read_arrays(tmp_path / "file.npz", "checkpoint")
    with pytest.raises(InputError, match="newer rss_jax"):
        storage.read_arrays(tmp_path / "file.npz", "policy")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    storage.write_text(tmp_path / "file", "old")
    with pytest.raises(ValueError, match="allow_pickle"):
        storage.write_arrays(tmp_path / "file", "policy", {}, {"a": np.ones(9), "b": np.array([print])})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
