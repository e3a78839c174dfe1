"""Compile with numba, and keep the machine code between runs wherever there is a folder to write to."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from platformdirs import user_cache_path

Record = Any  # one element of a numpy record array

PACKAGE = Path(__file__).parent
COMPILED_PACKAGES = ("ledger", "models", "policy")
# Compiled code never allocates, so it can do without reference counts, which would triple its time.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "nogil": True, "_nrt": False, "no_cfunc_wrapper": True}
INNER_OPTIONS: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True}


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function that only compiled code calls."""
    return cast(Function, numba.njit(**INNER_OPTIONS)(function))


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function that Python calls. It is compiled at its first call, unless an earlier run did so."""
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, cache_folder()  # type: ignore[attr-defined]
    try:
        return cast(Function, numba.njit(cache=bool(cache_folder()), **OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = before  # type: ignore[attr-defined]


def laid_out(values: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """An argument for a compiled function, which a strided or read-only array would compile again."""
    return np.require(values, dtype, ("C_CONTIGUOUS", "WRITEABLE"))


def entry_point(function: Any, *arguments: Any) -> Callable[..., Any]:
    """A compiled function for arguments of just these types, which it no longer checks at each call."""
    return function.compile(tuple(map(numba.typeof, arguments)))


@cache
def cache_folder() -> str:
    """Named after the source, since numba notices a change to a function's own file but not its callees'."""
    sources = sorted(path for name in COMPILED_PACKAGES for path in (PACKAGE / name).rglob("*.py"))
    digest = sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    for parent in (PACKAGE / "__pycache__", user_cache_path("offerpilot")):
        with suppress(OSError):
            (folder := parent / f"numba-{digest}").mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return str(folder)
    return ""
