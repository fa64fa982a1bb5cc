"""The model that a party can use without the others, taught by the collective."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from flower_cl.client.calibration import calibrate_for_own, calibrate_to
from flower_cl.client.selection import Contest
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


def distil(
    model: Model,
    pool: Rows,
    collective: Callable[[Ints], Floats],
    bought: Bought,
    *,
    calibrate: bool,
) -> Model:
    """Teach an untrained model the bought labels and, for other rows, the collective's answers."""
    labeled = np.array(bought.positions, np.intp)
    sampled = np.random.permutation(len(pool))[:DISTILLED_ROWS]
    used = np.union1d(labeled, sampled)
    answers = normalise(collective(used))
    targets = np.zeros((len(pool), len(bought.classes)), answers.dtype)
    targets[used] = answers
    targets[labeled] = one_hot(np.array(bought.codes, np.intp), len(bought.classes))
    held_out = _to_hold_out(sampled, labeled) if calibrate else sampled[:0]
    taught = np.setdiff1d(used, held_out)
    model.learn(pool.take(taught), targets[taught])
    if not len(held_out):
        return model
    outputs = model.outputs(pool.take(held_out))
    return with_calibration(model, calibrate_to(outputs, targets[held_out]))


def _to_hold_out(sampled: Ints, labeled: Ints) -> Ints:
    unlabeled = sampled[~np.isin(sampled, labeled)]
    count = int(HELD_OUT_SHARE * len(unlabeled))
    return unlabeled[: count if count >= MIN_HELD_OUT else 0]


# Trying a standalone model against the base model, on rows that neither has learned from.

FOLD_ROWS = 2000


@dataclass(frozen=True)
class Audition:
    """The base model has seen no bought label, so the standalone one must be tried without it too.

    Attributes
    ----------
    folds : each pool row's. No view that speaks about a row has seen a label of its fold.
    untrained : makes a standalone model.
    collective : level 2 for some pool rows, when it is fitted to only some of the bought labels.
    """

    pool: Rows
    bought: Bought
    folds: Ints
    untrained: Callable[[], Model]
    collective: Callable[[Ints, Ints], Floats]

    def contest(self, standalone: Model, base: Model) -> Contest | None:
        """On the bought labels. None if there are too few to hold any out."""
        positions = np.array(self.bought.positions, np.intp)
        if len(np.unique(self.folds[positions])) < 2:
            return None
        try:
            taught = self._out_of_fold(positions)
        except ValueError:
            return None  # the ensemble needs more rows than a fold has
        judges = Labeled(
            self.pool.take(positions), as_array(self.bought.classes)[self.bought.codes]
        )
        alone = base.outputs(judges.rows)
        mix = standalone.targets(judges.labels).mean(axis=0)
        return Contest(base, judges, alone, taught, standalone.calibration, mix, "bought labels")

    def _out_of_fold(self, positions: Ints) -> Floats:
        fold_of_label = self.folds[positions]
        taught = np.empty((len(positions), len(self.bought.classes)), np.float32)
        for fold in np.unique(fold_of_label):
            held_out = fold_of_label == fold
            stand_in = self._stand_in(fold, known=np.flatnonzero(~held_out))
            taught[held_out] = stand_in.outputs(self.pool.take(positions[held_out]))
        return taught

    def _stand_in(self, fold: int, known: Ints) -> Model:
        """Taught the ``known`` labels, and the collective's answers for the fold's other rows."""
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
    """None for a user's own Learner, which can't answer in the classes that were added."""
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
) -> Contest | None:
    """With a calibration to the party's own class mix. None if its rows lack the pool's columns.

    A base model that was brought has no ``refit``, and may know the train rows by heart.
    """
    held = holdings_of(party)
    judges = held.validation or held.train
    assert judges is not None
    plain = with_calibration(standalone, None)
    try:
        taught = plain.outputs(judges.rows)
    except SetupError:
        return None
    alone: Floats | None = base.outputs(judges.rows)
    if held.validation is None and refit is not None:
        folds = Folds.of(judges, base.task.classes, FOLDS, stream(base.task.seed, "folds"))
        if folds is not None:
            alone = folds.outputs(lambda rest, rows: refit(rest).outputs(rows))
    if alone is None:
        return None
    if standalone.calibration is None:
        return Contest(base, judges, alone, taught, None)
    on_pool = plain.outputs(pool.take(slice(None, None, math.ceil(len(pool) / FOLD_ROWS))))
    calibration = calibrate_for_own(taught, plain.targets(judges.labels), on_pool)
    return Contest(base, judges, alone, taught, calibration)


def with_class_weights(standalone: Model) -> Model:
    """With those of the party's ``ensemble`` put back, since calibration takes them out."""
    calibration = standalone.calibration
    if calibration is None:
        return standalone
    weights = class_weights(standalone, np.array(calibration.mix))
    return with_calibration(standalone, reweighted(calibration, weights))
