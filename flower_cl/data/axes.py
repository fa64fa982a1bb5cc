"""Encodes rows as vectors of whole numbers, by rules that come from the pool alone.

Each cell is read by itself, and one that can't be read counts as missing. So no row can fail, or
change how another is read. Differential privacy needs both, and ``Features`` promises neither.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from flower_cl.core.arrays import Floats
from flower_cl.data.encoding import MAX_CATEGORIES
from flower_cl.data.rows import Rows
from flower_cl.data.tables.by_row import read_by_cell
from flower_cl.data.tables.cells import text_of
from flower_cl.data.tables.plain import plain_numbers, plain_text
from flower_cl.data.tables.reader import Cells, Column, find_name
from flower_cl.errors import SetupError

STEPS_PER_DEVIATION = 256
MAX_WIDTH = 4096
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
    """Encodes rows that have the pool's columns as vectors of whole numbers."""

    @staticmethod
    def of(pool: Rows) -> "Axes":
        """Fit the axes to a pool, which is a table or an array of numbers."""
        axes: Axes = ArrayAxes(pool) if pool.schema is None else TableAxes(pool)
        _check_width(axes(pool.take(slice(1))).shape[1])
        return axes

    def __call__(self, rows: Rows, columns: Collection[int] | None = None) -> Floats:
        """Encode rows as whole numbers in floats, reading only the ``columns`` at these places."""
        return np.rint(self._deviations(rows, columns) * STEPS_PER_DEVIATION)

    @abstractmethod
    def _deviations(self, rows: Rows, columns: Collection[int] | None) -> Floats: ...


class ArrayAxes(Axes):
    """Encodes arrays, with an axis for each number in a row."""

    def __init__(self, pool: Rows) -> None:
        check_kind_of_pool(pool)
        first = _dense(pool.take(slice(1)))
        _check_width(first.size)
        self._shape = first.shape[1:]
        self._scale = Scale.of(self._numbers(pool, None)).in_common_units()

    def _deviations(self, rows: Rows, columns: Collection[int] | None) -> Floats:
        return self._scale(self._numbers(rows, columns))

    def _numbers(self, rows: Rows, columns: Collection[int] | None) -> Floats:
        cells = _dense(rows)
        if cells.dtype.kind not in "biuf":
            listed = pd.Series(cells.ravel(), dtype=object)
            cells = read_by_cell(listed, Column("number")).reshape(cells.shape)
        cells = np.where(np.isfinite(cells), cells, np.nan)
        if columns is None:
            return np.asarray(cells, float).reshape(len(rows), math.prod(self._shape))
        chosen = list(columns)
        if cells.shape[1:] == self._shape:
            cells = cells[:, chosen]
        numbers = np.full((len(rows), *self._shape), np.nan)
        numbers[:, chosen] = cells
        return numbers.reshape(len(rows), -1)


class TableAxes(Axes):
    """Encodes tables, with an axis for each number, date, and category that the pool has twice."""

    def __init__(self, pool: Rows) -> None:
        assert pool.schema is not None
        self._schema = pool.schema
        self._scales: dict[Hashable, Scale] = {}
        self._categories: dict[Hashable, list[str]] = {}
        frame = pd.DataFrame(pool.plain)
        for name, column in self._schema.items():
            if column.kind == "text":
                self._categories[name] = _common_values(_texts(frame[name]))
            else:
                self._scales[name] = Scale.of(_quantities(frame[name], column))

    def _deviations(self, rows: Rows, columns: Collection[int] | None) -> Floats:
        names = list(self._schema)
        chosen = names if columns is None else [names[position] for position in columns]
        frame = pd.DataFrame(rows.plain)
        if not rows.names:
            frame = frame.set_axis(names if frame.shape[1] == len(names) else chosen, axis=1)

        parts = []
        for name in names:
            cells = pd.Series(np.nan, range(len(frame)))
            own_name = find_name(frame.columns, name)
            if name in chosen and own_name is not None:
                cells = frame[own_name]
            parts.append(self._of_column(name, cells))
        return np.hstack(parts)

    def _of_column(self, name: Hashable, cells: Cells) -> Floats:
        if name in self._scales:
            return self._scales[name](_quantities(cells, self._schema[name]))
        categories = np.array(self._categories[name], object)
        return np.asarray(_texts(cells)[:, None] == categories, float)


def check_kind_of_pool(pool: Rows) -> None:
    """Refuse a pool of texts or images."""
    if pool.schema is None and _dense(pool.take(slice(1))).dtype.kind not in "biuf":
        raise SetupError(
            "Private sharing takes tables and arrays of numbers. Turn text or images into "
            "embeddings first, by a model that was trained on no party's rows."
        )


def _check_width(width: int) -> None:
    if width > MAX_WIDTH:
        raise SetupError(
            f"A row of the pool makes {width:,} numbers, and private sharing takes at most "
            f"{MAX_WIDTH:,}. Drop columns, or use shorter embeddings."
        )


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
    if column.kind == "number" and cells.dtype.kind in "iuf":
        return plain_numbers(cells).reshape(-1, 1)
    values = read_by_cell(cells, replace(column, missing=None))
    if column.kind == "date":
        values = (values - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return values.reshape(-1, 1)
