"""For a site with a privacy budget, where no one row may decide whether it takes part."""

import warnings
from dataclasses import replace

from flower_cl.data.tables.columns import find_column
from flower_cl.data.tables.files import TableFile
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.parsing import (
    distinct_values,
    has_day_and_month,
    parse_dates,
    parse_numbers,
)
from flower_cl.data.tables.schema import Cells, Column, Schema
from flower_cl.errors import listing


def with_gaps_for_misfits(file: TableFile, schema: Schema) -> TableFile:
    """The file, with a gap and a warning for each cell that would otherwise be an error."""
    cells = file.cells.copy()
    for name, column in schema.items():
        own_name = find_column(cells, name)
        if own_name is None or column.kind == "text":
            continue
        misfits = _misfits(cells[own_name], column, file.form)
        if len(misfits):
            warnings.warn(
                f"{file.path}, column {name!r}: {listing(misfits, most=3)} can't be read as a "
                f"{column.kind}, and counts as a gap. Mend that, or state the file's format, "
                "before the budget is spent.",
                stacklevel=2,
            )
            cells[own_name] = cells[own_name].mask(cells[own_name].isin(misfits))
    return replace(file, cells=cells)


def _misfits(cells: Cells, column: Column, form: TableFormat) -> Cells:
    values = distinct_values(cells, column.marks | form.added_marks)
    if column.kind == "number":
        return values[parse_numbers(values, form).isna().to_numpy()]
    dayfirst = column.dayfirst if form.dayfirst is None else form.dayfirst
    unread = parse_dates(values, bool(dayfirst)).isna().to_numpy()
    if dayfirst is None:  # one row would decide how all the others are read
        unread = unread | has_day_and_month(values)
    return values[unread]
