"""Reads a table's cells as the numbers, dates and texts that a model's schema asks for.

Runs and exported models both read their tables here. An export carries this module's source, so
it may import only the standard library, NumPy, pandas and ``flower_cl.errors``.
"""

import datetime
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from flower_cl.errors import SetupError, listing, suggestion

Kind: TypeAlias = Literal["number", "date", "text"]
Cells: TypeAlias = "pd.Series[Any]"
Markers: TypeAlias = frozenset[str]
"""Missing-value markers: the texts that people type for "no value", in lower case."""

NO_LABEL: Markers = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", r"\n"})
"""The markers of the target column, where a dash or a full stop may be a class."""
NO_TEXT: Markers = NO_LABEL | {"-", "--", "\N{EN DASH}", "\N{EM DASH}", "."}
"""The markers of a column of categories or sentences."""
ALSO_WORDS: Markers = frozenset({"none", "nat"})
"""Markers among numbers and dates that are values in text, as in none, mild, severe."""
NO_VALUE: Markers = NO_TEXT | ALSO_WORDS
"""The markers of a column of numbers or dates."""


def as_markers(words: Iterable[str]) -> Markers:
    """Put a user's missing-value markers in the form in which cells are compared with them."""
    return frozenset(word.strip().casefold() for word in words)


@dataclass(frozen=True)
class Column:
    """The rules by which one column is read.

    Attributes
    ----------
    dayfirst : whether 01/02/2024 is the first of February. None while that is unknown.
    missing : the column's missing-value markers. With None, a file is read with the usual markers,
        and text in a DataFrame stays as it is.
    fill_value : the value that a missing cell stands for. It is set for a column that has a value
        such as "NA", which ``pd.read_csv`` turns into a missing one.
    zone : the time zone of its dates. A date that states no zone is in this one.
    by_clock : whether dates become local times with no zone: those of ``zone`` or, without one, of
        each date's own offset. With neither setting, a text that states an offset is read in UTC.
    numbered : whether its texts stand for numbers: codes in digits, or a data set's class names.
        It is hashed as those numbers, and a model that was trained on numbers gets them.
    """

    kind: Kind
    dayfirst: bool | None = None
    # Earlier releases stored a base model's printed form, which must stay as it was.
    missing: Markers | None = field(default=None, repr=False)
    fill_value: str | None = field(default=None, repr=False)
    zone: str | None = field(default=None, repr=False)
    by_clock: bool = field(default=False, repr=False)
    numbered: bool = field(default=False, repr=False)

    @property
    def markers(self) -> Markers:
        """The column's own missing-value markers, or else the usual ones for its kind."""
        if self.missing is not None:
            return self.missing
        return NO_TEXT if self.kind == "text" else NO_VALUE


Schema: TypeAlias = dict[Hashable, Column]


@dataclass(frozen=True)
class Notation:
    """How one file writes numbers, dates and missing values, as its settings state."""

    decimal: str = "."
    thousands: str | None = None
    dayfirst: bool | None = None
    markers: Markers = frozenset()

    def applied_to(self, column: Column) -> Column:
        """Give a column of dates this file's order of day and month, if the file states one."""
        return column if self.dayfirst is None else replace(column, dayfirst=self.dayfirst)


USUAL = Notation()


def kind_of(dtype: Any) -> Kind:
    """The kind of column that a pandas type holds. Booleans are categories."""
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":  # the usual case, checked quickly
        return "number"
    if types.is_datetime64_any_dtype(dtype):
        return "date"
    if types.is_numeric_dtype(dtype) and not types.is_bool_dtype(dtype):
        return "number"
    return "text"


def as_text(cell: Any) -> str:
    """Write a cell as a person would type it.

    >>> as_text(7.0), as_text(" clay ")
    ('7', 'clay')
    """
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip()


# Whole tables


