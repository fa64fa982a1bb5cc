"""A party's answers in a survey, which comes before a run's terms and has turns of its own."""

from dataclasses import dataclass
from typing import TypeAlias

from flower_cl.clientapp.admission import check_family
from flower_cl.clientapp.costs import check_classes, check_memory
from flower_cl.clientapp.links.group import (
    offer_secret,
    take_secret,
    transcript_after,
    transcript_with_secret,
)
from flower_cl.clientapp.links.open import Occasion
from flower_cl.clientapp.predictions.profile import known_classes
from flower_cl.clientapp.synthetic.drawing import warn_of_unshared
from flower_cl.clientapp.synthetic.reading import as_holder, columns_of
from flower_cl.clientapp.synthetic.record import Position, SurveyRecord
from flower_cl.clientapp.tasks import check_task
from flower_cl.methods.synthetic.summary import Summary
from flower_cl.methods.synthetic.survey import TooFewHolders, next_step
from flower_cl.party import Party, holdings_of
from flower_cl.privacy.gate import Released
from flower_cl.privacy.keys import Keyring
from flower_cl.privacy.summing import Masks
from flower_cl.protocol.messages import Body, Ready
from flower_cl.protocol.private import (
    Masked,
    SurveyKeys,
    SurveySecret,
    SurveySum,
    SurveyTerms,
)
from flower_cl.protocol.refusal import Refusal
from flower_cl.storage.stores import Store

SurveyRequest: TypeAlias = SurveyTerms | SurveyKeys | SurveySecret | SurveySum


@dataclass(frozen=True)
class Surveyed:
    """It lasts for one request. As in summed exchange, no turn is ever taken a second time."""

    party: Party
    store: Store
    occasion: Occasion

    def answer(self, request: SurveyRequest) -> Released:
        """The reply, which is saved before it leaves."""
        check_family(self.party, "prediction-sharing")
        if not holdings_of(self.party).is_synthetic:
            raise Refusal(
                "pool", "It was asked for sums over its rows, and its own pool isn't synthetic."
            )
        record = SurveyRecord.find(self.store)
        if record is not None and record.position.is_repeat(self.occasion):
            return record.reply
        if isinstance(request, SurveyTerms):
            record = self._begin(request)
        elif record is None:
            raise Refusal("state-lost", "It was asked to go on with sums that it has no record of.")
        else:
            self._take_turn(record, request)
        record.save(self.store)
        return record.reply

    def _begin(self, terms: SurveyTerms) -> SurveyRecord:
        occasion = self.occasion
        check_task(self.party, regression=not terms.classes)
        if terms.classes:
            check_classes(self.party, terms.classes, known_classes(self.party))
        columns_of(self.party)  # so that rows of the wrong kind are refused now
        membership = occasion.membership()
        keyring = Keyring.agree(self.party.name, occasion.header.run, terms, membership)
        position = Position(occasion.header.turn, occasion.digest, SurveyKeys.__name__)
        reply = occasion.gate.release(keyring.offer(membership))
        return SurveyRecord(terms, keyring, position, reply)

    def _take_turn(self, record: SurveyRecord, request: SurveyRequest) -> None:
        occasion = self.occasion
        position = record.position
        turn = occasion.header.turn
        if turn != position.turn + 1 or type(request).__name__ != position.awaited:
            raise Refusal(
                "rewound",
                f"It was asked to take turn {turn} of the survey anew, or out of order. "
                "A second sum for one turn could give a party's statistics away.",
            )
        record.keyring.check_members(occasion.membership())

        transcript = transcript_after(position.transcript, request, occasion)
        reply: Body
        if isinstance(request, SurveySum):
            reply = self._add(record, request, transcript)
        elif isinstance(request, SurveySecret):
            position.group_secret = take_secret(record.keyring, request, occasion)
            transcript = transcript_with_secret(transcript, position.group_secret)
            position.awaited = SurveySum.__name__
            reply = Ready()
        else:
            assert isinstance(request, SurveyKeys)
            record.keyring.accept(request.keys, occasion.membership())
            position.awaited = SurveySecret.__name__
            reply = offer_secret(record.keyring, occasion)
        position.turn = turn
        position.request = occasion.digest
        position.transcript = transcript
        record.reply = occasion.gate.release(reply)

    def _add(self, record: SurveyRecord, request: SurveySum, transcript: str) -> Masked:
        position = record.position
        secret = bytes.fromhex(position.group_secret)
        if position.asked:
            masks = Masks(record.keyring, secret, position.transcript)
            record.totals.append(masks.uncover(request.total, position.asked))
        try:
            step = next_step(record.totals, len(record.terms.classes))
        except TooFewHolders as lack:
            raise Refusal("few-rows", str(lack)) from None
        if isinstance(step, Summary):
            warn_of_unshared(self.party, step)
            position.awaited = ""
            return Masked()
        values = step(as_holder(self.party, record.terms.classes))
        check_memory(self.party, values.nbytes)
        position.asked = len(values)
        return Masked(share=Masks(record.keyring, secret, transcript).cover(values))
