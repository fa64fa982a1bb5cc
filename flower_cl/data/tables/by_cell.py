"""Reads each cell by itself, as the pool's schema says. A cell that won't fit is a missing value.

Private sharing's noise hides one row, so no cell may raise an error or change how another is read.
pandas can't promise that: it infers one time resolution for a column, and its hash tables take 1
for True, and cut a text off at a zero byte.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.data.tables.columns import as_text
from flower_cl.data.tables.formats import PLAIN, TableFormat
from flower_cl.data.tables.marks import Marks
from flower_cl.data.tables.parsing import bare_numbers, parse_date, parse_number
from flower_cl.data.tables.schema import Cells, Column
from flower_cl.errors import listing

SHOWN_LETTERS = 60


def text_of(cell: Any) -> str | None:
    """A cell as it would be typed, or None if it is missing or has no such form.

    >>> text_of(7.0), text_of(float("nan")), text_of(10**5000)
    ('7', None, None)
    """
    if isinstance(cell, str):
        return cell.strip()
    try:
        if pd.api.types.is_scalar(cell) and pd.isna(cell):
            return None
        return as_text(cell.item() if isinstance(cell, np.floating) else cell)
    except (ValueError, ArithmeticError, NotImplementedError):
        return None


def read_by_cell(cells: Cells, column: Column, form: TableFormat = PLAIN) -> NDArray[Any]:
    """Floats, times or texts, with the column's marks as missing values.

    >>> read_by_cell(pd.Series(["1.5", "?", "many", 2], dtype=object), Column("number"))
    array([1.5, nan, nan, 2. ])
    """
    marks = column.marks | form.added_marks
    if column.kind == "number":
        numbers = bare_numbers(cells, marks, form)
        if numbers is not None:
            return numbers
        return np.array(_each(cells, marks, lambda cell: parse_number(cell, form)), float)
    if column.kind == "date":
        dates = form.with_dayfirst(column)
        return np.array(_each(cells, marks, lambda cell: parse_date(cell, dates)), "M8[us]")
    texts = _each(cells, marks, text_of)
    return np.array([math.nan if text is None else text for text in texts], object)


def with_missing_for_misfits(
    cells: Cells, column: Column, source: object, form: TableFormat = PLAIN
) -> Cells:
    """As ``read_by_cell``, with a warning that names the cells that were lost."""
    values = read_by_cell(cells, column, form)
    marks = column.marks | form.added_marks
    lost = [text_of(cell) for cell in cells[pd.isna(values)].tolist()]
    misfits = [text[:SHOWN_LETTERS] for text in lost if text and text.casefold() not in marks]
    if misfits:
        warnings.warn(
            f"{source}, column {cells.name!r}: {listing(dict.fromkeys(misfits), most=3)} can't be "
            f"read as a {column.kind}, and in private sharing counts as missing. Mend that, or "
            "state the file's format, before the budget is spent.",
            stacklevel=2,
        )
    read: Cells = pd.Series(values, cells.index, dtype=values.dtype, name=cells.name)
    return read


def warn_of_rows(source: object, numbers: Sequence[int], trouble: str) -> None:
    """Tell the site's owner what private sharing does with these rows, if there are any."""
    if numbers:
        noun = "row" if len(numbers) == 1 else "rows"
        warnings.warn(f"{source}, {noun} {listing(numbers, most=5)}: {trouble}", stacklevel=3)


def _each(cells: Cells, marks: Marks, parse: Callable[[Any], Any]) -> list[Any]:
    """None for a mark. Each distinct text is parsed once."""

    def read(cell: Any) -> Any:
        text = text_of(cell)
        return None if text is None or text.casefold() in marks else parse(cell)

    read_text = cache(read)
    return [read_text(cell) if type(cell) is str else read(cell) for cell in cells.tolist()]
