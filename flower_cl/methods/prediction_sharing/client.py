"""A party in prediction sharing: it trains alone, then learns from the targets that it is sent."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from flower_cl.client.base import Judging, Participant, Role
from flower_cl.client.fitting import guide_of
from flower_cl.client.limits import check_spans
from flower_cl.client.pretrained import are_alike, offered, own_classes, trained_model
from flower_cl.client.selection import kept
from flower_cl.core.arrays import Floats
from flower_cl.data.holdings import Holdings, Labeled, distinct_rows
from flower_cl.data.kinds import as_rows
from flower_cl.data.labels import Label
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
from flower_cl.methods.prediction_sharing.receiving import Aggregator, Received, recipe_of
from flower_cl.methods.prediction_sharing.selection import Choice
from flower_cl.methods.prediction_sharing.self_training import Homework, obstacle
from flower_cl.methods.prediction_sharing.smoothing import share_to_smooth, smoothed_voice
from flower_cl.methods.prediction_sharing.training import Course, Proxies, Student, check_room
from flower_cl.metrics.assessment import Decision
from flower_cl.metrics.builtin import METRICS, has_units, merits
from flower_cl.metrics.peers import PartyLog
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import (
    Hello,
    Lesson,
    OpenLesson,
    Outcome,
    Predictions,
    PredictionTerms,
    Profile,
    Request,
)
from flower_cl.protocol.packing import Malformed, pack
from flower_cl.protocol.private import SealedLesson
from flower_cl.protocol.refusal import Refusal
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest
from flower_cl.storage.provenance import BEFORE_SELF_TRAINING


@dataclass
class Marks:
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

    score: float | None = None
    alone_validation: float | None = None
    alone_test: float | None = None
    signature: list[float] | None = None
    ceiling: float | None = None
    class_counts: list[int] | None = None
    is_refit: bool = False
    learns: bool = True
    is_ahead: bool = False


# What a party tells of itself before a run of prediction sharing.

NEEDS = "In prediction sharing a party needs a model."


def profile(party: Party, hello: Hello, max_rows: int | None) -> Profile:
    """The party's classes, and the size and fingerprint of its pool."""
    held = holdings_of(party)
    if party.model is None:
        raise SetupError(NEEDS)
    classes: list[Label] = []
    numbered = None
    if hello.regression:
        _check_quantities(held)
    else:
        classes, numbered = _classes(party)
    return Profile(
        classes=classes,
        numbered=numbered,
        rows=len(held.pool),
        fingerprint=held.fingerprint,
        max_rows=max_rows,
    )


def known_classes(party: Party) -> list[Label]:
    """Those of its labels, and of its model if that is trained."""
    if party.model is None:  # a refusal that counted them would confirm a guess at its labels
        return []
    classes, numbered = _classes(party)
    return list(dict.fromkeys([*classes, *range(numbered or 0)]))


def _classes(party: Party) -> tuple[list[Label], int | None]:
    held = holdings_of(party)
    own = own_classes(held)
    try:
        model = trained_model(party, None, regression=False)
    except Exception:  # it runs the user's code
        if held.train is None:
            raise
        return own, None  # the terms will show what is wrong, unless the run began by refitting
    if model is None:
        return own, None
    classes, numbered = offered(model, held)
    return list(dict.fromkeys([*own, *classes])), numbered


def _check_quantities(held: Holdings) -> None:
    for role, labeled in held.labeled.items():
        if labeled is None:
            continue
        kind = pd.api.types.infer_dtype(labeled.labels)
        if kind not in {"integer", "integer-na", "floating", "mixed-integer-float"}:
            raise SetupError(
                f"Regression needs numbers, but {role} has {labeled.labels[0]!r}. If a file's "
                'targets were taken for codes, give the party task = "regression".'
            )


