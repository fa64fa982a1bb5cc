"""A party in prediction sharing: it trains alone, then learns from the targets that it is sent."""

import math
import warnings
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.base.arrays import Floats, Ints, Rows, stack, take
from flower_cl.base.seeds import derive_seed, repeatable, stream
from flower_cl.clientapp.participant import Participant, Refusal
from flower_cl.clientapp.predictions.validation import clearly_below, covers, cross_validate, folds
from flower_cl.data.features import has_names
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import distinct
from flower_cl.errors import SetupError, listing
from flower_cl.learners.base import Stepper, can_step
from flower_cl.learners.model import Model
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
from flower_cl.storage.files import (
    Files,
    from_json,
    nest,
    pack_arrays,
    to_json,
    unnest,
    unpack_arrays,
)


def profile(party: Party, hello: Hello) -> Profile:
    held = holdings_of(party)
    if held.train is None or party.model is None:
        raise SetupError("In prediction sharing a party needs a model, and train rows.")
    for role, labeled in held.labeled.items():
        if (
            hello.regression
            and labeled
            and not pd.api.types.infer_dtype(labeled.labels).startswith(
                ("int", "float", "mixed-integer-float")
            )
        ):
            raise SetupError(f"Regression needs numbers, but {role} has {labeled.labels[0]!r}.")
    # Test labels add no class: they are only for reporting.
    own = [x.labels for x in (held.train, held.validation) if x and not hello.regression]
    return Profile(
        classes=sorted({label for labels in own for label in distinct(labels)}, key=str),
        rows=len(held.pool),
        fingerprint=held.fingerprint,
        max_rows=party.disclosure.max_rows,
    )


@dataclass
class Marks:
    """``score`` is the latest validation score. The others were taken after training alone."""

    score: float | None = None
    alone_validation: float | None = None
    alone_test: float | None = None


