"""Turns a table's typed columns into the values that are hashed, encoded or given to a booster.

An export carries this module's source, so it may import only what ``reader`` does, and ``reader``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.data.tables.reader import Cells, Kind, Schema, as_text
from flower_cl.errors import SetupError

EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")
"""In seconds, since nanoseconds can't count to the year 9999 that often stands for "never"."""
FLAGS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}


def plain_table(frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Make the encoder's input from a table that has the schema's columns and types.

    Columns are named by their positions, which are the same in every file. The numbers come
    first, with the parts of each date among them, and then the texts.

    >>> from flower_cl.data.tables.reader import Column
    >>> frame = pd.DataFrame({"soil": [" Clay."], "ph": [7]})
    >>> plain_table(frame, {"soil": Column("text"), "ph": Column("number")}).to_dict("list")
    {'1': [7.0], '0': ['clay']}
    """
    kinds = [column.kind for column in schema.values()]
    positions = [position for position, kind in enumerate(kinds) if kind == "number"]
    # The numbers are converted together, since a table may have thousands of such columns.
    together = plain_numbers(frame if len(positions) == len(kinds) else frame.iloc[:, positions])
    next_number = iter(together.T).__next__
    numbers: dict[str, NDArray[Any]] = {}
    texts: dict[str, NDArray[Any]] = {}
    for position, (name, column) in enumerate(schema.items()):
        if column.kind == "number":
            numbers[str(position)] = next_number()
            continue
        for suffix, values in plain_values(frame[name], column.kind).items():
            (texts if column.kind == "text" else numbers)[f"{position}{suffix}"] = values
    parts = [_as_frame(columns) for columns in (numbers, texts) if columns]
    return parts[0] if len(parts) == 1 else pd.concat(parts, axis="columns")


def _as_frame(columns: dict[str, NDArray[Any]]) -> pd.DataFrame:
    """Join columns of one type in a single block, which pandas handles fastest."""
    values = np.array(list(columns.values())).T
    names = pd.Index(list(columns), dtype=object)
    return pd.DataFrame(values, columns=names, dtype=values.dtype, copy=False)


def plain_values(cells: Cells, kind: Kind) -> dict[str, NDArray[Any]]:
    """Convert a column to floats or lower-case texts, however it was stored or spelt.

    The keys are suffixes for the column's name, since a date becomes four columns.
    """
    if kind == "number":
        return {"": plain_numbers(cells)}
    if kind == "text":
        return {"": _plain_texts(cells)}
    when = pd.to_datetime(pd.Index(cells), utc=True, cache=False)
    parts: dict[str, Any] = {
        " day": (when - EPOCH) / np.timedelta64(1, "D"),
        " month": when.month,
        " weekday": when.day_of_week,
        " hour": when.hour,
    }
    return {suffix: np.asarray(part, float) for suffix, part in parts.items()}


def plain_numbers(cells: "Cells | pd.DataFrame") -> NDArray[np.float64]:
    """Convert one column or many to floats, with NaN for whatever isn't finite."""
    numbers = cells.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def plain_text(value: Any) -> str:
    """Spell a category without its case, its padding and a final full stop."""
    return normalize("NFKC", as_text(value)).casefold().removesuffix(".")


def _plain_texts(cells: Cells) -> NDArray[Any]:
    """Apply ``plain_text`` once to each distinct cell. A missing value becomes an empty text."""
    try:
        codes, values = pd.factorize(cells)
    except TypeError as error:  # it hashes each cell
        where = f"The column {cells.name!r} holds" if isinstance(cells.name, str) else "Rows hold"
        raise SetupError(
            f"{where} lists or arrays in single cells. Give each number or tag a column of its "
            "own, with rows of unequal length padded or cut to one shape."
        ) from error
    texts = [*map(plain_text, values.tolist()), ""]  # a missing value's code is -1
    return np.array(texts, object)[codes]


@dataclass(frozen=True)
class Cast:
    """The type in which a booster takes one column.

    It is fixed at the fit and saved with the model, so that a category always has the same code.
    A value that is not among the ``categories`` becomes a missing value.
    """

    position: int
    kind: Literal["category", "text", "flag", "days"]
    categories: list[Any] = field(default_factory=list)
    ordered: bool = False

    def __call__(self, cells: Cells) -> Any:
        """Convert the column to an array of that type. Each distinct value is converted once."""
        if self.kind == "days":
            return plain_values(cells, "date")[" day"]
        codes, distinct = pd.factorize(cells)  # a missing value's code is -1
        values = distinct.tolist()
        if self.kind == "text":  # CatBoost takes neither NaN nor a fraction as a category
            texts = [value if isinstance(value, str) else as_text(value) for value in values]
            return np.array([*texts, "nan"], object)[codes]
        if self.kind == "flag":
            flags = [FLAGS.get(as_text(value).casefold(), np.nan) for value in values]
            return np.array([*flags, np.nan])[codes]
        known = {as_text(one): place for place, one in reversed(list(enumerate(self.categories)))}
        places = np.array([*(known.get(as_text(value), -1) for value in values), -1])
        dtype = pd.CategoricalDtype(self.categories, self.ordered)
        return pd.Categorical.from_codes(places[codes], dtype=dtype)


def cast(rows: Any, casts: Sequence[Cast]) -> Any:
    """Apply each cast to its column of the rows, and leave the other columns as they are."""
    if not casts:
        return rows
    table = pd.DataFrame(rows).copy(deep=False)
    for one in casts:
        table.isetitem(one.position, one(table.iloc[:, one.position]))
    return table
