"""The coordinator's side of prediction sharing. It trains nothing, and only passes messages on.

In each round ``configure_train`` gives every party what its peers sent in the last one, and
``aggregate_train`` keeps the replies. ``RelayedRun`` carries each party's predictions along the
graph's edges, in sealed or open exchange. ``SummedRun`` adds up the parties' masked shares.
"""

import math
import secrets
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

import numpy as np
from flwr.app import Message, MetricRecord

from flower_cl.core.arrays import Ints
from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.core.memory import Need, collect_needs, shortage
from flower_cl.core.seeds import derive_seed
from flower_cl.errors import SetupError
from flower_cl.exchange.server import ENVELOPE_BYTES, deliveries_to, log_dropped, receivers_of
from flower_cl.methods.prediction_sharing.aggregation import Aggregator
from flower_cl.methods.prediction_sharing.heard import Rule, SenderPredictions, build_heard
from flower_cl.methods.prediction_sharing.messages import (
    Incoming,
    Outgoing,
    PredictionConfig,
    PredictRequest,
    ResendRequest,
    SumVotes,
    SumWeights,
    TargetsRequest,
    TrainRequest,
    read_predictions,
)
from flower_cl.methods.prediction_sharing.summed import Layout, obstacle
from flower_cl.methods.synthetic_pool.server import Survey, wants_synthetic
from flower_cl.metrics.peers import PeerStatistics
from flower_cl.migrations.checkpoints import upgraded_predictions
from flower_cl.protocol.base import Array, Malformed
from flower_cl.protocol.packing import check_scores
from flower_cl.protocol.replies import MaskedShare, Predictions, Sent
from flower_cl.protocol.requests import Delivery, Request
from flower_cl.server.run import Run, RunContext, mean_metrics
from flower_cl.storage.files import Files, unnest
from flower_cl.storage.state import Saved

CURVE_POINTS = 20
FEWEST_TO_TRAIN = 2
"""The smallest sample of parties, as in Flower's strategies."""
COPIES_IN_TRANSIT = 3
"""Copies beside the unpacked predictions: as they came, as they go on, and the next ones."""
SHARE_OF_FLOAT32 = {"float32": 1, "float16": 0.5, "8-bit": 0.25, "labels": 0}
KEY_BYTES = 600
"""A receiver's name and wrapped key, at their longest."""
COUNTS_BYTES = 2**14
"""What an envelope holds beside its predictions, for the most classes."""

SpanGraph: TypeAlias = tuple[list[int], dict[str, dict[str, float]]]
"""A span of steps, and each party's senders during it with the weights of their edges."""


@dataclass(frozen=True)
class RoundPlan:
    """The strategy's settings that only the coordinator needs."""

    block: int
    test_every: int | None
    fraction_train: float


@dataclass
class PredictionState(Saved):
    """What the coordinator carries from one round to the next.

    Attributes
    ----------
    rounds : the run's length, if it is to stop early.
    sent : each party's latest reply, with an envelope for each span of the block ahead.
    unreached : the parties that had not joined when those were asked for. They are sealed without
        them, and so that the numbers are the same, open ones don't reach them either.
    total : in summed exchange, the total of the latest shares.
    sampled : with ``fraction_train``, how many rounds each party has been asked to take.
    quantiles : where the coordinator applies a user's rule, those that the parties have stated.
    """

    file = "predictions.json"

    rounds: int | None = None
    sent: dict[str, Sent] = field(default_factory=dict)
    unreached: list[str] = field(default_factory=list)
    total: Array | None = None
    sampled: dict[str, int] = field(default_factory=dict)
    quantiles: dict[str, list[float | None]] = field(default_factory=dict)
    peers: PeerStatistics = field(default_factory=PeerStatistics)