def conform(
    table: pd.DataFrame, schema: Schema, source: object, notation: Notation | None = None
) -> pd.DataFrame:
    """Select the schema's columns, and give them its types. A cell that doesn't fit is an error.

    ``source`` names the table in messages. A ``notation`` says that the cells come from a file.
    Without one, text keeps its type and padding.

    >>> conform(pd.DataFrame({"PH": ["6.5", "?"]}), {"ph": Column("number")}, "rows")["ph"].tolist()
    [6.5, nan]
    """
    table = select(table, schema, source)
    changed = {}
    problems = []
    for name in _columns_to_read(table, schema, notation):
        cells = table[name]
        try:
            read = _read_column(cells, schema[name], notation)
        except SetupError as problem:
            problems.append(f"{source}, column {name!r}, {problem}")
            continue
        if read is not cells:
            changed[name] = read
    if problems:
        raise SetupError("\n".join(problems))
    if not changed:
        return table
    if len(changed) == len(schema):
        return pd.DataFrame(changed)
    parts = [table.drop(columns=list(changed)), pd.DataFrame(changed)]
    return select(pd.concat(parts, axis="columns"), schema, source).copy()


def check_spelling_kept(
    table: pd.DataFrame, codes: Mapping[Hashable, Mapping[float, str]], source: object
) -> None:
    """Refuse numbers that were codes before pandas read them, as it makes 7 of 007.

    Such a number would silently count as an unknown category. ``codes`` has those that a model
    learned, by column and by number.
    """
    for name, by_number in codes.items():
        own = find_column(table, name)
        if own is None or kind_of(getattr(table[own], "dtype", object)) != "number":
            continue
        lost = table[own][table[own].isin(list(by_number))]
        if len(lost):
            raise SetupError(
                f"{source} has numbers in the column {own!r}, where the model learned codes such "
                f"as {by_number[float(lost.iloc[0])]!r}. Read that column as text, in pandas with "
                f"dtype={{{own!r}: str}}."
            )


def _columns_to_read(
    table: pd.DataFrame, schema: Schema, notation: Notation | None
) -> list[Hashable]:
    """List all columns but those that are numbers already and hold no marker such as -999."""
    dtypes = table.dtypes.tolist()
    numeric = {dtype for dtype in set(dtypes) if kind_of(dtype) == "number"}
    to_read = {
        name
        for (name, column), dtype in zip(schema.items(), dtypes, strict=True)
        if column.kind != "number" or dtype not in numeric
    }
    for markers in {column.missing for column in schema.values()}:
        if markers and notation is None and numbers_among(markers):
            names = [name for name in schema.keys() - to_read if schema[name].missing == markers]
            has_marker = table[names].isin(numbers_among(markers)).any()
            to_read.update(has_marker.index[has_marker])
    return [name for name in schema if name in to_read]


def _read_column(cells: Cells, column: Column, notation: Notation | None) -> Cells:
    """Read one column. If nothing needs to change, the same object is returned."""
    is_text_of_file = notation is not None and column.kind == "text"
    if is_text_of_file or kind_of(cells.dtype) != column.kind:
        cells = _convert(cells, column, notation or USUAL)
    elif notation is None:
        cells = _without_markers(cells, column)
    if column.kind == "date":
        return _in_zone(cells, column)
    if column.fill_value is not None and cells.hasnans:
        return cells.astype(object).where(cells.notna(), column.fill_value)
    return cells


