"""One sheet of an Excel or OpenDocument workbook, read by calamine."""

from itertools import islice
from typing import Any

import pyarrow as pa

from offerpilot.errors import InputError, needs_lake
from offerpilot.files import local_copy
from offerpilot.labels import find_word
from offerpilot.tables.frames import FrameTable
from offerpilot.tables.text_files import MAX_TITLE_ROWS, header_row

EXACT_BELOW = 1e15  # A spreadsheet keeps 15 digits.


def open_workbook(path: str, sheet: str) -> FrameTable:
    """The named sheet, or with "" the only visible one that is a table, and not a column of notes."""
    with needs_lake(f"the workbook {path}"):
        from python_calamine import CalamineError, CalamineWorkbook
    try:
        with local_copy(path) as copy, CalamineWorkbook.from_path(copy) as book:
            cells = _sheet(book, path, sheet).to_python(preserve_errors=True)
    except CalamineError as error:
        raise InputError(f"cannot read the workbook {path}: {error}") from None
    origin = f"{path}#{sheet}" if sheet else path
    rows = [row for row in cells if any(not isinstance(cell, str) or cell.strip() for cell in row)]
    if not rows:
        raise InputError(f"{origin} is empty")
    top = [[_text(cell).strip() for cell in row] for row in rows[:MAX_TITLE_ROWS]]
    above = header_row(top)
    named = {i: name for i, name in enumerate(top[above]) if name}
    columns = [_column([row[i] for row in islice(rows, above + 1, None)]) for i in named]
    return FrameTable(pa.table(columns, names=list(named.values())), origin)


def _sheet(book: Any, path: str, name: str) -> Any:
    from python_calamine import SheetVisibleEnum

    if name:
        if (index := find_word(book.sheet_names, name)) is None:
            raise InputError(f"{path} has no sheet {name!r}; its sheets are {', '.join(book.sheet_names)}")
        return book.get_sheet_by_index(index, load_merged_cells=False)
    visible = (sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible)
    filled = [sheet for name in visible if (sheet := _sheet(book, path, name)).height]
    filled = [sheet for sheet in filled if sheet.width > 1 and sheet.height > 1] or filled
    if len(filled) > 1:
        names = ", ".join(sheet.name for sheet in filled)
        raise InputError(f"{path} has several sheets ({names}); name one, as in '{path}#{filled[0].name}'")
    return filled[0] if filled else _sheet(book, path, book.sheet_names[0])


def _column(cells: list[Any]) -> pa.Array:
    if all(cell == "" or (type(cell) in (int, float) and abs(cell) < EXACT_BELOW) for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array([_text(cell) or None for cell in cells], pa.string())


def _text(cell: Any) -> str:
    if type(cell) not in (int, float):
        return str(getattr(cell, "value", cell))  # An error such as #DIV/0! has a value.
    text = f"{cell:.15G}"
    # A fourth decimal shows that the point in 1.234 does not mark thousands.
    return f"{text}0" if len(text.partition(".")[2]) == 3 else text
