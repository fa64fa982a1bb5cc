"""A few hundred pool rows as landmarks, and how near any row is to each.

A row's vote is its nearness to the landmarks, in its label's column. All the arithmetic is on whole
numbers that floats hold exactly, so a row's vote doesn't depend even in its last bit on the rows
that come with it. Its length is at most ``ONE_ROW``, which is what the noise must hide.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.encoding import MAX_CATEGORIES
from flower_cl.data.rows import Rows
from flower_cl.data.tables.by_row import read_by_cell
from flower_cl.data.tables.cells import text_of
from flower_cl.data.tables.plain import plain_numbers, plain_text
from flower_cl.data.tables.reader import Cells, Column, find_name
from flower_cl.errors import SetupError

# Rows as whole numbers, by rules that come from the pool alone.
#
# Each cell is read by itself, and one that can't be read is a gap. So no row can fail, or change
# how another is read. A model's ``Features`` promise neither.

STEPS_PER_DEVIATION = 256
MAX_WIDTH = 4096
FARTHEST_IN_A_COLUMN = 3
FARTHEST_IN_COMMON_UNITS = 8
COMMON_UNITS = 3
"""An array's columns share a unit if the widest spread is within this factor of a usual one."""


@dataclass(frozen=True)
class Scale:
    """Centres and scales numbers. A gap is at the centre, and an outlier at the ``farthest``."""

    centre: Floats
    spread: Floats
    farthest: int = FARTHEST_IN_A_COLUMN

    @classmethod
    def of(cls, numbers: Floats) -> Self:
        """Each column in its own unit. One that never varies counts for nothing."""
        known = np.ma.masked_invalid(numbers)
        spread = known.std(axis=0).filled(0)
        return cls(known.mean(axis=0).filled(0), np.where(spread > 0, spread, np.inf))

    def in_common_units(self) -> "Scale":
        """For pixels and embeddings, whose quiet columns must not be made loud."""
        spreads = self.spread[np.isfinite(self.spread)]
        if len(spreads) == 0 or spreads.max() > COMMON_UNITS * np.quantile(spreads, 0.75):
            return self
        return Scale(self.centre, spreads.max(keepdims=True), FARTHEST_IN_COMMON_UNITS)

    def __call__(self, numbers: Floats) -> Floats:
        """In deviations from the centre."""
        with np.errstate(all="ignore"):
            deviations = np.nan_to_num((numbers - self.centre) / self.spread)
        return deviations.clip(-self.farthest, self.farthest)


class Axes(ABC):
    """The pool's columns, as the directions of one space."""

    @staticmethod
    def of(pool: Rows) -> "Axes":
        """For a table, or an array of numbers."""
        axes: Axes = ArrayAxes(pool) if pool.schema is None else TableAxes(pool)
        _check_width(axes(pool.take(slice(1))).shape[1])
        return axes

    def __call__(self, rows: Rows, columns: Collection[int] | None = None) -> Floats:
        """Whole numbers, held as floats. Only the pool's ``columns`` at these positions count."""
        return np.rint(self._deviations(rows, columns) * STEPS_PER_DEVIATION)

    @abstractmethod
    def _deviations(self, rows: Rows, columns: Collection[int] | None) -> Floats: ...