def _convert(cells: Cells, column: Column, notation: Notation) -> Cells:
    """Parse cells into the column's type. Each distinct value is parsed once."""
    markers = column.markers | notation.markers
    if column.kind == "number":
        numbers = bare_numbers(cells, markers, notation)
        if numbers is not None:
            return pd.Series(numbers, cells.index, name=cells.name)
    values = distinct_values(cells, markers)
    fix = f'if it means "no value", add it to missing; for categories, set text = ["{cells.name}"]'
    if column.kind == "text":
        parsed = values.map(as_text).astype(object)
    elif column.kind == "number":
        parsed = parse_numbers(values, notation)
        fix = f'for 1,5 set decimal = ","; for 1,500 set thousands = ","; {fix}'
    else:
        parsed = _parse_dates(values, notation.applied_to(column))
        fix = f"for the other order of day and month, set this file's dayfirst; {fix}"
    if parsed.hasnans:
        unread = values[parsed.isna().to_numpy()]
        raise SetupError(
            f"row {unread.index[0]}: {unread.iloc[0]!r:.60} is not a {column.kind}. "
            f"Correct it, or: {fix}."
        )
    places = pd.Index(values, dtype=object).get_indexer(pd.Index(cells, dtype=object))
    read = parsed.array.take(places, allow_fill=True)
    return pd.Series(read, cells.index, dtype=parsed.dtype, name=cells.name)


# Columns by name


def name_key(name: Hashable) -> str:
    """Reduce a column's name to a form in which case and padding don't count."""
    return " ".join(str(name).split()).casefold()


def find_name(names: Collection[Hashable], name: Hashable) -> Hashable | None:
    """Find this name or, failing that, the only one that differs from it by case or padding."""
    if name in names:
        return name
    return finder(names)(name)


def finder(names: Iterable[Hashable]) -> Callable[[Hashable], Hashable | None]:
    """Make a function that does ``find_name`` among these names, and indexes them only once."""
    listed = _as_list(names)
    exact = set(listed)
    by_key: dict[str, list[Hashable]] = {}

    def find(name: Hashable) -> Hashable | None:
        if name in exact:
            return name
        if not by_key:
            for other in listed:
                by_key.setdefault(name_key(other), []).append(other)
        alike = by_key.get(name_key(name), [])
        return alike[0] if len(alike) == 1 else None

    return find


def find_column(table: pd.DataFrame, name: Hashable) -> Hashable | None:
    """Find the table's own spelling of a column's name, or None if it has no such column."""
    return find_name(table.columns, name)


def locate(available: Iterable[Hashable], wanted: Iterable[Hashable], source: object) -> list[int]:
    """Find the position of each wanted column. One that is absent or ambiguous is an error.

    >>> locate(["Depth", "b", "B"], ["B", "depth "], "The pool")
    [2, 0]
    """
    available = _as_list(available)
    wanted = _as_list(wanted)
    repeated = [name for name, count in Counter(available).items() if count > 1]
    if repeated:
        raise SetupError(f"{source}: more than one column is called {listing(repeated)}.")
    positions = {name: position for position, name in enumerate(available)}
    spelt_exactly = set(wanted)
    spare = [name for name in available if name not in spelt_exactly]
    find_spare = finder(spare)
    found = [name if name in positions else find_spare(name) for name in wanted]
    claims = Counter(found)
    lost = [
        name
        for name, match in zip(wanted, found, strict=True)
        if match is None or claims[match] > 1
    ]
    if lost:
        message = f"{source} has no column {listing(lost)}."
        if spare:
            message += f" {suggestion(lost[0], spare)}"
        raise SetupError(message)
    return [positions[name] for name in found]


def select(table: pd.DataFrame, names: Iterable[Hashable], source: object) -> pd.DataFrame:
    """Take the named columns, in that order and under those names."""
    names = list(names)
    if table.columns.tolist() == names and not table.columns.has_duplicates:
        return table
    positions = locate(table.columns, names, source)
    return table.iloc[:, positions].set_axis(names, axis="columns")


def _as_list(names: Iterable[Hashable]) -> list[Hashable]:
    """List the names. Iterating over a pandas index one by one is slow."""
    return names.tolist() if isinstance(names, pd.Index) else list(names)


# Missing values


def distinct_cells(cells: Cells) -> Cells:
    """List each cell that isn't missing once, indexed by the row in which it first occurs."""
    return cells.dropna().drop_duplicates().astype(object)


