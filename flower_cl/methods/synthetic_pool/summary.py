"""The statistics of all the parties' rows together, and the model that draws new rows from them.

Each column is encoded as one or more *scores*, which follow a normal distribution in each cluster.
A row is drawn as a cluster's mean scores plus correlated normal noise, and each column is then
mapped, by rank, onto its own distribution.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.labels import Label
from flower_cl.data.tables.reader import Kind
from flower_cl.methods.synthetic_pool.columns import MISSING, OwnColumn
from flower_cl.methods.synthetic_pool.histograms import Histogram

PRIOR_ROWS = 3
"""A cluster's variances are shrunk towards those of all rows, as if it had so many rows more."""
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
class Moments:
    """The rows of each cluster, and the sums of their scores and of those squared."""

    counts: Floats
    sums: Floats
    squares: Floats

    @cached_property
    def means(self) -> Floats:
        """Each cluster's mean scores."""
        return self.sums / np.maximum(self.counts, 1)[:, None]

    def variances(self) -> tuple[Floats, Floats]:
        """The variances of the scores within each cluster, and their mean over the rows."""
        scatter = self.squares - self.sums * self.means
        usual = scatter.sum(axis=0) / self.counts.sum()
        return (scatter + PRIOR_ROWS * usual) / (self.counts + PRIOR_ROWS)[:, None], usual


@dataclass(frozen=True)
class AlongAxes:
    """How the scores vary within a cluster along a few axes, which reach across the blocks.

    Attributes
    ----------
    axes : a column of weights of the scores for each axis.
    covariances : of each score with each axis, over all the clusters.
    scatters : each cluster's own, along the first axes. A small cluster has it along fewer.
    """

    axes: Floats
    covariances: Floats
    scatters: Sequence[Floats]

    @cached_property
    def _usual(self) -> Floats:
        usual: Floats = self.axes.T @ self.covariances
        return (usual + usual.T) / 2

    @cached_property
    def loadings(self) -> Floats:
        """Turns standard normal noise into the part of the scores that the axes usually explain."""
        loadings: Floats = np.linalg.solve(_factor(self._usual), self.covariances.T).T
        return loadings

    def loadings_in(self, cluster: int, count: float) -> Floats:
        """The same for one cluster, which has ``count`` rows."""
        scatter = self.scatters[cluster]
        known = slice(len(scatter))
        usual = self._usual[known, known]
        own = (scatter + PRIOR_ROWS * usual) / (count + PRIOR_ROWS)
        loadings = self.loadings.copy()
        loadings[:, known] = loadings[:, known] @ np.linalg.solve(_factor(usual), _factor(own))
        return loadings


@dataclass(frozen=True)
class Summary:
    """The shared columns, and the moments of their scores over all the parties' rows.

    Attributes
    ----------
    products : for each block of scores, the sums of their products two by two.
    along_axes : None if there are no axes. The clusters are then the classes.
    """

    columns: Sequence[SharedColumn]
    moments: Moments
    products: Sequence[Floats]
    along_axes: AlongAxes | None = None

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
        means = self.moments.sums.sum(axis=0) / self.moments.counts.sum()
        drawn = {}
        start = 0
        for column in self.columns:
            own = slice(start, start + column.width)
            drawn[column.key, column.kind] = column.cells(scores[:, own], means[own])
            start = own.stop
        return drawn

    def covariances(self) -> Iterator[tuple[slice, Floats]]:
        """Each block of scores, with the covariance that they have within a cluster."""
        moments = self.moments
        start = 0
        for products in self.products:
            block = slice(start, start + len(products))
            between = moments.sums[:, block].T @ moments.means[:, block]
            yield block, (products - between) / moments.counts.sum()
            start = block.stop

    def _draw_scores(self, rows: int, rng: np.random.RandomState) -> Floats:
        counts = self.moments.counts
        clusters: Ints = rng.choice(len(counts), rows, p=counts / counts.sum())
        scores = self._draw_noise(rows, rng)
        variances, usual = self.moments.variances()
        along = self.along_axes
        unexplained = usual if along is None else usual - (along.loadings**2).sum(axis=1)
        for cluster in np.unique(clusters):
            noise = scores[clusters == cluster]
            drawn = np.maximum(unexplained, 0)
            if along is not None:
                loadings = along.loadings_in(cluster, counts[cluster])
                noise += rng.standard_normal((len(noise), loadings.shape[1])) @ loadings.T
                drawn += (loadings**2).sum(axis=1)
            spreads = np.sqrt((variances[cluster] + JITTER) / (drawn + JITTER))
            scores[clusters == cluster] = self.moments.means[cluster] + spreads * noise
        return scores

    def _draw_noise(self, rows: int, rng: np.random.RandomState) -> Floats:
        """Draw normal noise with the covariance within a cluster that the axes don't explain."""
        noise = rng.standard_normal((rows, self.moments.sums.shape[1]))
        for block, covariance in self.covariances():
            if self.along_axes is not None:
                loadings = self.along_axes.loadings[block]
                covariance -= loadings @ loadings.T
            noise[:, block] = noise[:, block] @ _factor(covariance).T
        return noise


def _factor(covariance: Floats) -> Floats:
    """The Cholesky factor. Unlike eigenvectors, it is the same whichever library finds it."""
    factor: Floats = np.linalg.cholesky(covariance + JITTER * np.eye(len(covariance)))
    return factor
