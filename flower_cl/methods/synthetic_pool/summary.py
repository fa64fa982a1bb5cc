"""The statistics of all the parties' rows together, and the model that draws new rows from them.

The model is a Gaussian copula. Each column is encoded as one or more *scores*. A row is drawn as a
class's mean scores plus correlated normal noise, and each column is then mapped, by rank, onto its
own distribution.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats
from flower_cl.data.labels import Label
from flower_cl.data.tables.reader import Kind
from flower_cl.methods.synthetic_pool.columns import MISSING, OwnColumn
from flower_cl.methods.synthetic_pool.histograms import Histogram

PRIOR_ROWS = 3
"""A class's variances are shrunk towards those of all rows, as if it had so many rows more."""
JITTER = 1e-4
"""Added to each score's variance, so that no two rows tie and no score repeats another."""


@dataclass(frozen=True)
class Numbers:
    """A shared column of numbers or dates.

    It has a score for the value and, if some values are missing, another for whether one is.
    """

    key: str
    kind: Kind
    histogram: Histogram
    missing_share: float

    @property
    def width(self) -> int:
        """How many scores a row has for this column."""
        return 2 if self.missing_share else 1

    def scores(self, own: OwnColumn) -> Floats:
        """Encode one party's values as scores."""
        numbers = own.numbers()
        both = np.column_stack([self.histogram.scores(numbers), np.isnan(numbers)])
        return both[:, : self.width]

    def cells(self, scores: Floats, means: Floats) -> NDArray[Any]:
        """Turn drawn scores into numbers, with NaN for a missing value."""
        missing = round(self.missing_share * len(scores))
        filled = np.argsort(scores[:, -1])[: len(scores) - missing]
        rising = filled[np.argsort(scores[filled, 0])]
        numbers = np.full(len(scores), np.nan)
        numbers[rising] = self.histogram.quantiles((np.arange(len(rising)) + 0.5) / len(rising))
        return numbers


@dataclass(frozen=True)
class Categories:
    """A shared column of text, with a score for each category. ``MISSING`` may be one of them."""

    key: str
    spellings: dict[str, Label]
    kind: Kind = "text"

    @property
    def width(self) -> int:
        """How many scores a row has for this column."""
        return len(self.spellings)

    def scores(self, own: OwnColumn) -> Floats:
        """Encode one party's values as scores, one-hot."""
        marked: Floats = own.codes(self.spellings)[:, None] == np.arange(self.width)
        return marked

    def cells(self, scores: Floats, means: Floats) -> NDArray[Any]:
        """Turn drawn scores into plain texts. The rarest category is the first to get its rows."""
        cells = np.full(len(scores), MISSING, object)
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
    """The shared columns, and the moments of their scores over all the parties' rows.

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
        """The columns of each name. There are several if the parties' are of different kinds."""
        found: dict[str, list[SharedColumn]] = {}
        for column in self.columns:
            found.setdefault(column.key, []).append(column)
        return found

    def draw(self, rows: int, rng: np.random.RandomState) -> dict[tuple[str, Kind], NDArray[Any]]:
        """Draw new cells for each column, and return them by its key and its kind."""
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
        """Draw normal noise with the covariance that the scores have within a class."""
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
