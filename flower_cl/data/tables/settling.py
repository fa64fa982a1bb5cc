"""Fixing how a model reads each text column, from the cells that it is trained on.

The same table reaches a model from its file, from ``pd.read_csv`` with or without pandas' own
marks, or built by hand. The rules that are fixed here make all of these read alike.
"""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from flower_cl.data.tables.coded_columns import may_hold_codes
from flower_cl.data.tables.columns import as_text
from flower_cl.data.tables.formats import PLAIN
from flower_cl.data.tables.marks import NO_TEXT, NO_VALUE, Marks, as_marks
from flower_cl.data.tables.parsing import are_marks, distinct_cells, distinct_values, parse_numbers
from flower_cl.data.tables.schema import Cells, Column

GAPS_TO_PANDAS = {"None", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan"}
"""Words that can be values, and that ``pd.read_csv`` turns into gaps."""


def settle(column: Column, seen: Sequence[Cells], *, prepared: bool) -> Column:
    """The rules for a text column. ``prepared`` says whether we encode it, or the user's model."""
    values = distinct_cells(pd.concat([distinct_cells(cells) for cells in seen]))
    has_gaps = any(cells.hasnans for cells in seen)
    if column.missing is not None:
        marks = column.missing
    elif not prepared:
        marks = _marks_for_untouched(values, has_gaps=has_gaps)
    elif isinstance(seen[0].dtype, pd.CategoricalDtype):
        marks = NO_TEXT - _words(values)  # categories were declared to be values
    elif _are_numbers_with_marks(values) and not any(map(may_hold_codes, seen)):
        return Column("number")
    else:
        marks = NO_TEXT
    marked = are_marks(values, marks)
    values = values[~marked]
    if has_gaps or marked.any():
        # pandas may have made these gaps out of "None", which the file still has.
        return replace(column, missing=marks | ({"none"} - _words(values)), gap=None)
    lost_to_pandas = GAPS_TO_PANDAS & set(map(as_text, values))
    if len(lost_to_pandas) == 1:
        return replace(column, missing=marks, gap=lost_to_pandas.pop())
    return replace(column, missing=marks, gap=None)


def _marks_for_untouched(values: Cells, *, has_gaps: bool) -> Marks:
    """A user's model gets the text that it was trained on, and no gap unless it has met one."""
    if has_gaps:
        return NO_TEXT - _words(values)
    return frozenset()


def _are_numbers_with_marks(values: Cells) -> bool:
    """As pandas leaves a column of numbers in which one cell is "?"."""
    others = distinct_values(values, NO_VALUE)
    if len(others) in {0, len(values)}:
        return False
    typed = others.map(as_text)  # so that True is no number
    return not parse_numbers(typed, PLAIN).hasnans


def _words(values: Cells) -> Marks:
    return as_marks(map(as_text, values))
