"""Numbers and dates as people type them. What can't be read comes back as a gap."""

import datetime
import math
import re
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.core.arrays import Floats
from flower_cl.data.tables.columns import as_text
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.marks import Marks
from flower_cl.data.tables.schema import Cells, Column
from flower_cl.data.tables.zones import OFFSET, on_clock
from flower_cl.errors import SetupError

# Wider than what is accepted, so that "1,5" and "$3" are asked about and don't become categories.
LIKE_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}(']?[$€£]?\s?-?[.,]?\d[\d.,'\N{RIGHT SINGLE QUOTATION MARK}\s]*"
    r"([eE][-+]?\d+)?\s?[-%$€£)]?"
)
_BARE = re.compile(r"[-+.0-9eE]*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY_AND_MONTH = r"^(\d{1,2})[-/.](\d{1,2})[-/.](?:\d{4}|\d{2})\b"
LIKE_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|{DAY_AND_MONTH}|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}})([T ]\d{{1,2}}:.*)?",
    re.IGNORECASE,
)


def distinct_cells(cells: Cells) -> Cells:
    """Each cell that isn't a gap once, indexed by the row in which it first occurs."""
    return cells.dropna().drop_duplicates().astype(object)


def are_marks(values: Cells, marks: Marks) -> "np.ndarray[Any, np.dtype[np.bool_]]":
    """For each value, whether it is one of the marks."""
    return np.array([as_text(value).casefold() in marks for value in values], bool)


def marks_in(cells: Cells, marks: Marks) -> list[str]:
    """The marks that occur among the cells, each as it is spelt there."""
    texts = [value for value in cells.unique() if isinstance(value, str)]
    return [text for text in texts if text.strip().casefold() in marks]


def distinct_values(cells: Cells, marks: Marks) -> Cells:
    """The distinct cells that are neither gaps nor marks."""
    values = distinct_cells(cells)
    return values[~are_marks(values, marks)]


def parse_numbers(values: Cells, form: TableFormat) -> Cells:
    """Finite floats, by the format's decimal and thousands marks."""
    return values.map(lambda cell: parse_number(cell, form)).astype(float)


def parse_number(cell: Any, form: TableFormat) -> float:
    """One cell as a finite float, or else NaN."""
    if isinstance(cell, str):
        cell = " ".join(cell.split()).replace("\N{MINUS SIGN}", "-")
        if form.thousands and _grouped(form.thousands).fullmatch(cell):
            cell = cell.replace(form.thousands, "")
        if "_" in cell or ("." in cell and form.decimal != "."):
            return np.nan
        cell = cell.replace(form.decimal, ".")
    try:
        number = float(cell.real if isinstance(cell, complex) else cell)
    except (ValueError, TypeError, OverflowError):
        return np.nan
    return number if math.isfinite(number) else np.nan


@cache
def _grouped(thousands: str) -> re.Pattern[str]:
    return re.compile(rf"[-+]?\d{{1,3}}({re.escape(thousands)}\d{{3}})+(\D\d*)?")


def bare_numbers(cells: Cells, marks: Marks, form: TableFormat) -> Floats | None:
    """The usual column, read at once: each cell is a mark, or a number as a program writes it.

    >>> bare_numbers(pd.Series(["1.5", "NA"], dtype=object), frozenset({"na"}), TableFormat())
    array([1.5, nan])
    """
    if cells.dtype != object or form.decimal != "." or form.thousands == ".":
        return None
    typed = cells.to_numpy()
    try:
        has_value = np.array([cell.casefold() not in marks for cell in typed], bool)
        if not _BARE.fullmatch("".join(typed[has_value])):
            return None
        values = typed[has_value].astype(float)
    except (AttributeError, ValueError):  # a cell that is no text, or no number
        return None
    if not np.isfinite(values).all():
        return None
    numbers = np.full(len(typed), np.nan)
    numbers[has_value] = values
    return numbers


def starts_with_day(values: Cells) -> bool | None:
    """Whether dates such as 14/03/2025 put the day first. None if no date shows it."""
    first, second = _first_two_numbers(values)
    if (first > 12).any():
        return True
    if (second > 12).any():
        return False
    return None


def parse_dates(values: Cells, column: Column) -> Cells:
    """Times on the column's clock. One that reads both ways is an error, unless the order shows."""
    first, second = _first_two_numbers(values)
    dayfirst = column.dayfirst
    if dayfirst is None:
        dayfirst = starts_with_day(values)
    unclear = values[(first - second).abs().to_numpy() > 0]
    if dayfirst is None and len(unclear):
        raise SetupError(
            f"row {unclear.index[0]}: {unclear.iloc[0]!r} could start with the day or the month. "
            "Set dayfirst = true or dayfirst = false."
        )
    month = second if dayfirst else first
    # pandas would silently swap a day and a month that don't fit the order.
    fits_order = ~(month > 12).to_numpy()
    is_date = np.array([_is_date(value) for value in values], bool)
    texts = values.map(as_text).astype(object).where(is_date & fits_order)
    if dayfirst:
        texts = texts.replace(r"^(\d{1,2})([-/.])(\d{1,2})(?=[-/.])", r"\3\2\1", regex=True)
    if column.zone is None and column.by_clock:
        texts = texts.replace(OFFSET, r"\1", regex=True)
    times = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)
    if column.zone is None:
        return times.dt.tz_localize(None)
    has_offset = np.array([bool(OFFSET.search(str(text))) for text in texts], bool)
    local = times.dt.tz_convert(column.zone).dt.tz_localize(None)
    return local.where(has_offset, times.dt.tz_localize(None))


def parse_date(cell: Any, column: Column) -> np.datetime64 | None:
    """One cell as a time on the column's clock, to the microsecond. None if its order is unknown.

    >>> [parse_date("01/02/2025", Column("date", dayfirst)) for dayfirst in (True, None)]
    [np.datetime64('2025-02-01T00:00:00.000000'), None]
    """
    dayfirst = column.dayfirst
    if not isinstance(cell, datetime.date | np.datetime64):
        cell = as_text(cell)
        if not LIKE_DATE.fullmatch(cell):
            return None
        if start := re.match(DAY_AND_MONTH, cell):
            day, month = start.groups() if dayfirst else start.groups()[::-1]
            if dayfirst is None or int(month) > 12:
                return None
            cell = f"{month}{cell[start.end(1) : start.start(2)]}{day}{cell[start.end(2) :]}"
    try:
        when: np.datetime64 = on_clock(pd.Timestamp(cell).as_unit("us"), column).to_datetime64()
    except (ValueError, ArithmeticError, NotImplementedError):
        return None
    return when


def _is_date(value: Any) -> bool:
    return isinstance(value, datetime.date) or bool(LIKE_DATE.fullmatch(as_text(value)))


def _first_two_numbers(values: Cells) -> tuple[Cells, Cells]:
    parts = values.map(as_text).astype(object).str.extract(DAY_AND_MONTH).astype(float)
    return parts[0], parts[1]
