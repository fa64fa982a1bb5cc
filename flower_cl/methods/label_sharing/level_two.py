"""How a party fits its level 2 in one round, and what of it may leave."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flower_cl.client.local import LocalModel, Role
from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.seeds import stream
from flower_cl.data.folds import stratified_folds
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import as_array
from flower_cl.data.rows import Rows
from flower_cl.learners.model import Model
from flower_cl.methods.label_sharing.collective import CollectivePart, CommonRows
from flower_cl.methods.label_sharing.combiners import Combiner, Ensemble, Inputs, Spoken
from flower_cl.methods.label_sharing.level_one import LevelOne
from flower_cl.methods.label_sharing.messages import Bought, LabelConfig
from flower_cl.methods.label_sharing.views import FOLDS
from flower_cl.party import Party
from flower_cl.protocol.replies import Outcome
from flower_cl.storage.state import Saved


@dataclass(frozen=True)
class LabelRound(Saved):
    """A round's number, the labels bought by then, and the weights of a party's incoming edges."""

    file = "round.json"

    number: int
    bought: Bought
    edges: dict[str, float]


@dataclass(frozen=True)
class Lesson:
    """The ``inputs`` of level 2, and where among them the ``pool``, ``labeled`` and test rows are.

    A stack needs no unlabeled row, so its ``pool`` may be only the labeled ones.
    """

    inputs: Inputs
    pool: int
    labeled: Ints

    @property
    def test(self) -> Inputs:
        """The rows after the pool's."""
        return self.inputs.at(slice(self.pool, None))

    def only(self, party: str) -> "Lesson":
        """With only one party's voices."""
        return Lesson(self.inputs.only(party), self.pool, self.labeled)


@dataclass(frozen=True)
class LevelTwo:
    """``build`` makes the party's own ensemble for some rows. The pool has ``size`` of them."""

    party: Party
    config: LabelConfig
    this_round: LabelRound
    level_one: LevelOne
    size: int
    build: Callable[[Rows], Ensemble]

    def whole_lesson(self) -> Lesson:
        """Every row, with the party's newest views."""
        inputs = self.level_one.with_newest_views(self.this_round.edges)
        return Lesson(inputs, self.size, self._labeled)

    def least_lesson(self) -> Lesson:
        """Enough to fit and to test."""
        labeled = self._labeled
        if self.config.level_two != "stack" or not len(labeled):
            return self.whole_lesson()
        inputs = self.level_one.with_newest_views(self.this_round.edges, labeled)
        return Lesson(inputs, len(labeled), np.arange(len(labeled)))

    def fit(self, lesson: Lesson, among: Ints | slice = slice(None)) -> Combiner:
        """From the bought labels, or from some of them."""
        bought = self.this_round.bought
        codes = np.array(bought.codes, np.intp)[among]
        labeled = lesson.inputs.at(lesson.labeled[among])
        if self.config.level_two == "stack":
            return Combiner.stacked(labeled, codes, bought.classes, self.this_round.edges)
        if self.this_round.number < self.party.ensemble_from or len(np.unique(codes)) < 2:
            return self._stand_in(lesson.inputs)
        pool = lesson.inputs.at(slice(lesson.pool))
        return Combiner.learned(labeled, codes, bought.classes, pool, self.build)

    def to_share(self, combiner: Combiner | None) -> Floats | None:
        """For the unlabeled rows. With no ``combiner``, one is fitted to what it has released."""
        unlabeled = np.delete(np.arange(self.size), self._labeled)
        if not len(unlabeled):
            return None
        with_columns = self.config.level_two == "ensemble"
        inputs = self.level_one.as_released(
            self.this_round.edges, self.this_round.bought, with_columns=with_columns
        )
        if combiner is None:
            combiner = self.fit(Lesson(inputs, self.size, self._labeled))
        if combiner.ensemble is not None and self.party.disclosure.max_views is not None:
            combiner = self._stand_in(inputs)  # each refitted ensemble would be one more view
        return combiner.predict(inputs, unlabeled)

    @property
    def _labeled(self) -> Ints:
        return np.array(self.this_round.bought.positions, np.intp)

    def _stand_in(self, inputs: Inputs) -> Combiner:
        """Its own level 1, as level 2."""
        return Combiner(self.this_round.bought.classes, list(inputs.only(self.party.name).voices))


# A party's scores in label sharing: on the test set or, with none, on the bought labels.


