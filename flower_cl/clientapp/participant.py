"""What the two families' parties have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from flower_cl.base.arrays import Floats
from flower_cl.base.seeds import derive_seed
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import Label
from flower_cl.errors import SetupError
from flower_cl.learners.base import Task
from flower_cl.methods.metrics import UserMetric, measure
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import Body, Code, Outcome, Request, Terms
from flower_cl.storage.files import Files

T = TypeVar("T", bound=Terms)


class Refusal(SetupError):
    """A failure with a code for the coordinator. Its text stays with the party."""

    def __init__(self, code: Code, text: str, count: int | None = None, party: str = "") -> None:
        super().__init__(text)
        self.code, self.count, self.party = code, count, party


class Participant(ABC, Generic[T]):
    """A party's side of one run. It starts with ``begin``, or carries on with ``restore``."""

    def __init__(self, party: Party, terms: T) -> None:
        self.party, self.terms, self.held = party, terms, holdings_of(party)
        if terms.metric == "custom" and party.metric is None:
            raise SetupError('The metric is "custom", but this party has no metric of its own.')

    @abstractmethod
    def begin(self) -> None:
        """Build the models and try them on a few rows, without training."""

    @abstractmethod
    def answer(self, request: Request) -> Body: ...

    @abstractmethod
    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        """The final scores, and the archives that the party keeps, by name."""

    @abstractmethod
    def dump(self) -> Files: ...

    @abstractmethod
    def restore(self, files: Files) -> None: ...

    def task(self, classes: Sequence[Label], purpose: str) -> Task:
        return Task(tuple(classes), derive_seed(self.terms.seed, self.party.name, purpose))

    def score(
        self, truth: Labeled, outputs: Floats, classes: Sequence[Label], *, own_metric: bool = False
    ) -> float | None:
        mine = own_metric or self.terms.metric == "custom"
        metric: str | UserMetric = (mine and self.party.metric) or self.terms.metric
        return measure(metric, truth.labels, outputs, classes)