class PredictionParticipant(Participant[PredictionTerms]):
    def __init__(self, party: Party, terms: PredictionTerms) -> None:
        super().__init__(party, terms)
        if terms.rows > min(party.disclosure.max_rows or math.inf, len(self.held.pool)):
            raise Refusal("row-cap", f"It was asked about {terms.rows:,} pool rows, past its cap.")
        self.timetable = Timetable(terms.seed, terms.rows, terms.batch_size)
        self.score_every = terms.score_every if party.score_every is None else party.score_every
        self.review_every = terms.review_every if party.review_every is None else party.review_every
        self.train, self.validation = self._split()
        self.marks: Marks | None = None
        self.proxy_rows: Ints = np.empty(0, np.intp)
        self.proxy_targets: Floats = np.empty((0, len(terms.classes) or 1), np.float32)

    def begin(self) -> None:
        self.model = self._untrained()
        for role, labeled in self.held.labeled.items():
            if labeled:
                self.model.features.match(labeled.rows, role)

    def answer(self, request: Request) -> Predictions:
        if not isinstance(request, Lesson):
            raise Malformed("a request from another method")
        spans = [*request.spans, request.ahead]
        if not all(first <= last <= self.terms.steps for first, last in spans):
            raise Malformed("steps outside the run")
        marks = self.marks = self.marks or self._train_alone()
        if request.spans:
            self._study(request, marks)
        ahead, test = self.timetable.rows(*request.ahead), marks.alone_test
        if request.ahead[0] > 0:
            test = self._test(self.model) if request.test else None
        counts = self._own[1].sum(axis=0) if self.terms.classes else [len(self.train.labels)]
        return Predictions(
            predictions=self.model.outputs(self._pool(ahead)) if len(ahead) else None,
            score=marks.score,
            test=test,
            class_counts=[int(count) for count in counts] if self.terms.class_counts else None,
        )

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        marks = self.marks = self.marks or self._train_alone()
        if kept_own := self.terms.keep_own and self._was_hurt(marks):
            self.model = self._alone()
        scores: dict[str, Any] = {}
        if self.held.test:
            scores = {
                "scored_on": "test",
                "alone": marks.alone_test,
                "together": self._test(self.model),
            }
        elif self.validation:
            together = marks.alone_validation if kept_own else self._validate()
            scores = {
                "scored_on": "validation",
                "alone": marks.alone_validation,
                "together": together,
            }
        return Outcome(**scores, kept_own=kept_own), {"model": self.model.dump()}

    def dump(self) -> Files:
        return {
            "marks.json": to_json({"marks": self.marks and asdict(self.marks)}),
            **pack_arrays({"proxy_rows": self.proxy_rows, "proxy_targets": self.proxy_targets}),
            **(nest("model", self.model.dump()) if self.marks else {}),
        }

    def restore(self, files: Files) -> None:
        marks, arrays = from_json(files["marks.json"])["marks"], unpack_arrays(files)
        self.marks = marks and Marks(**marks)
        self.proxy_rows, self.proxy_targets = arrays["proxy_rows"], arrays["proxy_targets"]
        if marks:
            self.model = Model.restore(unnest("model", files), self.party.model)
        else:
            self.model = self._untrained()  # which imports its framework in time to be seeded

    def _split(self) -> tuple[Labeled, Labeled | None]:
        """Rows are held back only by a party that must score itself again and has none to spare."""
        train, validation = self.held.train, self.held.validation
        assert train is not None
        if validation or not (self.score_every and self.score_every <= self.terms.steps):
            return train, validation
        return next(iter(self._folds(train)), (train, None))

    def _folds(self, train: Labeled) -> list[tuple[Labeled, Labeled]]:
        rng = stream(self.terms.seed, self.party.name, "folds")
        return folds(train, self.terms.classes, self.terms.validation_share, rng)

    def _untrained(self) -> Model:
        party, pool, own = self.party, self.held.pool, self.train.rows
        columns = party.columns
        if columns is None and isinstance(own, pd.DataFrame) and has_names(own) and has_names(pool):
            columns = list(own.columns)
        task = self.task(self.terms.classes, "model")
        model = Model.build(party.model, task, pool, own, columns, party.prepare)
        if isinstance(pool, pd.DataFrame) and party.columns is None:
            unused = [name for name in pool.columns if name not in (model.features.schema or ())]
            if unused:
                warnings.warn(f"{party.name}'s rows lack {listing(unused)}: unused.", stacklevel=2)
        return model

    def _fitted(self, labeled: Labeled) -> Model:
        model = self._untrained()
        return model.learn(labeled.rows, model.targets(labeled.labels))

    def _alone(self) -> Model:
        """Trained on every row that the party owns, even if some are then held back."""
        assert self.held.train is not None
        with repeatable(derive_seed(self.terms.seed, self.party.name, "alone"), self.party.threads):
            return self._fitted(self.held.train)

    def _was_hurt(self, marks: Marks) -> bool:
        judges, taught = self.validation or self.train, self.model
        if marks.alone_validation is None or not len(self.proxy_rows):
            return False
        if self.terms.classes and not covers(taught.targets(judges.labels), self.proxy_targets):
            return False
        if self.validation is None and not can_step(taught.learner):
            # It may know its own rows by heart. A model that has only the proxy labels can't.
            taught = self._untrained().learn(self._pool(self.proxy_rows), self.proxy_targets)
        score = self.score(judges, taught.outputs(judges.rows), self.terms.classes, own_metric=True)
        return score is not None and clearly_below(
            score, marks.alone_validation, len(judges.labels)
        )

    def _train_alone(self) -> Marks:
        everything = self.held.train
        assert everything is not None
        alone = self._alone()
        self.model = alone if self.train is everything else self._fitted(self.train)
        score = self._validate()
        if self.validation is None and (
            tried := cross_validate(self._folds(everything), self._fitted)
        ):
            score = self.score(*tried, self.terms.classes, own_metric=True)
        return Marks(score, alone_validation=score, alone_test=self._test(alone))

    def _study(self, lesson: Lesson, marks: Marks) -> None:
        spans = [self.timetable.rows(first, last) for first, last in lesson.spans]
        task, rows = self.model.task, np.concatenate(spans)
        targets = unpack(lesson.targets, len(rows), task.outputs, regression=task.regression)
        start, stop = lesson.spans[0][0], lesson.spans[-1][1]
        # Of the scores that fall due in a block, only the last is ever sent.
        due = (
            stop
            if self.score_every is None
            else self.score_every and stop - stop % self.score_every
        )
        self._remember(rows, targets, keep_older=not can_step(learner := self.model.learner))
        if not can_step(learner):
            if self._refit_is_due(start, stop):
                self._refit()
            marks.score = self._validate() if self.validation and due > start else marks.score
            return
        inputs, offset = self.model.features(self._pool(rows)), 0
        for (first, last), span in zip(lesson.spans, spans, strict=True):
            batches = offset + np.searchsorted(span, self.timetable.batches(first, last))
            offset += len(span)
            for step, batch in enumerate(batches, first):
                self._step(learner, step, take(inputs, batch), targets[batch])
                if self.validation and step + 1 == due:
                    marks.score = self._validate()

    def _step(self, learner: Stepper, step: int, inputs: Rows, targets: Floats) -> None:
        """Equation 5, with the party's own rows in the batch or in a review after it."""
        terms, (own_inputs, own_targets) = self.terms, self._own
        weights, pace = self._weights(targets), 1.0
        if terms.anneal:
            pace = terms.anneal * (1 + math.cos(math.pi * step / terms.steps)) / 2
        if terms.own_batch_size:
            own = np.random.randint(len(own_targets), size=terms.own_batch_size)
            inputs = stack(inputs, take(own_inputs, own))
            targets = np.concatenate([targets, own_targets[own]])
            weights = np.concatenate([weights, np.ones(len(own), np.float32)])
        learner.step(inputs, targets, weights, pace)
        if self.review_every and (step + 1) % self.review_every == 0:
            order = np.random.permutation(len(own_targets))
            for own in np.array_split(order, max(len(order) // terms.batch_size, 1)):
                ones = np.ones(len(own), np.float32)
                learner.step(take(own_inputs, own), own_targets[own], ones, pace)

    def _remember(self, rows: Ints, targets: Floats, *, keep_older: bool) -> None:
        """Keep the latest target of each pool row, for refitting and for judging the outcome."""
        older = slice(None if keep_older else 0)
        rows = np.concatenate([rows[::-1], self.proxy_rows[older]])
        targets = np.concatenate([targets[::-1], self.proxy_targets[older]])
        latest = np.sort(np.unique(rows, return_index=True)[1])[: self.terms.refit_rows]
        self.proxy_rows, self.proxy_targets = rows[latest], targets[latest]

    def _refit_is_due(self, start: int, stop: int) -> bool:
        """The last round, the first if there is to be another, and evenly between."""
        refits, steps = self.terms.refits, self.terms.steps
        if refits is None or stop == steps or (start == 0 and refits > 1):
            return True
        return start * (refits - 1) // steps < stop * (refits - 1) // steps

    def _refit(self) -> None:
        targets, (own_inputs, own_targets) = self.proxy_targets, self._own
        self.model.learner.learn(
            stack(own_inputs, self.model.features(self._pool(self.proxy_rows))),
            np.concatenate([own_targets, targets]),
            np.concatenate([np.ones(len(own_targets), np.float32), self._weights(targets)]),
        )

    def _weights(self, targets: Floats) -> Floats:
        if self.terms.confidence and self.terms.classes:
            confidence: Floats = targets.max(axis=1)
            return confidence
        return np.ones(len(targets), np.float32)

    @cached_property
    def _own(self) -> tuple[Rows, Floats]:
        return self.model.features(self.train.rows), self.model.targets(self.train.labels)

    def _pool(self, positions: Ints) -> Rows:
        return take(self.held.pool, open_rows(len(self.held.pool), self.terms.rows)[positions])

    def _validate(self) -> float | None:
        rows, classes = self.validation, self.terms.classes
        return rows and self.score(rows, self.model.outputs(rows.rows), classes, own_metric=True)

    def _test(self, model: Model) -> float | None:
        rows = self.held.test
        return rows and self.score(rows, model.outputs(rows.rows), self.terms.classes)
