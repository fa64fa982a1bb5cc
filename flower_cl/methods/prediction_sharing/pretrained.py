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
from flower_cl.methods.prediction_sharing.earlier import Earlier
from flower_cl.methods.prediction_sharing.heard import PRESUMED_ROWS
from flower_cl.methods.prediction_sharing.local import PredictionModel, ScoreHistory
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.selection import Choice, is_ahead
from flower_cl.methods.prediction_sharing.training import BlockTargets, PseudoLabels
from flower_cl.metrics.assessment import Decision
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.replies import Outcome, Predictions
from flower_cl.storage.files import Files, nest, unnest

SAMPLE_ROWS = 1000


class PretrainedModel(PredictionModel):
    """It speaks with the ``brought`` model, and leaves with it, until the copy proves better.

    So what that model knows stays in the targets, its own too. With no train rows it only teaches.
    """

    def __init__(
        self, party: Party, config: PredictionConfig, earlier: Earlier | None, brought: Model
    ) -> None:
        super().__init__(party, config, earlier)
        self.brought = mapped_to_task(brought, self._task, config.classes)
        self._brought_alone = BroughtAlone(party, config, self.brought)
        self.alone = self._brought_alone

    def _private_rows(self) -> int:
        return self._brought_alone.rows_seen or super()._private_rows() or PRESUMED_ROWS

    def _first_model(self) -> Model:
        if self.held.train is None or not can_be_trained(self.brought):
            return self.brought
        if self.earlier is None or self.earlier.provenance.kept_own:
            return trainable_copy(self.brought)
        return trainable_copy(self.earlier.trainer(self._task))

    def build(self) -> None:
        super().build()
        if isinstance(self.model.learner, EstimatorLearner) and self.model is not self.brought:
            check_arguments(self.model.learner.fitted, self.model.learner.context)

    def _carry_on(self, earlier: Earlier) -> None:
        """Its copy is the earlier model already."""
        history = self._trained_history()
        history.is_ahead = history.learns and earlier.outgrew_brought

    def _train_alone(self) -> ScoreHistory:
        history = ScoreHistory(signature=self._signature(), learns=self.model is not self.brought)
        sample = self.training.sample(SAMPLE_ROWS)
        history.is_refit = history.learns and self._brought_alone.is_a_refit(sample)
        tried = None
        if history.is_refit or self.alone.validation is not None:
            tried = self.alone.held_out(self.brought)
        self._mark_alone(history, self.brought, tried)
        history.is_refit = history.is_refit and history.score is not None

        train = self.held.train
        if history.score is None and train is not None:
            history.ceiling = self._told_score(train, self.brought.outputs(train.rows))
        rows = self._rows_behind_it()
        if rows is not None:
            shares = np.ones(1)
            if self.config.classes:
                shares = self.brought.outputs(sample).mean(axis=0)
            history.class_counts = [round(count) for count in (rows * shares).tolist()]
        return history

    def _rows_behind_it(self) -> int | None:
        """As the model counted them. If it didn't, the listeners presume a number."""
        counted = self._brought_alone.rows_seen
        if counted is None and self.held.train is not None:
            own = len(self.held.train.labels)
            return own if own > PRESUMED_ROWS else None
        return counted

    def _knows(self, block: BlockTargets) -> bool:
        return not self._trained_history().learns or super()._knows(block)

    def _study(self, block: BlockTargets) -> None:
        history = self._trained_history()
        if not history.learns:
            return
        if self._refits_only_at_the_end(history):
            self.trainer.remember(block)
        else:
            self._or_only_teach(lambda: self.trainer.study(block, self._score_again))

    def _refits_only_at_the_end(self, history: ScoreHistory) -> bool:
        """As it may, where nothing could show before then that the copy should speak."""
        has_no_judge = self.alone.validation is None and not history.is_refit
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
        history = self._trained_history()
        history.learns = False
        history.is_ahead = False
        history.score = history.alone_validation
        self._use(self.brought)
        return None

    def _score_again(self) -> None:
        history = self._trained_history()
        validation = self.alone.validation
        if validation is None:
            return
        history.is_ahead = is_ahead(self.model, self.brought, validation, self._judging.own)
        history.score = self._validate(self._speaker())

    def _speaker(self) -> Model:
        history = self._trained_history()
        return self.model if history.is_refit or history.is_ahead else self.brought

    def _about_itself(self, history: ScoreHistory) -> Predictions:
        if history.is_refit:
            return super()._about_itself(history)
        counts = history.class_counts if self.config.class_counts else None
        return Predictions(
            score=history.score, class_counts=counts, source="pretrained", ceiling=history.ceiling
        )

    def _decide(self, history: ScoreHistory) -> Decision:
        decision: Decision | None = None
        if self.receiver.trusts_nobody and history.learns:
            return kept("it could use no peer's predictions")
        if self.trainer.pseudo_labels:
            decision = self._or_only_teach(lambda: self._try_its_copy(history))
        elif history.is_ahead:
            decision = Decision(verdict="gained", why="it outgrew its own model in an earlier run")
        if decision is None and history.learns:
            return kept("it was taught nothing in this run")
        return decision or kept("it only taught, with the model that it brought")

    def _try_its_copy(self, history: ScoreHistory) -> Decision:
        if self._refits_only_at_the_end(history):
            self.trainer.refit()
        return self._choice.decide()

    @cached_property
    def _choice(self) -> Choice:
        """A brought model that is only a fit to the train rows is tried as any other is."""
        brought = None if self._trained_history().is_refit else self.brought
        return replace(super()._choice, brought=brought)

    # The brought model is the party's to supply, so a checkpoint holds only a sign of it.

    def signature_on_own_rows(self) -> list[float] | None:
        train = self.held.train
        if train is None:
            return None
        return signature_of(self.brought, train.rows.take(slice(SIGNATURE_ROWS)))

    def _signature(self) -> list[float]:
        return signature_of(self.brought, self.training.sample(SIGNATURE_ROWS))

    def _dump_model(self) -> Files:
        if not self.trainer.pseudo_labels or self._refits_only_at_the_end(self._trained_history()):
            return {}
        return nest("copy", self.model.learner.dump())

    def _restore_model(self, files: Files, pseudo_labels: PseudoLabels) -> None:
        model = self._first_model() if self._trained_history().learns else self.brought
        learned = unnest("copy", files)
        if learned:
            model.learner.restore(learned)
        self._use(model, pseudo_labels)


