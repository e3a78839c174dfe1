"""The error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot be used. The message names the cause; the command line prints it alone."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A hint to append to a message about a misspelt name, or nothing."""
    by_lower = {option.lower(): option for option in known}
    close = get_close_matches(name.lower(), by_lower, n=1)
    return f" (did you mean {by_lower[close[0]]!r}?)" if close else ""
