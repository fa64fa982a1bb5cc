"""A run of private sharing: round 0 gathers the noisy votes, and round 1 hands out their sum."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from flwr.app import Message

from flower_cl.errors import SetupError
from flower_cl.methods.listening import Listening
from flower_cl.methods.votes.landmarks import MAX_LANDMARKS
from flower_cl.privacy.summing import WORD
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import Introductions, RunKey
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.protocol.votes import (
    NOISE_WORDS,
    Ballot,
    Cancel,
    Landmarks,
    Outturn,
    PrivateTerms,
    Scouting,
    Votes,
)
from flower_cl.serverapp.run.adding import add_shares, check_share, introduce_group
from flower_cl.serverapp.run.relaying import ENVELOPE_BYTES, check_parcels
from flower_cl.serverapp.run.replies import send
from flower_cl.serverapp.run.state import Opening, Run
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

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
        return facts | guarantee | Listening().findings()  # nobody hears a single voice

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
