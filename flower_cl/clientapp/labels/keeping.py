"""Whether a party leaves with the base model that it brought, in place of a standalone one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from flower_cl.base.arrays import Floats, Ints, normalise, one_hot
from flower_cl.clientapp.predictions.validation import gain
from flower_cl.data.labels import as_array
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError
from flower_cl.learners.adoption import under
from flower_cl.learners.model import Model
from flower_cl.methods.scoring import Metric
from flower_cl.protocol.messages import Bought

FOLD_ROWS = 2000
KEPT_BASE = "base.json"
"""In a model's archive, the sign that it is of the party's ``model``, and not its ``ensemble``."""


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

    def kept(self, base: Model, metric: Metric) -> Model | None:
        """The base model in the run's classes, unless it scores worse on the bought labels."""
        classes = self.bought.classes
        try:
            base = under(base, replace(base.task, classes=tuple(classes)), base.task.classes)
        except SetupError:
            return None  # a user's own Learner, which can't answer in the classes that were added
        positions = np.array(self.bought.positions, np.intp)
        if len(np.unique(self.folds[positions])) < 2:
            return base
        try:
            taught = self._out_of_fold(positions)
        except ValueError:
            return base  # the ensemble needs more rows than a fold has
        labels = as_array(classes)[self.bought.codes]
        before = base.outputs(self.pool.take(positions))
        return None if gain(metric, labels, classes, taught, before) > 0 else base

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
