"""Open prediction sharing: a party gets its peers' predictions in the clear."""

from flower_cl.client.limits import check_spans
from flower_cl.exchange.links.open import Link, Occasion
from flower_cl.methods.prediction_sharing.client import PredictionParticipant
from flower_cl.methods.prediction_sharing.receiving import Received
from flower_cl.protocol.messages import Body, OpenLesson, Request
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.voices import check_scores, read_said


class OpenLessons(Link[PredictionParticipant]):
    """Only under a rule that the coordinator applies does it get targets, as a ``Lesson``."""

    def answer(self, request: Request, occasion: Occasion) -> Body:
        if not isinstance(request, OpenLesson):
            return super().answer(request, occasion)
        participant = self.participant
        terms = participant.terms
        most_voices = max((len(hearing.voices) for hearing in request.hearings), default=0)
        check_spans(participant.party, terms, [x.span for x in request.hearings], most_voices)
        received = []
        for hearing in request.hearings:
            rows = len(participant.timetable.rows(*hearing.span))
            if not rows:
                raise Malformed("a span of no steps")
            check_scores(terms.metric, *(x.score for x in hearing.voices.values()), validation=True)
            voices = {name: read_said(x, rows, terms) for name, x in hearing.voices.items()}
            received.append(Received(hearing.span, hearing.edges, voices))
        with self.seeded(occasion.header):
            lesson = participant.lesson_from(received, request, self.log)
        said = self.work(lesson, occasion)
        if said.predictions is not None:
            self.log.sent(occasion.header.turn, said.predictions)
        reply: Body = said
        return reply