class PredictionRun(Run[PredictionConfig]):
    """A run of prediction sharing, in which each round trains on one block of steps."""

    def __init__(self, context: RunContext, config: PredictionConfig, plan: RoundPlan) -> None:
        self._block = block = plan.block
        self._fraction_train = plan.fraction_train
        rounds = math.ceil(config.steps / block)
        context.peers.check(config.steps)
        reply_bytes, request_bytes = self._message_sizes(context, config)
        if max(reply_bytes, request_bytes) > MAX_MESSAGE_BYTES:
            raise SetupError(
                f"A block's predictions pass {MAX_MESSAGE_BYTES:,} bytes. Lower block."
            )
        self._survey = None
        if wants_synthetic(context.profiles) and not context.saved:
            config = config.model_copy(update={"nonce": secrets.token_hex(16)})
            self._survey = Survey(context, config)
        super().__init__(context, config, rounds, reply_bytes)
        self.history.rows = config.rows
        self._test_every = plan.test_every or math.ceil(rounds / CURVE_POINTS) or 1
        self.state = PredictionState()
        if context.saved:
            saved = upgraded_predictions(unnest("method", context.saved), self._rows_by_span)
            self.state = PredictionState.restore(saved)
            self.rounds = rounds if self.state.rounds is None else self.state.rounds

    def configure_train(self, server_round: int) -> list[Message]:
        """Ask each party to train on the last block, and to predict the next.

        Round 0 has no last block, so the parties train alone. The last round has no next one.
        """
        is_last = server_round == self.rounds
        test = is_last or server_round % self._test_every == 0
        requests = self._requests(self.block(server_round - 1), self.block(server_round), test=test)
        resting = self._not_sampled(server_round)
        asked = {name: request for name, request in requests.items() if name not in resting}
        return self.messenger.address(asked, last=is_last)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        """Keep the replies for the next round. The metrics are the parties' means."""
        answers = self.messenger.read(replies)
        passed = {name for name, reply in answers.items() if reply.passed}
        if self.config.stops_early and passed.issuperset(self.parties):
            # No party had anything new to learn, so the next round is the last.
            self.rounds = self.state.rounds = min(self.rounds, server_round + 1)
            self.journal.note(rounds=self.rounds)
        self.notes = {name: {"steps": self.block(server_round)[0]} for name in answers}
        self._keep_replies(server_round, answers)
        return mean_metrics(self.notes.values(), "steps", "validation", "test")

    def block(self, number: int) -> list[int]:
        """The first step of a block, and the first after it. Outside the run, it is empty."""
        first = min(max(number * self._block, 0), self.config.steps)
        last = min(max((number + 1) * self._block, 0), self.config.steps)
        return [first, last if number < self.rounds else first]

    def agree(self) -> None:
        """Agree on the config, after drawing any synthetic pool, on which the models are built."""
        if self._survey is not None:
            self._survey.run()
            self.messenger.bytes_sent.update(self._survey.messenger.bytes_sent)
            self.messenger.bytes_received.update(self._survey.messenger.bytes_received)
        with collect_needs() as needs:
            super().agree()
        self._check_memory(needs)

    def dump(self) -> Files:
        return self.state.dump()

    def findings(self) -> dict[str, Any]:
        """The classes and, where the coordinator can tell, the peers' weights and agreement."""
        return {"classes": self.config.classes} | self.state.peers.findings()

    @abstractmethod
    def _requests(
        self, behind: list[int], ahead: list[int], *, test: bool
    ) -> Mapping[str, Request]:
        """Each party's request to train on the steps ``behind`` and predict those ``ahead``."""

    @abstractmethod
    def _keep_replies(self, server_round: int, answers: dict[str, Any]) -> None:
        """Keep the replies' contents, for the next round's requests to pass on."""

    @abstractmethod
    def _message_sizes(self, context: RunContext, config: PredictionConfig) -> tuple[int, int]:
        """The bytes past which a reply counts as none, and the most that a request takes."""

    def _not_sampled(self, server_round: int) -> set[str]:
        """Sample ``fraction_train`` of the connected parties, and return the others.

        Those who have had the fewest rounds come first, so that in a short run none is passed over.
        """
        if self._fraction_train == 1:
            return set()
        sampled = self.state.sampled

        def turn(name: str) -> tuple[int, int]:
            return sampled.get(name, 0), derive_seed(self.config.seed, "sample", server_round, name)

        order = sorted(self.present(), key=turn)
        count = max(int(len(order) * self._fraction_train), FEWEST_TO_TRAIN)
        sampled |= {name: sampled.get(name, 0) + 1 for name in order[:count]}
        return set(order[count:])

    def _spans(self, block: list[int]) -> list[SpanGraph]:
        """The block, cut where the graph changes."""
        if block[0] == block[1]:
            return []
        return [([first, last], graph) for first, last, graph in self.peers.spans(*block)]

    def _rows_by_span(self) -> list[Ints]:
        ahead = self.block(self.history.round)
        return [self.config.schedule.places(span, ahead) for span, _ in self._spans(ahead)]

    def _check_memory(self, parties_here: list[Need]) -> None:
        config = self.config
        held = len(self.names) * _block_bytes(config, min(self._block, config.steps))
        in_transit = COPIES_IN_TRANSIT * held * SHARE_OF_FLOAT32[config.precision]
        lacking = shortage(Need(round(held + in_transit), passing=0), *parties_here)
        if lacking:
            raise SetupError(
                f"The run of {len(self.names):,} parties needs {lacking}. Lower block or "
                'refit_rows, or use fewer parties, smaller models, or precision = "8-bit".'
            )


