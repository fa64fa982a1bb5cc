"""Encodes rows as vectors of whole numbers, by rules that come from the pool alone.

Each cell is read by itself, and one that can't be read counts as missing. So no row can fail, or
change how another is read. Differential privacy needs both, and ``Features`` promises neither.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from flower_cl.core.arrays import Floats
from flower_cl.data.encoding import MAX_CATEGORIES
from flower_cl.data.rows import Rows
from flower_cl.data.tables.by_row import read_by_cell
from flower_cl.data.tables.cells import text_of
from flower_cl.data.tables.plain import plain_numbers, plain_text
from flower_cl.data.tables.reader import Cells, Column, finder

STEPS_PER_DEVIATION = 256
FARTHEST_IN_A_COLUMN = 3
FARTHEST_IN_COMMON_UNITS = 8
COMMON_UNITS = 3
"""An array's columns share a unit if the widest spread is within this factor of a usual one."""


@dataclass(frozen=True)
class Scale:
    """Centres and scales numbers. A missing value goes to the centre, and outliers are clipped."""

    centre: Floats
    spread: Floats
    farthest: int = FARTHEST_IN_A_COLUMN

    @classmethod
    def of(cls, numbers: Floats) -> Self:
        """Scale each column by its own spread. One that never varies becomes zero."""
        known = np.ma.masked_invalid(numbers)
        spread = known.std(axis=0).filled(0)
        return cls(known.mean(axis=0).filled(0), np.where(spread > 0, spread, np.inf))

    def in_common_units(self) -> "Scale":
        """Use one unit for all columns, if their spreads are alike.

        In pixels and embeddings, a column that hardly varies would otherwise be magnified.
        """
        spreads = self.spread[np.isfinite(self.spread)]
        if len(spreads) == 0 or spreads.max() > COMMON_UNITS * np.quantile(spreads, 0.75):
            return self
        return Scale(self.centre, spreads.max(keepdims=True), FARTHEST_IN_COMMON_UNITS)

    def __call__(self, numbers: Floats) -> Floats:
        """Each number's distance from the centre, in units of the spread, up to ``farthest``."""
        with np.errstate(all="ignore"):
            deviations = np.nan_to_num((numbers - self.centre) / self.spread)
        return deviations.clip(-self.farthest, self.farthest)


class Axes(ABC):
    """Encodes rows like the pool's as vectors of whole numbers, dense or sparse.

    Attributes
    ----------
    dimensions : how many main directions an embedding keeps of these axes.
    whitening : the power of its spread by which each direction is then divided.
    """

    dimensions: ClassVar[int] = 50
    whitening: ClassVar[float] = 0.0

    def __call__(self, rows: Rows, columns: Collection[int] | None = None) -> Floats:
        """Encode rows as whole numbers in floats, reading only the ``columns`` at these places."""
        return np.rint(self.deviations(rows, columns) * STEPS_PER_DEVIATION)

    @abstractmethod
    def deviations(self, rows: Rows, columns: Collection[int] | None) -> Floats:
        """Encode rows in units of about a standard deviation."""


def plain_axes(pool: Rows) -> Axes:
    """Fit axes that take the columns of a table or an array as they are."""
    return ArrayAxes(pool) if pool.schema is None else TableAxes(pool)


class ArrayAxes(Axes):
    """Encodes arrays, with an axis for each number in a row."""

    def __init__(self, pool: Rows) -> None:
        self._shape = pool.shape
        self._scale = Scale.of(array_numbers(pool, self._shape, None)).in_common_units()

    def deviations(self, rows: Rows, columns: Collection[int] | None) -> Floats:
        return self._scale(array_numbers(rows, self._shape, columns))


def array_numbers(rows: Rows, shape: tuple[int, ...], columns: Collection[int] | None) -> Floats:
    """Flatten rows of this ``shape`` to numbers, with NaN for each that is unread or not finite."""
    cells = _dense(rows)
    if cells.dtype.kind not in "biuf":
        listed = pd.Series(cells.ravel(), dtype=object)
        cells = read_by_cell(listed, Column("number")).reshape(cells.shape)
    cells = np.where(np.isfinite(cells), cells, np.nan)
    if columns is None:
        return np.asarray(cells, float).reshape(len(rows), math.prod(shape))
    chosen = list(columns)
    if cells.shape[1:] == shape:
        cells = cells[:, chosen]
    numbers = np.full((len(rows), *shape), np.nan)
    numbers[:, chosen] = cells
    return numbers.reshape(len(rows), -1)


class TableAxes(Axes):
    """Encodes tables, with an axis for each number, date, and category that the pool has twice."""

    def __init__(self, pool: Rows) -> None:
        assert pool.schema is not None
        self._schema = pool.schema
        frame = pd.DataFrame(pool.plain)
        texts = [name for name, column in self._schema.items() if column.kind == "text"]
        self._categories = {name: pd.Index(_common_values(_texts(frame[name]))) for name in texts}
        self._measured = [name for name in self._schema if name not in self._categories]
        self._scale = Scale.of(self._numbers(frame, {name: name for name in self._schema}))

    def deviations(self, rows: Rows, columns: Collection[int] | None) -> Floats:
        names = list(self._schema)
        chosen = names if columns is None else [names[position] for position in columns]
        frame = pd.DataFrame(rows.plain)
        if not rows.names:
            frame = frame.set_axis(names if frame.shape[1] == len(names) else chosen, axis=1)
        find = finder(frame.columns)
        spelled = {name: own for name in chosen if (own := find(name)) is not None}

        scaled = self._scale(self._numbers(frame, spelled))
        parts = dict(zip(self._measured, scaled.T[:, :, None], strict=True))
        for name, categories in self._categories.items():
            cells = frame[spelled[name]] if name in spelled else pd.Series("", range(len(frame)))
            places = categories.get_indexer(_texts(cells))
            parts[name] = places[:, None] == np.arange(len(categories))
        return np.hstack([parts[name] for name in names], dtype=np.float64)

    def _numbers(self, frame: pd.DataFrame, spelled: Mapping[Hashable, Hashable]) -> Floats:
        """Read the numbers and dates, given each one's name in the frame. Others are missing."""
        numbers = np.full((len(frame), len(self._measured)), np.nan)
        kinds = {name: dtype.kind for name, dtype in frame.dtypes.items()}
        typed = {}
        for place, name in enumerate(self._measured):
            column = self._schema[name]
            if name not in spelled:
                continue
            if column.kind == "number" and kinds[spelled[name]] in "iuf":
                typed[place] = spelled[name]  # read together, which is far quicker
            else:
                numbers[:, place] = _quantities(frame[spelled[name]], column)
        numbers[:, list(typed)] = plain_numbers(frame[list(typed.values())])
        return numbers


def _dense(rows: Rows) -> Any:
    plain: Any = rows.plain
    return np.asarray(plain.toarray() if sparse.issparse(plain) else plain)


def _common_values(texts: Any) -> list[str]:
    counts = pd.Series(texts).value_counts().sort_index()
    return list(counts[counts > 1].nlargest(MAX_CATEGORIES).index)


def _texts(cells: Cells) -> Any:
    texts = [text_of(cell) or "" for cell in cells.tolist()]
    plain = {text: plain_text(text) for text in set(texts)}
    return np.array([plain[text] for text in texts], object)


def _quantities(cells: Cells, column: Column) -> Floats:
    """Read one column as numbers, and dates as days.

    Missing-value markers such as -999 are left to the table reader.
    """
    values = read_by_cell(cells, replace(column, missing=None))
    if column.kind == "date":
        values = (values - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return np.asarray(values, np.float64)
