"""Finds a column's distribution from summed counts alone, so that nobody states a range.

The first cells are coarse, and those that hold values are split at the powers of two. Those that
are crowded or wide are then split evenly, a few times over. Every edge is exact in binary, so all
parties find the same on any processor.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from flower_cl.core.arrays import Floats, Ints, Whole
from flower_cl.methods.synthetic_pool.columns import FEW

_POWERS = np.ldexp(1.0, np.arange(-128, 128))
_EDGES = np.concatenate([-_POWERS[::-1], [0], _POWERS])
_COARSE_POWERS = _POWERS[[0, *range(8, 256, 16), -1]]
_COARSE_EDGES = np.concatenate([-_COARSE_POWERS[::-1], [0], _COARSE_POWERS])
STEPS = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
"""If a column's values are all multiples of one of these, so are those that are drawn."""
FARTHEST_SCORE = 3
MOST_PARTS = 8
FULL_CELLS = 32
"""A cell is crowded if its parts would each still hold this share of the rows, and twice FEW."""
WIDE_CELLS = 16
"""A cell is wide if fewer than this many of its width would span the column."""


@dataclass(frozen=True)
class Histogram:
    """A column's counts in ascending cells. ``step``, if there is one, divides every value."""

    lows: Floats
    highs: Floats
    counts: Whole
    step: float | None = None
    is_coarse: bool = False

    @classmethod
    def coarse(cls) -> Self:
        """The first histogram: few cells that span all numbers, with nothing counted yet."""
        lows, highs = _COARSE_EDGES[:-1], _COARSE_EDGES[1:]
        return cls(lows, highs, np.zeros(len(lows), np.int64), is_coarse=True)

    @classmethod
    def by_powers(cls) -> Self:
        """A cell between any two powers of two, with nothing counted yet."""
        return cls(_EDGES[:-1], _EDGES[1:], np.zeros(len(_EDGES) - 1, np.int64))

    def count(self, numbers: Floats) -> Whole:
        """Count one party's values in each cell."""
        cells = self.cells_of(numbers[~np.isnan(numbers)])
        return np.bincount(cells, minlength=len(self.lows))

    def cells_of(self, numbers: Floats) -> Ints:
        """The cell that holds each number, or else the nearest below."""
        return np.maximum(np.searchsorted(self.lows, numbers, side="right") - 1, 0)

    def counted(self, counts: Whole) -> Self:
        """The histogram with everyone's summed ``counts``, and without its empty cells."""
        used = counts > 0
        return replace(self, lows=self.lows[used], highs=self.highs[used], counts=counts[used])

    def finer(self) -> Self | None:
        """Split the crowded and the wide cells for the next count, or return None if none is."""
        if self.is_coarse:
            return self._split_at_powers()
        widths = self.highs - self.lows
        crowding = self.counts / max(2 * FEW, self.counts.sum() / FULL_CELLS)
        breadth = 2 * widths * WIDE_CELLS / (self.highs[-1] - self.lows[0])
        wanted = np.maximum(crowding, breadth * (self.counts >= FEW))
        wanted[self.lows == 0] = 1  # this cell is zero itself
        if self.step:
            wanted = np.minimum(wanted, widths / self.step)
        _, exponents = np.frexp(np.clip(wanted, 1, MOST_PARTS))
        parts = 2 ** (exponents - 1)
        if (parts == 1).all():
            return None
        narrower = np.repeat(widths / parts, parts)
        within = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
        lows = np.repeat(self.lows, parts) + within * narrower
        return replace(self, lows=lows, highs=lows + narrower, counts=np.zeros_like(within))

    def _split_at_powers(self) -> Self:
        firsts, ends = np.searchsorted(_EDGES, [self.lows, self.highs])
        cells = np.concatenate([*map(np.arange, firsts, ends)])
        return type(self)(_EDGES[cells], _EDGES[cells + 1], np.zeros_like(cells), self.step)

    def without_thin_cells(self) -> Self:
        """Join neighbouring cells with few rows until they have enough, and drop any that can't."""
        cells = []
        first = 0
        counts = self.counts.tolist()
        for last, count in enumerate(counts):
            if count >= FEW:
                first = last
            joined = sum(counts[first : last + 1])
            if joined >= FEW:
                cells.append((first, last, joined))
                first = last + 1
        firsts, lasts, totals = np.array(cells).T
        return replace(self, lows=self.lows[firsts], highs=self.highs[lasts], counts=totals)

    def scores(self, numbers: Floats) -> Floats:
        """Map each number's cell to a score, and NaN to 0.

        It is the mean of the cell's quantile of a normal distribution, which evens out a skewed
        column, and of its standardised value, which keeps the gaps between clusters.
        """
        shares = self.counts / self.counts.sum()
        by_rank = ndtri(np.cumsum(shares) - shares / 2)
        middles = (self.lows + self.highs) / 2
        middles -= shares @ middles
        by_value = middles / (np.sqrt(shares @ middles**2) or 1)
        scores = (by_rank + np.clip(by_value, -FARTHEST_SCORE, FARTHEST_SCORE)) / 2
        return np.where(np.isnan(numbers), 0, scores[self.cells_of(numbers)])

    def quantiles(self, shares: Floats) -> Floats:
        """The number below which each share of the rows lies, if they are even within a cell."""
        ends = np.cumsum(self.counts)
        ranks = shares * ends[-1]
        cells = np.searchsorted(ends, ranks, side="right")
        within = 1 - (ends[cells] - ranks) / self.counts[cells]
        lows = self.lows[cells]
        highs = self.highs[cells]
        numbers: Floats = np.where(highs == _POWERS[0], 0, lows + within * (highs - lows))
        return numbers // self.step * self.step if self.step else numbers