@dataclass(frozen=True)
class Scores:
    """The ``local`` judges, and keeps the outputs that have a role for its assessment."""

    local: LocalModel[LabelConfig]
    rows: CommonRows
    level_two: LevelTwo

    def test(self, combiner: Combiner, lesson: Lesson, role: Role | None = None) -> float | None:
        """A level 2 on the test set, which the party must have."""
        assert self.rows.test is not None
        outputs = combiner.predict(lesson.test)
        return self.local.score(self.rows.test, outputs, combiner.classes, role)

    def alone(self, lesson: Lesson, role: Role | None = None) -> float | None:
        """The same, for a level 2 that hears nobody else."""
        own = lesson.only(self.local.party.name)
        return self.test(self.level_two.fit(own), own, role)

    def outcome(self, lesson: Lesson, together: Combiner, standalone: Model) -> Outcome:
        """The final scores."""
        name = self.local.party.name
        test = self.rows.test
        if test is None:
            return Outcome(
                scored_on="estimate",
                alone=self._estimate(lesson.only(name), "alone"),
                together=self._estimate(lesson, "together"),
            )
        classes = self.level_two.this_round.bought.classes
        base = (name, "base")
        base_score = None
        if base in lesson.inputs.voices:
            base_score = self.test(Combiner(classes, [base]), lesson)
        return Outcome(
            scored_on="test",
            alone=self.alone(lesson, "alone"),
            together=self.test(together, lesson, "together"),
            standalone=self.local.score(test, standalone.outputs(test.rows), classes, "standalone"),
            base=base_score,
        )

    def _estimate(self, lesson: Lesson, role: Role) -> float | None:
        """Cross-validate level 2 on the bought labels."""
        bought = self.level_two.this_round.bought
        codes = np.array(bought.codes, np.intp)
        if len(codes) < 2 * FOLDS:
            return None
        folds = stratified_folds(codes, FOLDS, stream(self.local.config.seed, "estimate"))
        outputs = np.empty((len(codes), len(bought.classes)), np.float32)
        for fold in range(FOLDS):
            held_out = folds == fold
            combiner = self.level_two.fit(lesson, np.flatnonzero(~held_out))
            outputs[held_out] = combiner.predict(lesson.inputs, lesson.labeled[held_out])
        labeled = self.rows.pool(np.array(bought.positions, np.intp))
        truth = Labeled(labeled, as_array(bought.classes)[codes])
        return self.local.score(truth, outputs, bought.classes, role)


# How much a party's level 2 relies on each of its own columns, and on each party.

MOST_VARIABLES = 100


def importances(part: CollectivePart, sample: Inputs) -> dict[str, dict[str, float]]:
    """How far level 2 moves when one input is shuffled, as shares of all such movement.

    The inputs are the party's own "columns", and the voices of the "parties". This needs no labels.
    """
    sample = Inputs(sample.rows, sample.voices | part.view(sample.rows))
    before = _predict(part, sample.rows, sample.voices)
    shuffled = sample.at(np.random.permutation(len(sample.rows)))
    parties = _moved_by_parties(part, sample, shuffled, before)
    columns = _moved_by_columns(part, sample, shuffled, before)
    total = sum(columns.values()) + sum(parties.values())
    return {"columns": _shares(columns, total), "parties": _shares(parties, total)}


def _moved_by_parties(
    part: CollectivePart, sample: Inputs, shuffled: Inputs, before: Floats
) -> dict[str, float]:
    assert part.combiner is not None
    moved = {}
    for party in sorted({party for party, _ in part.combiner.keys}):
        theirs = shuffled.only(party).voices
        if party == part.name:
            # Its own views count through the columns that they are made from.
            theirs = {key: said for key, said in theirs.items() if key == (party, "base")}
        after = _predict(part, sample.rows, sample.voices | theirs)
        moved[party] = float(np.abs(after - before).mean())
    return moved


def _moved_by_columns(
    part: CollectivePart, sample: Inputs, shuffled: Inputs, before: Floats
) -> dict[str, float]:
    """The variants of the sample are predicted in one go, below each other."""
    variants = _with_each_column_from(part, sample.rows, shuffled.rows)
    first, *later = variants.values()
    rows = first.followed_by(*later)
    repeated = sample.at(np.tile(np.arange(len(sample.rows)), len(variants)))
    after = _predict(part, rows, repeated.voices | part.view(rows))
    by_variant = after.reshape(len(variants), *before.shape)
    moved = np.abs(by_variant - before).mean(axis=(1, 2))
    return dict(zip(variants, moved.tolist(), strict=True))


def _with_each_column_from(part: CollectivePart, rows: Rows, other: Rows) -> dict[str, Rows]:
    if len(rows.shape) != 1 or rows.shape[0] > MOST_VARIABLES:
        return {"all own columns": other}
    if rows.schema is None:
        positions = part.scaled.features.positions or range(rows.shape[0])
        names = [f"column {position}" for position in positions]
    else:
        names = [str(name) for name in rows.schema]
    return {name: rows.with_column_of(other, place) for place, name in enumerate(names)}


def _predict(part: CollectivePart, rows: Rows, voices: Spoken) -> Floats:
    assert part.combiner is not None
    return part.combiner.predict(Inputs(rows, voices))


def _shares(moved: dict[str, float], total: float) -> dict[str, float]:
    return {name: round(amount / (total or 1.0), 4) for name, amount in moved.items()}
