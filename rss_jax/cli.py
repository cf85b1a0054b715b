"""What the commands share: flags, errors without tracebacks, and output."""

import argparse
import ctypes
import dataclasses
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from rss_jax.errors import InputError, unknown
from rss_jax.learners.settings import ALIASES
from rss_jax.runs.recipes import parse_yaml
from rss_jax.runs.report import caption, curve_table, notes, score_table
from rss_jax.settings import annotations

INTERRUPTED = 130  # the shell's status for Ctrl-C
_MALLOPT = {-1: 2**30, -4: 0, -8: 1}  # M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Parser(argparse.ArgumentParser):
    """Only the flags that were typed appear in the result, so that they can be laid over a recipe."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(
            f"rss {command}", description=description, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        self.add_argument(
            "--env-override",
            action="append",
            metavar="K=V",
            help="a setting of the task, such as friction=1.0; repeatable",
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See --help.")

    def add_settings(self, title: str, settings: type) -> None:
        """A flag for each described field that has none. Values stay text, to be checked as those of a recipe are."""
        group, types = self.add_argument_group(title), annotations(settings)
        for field in dataclasses.fields(settings):
            if "help" in field.metadata and _flag(field.name) not in self._option_string_actions:
                flags = [_flag(field.name), *(_flag(alias) for alias, name in ALIASES.items() if name == field.name)]
                kind = types[field.name]
                options: dict[str, Any] = {"metavar": "|".join(get_args(kind)) if get_origin(kind) is Literal else "X"}
                if kind is bool:
                    options = {"action": argparse.BooleanOptionalAction}
                elif type(None) in get_args(kind):
                    options["type"] = lambda text: None if text.lower() == "none" else text
                group.add_argument(*flags, help=field.metadata["help"], **options)

    def values(self, argv: Sequence[str] | None) -> dict[str, Any]:
        namespace, extra = self.parse_known_args(argv)
        if extra:
            raise unknown("option", extra[0].split("=")[0], self._option_string_actions)
        values = vars(namespace)
        if "env_override" in values:
            values["env_overrides"] = dict(map(_override, values.pop("env_override")))
        return values


def _override(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--env-override takes K=V, such as friction=1.0, and was given {text!r}.")
    return name.strip(), parse_yaml(value, f"--env-override {name}")


def keep_compiled_programs() -> None:
    """Turns on XLA's disk cache, beside our own. Only a command may change JAX's settings."""
    import jax

    from rss_jax.kernels.lanes.cache import MAX_CACHE_BYTES, Target, cache_directory, fingerprint

    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        processor = fingerprint("", Target.host())[:12]  # machines that share a home must not share machine code
        jax.config.update("jax_compilation_cache_dir", str(cache_directory() / f"xla-{processor}"))
        jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def keep_freed_memory() -> None:
    """Or glibc returns XLA's working memory after each iteration, and each must fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOPT.items():
            ctypes.CDLL(None).mallopt(option, value)


def print_scores(scores: Mapping[str, Any]) -> None:
    print(caption(scores))
    _print_table(score_table(scores))
    if "curve" in scores:
        print()
        _print_table(curve_table(scores))
    for note in notes(scores):
        print(note)


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def run(command: Callable[[Sequence[str] | None], int], argv: Sequence[str] | None = None) -> int:
    """The command's exit status, with a one-line message if it cannot go on."""
    keep_freed_memory()
    try:
        return command(argv)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