def distinct_values(cells: Cells, markers: Markers) -> Cells:
    """List the distinct cells that are neither missing nor missing-value markers."""
    values = distinct_cells(cells)
    return values[~are_markers(values, markers)]


def are_markers(values: Cells, markers: Markers) -> NDArray[np.bool_]:
    """Say for each value whether it is one of the missing-value markers."""
    return np.array([as_text(value).casefold() in markers for value in values.tolist()], bool)


def markers_in(cells: Cells, markers: Markers) -> list[str]:
    """List the missing-value markers that occur among the cells, each as it is spelt there."""
    texts = [value for value in cells.unique() if isinstance(value, str)]
    return [text for text in texts if text.strip().casefold() in markers]


def _without_markers(cells: Cells, column: Column) -> Cells:
    """Replace the markers by missing values, in cells that have their type already."""
    if not column.missing or column.kind == "date":
        return cells
    if column.kind == "number":
        markers: list[Any] = numbers_among(column.missing)
    else:
        markers = markers_in(cells, column.missing)
    if not markers:
        return cells
    if isinstance(cells.dtype, pd.StringDtype):
        cells = cells.astype(object)  # as from a file, whose missing values are NaN and not pd.NA
    return cells.mask(cells.isin(markers))


@lru_cache(maxsize=16)
def numbers_among(markers: Markers) -> list[float]:
    """List the markers such as -999, which pandas reads as a number like any other."""
    numbers = [parse_number(marker, USUAL) for marker in sorted(markers)]
    return [number for number in numbers if not math.isnan(number)]


# Numbers

_BARE = re.compile(r"[-+.0-9eE]*")


def parse_numbers(values: Cells, notation: Notation) -> Cells:
    """Apply ``parse_number`` to each value."""
    return values.map(lambda cell: parse_number(cell, notation)).astype(float)


def parse_number(cell: Any, notation: Notation) -> float:
    """Read a cell as a finite float, by the file's decimal and thousands signs, or else as NaN."""
    if isinstance(cell, str):
        cell = " ".join(cell.split()).replace("\N{MINUS SIGN}", "-")
        if notation.thousands and _grouped(notation.thousands).fullmatch(cell):
            cell = cell.replace(notation.thousands, "")
        if "_" in cell or ("." in cell and notation.decimal != "."):
            return np.nan
        cell = cell.replace(notation.decimal, ".")
    try:
        number = float(cell.real if isinstance(cell, complex) else cell)
    except (ValueError, TypeError, OverflowError):
        return np.nan
    return number if math.isfinite(number) else np.nan


def bare_numbers(cells: Cells, markers: Markers, notation: Notation) -> NDArray[np.float64] | None:
    """Read a whole column at once, if each cell is a marker or a number as programs write it.

    This is the fast path for the usual column. Any other gives None.

    >>> bare_numbers(pd.Series(["1.5", "NA"], dtype=object), frozenset({"na"}), USUAL)
    array([1.5, nan])
    """
    if cells.dtype != object or notation.decimal != "." or notation.thousands == ".":
        return None
    typed = cells.to_numpy()
    try:
        has_value = np.array([cell.casefold() not in markers for cell in typed], bool)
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


@cache
def _grouped(thousands: str) -> re.Pattern[str]:
    return re.compile(rf"[-+]?\d{{1,3}}({re.escape(thousands)}\d{{3}})+(\D\d*)?")


# Dates

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([-/.])(\d{1,2})(?=[-/.](?:\d{4}|\d{2})\b)")
LIKE_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|{_DAY_AND_MONTH.pattern}[-/.](\d{{4}}|\d{{2}})"
    rf"|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})([T ]\d{{1,2}}:.*)?",
    re.IGNORECASE,
)
OFFSET = re.compile(r"(?i)(:\d\d(?:[.,]\d+)?(?: ?[ap]m)?) ?(z|utc|gmt|(?:utc|gmt)?[-+]\d[\d:]*)$")
"""Matches the end of a time, and the offset from UTC that follows it."""


