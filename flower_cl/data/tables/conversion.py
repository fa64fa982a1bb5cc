"""Giving a table a schema's columns, types and gaps, whether it comes from a file or not."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import pandas as pd

from flower_cl.data.tables.columns import as_text, select
from flower_cl.data.tables.formats import PLAIN, TableFormat
from flower_cl.data.tables.marks import Marks
from flower_cl.data.tables.parsing import (
    bare_numbers,
    distinct_values,
    marks_in,
    parse_dates,
    parse_numbers,
)
from flower_cl.data.tables.schema import Cells, Column, Schema, kind_of
from flower_cl.data.tables.zones import in_zone
from flower_cl.errors import SetupError


def conform(
    table: pd.DataFrame, schema: Schema, source: object, form: TableFormat | None = None
) -> pd.DataFrame:
    """The schema's columns, read as it says. Every value that won't fit is an error.

    ``form`` says that the cells come from a file. Without it, text keeps its type and padding.
    """
    table = select(table, schema, source)
    changed = {}
    problems = []
    for name in _in_need_of_reading(table, schema, form):
        cells = table[name]
        try:
            read = _read(cells, schema[name], form)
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


def _in_need_of_reading(
    table: pd.DataFrame, schema: Schema, form: TableFormat | None
) -> list[Hashable]:
    """All columns but those that are numbers already, with no mark such as -999 among them."""
    dtypes = table.dtypes.tolist()
    numeric = {dtype for dtype in set(dtypes) if kind_of(dtype) == "number"}
    to_read = {
        name
        for (name, column), dtype in zip(schema.items(), dtypes, strict=True)
        if column.kind != "number" or dtype not in numeric
    }
    for marks in {column.missing for column in schema.values()}:
        if marks and form is None and numbers_among(marks):
            names = [name for name in schema.keys() - to_read if schema[name].missing == marks]
            has_mark = table[names].isin(numbers_among(marks)).any()
            to_read.update(has_mark.index[has_mark])
    return [name for name in schema if name in to_read]


def _read(cells: Cells, column: Column, form: TableFormat | None) -> Cells:
    """The very same cells, if nothing needs to change."""
    is_text_of_file = form is not None and column.kind == "text"
    if is_text_of_file or kind_of(cells.dtype) != column.kind:
        cells = _convert(cells, column, form or PLAIN)
    elif form is None:
        cells = _without_marks(cells, column)
    if column.kind == "date":
        return in_zone(cells, column)
    if column.gap is not None and cells.hasnans:
        return cells.astype(object).where(cells.notna(), column.gap)
    return cells


def _without_marks(cells: Cells, column: Column) -> Cells:
    """Gaps for the marks, in cells that have their type already."""
    if not column.missing or column.kind == "date":
        return cells
    if column.kind == "number":
        marks: list[Any] = numbers_among(column.missing)
    else:
        marks = marks_in(cells, column.missing)
    if not marks:
        return cells
    if isinstance(cells.dtype, pd.StringDtype):
        cells = cells.astype(object)  # as from a file, whose gaps are NaN and not pd.NA
    return cells.mask(cells.isin(marks))


@lru_cache(maxsize=16)
def numbers_among(marks: Marks) -> list[float]:
    """The marks such as -999, which pandas reads as a number like any other."""
    return parse_numbers(pd.Series(sorted(marks), dtype=object), PLAIN).dropna().tolist()


def _convert(cells: Cells, column: Column, form: TableFormat) -> Cells:
    """Each distinct value is parsed once, and then put back into its rows."""
    marks = column.marks | form.added_marks
    if column.kind == "number":
        numbers = bare_numbers(cells, marks, form)
        if numbers is not None:
            return pd.Series(numbers, cells.index, name=cells.name)
    values = distinct_values(cells, marks)
    fix = f'if it means "no value", add it to missing; for categories, set text = ["{cells.name}"]'
    if column.kind == "text":
        parsed = values.map(as_text).astype(object)
    elif column.kind == "number":
        parsed = parse_numbers(values, form)
        fix = f'for 1,5 set decimal = ","; for 1,500 set thousands = ","; {fix}'
    else:
        parsed = parse_dates(values, form.with_dayfirst(column))
        fix = f"for the other order of day and month, set this file's dayfirst; {fix}"
    unread = values[parsed.isna().to_numpy()]
    if len(unread):
        raise SetupError(
            f"row {unread.index[0]}: {unread.iloc[0]!r:.60} is not a {column.kind}. "
            f"Mend it, or: {fix}."
        )
    places = pd.Index(values, dtype=object).get_indexer(pd.Index(cells, dtype=object))
    return parsed.reset_index(drop=True).reindex(places).set_axis(cells.index)
