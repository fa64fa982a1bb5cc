"""Parties teach each other by one exchange of noisy votes, under differential privacy."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from logging import INFO
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common.logger import log
from flwr.serverapp import Grid

from flower_cl.core.settings import Delta, Epsilon
from flower_cl.data.labels import agree_on_classes
from flower_cl.data.landmarks import MAX_LANDMARKS
from flower_cl.errors import SetupError
from flower_cl.exchange.masking import WORD
from flower_cl.exchange.server import ENVELOPE_BYTES, add_shares, check_parcels, check_share
from flower_cl.methods.private_sharing.messages import (
    MAX_POOL_ROWS,
    NOISE_WORDS,
    Ballot,
    Cancel,
    Landmarks,
    Outturn,
    PrivateTerms,
    Scouting,
    Votes,
)
from flower_cl.metrics.peers import PeerStatistics
from flower_cl.protocol.messages import Exchange, Hello, Profile
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import Introductions, RunKey
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.server.failures import send
from flower_cl.server.journal import Journal
from flower_cl.server.matching import check_same_pool, common_rows
from flower_cl.server.run import Opening, Run, introduce_group
from flower_cl.server.strategy import Collaboration, current
from flower_cl.storage.files import Files, from_json, nest, state_folder, to_json, unnest

CANCEL_SECONDS = 30
"""How long a run that has already failed waits for its parties to free their budgets."""


class PrivateRun(Run[PrivateTerms]):
    """``votes`` has each party's reply to the ballot."""

    def __init__(self, opening: Opening, terms: PrivateTerms) -> None:
        _check_hearing(opening, terms)
        reply_bytes = MAX_LANDMARKS * len(terms.classes) * WORD.itemsize + ENVELOPE_BYTES
        super().__init__(opening, terms, rounds=1, reply_bytes=reply_bytes)
        self.history.rows = terms.rows
        self._pool = next(iter(opening.profiles.values())).fingerprint
        if self.journal.about.get("ballot", {}).get("pool", self._pool) != self._pool:
            raise SetupError(
                "The parties have another pool than when they were asked to vote, and their votes "
                "are about that one. Put it back, or start a new run in another folder."
            )
        self.votes: dict[str, Votes] = {}
        if opening.saved:
            files = unnest("method", opening.saved)
            for place, name in enumerate(from_json(files["voters.json"])["names"]):
                self.votes[name] = restore_body(unnest(str(place), files))

    def introduce(self, keys: dict[str, RunKey]) -> None:
        introduce_group(self, keys)

    def address(self, server_round: int) -> list[Message]:
        """The round's requests."""
        if server_round > 0:
            return self.exchanges.address(self._outturns(), last=True)
        landmarks = self._reserve()
        # A run that starts again must ask the same question, or its parties would pay again.
        ballot = {"landmarks": landmarks, "rows": self.terms.rows, "pool": self._pool}
        ballot = self.journal.about.get("ballot", ballot)
        self.journal.commit(ballot=ballot)
        request = Ballot(landmarks=ballot["landmarks"])
        return self.exchanges.address(dict.fromkeys(self.names, request))

    def take(self, server_round: int, replies: Iterable[Message]) -> None:
        """Keep the votes for the next round."""
        answered = self.exchanges.read(replies)
        if server_round == 0:
            self.votes = answered
        self.notes = {name: {"steps": server_round} for name in answered}

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, Introductions) and name == self.terms.parties[0]:
            check_parcels(reply, [self.terms.parties], largest=0)
        if isinstance(reply, Landmarks) and name == request.scout:
            if not (reply.positions and max(reply.positions) < self.terms.rows):
                raise Malformed("no usable landmarks")
        elif isinstance(reply, Votes):
            self._check_votes(reply, len(request.landmarks) * len(self.terms.classes) + NOISE_WORDS)

    def dump(self) -> Files:
        files = {"voters.json": to_json({"names": list(self.votes)})}
        for place, votes in enumerate(self.votes.values()):
            files |= nest(str(place), dump_body(votes))
        return files

    def findings(self) -> dict[str, Any]:
        terms = self.terms
        guarantee = {"epsilon": terms.epsilon, "delta": terms.delta}
        facts = {"family": "prediction-sharing", "classes": terms.classes}
        return facts | guarantee | PeerStatistics().findings()  # nobody hears a single voice

    def _reserve(self) -> list[int]:
        """Have every party reserve the run's cost before any pays it. Returns the landmarks."""
        scout = self.parties[0]
        self.journal.commit()
        try:
            landmarks: list[int] = self.ask_everyone(Scouting(scout=scout))[scout].positions
        except BaseException:
            if "ballot" not in self.journal.about:
                self._cancel()
            raise
        return landmarks

    def _cancel(self) -> None:
        with suppress(Exception):  # the failure that led here is the one to report
            messages = self.exchanges.address(dict.fromkeys(self.parties, Cancel()))
            list(send(self.exchanges.nodes.grid, messages, CANCEL_SECONDS))

    def _check_votes(self, votes: Votes, words: int) -> None:
        if self.terms.exchange == "summed":
            check_share(votes.share, words)
        elif votes.share.dtype != np.int64 or votes.share.shape != (words,):
            raise Malformed("votes of the wrong shape")

    def _outturns(self) -> dict[str, Outturn]:
        if self.terms.exchange == "summed":
            return dict.fromkeys(self.votes, Outturn(total=add_shares(self.votes.values())))
        graph = self.peers.at(0)
        outturns = {}
        for name, own in self.votes.items():
            heard = (graph[name].keys() & self.votes.keys()) - {name}
            total = sum((self.votes[other].share for other in heard), np.zeros_like(own.share))
            outturns[name] = Outturn(total=total)
        return outturns


