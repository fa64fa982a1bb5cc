"""The coordinator's side of joint scoring: it relays each party's level 1, once."""

import secrets
from collections.abc import Iterable
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from flower_cl.errors import SetupError, listing
from flower_cl.exchange.server import deliveries_to, exchange_fields, receivers_of
from flower_cl.methods import ExchangeName
from flower_cl.methods.joint_scoring.messages import (
    METHOD,
    LevelOneRequest,
    ScoreRequest,
    ScoringConfig,
)
from flower_cl.methods.label_sharing.messages import BYTES_PER_CLASS, check_level_one
from flower_cl.protocol.proposal import Proposal
from flower_cl.protocol.requests import Delivery, Hello
from flower_cl.server.id_matching import IdMatching
from flower_cl.server.matching import check_id_columns
from flower_cl.server.messenger import Messenger
from flower_cl.server.nodes import FaultTolerance, Nodes
from flower_cl.storage.run_folder import RunFolder


class ScoringRun:
    """One scoring of a batch. It has no folder and no checkpoint: one that breaks is run again."""

    def __init__(
        self,
        grid: Grid,
        trained: RunFolder,
        exchange: ExchangeName,
        deadline: float,
        wait: float,
        approval_wait: float,
    ) -> None:
        self._senders: dict[str, list[str]] = trained.summary["hears"]
        names = list(self._senders)
        proposal = Proposal(parties=sorted(names), nonce=secrets.token_hex(16))
        hello = Hello(method=METHOD, exchange=exchange, proposal=proposal)
        nodes = Nodes(grid, names, trained.id, hello)
        tolerance = FaultTolerance(len(names), deadline, wait, approval_wait)
        nodes.meet(tolerance)

        matching = IdMatching(nodes, tolerance)
        matching.agree_key()
        nodes.take_profiles(matching.hello, matching.ask_profiles())

        first = nodes.profiles[names[0]]
        odd = [name for name in names if nodes.profiles[name].fingerprint != first.fingerprint]
        if odd:
            raise SetupError(
                f"The batch of {listing(odd)} has other ids than that of {names[0]!r}."
            )
        check_id_columns(nodes.profiles)
        self.rows = first.rows
        self._config = ScoringConfig(**exchange_fields(exchange, names))
        self.messenger = Messenger(nodes, tolerance, self._config, self._check, stage=METHOD)
        self._classes = len(trained.summary["classes"])
        self._sent: dict[str, Delivery] = {}

    def ask_for_level_one(self) -> list[Message]:
        """Open the exchange, and address the requests for each party's level 1."""
        self.messenger.handshake(self._config)
        receivers = receivers_of(self._senders, list(self._senders))
        return self.messenger.address(
            {x: LevelOneRequest(receivers=receivers[x]) for x in receivers}
        )

    def take_level_one(self, replies: Iterable[Message]) -> None:
        """Keep the envelopes, to pass them on."""
        sequence = self.messenger.progress.sequence
        for name, reply in self.messenger.read(replies).items():
            self._sent[name] = Delivery(sender=name, sequence=sequence, envelope=reply.envelopes[0])

    def ask_to_score(self) -> list[Message]:
        """Give each party the level 1 of those who were its senders when the trained run ended."""
        requests = {}
        for name, senders in self._senders.items():
            others = (self._sent[sender] for sender in senders if sender != name)
            requests[name] = ScoreRequest(deliveries=deliveries_to(name, others))
        return self.messenger.address(requests)

    def _check(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, LevelOneRequest):
            largest = self.rows * self._classes * BYTES_PER_CLASS
            router = self.messenger.router
            for payload in router.check_envelopes(reply, [request.receivers], largest):
                check_level_one(name, payload, self.rows, classes=None)
