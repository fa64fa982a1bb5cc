"""The hashes of a table's cells. Stored runs hold what is made of them, so they can't change."""

from collections.abc import Hashable, Iterator
from itertools import groupby

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.data.tables.coded_columns import as_numbers
from flower_cl.data.tables.columns import name_key
from flower_cl.data.tables.marks import ALSO_WORDS
from flower_cl.data.tables.parsing import marks_in
from flower_cl.data.tables.plain import plain_numbers, plain_values
from flower_cl.data.tables.schema import Cells, Column, Schema, kind_of
from flower_cl.errors import SetupError, listing

CELLS_AT_ONCE = 2**18


def cell_hashes(frame: pd.DataFrame, schema: Schema) -> Iterator[NDArray[np.uint64]]:
    """Column by column, in the order of their names."""
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise SetupError(f"More than one column is called {listing(repeated)}.")
    ordered = sorted(schema, key=lambda name: (name_key(name), str(name)))
    for are_numbers, names in groupby(ordered, lambda name: schema[name].kind == "number"):
        if are_numbers:
            yield from _of_numbers(frame, list(names))
        else:
            for name in names:
                yield from _of_column(frame[name], schema[name])


def _of_numbers(frame: pd.DataFrame, names: list[Hashable]) -> Iterator[NDArray[np.uint64]]:
    step = max(CELLS_AT_ONCE // max(len(frame), 1), 1)
    for start in range(0, len(names), step):
        columns = plain_numbers(frame[names[start : start + step]]).T.astype(np.float32)
        yield from pd.util.hash_array(columns.ravel()).reshape(columns.shape)


def _of_column(cells: Cells, column: Column) -> Iterator[NDArray[np.uint64]]:
    if column.numbered and (numbers := as_numbers(cells)) is not cells:
        cells, column = numbers, Column("number")
    if column.kind == "date" and kind_of(cells.dtype) == "text":
        cells = pd.to_datetime(cells, format="mixed", errors="coerce", utc=True)
    if column.kind == "text" and column.missing is not None:
        # Format 1 read these words in a file as gaps, and its runs must still resume.
        cells = cells.mask(cells.isin(marks_in(cells, ALSO_WORDS)))
    for part in plain_values(cells, column.kind).values():
        if part.dtype != object:
            part = part.astype(np.float32)
        yield pd.util.hash_array(part)