def starts_with_day(texts: Iterable[str]) -> bool | None:
    """Say whether dates such as 14/03/2025 put the day first, or None if no date shows it."""
    starts = list(filter(None, map(_DAY_AND_MONTH.match, texts)))
    if any(int(start[1]) > 12 for start in starts):
        return True
    if any(int(start[3]) > 12 for start in starts):
        return False
    return None


def parse_date(cell: Any, column: Column) -> np.datetime64 | None:
    """Read one cell as a local time, to the microsecond, whatever the other cells hold.

    The result is None if the cell is no date, or if the order of its day and month is unknown.

    >>> [parse_date("01/02/2025", Column("date", dayfirst)) for dayfirst in (True, None)]
    [np.datetime64('2025-02-01T00:00:00.000000'), None]
    """
    if not isinstance(cell, datetime.date | np.datetime64):
        cell = _with_month_first(as_text(cell), column.dayfirst)
        if cell is None:
            return None
    try:
        when = pd.Timestamp(cell).as_unit("us")
        if when.tzinfo is not None and (column.zone is not None or not column.by_clock):
            when = when.tz_convert(column.zone or datetime.UTC)
        local: np.datetime64 = when.tz_localize(None).to_datetime64()
    except (ValueError, ArithmeticError, NotImplementedError):
        return None
    return local


def _parse_dates(values: Cells, column: Column) -> Cells:
    """Read values as local times, with NaT for those that are no dates.

    A date such as 01/02/2025 is an error, unless the column or another value shows the order.
    """
    typed = [as_text(value) for value in values.tolist()]
    dayfirst = column.dayfirst
    if dayfirst is None:
        dayfirst = starts_with_day(typed)
    if dayfirst is None:
        for place, start in enumerate(map(_DAY_AND_MONTH.match, typed)):
            if start and int(start[1]) != int(start[3]):
                raise SetupError(
                    f"row {values.index[place]}: {values.iloc[place]!r} could start with the day "
                    "or the month. Set dayfirst = true or dayfirst = false."
                )
    texts = [_with_month_first(text, bool(dayfirst)) for text in typed]
    if column.zone is None and column.by_clock:
        texts = [text and OFFSET.sub(r"\1", text) for text in texts]
    times = pd.to_datetime(np.array(texts, object), format="mixed", errors="coerce", utc=True)
    local = times.tz_localize(None)
    if column.zone is not None:
        has_offset = np.array([bool(text and OFFSET.search(text)) for text in texts], bool)
        local = local.where(~has_offset, times.tz_convert(column.zone).tz_localize(None))
    return pd.Series(local)


def _with_month_first(text: str, dayfirst: bool | None) -> str | None:
    """Rewrite a date so that pandas reads it in the right order, or give None if it can't be.

    Left to itself, pandas silently swaps a day and a month that don't fit the order.
    """
    if not LIKE_DATE.fullmatch(text):
        return None
    start = _DAY_AND_MONTH.match(text)
    if start is None:
        return text
    day, month = (start[1], start[3]) if dayfirst else (start[3], start[1])
    if dayfirst is None or int(month) > 12:
        return None
    return f"{month}{start[2]}{day}{text[start.end() :]}"


def _in_zone(cells: Cells, column: Column) -> Cells:
    """Put typed dates in the column's time zone. Those that state no zone are in it already."""
    has_zone = isinstance(cells.dtype, pd.DatetimeTZDtype)
    if has_zone and column.by_clock:
        local = cells if column.zone is None else cells.dt.tz_convert(column.zone)
        return local.dt.tz_localize(None)
    if has_zone or column.by_clock or column.zone is None:
        return cells
    when_clocks_change: dict[str, Any] = {"ambiguous": True, "nonexistent": "shift_forward"}
    return cells.dt.tz_localize(column.zone, **when_clocks_change)
