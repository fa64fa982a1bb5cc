"""How a party fits its level 2 in one round, and what of it may leave."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flower_cl.base.arrays import Floats, Ints
from flower_cl.clientapp.labels.level_one import LevelOne
from flower_cl.data.rows import Rows
from flower_cl.methods.labels.combiners import Combiner, Ensemble, Inputs
from flower_cl.party import Party
from flower_cl.protocol.messages import Combine, LabelTerms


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
    terms: LabelTerms
    request: Combine
    level_one: LevelOne
    size: int
    build: Callable[[Rows], Ensemble]

    def whole_lesson(self) -> Lesson:
        """Every row, with the party's newest views."""
        inputs = self.level_one.with_newest_views(self.request.hears)
        return Lesson(inputs, self.size, self._labeled)

    def least_lesson(self) -> Lesson:
        """Enough to fit and to test."""
        labeled = self._labeled
        if self.terms.method != "stack" or not len(labeled):
            return self.whole_lesson()
        inputs = self.level_one.with_newest_views(self.request.hears, labeled)
        return Lesson(inputs, len(labeled), np.arange(len(labeled)))

    def fit(self, lesson: Lesson, among: Ints | slice = slice(None)) -> Combiner:
        """From the bought labels, or from some of them."""
        bought = self.request.bought
        codes = np.array(bought.codes, np.intp)[among]
        labeled = lesson.inputs.at(lesson.labeled[among])
        if self.terms.method == "stack":
            return Combiner.stacked(labeled, codes, bought.classes, self.request.hears)
        if self.request.round < self.party.ensemble_from or len(np.unique(codes)) < 2:
            return self._stand_in(lesson.inputs)
        pool = lesson.inputs.at(slice(lesson.pool))
        return Combiner.learned(labeled, codes, bought.classes, pool, self.build)

    def to_share(self, combiner: Combiner | None) -> Floats | None:
        """For the unlabeled rows. With no ``combiner``, one is fitted to what it has released."""
        unlabeled = np.delete(np.arange(self.size), self._labeled)
        if not len(unlabeled):
            return None
        with_columns = self.terms.method == "ensemble"
        inputs = self.level_one.as_released(
            self.request.hears, self.request.bought, with_columns=with_columns
        )
        if combiner is None:
            combiner = self.fit(Lesson(inputs, self.size, self._labeled))
        if combiner.ensemble is not None and self.party.disclosure.max_views is not None:
            combiner = self._stand_in(inputs)  # each refitted ensemble would be one more view
        return combiner.predict(inputs, unlabeled)

    @property
    def _labeled(self) -> Ints:
        return np.array(self.request.bought.positions, np.intp)

    def _stand_in(self, inputs: Inputs) -> Combiner:
        """Its own level 1, as level 2."""
        return Combiner(self.request.bought.classes, list(inputs.only(self.party.name).voices))
