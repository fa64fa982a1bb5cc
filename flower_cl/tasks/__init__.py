"""What the parties predict: each kind of task in its own file, and the one table that lists them.

Code elsewhere asks a ``TaskKind`` to encode, check, round or score, and doesn't test which it has.
``Task`` is the smaller thing that a user's ``Learner`` is given: the classes and a seed.
docs/architecture.md has the steps for adding a task.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self, TypeAlias

import numpy as np

from flower_cl.data.labels import Label
from flower_cl.data.records import are_observations, names_of
from flower_cl.tasks.base import Labels, TaskKind
from flower_cl.tasks.classification import Classification
from flower_cl.tasks.columns import ByColumn, MultiLabel, MultiOutput
from flower_cl.tasks.regression import Regression
from flower_cl.tasks.survival import Survival

TaskName: TypeAlias = Literal[
    "classification", "regression", "multi-label", "multi-output", "survival"
]

TASKS: dict[str, type[TaskKind]] = {
    kind.name: kind for kind in (Classification, Regression, MultiLabel, MultiOutput, Survival)
}
DEFAULT_TASK: TaskName = "classification"


def common_task(stated: Sequence[object]) -> str:
    """The task of a run whose parties state these: the default, unless one states another.

    Of several it is the latest in ``TASKS``, since a party with one column may go along with that.

    >>> common_task([None, "classification", "regression"]), common_task([None])
    ('regression', 'classification')
    """
    return next((name for name in reversed(TASKS) if name in stated), DEFAULT_TASK)


def goes_with(stated: str | None, task: str) -> bool:
    """Whether what was ``stated`` allows this task: it is the same, or that of each of its columns.

    >>> goes_with("regression", "multi-output"), goes_with("regression", "multi-label")
    (True, False)
    """
    kind = TASKS[task]
    return stated in {None, task} or (issubclass(kind, ByColumn) and stated == kind.single.name)


def task_for(labels: Sequence[Labels], stated: str | None) -> str | None:
    """The task of a party with these sets of labels, whose settings or model have ``stated`` one.

    Only labels with several values a row can tell more than that.
    """
    records = [one for one in labels if names_of(one)]
    if not records or (stated is not None and TASKS[stated].names_outputs):
        return stated
    if any(map(are_observations, records)):
        return Survival.name
    if stated is not None:
        return next(x.name for x in (MultiLabel, MultiOutput) if goes_with(stated, x.name))
    values = np.concatenate([one[name] for one in records for name in names_of(one)])
    return (MultiLabel if np.isin(values[~np.isnan(values)], (0, 1)).all() else MultiOutput).name


@dataclass(frozen=True)
class Task:
    """What a learner is set up for: the run's classes, in the order of the columns, and a seed.

    Regression has no classes. With several labels or numbers a row they are the columns' names, and
    in survival the times. ``name`` is the task's, and is needed only for those three.

    With ``keeps_rare`` and two classes, a learner must not round away
    the small share that a soft target gives to a rare class.
    """

    classes: tuple[Label, ...]
    seed: int
    keeps_rare: bool = field(default=False, repr=False, kw_only=True)
    name: str = field(default="", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        plain = Classification if self.classes else Regression
        if not (self.name and TASKS[self.name].names_outputs):
            object.__setattr__(self, "name", plain.name)

    @classmethod
    def of(cls, kind: TaskKind, seed: int, *, keeps_rare: bool = False) -> Self:
        """The task of one model in a run of this kind."""
        return cls(tuple(kind.classes), seed, keeps_rare=keeps_rare, name=kind.name)

    @property
    def kind(self) -> TaskKind:
        """The operations on its labels and predictions."""
        return TASKS[self.name](self.classes)

    @property
    def regression(self) -> bool:
        """Whether the targets are numbers, and not classes."""
        return isinstance(self.kind, Regression)

    @property
    def outputs(self) -> int:
        """How many columns the targets and the predictions have."""
        return self.kind.outputs
