"""The sums that show how the columns go together: by class, and then by cluster within a class.

A class is seldom one normal distribution. So the rows are projected on a few principal *axes*, and
each class is halved across the direction in which it varies most, and each half again.

Two rules keep rows hidden. A cluster is only ever cut, and no row moves from one to another, so no
two sums differ by a few rows. And what is summed of a cluster depends on its *cover*: the rows that
are sure to be left of it when any one party takes its own out of the sum.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints, Whole
from flower_cl.core.seeds import stream
from flower_cl.methods.synthetic_pool.columns import FEW, FEWEST_ROWS
from flower_cl.methods.synthetic_pool.local import SCORE_UNITS, LocalRows, Queries, parts_of
from flower_cl.methods.synthetic_pool.summary import (
    JITTER,
    AlongAxes,
    Moments,
    SharedColumn,
    Summary,
)

LARGEST_BLOCK = 250
"""Only the scores in one block are multiplied two by two, so the sum grows in line with them."""
FORMER_LARGEST_BLOCK = 1000
ROWS_PER_SCORE = 3
"""Far fewer scores are multiplied than there are rows, or the products would single rows out."""
MOST_AXES = 16
AXIS_UNITS = 1024
"""An axis's weights are whole numbers of 1 / AXIS_UNITS, so that all sums along it are exact."""
POSITION_UNITS = SCORE_UNITS * AXIS_UNITS
PRODUCT_STEP = 1.0
"""A party rounds a cluster's products along the axes to about what one usual row adds to them.
Exact ones could be searched for the only few rows that give them."""
LEAST_VARIANCE = 0.01
"""The rows are taken not to vary in a direction in which their scores have less variance."""
POWER_STEPS = 8
HALVINGS = 4
LEAST_COVER = FEWEST_ROWS
"""A cluster is cut only if each half has so much cover."""
COVERING_COLUMNS = 0.9
"""The share of the columns that a party must have for its rows to cover those of others."""
SMALLEST_SHARE = 1 / 32
"""A cluster with a smaller share of all the rows is not cut, which bounds their number."""
MOST_MOMENT_SUMS = 6 + 2 * HALVINGS


