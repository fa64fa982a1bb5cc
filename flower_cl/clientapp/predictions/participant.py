"""A party in prediction sharing: it trains alone, then learns from the targets that it is sent."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from flower_cl.base.arrays import Floats, Ints, take
from flower_cl.base.seeds import derive_seed, repeatable, stream
from flower_cl.clientapp.costs import check_spans
from flower_cl.clientapp.evidence import Role
from flower_cl.clientapp.judging import Judging
from flower_cl.clientapp.participant import Participant
from flower_cl.clientapp.predictions.proxies import Proxies
from flower_cl.clientapp.predictions.schedule import last_scored_step, refit_is_due
from flower_cl.clientapp.predictions.training import Trainer
from flower_cl.clientapp.predictions.validation import (
    clearly_above,
    clearly_below,
    covers,
    cross_validate,
    folds,
)
from flower_cl.data.choosing import columns_to_learn
from flower_cl.data.holdings import Holdings, Labeled
from flower_cl.data.labels import Label, distinct
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError
from flower_cl.learners.base import Stepper, can_step
from flower_cl.learners.model import Model
from flower_cl.methods.metrics import METRICS, has_units, merits
from flower_cl.methods.predictions import paper
from flower_cl.methods.predictions.timetable import Timetable, open_rows
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import (
    Hello,
    Lesson,
    Outcome,
    Predictions,
    PredictionTerms,
    Profile,
    Request,
)
from flower_cl.protocol.packing import Malformed, unpack
from flower_cl.protocol.refusal import Refusal
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

NEEDS = "In prediction sharing a party needs a model, and train rows."


def profile(party: Party, hello: Hello, max_rows: int | None) -> Profile:
    """The party's classes, and the size and fingerprint of its pool."""
    held = holdings_of(party)
    if held.train is None or party.model is None:
        raise SetupError(NEEDS)
    if hello.regression:
        _check_quantities(held)
        classes = []
    else:
        classes = own_classes(held)
    return Profile(
        classes=classes,
        rows=len(held.pool),
        fingerprint=held.fingerprint,
        max_rows=max_rows,
    )


def _check_quantities(held: Holdings) -> None:
    for role, labeled in held.labeled.items():
        if labeled is None:
            continue
        kind = pd.api.types.infer_dtype(labeled.labels)
        if kind not in {"integer", "integer-na", "floating", "mixed-integer-float"}:
            raise SetupError(f"Regression needs numbers, but {role} has {labeled.labels[0]!r}.")


def own_classes(held: Holdings) -> list[Label]:
    """Test labels add no class: they are only for reporting."""
    classes: set[Label] = set()
    for labeled in (held.train, held.validation):
        if labeled is not None:
            classes.update(distinct(labeled.labels))
    return sorted(classes, key=str)


@dataclass
class Marks:
    """``score`` is the latest validation score. The others were taken after training alone.

    ``alone_own`` is by the party's own metric, where that is not the one that it tells.
    """

    score: float | None = None
    alone_validation: float | None = None
    alone_test: float | None = None
    alone_own: float | None = None


