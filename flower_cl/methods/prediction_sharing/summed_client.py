"""A party's side of a round of prediction sharing in which it sees only sums.

A round takes two sums. ``SumWeights`` gathers each party's weight for each class. Knowing their
total, each party then adds its weighted predictions in ``SumVotes``. summed.py has the arithmetic.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from flower_cl.core.arrays import Floats
from flower_cl.errors import SetupError
from flower_cl.exchange.client import Exchange
from flower_cl.methods.prediction_sharing import summed
from flower_cl.methods.prediction_sharing.aggregation import Aggregator
from flower_cl.methods.prediction_sharing.heard import (
    Heard,
    SenderPredictions,
    build_heard,
    column_of,
)
from flower_cl.methods.prediction_sharing.local import PredictionModel
from flower_cl.methods.prediction_sharing.messages import SumVotes, SumWeights, read_predictions
from flower_cl.methods.prediction_sharing.receiving import aggregator_of
from flower_cl.methods.prediction_sharing.summed import Layout, Weighting
from flower_cl.methods.prediction_sharing.training import BlockTargets
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import MaskedShare, Predictions, Refusal
from flower_cl.protocol.requests import Request
from flower_cl.storage.state import Saved
from flower_cl.tasks.columns import ByColumn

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
        self._layout = Layout.of(local.config.kind)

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
            targets = self._targets(request.total, exchange)
        passed = self._local.train(targets)
        predictions, test = self._local.predict(request.ahead, test=request.test)
        state.scores.append({"validation": predictions.score, "test": test})
        state.own = exchange.gate.as_received(predictions)
        if request.ahead[0] == request.ahead[1]:
            state.awaited = "nothing"
            return MaskedShare()
        state.block = request.ahead
        state.awaited = "votes"
        weights = np.zeros((self._layout.parts, Weighting.length(self._layout.width)), np.int64)
        for place, own in self._own_parts().items():
            weights[place] = Weighting.of(own, self._aggregator).flat()
        return MaskedShare(share=exchange.add(weights.ravel()), passed=passed)

    def _add_votes(self, request: SumVotes, exchange: Exchange) -> MaskedShare:
        layout = self._layout
        total = exchange.read_sum(request.total, layout.weights)
        everyone = layout.split(total)
        if self.state.own.source == "peers" and not any(x.weights.any() for x in everyone):
            raise SetupError(
                "No party adds to the sum, so there is nothing to learn. One adds only if it has "
                "labels or a trained model, and doesn't predict a quantile."
            )
        votes = np.zeros((self._rows, layout.parts, layout.width), np.int64)
        own_shares = [0.0] * layout.parts
        for place, own in self._own_parts().items():
            weights = Weighting.of(own, self._aggregator).weights
            votes[:, place] = summed.weighted_share(own, weights, everyone[place], self._aggregator)
            own_weight = weights.sum(dtype=float)
            all_weight = max(everyone[place].weights.sum(dtype=float), own_weight, 1)
            own_shares[place] = float(own_weight / all_weight)
        ratings = self._local.receiver.state
        ratings.own_share = float(np.mean(own_shares))
        ratings.own_shares = own_shares if layout.parts > 1 else None
        self.state.weights = total.tolist()
        self.state.awaited = "weights"
        return MaskedShare(share=exchange.add(votes.ravel()))

    def _targets(self, total: Any, exchange: Exchange) -> BlockTargets:
        """Make pseudo-labels of the sum. It is of means, so a quantile's column takes none."""
        kind, layout, own = self._config.kind, self._layout, self._own()
        votes = exchange.read_sum(total, self._rows * layout.votes)
        votes = votes.reshape(self._rows, layout.parts, layout.width)
        everyone = layout.split(np.array(self.state.weights, np.int64))
        quantiles = self._quantile_columns
        with np.errstate(all="ignore"):
            if isinstance(kind, ByColumn):
                targets = self._relayed(own)
                for place, part in enumerate(everyone):
                    if part.weights.any() and place not in quantiles:
                        single = summed.targets_from(votes[:, place], own, part, self._aggregator)
                        targets[:, place] = kind.from_single(single)
            elif quantiles:
                return BlockTargets([], None)
            else:
                targets = summed.targets_from(votes[:, 0], own, everyone[0], self._aggregator)
            aggregator = aggregator_of(self._local.party, self._config)
            return BlockTargets([self.state.block], self._config.pack_targets(targets, aggregator))

    def _relayed(self, own: Heard) -> Floats:
        """Its predictions of the columns that it knows second-hand, in case no party has them."""
        return np.where(own.class_counts[0] == 0, own.predictions[0], np.float32(np.nan))

    @cached_property
    def _aggregator(self) -> Aggregator:
        """The aggregator of each part of the sums."""
        aggregator = aggregator_of(self._local.party, self._config)
        return aggregator.for_one_column if isinstance(self._config.kind, ByColumn) else aggregator

    @property
    def _rows(self) -> int:
        return len(self._config.schedule.rows(*self.state.block))

    @property
    def _quantile_columns(self) -> set[int]:
        quantiles = self.state.own.quantiles or ()
        return {place for place, level in enumerate(quantiles) if level is not None}

    def _own_parts(self) -> dict[int, Heard]:
        """The parts of the sums to which the party adds its predictions. To the rest it adds zeros.

        What it knows only from its peers would repeat the last sum, and a quantile would move it.
        """
        if self.state.own.source == "peers":
            return {}
        kind, own = self._config.kind, self._own()
        parts: dict[int, Heard | None] = {0: own}
        if isinstance(kind, ByColumn):
            first_hand = np.flatnonzero(own.class_counts[0] != 0).tolist()
            parts = {place: column_of(own, place, kind) for place in first_hand}
        quantiles = self._quantile_columns
        return {place: x for place, x in parts.items() if x and place not in quantiles}

    def _own(self) -> Heard:
        """The party's latest predictions, in the form that an aggregator takes."""
        config = self._config
        name = self._local.party.name
        if self.state.own.source == "peers":  # only its shape is used
            own = SenderPredictions(np.full((self._rows, config.width), np.nan), None, None)
        else:
            own = read_predictions(self.state.own, self._rows, config)
            own = own._replace(score=self._merit(own), quantiles=None)
        made_in = config.rounds_before + len(self.state.scores) - 1
        heard = build_heard(name, made_in, {name: 1.0}, {name: own}, "custom", self._config.kind)
        assert heard is not None
        return heard

    def _merit(self, own: SenderPredictions) -> float | None:
        if own.source != "pretrained" or own.score is not None:
            return self._local.merit(own.score)
        ceiling = self._local.merit(own.ceiling)
        return PRESUMED_MERIT if ceiling is None else min(ceiling, PRESUMED_MERIT)
