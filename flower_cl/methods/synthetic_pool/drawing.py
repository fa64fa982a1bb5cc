"""All that the parties know of their rows together, and the drawing of new rows from that.

A row is drawn as a class's mean scores plus correlated normal noise. Each column is then mapped,
by rank, onto its own distribution.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats
from flower_cl.data.labels import Label
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.data.tables.reader import Cells, Column, Kind, Schema
from flower_cl.errors import SetupError
from flower_cl.methods.synthetic_pool.histograms import Histogram
from flower_cl.methods.synthetic_pool.own import GAP, OwnColumn

PRIOR_ROWS = 3
"""A class's variances lean towards everyone's, as if it had so many rows more."""
JITTER = 1e-4
"""Added to each score's variance, so that no two rows tie and no score repeats another."""


@dataclass(frozen=True)
class Numbers:
    """A column of numbers or dates. It has a score for its value and, if it has gaps, for those."""

    key: str
    kind: Kind
    histogram: Histogram
    gap_share: float

    @property
    def width(self) -> int:
        """How many scores a row has for it."""
        return 2 if self.gap_share else 1

    def scores(self, own: OwnColumn) -> Floats:
        """Those of one party's rows."""
        numbers = own.numbers()
        both = np.column_stack([self.histogram.scores(numbers), np.isnan(numbers)])
        return both[:, : self.width]

    def cells(self, scores: Floats, means: Floats) -> NDArray[Any]:
        """For drawn scores, with NaN for a gap."""
        gaps = round(self.gap_share * len(scores))
        filled = np.argsort(scores[:, -1])[: len(scores) - gaps]
        rising = filled[np.argsort(scores[filled, 0])]
        numbers = np.full(len(scores), np.nan)
        numbers[rising] = self.histogram.quantiles((np.arange(len(rising)) + 0.5) / len(rising))
        return numbers


@dataclass(frozen=True)
class Categories:
    """A column of text. It has a score for each category, and a gap may be one of them."""

    key: str
    spellings: dict[str, Label]
    kind: Kind = "text"

    @property
    def width(self) -> int:
        """How many scores a row has for it."""
        return len(self.spellings)

    def scores(self, own: OwnColumn) -> Floats:
        """Those of one party's rows."""
        marked: Floats = own.codes(self.spellings)[:, None] == np.arange(self.width)
        return marked

    def cells(self, scores: Floats, means: Floats) -> NDArray[Any]:
        """Plain texts for drawn scores. The rarest category is the first to take its rows."""
        cells = np.full(len(scores), GAP, object)
        if not means.any():
            return cells
        texts = list(self.spellings)
        free = np.arange(len(scores))
        for place in np.argsort(means, kind="stable"):
            count = round(len(scores) * means[place] / means.sum())
            free = free[np.argsort(-scores[free, place])]
            cells[free] = texts[place]  # so that the commonest keeps what rounding leaves over
            free = free[count:]
        return cells


SharedColumn: TypeAlias = Numbers | Categories


@dataclass(frozen=True)
class Summary:
    """The columns, and how their scores go together.

    Attributes
    ----------
    counts, sums, squares : the rows of each class, and the sums of their scores and of those
        squared.
    products : for each block of scores, the sums of their products two by two.
    """

    columns: Sequence[SharedColumn]
    counts: Floats
    sums: Floats
    squares: Floats
    products: Sequence[Floats]

    @cached_property
    def by_key(self) -> dict[str, list[SharedColumn]]:
        """A name has several columns where the parties' are of different kinds."""
        found: dict[str, list[SharedColumn]] = {}
        for column in self.columns:
            found.setdefault(column.key, []).append(column)
        return found

    def draw(self, rows: int, rng: np.random.RandomState) -> dict[tuple[str, Kind], NDArray[Any]]:
        """New cells for each column, by its key and its kind."""
        scores = self._draw_scores(rows, rng)
        means = self.sums.sum(axis=0) / self.counts.sum()
        drawn = {}
        start = 0
        for column in self.columns:
            own = slice(start, start + column.width)
            drawn[column.key, column.kind] = column.cells(scores[:, own], means[own])
            start = own.stop
        return drawn

    def _draw_scores(self, rows: int, rng: np.random.RandomState) -> Floats:
        total = self.counts.sum()
        means = self.sums / np.maximum(self.counts, 1)[:, None]
        scatter = self.squares - self.sums * means
        usual = scatter.sum(axis=0) / total
        variances = (scatter + PRIOR_ROWS * usual) / (self.counts + PRIOR_ROWS)[:, None]
        classes = rng.choice(len(means), rows, p=self.counts / total)
        spreads = np.sqrt((variances + JITTER) / (usual + JITTER))
        scores: Floats = means[classes] + spreads[classes] * self._draw_noise(rows, means, rng)
        return scores

    def _draw_noise(self, rows: int, means: Floats, rng: np.random.RandomState) -> Floats:
        """With the covariance that the scores have within a class."""
        noise = rng.standard_normal((rows, means.shape[1]))
        start = 0
        for products in self.products:
            block = slice(start, start + len(products))
            covariance = (products - self.sums[:, block].T @ means[:, block]) / self.counts.sum()
            # Unlike eigenvectors, this factor is the same whichever library finds it.
            factor = np.linalg.cholesky(covariance + JITTER * np.eye(len(products)))
            noise[:, block] = noise[:, block] @ factor.T
            start = block.stop
        return noise