def summarise(columns: Sequence[SharedColumn], rows: int, classes: int) -> Queries[Summary]:
    """Take the sums over these columns, of which the parties have so many ``rows`` in all."""
    (cover,) = yield from _covers(lambda local: np.zeros_like(local.classes), np.full(1, rows))
    # The second bound is the lower only if a party has over a third of the rows.
    largest = max(min(rows // ROWS_PER_SCORE, cover // 2, LARGEST_BLOCK), 1)
    capped = yield lambda local: local.capped_counts(classes)
    by_class, products = yield from _class_moments(columns, capped, largest)
    summary = Summary(columns, by_class, products)

    axes, spreads = _principal_axes(summary, min(cover // (2 * ROWS_PER_SCORE), MOST_AXES))
    if not axes.size:
        return summary
    clusters = _Clusters(columns, capped, axes, spreads)
    covers = yield from _covers(clusters.of_covering, by_class.counts)
    shapes = yield from _shapes(clusters, dict(enumerate(covers)))
    clusters, shapes = yield from _halve(clusters, shapes)
    return (yield from _cluster_moments(clusters, shapes, products))


def summarise_as_formerly(
    columns: Sequence[SharedColumn], rows: int, classes: int
) -> Queries[Summary]:
    """Read the sums of a run from before there were clusters, whose pool must stay as it was."""
    capped = yield lambda local: local.capped_counts(classes)
    largest = min(rows // ROWS_PER_SCORE, FORMER_LARGEST_BLOCK)
    return Summary(columns, *(yield from _class_moments(columns, capped, largest)))


def _covers(group_of: Callable[[LocalRows], Ints], sizes: Floats) -> Queries[Whole]:
    """Find the cover of each group, whose rows are expected to number about ``sizes``.

    Each party counts its rows up to a cap, so the sum less one cap is left whoever takes theirs
    out. A cap of a third loses nothing among three equal parties, or if one has most of the rows.
    """
    caps = np.maximum(np.ceil(sizes / 3).astype(np.int64), FEW)

    def capped_counts(local: LocalRows) -> Whole:
        counts = np.bincount(group_of(local), minlength=len(caps))
        return np.minimum(counts, caps)

    total = yield capped_counts
    return np.maximum(total - caps, 0)


# Classes


def _class_moments(
    columns: Sequence[SharedColumn], capped: Whole, largest_block: int
) -> Queries[tuple[Moments, list[Floats]]]:
    """Sum each class's scores and their squares, and all the rows' products within blocks."""
    width = sum(column.width for column in columns)
    blocks = np.array_split(np.arange(width), max(math.ceil(width / largest_block), 1))

    def answer(local: LocalRows) -> Whole:
        scores = local.scores(columns)
        products = [scores[:, block].T @ scores[:, block] for block in blocks]
        return _joined(*_own_moments(scores, local.groups(capped), len(capped)), *products)

    lengths = [len(capped) * (1 + 2 * width), *(len(block) ** 2 for block in blocks)]
    moments, *products = parts_of((yield answer), lengths)
    squares: list[Floats] = [x.reshape(2 * [math.isqrt(len(x))]) / SCORE_UNITS**2 for x in products]
    return _read_moments(moments, len(capped), width), squares


def _own_moments(scores: Floats, groups: Ints, count: int) -> list[Floats]:
    members = (groups == np.arange(count)[:, None]).astype(float)
    return [members.sum(axis=1), members @ scores, members @ scores**2]


def _read_moments(total: Whole, groups: int, width: int) -> Moments:
    counts, sums, squares = parts_of(total, [groups, groups * width, groups * width])
    return Moments(
        counts.astype(float),
        sums.reshape(groups, width) / SCORE_UNITS,
        squares.reshape(groups, width) / SCORE_UNITS**2,
    )


def _joined(*parts: Any) -> Whole:
    return np.concatenate([np.ravel(part) for part in parts]).astype(np.int64)


# Axes


def _principal_axes(summary: Summary, most: int) -> tuple[Floats, Floats]:
    """The directions in which the scores vary most within a class, and the spread along each.

    They span at most half of the directions in which the scores vary. With all of them, a cluster's
    products would give away a row that is its only one with some category.
    """
    covariances = list(summary.covariances())
    width = summary.moments.sums.shape[1]

    def times_covariance(vectors: Floats) -> Floats:
        products = [covariance @ vectors[block] for block, covariance in covariances]
        return np.vstack([vectors[:0], *products])

    axes, variances = _leading(times_covariance, width, min(2 * most, width))
    kept = slice((variances > LEAST_VARIANCE).sum() // 2)
    return np.round(axes[:, kept] * AXIS_UNITS) / AXIS_UNITS, np.sqrt(variances[kept])


def _leading(times: Callable[[Floats], Floats], width: int, count: int) -> tuple[Floats, Floats]:
    """Estimate a covariance's leading eigenvectors and eigenvalues, by subspace iteration.

    A library's own eigenvectors may differ in sign and order, and all parties need the same.
    """
    vectors = stream("axes").standard_normal((width, count))
    for _ in range(POWER_STEPS):
        vectors, triangle = np.linalg.qr(times(vectors) + JITTER * vectors)
        vectors *= np.sign(np.diag(triangle))
    return vectors, np.abs(np.diag(triangle))


# Clusters


@dataclass(frozen=True)
class _Shape:
    """A cluster's rows, and their mean and scatter along as many axes as its cover allows."""

    count: int
    mean: Floats
    scatter: Floats


@dataclass(frozen=True)
class _Cut:
    """Moves the rows of a cluster that lie beyond a plane into a new cluster."""

    cluster: int
    direction: Floats
    offset: float

    @classmethod
    def across(cls, cluster: int, shape: _Shape) -> Self:
        """The cut through the cluster's mean, across the direction in which it varies most."""
        vectors, _ = _leading(partial(np.matmul, shape.scatter), len(shape.mean), 1)
        return cls(cluster, vectors[:, 0], float(shape.mean @ vectors[:, 0]))

    def is_beyond(self, positions: Floats) -> NDArray[np.bool_]:
        """Whether each row lies beyond the plane, given its positions along the axes."""
        along = positions[:, : len(self.direction)] @ self.direction
        beyond: NDArray[np.bool_] = along > self.offset
        return beyond


@dataclass(frozen=True)
class _Clusters:
    """The rule that puts each row in a cluster. The classes come first, and each cut adds one.

    ``spreads`` are the standard deviations within a class along the ``axes``.
    """

    columns: Sequence[SharedColumn]
    capped: Whole
    axes: Floats
    spreads: Floats
    cuts: tuple[_Cut, ...] = ()

    def __len__(self) -> int:
        return len(self.capped) + len(self.cuts)

    def after(self, cuts: Sequence[_Cut]) -> Self:
        """The clusters after these further cuts."""
        return replace(self, cuts=(*self.cuts, *cuts))

    def positions(self, local: LocalRows) -> Floats:
        """A party's rows along the axes."""
        return local.scores(self.columns) @ self.axes / SCORE_UNITS

    def of(self, local: LocalRows) -> Ints:
        """The cluster of each of a party's rows."""
        clusters = local.groups(self.capped)
        positions = self.positions(local)
        for new, cut in enumerate(self.cuts, len(self.capped)):
            clusters = np.where((clusters == cut.cluster) & cut.is_beyond(positions), new, clusters)
        return clusters

    def of_covering(self, local: LocalRows) -> Ints:
        """The cluster of each row that counts towards a cover.

        Equal rows don't count, since they hide nothing: the mean of nine that are known and one
        other gives that one away. Nor do the rows of a party that lacks many of the columns.
        """
        held = sum((column.key, column.kind) in local.columns for column in self.columns)
        if held < COVERING_COLUMNS * len(self.columns):
            return np.zeros(0, np.intp)
        _, firsts, counts = np.unique(
            self.positions(local), axis=0, return_index=True, return_counts=True
        )
        covering: Ints = self.of(local)[firsts[counts == 1]]
        return covering


def _halve(
    clusters: _Clusters, shapes: dict[int, _Shape]
) -> Queries[tuple[_Clusters, dict[int, _Shape]]]:
    """Cut the clusters in two, a few times over. A cut is only counted until it is known safe."""
    fewest = max(SMALLEST_SHARE * sum(shape.count for shape in shapes.values()), 2 * LEAST_COVER)
    newest = shapes
    for _ in range(HALVINGS):
        proposed = [
            _Cut.across(cluster, shape)
            for cluster, shape in newest.items()
            if shape.count >= fewest and len(shape.mean)
        ]
        if not proposed:
            break
        halves = [(cut.cluster, new) for new, cut in enumerate(proposed, len(clusters))]
        sizes = np.zeros(len(clusters) + len(proposed))
        for cut, both in zip(proposed, halves, strict=True):
            sizes[list(both)] = shapes[cut.cluster].count / 2
        covers = yield from _covers(clusters.after(proposed).of_covering, sizes)

        safe: dict[int, int] = {}
        for cut, (near, far) in zip(proposed, halves, strict=True):
            if min(covers[near], covers[far]) >= LEAST_COVER:
                safe |= {near: covers[near], len(clusters): covers[far]}
                clusters = clusters.after([cut])
        if not safe:
            break
        newest = yield from _shapes(clusters, safe)
        shapes = shapes | newest
    return clusters, shapes


def _shapes(clusters: _Clusters, covers: dict[int, int]) -> Queries[dict[int, _Shape]]:
    """Find the shapes of the clusters that have these covers."""
    most = clusters.axes.shape[1]
    widths = {cluster: min(cover // ROWS_PER_SCORE, most) for cluster, cover in covers.items()}
    steps = PRODUCT_STEP * np.outer(clusters.spreads, clusters.spreads)

    def answer(local: LocalRows) -> Whole:
        own, positions = clusters.of(local), clusters.positions(local)
        parts = []
        for cluster, width in widths.items():
            members = positions[own == cluster, :width]
            products = np.round(members.T @ members / steps[:width, :width])
            parts += [len(members), members.sum(axis=0) * POSITION_UNITS, products]
        return _joined(*parts)

    parts = parts_of((yield answer), [1 + width + width**2 for width in widths.values()])
    shapes = {}
    for (cluster, width), part in zip(widths.items(), parts, strict=True):
        (count,), sums, products = parts_of(part, [1, width, width**2])
        mean = sums / POSITION_UNITS / max(count, 1)
        scatter = products.reshape(width, width) * steps[:width, :width]
        variances, directions = np.linalg.eigh(scatter - count * np.outer(mean, mean))
        scatter = directions * np.maximum(variances, 0) @ directions.T  # below 0 only by rounding
        shapes[cluster] = _Shape(int(count), mean, scatter)
    return shapes


def _cluster_moments(
    clusters: _Clusters, shapes: dict[int, _Shape], products: list[Floats]
) -> Queries[Summary]:
    """Sum each cluster's scores and their squares, and all the rows' products with the axes."""
    width, axes = clusters.axes.shape
    count = len(clusters)

    def answer(local: LocalRows) -> Whole:
        scores = local.scores(clusters.columns)
        crossed = scores.T @ clusters.positions(local) * POSITION_UNITS
        return _joined(*_own_moments(scores, clusters.of(local), count), crossed)

    total, crossed = parts_of((yield answer), [count * (1 + 2 * width), width * axes])
    moments = _read_moments(total, count, width)
    between = moments.sums.T @ (moments.means @ clusters.axes)
    within = crossed.reshape(width, axes) / (SCORE_UNITS * POSITION_UNITS) - between
    scatters = [shapes[cluster].scatter for cluster in range(count)]
    along = AlongAxes(clusters.axes, within / moments.counts.sum(), scatters)
    return Summary(clusters.columns, moments, products, along)
