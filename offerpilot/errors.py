"""The error that users are meant to see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot be used. The message names the cause; the command line prints it alone."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A hint to append to a message about a misspelt name, or nothing."""
    by_lower = {option.lower(): option for option in known}
    close = get_close_matches(name.lower(), by_lower, n=1)
    return f" (did you mean {by_lower[close[0]]!r}?)" if close else ""


@contextmanager
def needs_lake(what: str) -> Iterator[None]:
    """Name the extra to install when an import in the block fails."""
    try:
        yield
    except ImportError:
        raise InputError(f'{what} needs the lake extra: pip install "offerpilot[lake]"') from None
