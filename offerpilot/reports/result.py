"""The methods of every result."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from offerpilot.errors import InputError
from offerpilot.files import atomic_write
from offerpilot.reports.page import Page

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """Prints as text, shows itself in a notebook, and becomes a dictionary, a frame or an HTML page.

    A subclass gives `to_dict` and `page`, and `rows` where it has a main table. A dataclass needs
    `repr=False` to keep the text as its repr.
    """

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        raise NotImplementedError

    def page(self) -> Page:
        """What the text, the notebook and the report say."""
        raise NotImplementedError

    def rows(self) -> list[dict[str, Any]]:
        """The main table, with numbers as numbers. By default, one row of the single values."""
        return [{key: value for key, value in self.to_dict().items() if not isinstance(value, dict | list)}]

    def to_pandas(self) -> pd.DataFrame:
        """The main table as a pandas frame."""
        try:
            import pandas as pd
        except ImportError:
            raise InputError("to_pandas() needs pandas: pip install pandas") from None
        return pd.DataFrame(self.rows())

    def write_report(self, path: str | PathLike[str]) -> None:
        """Write one HTML page that needs no other file and no network."""
        from offerpilot.reports.html import render

        check_report_name(path)
        html = render(self.page())
        with atomic_write(path) as draft:
            draft.write_text(html, encoding="utf-8")

    report = write_report

    def __str__(self) -> str:
        return str(self.page())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from offerpilot.reports.html import render

        return render(self.page(), embedded=True)


def check_report_name(path: str | PathLike[str]) -> None:
    """Refuse a name that could be a table's. Commands call this before their work, to fail early."""
    if not fspath(path).lower().endswith((".html", ".htm")):
        raise InputError(f"a report's name must end in .html, unlike {path}")


def plain(value: Any) -> Any:
    """Python's own types throughout, with None for numbers that JSON cannot hold."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
