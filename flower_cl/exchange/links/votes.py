"""Private sharing: a party sends its votes once, with noise, and hears the others' sum.

The noise is drawn once for each question that a run asks, and the budget keeps the noisy votes. So
any turn may safely be taken again: the same noisy votes then leave, under that attempt's masks.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.seeds import repeatable
from flower_cl.exchange.keys import Keyring, statement
from flower_cl.exchange.links.group import (
    offer_secret,
    take_secret,
    transcript_after,
    transcript_with_secret,
)
from flower_cl.exchange.links.open import Link, Occasion
from flower_cl.exchange.masking import Masks
from flower_cl.methods.private_sharing.client import VotingParticipant
from flower_cl.methods.private_sharing.messages import Ballot, Outturn, Votes
from flower_cl.privacy.budget import Charge
from flower_cl.privacy.noise import scale_for, share_of
from flower_cl.protocol.messages import Body, Outcome, Ready, Request
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import GroupSecret, Introductions
from flower_cl.protocol.records import Header
from flower_cl.storage.files import (
    Files,
    content_hash,
    from_json,
    pack_arrays,
    to_json,
    unpack_arrays,
)


class OpenVotes(Link[VotingParticipant]):
    """The coordinator reads the party's votes, so they carry all the noise."""

    is_private = True

    def __init__(self, participant: VotingParticipant) -> None:
        super().__init__(participant)
        self.transcript = ""

    def begin(self, occasion: Occasion) -> Body:
        with self.seeded(occasion.header):
            self.participant.begin()
            self.participant.check_metrics()
            self.participant.check_unlabeled_rows()
        self.transcript = content_hash(statement("votes", occasion.header.run, occasion.digest))
        return Ready()

    def answer(self, request: Request, occasion: Occasion) -> Body:
        has_voted = bool(self.participant.landmarks)
        if has_voted != isinstance(request, Outturn):
            raise Malformed("a request that has no place in private sharing, or not now")
        if isinstance(request, Outturn):
            self.participant.heard = self._others(request.total)
            return Ready()
        transcript = transcript_after(self.transcript, request, occasion)
        reply: Body
        if isinstance(request, Ballot):
            reply, transcript = self._vote(request, occasion, transcript)
        else:
            reply = self._prepare(request, occasion)
        self.transcript = transcript
        return reply

    @property
    def keys(self) -> dict[str, str]:
        """The public keys of the parties whose votes are summed unread with its own."""
        return {}

    def finish(self, header: Header) -> tuple[Outcome, dict[str, Files]]:
        with self.seeded(header):
            return self.participant.finish()

    def dump(self) -> Files:
        return {"votes.json": to_json({"transcript": self.transcript})}

    def restore(self, files: Files) -> None:
        self.transcript = from_json(files["votes.json"])["transcript"]

    def _prepare(self, request: Request, occasion: Occasion) -> Body:
        """Answer a request that comes before the ballot."""
        reply: Body = self.work(request, occasion)
        return reply

    def _vote(self, ballot: Ballot, occasion: Occasion, transcript: str) -> tuple[Votes, str]:
        """The reply, and the transcript after it."""
        return Votes(share=self._noisy(ballot, occasion, transcript, sharing=False)), transcript

    def _noisy(
        self, ballot: Ballot, occasion: Occasion, transcript: str, *, sharing: bool
    ) -> NDArray[np.int64]:
        terms = self.participant.terms
        run = occasion.header.run
        scale = scale_for(terms.epsilon, terms.delta)
        # In the open each party's votes stand alone, so it is no matter who else has come.
        summed_with = sorted(self.keys)
        asked = (terms.seed, terms.rows, terms.classes, ballot.landmarks, scale, summed_with)
        charge = Charge(
            run,
            transcript,
            scale,
            question=content_hash(statement("question", run, *asked)),
            share=share_of(scale, len(summed_with)) if sharing else None,
            keys=self.keys if sharing else {},
        )
        with repeatable(seed=0, threads=self.participant.party.threads):
            votes = self.participant.votes(ballot.landmarks)
        noisy = occasion.gate.with_noise(votes, charge)
        self.participant.landmarks = ballot.landmarks
        return noisy

    def _others(self, total: Any) -> NDArray[np.int64]:
        if total.dtype != np.int64 or total.shape != (self.participant.words,):
            raise Malformed("a sum of the wrong shape")
        others: NDArray[np.int64] = total
        return others


class SummedVotes(OpenVotes):
    """Only the sum can be read, so the parties share the noise out between them."""

    def __init__(self, participant: VotingParticipant, keyring: Keyring) -> None:
        super().__init__(participant)
        self.keyring = keyring
        self._group_secret = b""
        self._sent: NDArray[np.int64] = np.empty(0, np.int64)

    def begin(self, occasion: Occasion) -> Body:
        super().begin(occasion)
        return self.keyring.offer(occasion.membership())

    @property
    def keys(self) -> dict[str, str]:
        return self.keyring.publics

    def dump(self) -> Files:
        own = {"group.key": self._group_secret, **pack_arrays({"sent": self._sent})}
        return super().dump() | self.keyring.dump() | own

    def restore(self, files: Files) -> None:
        super().restore(files)
        self._group_secret = files["group.key"]
        self._sent = unpack_arrays(files)["sent"]

    def _prepare(self, request: Request, occasion: Occasion) -> Body:
        membership = occasion.membership()
        self.keyring.check_members(membership)
        if isinstance(request, Introductions):
            self.keyring.accept(request.keys, membership)
            return offer_secret(self.keyring, occasion)
        if isinstance(request, GroupSecret):
            self._group_secret = bytes.fromhex(take_secret(self.keyring, request, occasion))
            return Ready()
        return super()._prepare(request, occasion)

    def _vote(self, ballot: Ballot, occasion: Occasion, transcript: str) -> tuple[Votes, str]:
        membership = occasion.membership()
        self.keyring.check_members(membership)
        if not self._group_secret:
            raise Malformed("a request before the keys have been passed round")

        # With no consortium file, the other "parties" could be the coordinator, and add nothing.
        knows_the_others = membership is not None or occasion.simulated
        self._sent = self._noisy(ballot, occasion, transcript, sharing=knows_the_others)
        transcript = transcript_with_secret(transcript, self._group_secret.hex())
        masks = Masks(self.keyring, self._group_secret, transcript)
        return Votes(share=masks.cover(self._sent)), transcript

    def _others(self, total: Any) -> NDArray[np.int64]:
        masks = Masks(self.keyring, self._group_secret, self.transcript)
        return masks.uncover(total, len(self._sent)) - self._sent
