"""Building a party's own model, and training it on the party's own rows."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.holdings import Labeled, groups_of, weights_of
from flower_cl.data.labels import Label, encode
from flower_cl.data.rows import Rows
from flower_cl.learners.model import Model, learn_own
from flower_cl.learners.sklearn.arguments import FitContext
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.party import Party, holdings_of


def guide_of(party: Party) -> FitContext:
    """What its estimator's fits may use. Test rows are never among it."""
    held = holdings_of(party)
    return FitContext(party.fit_params or {}, held.train, held.validation, held.pool)


def trained_on(own: Labeled, build: Callable[[bool | None], Model], prepare: bool | None) -> Model:
    """``build`` takes ``prepare``. An estimator that fails on our encoding gets the raw table."""
    model = build(prepare)
    try:
        return _trained(model, own)
    except (ValueError, TypeError, LookupError, AttributeError):
        is_our_choice = prepare is None and model.features.encoder is not None
        if is_our_choice and isinstance(model.learner, EstimatorLearner):
            with suppress(Exception):  # the first complaint is the one to show
                return _trained(build(False), own)
        raise


def _trained(model: Model, own: Labeled) -> Model:
    inputs = model.features(own.rows)
    learn_own(model, inputs, model.targets(own.labels), weights_of(own), groups_of(own))
    return model


# Folds of a party's own rows, by which it scores a model on rows that the model hasn't seen.

MIN_ROWS = 10


def stratified_folds(codes: Ints, count: int, rng: np.random.RandomState) -> Ints:
    """A fold for each row. Unlike scikit-learn's splitter, it accepts a class of one row.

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
        cls,
        train: Labeled,
        classes: Sequence[Label],
        count: int,
        rng: np.random.RandomState,
    ) -> Self | None:
        """None where a score would mean nothing: with a handful of rows, or with one class."""
        size = len(train.labels)
        codes = encode(train.labels, classes) if classes else np.zeros(size, np.intp)
        if size < MIN_ROWS or (classes and len(np.unique(codes)) < 2):
            return None
        _, first_rows, group_of_row = np.unique(
            groups_of(train), return_index=True, return_inverse=True
        )
        fold_of_group = stratified_folds(codes[first_rows], count, rng)
        return cls(train, fold_of_group[group_of_row], np.arange(size))

    def scoring(self, enough: float) -> Self:
        """With as few of the folds tried as hold about so many groups."""
        count = self.fold_of_row.max() + 1
        needed = math.ceil(enough * count / len(np.unique(groups_of(self.train))))
        return type(self)(self.train, self.fold_of_row, np.flatnonzero(self.fold_of_row < needed))

    def merged(self, count: int) -> Self:
        """So many larger folds, each of some of these."""
        return type(self)(self.train, self.fold_of_row % count, self.tried)

    @property
    def held_out(self) -> Labeled:
        """The tried rows."""
        return self.train.at(self.tried)

    def split(self, fold: int) -> tuple[Labeled, Labeled]:
        """The rows to fit, and that fold's."""
        is_held = self.fold_of_row == fold
        return self.train.at(np.flatnonzero(~is_held)), self.train.at(np.flatnonzero(is_held))

    def outputs(self, try_on: Callable[[Labeled, Rows], Floats]) -> Floats | None:
        """For each tried row, what a fit to the other folds predicts."""
        fold_of_tried = self.fold_of_row[self.tried]
        parts = []
        for fold in np.unique(fold_of_tried):
            rows = self.train.rows.take(self.tried[fold_of_tried == fold])
            try:
                parts.append(try_on(self.split(fold)[0], rows))
            except ValueError:
                return None  # the model took all the rows, so it needs more than a fold leaves
        return np.concatenate(parts)[np.argsort(np.argsort(fold_of_tried, stable=True))]
