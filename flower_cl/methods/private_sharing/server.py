"""The coordinator's side of private sharing: it gathers the votes, and then hands out their sum."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from flwr.app import Message

from flower_cl.embedding.landmarks import MAX_LANDMARKS
from flower_cl.errors import SetupError
from flower_cl.exchange.server import ENVELOPE_BYTES
from flower_cl.methods.private_sharing.messages import (
    NOISE_WORDS,
    PrivateConfig,
    ReserveRequest,
    VoteRequest,
    VoteTotal,
)
from flower_cl.metrics.peers import PeerStatistics
from flower_cl.migrations.checkpoints import upgraded_votes
from flower_cl.protocol.base import Array, Malformed
from flower_cl.protocol.replies import Landmarks
from flower_cl.protocol.requests import Cancel
from flower_cl.server.failures import send
from flower_cl.server.run import Run, RunContext
from flower_cl.storage.files import Files, unnest
from flower_cl.storage.state import Saved

CANCEL_SECONDS = 30
"""How long a run that has already failed waits for its parties to free their budgets."""


@dataclass
class VoteShares(Saved):
    """The coordinator's state: each party's noisy votes, as they arrived."""

    file = "votes.json"

    shares: dict[str, Array] = field(default_factory=dict)


class PrivateRun(Run[PrivateConfig]):
    """A run of private sharing. It has no metrics, since no score leaves a party."""

    def __init__(self, context: RunContext, config: PrivateConfig) -> None:
        _check_graph(context, config)
        reply_bytes = MAX_LANDMARKS * len(config.classes) * np.int64().itemsize + ENVELOPE_BYTES
        super().__init__(context, config, rounds=1, reply_bytes=reply_bytes)
        self.history.rows = config.rows
        self._pool = next(iter(context.profiles.values())).fingerprint
        if self.journal.about.get("ballot", {}).get("pool", self._pool) != self._pool:
            raise SetupError(
                "The parties have another pool than when they were asked to vote, and their votes "
                "are about that one. Put it back, or start a new run in another folder."
            )
        self.state = VoteShares()
        if context.saved:
            self.state = VoteShares.restore(upgraded_votes(unnest("method", context.saved)))

    def configure_train(self, server_round: int) -> list[Message]:
        """Ask each party for its votes or, in round 1, send it their sum."""
        if server_round > 0:
            return self.messenger.address(self._totals(), last=True)
        landmarks = self._reserve()
        # A run that starts again must ask the same question, or its parties would pay again.
        question = {"landmarks": landmarks, "rows": self.config.rows, "pool": self._pool}
        question = self.journal.about.get("ballot", question)
        self.journal.commit(ballot=question)
        request = VoteRequest(landmarks=question["landmarks"])
        return self.messenger.address(dict.fromkeys(self.names, request))

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> None:
        """Keep the votes of round 0, to be summed in round 1."""
        answers = self.messenger.read(replies)
        if server_round == 0:
            self.state.shares = {name: votes.share for name, votes in answers.items()}
        self.notes = {name: {"steps": server_round} for name in answers}

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, ReserveRequest) and name == request.scout:
            if not (reply.positions and max(reply.positions) < self.config.rows):
                raise Malformed("no usable landmarks")
        elif isinstance(request, VoteRequest):
            words = len(request.landmarks) * len(self.config.classes) + NOISE_WORDS
            self.router.check_share(reply.share, words)

    def dump(self) -> Files:
        return self.state.dump()

    def findings(self) -> dict[str, Any]:
        config = self.config
        facts = {"classes": config.classes, "epsilon": config.epsilon, "delta": config.delta}
        return facts | PeerStatistics().findings()  # nobody receives a single party's predictions

    def _reserve(self) -> list[int]:
        """Have every party reserve the run's cost before any pays it. Returns the landmarks."""
        first = self.parties[0]
        self.journal.commit()
        try:
            chosen: Landmarks = self.messenger.ask_everyone(ReserveRequest(scout=first))[first]
        except BaseException:
            if "ballot" not in self.journal.about:
                self._cancel()
            raise
        return chosen.positions

    def _cancel(self) -> None:
        """Tell the parties to free what they have reserved."""
        with suppress(Exception):  # the failure that led here is the one to report
            messages = self.messenger.address(dict.fromkeys(self.parties, Cancel()))
            list(send(self.messenger.nodes.grid, messages, CANCEL_SECONDS))

    def _totals(self) -> dict[str, VoteTotal]:
        """Add up each party's senders' shares. In summed exchange those are all the parties'."""
        shares = self.state.shares
        graph = self.peers.at(0)

        @cache
        def total_of(senders: frozenset[str]) -> VoteTotal:
            return VoteTotal(total=self.router.total(shares[name] for name in senders))

        return {name: total_of(frozenset(graph[name].keys() & shares.keys())) for name in shares}


def _check_graph(context: RunContext, config: PrivateConfig) -> None:
    count = len(context.nodes.names)
    graph = context.peers.at(0).values()
    if count < 2:
        raise SetupError("Private sharing needs at least two parties.")
    if any(weight != 1 for edges in graph for weight in edges.values()):
        raise SetupError("In private sharing every row has one vote, so the graph has no weights.")
    if not config.is_summed:
        return
    remedy = 'Leave it out, or use exchange = "open", in which each party adds all the noise.'
    if context.tolerance.quorum < count:
        raise SetupError(f"A sum needs every party's noise, so it can't have a quorum. {remedy}")
    if any(len(edges) < count for edges in graph):
        raise SetupError(f"All parties receive one sum, so it can't follow a graph. {remedy}")