class ArrayAxes(Axes):
    """An axis for each number in a row."""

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
    """An axis for each number and date, and for each category that the pool has twice."""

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
    """One column of numbers. A date counts in days. Marks such as -999 are the reader's matter."""
    if column.kind == "number" and cells.dtype.kind in "iuf":
        return plain_numbers(cells).reshape(-1, 1)
    values = read_by_cell(cells, replace(column, missing=None))
    if column.kind == "date":
        values = (values - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return values.reshape(-1, 1)


ONE_ROW = 2**16
MAX_LANDMARKS = 300
ROWS_PER_LANDMARK = 3
CLUSTERED_ROWS = 3000
DIMENSIONS = 50
PROJECTION_STEPS = 2**12
BATCH_ROWS = 2000

REACH = 0.8
"""Nearness falls by a factor of e over this share of the usual gap to the fifth landmark."""
STEPS_PER_REACH = 16
FALL_OFF = np.rint(2**15 * np.exp(-np.arange(256) / STEPS_PER_REACH)).astype(np.int64)


class Space:
    """The pool's main directions. ``points`` are the pool's own rows in them."""

    def __init__(self, pool: Rows) -> None:
        self._axes = Axes.of(pool)
        coordinates = self._axes(pool)
        directions = np.eye(coordinates.shape[1])
        if len(directions) > DIMENSIONS:
            centred = coordinates - coordinates.mean(axis=0)
            directions = randomized_svd(centred, DIMENSIONS, random_state=0)[2]
        self._projection = np.rint(directions.T * PROJECTION_STEPS)
        self.points = self._project(coordinates)

    def place(self, rows: Rows, columns: Collection[int] | None = None) -> Floats:
        """Any rows as points."""
        return self._project(self._axes(rows, columns))

    def choose_landmarks(self) -> list[int]:
        """The pool rows nearest to the centres of its clusters.

        Clustering may not repeat on another processor, so one party chooses for all.
        """
        from sklearn.cluster import KMeans  # which few sites need

        _, distinct = np.unique(self.points, axis=0, return_index=True)
        candidates = np.random.RandomState(0).permutation(distinct)[:CLUSTERED_ROWS]
        wanted = max(len(self.points) // ROWS_PER_LANDMARK, 1)
        count = min(MAX_LANDMARKS, wanted, len(candidates))
        clusters = KMeans(count, n_init=1, max_iter=10, random_state=0)
        nearest = clusters.fit_transform(self.points[candidates]).argmin(axis=0)
        return sorted(set(candidates[nearest].tolist()))

    def _project(self, coordinates: Floats) -> Floats:
        return np.floor(coordinates @ self._projection / PROJECTION_STEPS)


class Chart:
    """A space with its landmarks, which are positions in the pool."""

    def __init__(self, space: Space, landmarks: list[int]) -> None:
        self.space = space
        self._landmarks = space.points[landmarks]
        gaps = np.sort(self._gaps(space.points), axis=1)
        to_the_fifth = gaps[:, :5].max(axis=1)
        self._reach = max(round(REACH * to_the_fifth.mean()), 1)

    def nearness(self, points: Floats) -> NDArray[np.int64]:
        """For each point, a vector over the landmarks, no longer than ``ONE_ROW``."""
        steps = self._gaps(points) * STEPS_PER_REACH // self._reach
        weights = FALL_OFF[np.minimum(steps, len(FALL_OFF) - 1)]
        lengths = np.ceil(np.sqrt(np.square(weights).sum(axis=1, keepdims=True)))
        nearness: NDArray[np.int64] = weights * ONE_ROW // lengths.astype(np.int64)
        return nearness

    def votes(
        self, rows: Rows, codes: Ints, classes: int, columns: Collection[int] | None = None
    ) -> NDArray[np.int64]:
        """By landmark and class. A row whose code is -1 has none of the classes, and no vote."""
        votes = np.zeros((classes, len(self._landmarks)), np.int64)
        voters = np.flatnonzero(codes >= 0)
        for start in range(0, len(voters), BATCH_ROWS):
            batch = voters[start : start + BATCH_ROWS]
            points = self.space.place(rows.take(batch), columns)
            np.add.at(votes, codes[batch], self.nearness(points))
        return votes.T

    def _gaps(self, points: Floats) -> NDArray[np.int64]:
        """By how much each landmark's squared distance passes the nearest one's."""
        relative = np.square(self._landmarks).sum(axis=1) - 2 * points @ self._landmarks.T
        gaps: NDArray[np.int64] = (relative - relative.min(axis=1, keepdims=True)).astype(np.int64)
        return gaps
