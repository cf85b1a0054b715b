"""The error that means "fix your input". Commands print it without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A request, setting or file that cannot be used. The message names the cause."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest that does."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices) or 'nothing'}."
    return InputError(f"Unknown {what} {name!r}. {hint}")
