"""Decides how each column of a table is read, and saves those rules as JSON.

There are two steps. ``infer_schema`` gives a file's columns their types, once for all of a
party's files. ``settle`` and ``settle_zone`` then fix one model's rules for texts and dates, from
the cells that it is trained on.
"""

import datetime
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.data.codes import holds_codes, may_hold_codes
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.reader import (
    LIKE_DATE,
    NO_TEXT,
    NO_VALUE,
    OFFSET,
    USUAL,
    Cells,
    Column,
    Markers,
    Schema,
    are_markers,
    as_markers,
    as_text,
    bare_numbers,
    distinct_cells,
    distinct_values,
    finder,
    kind_of,
    parse_numbers,
    starts_with_day,
)

LIKE_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}(']?[$€£]?\s?-?[.,]?\d[\d.,'\N{RIGHT SINGLE QUOTATION MARK}\s]*"
    r"([eE][-+]?\d+)?\s?[-%$€£)]?"
)
"""Matches more than can be read, so that "1,5" and "$3" get a message and aren't categories."""
MISSING_TO_PANDAS = {"None", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan"}
"""Words that can be values, and that ``pd.read_csv`` turns into missing ones."""

CellsAndFormat = tuple[pd.DataFrame, TableFormat]


def infer_schema(files: Sequence[CellsAndFormat]) -> Schema:
    """Give each of the first file's columns a type, from the first file that has values in it.

    The schema keeps the missing-value markers that all files share. Any other marker holds only in
    its own file.
    """
    added = frozenset.intersection(*(form.added_markers for _, form in files))
    lifted = frozenset().union(*(form.lifted_markers for _, form in files))
    lead, _ = files[0]
    finders = [finder(table.columns) for table, _ in files]
    schema: Schema = {}
    for name in lead.columns:
        column = _from_first_with_values(name, files, finders)
        markers = column.markers
        if column.kind == "text":
            markers -= lifted
        schema[name] = replace(column, missing=markers | added)
    return schema


def _from_first_with_values(
    name: Hashable,
    files: Sequence[CellsAndFormat],
    finders: list[Callable[[Hashable], Hashable | None]],
) -> Column:
    for (table, form), find in zip(files, finders, strict=True):
        found = find(name)
        if found is None:
            continue
        column = _infer(table[found], form)
        if column is not None:
            return column
    return Column("number")


def _infer(cells: Cells, form: TableFormat) -> Column | None:
    """Find a column's type from the settings or its values. With no values, there is none."""
    if form.lists_as_numbers(cells.name):
        return Column("number")
    if form.lists_as_text(cells.name):
        return Column("text")
    column = _by_values(cells, form)
    if column is not None and column.kind == "number" and holds_codes(cells):
        return Column("text", numbered=True)
    return column


def _by_values(cells: Cells, form: TableFormat) -> Column | None:
    markers = NO_VALUE | form.added_markers
    numbers = bare_numbers(cells, markers, form.notation)
    if numbers is not None and np.isfinite(numbers).any():
        return Column("number")
    values = distinct_values(cells, markers)
    if values.empty:
        return None
    stored = kind_of(cells.dtype)
    if stored == "date":
        zone = zone_of(cells.dtype)
        return Column("date", zone=zone, by_clock=zone is None)
    if stored != "text" or isinstance(cells.dtype, pd.CategoricalDtype):
        return Column(stored)
    if _mostly(LIKE_DATE, cells, values):
        return _date_column([as_text(value) for value in values], form.dayfirst)
    if _mostly(LIKE_NUMBER, cells, values):
        return Column("number")
    return Column("text")


def _mostly(pattern: re.Pattern[str], cells: Cells, values: Cells) -> bool:
    """Whether most of the distinct values match, or most of the cells that have a value."""
    fits = np.array([bool(pattern.fullmatch(as_text(value))) for value in values])
    fitting = values[fits]
    if fitting.empty:
        return False
    if len(fitting) * 2 > len(values):
        return True
    return bool(cells.isin(fitting).sum() * 2 > cells.isin(values).sum())


def _date_column(texts: list[str], dayfirst: bool | None) -> Column:
    """Make the rules for a file's dates, in the time zone that they state.

    If they state no zone or several, each date is read as its own local time.
    """
    if dayfirst is None:
        dayfirst = starts_with_day(texts)
    zones = set()
    for offset in {match[2] for match in map(OFFSET.search, texts) if match}:
        with suppress(ValueError):  # which is reported when the cell is read
            zones.add(_zone_name(pd.Timestamp(f"2000-01-01 00:00 {offset}").tzinfo))
    if len(zones) == 1:
        return Column("date", dayfirst, zone=zones.pop())
    return Column("date", dayfirst, by_clock=True)


def zone_of(dtype: Any) -> str | None:
    """The name of a pandas type's time zone, if it has one."""
    return _zone_name(dtype.tz) if isinstance(dtype, pd.DatetimeTZDtype) else None


def _zone_name(zone: datetime.tzinfo | None) -> str | None:
    """Name a time zone so that pandas finds it again: Asia/Tokyo, UTC+09:00 or UTC."""
    if zone is None:
        return None
    offset = zone.utcoffset(None)  # which only a zone whose offset never changes gives
    if offset is not None:
        return str(datetime.timezone(offset))
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


# One model's rules


def settle(column: Column, seen: Sequence[Cells], *, prepared: bool) -> Column:
    """Fix a model's rules for a text column, from the cells that it is trained on.

    The same table may reach the model from its file, from ``pd.read_csv`` with or without pandas'
    own markers, or built by hand, and these rules make all of those read alike. ``prepared`` says
    whether we encode the column, or the user's model does.
    """
    values = distinct_cells(pd.concat([distinct_cells(cells) for cells in seen]))
    has_missing = any(cells.hasnans for cells in seen)
    if column.missing is not None:
        markers = column.missing
    elif not prepared:
        # A user's model gets the text that it was trained on, and NaN only if it has met one.
        markers = NO_TEXT - _words(values) if has_missing else frozenset()
    elif isinstance(seen[0].dtype, pd.CategoricalDtype):
        markers = NO_TEXT - _words(values)  # categories were declared to be values
    elif _are_numbers_with_markers(values) and not any(map(may_hold_codes, seen)):
        return Column("number")
    else:
        markers = NO_TEXT
    marked = are_markers(values, markers)
    values = values[~marked]
    if has_missing or marked.any():
        # pandas may have made these missing values out of "None", which the file still has.
        return replace(column, missing=markers | ({"none"} - _words(values)), fill_value=None)
    lost_to_pandas = MISSING_TO_PANDAS & set(map(as_text, values))
    fill_value = lost_to_pandas.pop() if len(lost_to_pandas) == 1 else None
    return replace(column, missing=markers, fill_value=fill_value)


def settle_zone(column: Column, seen: Sequence[Cells]) -> Column:
    """Fix the time zone of dates that we encode, so that the model sees local hours and weekdays.

    UTC beside another zone is only how some of the rows were stored. With several other zones,
    each date is read as its own local time.
    """
    zones = {zone for cells in seen if (zone := zone_of(cells.dtype))}
    local = zones - {"UTC"} or zones
    return replace(column, zone=local.pop() if len(local) == 1 else None, by_clock=True)


def _are_numbers_with_markers(values: Cells) -> bool:
    """Whether these are numbers that pandas left as text, because some cell is "?"."""
    others = distinct_values(values, NO_VALUE)
    if len(others) in {0, len(values)}:
        return False
    typed = others.map(as_text)  # so that True is no number
    return not parse_numbers(typed, USUAL).hasnans


def _words(values: Cells) -> Markers:
    return as_markers(map(as_text, values))


# Saving


def dump_schema(schema: Schema) -> dict[str, Any]:
    """Convert a schema to JSON. Columns refer to their markers by number, since most share them."""
    numbers: dict[Markers, int] = {}
    columns = []
    for name, column in schema.items():
        saved: dict[str, Any] = {
            "name": name if isinstance(name, int) else str(name),
            "kind": column.kind,
            "dayfirst": column.dayfirst,
        }
        if column.missing is not None:
            saved["marks"] = numbers.setdefault(column.missing, len(numbers))
        if column.fill_value is not None:
            saved["gap"] = column.fill_value
        if column.zone is not None:
            saved["zone"] = column.zone
        if column.by_clock:
            saved["by_clock"] = True
        if column.numbered:
            saved["numbered"] = True
        columns.append(saved)
    return {"columns": columns, "marks": [sorted(markers) for markers in numbers]}


def restore_schema(document: Mapping[str, Any]) -> Schema:
    """Rebuild a schema from what ``dump_schema`` gave."""
    markers = dict(enumerate(map(frozenset[str], document.get("marks", []))))
    return {
        saved["name"]: Column(
            saved["kind"],
            saved["dayfirst"],
            markers.get(saved.get("marks")),
            saved.get("gap"),
            saved.get("zone"),
            saved.get("by_clock", False),
            saved.get("numbered", False),
        )
        for saved in document["columns"]
    }
