"""Summed exchange: the coordinator adds up masked shares, and can read neither them nor the sum."""

from collections.abc import Iterable
from typing import Any

from flwr.app import Message

from flower_cl.errors import SetupError
from flower_cl.methods.predictions.summed import Standing, obstacle
from flower_cl.privacy.keys import FEWEST_TO_SUM
from flower_cl.protocol.messages import PredictionTerms
from flower_cl.protocol.private import (
    Introductions,
    Masked,
    RunKey,
    SummedLesson,
    Vote,
)
from flower_cl.serverapp.run.adding import add_shares, check_share, introduce_group
from flower_cl.serverapp.run.predictions.state import PredictionRun, Teaching, block_bytes
from flower_cl.serverapp.run.relaying import ENVELOPE_BYTES, check_parcels
from flower_cl.serverapp.run.state import Opening

EVERYONE = "everyone"


class SummedPredictionRun(PredictionRun):
    """``said`` holds one share, the sum of the votes, under the name "everyone"."""

    def __init__(self, opening: Opening, terms: PredictionTerms, teaching: Teaching) -> None:
        reason = obstacle(teaching.recipe) or _obstacle_among_parties(opening, terms.steps)
        if reason:
            raise SetupError(f'exchange = "summed" can\'t be used: {reason}, or use "sealed".')
        super().__init__(opening, terms, teaching)
        self._rows_ahead = 0

    def message_sizes(
        self, opening: Opening, terms: PredictionTerms, block: int
    ) -> tuple[int, int]:
        size = 2 * block_bytes(terms, block) + ENVELOPE_BYTES
        return size, size

    def introduce(self, keys: dict[str, RunKey]) -> None:
        introduce_group(self, keys)

    def lessons(
        self, behind: list[int], ahead: list[int], *, test: bool
    ) -> dict[str, SummedLesson]:
        self._rows_ahead = len(self.timetable.rows(*ahead))
        total = self.said.get(EVERYONE, Masked()).share
        return dict.fromkeys(self.names, SummedLesson(total=total, ahead=ahead, test=test))

    def take_predictions(self, server_round: int, replies: Iterable[Message]) -> None:
        """The replies are shares of the weights, with whose sum the parties can vote."""
        weights = self.exchanges.read(replies)
        self.end_if_all_passed(server_round, weights)
        self.said = {}
        if self._rows_ahead:
            votes = self.ask_everyone(Vote(total=add_shares(weights.values())))
            self.said = {EVERYONE: Masked(share=add_shares(votes.values()))}
        self.notes = {name: {"steps": self.block(server_round)[0]} for name in self.names}

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, Introductions) and name == self.terms.parties[0]:
            check_parcels(reply, [self.terms.parties], largest=0)
        if not (isinstance(reply, Masked) and self._rows_ahead):
            return
        length = Standing.length(self.terms.width)
        if isinstance(request, Vote):
            length = self._rows_ahead * self.terms.width
        check_share(reply.share, length)


def _obstacle_among_parties(opening: Opening, steps: int) -> str | None:
    count = len(opening.nodes.names)
    if count < FEWEST_TO_SUM:
        return "of two parties, each could work out the other's voice. Add a third"
    if opening.patience.quorum < count:
        return "a sum without one party would give that party's voice away. Leave quorum out"
    for _, _, graph in opening.peers.spans(0, steps):
        if any(list(heard.values()) != [1] * count for heard in graph.values()):
            return "all hear one sum, so the graph must be complete and unweighted. Leave graph out"
    return None