class PredictionParticipant(Participant[PredictionTerms]):
    """``marks`` is None until it has trained alone, which it does for its first lesson.

    A party that brings a trained model, or has no labels, replaces the steps that differ for it.
    With an ``earlier`` model it still trains alone, for its score, and then goes on with that one.
    In that turn, ``tried`` has rows that its model alone never saw, and what it said of them.
    """

    def __init__(self, party: Party, terms: PredictionTerms, earlier: Earlier | None) -> None:
        super().__init__(party, terms)
        if party.model is None:
            raise SetupError(NEEDS)
        if terms.rows > len(self.held.pool):
            raise Refusal("row-cap", f"It was asked about {terms.rows:,} pool rows, and has fewer.")
        score_every = terms.score_every if party.score_every is None else party.score_every
        review_every = terms.review_every if party.review_every is None else party.review_every
        self.course = Course(terms, self.held.pool, score_every, review_every)
        self.timetable = self.course.timetable
        task = self._task
        self.alone = Alone(party, terms, task, scores_again=self.course.scores_again)
        if earlier is not None and self.alone.held_back != earlier.provenance.held_back:
            # The earlier model has learned the rows that would be held back.
            self.alone = Alone(party, terms, task, scores_again=False)
        self.earlier = earlier
        self.aggregator = Aggregator(party, self.course, for_pool=self.serves_pool)
        self.calibrates = True
        self.tried: tuple[Labeled, Floats] | None = None
        self.marks: Marks | None = None
        self._student: Student | None = None

    @property
    def student(self) -> Student:
        """Its model and what that was taught, from ``begin`` or ``restore`` on."""
        assert self._student is not None
        return self._student

    @property
    def model(self) -> Model:
        """Its model as it stands."""
        return self.student.model

    def begin(self) -> None:
        """Build the model, and check that every labeled set fits it."""
        if self.earlier is not None:
            self.earlier.check(self._task)
        self._use(self._first_model())
        for role, labeled in self.held.labeled.items():
            if labeled is not None:
                self.model.features.match(labeled.rows, role)
        check_room(self.model, self.course)

    def lesson_from(
        self, received: Sequence[Received], request: OpenLesson | SealedLesson, log: PartyLog
    ) -> Lesson:
        """The request, with the targets that the party makes of the predictions in it."""
        spans, targets = self.aggregator.targets(received, request.made_in, self.model, log)
        if targets is not None:
            targets = pack(targets, self.terms.precision_of(recipe_of(self.party, self.terms)))
        return Lesson(spans=spans, targets=targets, ahead=request.ahead, test=request.test)

    def answer(self, request: Request) -> Predictions:
        """Learn a lesson's targets, then predict the block ahead."""
        if not isinstance(request, Lesson):
            raise Malformed("a request from another method")
        check_spans(self.party, self.terms, request.spans)
        check_spans(self.party, self.terms, [request.ahead])
        marks = self._trained_marks()
        passed = None
        if request.spans and self._may_pass:
            is_first = request.spans[0][0] == 0
            passed = not is_first and self._knows(request)
        if request.spans and not passed:
            self._recall(marks)
            self._study(request)
        test = self._reported_test(request, marks)
        ahead = self.timetable.rows(*request.ahead)
        speaker = self._speaker()
        about = self._about_itself(marks)
        predictions = None
        if len(ahead) and speaker is not None:
            rows = self.course.rows(ahead)
            predictions = self._predictions(speaker, rows)
            if request.ahead[0] == 0 and about.origin is None:
                share = self._share_to_smooth()
                predictions = smoothed_voice(speaker, rows, predictions, share, self.tried)
        said = {"predictions": predictions, "test": test, "passed": passed}
        return about.model_copy(update=said)

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        """Score the model that it leaves with, and keep it."""
        marks = self._trained_marks()
        decision = self._decide(marks)
        if decision is not None:
            self.decision = decision.model_copy(update={"left_out": self.aggregator.left_out})
        kept_own = decision is not None and decision.verdict == "kept its own"
        if kept_own:
            model = self.alone.model()
            model = with_calibration(model, threshold_of(model) or model.calibration)
        elif self.earlier is not None and not self.student.proxies:
            model = self.earlier.final(self._task)
        else:
            model = self._as_decided(with_calibration(self.model, self._calibration))
        return self._outcome(model, marks, kept_own=kept_own), {"model": model.dump()}

    def check_unlabeled_rows(self) -> None:
        """They must fit its model, as its other rows must."""
        if self._can_use_unlabeled_rows():
            self.model.features.match(self.party.unlabeled, "unlabeled")

    def take_home(
        self, outcome: Outcome, archives: dict[str, Files]
    ) -> tuple[Outcome, dict[str, Files]]:
        """Both its final model and its model alone may still learn from its unlabeled rows."""
        if not self._can_use_unlabeled_rows():
            return outcome, archives
        try:
            unlabeled = as_rows(self.party.unlabeled, "unlabeled")
            homework = Homework(self.student, self.alone, outcome, unlabeled)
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
        """Its marks, proxies and model. An untrained model is rebuilt, not saved."""
        proxies = self.student.proxies.dump()
        if self.marks is None:
            return {"marks.json": to_json({"marks": None}), **proxies}
        marks = {"marks.json": to_json({"marks": asdict(self.marks)})}
        return marks | proxies | self.aggregator.dump() | self._dump_model()

    def restore(self, files: Files) -> None:
        """Carry on from a dump."""
        marks = from_json(files["marks.json"])["marks"]
        if marks is None:
            self._use(self._first_model())  # which imports its framework in time to be seeded
            return
        marks.pop("alone_own", None)  # which only format 2 has
        self.marks = Marks(**marks)
        self.aggregator.restore(files)
        if not are_alike(self.marks.signature, self._signature()):
            raise Refusal("changed", "Its model's training has changed since the run began.")
        self._restore_model(files, Proxies.restore(files))

    def opinion(self, rows: Rows) -> Floats | None:
        """What it would say of these rows, once it has trained alone. None if it has no voice."""
        self._trained_marks()
        speaker = self._speaker()
        return None if speaker is None else speaker.outputs(rows)

    def merit(self, score: float | None) -> float | None:
        """Its validation score on accuracy's scale, for a sum, where it sees no other party's."""
        metric = self._judging.told
        if score is None or metric.is_share:
            return score
        if metric.is_loss and not has_units(metric.name):
            return float(merits(metric.name, np.array([score]))[0])
        return metric.skill(score, self.alone.judges.labels, self.terms.classes)

    @property
    def _calibration(self) -> Calibration | None:
        """Of its taught model, once the lessons are over."""
        return self._choice.calibration if self.calibrates else None

    @cached_property
    def _choice(self) -> Choice:
        own_share = self.aggregator.own_share
        return Choice(self.student, self.alone, self._judging.own, self.serves_pool, own_share)

    def _use(self, model: Model, proxies: Proxies | None = None) -> None:
        with_context(model, guide_of(self.party))
        self._student = Student(model, self.alone.train, self.course, proxies)

    def _trained_marks(self) -> Marks:
        if self.marks is None:
            self.marks = self._train_alone()
            if self.earlier is not None:
                self._carry_on(self.earlier)
                self._score_again()
        return self.marks

    @property
    def _task(self) -> Task:
        return self.task(self.terms.classes, "model")

    @property
    def _may_pass(self) -> bool:
        """Not if it withholds its scores, since an unchanged voice would give that away."""
        return self.terms.stops_early and self.party.disclosure.scores

    def _predictions(self, speaker: Model, rows: Rows) -> Floats:
        """Coarse before they are smoothed, since smoothing differs from one block to another."""
        if self.party.disclosure.is_exact:
            return paper.predict(speaker.outputs, rows)
        return coarse_predictions(speaker, rows, self.held.whole_pool, self._private_rows())

    def _share_to_smooth(self) -> float:
        """Nothing where it has a view of its own, whose distances the voice would show."""
        terms = self.terms
        train = self.alone.train
        if not terms.smooth or terms.regression or terms.match != "rows":
            return 0.0
        if train is None or self.earlier is not None:
            return 0.0
        tells_counts = terms.class_counts and self.party.disclosure.class_counts
        return share_to_smooth(len(train.labels) if tells_counts else None)

    def _recall(self, marks: Marks) -> None:
        """A refit would forget the earlier run, wherever the new targets haven't come yet."""
        earlier = self.earlier
        if earlier is None or earlier.provenance.kept_own or not self.terms.drawn_before:
            return
        if marks.learns and not (self.student.proxies or can_step(self.model.learner)):
            self.student.proxies = earlier.answers(self.course, self.terms.drawn_before)

    # The steps that differ between kinds of party

    def _private_rows(self) -> int:
        """How many different labeled rows of its own its model has learned from."""
        return 0 if self.held.train is None else distinct_rows(self.held.train)

    def _first_model(self) -> Model:
        return self.alone.untrained()

    def _train_alone(self) -> Marks:
        alone = self.alone.model()
        self._use(self.alone.first_student(alone))
        marks = Marks()
        self._mark_alone(marks, alone, self.alone.held_out(self.model))
        return marks

    def _carry_on(self, earlier: Earlier) -> None:
        if earlier.can_learn(self._task):
            self._use(earlier.student(self._task))
            return
        self.student.proxies = earlier.answers(self.course, self.terms.rows)
        self.student.refit()

    def _knows(self, lesson: Lesson) -> bool:
        return self.student.knows(lesson)

    def _study(self, lesson: Lesson) -> None:
        self.student.study(lesson, self._score_again)

    def _score_again(self) -> None:
        if self.alone.validation is not None:
            self._trained_marks().score = self._validate(self.model)

    def _speaker(self) -> Model | None:
        return self.model

    def _about_itself(self, marks: Marks) -> Predictions:
        class_counts = None
        if self.terms.class_counts:
            class_counts = self.student.trainer.class_counts()
        return Predictions(score=marks.score, class_counts=class_counts)

    def _decide(self, marks: Marks) -> Decision | None:
        """None where the method has it leave with the taught model in any case."""
        if not self.terms.keep_own:
            return None
        if not self.student.proxies:
            return Decision(verdict="no clear change", why="it was taught nothing in this run")
        if self.aggregator.trusts_nobody:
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

    def _restore_model(self, files: Files, proxies: Proxies) -> None:
        saved = unnest("model", files)
        if saved:
            self._use(Model.restore(saved, self.party.model), proxies)
            self.alone.follow(self.model)
        else:
            self._use(self._first_model(), proxies)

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

    def _mark_alone(self, marks: Marks, alone: Model, tried: tuple[Labeled, Floats] | None) -> None:
        self.tried = tried
        if tried is not None:
            judges, outputs = tried
            marks.score = self._told_score(judges, outputs)
            marks.alone_validation = marks.score
            if self.alone.validation is not None:
                self.evidence.note("alone", judges, outputs, self.terms.classes)
        marks.alone_test = self._test(alone, "alone")

    @property
    def _judging(self) -> Judging:
        return self.judging(self.terms.classes)

    def _outcome(self, model: Model, marks: Marks, *, kept_own: bool) -> Outcome:
        if self.held.test is not None:
            together = self._test(model, "together")
            return Outcome(
                scored_on="test", alone=marks.alone_test, together=together, kept_own=kept_own
            )
        if self.alone.validation is None:
            return Outcome(kept_own=kept_own)
        alone = marks.alone_validation
        together = self._validate(model, "together")
        if kept_own:
            together = alone
        return Outcome(scored_on="validation", alone=alone, together=together, kept_own=kept_own)

    def _reported_test(self, lesson: Lesson, marks: Marks) -> float | None:
        """Before the first step the score that it begins with, and later one when it is asked."""
        is_first = lesson.ahead[0] == 0
        if is_first and self.earlier is None:
            return marks.alone_test
        speaker = self._speaker()
        if (is_first or lesson.test) and speaker is not None:
            return self._test(speaker)
        return None

    def _validate(self, model: Model, role: Role | None = None) -> float | None:
        validation = self.alone.validation
        if validation is None:
            return None
        outputs = model.outputs(validation.rows)
        if role is not None:
            self.evidence.note(role, validation, outputs, self.terms.classes)
        return self._told_score(validation, outputs)

    def _told_score(self, truth: Labeled, outputs: Floats) -> float | None:
        metric = self._judging.told
        score = metric(truth.labels, outputs, self.terms.classes)
        if score is not None and metric.is_share and self.terms.metric in METRICS:
            return min(score, 1.0)  # its own function may pass what the run's metric can be
        return score

    def _test(self, model: Model, role: Role | None = None) -> float | None:
        test = self.held.test
        if test is None:
            return None
        return self.score(test, model.outputs(test.rows), self.terms.classes, role)
