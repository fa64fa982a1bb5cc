"""Sealed label sharing: both levels travel encrypted, and a party ranks the rows itself."""

from functools import partial

import numpy as np

from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.seeds import stream
from flower_cl.errors import SetupError
from flower_cl.exchange.links.keyed import SealedLink
from flower_cl.exchange.links.open import Occasion
from flower_cl.exchange.sealing import unseal
from flower_cl.methods.label_sharing.client import LabelParticipant
from flower_cl.methods.label_sharing.queries import Sampling, SamplingName, rank
from flower_cl.protocol.messages import Body, Bought, Combine, Refit, Request, Verdict, Voices
from flower_cl.protocol.packing import Malformed, unpack
from flower_cl.protocol.private import (
    Delivery,
    Nominate,
    Nominations,
    Sealed,
    SealedCombine,
    SealedRefit,
)
from flower_cl.protocol.records import from_bytes
from flower_cl.protocol.voices import check_voices


class SealedLabels(SealedLink[LabelParticipant]):
    """A round is ``SealedRefit``, ``SealedCombine`` and ``Nominate``."""

    @property
    def sampling(self) -> SamplingName | Sampling:
        """The party's own function if it has one, or else that of the terms."""
        own = self.participant.party.sampling
        agreed = self.participant.terms.sampling
        if own is not None:
            return own
        if agreed == "own":
            raise SetupError(
                "The run uses a sampling function of the user's own. A message never names code, "
                "so give the party that function as its sampling."
            )
        return agreed

    def accept(self, occasion: Occasion) -> Body:
        _ = self.sampling  # so that a missing function is found before any label is bought
        return super().accept(occasion)

    def answer(self, request: Request, occasion: Occasion) -> Body:
        self.keyring.check_members(occasion.membership())
        if isinstance(request, SealedRefit):
            return self._refit(request, occasion)
        if isinstance(request, SealedCombine):
            return self._combine(request, occasion)
        if isinstance(request, Nominate):
            return self._nominate(request, occasion)
        return super().answer(request, occasion)

    def _refit(self, request: SealedRefit, occasion: Occasion) -> Sealed:
        audiences = {"views": request.listeners}
        if request.base_listeners is not None:
            audiences["base"] = request.base_listeners
        for listeners in audiences.values():
            self.keyring.check_listeners(listeners)

        refit = Refit(bought=request.bought, base="base" in audiences, round=request.round)
        said = occasion.gate.as_heard(self.work(refit, occasion))
        turn = occasion.header.turn
        parcels = [
            occasion.gate.seal(self.keyring, _on_topic(said, topic), listeners, turn, topic)
            for topic, listeners in audiences.items()
        ]
        return Sealed(parcels=parcels)

    def _combine(self, request: SealedCombine, occasion: Occasion) -> Sealed:
        self.keyring.check_listeners(request.listeners)
        if self.participant.terms.sampling != "committee" and request.listeners != [
            self.keyring.name
        ]:
            raise Malformed("listeners for a level 2 that only a committee needs")

        turn = occasion.header.turn
        dropped: set[str] = set()
        voices = []
        for topic, deliveries in (("base", request.bases), ("views", request.views)):
            read = partial(self._read_level_one, turn, topic, request.bought)
            for level_one in self.open_all(deliveries, read, occasion, dropped).values():
                voices += level_one.voices

        combine = Combine(
            round=request.round, bought=request.bought, hears=request.hears, voices=voices
        )
        said = self.work(combine, occasion)
        if said.predictions is not None:
            self.log.sent(turn, said.predictions)
        verdict = occasion.gate.as_heard(said)
        level_two = Verdict(predictions=verdict.predictions)
        parcel = occasion.gate.seal(self.keyring, level_two, request.listeners, turn, "level 2")
        return Sealed(
            parcels=[parcel], dropped=sorted(dropped), test=verdict.test, alone=verdict.alone
        )

    def _read_level_one(self, turn: int, topic: str, bought: Bought, delivery: Delivery) -> Voices:
        """A base model's voice is frozen, so it may be from any earlier turn."""
        sealed_in = delivery.turn if topic == "base" else turn - 1
        said = from_bytes(unseal(self.keyring, delivery, sealed_in, topic), Voices)
        check_voices(delivery.sender, said, len(self.participant.rows), bought.classes)
        return _on_topic(said, topic)

    def _nominate(self, request: Nominate, occasion: Occasion) -> Nominations:
        name = self.keyring.name
        terms = self.participant.terms
        latest = self.participant.latest
        unlabeled = self.participant.rows.size - len(latest.bought.positions)
        free = np.flatnonzero(~np.isin(np.arange(unlabeled), request.skipped))

        dropped: set[str] = set()
        read = partial(self._read_level_two, occasion.header.turn - 1, unlabeled, free)
        opened = self.open_all(request.deliveries, read, occasion, dropped)
        level_two = {sender: said for sender, said in opened.items() if said is not None}

        hears = {party: list(latest.hears) for party in [*request.parties, name]}
        ties = stream(terms.seed, latest.round)
        rankings = rank(level_two, self.sampling, hears, terms.batch_size, ties, only=name)
        places = rankings.get(name, free[:0])
        held = self.participant.held
        rows = np.delete(np.arange(len(held.pool)), latest.bought.positions)[free[places]]
        ids = [held.pool_ids.values[row] for row in rows]
        allowed = occasion.gate.nominations(ids, len(held.whole_pool))
        return Nominations(places=places[allowed].tolist(), dropped=sorted(dropped))

    def _read_level_two(
        self, turn: int, unlabeled: int, free: Ints, delivery: Delivery
    ) -> Floats | None:
        verdict = from_bytes(unseal(self.keyring, delivery, turn, "level 2"), Verdict)
        if verdict.predictions is None:
            return None
        classes = len(self.participant.latest.bought.classes)
        return unpack(verdict.predictions, unlabeled, classes)[free]


def _on_topic(said: Voices, topic: str) -> Voices:
    """Only the "base", or only the "views"."""
    wants_base = topic == "base"
    return Voices(voices=[voice for voice in said.voices if (voice.view == "base") == wants_base])
