"""Python arguments, which may also be written as their flags are."""

from collections.abc import Iterable
from typing import Any

from offerpilot.errors import InputError


def as_number(name: str, given: Any) -> float:
    """A number, or text such as "0.3" or "30%"."""
    try:
        if isinstance(given, str) and given.strip().endswith("%"):
            return float(given.strip()[:-1]) / 100
        return float(given)
    except TypeError, ValueError:
        raise InputError(f"{name} is {given!r}; it must be a number") from None


def as_list(given: Any) -> list[Any]:
    """Several values, one value, or text such as "1,2"."""
    if isinstance(given, str):
        return [part.strip() for part in given.split(",") if part.strip()]
    return list(given) if isinstance(given, Iterable) else [given]


def as_holdout(given: Any) -> float:
    if not 0 < (share := as_number("holdout", given)) <= 1:
        raise InputError(f"holdout is {share:g}; it must be above 0 and at most 1")
    return share


def as_seed(given: Any) -> int:
    if not ((seed := as_number("seed", given)) >= 0 and seed % 1 == 0):
        raise InputError(f"seed is {given}; it must be a whole number, 0 or more")
    return int(seed)
