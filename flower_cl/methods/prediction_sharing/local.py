"""A party's own model in prediction sharing: how it trains, predicts and finishes."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from flower_cl.client.fitting import fit_context_of
from flower_cl.client.local import LocalModel, Role
from flower_cl.client.pretrained import are_alike
from flower_cl.client.selection import kept
from flower_cl.core.arrays import Floats
from flower_cl.data.holdings import Labeled, distinct_rows
from flower_cl.data.kinds import as_rows
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError
from flower_cl.learners.base import can_step
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model, averaged, by_column, with_calibration, with_context
from flower_cl.learners.preferences import threshold_of
from flower_cl.methods.prediction_sharing import paper
from flower_cl.methods.prediction_sharing.alone import Alone
from flower_cl.methods.prediction_sharing.by_column import NO_USABLE_PEER, ColumnChoices
from flower_cl.methods.prediction_sharing.coarse import CoarsePredictor
from flower_cl.methods.prediction_sharing.earlier import EarlierModel
from flower_cl.methods.prediction_sharing.limits import check_spans, check_training_memory
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.quantiles import stated_quantiles
from flower_cl.methods.prediction_sharing.receiving import (
    PeerRatings,
    Received,
    Receiver,
)
from flower_cl.methods.prediction_sharing.selection import Choice, OwnPart, Trial
from flower_cl.methods.prediction_sharing.self_training import SelfTraining, obstacle
from flower_cl.methods.prediction_sharing.smoothing import (
    Tried,
    share_to_smooth,
    smoothed_predictions,
)
from flower_cl.methods.prediction_sharing.teacher import (
    Teacher,
    TeacherSettings,
    columns_read,
    teacher_for,
)
from flower_cl.methods.prediction_sharing.training import (
    BlockTargets,
    PseudoLabels,
    Trainer,
    TrainingPlan,
)
from flower_cl.metrics.assessment import Decision
from flower_cl.metrics.builtin import METRICS, has_units, merits
from flower_cl.metrics.peers import PartyLog
from flower_cl.metrics.scoring import PartyMetrics
from flower_cl.party import Party
from flower_cl.protocol.replies import Outcome, Predictions, Refusal
from flower_cl.storage.files import Files, nest, unnest
from flower_cl.storage.provenance import BEFORE_SELF_TRAINING
from flower_cl.storage.state import Saved
from flower_cl.tasks.columns import ByColumn

NEEDS = "In prediction sharing a party needs a model."
NO_PSEUDO_LABELS = "it had no pseudo-labels to train on in this run"
NO_PEER_OF_QUANTILE = "its model predicts a quantile, and it received no peer's predictions of that"


@dataclass
class LocalState(Saved):
    """A party's scores so far and, for a pretrained model, what the party has found out about it.

    Attributes
    ----------
    score : the latest validation score.
    alone_validation, alone_test : the scores after training alone.
    signature : a pretrained model's outputs for a few pool rows, to recognise it when resuming.
    ceiling : its score on train rows that it may have memorised, if it has no other score.
    class_counts : the rows that it was trained on, by class, where those are known.
    is_refit : whether it knows no more than a fit to the party's train rows does.
    learns : whether a copy of it is being trained.
    is_ahead : whether that copy had the better validation score last time.
    teacher : its auxiliary teacher's settings, once it has chosen them.
    """

    file = "scores.json"

    score: float | None = None
    alone_validation: float | None = None
    alone_test: float | None = None
    signature: list[float] | None = None
    ceiling: float | None = None
    class_counts: list[int] | None = None
    is_refit: bool = False
    learns: bool = True
    is_ahead: bool = False
    teacher: TeacherSettings | None = None


class PredictionModel(LocalModel[PredictionConfig]):
    """The model of a party with labeled rows. It trains alone first, and then on pseudo-labels.

    Each round calls ``aggregate``, ``train`` and ``predict``, and the run ends with ``finish``.
    ``UnlabeledModel`` and ``PretrainedModel`` override the steps that differ for them.

    Attributes
    ----------
    earlier : the party's model from the run that this one starts from. The party still trains
        alone, for its score, and then goes on with that model.
    held_out : rows that its model alone never saw, and that model's outputs for them. They are
        not saved, so they are there only in the request in which it trains alone.
    """

    def __init__(
        self, party: Party, config: PredictionConfig, earlier: EarlierModel | None
    ) -> None:
        super().__init__(party, config)
        if party.model is None:
            raise SetupError(NEEDS)
        if config.rows > len(self.held.pool):
            raise Refusal(
                "row-cap", f"It was asked about {config.rows:,} pool rows, and has fewer."
            )
        score_every = config.score_every if party.score_every is None else party.score_every
        review_every = config.review_every if party.review_every is None else party.review_every
        self.plan = TrainingPlan(config, self.held.pool, score_every, review_every)
        self._task = self.task(config.classes, "model")
        self.alone = Alone(party, config, self._task, scores_again=self.plan.scores_again)
        if earlier is not None and self.alone.held_back != earlier.provenance.held_back:
            # The earlier model has learned the rows that would be held back.
            self.alone = Alone(party, config, self._task, scores_again=False)
        self.earlier = earlier
        self.receiver = Receiver(party, self.plan, for_pool=self.serves_pool)
        self.calibrates = True
        self.held_out: tuple[Labeled, Floats] | None = None
        self._coarse = CoarsePredictor(self.held.whole_pool)
        self._state: LocalState | None = None
        self._trainer: Trainer | None = None

    @property
    def trainer(self) -> Trainer:
        """The model with its pseudo-labels. It exists from ``build`` or ``restore`` on."""
        assert self._trainer is not None
        return self._trainer

    @property
    def model(self) -> Model:
        """The model that is being trained."""
        return self.trainer.model

    @property
    def state(self) -> LocalState:
        """The party's scores. They exist once it has trained alone."""
        assert self._state is not None
        return self._state

    def build(self) -> None:
        """Build the model, and check that every labeled set fits it."""
        if self.earlier is not None:
            self.earlier.check(self._task)
        self._use(self._first_model())
        for role, labeled in self.held.labeled.items():
            if labeled is not None:
                self.model.features.match(labeled.rows, role)
        check_training_memory(self.model, self.plan)

    def check_embed(self) -> None:
        """Try the party's encoder on the pool, or warn that it won't be used."""
        is_wanted = self.party.embed is not None and self.config.teacher
        if not is_wanted or self.alone.train is None or self._teacher is None:
            self.leave_embed()

    def _first_model(self) -> Model:
        return self.alone.untrained()

    def _use(self, model: Model, pseudo_labels: PseudoLabels | None = None) -> None:
        """Make this the model that is trained from now on."""
        with_context(model, fit_context_of(self.party))
        self._trainer = Trainer(model, self.alone.train, self.plan, pseudo_labels)

    # Training

    def aggregate(self, received: Sequence[Received], made_in: int, log: PartyLog) -> BlockTargets:
        """Make pseudo-labels of the predictions that the party has received."""
        return self.receiver.aggregate(received, made_in, self.model, log)

    def train(self, block: BlockTargets) -> bool | None:
        """Train on a block's pseudo-labels. The first call trains alone before that.

        In a run that stops early, return whether the block held nothing new and was skipped. With
        ``scores = false`` a party never skips, since unchanged predictions would show that it had
        stopped improving.
        """
        check_spans(self.party, self.config, block.spans)
        self._ensure_started()
        may_skip = self.config.stops_early and self.party.disclosure.scores
        if not block.spans:  # a quantile model may never get any, and must not keep the run going
            return True if may_skip and stated_quantiles(self.model) is not None else None
        skipped = None
        if may_skip:
            is_first = block.spans[0][0] == 0
            skipped = not is_first and (not self.state.learns or self.trainer.has_learned(block))
        if not skipped and self.state.learns:
            self._recall_earlier_run()
            self._train_on(block)
        return skipped

    def _ensure_started(self) -> None:
        """Train alone, unless that is done, and take over the earlier run's model if any."""
        if self._state is not None:
            return
        self._state = self._train_alone()
        if self.earlier is not None:
            self._carry_on(self.earlier)
            self._score_again()

    def _train_alone(self) -> LocalState:
        alone = self.alone.model()
        self._use(self.alone.first_model(alone))
        return self._score_alone(alone, self.alone.held_out(self.model))

    def _carry_on(self, earlier: EarlierModel) -> None:
        if earlier.can_learn(self._task):
            self._use(earlier.trainable(self._task))
            return
        self.trainer.pseudo_labels = earlier.pseudo_labels(self.plan, self.config.rows)
        self.trainer.refit()

    def _recall_earlier_run(self) -> None:
        """Start from the earlier model's predictions as pseudo-labels, if the model is refitted.

        Otherwise a refit would forget that run, on the rows that this one hasn't reached yet.
        """
        earlier = self.earlier
        if earlier is None or earlier.provenance.kept_own or not self.config.drawn_before:
            return
        if not (self.trainer.pseudo_labels or can_step(self.model.learner)):
            self.trainer.pseudo_labels = earlier.pseudo_labels(self.plan, self.config.drawn_before)

    def _train_on(self, block: BlockTargets) -> None:
        self.trainer.train(block, self._score_again)

    # Predicting

    def predict(self, ahead: list[int], *, test: bool) -> tuple[Predictions, float | None]:
        """Return the predictions for the steps ``ahead``, and a test score if one is due."""
        check_spans(self.party, self.config, [ahead])
        self._ensure_started()
        is_first = ahead[0] == 0
        model = self._sending_model()
        test_score = None
        if is_first and self.earlier is None:
            test_score = self.state.alone_test
        elif (is_first or test) and model is not None:
            test_score = self._test(model)

        report = self._self_report().model_copy(update={"quantiles": stated_quantiles(self.model)})
        positions = self.config.schedule.rows(*ahead)
        if not len(positions) or model is None:
            return report, test_score
        rows = self.plan.rows(positions)
        predictions = self._for_peers(model, rows)
        if is_first and report.source is None:
            predictions = self._smoothed(rows, predictions)
        told = {"predictions": predictions, "second_hand": self._second_hand(predictions) or None}
        return report.model_copy(update=told), test_score

    def _second_hand(self, predictions: Floats) -> list[int]:
        """With several labels or numbers, the columns that it has learned only from its peers."""
        if not isinstance(self.config.kind, ByColumn):
            return []
        is_known = ~np.isnan(predictions[0])
        return np.flatnonzero(is_known & (np.array(self._private_rows_by_column) == 0)).tolist()

    def _for_peers(self, model: Model, rows: Rows) -> Floats:
        """Mix the model's predictions with the teacher's, and make them coarse.

        A teacher's are coarse even where the model's leave exact, since nobody chose that for it.
        """

        private = (self._private_rows(), self._private_rows_by_column)

        def coarse(outputs: Callable[[Rows], Floats]) -> Floats:
            return self._coarse.predict(model, outputs, rows, *private)

        is_exact = self.party.disclosure.is_exact
        by_teacher = self._teacher_now()
        if by_teacher is None:
            return paper.predict(model.outputs, rows) if is_exact else coarse(model.outputs)
        share = self._teacher_settings().share
        if is_exact:
            return (1 - share) * model.outputs(rows) + share * coarse(by_teacher)
        if share == 1:
            return coarse(by_teacher)
        return coarse(lambda some: (1 - share) * model.outputs(some) + share * by_teacher(some))

    def _smoothed(self, rows: Rows, predictions: Floats) -> Floats:
        """Smooth the first predictions. They are coarse already, since this differs by block."""
        share = self._share_to_smooth()
        if not share or self._teacher is None:
            return predictions
        tried = None
        if self.held_out is not None:
            labeled, outputs = self.held_out
            outputs = self._teacher.mixed_held_out(self.alone, self._teacher_settings(), outputs)
            truth = self.model.targets(labeled.labels)
            tried = Tried(self._teacher.points(labeled.rows), outputs, truth)
        return smoothed_predictions(self._teacher.points(rows), predictions, share, tried)

    @cached_property
    def _teacher(self) -> Teacher | None:
        """None if the party has private columns, of which a teacher would show every one."""
        if self.config.match != "rows":
            return None
        embed = self.party.embed if self.config.teacher else None
        settings = (self._state and self._state.teacher) or TeacherSettings()
        return teacher_for(self.held.whole_pool, self.model, embed, settings.columns)

    def _teacher_settings(self) -> TeacherSettings:
        """The teacher's share and settings, which the party's own rows choose on first use."""
        only_quantiles = None not in (stated_quantiles(self.model) or [None])
        if not (self.config.teacher and self._knows_only_own_rows) or only_quantiles:
            return TeacherSettings()
        if self.state.teacher is None:
            columns = None
            if self.party.embed is None and self.config.match == "rows":
                columns = columns_read(self.model, self.held.whole_pool)
            self.state.teacher = TeacherSettings(columns=columns)
            held_out = self._teacher and (
                self.held_out or self.alone.held_out(self.alone.before_peers())
            )
            if self._teacher and held_out:
                chosen = self._teacher.choose(self.alone, *held_out)
                self.state.teacher = replace(chosen, columns=columns)
        return self.state.teacher

    @property
    def _knows_only_own_rows(self) -> bool:
        """Whether its model alone has learned just the train rows, so that they can judge it."""
        return self.alone.train is not None

    def _teacher_now(self) -> Callable[[Rows], Floats] | None:
        """Fit the teacher to all that the party has learned. None if it has no share."""
        settings = self._teacher_settings()
        teacher, train = settings.share and self._teacher, self.alone.train
        if not teacher or train is None:
            return None
        if self.trainer.pseudo_labels:
            fitted = teacher.refit(train, settings, *self.trainer.latest())
        elif self.earlier is None:
            fitted = teacher.fit(train, settings)
        else:  # the earlier run's model knows more than the train rows do
            return None

        def by_teacher(rows: Rows) -> Floats:
            outputs = teacher.outputs(fitted, rows)
            if not isinstance(self.config.kind, ByColumn):
                return outputs
            by_model = self.model.outputs(rows)  # for the columns that the teacher lacks
            return np.where(np.isnan(outputs + by_model), by_model, outputs)

        return by_teacher

    def outputs(self, rows: Rows) -> Floats | None:
        """Predict any rows exactly, for the party's own use. None if it has no model yet."""
        self._ensure_started()
        model = self._sending_model()
        return None if model is None else model.outputs(rows)

    def _sending_model(self) -> Model | None:
        """The model whose predictions are sent.

        A quantile model misses its pseudo-labels on one side, which would add up over the
        rounds. So such a party goes on sending what it learned alone, where it has that.
        """
        if not self.trainer.pseudo_labels or stated_quantiles(self.model) is None:
            return self.model
        alone = self.alone.before_peers()
        if isinstance(self.config.kind, ByColumn):
            return by_column(self.model, alone, [1.0] * self.config.width)
        return alone

    def _self_report(self) -> Predictions:
        """The score and the class counts that the party sends beside its predictions."""
        class_counts = self.trainer.class_counts() if self.config.class_counts else None
        return Predictions(score=self.state.score, class_counts=class_counts)

    def _private_rows(self) -> int:
        """How many different labeled rows of the party's own the sending model has learned from."""
        return 0 if self.held.train is None else distinct_rows(self.held.train)

    @cached_property
    def _private_rows_by_column(self) -> list[int]:
        """With several labels or numbers, how many of those rows have each."""
        kind, train = self.config.kind, self.held.train
        if not isinstance(kind, ByColumn):
            return []
        counts = [0] * kind.outputs
        if train is not None:
            for column in kind.columns(train.labels):
                counts[column.place] = distinct_rows(train.at(column.rows))
        return counts

    def _share_to_smooth(self) -> float:
        """How strongly to smooth the first predictions."""
        config = self.config
        train = self.alone.train
        if not (config.smooth and config.kind.has_probabilities):
            return 0.0
        if train is None or self.earlier is not None:
            return 0.0
        if self.held.is_synthetic:  # whose neighbours show nothing of real rows
            return 0.0
        tells_counts = config.class_counts and self.party.disclosure.class_counts
        return share_to_smooth(len(train.labels) if tells_counts else None)

    # Finishing

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        """Choose the final model, and return its scores and its files."""
        self._ensure_started()
        decision = self._decide()
        if decision is not None:
            self.decision = decision.model_copy(update={"left_out": self.receiver.left_out})
        kept_own = decision is not None and decision.verdict == "kept its own"
        scored = None
        if kept_own:
            model = self.alone.final_model
            model = with_calibration(model, threshold_of(model) or model.calibration)
        elif self.earlier is not None and not self.trainer.pseudo_labels:
            model = self.earlier.final(self._task)
        elif self._by_column is not None:
            model = self._by_column.final(self.decision)
            if self.alone.held_back is not None and self.held.test is None:
                scored = self._by_column.final(self.decision, unseen_validation=True)
        else:
            model = self._averaged_if_decided(with_calibration(self.model, self._calibration))
        return self._outcome(scored or model, kept_own=kept_own), {"model": model.dump()}

    def _decide(self) -> Decision | None:
        """Choose between the trained model and the model alone. None without ``keep_own``."""
        if not self.config.keep_own:
            return None
        if self._has_no_peer_of_its_quantile:
            return kept(NO_PEER_OF_QUANTILE)
        if not self.trainer.pseudo_labels:
            return Decision(verdict="no clear change", why=NO_PSEUDO_LABELS)
        return self._decide_by_trial()

    def _decide_by_trial(self) -> Decision:
        if self._by_column is not None:
            return self._by_column.decide()
        return kept(NO_USABLE_PEER) if self.receiver.trusts_nobody else self._choice.decide()

    @property
    def _has_no_peer_of_its_quantile(self) -> bool:
        is_as_alone = not self.trainer.pseudo_labels and self.earlier is None
        return is_as_alone and stated_quantiles(self.model) is not None

    @cached_property
    def _by_column(self) -> ColumnChoices | None:
        """With several labels or numbers, and pseudo-labels, a choice for each column."""
        if not (isinstance(self.config.kind, ByColumn) and self.trainer.pseudo_labels):
            return None
        return ColumnChoices(self._choice, self.receiver)

    @cached_property
    def _choice(self) -> Choice:
        ratings = self.receiver.state
        sent = OwnPart(np.array(ratings.own_shares or ratings.own_share))
        settings = self.state.teacher
        if settings is not None and settings.share and self._teacher is not None:
            sent = OwnPart(sent.own_share, settings.share, partial(self._teacher.tried, settings))
        pretrained = self._pretrained_to_beat
        trial = Trial(self.trainer, self.alone, sent, pretrained)
        metric = self._party_metrics.own
        return Choice(self.trainer, self.alone, metric, self.serves_pool, trial, pretrained)

    @property
    def _pretrained_to_beat(self) -> Model | None:
        """The party's pretrained model, if that knows more than a fit to its train rows."""
        return None

    @property
    def _calibration(self) -> Calibration | None:
        return self._choice.calibration if self.calibrates else None

    def _averaged_if_decided(self, trained: Model) -> Model:
        if self.decision is None or not self.decision.averaged:
            return trained
        return averaged(trained, self._choice.alone_to_average())

    def _outcome(self, model: Model, *, kept_own: bool) -> Outcome:
        if self.held.test is not None:
            together = self._test(model, "together")
            return Outcome(
                scored_on="test", alone=self.state.alone_test, together=together, kept_own=kept_own
            )
        if self.alone.validation is None:
            return Outcome(kept_own=kept_own)
        alone = self.state.alone_validation
        together = self._validate(model, "together")
        if kept_own:
            together = alone
        return Outcome(scored_on="validation", alone=alone, together=together, kept_own=kept_own)

    # Self-training on the party's own unlabeled rows, after it has finished

    def check_unlabeled_rows(self) -> None:
        """Check that the unlabeled rows fit the model, or warn that they won't be used."""
        if self._can_use_unlabeled_rows():
            self.model.features.match(self.party.unlabeled, "unlabeled")

    def self_train(
        self, outcome: Outcome, archives: dict[str, Files]
    ) -> tuple[Outcome, dict[str, Files]]:
        """Refit the final model and the model alone with the unlabeled rows, where that helps.

        It takes what ``finish`` returned, and returns the same for the party's own use.
        """
        if not self._can_use_unlabeled_rows():
            return outcome, archives
        try:
            unlabeled = as_rows(self.party.unlabeled, "unlabeled")
            refits = SelfTraining(self.trainer, self.alone, outcome, unlabeled)
            calibration = None if outcome.kept_own else self._calibration
            final = refits.final(calibration, carried_on=self.earlier is not None)
            final = final and self._averaged_if_decided(final)
            own = self._rescored(outcome, final, refits.scored_alone())
        except Exception as error:  # a failed reply would tell the coordinator about those rows
            self.leave_unlabeled_rows(f"the refit raised {error!r}")
            return outcome, archives
        if final is None:
            return own, archives
        return own, archives | {
            "model": final.dump() | nest(BEFORE_SELF_TRAINING, archives["model"])
        }

    def _can_use_unlabeled_rows(self) -> bool:
        """Whether the party has unlabeled rows that it can use. It warns of any that it can't."""
        if self.party.unlabeled is None:
            return False
        reason = obstacle(self.model, self.alone, self.held.pool)
        if not len(as_rows(self.party.unlabeled, "unlabeled")):
            reason = "there are none"
        if reason is not None:
            self.leave_unlabeled_rows(reason)
        return reason is None

    def _rescored(self, sent: Outcome, final: Model | None, alone: Model | None) -> Outcome:
        if sent.scored_on is None:
            return sent
        score = self._test if sent.scored_on == "test" else self._validate
        scores = {}
        if final is not None:
            scores["together"] = score(final, "together")
        if alone is not None:
            scores["alone"] = score(alone, "alone")
        if sent.kept_own and sent.scored_on == "validation":
            scores["together"] = scores.get("alone", sent.alone)
        return sent.model_copy(update=scores)

    # Scores

    def merit(self, score: float | None) -> float | None:
        """Put a validation score on accuracy's scale without the others', which a sum hides."""
        metric = self._party_metrics.reported
        if score is None or metric.is_share:
            return score
        if metric.is_loss and not has_units(metric.name):
            return float(merits(metric.name, np.array([score]))[0])
        return metric.skill(score, self.alone.scored_rows.labels, self.config.kind)

    def _score_alone(self, alone: Model, held_out: tuple[Labeled, Floats] | None) -> LocalState:
        self.held_out = held_out
        score = None
        if held_out is not None:
            labeled, outputs = held_out
            score = self._reported_score(labeled, outputs)
            if self.alone.validation is not None:
                self.evidence.note("alone", labeled, outputs, self.config.classes)
        return LocalState(score, alone_validation=score, alone_test=self._test(alone, "alone"))

    def _score_again(self) -> None:
        if self.alone.validation is not None:
            self.state.score = self._validate(self.model)

    def _validate(self, model: Model, role: Role | None = None) -> float | None:
        validation = self.alone.validation
        if validation is None:
            return None
        outputs = model.outputs(validation.rows)
        if role is not None:
            self.evidence.note(role, validation, outputs, self.config.classes)
        return self._reported_score(validation, outputs)

    def _reported_score(self, truth: Labeled, outputs: Floats) -> float | None:
        metric = self._party_metrics.reported
        score = metric(truth.labels, outputs, self.config.kind)
        if score is not None and metric.is_share and self.config.metric in METRICS:
            return min(score, 1.0)  # the party's own function may exceed the run's metric's range
        return score

    def _test(self, model: Model, role: Role | None = None) -> float | None:
        test = self.held.test
        if test is None:
            return None
        return self.score(test, model.outputs(test.rows), self.config.classes, role)

    @property
    def _party_metrics(self) -> PartyMetrics:
        return self.metrics(self.config.classes)

    # Checkpoints

    def dump(self) -> Files:
        """Save the scores, pseudo-labels and model. An untrained model is rebuilt instead."""
        files = self.trainer.pseudo_labels.dump()
        if self._state is None:
            return files
        return files | self._state.dump() | self.receiver.state.dump() | self._dump_model()

    def restore(self, files: Files) -> None:
        """Carry on from a dump."""
        has_trained = LocalState.file in files or PeerRatings.file in files
        if not has_trained:
            self._use(self._first_model())  # which imports its framework in time to be seeded
            return
        self._state = LocalState.restore(files)
        self.receiver.state = PeerRatings.restore(files)
        if not are_alike(self._state.signature, self._signature()):
            raise Refusal("changed", "Its model's training has changed since the run began.")
        self._use(self._restored_model(files), PseudoLabels.restore(files))

    def signature_on_own_rows(self) -> list[float] | None:
        """A pretrained model's outputs for a few train rows, by which a later run recognises it."""
        return None

    def _signature(self) -> list[float] | None:
        """A pretrained model's outputs for a few pool rows, by which a resume recognises it."""
        return None

    def _dump_model(self) -> Files:
        if self._sending_model() is None:
            return {}
        return nest("model", self.model.dump())

    def _restored_model(self, files: Files) -> Model:
        saved = unnest("model", files)
        if not saved:
            return self._first_model()
        model = Model.restore(saved, self.party.model)
        self.alone.follow(model)
        return model


class UnlabeledModel(PredictionModel):
    """The model of a party with no train rows, which learns from its peers alone.

    It sends no predictions until it has had pseudo-labels, and it has no score alone.
    """

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        if self._sending_model() is not None:
            return super().finish()
        name = self.party.name
        warnings.warn(
            f"{name} has no labels and received no predictions, so it has no model.", stacklevel=2
        )
        return Outcome(), {}

    def _train_alone(self) -> LocalState:
        return LocalState()

    def _train_on(self, block: BlockTargets) -> None:
        if self._sending_model() is not None:
            super()._train_on(block)
            return
        # It fits its first pseudo-labels in full, as another party fits its own rows.
        self.trainer.remember(block)
        self.trainer.refit()
        self._score_again()

    def _sending_model(self) -> Model | None:
        is_trained = self.earlier is not None or bool(self.trainer.pseudo_labels)
        return self.model if is_trained else None

    def _self_report(self) -> Predictions:
        return Predictions(score=self.state.score, source="peers")

    def _decide(self) -> Decision | None:
        if not self.config.keep_own:
            return None
        return Decision(verdict="gained", why="it has no train rows, so alone it had no model")
