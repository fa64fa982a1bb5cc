"""The ``Learner`` protocol: what a model must be able to do to take part in a run."""

from typing import Any, Protocol, TypeGuard, runtime_checkable

from flower_cl.core.arrays import Floats
from flower_cl.storage.files import Files
from flower_cl.tasks import Task


@runtime_checkable
class Learner(Protocol):
    """A private model. Run ``check_learner`` on yours.

    Targets and predictions have shape ``(rows, task.outputs)``: class probabilities, or one
    column of numbers in regression. With several labels or numbers a row they have a column for
    each, and NaN for a missing one. In survival they are curves, except for the targets that
    ``task.kind.observed`` finds. A learner may be rebuilt between any two calls, by ``setup`` and
    then ``restore``.
    """

    def setup(self, task: Task) -> None:
        """Get ready for the task, untrained."""

    def learn(self, rows: Any, targets: Floats, weights: Floats) -> None:
        """Train on these rows until done. Some classes may have no row."""

    def predict(self, rows: Any) -> Floats:
        """Predict each row. The result must not depend on the other rows in the batch."""

    def dump(self) -> Files:
        """Everything learned so far, as bytes by file name."""

    def restore(self, files: Files) -> None:
        """Take up the state that ``dump`` saved."""


class Stepper(Learner, Protocol):
    """A learner that can also train a batch at a time. The others are refitted in each round."""

    def step(self, rows: Any, targets: Floats, weights: Floats, pace: float) -> None:
        """Make one update, with the learning rate multiplied by ``pace``."""


def can_step(learner: Learner) -> TypeGuard[Stepper]:
    """Whether the learner can train on a batch now. An estimator has to be fitted first."""
    if not hasattr(learner, "step"):
        return False
    return bool(getattr(learner, "ready_to_step", True))
