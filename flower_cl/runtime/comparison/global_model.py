"""What Flower's strategies need of a kind of model: the parties' side of training it together."""

from dataclasses import dataclass
from typing import Any, Protocol

from flwr.app import ArrayRecord

from flower_cl.data.holdings import Labeled
from flower_cl.learners.inputs import inputs_for
from flower_cl.learners.model import Model
from flower_cl.party import Party


@dataclass(frozen=True)
class Member:
    """A party that has ``train`` rows, with its own ``model``, untrained."""

    party: Party
    model: Model
    train: Labeled

    def inputs(self, model: Model) -> Any:
        """Its train rows as the global ``model`` takes them, so that all encode theirs alike."""
        return inputs_for(model.learner, model.features(self.train.rows))


class GlobalModel(Protocol):
    """One model for all the parties, which travels as arrays.

    Attributes
    ----------
    strategy : the name of Flower's strategy for it.
    rounds : how many of that strategy's rounds it needs.
    """

    strategy: str
    rounds: int

    def initial(self) -> ArrayRecord:
        """The arrays before any training."""

    def train(self, place: int, arrays: ArrayRecord, server_round: int) -> ArrayRecord:
        """Train the global model for one round, on the rows of the member at this place."""

    def model(self, arrays: ArrayRecord) -> Model:
        """The model that these arrays stand for."""
