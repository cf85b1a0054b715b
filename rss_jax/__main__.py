"""usage: rss train | evaluate | certify | tasks

train     train a policy, evaluate it and write a run directory
evaluate  score a run or a shipped policy
certify   calibrate a shield, and bound its failure rate
tasks     list the tasks

Add --help to a command for its options."""

import importlib
import sys
from collections.abc import Sequence

from rss_jax import cli
from rss_jax.errors import unknown
from rss_jax.tasks.registry import list_tasks

_MODULES = ("train", "evaluate", "certify")


def _dispatch(argv: Sequence[str] | None) -> int:
    command, *rest = argv or ["--help"]
    if command in _MODULES:
        return importlib.import_module(f"rss_jax.{command}").main(rest)
    if command not in ("tasks", "-h", "--help"):
        raise unknown("command", command, [*_MODULES, "tasks"])
    print("\n".join(list_tasks()) if command == "tasks" else __doc__)
    return 0


def main() -> int:
    return cli.run(_dispatch, sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
