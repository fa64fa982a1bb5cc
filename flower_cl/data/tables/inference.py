"""Deciding, once for all of a party's files, what each column holds."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from flower_cl.data.tables.coded_columns import holds_codes
from flower_cl.data.tables.columns import as_text, finder
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.marks import NO_VALUE
from flower_cl.data.tables.parsing import (
    LIKE_DATE,
    LIKE_NUMBER,
    bare_numbers,
    distinct_values,
    starts_with_day,
)
from flower_cl.data.tables.schema import Cells, Column, Schema, kind_of, zone_of
from flower_cl.data.tables.zones import with_zone_of

Source = tuple[pd.DataFrame, TableFormat]
"""A file's cells, and how it was saved."""


def infer_schema(files: Sequence[Source]) -> Schema:
    """Types for the first file's columns, each taken from the first file that has values in it.

    The schema keeps the marks that all files share. Any other holds only in its own file.
    """
    added = frozenset.intersection(*(form.added_marks for _, form in files))
    lifted = frozenset().union(*(form.lifted_marks for _, form in files))
    lead, _ = files[0]
    finders = [finder(table.columns) for table, _ in files]
    schema: Schema = {}
    for name in lead.columns:
        column = _first_telling(name, files, finders)
        marks = column.marks
        if column.kind == "text":
            marks -= lifted
        schema[name] = replace(column, missing=marks | added)
    return schema


def _first_telling(
    name: Hashable, files: Sequence[Source], finders: list[Callable[[Hashable], Hashable | None]]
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
    """None for a column with no values."""
    if form.lists_as_numbers(cells.name):
        return Column("number")
    if form.lists_as_text(cells.name):
        return Column("text")
    column = _by_values(cells, form)
    if column is not None and column.kind == "number" and holds_codes(cells):
        return Column("text", numbered=True)
    return column


def _by_values(cells: Cells, form: TableFormat) -> Column | None:
    marks = NO_VALUE | form.added_marks
    numbers = bare_numbers(cells, marks, form)
    if numbers is not None and np.isfinite(numbers).any():
        return Column("number")
    values = distinct_values(cells, marks)
    if values.empty:
        return None
    stored = kind_of(cells.dtype)
    if stored == "date":
        zone = zone_of(cells.dtype)
        return Column("date", zone=zone, by_clock=zone is None)
    if stored != "text" or isinstance(cells.dtype, pd.CategoricalDtype):
        return Column(stored)
    if _mostly(LIKE_DATE, cells, values):
        dayfirst = starts_with_day(values) if form.dayfirst is None else form.dayfirst
        return with_zone_of(values, Column("date", dayfirst))
    if _mostly(LIKE_NUMBER, cells, values):
        return Column("number")
    return Column("text")


def _mostly(pattern: re.Pattern[str], cells: Cells, values: Cells) -> bool:
    """Whether most of the distinct values fit, or most of the cells that have a value."""
    fits = np.array([bool(pattern.fullmatch(as_text(value))) for value in values])
    fitting = values[fits]
    if fitting.empty:
        return False
    if len(fitting) * 2 > len(values):
        return True
    return bool(cells.isin(fitting).sum() * 2 > cells.isin(values).sum())