# The drawn cells as one party's pool: with its own columns, in its own types and spellings.

DAY_SECONDS = 86_400
FARTHEST_DAY = 106_000
"""From 1970, within what pandas holds at any precision."""


@dataclass(frozen=True)
class _Filled:
    kind: Kind
    values: NDArray[Any]
    spellings: Mapping[str, Label]


def draw_pool(
    summary: Summary, like: Rows, columns: list[OwnColumn], rows: int, rng: np.random.RandomState
) -> Rows:
    """Rows ``like`` the party's own. One of its ``columns`` that isn't shared gets a constant."""
    drawn = summary.draw(rows, rng)
    filled = {}
    for own in columns:
        shared = counterpart(summary, own)
        if shared is None:
            filled[own.name] = _Filled(own.kind, np.repeat(_typical(own), rows), own.spellings)
            continue
        spellings = shared.spellings if isinstance(shared, Categories) else {}
        cells = drawn[shared.key, shared.kind]
        filled[own.name] = _Filled(shared.kind, cells, spellings | own.spellings)
    if like.schema is None:
        return _as_array(filled, like, rows)
    return _as_table(filled, like, rows)


def counterpart(summary: Summary, own: OwnColumn) -> SharedColumn | None:
    """The shared column of that name and kind. One with only gaps has no kind of its own."""
    is_empty = pd.isna(own.values).all() or (own.kind == "text" and not own.spellings)
    for column in summary.by_key.get(own.key, ()):
        if column.kind == own.kind or is_empty:
            return column
    return None


def unshared(summary: Summary, columns: list[OwnColumn]) -> list[OwnColumn]:
    """The columns of which the pool can tell nothing. Not all may be so."""
    lost = []
    for own in columns:
        shared = counterpart(summary, own)
        if shared is None or (isinstance(shared, Categories) and set(shared.spellings) <= {GAP}):
            lost.append(own)
    if len(lost) == len(columns):
        raise SetupError(
            "A synthetic pool would have none of its columns. Its rows must have the names, or the "
            "shape, that the others' have, and hold numbers, dates or categories."
        )
    return lost


def _typical(own: OwnColumn) -> NDArray[Any]:
    if own.kind == "text":
        return np.array([*own.common_texts(), GAP][:1], object)
    if not own.has_values:
        return np.array([np.nan])
    return np.array([np.nanmean(own.numbers())])


def _as_array(filled: Mapping[Any, _Filled], like: Rows, rows: int) -> Rows:
    flat = np.zeros((rows, math.prod(like.shape)))
    for place, column in filled.items():
        flat[:, place] = column.values
    return Array(_in_own_type(flat, np.asarray(like.plain).dtype).reshape(rows, *like.shape))


def _as_table(filled: Mapping[Any, _Filled], like: Rows, rows: int) -> Rows:
    assert like.schema is not None
    own = pd.DataFrame(like.conformed(like.schema, "train").plain)
    schema: Schema = dict(like.schema)
    cells = {name: pd.Series(np.nan, range(rows)).astype(object) for name in schema}
    for name, column in filled.items():
        if column.kind != schema[name].kind:
            schema[name] = Column(column.kind)
        if column.kind == "text":
            cells[name] = _texts(column, own[name])
        elif column.kind == "date":
            cells[name] = _dates(column.values, own[name].dtype)
        else:
            cells[name] = pd.Series(_in_own_type(column.values, own[name].dtype))
    return Table(pd.DataFrame(cells).set_axis(own.columns, axis="columns"), schema)


def _in_own_type(numbers: Floats, dtype: Any) -> NDArray[Any]:
    """Unless that can't hold the others' fractions, gaps or sizes."""
    if not (isinstance(dtype, np.dtype) and dtype.kind in "biuf"):
        return numbers
    with np.errstate(all="ignore"):
        cast = numbers.astype(dtype)
    return cast if np.allclose(cast, numbers, rtol=1e-3, equal_nan=True) else numbers


def _dates(days: Floats, dtype: Any) -> Cells:
    seconds = np.round(np.clip(days, -FARTHEST_DAY, FARTHEST_DAY) * DAY_SECONDS)
    dates = pd.Series(pd.to_datetime(seconds, unit="s"))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return dates.dt.tz_localize("UTC").astype(dtype)
    if pd.api.types.is_datetime64_dtype(dtype):
        return dates.astype(dtype)
    return dates


def _texts(column: _Filled, own: Cells) -> Cells:
    gap: Label = np.nan
    if set(column.values) == {GAP} and not own.hasnans:
        gap = GAP  # a model that has met no gap may take none
    spellings = {**column.spellings, GAP: gap}
    cells = pd.Series([spellings[text] for text in column.values], dtype=object)
    if isinstance(own.dtype, pd.CategoricalDtype):
        categories = list(dict.fromkeys([*own.dtype.categories, *cells.dropna()]))
        return cells.astype(pd.CategoricalDtype(categories, own.dtype.ordered))
    are_flags = all(isinstance(cell, bool) for cell in cells)
    if isinstance(own.dtype, pd.StringDtype) or (are_flags and own.dtype.kind == "b"):
        return cells.astype(own.dtype)
    return cells
