"""One spelling for a category or an id, whether it comes from a file, a frame or a request."""

import re
from collections.abc import Sequence
from decimal import Decimal
from unicodedata import normalize

# Whole numbers are left alone, so that "007" and "7" stay two ids, and so is "12e3", which may be hex.
RESPELT = r"-0|[+-]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+\.?[0-9]*[eE][+-][0-9]{1,3})|(?i:true|false)"
_respelt = re.compile(RESPELT, re.ASCII).fullmatch


def label(value: object) -> str:
    """The level that `value` belongs to: 1, 1.0 and "1.00" are all "1". A missing value is ""."""
    if value is None or value != value:
        return ""
    text = str(value).strip()
    if not text.isascii():  # What looks the same is the same: accents, and spaces that do not break.
        return normalize("NFC", text).replace("\u00a0", " ").replace("\u202f", " ")
    if not _respelt(text):
        return text
    if text.isalpha():
        return text.lower()
    digits = f"{Decimal(text):f}"
    digits = digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def caseless(level: str) -> str:
    """The same for "Gold" and "GOLD". A lone letter is a code, whose case may matter."""
    return level.casefold() if len(level) > 1 else level


def find_word(levels: Sequence[str], word: str) -> int | None:
    """The index of `word`, as written or else in another case."""
    if word in levels:
        return levels.index(word)
    wanted = caseless(word)
    return next((index for index, level in enumerate(levels) if caseless(level) == wanted), None)