def _check_hearing(opening: Opening, terms: PrivateTerms) -> None:
    count = len(opening.nodes.names)
    graph = opening.peers.at(0).values()
    if count < 2:
        raise SetupError("Private sharing needs at least two parties.")
    if any(weight != 1 for heard in graph for weight in heard.values()):
        raise SetupError("In private sharing every row has one vote, so the graph has no weights.")
    if terms.exchange != "summed":
        return
    remedy = 'Leave it out, or use exchange = "open", in which each party adds all the noise.'
    if opening.patience.quorum < count:
        raise SetupError(f"A sum needs every party's noise, so it can't have a quorum. {remedy}")
    if any(len(heard) < count for heard in graph):
        raise SetupError(f"All parties hear one sum, so it can't follow a graph. {remedy}")


@dataclass(kw_only=True, eq=False)
class PrivateSharing(Collaboration):
    """Each party's rows get (epsilon, delta) differential privacy. See docs/private-sharing.md.

    A party's labeled rows vote for their classes at landmarks in the pool. The votes leave once,
    with noise, and each party trains a model of any kind on their sum. No model ever speaks.

    Parameters
    ----------
    epsilon, delta : the guarantee for one row, in this run. A smaller epsilon is more noise.
    classes : all of them. No party tells its own, and a row of any other class is left out.
    exchange : with "summed" the parties share out the noise. With "open" each adds all of it.

    For the others, see ``Collaboration``.
    """

    epsilon: Epsilon = 3.0
    delta: Delta = 1e-5
    exchange: Exchange = "summed"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.exchange == "sealed":
            raise SetupError('Private sharing\'s exchange is "summed" or "open", not "sealed".')
        if self.start_from is not None:
            raise SetupError(
                "Private sharing has no start_from. A party can bring its earlier model instead."
            )
        if self.precision != "float32":
            raise SetupError("Private sharing sends whole numbers, and has no other precision.")

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask each party for its votes or, in round 1, send it their sum."""
        return current(PrivateRun).address(server_round)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Keep the votes. There are no metrics, since no score leaves a party."""
        current(PrivateRun).take(server_round, replies)
        return None, None

    def _journal(self) -> Journal:
        """With no ``out`` it still has a folder, lest a failure waste the parties' budgets."""
        if self.out is not None or self.resume:
            return super()._journal()
        folder = state_folder().absolute() / "runs" / secrets.token_hex(6)
        log(INFO, "Until it has finished, the run is kept in %s", folder)
        return Journal(folder, temporary=True)

    def _hello(self) -> Hello:
        if len(set(self.classes or ())) < 2:
            raise SetupError(
                "Private sharing needs its classes, at least two, as in classes = [...]. "
                "No party tells its own, since a class may be that of one row."
            )
        return Hello(family="prediction-sharing", exchange=self.exchange, private=True)

    def _compare(self, profiles: dict[str, Profile]) -> None:
        check_same_pool(profiles, "rows")

    def _build_run(self, opening: Opening) -> PrivateRun:
        if opening.num_rounds not in {None, 1}:
            raise SetupError("Private sharing has one round, so leave num_rounds out.")
        stated = list(self.classes or ())
        classes = agree_on_classes(stated, stated)
        asked_before = opening.journal.about.get("ballot", {}).get("rows")
        rows = opening.history.rows or asked_before or common_rows(opening.profiles, "rows")
        # With no nonce, a run that starts again sends the same terms, and repeats its turns.
        terms = PrivateTerms(
            exchange="open" if self.exchange == "open" else "summed",
            parties=list(opening.profiles),
            seed=self.seed,
            classes=classes,
            metric=opening.metric(self.metric, classes),
            precision=self.precision,
            epsilon=self.epsilon,
            delta=self.delta,
            rows=min(rows, MAX_POOL_ROWS),
        )
        return PrivateRun(opening, terms)
