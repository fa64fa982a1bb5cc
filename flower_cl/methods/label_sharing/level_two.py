"""Level 2 at a party: how it is fitted in a round, what of it is sent, and how it is scored."""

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
from flower_cl.methods.label_sharing.combiners import Combiner, Ensemble
from flower_cl.methods.label_sharing.inputs import CommonRows, Inputs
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
class LevelTwoData:
    """The ``inputs`` of level 2: first ``pool`` rows of the pool, and then the test set.

    ``labeled`` has the places of the rows with a label. A stack needs no unlabeled row, so its
    inputs may leave those out.
    """

    inputs: Inputs
    pool: int
    labeled: Ints

    @property
    def test(self) -> Inputs:
        """The inputs for the test set."""
        return self.inputs.at(slice(self.pool, None))

    def only(self, party: str) -> "LevelTwoData":
        """Select one party's predictions."""
        return LevelTwoData(self.inputs.only(party), self.pool, self.labeled)


@dataclass(frozen=True)
class LevelTwo:
    """Fits a party's level 2 to one round's labels, for a pool of ``size`` rows.

    ``build`` makes the party's own untrained ensemble for some rows.
    """

    party: Party
    config: LabelConfig
    this_round: LabelRound
    level_one: LevelOne
    size: int
    build: Callable[[Rows], Ensemble]

    def full_data(self) -> LevelTwoData:
        """The data for every row, with the party's newest views."""
        inputs = self.level_one.with_newest_views(self.this_round.edges)
        return LevelTwoData(inputs, self.size, self._labeled)

    def minimal_data(self) -> LevelTwoData:
        """The data for only the rows that are needed to fit and test level 2."""
        labeled = self._labeled
        if self.config.level_two != "stack" or not len(labeled):
            return self.full_data()
        inputs = self.level_one.with_newest_views(self.this_round.edges, labeled)
        return LevelTwoData(inputs, len(labeled), np.arange(len(labeled)))

    def fit(self, data: LevelTwoData, among: Ints | slice = slice(None)) -> Combiner:
        """Fit level 2 to the bought labels, or to those ``among`` them."""
        bought = self.this_round.bought
        codes = np.array(bought.codes, np.intp)[among]
        labeled = data.inputs.at(data.labeled[among])
        if self.config.level_two == "stack":
            return Combiner.stacked(labeled, codes, bought.classes, self.this_round.edges)
        if self.this_round.number < self.party.ensemble_from or len(np.unique(codes)) < 2:
            return self._own_level_one(data.inputs)
        pool = data.inputs.at(slice(data.pool))
        return Combiner.learned(labeled, codes, bought.classes, pool, self.build)

    def to_share(self, combiner: Combiner | None) -> Floats | None:
        """Predict the unlabeled rows, for others to see.

        With no ``combiner``, one is fitted to only what the party has released.
        """
        unlabeled = np.delete(np.arange(self.size), self._labeled)
        if not len(unlabeled):
            return None
        with_columns = self.config.level_two == "ensemble"
        inputs = self.level_one.as_released(
            self.this_round.edges, self.this_round.bought, with_columns=with_columns
        )
        if combiner is None:
            combiner = self.fit(LevelTwoData(inputs, self.size, self._labeled))
        if combiner.ensemble is not None and self.party.disclosure.max_views is not None:
            combiner = self._own_level_one(inputs)  # each refitted ensemble would be one more view
        return combiner.predict(inputs, unlabeled)

    @property
    def _labeled(self) -> Ints:
        return np.array(self.this_round.bought.positions, np.intp)

    def _own_level_one(self, inputs: Inputs) -> Combiner:
        """A level 2 that only passes on the party's own level 1."""
        return Combiner(
            self.this_round.bought.classes, list(inputs.only(self.party.name).predictions)
        )


@dataclass(frozen=True)
class Scores:
    """Scores a party's level 2 on the test set or, with none, on the bought labels.

    ``local`` applies the metric, and keeps the outputs that have a ``role`` in its assessment.
    """

    local: LocalModel[LabelConfig]
    rows: CommonRows
    level_two: LevelTwo

    def test(
        self, combiner: Combiner, data: LevelTwoData, role: Role | None = None
    ) -> float | None:
        """Score a level 2 on the test set, which the party must have."""
        assert self.rows.test is not None
        outputs = combiner.predict(data.test)
        return self.local.score(self.rows.test, outputs, combiner.classes, role)

    def alone(self, data: LevelTwoData, role: Role | None = None) -> float | None:
        """Fit a level 2 without the peers' predictions, and score it on the test set."""
        own = data.only(self.local.party.name)
        return self.test(self.level_two.fit(own), own, role)

    def outcome(self, data: LevelTwoData, together: Combiner, standalone: Model) -> Outcome:
        """Work out the party's final scores."""
        name = self.local.party.name
        test = self.rows.test
        if test is None:
            return Outcome(
                scored_on="estimate",
                alone=self._estimate(data.only(name), "alone"),
                together=self._estimate(data, "together"),
            )
        classes = self.level_two.this_round.bought.classes
        base = (name, "base")
        base_score = None
        if base in data.inputs.predictions:
            base_score = self.test(Combiner(classes, [base]), data)
        return Outcome(
            scored_on="test",
            alone=self.alone(data, "alone"),
            together=self.test(together, data, "together"),
            standalone=self.local.score(test, standalone.outputs(test.rows), classes, "standalone"),
            base=base_score,
        )

    def _estimate(self, data: LevelTwoData, role: Role) -> float | None:
        """Cross-validate level 2 on the bought labels."""
        bought = self.level_two.this_round.bought
        codes = np.array(bought.codes, np.intp)
        if len(codes) < 2 * FOLDS:
            return None
        folds = stratified_folds(codes, FOLDS, stream(self.local.config.seed, "estimate"))
        outputs = np.empty((len(codes), len(bought.classes)), np.float32)
        for fold in range(FOLDS):
            held_out = folds == fold
            combiner = self.level_two.fit(data, np.flatnonzero(~held_out))
            outputs[held_out] = combiner.predict(data.inputs, data.labeled[held_out])
        labeled = self.rows.pool(np.array(bought.positions, np.intp))
        truth = Labeled(labeled, as_array(bought.classes)[codes])
        return self.local.score(truth, outputs, bought.classes, role)