class RelayedRun(PredictionRun):
    """Carries each party's envelopes along the graph's edges.

    ``own_rule`` is the user's own rule with its aggregator, which the coordinator applies in open
    exchange since the parties don't have it.
    """

    def __init__(
        self,
        context: RunContext,
        config: PredictionConfig,
        plan: RoundPlan,
        own_rule: tuple[Aggregator, Rule] | None = None,
    ) -> None:
        super().__init__(context, config, plan)
        self._own_rule = own_rule

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if not isinstance(request, PredictRequest):
            return
        config = self.config
        check_scores(config.metric, reply.score, validation=True)
        check_scores(config.metric, reply.test)
        receivers = [outgoing.receivers for outgoing in request.outgoing]
        readable = self.router.check_envelopes(reply, receivers, _block_bytes(config, self._block))
        for payload, outgoing in zip(readable, request.outgoing, strict=False):
            if not isinstance(payload, Predictions):
                raise Malformed("the wrong kind of envelope")
            self._read(payload, outgoing.span)

    def resend_sealed(self) -> None:
        last_round = self.history.round
        ahead = self.block(last_round)
        requests = self._train_requests([ahead[0], ahead[0]], ahead, test=False)
        again = {name: ResendRequest(**dict(request)) for name, request in requests.items()}
        messages = self.messenger.address(again, last=not self.goes_on_after(last_round))
        self.state.sent = self.messenger.read(self.messenger.deliver(messages))

    def _requests(
        self, behind: list[int], ahead: list[int], *, test: bool
    ) -> Mapping[str, Request]:
        requests = self._train_requests(behind, ahead, test=test)
        if self._own_rule is None:
            return requests
        return {name: self._with_targets(name, x, *self._own_rule) for name, x in requests.items()}

    def _train_requests(
        self, behind: list[int], ahead: list[int], *, test: bool
    ) -> dict[str, TrainRequest]:
        """Give each party its senders' envelopes for ``behind`` and its receivers for ``ahead``."""
        past = [
            (span, graph, self._sent_for(place))
            for place, (span, graph) in enumerate(self._spans(behind))
        ]
        parties = self.parties
        coming = [(span, receivers_of(graph, parties)) for span, graph in self._spans(ahead)]
        unreached = set(self.state.unreached)
        self.state.unreached = sorted(set(self.names).difference(parties))
        requests = {}
        for name in self.names:
            incoming = [
                Incoming(
                    span=span,
                    edges=graph[name],
                    deliveries=deliveries_to(name, (sent[x] for x in graph[name] if x in sent)),
                )
                for span, graph, sent in past
                if name not in unreached
            ]
            requests[name] = TrainRequest(
                incoming=incoming,
                made_in=self.config.rounds_before + max(self.history.round, 0),
                ahead=ahead,
                outgoing=[Outgoing(span=span, receivers=x.get(name, [])) for span, x in coming],
                test=test,
            )
        return requests

    def _sent_for(self, place: int) -> dict[str, Delivery]:
        """Each party's envelope for one span of the last block."""
        sequence = self.messenger.progress.sequence
        return {
            name: Delivery(sender=name, sequence=sequence, envelope=reply.envelopes[place])
            for name, reply in self.state.sent.items()
        }

    def _keep_replies(self, server_round: int, answers: dict[str, Sent]) -> None:
        self.state.sent = answers
        log_dropped(answers)
        for name, reply in answers.items():
            self.notes[name] |= {"validation": reply.score, "test": reply.test}
            for payload in self.router.read(reply) if self._own_rule else ():
                if isinstance(payload, Predictions) and payload.quantiles:
                    self.state.quantiles[name] = payload.quantiles
        if not self.config.kind.has_probabilities:
            return
        spans = [span for span, _ in self._spans(self.block(server_round))]
        readable = {}
        for name, reply in answers.items():
            parts = map(self._read, self.router.read(reply), spans)
            if predictions := [part.predictions for part in parts if part]:
                readable[name] = np.concatenate(predictions)
        self.state.peers.compare(readable)

    def _with_targets(
        self, name: str, request: TrainRequest, aggregator: Aggregator, rule: Rule
    ) -> TargetsRequest:
        """The request with pseudo-labels by the user's rule, in place of the predictions."""
        spans = []
        heard = []
        about = (self.config.metric, self.config.kind, self.state.quantiles.get(name))
        for part in request.incoming:
            payloads = {x.sender: cast(Any, x.envelope).payload for x in part.deliveries}
            read = {sender: self._read(payload, part.span) for sender, payload in payloads.items()}
            by_sender = {sender: x for sender, x in read.items() if x}
            if in_span := build_heard(name, request.made_in, part.edges, by_sender, *about):
                spans.append(part.span)
                heard.append(in_span)
        packed = None
        if heard:
            targets, parts = aggregator.aggregate(heard, rule)
            packed = self.config.pack_targets(targets, aggregator)
            for consensus in parts:
                self.state.peers.add(name, consensus.weights)
        asked = {field: getattr(request, field) for field in PredictRequest.model_fields}
        return TargetsRequest(spans=spans, targets=packed, **asked)

    def _read(self, payload: Predictions, span: list[int]) -> SenderPredictions | None:
        if payload.is_untrained:
            return None
        return read_predictions(payload, len(self.config.schedule.rows(*span)), self.config)

    def _message_sizes(self, context: RunContext, config: PredictionConfig) -> tuple[int, int]:
        spans = context.peers.most_spans(self._block)
        predictions = min(self._block * config.batch_size, spans * config.rows) * config.width * 4
        around = spans * (len(config.parties) * KEY_BYTES + COUNTS_BYTES) + ENVELOPE_BYTES
        most_senders = max(map(len, context.peers.at(0).values())) if config.aggregator else 1
        return predictions + around, predictions * most_senders


