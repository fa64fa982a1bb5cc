"""Sealed exchange: the coordinator carries each voice along the graph's edges, and reads none."""

from collections.abc import Iterable
from typing import Any

from flwr.app import Message

from flower_cl.methods.graph import Voices
from flower_cl.protocol.messages import PredictionTerms
from flower_cl.protocol.private import Audience, Hearing, SealedLesson, SealedRepeat
from flower_cl.protocol.voices import check_scores
from flower_cl.serverapp.run.predictions.state import PredictionRun, block_bytes
from flower_cl.serverapp.run.relaying import (
    ENVELOPE_BYTES,
    check_parcels,
    delivery,
    listeners_of,
    report_dropped,
)
from flower_cl.serverapp.run.state import Opening

KEY_BYTES = 600
"""A listener's name and wrapped key, at their longest."""
COUNTS_BYTES = 2**14
"""What a parcel holds beside its predictions, for the most classes."""


class SealedPredictionRun(PredictionRun):
    """Each reply is ``Sealed``, with a parcel for each span of the block ahead."""

    def message_sizes(
        self, opening: Opening, terms: PredictionTerms, block: int
    ) -> tuple[int, int]:
        spans = opening.peers.most_spans(block)
        predictions = min(block * terms.batch_size, spans * terms.rows) * terms.width * 4
        envelopes = spans * len(terms.parties) * KEY_BYTES + spans * COUNTS_BYTES + ENVELOPE_BYTES
        most_heard = max(map(len, opening.peers.at(0).values()))
        return predictions + envelopes, predictions * most_heard

    def lessons(
        self, behind: list[int], ahead: list[int], *, test: bool
    ) -> dict[str, SealedLesson]:
        past = self._spans(behind)
        coming = [(span, listeners_of(graph, self.parties)) for span, graph in self._spans(ahead)]
        return {
            name: SealedLesson(
                hearings=[self._hearing(name, place, *each) for place, each in enumerate(past)],
                made_in=self.made_in,
                ahead=ahead,
                audiences=[
                    Audience(span=span, listeners=listeners.get(name, []))
                    for span, listeners in coming
                ],
                test=test,
            )
            for name in self.names
        }

    def seal_what_is_held(self) -> None:
        played = self.history.round
        ahead = self.block(played)
        lessons = self.lessons([ahead[0], ahead[0]], ahead, test=False)
        repeats = {name: SealedRepeat(**dict(lesson)) for name, lesson in lessons.items()}
        requests = self.exchanges.address(repeats, last=not self.goes_on_after(played))
        self.said = self.exchanges.read(self.exchanges.deliver(requests))

    def take_predictions(self, server_round: int, replies: Iterable[Message]) -> None:
        super().take_predictions(server_round, replies)
        report_dropped(self.said)

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, SealedLesson):
            check_scores(self.terms.metric, reply.score, validation=True)
            check_scores(self.terms.metric, reply.test)
            audiences = [audience.listeners for audience in request.audiences]
            check_parcels(reply, audiences, block_bytes(self.terms, self.teaching.block))

    def _spans(self, block: list[int]) -> list[tuple[list[int], Voices]]:
        if block[0] == block[1]:
            return []
        return [([first, last], graph) for first, last, graph in self.peers.spans(*block)]

    def _hearing(self, name: str, place: int, span: list[int], graph: Voices) -> Hearing:
        turn = self.exchanges.turns.turn
        parcels = {
            speaker: self.said[speaker].parcels[place]
            for speaker in graph[name]
            if speaker in self.said
        }
        deliveries = [
            delivery(parcel, speaker, name, turn)
            for speaker, parcel in parcels.items()
            if name in parcel.keys
        ]
        return Hearing(span=span, edges=graph[name], deliveries=deliveries)
