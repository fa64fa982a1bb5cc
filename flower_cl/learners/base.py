"""The ``Learner`` protocol: what a model must be able to do to take part in a run."""

from dataclasses import dataclass, field
from typing import Any, Protocol, TypeGuard, runtime_checkable

from flower_cl.core.arrays import Floats
from flower_cl.data.labels import Label
from flower_cl.storage.files import Files


@dataclass(frozen=True)
class Task:
    """The run's classes, in the order of the targets' columns, and a seed.

    Regression has no classes. With ``keeps_rare`` and two classes, a learner must not round away
    the small share that a soft target gives to a rare class.
    """

    classes: tuple[Label, ...]
    seed: int
    keeps_rare: bool = field(default=False, repr=False, kw_only=True)

    @property
    def regression(self) -> bool:
        """Whether the targets are numbers, and not classes."""
        return not self.classes

    @property
    def outputs(self) -> int:
        """How many columns the targets and the predictions have."""
        return max(len(self.classes), 1)


@runtime_checkable
class Learner(Protocol):
    """A private model. Run ``check_learner`` on yours.

    Targets and predictions have shape ``(rows, task.outputs)``: class probabilities, or one
    column of numbers in regression. A learner may be rebuilt between any two calls, by
    ``setup`` and then ``restore``.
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
