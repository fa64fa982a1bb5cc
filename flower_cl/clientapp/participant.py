"""What the two families' parties have in common."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Generic, TypeVar

from flower_cl.base.arrays import Floats
from flower_cl.base.seeds import derive_seed
from flower_cl.clientapp.evidence import Evidence, Role
from flower_cl.clientapp.judging import Judging
from flower_cl.clientapp.pool_check import differences_from_pool
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import Label
from flower_cl.learners.base import Task
from flower_cl.methods.assessment.record import Decision
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import Body, Outcome, PredictionTerms, Request, Terms
from flower_cl.storage.files import Files

T = TypeVar("T", bound=Terms)


class Participant(ABC, Generic[T]):
    """A party's side of one run. It starts with ``begin``, or carries on with ``restore``.

    ``finish`` sets its ``decision``, unless the method leaves it no choice of model.
    """

    def __init__(self, party: Party, terms: T) -> None:
        self.party = party
        self.terms = terms
        self.held = holdings_of(party)
        self.evidence = Evidence()
        self.decision: Decision | None = None
        self._judgings: dict[tuple[Label, ...], Judging] = {}

    @abstractmethod
    def begin(self) -> None:
        """Build the models and try them on a few rows, without training."""

    @abstractmethod
    def answer(self, request: Request) -> Body:
        """Take one turn of a round."""

    @abstractmethod
    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        """The final scores, and the archives that the party keeps, by name."""

    @abstractmethod
    def dump(self) -> Files:
        """All that it has learned and heard so far."""

    @abstractmethod
    def restore(self, files: Files) -> None:
        """Carry on from a dump."""

    def take_home(
        self, outcome: Outcome, archives: dict[str, Files]
    ) -> tuple[Outcome, dict[str, Files]]:
        """After ``finish``, the scores and archives that stay with it. ``outcome`` is sent."""
        return outcome, archives

    def check_unlabeled_rows(self) -> None:
        """Say before the run if they won't be used."""
        self.leave_unlabeled_rows("this method doesn't learn from them")

    def leave_unlabeled_rows(self, reason: str) -> None:
        """Tell the party's owner, if it has any."""
        if self.party.unlabeled is not None:
            name = self.party.name
            warnings.warn(f"{name}'s unlabeled rows are not used: {reason}.", stacklevel=2)

    @property
    def serves_pool(self) -> bool:
        """Whether its model is for rows like the pool's, and not like its own."""
        has_labels = self.held.train is not None or self.held.validation is not None
        return self.party.serves == "pool" or not has_labels

    @cached_property
    def unlike_pool(self) -> list[str]:
        """A phrase for each column in which its rows don't resemble the pool."""
        return differences_from_pool(self.party)

    def task(self, classes: Sequence[Label], purpose: str) -> Task:
        """The task for one of the party's models, with a seed of that model's own."""
        seed = derive_seed(self.terms.seed, self.party.name, purpose)
        return Task(tuple(classes), seed, keeps_rare=self.terms.calibrate)

    def score(
        self, truth: Labeled, outputs: Floats, classes: Sequence[Label], role: Role | None = None
    ) -> float | None:
        """Score by the run's metric. With a ``role``, the outputs are kept for the assessment."""
        if role is not None:
            self.evidence.note(role, truth, outputs, classes)
        return self.judging(classes).run(truth.labels, outputs, classes)

    def judging(self, classes: Sequence[Label]) -> Judging:
        """Its metrics for these classes, to which a bought label may add."""
        key = tuple(classes)
        if key not in self._judgings:
            regression = isinstance(self.terms, PredictionTerms) and self.terms.regression
            self._judgings[key] = Judging.of(
                self.terms.metric, self.party.metric, classes, regression=regression
            )
        return self._judgings[key]

    def check_metrics(self) -> None:
        """Refuse metrics that don't fit the task, or each other."""
        self.judging(self.terms.classes).check_direction(self.terms.metric)
