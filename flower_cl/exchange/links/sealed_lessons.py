"""Sealed prediction sharing: a party hears its neighbours, and works out its own targets."""

from functools import partial

import numpy as np

from flower_cl.client.limits import check_spans
from flower_cl.errors import SetupError
from flower_cl.exchange.links.keyed import SealedLink
from flower_cl.exchange.links.open import Occasion
from flower_cl.exchange.sealing import unseal
from flower_cl.methods.prediction_sharing.client import PredictionParticipant
from flower_cl.methods.prediction_sharing.heard import Said
from flower_cl.methods.prediction_sharing.receiving import Received, recipe_of
from flower_cl.protocol.messages import Body, Lesson, Predictions, Request
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import Delivery, Parcel, Sealed, SealedLesson
from flower_cl.protocol.records import from_bytes
from flower_cl.protocol.voices import check_scores, read_said


class SealedLessons(SealedLink[PredictionParticipant]):
    """It opens the parcels that a party gets, and seals the party's predictions."""

    def accept(self, occasion: Occasion) -> Body:
        party = self.participant.party
        if recipe_of(party, self.participant.terms).consensus == "own" and party.consensus is None:
            raise SetupError(
                "The run uses a consensus rule of the user's own. A message never names code, so "
                "give the party that function as its consensus."
            )
        return super().accept(occasion)

    def answer(self, request: Request, occasion: Occasion) -> Body:
        if not isinstance(request, SealedLesson):
            return super().answer(request, occasion)
        self.keyring.check_members(occasion.membership())
        self._check(request)
        dropped: set[str] = set()
        lesson = self._lesson(request, occasion, dropped)
        said = self.work(lesson, occasion)
        if said.predictions is not None:
            self.log.sent(occasion.header.turn, said.predictions)
        voice = occasion.gate.as_heard(said)
        parcels = self._parcels(voice, request, occasion)
        return Sealed(
            parcels=parcels,
            dropped=sorted(dropped),
            score=voice.score,
            test=voice.test,
            passed=voice.passed,
        )

    def _check(self, request: SealedLesson) -> None:
        party = self.participant.party
        terms = self.participant.terms
        heard = [hearing.span for hearing in request.hearings]
        spoken = [audience.span for audience in request.audiences]
        most_voices = max((len(hearing.deliveries) for hearing in request.hearings), default=0)
        check_spans(party, terms, heard, most_voices)
        check_spans(party, terms, spoken)
        start, stop = request.ahead
        if any(first == last for first, last in heard):
            raise Malformed("a span of no steps")
        if not all(start <= first < last <= stop for first, last in spoken):
            raise Malformed("an audience for steps that are not ahead")
        for audience in request.audiences:
            self.keyring.check_listeners(audience.listeners)

    def _lesson(self, request: SealedLesson, occasion: Occasion, dropped: set[str]) -> Lesson:
        received = []
        for hearing in request.hearings:
            rows = len(self.participant.timetable.rows(*hearing.span))
            read = partial(self._read, occasion.header.turn - 1, hearing.span, rows)
            opened = self.open_all(hearing.deliveries, read, occasion, dropped)
            voices = {name: said for name, said in opened.items() if said is not None}
            received.append(Received(hearing.span, hearing.edges, voices))
        with self.seeded(occasion.header):
            return self.participant.lesson_from(received, request, self.log)

    def _read(self, turn: int, span: list[int], rows: int, delivery: Delivery) -> Said | None:
        terms = self.participant.terms
        voice = from_bytes(unseal(self.keyring, delivery, turn, _topic(span)), Predictions)
        if voice.is_silent:
            return None
        check_scores(terms.metric, voice.score, validation=True)
        return read_said(voice, rows, terms)

    def _parcels(
        self, voice: Predictions, request: SealedLesson, occasion: Occasion
    ) -> list[Parcel]:
        """Where the graph changes within a block, a listener gets only the rows of its spans."""
        turn = occasion.header.turn
        timetable = self.participant.timetable
        rows_ahead = timetable.rows(*request.ahead)
        parcels = []
        for audience in request.audiences:
            predictions = None
            if voice.predictions is not None:
                positions = np.searchsorted(rows_ahead, timetable.rows(*audience.span))
                predictions = voice.predictions[positions]
            part = voice.model_copy(update={"predictions": predictions, "test": None})
            topic = _topic(audience.span)
            parcels.append(occasion.gate.seal(self.keyring, part, audience.listeners, turn, topic))
        return parcels


def _topic(span: list[int]) -> str:
    first, last = span
    return f"steps {first} to {last}"
