"""Files of named arrays. They are NumPy archives with checksums: reading one runs no code and detects damage."""

import contextlib
import json
import os
import pathlib
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

import jax
import numpy as np

from rss_jax.errors import InputError

FORMAT_VERSION = 1
_HEADER = "header.json"


@contextlib.contextmanager
def replacing(path: pathlib.Path) -> Iterator[IO[bytes]]:
    """Writes beside the path, then renames, so that a crash or a full disk leaves the old file whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: pathlib.Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _named_leaves(tree: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in jax.tree.leaves_with_path(tree)}


def write_arrays(path: pathlib.Path, kind: str, header: Mapping[str, Any], tree: Any) -> None:
    text = json.dumps({"kind": kind, "version": FORMAT_VERSION, **header})
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **{_HEADER: np.array(text)}, **_named_leaves(tree))


def read_arrays(path: pathlib.Path, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header, and each array by its path in the tree."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(str(arrays.pop(_HEADER)))
        found, version = header["kind"], int(header["version"])
    except FileNotFoundError:
        raise InputError(f"There is no {kind} at {path}.") from None
    except (OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"The {kind} {path} is damaged: {error}.") from None
    if found != kind:
        raise InputError(f"{path} holds a {found}, not a {kind}.")
    if version > FORMAT_VERSION:
        raise InputError(f"The {kind} {path} has format {version}, which needs a newer rss_jax.")
    return header, arrays


def fill_tree(template: Any, arrays: Mapping[str, np.ndarray], source: pathlib.Path) -> Any:
    """The template's tree, with each leaf taken from the array of the same name, shape and type."""
    expected = _named_leaves(template)
    for name, leaf in expected.items():
        found = (arrays[name].shape, arrays[name].dtype) if name in arrays else "nothing"
        if found != (leaf.shape, leaf.dtype):
            raise InputError(f"{source} does not fit: {name} should be {(leaf.shape, leaf.dtype)}, but is {found}.")
    return jax.tree.unflatten(jax.tree.structure(template), jax.device_put([arrays[name] for name in expected]))
