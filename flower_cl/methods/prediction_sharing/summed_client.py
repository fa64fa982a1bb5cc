"""A party's side of a round of prediction sharing in which it sees only sums.

A round takes two sums. ``SumWeights`` gathers each party's weight for each class. Knowing their
total, each party then adds its weighted predictions in ``SumVotes``. summed.py has the arithmetic.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Whole
from flower_cl.errors import SetupError
from flower_cl.exchange.client import Exchange
from flower_cl.methods.prediction_sharing import summed
from flower_cl.methods.prediction_sharing.aggregation import Aggregator
from flower_cl.methods.prediction_sharing.heard import Heard, SenderPredictions, build_heard
from flower_cl.methods.prediction_sharing.local import PredictionModel
from flower_cl.methods.prediction_sharing.messages import SumVotes, SumWeights, read_predictions
from flower_cl.methods.prediction_sharing.receiving import aggregator_of
from flower_cl.methods.prediction_sharing.summed import Weighting
from flower_cl.methods.prediction_sharing.training import BlockTargets
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import MaskedShare, Predictions, Refusal
from flower_cl.protocol.requests import Request
from flower_cl.storage.state import Saved

PRESUMED_MERIT = 0.9
"""The score of a pretrained model with no honest one. A sum hides the others' best score."""


@dataclass
class SumsState(Saved):
    """How far the sums have come.

    Attributes
    ----------
    awaited : which sum must come next.
    block : the steps that the party last predicted.
    own : those predictions, as a receiver would have got them.
    weights : everyone's weights for them, summed.
    scores : the party's own, round by round. They never leave it.
    """

    file = "sums.json"

    awaited: Literal["weights", "votes", "nothing"] = "weights"
    block: list[int] = field(default_factory=list)
    own: Predictions = field(default_factory=Predictions)
    weights: list[int] = field(default_factory=list)
    scores: list[dict[str, Any]] = field(default_factory=list)


class SummedRounds:
    """Answers the two requests of each round for a party's ``local`` model."""

    def __init__(self, local: PredictionModel) -> None:
        self.state = SumsState()
        self._local = local
        self._config = local.config

    def answer(self, request: Request, exchange: Exchange) -> MaskedShare:
        """Add to the sum that is due."""
        if isinstance(request, SumWeights) and self.state.awaited == "weights":
            return self._train_and_add_weights(request, exchange)
        if isinstance(request, SumVotes) and self.state.awaited == "votes":
            return self._add_votes(request, exchange)
        raise Malformed("a request that has no place in summed exchange, or not now")

    def _train_and_add_weights(self, request: SumWeights, exchange: Exchange) -> MaskedShare:
        state = self.state
        targets = BlockTargets([], None)
        if state.block:
            if request.ahead[0] != state.block[1]:
                raise Refusal("rewound", "It was asked for a block that doesn't follow the last.")
            targets = BlockTargets([state.block], self._targets(request.total, exchange))
        passed = self._local.train(targets)
        predictions, test = self._local.predict(request.ahead, test=request.test)
        state.scores.append({"validation": predictions.score, "test": test})
        state.own = exchange.gate.as_received(predictions)
        if request.ahead[0] == request.ahead[1]:
            state.awaited = "nothing"
            return MaskedShare()
        state.block = request.ahead
        state.awaited = "votes"
        weights = Weighting.of(self._own(), self._aggregator).flat()
        return MaskedShare(share=exchange.add(self._zero_if_unlabeled(weights)), passed=passed)

    def _add_votes(self, request: SumVotes, exchange: Exchange) -> MaskedShare:
        width = self._config.width
        total = exchange.read_sum(request.total, Weighting.length(width))
        everyone = Weighting.from_flat(total, width)
        if self.state.own.source == "peers" and not everyone.weights.any():
            raise SetupError(
                "No party has labels or a trained model, so there is nothing to learn."
            )
        own = self._own()
        weights = Weighting.of(own, self._aggregator).weights
        votes = self._zero_if_unlabeled(
            summed.weighted_share(own, weights, everyone, self._aggregator)
        )
        own_weight = weights.sum(dtype=float)
        all_weight = max(everyone.weights.sum(dtype=float), own_weight, 1)
        self._local.receiver.state.own_share = float(own_weight / all_weight)
        self.state.weights = total.tolist()
        self.state.awaited = "weights"
        return MaskedShare(share=exchange.add(votes.ravel()))

    def _targets(self, total: Any, exchange: Exchange) -> NDArray[Any]:
        own = self._own()
        _, rows, width = own.predictions.shape
        votes = exchange.read_sum(total, rows * width).reshape(rows, width)
        everyone = Weighting.from_flat(np.array(self.state.weights, np.int64), width)
        with np.errstate(all="ignore"):
            targets = summed.targets_from(votes, own, everyone, self._aggregator)
            return self._config.pack_targets(targets, self._aggregator)

    @property
    def _aggregator(self) -> Aggregator:
        return aggregator_of(self._local.party, self._config)

    def _own(self) -> Heard:
        """The party's latest predictions, in the form that an aggregator takes."""
        config = self._config
        name = self._local.party.name
        rows = len(config.schedule.rows(*self.state.block))
        if self.state.own.source == "peers":  # only its shape is used
            own = SenderPredictions(np.full((rows, config.width), 1 / config.width), None, None)
        else:
            own = read_predictions(self.state.own, rows, config)
            own = own._replace(score=self._merit(own))
        made_in = config.rounds_before + len(self.state.scores) - 1
        heard = build_heard(name, made_in, {name: 1.0}, {name: own}, "custom", self._config.kind)
        assert heard is not None
        return heard

    def _merit(self, own: SenderPredictions) -> float | None:
        if own.source != "pretrained" or own.score is not None:
            return self._local.merit(own.score)
        ceiling = self._local.merit(own.ceiling)
        return PRESUMED_MERIT if ceiling is None else min(ceiling, PRESUMED_MERIT)

    def _zero_if_unlabeled(self, values: Whole) -> Whole:
        """Replace the share of a party with no labels, which could only repeat the last sum."""
        return np.zeros_like(values) if self.state.own.source == "peers" else values
