"""Reads a party's own columns, and takes out all that is rare before anything is summed."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.features import Choice
from flower_cl.data.labels import Label
from flower_cl.data.rows import Array, Rows
from flower_cl.data.tables.plain import plain_numbers, plain_values
from flower_cl.data.tables.reader import Cells, Kind, as_text, name_key
from flower_cl.data.tables.schema import settle
from flower_cl.errors import SetupError
from flower_cl.storage.files import content_hash

FEW = 5
"""A value is rare if fewer than this many of a party's rows have it."""
FEWEST_ROWS = 2 * FEW
MOST_COLUMNS = 10_000
MISSING = ""
"""The category of a missing value."""


@dataclass(frozen=True)
class OwnColumn:
    """One column of a party's rows.

    Attributes
    ----------
    name : its name in a table, or its position in a flat row.
    key : what all the parties know it by.
    values : floats with NaN for a missing value, or plain text. A date is a number of days.
    spellings : the party's commonest cell for each plain text.
    """

    name: Hashable
    key: str
    kind: Kind
    values: NDArray[Any]
    spellings: dict[str, Label] = field(default_factory=dict)

    @property
    def has_values(self) -> bool:
        """Whether the column has enough values that aren't missing to be summed."""
        if self.kind == "text":
            return bool((self.values != MISSING).sum() >= FEWEST_ROWS)
        return bool(np.isfinite(self.values).sum() >= FEWEST_ROWS)

    def common_texts(self) -> list[str]:
        """The categories that are not rare, the commonest first."""
        texts, counts = np.unique(self.values, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return [texts[place] for place in order if counts[place] >= FEW]

    def codes(self, categories: Collection[str]) -> Ints:
        """Each row's position among the ``categories``.

        A row with a rare category gets another row's position, or -1 if all are rare.
        """
        common = set(self.common_texts())
        places = {text: place for place, text in enumerate(categories) if text in common}
        codes = np.array([places.get(text, -1) for text in self.values], np.intp)
        return filled(codes, codes < 0)

    def numbers(self) -> Floats:
        """The values with the extremes clipped, and missing ones filled in if those are rare."""
        missing = np.isnan(self.values)
        known = np.sort(self.values[~missing])
        numbers: Floats = np.clip(self.values, known[FEW - 1], known[-FEW])
        if missing.sum() < FEW:
            return filled(numbers, missing)
        return numbers


def check_readable(rows: Rows) -> None:
    """Refuse rows that no pool can be drawn for."""
    is_numeric = isinstance(rows, Array) and rows.plain.dtype.kind in "biuf"
    if rows.schema is None and not is_numeric:
        raise SetupError("A synthetic pool needs a table, or a dense array of numbers.")
    width = math.prod(rows.shape)
    if width > MOST_COLUMNS:
        raise SetupError(
            f"Its rows have {width:,} values each, and a synthetic pool at most {MOST_COLUMNS:,}."
        )


def read_columns(rows: Rows, chosen: Choice, *, prepared: bool) -> list[OwnColumn]:
    """Read the ``chosen`` columns. ``prepared`` is whether we encode them for the user's model."""
    width = math.prod(rows.shape)
    places = np.arange(width).reshape(rows.shape)
    if chosen is not None:
        places = places[rows.locate(chosen, "The party's data")]
    if rows.schema is not None:
        return _of_table(rows, places.tolist(), prepared=prepared)
    flat = np.asarray(rows.plain, float).reshape(len(rows), width)
    flat = np.where(np.isfinite(flat), flat, np.nan)
    return [
        OwnColumn(place, _key_at(rows, place), "number", flat[:, place])
        for place in places.ravel().tolist()
    ]


def _of_table(table: Rows, places: list[int], *, prepared: bool) -> list[OwnColumn]:
    """Read a table's columns. Those of numbers are converted together, as they may be thousands."""
    assert table.schema is not None
    names = pd.DataFrame(table.plain).columns.tolist()
    keys = [content_hash(name_key(name).encode())[:16] for name in table.names]
    keys = keys or [_key_at(table, place) for place in range(len(names))]
    read = {}
    numeric = [
        place for place in dict.fromkeys(places) if table.schema[names[place]].kind == "number"
    ]
    if numeric:
        numbers = table.pick(numeric)
        values = plain_numbers(pd.DataFrame(numbers.conformed(numbers.schema, "train").plain))
        for place, own in zip(numeric, values.T, strict=True):
            read[place] = OwnColumn(names[place], keys[place], "number", own)
    return [
        read.get(place) or _only_column(table.pick([place]), keys[place], prepared=prepared)
        for place in places
    ]


def _only_column(alone: Rows, key: str, *, prepared: bool) -> OwnColumn:
    assert alone.schema is not None
    ((name, column),) = alone.schema.items()
    if column.kind == "text":
        column = settle(column, [pd.DataFrame(alone.plain)[name]], prepared=prepared)
    cells = pd.DataFrame(alone.conformed({name: column}, "train").plain)[name]
    values, *_ = plain_values(cells, column.kind).values()
    spellings = _spellings(cells, values) if column.kind == "text" else {}
    return OwnColumn(name, key, column.kind, values, spellings)


def _key_at(rows: Rows, place: int) -> str:
    """The key of a column with no name. Positions match only between rows of the same shape."""
    return f"{rows.shape} {place:05}"


def _spellings(cells: Cells, texts: NDArray[Any]) -> dict[str, Label]:
    pairs = pd.DataFrame({"text": texts, "cell": cells.to_numpy(object)})
    counts = pairs.groupby(["text", "cell"], sort=False).size().sort_values(kind="stable")
    return {text: _plain_cell(cell) for text, cell in counts.index if text != MISSING}


def _plain_cell(cell: Any) -> Label:
    if isinstance(cell, np.generic):
        cell = cell.item()
    return cell if isinstance(cell, Label) else as_text(cell)


def filled(values: NDArray[Any], holes: NDArray[np.bool_]) -> NDArray[Any]:
    """Fill each hole with another row's value, if any row is not a hole."""
    donors = values[~holes]
    if len(donors) == 0:
        return values
    mended = values.copy()
    mended[holes] = donors[np.linspace(0, len(donors) - 1, holes.sum()).astype(np.intp)]
    return mended
