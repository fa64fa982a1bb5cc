"""Sealed exchange: the coordinator carries both levels unread, and learns only the nominations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flower_cl.base.arrays import Ints
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import (
    Delivery,
    Held,
    Nominate,
    Nominations,
    Parcel,
    Sealed,
    SealedCombine,
    SealedRefit,
)
from flower_cl.protocol.voices import check_scores
from flower_cl.serverapp.run.labels.size import BYTES_PER_CLASS
from flower_cl.serverapp.run.labels.state import LabelRun, Passing
from flower_cl.serverapp.run.relaying import check_parcels, delivery, listeners_of, report_dropped


class SealedLabelRun(LabelRun):
    """Level 1 is ``Held``. A round has a third exchange, for the nominations."""

    def refits(self, server_round: int, names: list[str]) -> dict[str, SealedRefit]:
        listeners = listeners_of(self.peers.at(server_round), self.parties)
        requests = {}
        for name in names:
            now = listeners.get(name, [])
            # A base is sealed once, so it must be for all whom a changing graph may bring.
            ever = self.parties if self.peers.changes else now
            requests[name] = SealedRefit(
                round=self.planned_round(server_round),
                bought=self.bought,
                listeners=now,
                base_listeners=None if name in self.memory.frozen else ever,
            )
        return requests

    def seal_what_is_held(self) -> None:
        """The next round asks for the base models' predictions again."""
        self.memory.frozen.clear()
        self.memory.relayed.clear()

    def split(self, reply: Sealed) -> tuple[Held | None, Held]:
        views, *base = (self._held(parcel) for parcel in reply.parcels)
        return next(iter(base), None), views

    def combines(
        self, server_round: int, passing: Mapping[str, Passing]
    ) -> dict[str, SealedCombine]:
        listeners = {name: [name] for name in self.parties}
        if self.terms.sampling == "committee":
            listeners = listeners_of(self.peers.at(server_round), self.parties)
        return {
            name: SealedCombine(
                round=self.overall(server_round),
                bought=self.bought,
                hears=hears,
                bases=_deliveries(bases, name),
                views=_deliveries(views, name),
                listeners=listeners.get(name, []),
            )
            for name, (hears, bases, views) in passing.items()
        }

    def rank(self, server_round: int, verdicts: dict[str, Sealed], free: Ints) -> dict[str, Ints]:
        report_dropped(verdicts)
        if not self.goes_on_after(server_round):
            return {}
        level_two = {name: self._held(verdict.parcels[0]) for name, verdict in verdicts.items()}
        skipped = np.delete(np.arange(self.unlabeled), free).tolist()
        requests = {
            name: Nominate(
                deliveries=_deliveries(level_two, name), skipped=skipped, parties=self.names
            )
            for name in self.names
        }
        exchanges = self.exchanges
        messages = exchanges.address(requests, without=exchanges.failures)
        nominations = exchanges.read(exchanges.deliver(messages))
        report_dropped(nominations)
        return {name: np.array(reply.places, np.intp) for name, reply in nominations.items()}

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        largest = self.rows * len(self.bought.classes) * BYTES_PER_CLASS
        if isinstance(request, SealedRefit):
            audiences = [request.listeners, request.base_listeners]
            check_parcels(reply, [x for x in audiences if x is not None], largest)
        elif isinstance(request, SealedCombine):
            check_scores(self.terms.metric, reply.test, reply.alone)
            check_parcels(reply, [request.listeners], largest)
        elif isinstance(reply, Nominations):
            free = self.unlabeled - len(request.skipped)
            if len(reply.places) > self.terms.batch_size or max(reply.places, default=-1) >= free:
                raise Malformed("nominations of too many rows, or of rows that aren't free")

    def _held(self, parcel: Parcel) -> Held:
        return Held(parcel=parcel, turn=self.exchanges.turns.turn)


def _deliveries(voices: Mapping[str, Held], listener: str) -> list[Delivery]:
    return [
        delivery(held.parcel, speaker, listener, held.turn)
        for speaker, held in voices.items()
        if listener in held.parcel.keys
    ]
