"""Folds of a party's own rows, by which it scores a model on rows that the model hasn't seen."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.holdings import Labeled, groups_of
from flower_cl.data.rows import Rows

MIN_ROWS = 10


def stratified_folds(codes: Ints, count: int, rng: np.random.RandomState) -> Ints:
    """Give each row a fold. Unlike scikit-learn's splitter, this accepts a class of one row.

    >>> fold = stratified_folds(np.array([0, 0, 1, 1, 2]), 2, np.random.RandomState(0))
    >>> sorted(fold[:2].tolist())
    [0, 1]
    """
    order = np.lexsort((rng.permutation(len(codes)), codes))
    return np.argsort(order) % count


@dataclass(frozen=True)
class Folds:
    """Each row's fold. Rows of one group share theirs. Only the ``tried`` rows are scored."""

    train: Labeled
    fold_of_row: Ints
    tried: Ints

    @classmethod
    def of(
        cls, train: Labeled, strata: Ints | None, count: int, rng: np.random.RandomState
    ) -> Self | None:
        """Make the folds, or None where a score would mean nothing: few rows, or one stratum."""
        size = len(train.labels)
        if size < MIN_ROWS or (strata is not None and len(np.unique(strata)) < 2):
            return None
        codes = np.zeros(size, np.intp) if strata is None else strata
        _, first_rows, group_of_row = np.unique(
            groups_of(train), return_index=True, return_inverse=True
        )
        fold_of_group = stratified_folds(codes[first_rows], count, rng)
        return cls(train, fold_of_group[group_of_row], np.arange(size))

    def scoring(self, enough: float) -> Self:
        """Copy the folds with only as many tried as hold about so many groups."""
        count = self.fold_of_row.max() + 1
        needed = math.ceil(enough * count / len(np.unique(groups_of(self.train))))
        return type(self)(self.train, self.fold_of_row, np.flatnonzero(self.fold_of_row < needed))

    def merged(self, count: int) -> Self:
        """Merge the folds into so many larger ones."""
        return type(self)(self.train, self.fold_of_row % count, self.tried)

    @property
    def held_out(self) -> Labeled:
        """The tried rows."""
        return self.train.at(self.tried)

    def split(self, fold: int) -> tuple[Labeled, Labeled]:
        """Return the rows to fit, and that fold's."""
        is_held = self.fold_of_row == fold
        return self.train.at(np.flatnonzero(~is_held)), self.train.at(np.flatnonzero(is_held))

    def outputs(self, try_on: Callable[[Labeled, Rows], Floats]) -> Floats | None:
        """Predict each tried row by a fit to the other folds."""
        fold_of_tried = self.fold_of_row[self.tried]
        parts = []
        for fold in np.unique(fold_of_tried):
            rows = self.train.rows.take(self.tried[fold_of_tried == fold])
            try:
                parts.append(try_on(self.split(fold)[0], rows))
            except ValueError:
                return None  # the model took all the rows, so it needs more than a fold leaves
        return np.concatenate(parts)[np.argsort(np.argsort(fold_of_tried, stable=True))]
