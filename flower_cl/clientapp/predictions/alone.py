"""What a party can do with its own rows: its model alone, and an honest score for that."""

from flower_cl.base.arrays import Floats
from flower_cl.base.seeds import derive_seed, repeatable, stream
from flower_cl.clientapp.predictions.validation import cross_validate, folds
from flower_cl.data.choosing import columns_to_learn
from flower_cl.data.holdings import Labeled
from flower_cl.learners.base import Task
from flower_cl.learners.model import Model
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import PredictionTerms


class Alone:
    """``train`` is the rows that the party learns from, and ``validation`` those that it doesn't.

    Rows are held back only by a party that ``scores_again`` and has none to spare.
    """

    def __init__(
        self, party: Party, terms: PredictionTerms, task: Task, *, scores_again: bool
    ) -> None:
        self._party = party
        self._terms = terms
        self._task = task
        self._held = holdings_of(party)
        assert self._held.train is not None
        self._everything = self._held.train
        self.train = self._everything
        self.validation = self._held.validation
        if self.validation is None and scores_again:
            pairs = self._folds()
            if pairs:
                self.train, self.validation = pairs[0]

    def untrained(self) -> Model:
        """A new model of the party's kind."""
        party = self._party
        pool = self._held.pool
        own = self.train.rows
        columns = columns_to_learn(party.name, party.columns, pool, own)
        return Model.build(party.model, self._task, pool, own, columns, party.prepare)

    def fitted(self, labeled: Labeled) -> Model:
        """A new model, trained on these rows."""
        model = self.untrained()
        return model.learn(labeled.rows, model.targets(labeled.labels))

    def model(self) -> Model:
        """Trained on every row that the party owns, even if some are then held back."""
        seed = derive_seed(self._terms.seed, self._party.name, "alone")
        with repeatable(seed, self._party.threads):
            return self.fitted(self._everything)

    def first_student(self, alone: Model) -> Model:
        """The model that goes on to learn from the others, which has seen no held-back row."""
        if self.train is self._everything:
            return alone
        return self.fitted(self.train)

    def held_out(self, student: Model) -> tuple[Labeled, Floats] | None:
        """Rows that a model trained alone has not seen, and what it predicts for them."""
        if self.validation is None:
            return cross_validate(self._folds(), self.fitted)
        return self.validation, student.outputs(self.validation.rows)

    def _folds(self) -> list[tuple[Labeled, Labeled]]:
        terms = self._terms
        rng = stream(terms.seed, self._party.name, "folds")
        return folds(self._everything, terms.classes, terms.validation_share, rng)