class PredictionParticipant(Participant[PredictionTerms]):
    """``marks`` is None until it has trained alone, which it does for its first lesson."""

    def __init__(self, party: Party, terms: PredictionTerms) -> None:
        super().__init__(party, terms)
        if self.held.train is None or party.model is None:
            raise SetupError(NEEDS)
        if terms.rows > len(self.held.pool):
            raise Refusal("row-cap", f"It was asked about {terms.rows:,} pool rows, and has fewer.")
        self.timetable = Timetable(terms.seed, terms.rows, terms.batch_size)
        self.score_every = terms.score_every
        if party.score_every is not None:
            self.score_every = party.score_every
        self.review_every = terms.review_every
        if party.review_every is not None:
            self.review_every = party.review_every
        self.train, self.validation = self._split()
        self.marks: Marks | None = None
        self.proxies = Proxies.empty(len(terms.classes) or 1)
        self._trainer: Trainer | None = None

    @property
    def trainer(self) -> Trainer:
        """What teaches its model, from ``begin`` or ``restore`` on."""
        assert self._trainer is not None
        return self._trainer

    @property
    def model(self) -> Model:
        """Its model as it stands."""
        return self.trainer.model

    def begin(self) -> None:
        """Build the model, and check that every labeled set fits it."""
        self._use(self._untrained())
        for role, labeled in self.held.labeled.items():
            if labeled is not None:
                self.model.features.match(labeled.rows, role)

    def answer(self, request: Request) -> Predictions:
        """Learn a lesson's targets, then predict the block ahead."""
        if not isinstance(request, Lesson):
            raise Malformed("a request from another method")
        check_spans(self.party, self.terms, request.spans)
        check_spans(self.party, self.terms, [request.ahead])
        marks = self._trained_marks()
        if request.spans:
            self._study(request, marks)
        test = self._reported_test(request, marks)
        ahead = self.timetable.rows(*request.ahead)
        predictions = None
        if len(ahead):
            predictions = paper.predict(self.model.outputs, self._pool(ahead))
        class_counts = None
        if self.terms.class_counts:
            class_counts = self.trainer.class_counts()
        return Predictions(
            predictions=predictions, score=marks.score, test=test, class_counts=class_counts
        )

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        """Score the model and keep it or, if it was clearly hurt, the one trained alone."""
        marks = self._trained_marks()
        kept_own = self.terms.keep_own and self._was_hurt(marks)
        if kept_own:
            self._use(self._alone())
        return self._outcome(marks, kept_own=kept_own), {"model": self.model.dump()}

    def dump(self) -> Files:
        """Its marks, proxies and model. An untrained model is rebuilt, not saved."""
        if self.marks is None:
            return {"marks.json": to_json({"marks": None}), **self.proxies.dump()}
        return {
            "marks.json": to_json({"marks": asdict(self.marks)}),
            **self.proxies.dump(),
            **nest("model", self.model.dump()),
        }

    def restore(self, files: Files) -> None:
        """Carry on from a dump."""
        self.proxies = Proxies.restore(files)
        marks = from_json(files["marks.json"])["marks"]
        if marks is None:
            self._use(self._untrained())  # which imports its framework in time to be seeded
            return
        marks.setdefault("alone_own", marks["alone_validation"])  # format 1 told its own metric
        self.marks = Marks(**marks)
        self._use(Model.restore(unnest("model", files), self.party.model))

    # Training alone

    def _split(self) -> tuple[Labeled, Labeled | None]:
        """Rows are held back only by a party that must score itself again and has none to spare."""
        train = self.held.train
        assert train is not None
        scores_again = 0 < (self.score_every or 0) <= self.terms.steps
        if self.held.validation is not None or not scores_again:
            return train, self.held.validation
        pairs = self._folds(train)
        if not pairs:
            return train, None
        return pairs[0]

    def _folds(self, train: Labeled) -> list[tuple[Labeled, Labeled]]:
        rng = stream(self.terms.seed, self.party.name, "folds")
        return folds(train, self.terms.classes, self.terms.validation_share, rng)

    def _use(self, model: Model) -> None:
        self._trainer = Trainer(model, self.train, self.terms, self.review_every)

    def _untrained(self) -> Model:
        party = self.party
        pool = self.held.pool
        own = self.train.rows
        columns = columns_to_learn(party.name, party.columns, pool, own)
        task = self.task(self.terms.classes, "model")
        return Model.build(party.model, task, pool, own, columns, party.prepare)

    def _fitted(self, labeled: Labeled) -> Model:
        model = self._untrained()
        return model.learn(labeled.rows, model.targets(labeled.labels))

    def _alone(self) -> Model:
        """Trained on every row that the party owns, even if some are then held back."""
        assert self.held.train is not None
        seed = derive_seed(self.terms.seed, self.party.name, "alone")
        with repeatable(seed, self.party.threads):
            return self._fitted(self.held.train)

    def _trained_marks(self) -> Marks:
        if self.marks is None:
            self.marks = self._train_alone()
        return self.marks

    def _train_alone(self) -> Marks:
        everything = self.held.train
        assert everything is not None
        alone = self._alone()
        if self.train is everything:
            self._use(alone)
        else:
            self._use(self._fitted(self.train))
        marks = Marks()
        tried = self._held_out(everything)
        if tried is not None:
            judges, outputs = tried
            marks.score = self._told_score(judges, outputs)
            marks.alone_validation = marks.score
            if self.validation is not None:
                self.evidence.note("alone", judges, outputs, self.terms.classes)
            if self._judging.own is not self._judging.told:
                marks.alone_own = self._judging.own(judges.labels, outputs, self.terms.classes)
        marks.alone_test = self._test(alone, "alone")
        return marks

    # Learning from the others

    def _study(self, lesson: Lesson, marks: Marks) -> None:
        spans = [self.timetable.rows(first, last) for first, last in lesson.spans]
        positions = np.concatenate(spans)
        task = self.model.task
        targets = unpack(lesson.targets, len(positions), task.outputs, regression=task.regression)
        learner = self.model.learner
        if can_step(learner):
            # Its weights hold the older targets, so only this lesson's are remembered.
            self.proxies = Proxies.empty(task.outputs)
        self.proxies = self.proxies.updated(positions, targets, self.terms.refit_rows)
        if can_step(learner):
            self._step_through(learner, lesson, spans, targets, marks)
        else:
            self._refit(lesson, marks)

    def _step_through(
        self, learner: Stepper, lesson: Lesson, spans: list[Ints], targets: Floats, marks: Marks
    ) -> None:
        """``spans`` has each span's distinct pool rows, and ``targets`` follows them in turn."""
        inputs = self.model.features(self._pool(np.concatenate(spans)))
        scored_step = last_scored_step(lesson.spans[-1][1], self.score_every)
        offset = 0
        for (first, last), span in zip(lesson.spans, spans, strict=True):
            batches = offset + np.searchsorted(span, self.timetable.batches(first, last))
            offset += len(span)
            for step, batch in enumerate(batches, first):
                self.trainer.step(learner, step, take(inputs, batch), targets[batch])
                if self.validation is not None and step + 1 == scored_step:
                    marks.score = self._validate()

    def _refit(self, lesson: Lesson, marks: Marks) -> None:
        start = lesson.spans[0][0]
        stop = lesson.spans[-1][1]
        if refit_is_due(start, stop, self.terms.steps, self.terms.refits):
            self.trainer.refit(self._pool(self.proxies.positions), self.proxies.targets)
        if self.validation is not None and last_scored_step(stop, self.score_every) > start:
            marks.score = self._validate()

    def _pool(self, positions: Ints) -> Rows:
        """Rows by their positions among those that the run may speak about."""
        opened = open_rows(len(self.held.pool), self.terms.rows)
        return self.held.pool.take(opened[positions])

    # Scores

    def merit(self, score: float | None) -> float | None:
        """Its validation score on accuracy's scale, for a sum, where it sees no other party's."""
        metric = self._judging.told
        if score is None or metric.is_share:
            return score
        if metric.is_loss and not has_units(metric.name):
            return float(merits(metric.name, np.array([score]))[0])
        judges = self.validation or self.train
        return metric.skill(score, judges.labels, self.terms.classes)

    @property
    def _judging(self) -> Judging:
        return self.judging(self.terms.classes)

    def _was_hurt(self, marks: Marks) -> bool:
        metric = self._judging.own
        alone = marks.alone_validation
        if metric is not self._judging.told:
            alone = marks.alone_own
        if alone is None or not self.proxies:
            return False
        judges = self.validation or self.train
        taught = self.model
        if self.terms.classes and not covers(taught.targets(judges.labels), self.proxies.targets):
            return False
        if self.validation is None and not can_step(taught.learner):
            # It may know its own rows by heart. A model that has only the proxy labels can't.
            taught = self._untrained()
            taught.learn(self._pool(self.proxies.positions), self.proxies.targets)
        score = metric(judges.labels, taught.outputs(judges.rows), self.terms.classes)
        if score is None:
            return False
        if metric.is_share:
            return clearly_below(score, alone, len(judges.labels))
        now = metric.shortfall(score, judges.labels, self.terms.classes)
        before = metric.shortfall(alone, judges.labels, self.terms.classes)
        if now is None or before is None:
            return False
        return clearly_above(now, before, len(judges.labels))

    def _outcome(self, marks: Marks, *, kept_own: bool) -> Outcome:
        if self.held.test is not None:
            together = self._test(self.model, "together")
            return Outcome(
                scored_on="test", alone=marks.alone_test, together=together, kept_own=kept_own
            )
        if self.validation is None:
            return Outcome(kept_own=kept_own)
        alone = marks.alone_validation
        together = alone if kept_own else self._validate("together")
        return Outcome(scored_on="validation", alone=alone, together=together, kept_own=kept_own)

    def _reported_test(self, lesson: Lesson, marks: Marks) -> float | None:
        """Before the first step its score alone, and later a new score when one is asked for."""
        if lesson.ahead[0] == 0:
            return marks.alone_test
        if lesson.test:
            return self._test(self.model)
        return None

    def _held_out(self, everything: Labeled) -> tuple[Labeled, Floats] | None:
        """Rows that a model trained alone has not seen, and what it predicts for them."""
        if self.validation is None:
            return cross_validate(self._folds(everything), self._fitted)
        return self.validation, self.model.outputs(self.validation.rows)

    def _validate(self, role: Role | None = None) -> float | None:
        if self.validation is None:
            return None
        outputs = self.model.outputs(self.validation.rows)
        if role is not None:
            self.evidence.note(role, self.validation, outputs, self.terms.classes)
        return self._told_score(self.validation, outputs)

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