# A party that only learns: its model is untrained, and it has no rows to train it on.


class UnlabeledModel(PredictionModel):
    """It has no voice until its first lesson with targets, and no score alone."""

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        if self._speaker() is not None:
            return super().finish()
        warnings.warn(
            f"{self.party.name} has no labels and heard nobody, so it has no model.", stacklevel=2
        )
        return Outcome(), {}

    def _train_alone(self) -> ScoreHistory:
        return ScoreHistory()

    def _study(self, block: BlockTargets) -> None:
        if self._speaker() is not None:
            super()._study(block)
            return
        # These first targets are to it what their own rows are to the others.
        self.trainer.remember(block)
        self.trainer.refit()
        self._score_again()

    def _speaker(self) -> Model | None:
        was_taught = self.earlier is not None or bool(self.trainer.pseudo_labels)
        return self.model if was_taught else None

    def _about_itself(self, history: ScoreHistory) -> Predictions:
        return Predictions(score=history.score, source="peers")

    def _decide(self, history: ScoreHistory) -> Decision | None:
        if not self.config.keep_own:
            return None
        return Decision(verdict="gained", why="it has no train rows, so alone it had no model")


# The kind of participant that a party's model and rows make it.


def local_model_for(party: Party, config: PredictionConfig, start: Files) -> PredictionModel:
    """One that brings a trained model, one that has no labels, or one that trains alone first."""
    earlier = Earlier.find(party, start)
    brought = pretrained_model(party, Task(tuple(config.classes), seed=0))
    if brought is not None and not _is_a_starting_point(brought, party, config):
        return PretrainedModel(party, config, earlier, brought)
    if holdings_of(party).train is None:
        return UnlabeledModel(party, config, earlier)
    return PredictionModel(party, config, earlier)


def _is_a_starting_point(net: Model, party: Party, config: PredictionConfig) -> bool:
    """With no epochs alone and nothing to go back to, a net follows the paper from its weights."""
    if config.keep_own or party.trained or holdings_of(party).train is None:
        return False
    return getattr(net.learner, "epochs", None) == 0
