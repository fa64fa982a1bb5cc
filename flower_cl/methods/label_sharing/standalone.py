"""A party's standalone model, which is distilled from level 2 and needs no peer to predict.

It becomes the party's final model only after a comparison with the base model, on rows that neither
has learned from.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from flower_cl.client.calibration import calibrate_for_own, calibrate_to
from flower_cl.client.selection import Comparison
from flower_cl.core.arrays import Floats, Ints, normalise, one_hot
from flower_cl.core.seeds import stream
from flower_cl.data.folds import Folds
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import Label, as_array
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError
from flower_cl.learners.model import Model, with_calibration
from flower_cl.learners.preferences import class_weights, reweighted
from flower_cl.learners.pretrained import mapped_to_task
from flower_cl.methods.label_sharing.messages import Bought
from flower_cl.methods.label_sharing.views import FOLDS
from flower_cl.party import Party, holdings_of

DISTILLED_ROWS = 10_000
HELD_OUT_SHARE = 0.1
MIN_HELD_OUT = 20
FOLD_ROWS = 2000
"""The most unlabeled rows that are used in comparing the standalone model with the base model."""


def distil(
    model: Model,
    pool: Rows,
    collective: Callable[[Ints], Floats],
    bought: Bought,
    *,
    calibrate: bool,
) -> Model:
    """Fit an untrained model to the bought labels and, for other rows, to level 2."""
    labeled = np.array(bought.positions, np.intp)
    sampled = np.random.permutation(len(pool))[:DISTILLED_ROWS]
    used = np.union1d(labeled, sampled)
    answers = normalise(collective(used))
    targets = np.zeros((len(pool), len(bought.classes)), answers.dtype)
    targets[used] = answers
    targets[labeled] = one_hot(np.array(bought.codes, np.intp), len(bought.classes))
    held_out = _to_hold_out(sampled, labeled) if calibrate else sampled[:0]
    train = np.setdiff1d(used, held_out)
    model.learn(pool.take(train), targets[train])
    if not len(held_out):
        return model
    outputs = model.outputs(pool.take(held_out))
    return with_calibration(model, calibrate_to(outputs, targets[held_out]))


def _to_hold_out(sampled: Ints, labeled: Ints) -> Ints:
    unlabeled = sampled[~np.isin(sampled, labeled)]
    count = int(HELD_OUT_SHARE * len(unlabeled))
    return unlabeled[: count if count >= MIN_HELD_OUT else 0]


@dataclass(frozen=True)
class CrossValidation:
    """Compares the standalone model with the base model, on the bought labels.

    The base model has seen none of them, so the standalone model is tried out of fold.

    Attributes
    ----------
    folds : each pool row's. No view that predicts a row has seen a label of its fold.
    untrained : makes a standalone model.
    collective : level 2 for some pool rows, when it is fitted to only some of the bought labels.
    """

    pool: Rows
    bought: Bought
    folds: Ints
    untrained: Callable[[], Model]
    collective: Callable[[Ints, Ints], Floats]

    def compare(self, standalone: Model, base: Model) -> Comparison | None:
        """Predict the bought rows with both models, or return None if too few were bought."""
        positions = np.array(self.bought.positions, np.intp)
        if len(np.unique(self.folds[positions])) < 2:
            return None
        try:
            distilled = self._out_of_fold(positions)
        except ValueError:
            return None  # the ensemble needs more rows than a fold has
        held_out = Labeled(
            self.pool.take(positions), as_array(self.bought.classes)[self.bought.codes]
        )
        alone = base.outputs(held_out.rows)
        mix = standalone.targets(held_out.labels).mean(axis=0)
        return Comparison(
            base, held_out, alone, distilled, standalone.calibration, mix, "bought labels"
        )

    def _out_of_fold(self, positions: Ints) -> Floats:
        fold_of_label = self.folds[positions]
        distilled = np.empty((len(positions), len(self.bought.classes)), np.float32)
        for fold in np.unique(fold_of_label):
            held_out = fold_of_label == fold
            model = self._fit_for_fold(fold, known=np.flatnonzero(~held_out))
            distilled[held_out] = model.outputs(self.pool.take(positions[held_out]))
        return distilled

    def _fit_for_fold(self, fold: int, known: Ints) -> Model:
        """Fit a model to the ``known`` labels, and to level 2 for the fold's unlabeled rows."""
        bought = self.bought
        rows = np.array(bought.positions, np.intp)[known]
        targets = one_hot(np.array(bought.codes, np.intp)[known], len(bought.classes))
        unlabeled = np.setdiff1d(np.flatnonzero(self.folds == fold), bought.positions)
        unlabeled = np.random.permutation(unlabeled)[:FOLD_ROWS]
        if len(unlabeled):
            rows = np.concatenate([rows, unlabeled])
            targets = np.concatenate([targets, normalise(self.collective(unlabeled, known))])
        return self.untrained().learn(self.pool.take(rows), targets)


def in_classes(base: Model, classes: Sequence[Label]) -> Model | None:
    """Map the base model to the run's classes, or return None if it can't be.

    A user's own Learner can't predict classes that were added after it was trained.
    """
    try:
        return mapped_to_task(base, replace(base.task, classes=tuple(classes)), base.task.classes)
    except SetupError:
        return None


def on_own_rows(
    party: Party,
    standalone: Model,
    base: Model,
    pool: Rows,
    refit: Callable[[Labeled], Model] | None,
) -> Comparison | None:
    """Compare the two models on the party's own rows, calibrated to its own class mix.

    Returns None if those rows lack the pool's columns. A pretrained base model has no ``refit``, so
    it is scored on train rows that it may have memorised.
    """
    held = holdings_of(party)
    held_out = held.validation or held.train
    assert held_out is not None
    plain = with_calibration(standalone, None)
    try:
        distilled = plain.outputs(held_out.rows)
    except SetupError:
        return None
    folds = None
    if held.validation is None and refit is not None:
        strata = base.task.kind.fold_strata(held_out.labels)
        folds = Folds.of(held_out, strata, FOLDS, stream(base.task.seed, "folds"))
    alone: Floats | None
    if folds is None or refit is None:
        alone = base.outputs(held_out.rows)
    else:
        alone = folds.outputs(lambda rest, rows: refit(rest).outputs(rows))
    if alone is None:
        return None
    if standalone.calibration is None:
        return Comparison(base, held_out, alone, distilled, None)
    on_pool = plain.outputs(pool.take(slice(None, None, math.ceil(len(pool) / FOLD_ROWS))))
    calibration = calibrate_for_own(distilled, plain.targets(held_out.labels), on_pool)
    return Comparison(base, held_out, alone, distilled, calibration)


def with_class_weights(standalone: Model) -> Model:
    """Put the class weights of the party's ``ensemble`` back, since calibration takes them out."""
    calibration = standalone.calibration
    if calibration is None:
        return standalone
    weights = class_weights(standalone, np.array(calibration.mix))
    return with_calibration(standalone, reweighted(calibration, weights))
