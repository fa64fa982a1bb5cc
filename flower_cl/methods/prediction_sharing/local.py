"""A party's own model in prediction sharing: it trains alone, and then on pseudo-labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flower_cl.client.fitting import guide_of
from flower_cl.client.local import LocalModel, Role
from flower_cl.client.pretrained import are_alike
from flower_cl.client.selection import kept
from flower_cl.core.arrays import Floats
from flower_cl.data.holdings import Labeled, distinct_rows
from flower_cl.data.kinds import as_rows
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError
from flower_cl.learners.base import Task, can_step
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model, averaged, with_calibration, with_context
from flower_cl.learners.preferences import threshold_of
from flower_cl.methods.prediction_sharing import paper
from flower_cl.methods.prediction_sharing.alone import Alone
from flower_cl.methods.prediction_sharing.coarse import coarse_predictions
from flower_cl.methods.prediction_sharing.earlier import Earlier
from flower_cl.methods.prediction_sharing.limits import check_spans
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.receiving import (
    PeerRatings,
    Received,
    Receiver,
    aggregator_of,
)
from flower_cl.methods.prediction_sharing.selection import Choice
from flower_cl.methods.prediction_sharing.self_training import Homework, obstacle
from flower_cl.methods.prediction_sharing.smoothing import share_to_smooth, smoothed_voice
from flower_cl.methods.prediction_sharing.training import (
    BlockTargets,
    PseudoLabels,
    Trainer,
    TrainingConfig,
    check_room,
)
from flower_cl.metrics.assessment import Decision
from flower_cl.metrics.builtin import METRICS, has_units, merits
from flower_cl.metrics.peers import PartyLog
from flower_cl.metrics.scoring import Judging
from flower_cl.party import Party
from flower_cl.protocol.replies import Outcome, Predictions, Refusal
from flower_cl.storage.files import Files, nest, unnest
from flower_cl.storage.provenance import BEFORE_SELF_TRAINING
from flower_cl.storage.state import Saved


@dataclass
class ScoreHistory(Saved):
    """``score`` is the latest validation score. The others were taken after training alone.

    Attributes
    ----------
    signature : what a brought model says of a few pool rows. The rest are for such a model too.
    ceiling : its score on rows that it may know by heart, if it has no other.
    class_counts : the rows behind it, by class, where those are known.
    is_refit : whether it knows no more than a fit to the party's train rows does.
    learns : whether a copy of it is being taught.
    is_ahead : whether that copy last validated better.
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


NEEDS = "In prediction sharing a party needs a model."


