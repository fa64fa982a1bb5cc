"""A party that brings a trained model. That is never changed: a copy of it does the learning."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from flower_cl.client.pretrained import SIGNATURE_ROWS, pretrained_model, signature_of
from flower_cl.client.selection import kept
from flower_cl.learners.base import Task, can_step
from flower_cl.learners.model import Model
from flower_cl.learners.pretrained import can_be_trained, mapped_to_task, trainable_copy
from flower_cl.learners.sklearn.checks import check_arguments
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.methods.prediction_sharing.alone import BroughtAlone
from flower_cl.methods.prediction_sharing.client import Marks, PredictionParticipant
from flower_cl.methods.prediction_sharing.earlier import Earlier
from flower_cl.methods.prediction_sharing.heard import PRESUMED_ROWS
from flower_cl.methods.prediction_sharing.selection import Choice, is_ahead
from flower_cl.methods.prediction_sharing.training import Proxies
from flower_cl.metrics.assessment import Decision
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import Lesson, Outcome, Predictions, PredictionTerms
from flower_cl.storage.files import Files, nest, unnest

SAMPLE_ROWS = 1000


class BringingParticipant(PredictionParticipant):
    """It speaks with the ``brought`` model, and leaves with it, until the copy proves better.

    So what that model knows stays in the targets, its own too. With no train rows it only teaches.
    """

    def __init__(
        self, party: Party, terms: PredictionTerms, earlier: Earlier | None, brought: Model
    ) -> None:
        super().__init__(party, terms, earlier)
        self.brought = mapped_to_task(brought, self._task, terms.classes)
        self._brought_alone = BroughtAlone(party, terms, self.brought)
        self.alone = self._brought_alone

    def _private_rows(self) -> int:
        return self._brought_alone.rows_seen or super()._private_rows() or PRESUMED_ROWS

    def _first_model(self) -> Model:
        if self.held.train is None or not can_be_trained(self.brought):
            return self.brought
        if self.earlier is None or self.earlier.provenance.kept_own:
            return trainable_copy(self.brought)
        return trainable_copy(self.earlier.student(self._task))

    def begin(self) -> None:
        super().begin()
        if isinstance(self.model.learner, EstimatorLearner) and self.model is not self.brought:
            check_arguments(self.model.learner.fitted, self.model.learner.context)

    def _carry_on(self, earlier: Earlier) -> None:
        """Its copy is the earlier model already."""
        marks = self._trained_marks()
        marks.is_ahead = marks.learns and earlier.outgrew_brought

    def _train_alone(self) -> Marks:
        marks = Marks(signature=self._signature(), learns=self.model is not self.brought)
        sample = self.course.sample(SAMPLE_ROWS)
        marks.is_refit = marks.learns and self._brought_alone.is_a_refit(sample)
        tried = None
        if marks.is_refit or self.alone.validation is not None:
            tried = self.alone.held_out(self.brought)
        self._mark_alone(marks, self.brought, tried)
        marks.is_refit = marks.is_refit and marks.score is not None

        train = self.held.train
        if marks.score is None and train is not None:
            marks.ceiling = self._told_score(train, self.brought.outputs(train.rows))
        rows = self._rows_behind_it()
        if rows is not None:
            shares = np.ones(1)
            if self.terms.classes:
                shares = self.brought.outputs(sample).mean(axis=0)
            marks.class_counts = [round(count) for count in (rows * shares).tolist()]
        return marks

    def _rows_behind_it(self) -> int | None:
        """As the model counted them. If it didn't, the listeners presume a number."""
        counted = self._brought_alone.rows_seen
        if counted is None and self.held.train is not None:
            own = len(self.held.train.labels)
            return own if own > PRESUMED_ROWS else None
        return counted

    def _knows(self, lesson: Lesson) -> bool:
        return not self._trained_marks().learns or super()._knows(lesson)

    def _study(self, lesson: Lesson) -> None:
        marks = self._trained_marks()
        if not marks.learns:
            return
        if self._refits_only_at_the_end(marks):
            self.student.remember(lesson)
        else:
            self._or_only_teach(lambda: self.student.study(lesson, self._score_again))

    def _refits_only_at_the_end(self, marks: Marks) -> bool:
        """As it may, where nothing could show before then that the copy should speak."""
        has_no_judge = self.alone.validation is None and not marks.is_refit
        return has_no_judge and not can_step(self.model.learner)

    def _or_only_teach(self, work: Callable[[], Any]) -> Any:
        """A model that can't be trained here is no reason to stop the run, or to lose it."""
        try:
            return work()
        except (ValueError, TypeError, RuntimeError) as error:
            warnings.warn(
                f"{self.party.name}'s model can't be trained further, so it only teaches: {error}",
                stacklevel=2,
            )
        marks = self._trained_marks()
        marks.learns = False
        marks.is_ahead = False
        marks.score = marks.alone_validation
        self._use(self.brought)
        return None

    def _score_again(self) -> None:
        marks = self._trained_marks()
        validation = self.alone.validation
        if validation is None:
            return
        marks.is_ahead = is_ahead(self.model, self.brought, validation, self._judging.own)
        marks.score = self._validate(self._speaker())

    def _speaker(self) -> Model:
        marks = self._trained_marks()
        return self.model if marks.is_refit or marks.is_ahead else self.brought

    def _about_itself(self, marks: Marks) -> Predictions:
        if marks.is_refit:
            return super()._about_itself(marks)
        counts = marks.class_counts if self.terms.class_counts else None
        return Predictions(
            score=marks.score, class_counts=counts, origin="brought", ceiling=marks.ceiling
        )

    def _decide(self, marks: Marks) -> Decision:
        decision: Decision | None = None
        if self.aggregator.trusts_nobody and marks.learns:
            return kept("it could use no peer's predictions")
        if self.student.proxies:
            decision = self._or_only_teach(lambda: self._try_its_copy(marks))
        elif marks.is_ahead:
            decision = Decision(verdict="gained", why="it outgrew its own model in an earlier run")
        if decision is None and marks.learns:
            return kept("it was taught nothing in this run")
        return decision or kept("it only taught, with the model that it brought")

    def _try_its_copy(self, marks: Marks) -> Decision:
        if self._refits_only_at_the_end(marks):
            self.student.refit()
        return self._choice.decide()

    @cached_property
    def _choice(self) -> Choice:
        """A brought model that is only a fit to the train rows is tried as any other is."""
        brought = None if self._trained_marks().is_refit else self.brought
        return replace(super()._choice, brought=brought)

    # The brought model is the party's to supply, so a checkpoint holds only a sign of it.

    def _signature(self) -> list[float]:
        return signature_of(self.brought, self.course.sample(SIGNATURE_ROWS))

    def _dump_model(self) -> Files:
        if not self.student.proxies or self._refits_only_at_the_end(self._trained_marks()):
            return {}
        return nest("copy", self.model.learner.dump())

    def _restore_model(self, files: Files, proxies: Proxies) -> None:
        model = self._first_model() if self._trained_marks().learns else self.brought
        learned = unnest("copy", files)
        if learned:
            model.learner.restore(learned)
        self._use(model, proxies)


# A party that only learns: its model is untrained, and it has no rows to train it on.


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


# The kind of participant that a party's model and rows make it.


def participant_for(party: Party, terms: PredictionTerms, start: Files) -> PredictionParticipant:
    """One that brings a trained model, one that has no labels, or one that trains alone first."""
    earlier = Earlier.find(party, start)
    brought = pretrained_model(party, Task(tuple(terms.classes), seed=0))
    if brought is not None and not _is_a_starting_point(brought, party, terms):
        return BringingParticipant(party, terms, earlier, brought)
    if holdings_of(party).train is None:
        return UnlabeledParticipant(party, terms, earlier)
    return PredictionParticipant(party, terms, earlier)


def _is_a_starting_point(net: Model, party: Party, terms: PredictionTerms) -> bool:
    """With no epochs alone and nothing to go back to, a net follows the paper from its weights."""
    if terms.keep_own or party.trained or holdings_of(party).train is None:
        return False
    return getattr(net.learner, "epochs", None) == 0
