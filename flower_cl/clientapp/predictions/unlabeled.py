"""A party that only learns: its model is untrained, and it has no rows to train it on."""

import warnings

from flower_cl.clientapp.predictions.marks import Marks
from flower_cl.clientapp.predictions.participant import PredictionParticipant
from flower_cl.learners.model import Model
from flower_cl.methods.assessment.record import Decision
from flower_cl.protocol.messages import Lesson, Outcome, Predictions
from flower_cl.storage.files import Files


class UnlabeledParticipant(PredictionParticipant):
    """It has no voice until its first lesson with targets, and no score alone."""

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        if self._speaker() is not None:
            return super().finish()
        warnings.warn(
            f"{self.party.name} has no labels and heard nobody, so it has no model.", stacklevel=2
        )
        return Outcome(), {}

    def _train_alone(self) -> Marks:
        return Marks()

    def _study(self, lesson: Lesson) -> None:
        if self._speaker() is not None:
            super()._study(lesson)
            return
        # These first targets are to it what their own rows are to the others.
        self.student.remember(lesson)
        self.student.refit()
        self._score_again()

    def _speaker(self) -> Model | None:
        was_taught = self.earlier is not None or bool(self.student.proxies)
        return self.model if was_taught else None

    def _about_itself(self, marks: Marks) -> Predictions:
        return Predictions(score=marks.score, origin="taught")

    def _decide(self, marks: Marks) -> Decision | None:
        if not self.terms.keep_own:
            return None
        return Decision(verdict="gained", why="it has no train rows, so alone it had no model")