class PredictionModel(LocalModel[PredictionConfig]):
    """``history`` is None until it has trained alone, which it does for its first lesson.

    A party that brings a trained model, or has no labels, replaces the steps that differ for it.
    With an ``earlier`` model it still trains alone, for its score, and then goes on with that one.
    In that turn, ``tried`` has rows that its model alone never saw, and what it said of them.
    """

    def __init__(self, party: Party, config: PredictionConfig, earlier: Earlier | None) -> None:
        super().__init__(party, config)
        if party.model is None:
            raise SetupError(NEEDS)
        if config.rows > len(self.held.pool):
            raise Refusal(
                "row-cap", f"It was asked about {config.rows:,} pool rows, and has fewer."
            )
        score_every = config.score_every if party.score_every is None else party.score_every
        review_every = config.review_every if party.review_every is None else party.review_every
        self.training = TrainingConfig(config, self.held.pool, score_every, review_every)
        task = self._task
        self.alone = Alone(party, config, task, scores_again=self.training.scores_again)
        if earlier is not None and self.alone.held_back != earlier.provenance.held_back:
            # The earlier model has learned the rows that would be held back.
            self.alone = Alone(party, config, task, scores_again=False)
        self.earlier = earlier
        self.receiver = Receiver(party, self.training, for_pool=self.serves_pool)
        self.calibrates = True
        self.tried: tuple[Labeled, Floats] | None = None
        self.history: ScoreHistory | None = None
        self._trainer: Trainer | None = None

    @property
    def trainer(self) -> Trainer:
        """Its model and what that was taught, from ``begin`` or ``restore`` on."""
        assert self._trainer is not None
        return self._trainer

    @property
    def model(self) -> Model:
        """Its model as it stands."""
        return self.trainer.model

    def build(self) -> None:
        """Build the model, and check that every labeled set fits it."""
        if self.earlier is not None:
            self.earlier.check(self._task)
        self._use(self._first_model())
        for role, labeled in self.held.labeled.items():
            if labeled is not None:
                self.model.features.match(labeled.rows, role)
        check_room(self.model, self.training)

    def aggregate(self, received: Sequence[Received], made_in: int, log: PartyLog) -> BlockTargets:
        """Make pseudo-labels of the predictions that the party has received."""
        spans, targets = self.receiver.targets(received, made_in, self.model, log)
        if targets is None:
            return BlockTargets(spans, None)
        aggregator = aggregator_of(self.party, self.config)
        return BlockTargets(spans, self.config.pack_targets(targets, aggregator))

    def train(self, block: BlockTargets) -> bool | None:
        """Train on a block's pseudo-labels, and the first time alone before that.

        In a run that stops early, returns whether it skipped them, as holding nothing new.
        """
        check_spans(self.party, self.config, block.spans)
        history = self._trained_history()
        passed = None
        if block.spans and self._may_pass:
            is_first = block.spans[0][0] == 0
            passed = not is_first and self._knows(block)
        if block.spans and not passed:
            self._recall(history)
            self._study(block)
        return passed

    def predict(self, ahead: list[int], *, test: bool) -> tuple[Predictions, float | None]:
        """Return its predictions for the steps ``ahead``, and its test score if one is due."""
        check_spans(self.party, self.config, [ahead])
        history = self._trained_history()
        test_score = self._reported_test(history, is_first=ahead[0] == 0, is_asked=test)
        positions = self.config.schedule.rows(*ahead)
        speaker = self._speaker()
        about = self._about_itself(history)
        if not len(positions) or speaker is None:
            return about, test_score
        rows = self.training.rows(positions)
        predictions = self._predictions(speaker, rows)
        if ahead[0] == 0 and about.source is None:
            share = self._share_to_smooth()
            predictions = smoothed_voice(speaker, rows, predictions, share, self.tried)
        return about.model_copy(update={"predictions": predictions}), test_score

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        """Score the model that it leaves with, and keep it."""
        history = self._trained_history()
        decision = self._decide(history)
        if decision is not None:
            self.decision = decision.model_copy(update={"left_out": self.receiver.left_out})
        kept_own = decision is not None and decision.verdict == "kept its own"
        if kept_own:
            model = self.alone.model()
            model = with_calibration(model, threshold_of(model) or model.calibration)
        elif self.earlier is not None and not self.trainer.pseudo_labels:
            model = self.earlier.final(self._task)
        else:
            model = self._as_decided(with_calibration(self.model, self._calibration))
        return self._outcome(model, history, kept_own=kept_own), {"model": model.dump()}

    def check_unlabeled_rows(self) -> None:
        """They must fit its model, as its other rows must."""
        if self._can_use_unlabeled_rows():
            self.model.features.match(self.party.unlabeled, "unlabeled")

    def self_train(
        self, outcome: Outcome, archives: dict[str, Files]
    ) -> tuple[Outcome, dict[str, Files]]:
        """Both its final model and its model alone may still learn from its unlabeled rows."""
        if not self._can_use_unlabeled_rows():
            return outcome, archives
        try:
            unlabeled = as_rows(self.party.unlabeled, "unlabeled")
            homework = Homework(self.trainer, self.alone, outcome, unlabeled)
            calibration = None if outcome.kept_own else self._calibration
            final = homework.final(calibration, carried_on=self.earlier is not None)
            final = final and self._as_decided(final)
            own = self._scored_anew(outcome, final, homework.scored_alone())
        except Exception as error:  # even a failure would be something sent
            self.leave_unlabeled_rows(f"the refit raised {error!r}")
            return outcome, archives
        if final is None:
            return own, archives
        return own, archives | {
            "model": final.dump() | nest(BEFORE_SELF_TRAINING, archives["model"])
        }

    def dump(self) -> Files:
        """Its scores, pseudo-labels and model. An untrained model is rebuilt, not saved."""
        files = self.trainer.pseudo_labels.dump()
        if self.history is None:
            return files
        return files | self.history.dump() | self.receiver.state.dump() | self._dump_model()

    def restore(self, files: Files) -> None:
        """Carry on from a dump."""
        self.history = ScoreHistory.find(files)
        if self.history is None:
            self._use(self._first_model())  # which imports its framework in time to be seeded
            return
        self.receiver.state = PeerRatings.find(files) or PeerRatings()
        if not are_alike(self.history.signature, self._signature()):
            raise Refusal("changed", "Its model's training has changed since the run began.")
        self._restore_model(files, PseudoLabels.restore(files))

    def signature_on_own_rows(self) -> list[float] | None:
        """A pretrained model's answers for a few train rows, by which a later run knows it."""
        return None

    def opinion(self, rows: Rows) -> Floats | None:
        """What it would say of these rows, once it has trained alone. None if it has no voice."""
        self._trained_history()
        speaker = self._speaker()
        return None if speaker is None else speaker.outputs(rows)

    def merit(self, score: float | None) -> float | None:
        """Its validation score on accuracy's scale, for a sum, where it sees no other party's."""
        metric = self._judging.told
        if score is None or metric.is_share:
            return score
        if metric.is_loss and not has_units(metric.name):
            return float(merits(metric.name, np.array([score]))[0])
        return metric.skill(score, self.alone.judges.labels, self.config.classes)

    @property
    def _calibration(self) -> Calibration | None:
        """Of its taught model, once the lessons are over."""
        return self._choice.calibration if self.calibrates else None

    @cached_property
    def _choice(self) -> Choice:
        own_share = self.receiver.state.own_share
        return Choice(self.trainer, self.alone, self._judging.own, self.serves_pool, own_share)

    def _use(self, model: Model, pseudo_labels: PseudoLabels | None = None) -> None:
        with_context(model, guide_of(self.party))
        self._trainer = Trainer(model, self.alone.train, self.training, pseudo_labels)

    def _trained_history(self) -> ScoreHistory:
        if self.history is None:
            self.history = self._train_alone()
            if self.earlier is not None:
                self._carry_on(self.earlier)
                self._score_again()
        return self.history

    @property
    def _task(self) -> Task:
        return self.task(self.config.classes, "model")

    @property
    def _may_pass(self) -> bool:
        """Not if it withholds its scores, since an unchanged voice would give that away."""
        return self.config.stops_early and self.party.disclosure.scores

    def _predictions(self, speaker: Model, rows: Rows) -> Floats:
        """Coarse before they are smoothed, since smoothing differs from one block to another."""
        if self.party.disclosure.is_exact:
            return paper.predict(speaker.outputs, rows)
        return coarse_predictions(speaker, rows, self.held.whole_pool, self._private_rows())

    def _share_to_smooth(self) -> float:
        """Nothing where it has a view of its own, whose distances the voice would show."""
        config = self.config
        train = self.alone.train
        if not config.smooth or config.regression or config.match != "rows":
            return 0.0
        if train is None or self.earlier is not None:
            return 0.0
        tells_counts = config.class_counts and self.party.disclosure.class_counts
        return share_to_smooth(len(train.labels) if tells_counts else None)

    def _recall(self, history: ScoreHistory) -> None:
        """A refit would forget the earlier run, wherever the new targets haven't come yet."""
        earlier = self.earlier
        if earlier is None or earlier.provenance.kept_own or not self.config.drawn_before:
            return
        if history.learns and not (self.trainer.pseudo_labels or can_step(self.model.learner)):
            self.trainer.pseudo_labels = earlier.answers(self.training, self.config.drawn_before)

    # The steps that differ between kinds of party

    def _private_rows(self) -> int:
        """How many different labeled rows of its own its model has learned from."""
        return 0 if self.held.train is None else distinct_rows(self.held.train)

    def _first_model(self) -> Model:
        return self.alone.untrained()

    def _train_alone(self) -> ScoreHistory:
        alone = self.alone.model()
        self._use(self.alone.first_student(alone))
        history = ScoreHistory()
        self._mark_alone(history, alone, self.alone.held_out(self.model))
        return history

    def _carry_on(self, earlier: Earlier) -> None:
        if earlier.can_learn(self._task):
            self._use(earlier.trainer(self._task))
            return
        self.trainer.pseudo_labels = earlier.answers(self.training, self.config.rows)
        self.trainer.refit()

    def _knows(self, block: BlockTargets) -> bool:
        return self.trainer.knows(block)

    def _study(self, block: BlockTargets) -> None:
        self.trainer.study(block, self._score_again)

    def _score_again(self) -> None:
        if self.alone.validation is not None:
            self._trained_history().score = self._validate(self.model)

    def _speaker(self) -> Model | None:
        return self.model

    def _about_itself(self, history: ScoreHistory) -> Predictions:
        class_counts = None
        if self.config.class_counts:
            class_counts = self.trainer.updates.class_counts()
        return Predictions(score=history.score, class_counts=class_counts)

    def _decide(self, history: ScoreHistory) -> Decision | None:
        """None where the method has it leave with the taught model in any case."""
        if not self.config.keep_own:
            return None
        if not self.trainer.pseudo_labels:
            return Decision(verdict="no clear change", why="it was taught nothing in this run")
        if self.receiver.trusts_nobody:
            return kept("it could use no peer's predictions")
        return self._choice.decide()

    def _as_decided(self, taught: Model) -> Model:
        if self.decision is None or not self.decision.averaged:
            return taught
        return averaged(taught, self._choice.alone_to_average())

    def _signature(self) -> list[float] | None:
        return None

    def _dump_model(self) -> Files:
        if self._speaker() is None:
            return {}
        return nest("model", self.model.dump())

    def _restore_model(self, files: Files, pseudo_labels: PseudoLabels) -> None:
        saved = unnest("model", files)
        if saved:
            self._use(Model.restore(saved, self.party.model), pseudo_labels)
            self.alone.follow(self.model)
        else:
            self._use(self._first_model(), pseudo_labels)

    # Its own unlabeled rows

    def _can_use_unlabeled_rows(self) -> bool:
        """If it has some and can't, its owner is told why."""
        if self.party.unlabeled is None:
            return False
        reason = obstacle(self.model, self.alone, self.held.pool)
        if not len(as_rows(self.party.unlabeled, "unlabeled")):
            reason = "there are none"
        if reason is not None:
            self.leave_unlabeled_rows(reason)
        return reason is None

    def _scored_anew(self, sent: Outcome, final: Model | None, alone: Model | None) -> Outcome:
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

    def _mark_alone(
        self, history: ScoreHistory, alone: Model, tried: tuple[Labeled, Floats] | None
    ) -> None:
        self.tried = tried
        if tried is not None:
            judges, outputs = tried
            history.score = self._told_score(judges, outputs)
            history.alone_validation = history.score
            if self.alone.validation is not None:
                self.evidence.note("alone", judges, outputs, self.config.classes)
        history.alone_test = self._test(alone, "alone")

    @property
    def _judging(self) -> Judging:
        return self.judging(self.config.classes)

    def _outcome(self, model: Model, history: ScoreHistory, *, kept_own: bool) -> Outcome:
        if self.held.test is not None:
            together = self._test(model, "together")
            return Outcome(
                scored_on="test", alone=history.alone_test, together=together, kept_own=kept_own
            )
        if self.alone.validation is None:
            return Outcome(kept_own=kept_own)
        alone = history.alone_validation
        together = self._validate(model, "together")
        if kept_own:
            together = alone
        return Outcome(scored_on="validation", alone=alone, together=together, kept_own=kept_own)

    def _reported_test(
        self, history: ScoreHistory, *, is_first: bool, is_asked: bool
    ) -> float | None:
        """Before the first step the score that it begins with, and later one when it is asked."""
        if is_first and self.earlier is None:
            return history.alone_test
        speaker = self._speaker()
        if (is_first or is_asked) and speaker is not None:
            return self._test(speaker)
        return None

    def _validate(self, model: Model, role: Role | None = None) -> float | None:
        validation = self.alone.validation
        if validation is None:
            return None
        outputs = model.outputs(validation.rows)
        if role is not None:
            self.evidence.note(role, validation, outputs, self.config.classes)
        return self._told_score(validation, outputs)

    def _told_score(self, truth: Labeled, outputs: Floats) -> float | None:
        metric = self._judging.told
        score = metric(truth.labels, outputs, self.config.classes)
        if score is not None and metric.is_share and self.config.metric in METRICS:
            return min(score, 1.0)  # its own function may pass what the run's metric can be
        return score

    def _test(self, model: Model, role: Role | None = None) -> float | None:
        test = self.held.test
        if test is None:
            return None
        return self.score(test, model.outputs(test.rows), self.config.classes, role)
