"""What every method does around its own work, so that a Python call and a command behave alike."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, get_args

from offerpilot.errors import InputError
from offerpilot.files import keep_inputs
from offerpilot.impact.common.result import Result
from offerpilot.impact.common.threads import one_blas_thread
from offerpilot.reports.result import check_report_name

type Names = str | Sequence[str]

INPUTS = ("source", "result", "spending")
PLACES = {*INPUTS, "out", "scheduler"}  # Never echoed: a URL may hold a secret.


def analysis[**Arguments](method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Accept each option as its flag is written, `report` included, and list the options in the result."""
    kinds = {name: get_args(kind) or (kind,) for name, kind in method.__annotations__.items()}
    defaults = method.__kwdefaults__ or {}

    @wraps(method)
    def run(*args: Arguments.args, **given: Arguments.kwargs) -> Result:
        report: Any = given.pop("report", None)
        given.pop("json", None)
        if report:
            check_report_name(report)
        inputs = [*args, *(given.get(name) for name in INPUTS)]
        outputs: list[Any] = [report, given.get("out")]
        for output in outputs:
            keep_inputs(output, inputs)
        if "no_replacement" in given:
            given["replacement"] = not given.pop("no_replacement")
        options: Any = {
            name: _parsed(name, value, kinds.get(name, ()))
            for name, value in given.items()
            if value is not None or name not in defaults
        }
        with one_blas_thread():
            result = method(*args, **options)
        flags = [_flag(name, options[name]) for name in kinds if name in options and name not in PLACES]
        result = replace(
            result, about={**result.about, "Options": "; ".join(filter(None, flags)) or "the defaults"}
        )
        if report:
            result.write_report(report)
        return result

    return run


def as_names(names: Names, known: Callable[[str], bool]) -> list[str]:
    """A list of names. Text is split at its commas, unless the whole of it is a `known` name."""
    if isinstance(names, str):
        names = [names] if known(names) else [name.strip() for name in names.split(",") if name.strip()]
    return list(dict.fromkeys(names))


def as_number(name: str, value: Any, kind: type) -> Any:
    """An int or a float, from any number or from its text."""
    try:
        if kind is float or float(value) == int(float(value)):
            return kind(float(value))
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(f"{name} must be a {'whole ' * (kind is int)}number, not {value!r}")


def _parsed(name: str, value: Any, kinds: tuple[Any, ...]) -> Any:
    if value is None and name == "control":  # As `--control None` reads in Python.
        return "None"
    if kinds == (Names,) and not isinstance(value, str):
        return [str(item) for item in value] if isinstance(value, Iterable) else [str(value)]
    if str in kinds and int not in kinds and name not in PLACES and isinstance(value, list | tuple):
        raise InputError(f"{name} takes one value, not {value!r}")
    return as_number(name, value, kinds[0]) if kinds[:1] in ((int,), (float,)) else value


def _flag(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool) and name in ("replacement", "sequential"):
        return "no-replacement" * (not value) if name == "replacement" else flag * value
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    text = (
        ",".join(value) if isinstance(value, list) else f"{value:.12g}" if isinstance(value, float) else value
    )
    return f"{flag} {text}" if text != "" else ""
