"""Which of a party's models are refitted with its unlabeled rows when a run has ended."""

from functools import cached_property

from flower_cl.clientapp.predictions.alone import Alone
from flower_cl.clientapp.predictions.learning import Student
from flower_cl.clientapp.predictions.own_rows import OwnRows
from flower_cl.data.rows import Rows
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model, with_calibration
from flower_cl.protocol.messages import Outcome


class Homework:
    """Each model is None where the rows don't help it. ``outcome`` is the one that is sent."""

    def __init__(self, student: Student, alone: Alone, outcome: Outcome, unlabeled: Rows) -> None:
        assert alone.train is not None
        assert alone.every_row is not None
        self._train = alone.train
        self._every_row = alone.every_row
        self._student = student
        self._alone = alone
        self._outcome = outcome
        self._own_rows = OwnRows(alone, student.course.terms, student.course.pool, unlabeled)

    def final(self, calibration: Calibration | None, *, carried_on: bool) -> Model | None:
        """The one that the party leaves with."""
        student = self._student
        if self._outcome.kept_own:
            return self._on_every_row
        if not student.proxies:
            return None if carried_on else self._without_held_back_rows
        heard = (student.proxy_rows, student.proxies.targets)
        improved = self._own_rows.improved(student.model, self._train, heard)
        if improved is None:
            return None
        return with_calibration(improved, calibration)

    def scored_alone(self) -> Model | None:
        """It could have used those rows with no collaboration too."""
        if self._outcome.scored_on == "test":
            return self._on_every_row
        if self._outcome.scored_on == "validation":
            return self._without_held_back_rows
        return None

    @cached_property
    def _on_every_row(self) -> Model | None:
        return self._own_rows.improved(self._alone.model(), self._every_row)

    @cached_property
    def _without_held_back_rows(self) -> Model | None:
        if self._alone.held_back is None:
            return self._on_every_row
        return self._own_rows.improved(self._alone.fitted(self._train), self._train)