class SummedRun(PredictionRun):
    """Adds up the parties' masked shares, and can read neither them nor their sum."""

    def __init__(self, context: RunContext, config: PredictionConfig, plan: RoundPlan) -> None:
        assert config.aggregator is not None
        reason = obstacle(config.aggregator) or _obstacle_among_parties(context, config.steps)
        if reason:
            raise SetupError(f'exchange = "summed" can\'t be used: {reason}, or use "sealed".')
        super().__init__(context, config, plan)
        self._rows_ahead = 0

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, SumWeights) and self._rows_ahead:
            self.router.check_share(reply.share, Layout.of(self.config.kind).weights)
        if isinstance(request, SumVotes):
            self.router.check_share(
                reply.share, self._rows_ahead * Layout.of(self.config.kind).votes
            )

    def _requests(
        self, behind: list[int], ahead: list[int], *, test: bool
    ) -> Mapping[str, Request]:
        self._rows_ahead = len(self.config.schedule.rows(*ahead))
        return dict.fromkeys(self.names, SumWeights(total=self.state.total, ahead=ahead, test=test))

    def _keep_replies(self, server_round: int, answers: dict[str, MaskedShare]) -> None:
        """Sum the parties' weights, and with that total ask for their weighted predictions."""
        self.state.total = None
        if self._rows_ahead:
            weights = self.router.total(x.share for x in answers.values())
            votes = self.messenger.ask_everyone(SumVotes(total=weights))
            self.state.total = self.router.total(x.share for x in votes.values())

    def _message_sizes(self, context: RunContext, config: PredictionConfig) -> tuple[int, int]:
        layout = Layout.of(config.kind)
        votes = 2 * _block_bytes(config, self._block) * layout.votes // config.width
        size = max(votes, 8 * layout.weights) + ENVELOPE_BYTES
        return size, size


def _obstacle_among_parties(context: RunContext, steps: int) -> str | None:
    count = len(context.nodes.names)
    if count < PredictionConfig.fewest_to_sum:
        return "of two parties, each could work out the other's predictions. Add a third"
    if context.tolerance.quorum < count:
        return "a sum without one party would give that party's predictions away. Leave quorum out"
    for _, _, graph in context.peers.spans(0, steps):
        if any(list(edges.values()) != [1] * count for edges in graph.values()):
            return (
                "all receive one sum, so the graph must be complete and unweighted. Leave graph out"
            )
    return None


def _block_bytes(config: PredictionConfig, steps: int) -> int:
    """The most that float32 predictions for so many steps take."""
    return min(steps * config.batch_size, config.rows) * config.width * 4
