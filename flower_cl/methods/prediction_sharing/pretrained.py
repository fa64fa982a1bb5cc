"""A party with a pretrained model. That model is never changed: a copy of it is trained."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from flower_cl.client.pretrained import SIGNATURE_ROWS, pretrained_model, signature_of
from flower_cl.client.selection import kept
from flower_cl.learners.base import can_step
from flower_cl.learners.model import Model
from flower_cl.learners.pretrained import can_be_trained, mapped_to_task, trainable_copy
from flower_cl.learners.sklearn.checks import check_arguments
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.methods.prediction_sharing.alone import PretrainedAlone
from flower_cl.methods.prediction_sharing.by_column import NO_USABLE_PEER
from flower_cl.methods.prediction_sharing.earlier import EarlierModel
from flower_cl.methods.prediction_sharing.heard import PRESUMED_ROWS
from flower_cl.methods.prediction_sharing.local import (
    NO_PSEUDO_LABELS,
    LocalState,
    PredictionModel,
    UnlabeledModel,
)
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.selection import is_ahead
from flower_cl.methods.prediction_sharing.training import BlockTargets
from flower_cl.metrics.assessment import Decision
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.replies import Predictions
from flower_cl.storage.files import Files, nest, unnest
from flower_cl.tasks import Task

SAMPLE_ROWS = 1000


class PretrainedModel(PredictionModel):
    """The model of a party that starts with a ``pretrained`` one, of which it trains a copy.

    The party sends the pretrained model's predictions, and leaves with that model, until the copy
    proves better. So what the pretrained model knows stays in the pseudo-labels, the party's own
    too. A party with no train rows has no copy, and only sends.
    """

    def __init__(
        self, party: Party, config: PredictionConfig, earlier: EarlierModel | None, given: Model
    ) -> None:
        super().__init__(party, config, earlier)
        self.pretrained = mapped_to_task(given, self._task, config.classes)
        self._pretrained_alone = PretrainedAlone(party, config, self.pretrained)
        self.alone = self._pretrained_alone

    def build(self) -> None:
        super().build()
        if isinstance(self.model.learner, EstimatorLearner) and self.model is not self.pretrained:
            check_arguments(self.model.learner.fitted, self.model.learner.context)

    def _first_model(self) -> Model:
        if self.held.train is None or not can_be_trained(self.pretrained):
            return self.pretrained
        if self.earlier is None or self.earlier.provenance.kept_own:
            return trainable_copy(self.pretrained)
        return trainable_copy(self.earlier.trainable(self._task))

    # Training

    def _train_alone(self) -> LocalState:
        """Score the pretrained model, honestly if that is possible. Nothing is trained."""
        signature = self._signature()
        learns = self.model is not self.pretrained
        sample = self.plan.sample(SAMPLE_ROWS)
        is_refit = learns and self._pretrained_alone.is_a_refit(sample)
        held_out = None
        if is_refit or self.alone.validation is not None:
            held_out = self.alone.held_out(self.pretrained)
        state = self._score_alone(self.pretrained, held_out)
        state.signature = signature
        state.learns = learns
        state.is_refit = is_refit and state.score is not None
        if not state.is_refit:
            self.leave_embed()

        train = self.held.train
        if state.score is None and train is not None:
            state.ceiling = self._reported_score(train, self.pretrained.outputs(train.rows))
        rows = self._pretraining_rows()
        if rows is not None:
            shares = self.config.kind.shares(self.pretrained.outputs(sample))
            state.class_counts = [round(count) for count in (rows * shares).tolist()]
        return state

    def _pretraining_rows(self) -> int | None:
        """How many rows the model was trained on. With None, the receivers presume a number."""
        counted = self._pretrained_alone.rows_seen
        if counted is None and self.held.train is not None:
            own = len(self.held.train.labels)
            return own if own > PRESUMED_ROWS else None
        return counted

    def _carry_on(self, earlier: EarlierModel) -> None:
        """Note whether the copy was ahead. ``_first_model`` took it from the earlier run."""
        self.state.is_ahead = self.state.learns and earlier.beat_pretrained

    def _train_on(self, block: BlockTargets) -> None:
        if self._refits_only_at_the_end:
            self.trainer.remember(block)
        else:
            self._or_give_up_copy(lambda: self.trainer.train(block, self._score_again))

    @property
    def _refits_only_at_the_end(self) -> bool:
        """Whether refits can wait, since no score could show sooner that the copy is better."""
        has_no_score = self.alone.validation is None and not self.state.is_refit
        return has_no_score and not can_step(self.model.learner)

    def _or_give_up_copy(self, work: Callable[[], Any]) -> Any:
        """Do some work on the copy. If it fails, the run goes on with the pretrained model."""
        try:
            return work()
        except (ValueError, TypeError, RuntimeError) as error:
            warnings.warn(
                f"{self.party.name}'s model can't be trained further, so it only sends "
                f"predictions: {error}",
                stacklevel=2,
            )
        self.state.learns = False
        self.state.is_ahead = False
        self.state.score = self.state.alone_validation
        self._use(self.pretrained)
        return None

    def _score_again(self) -> None:
        validation = self.alone.validation
        if validation is None:
            return
        self.state.is_ahead = is_ahead(
            self.model, self.pretrained, validation, self._party_metrics.own
        )
        self.state.score = self._validate(self._sending_model())

    # Predicting

    def _sending_model(self) -> Model:
        return self.model if self.state.is_refit or self.state.is_ahead else self.pretrained

    def _self_report(self) -> Predictions:
        state = self.state
        if state.is_refit:
            return super()._self_report()
        counts = state.class_counts if self.config.class_counts else None
        return Predictions(
            score=state.score, class_counts=counts, source="pretrained", ceiling=state.ceiling
        )

    @property
    def _knows_only_own_rows(self) -> bool:
        return self.state.is_refit

    def _private_rows(self) -> int:
        return self._pretrained_alone.rows_seen or super()._private_rows() or PRESUMED_ROWS

    @cached_property
    def _private_rows_by_column(self) -> list[int]:
        """A column that the pretrained model knows has all its rows behind it."""
        own = super()._private_rows_by_column
        if not own or self.state.is_refit:
            return own
        lacks = np.isnan(self.pretrained.outputs(self.plan.sample(1))[0])
        return [int(rows) for rows in np.where(lacks, own, self._private_rows())]

    # Finishing

    def _decide(self) -> Decision:
        decision: Decision | None = None
        if self.receiver.trusts_nobody and self.state.learns:
            return kept(NO_USABLE_PEER)
        if self.trainer.pseudo_labels:
            decision = self._or_give_up_copy(self._try_copy)
        elif self.state.is_ahead:
            decision = Decision(verdict="gained", why="it outgrew its own model in an earlier run")
        if decision is None and self.state.learns:
            return kept(NO_PSEUDO_LABELS)
        return decision or kept("it only sent its pretrained model's predictions")

    def _try_copy(self) -> Decision:
        if self._refits_only_at_the_end:
            self.trainer.refit()
        return self._decide_by_trial()

    @property
    def _pretrained_to_beat(self) -> Model | None:
        return None if self.state.is_refit else self.pretrained

    # Checkpoints. The party supplies the pretrained model again, so only its signature is saved.

    def signature_on_own_rows(self) -> list[float] | None:
        train = self.held.train
        if train is None:
            return None
        return signature_of(self.pretrained, train.rows.take(slice(SIGNATURE_ROWS)))

    def _signature(self) -> list[float]:
        return signature_of(self.pretrained, self.plan.sample(SIGNATURE_ROWS))

    def _dump_model(self) -> Files:
        if not self.trainer.pseudo_labels or self._refits_only_at_the_end:
            return {}
        return nest("copy", self.model.learner.dump())

    def _restored_model(self, files: Files) -> Model:
        model = self._first_model() if self.state.learns else self.pretrained
        learned = unnest("copy", files)
        if learned:
            model.learner.restore(learned)
        return model


def local_model_for(party: Party, config: PredictionConfig, start: Files) -> PredictionModel:
    """Choose a party's kind of model: pretrained, without labels, or trained alone first.

    ``start`` is its model.zip from the run that this one starts from, or is empty.
    """
    earlier = EarlierModel.find(party, start)
    pretrained = pretrained_model(party, Task.of(config.kind, seed=0))
    if pretrained is not None and not _is_a_starting_point(pretrained, party, config):
        return PretrainedModel(party, config, earlier, pretrained)
    if holdings_of(party).train is None:
        return UnlabeledModel(party, config, earlier)
    return PredictionModel(party, config, earlier)


def _is_a_starting_point(net: Model, party: Party, config: PredictionConfig) -> bool:
    """Whether a trained net only supplies initial weights, as in the paper.

    That is so if it has no epochs alone, and the run never goes back to a party's own model.
    """
    if config.keep_own or party.trained or holdings_of(party).train is None:
        return False
    return getattr(net.learner, "epochs", None) == 0
