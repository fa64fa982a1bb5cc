"""A party in private sharing: it votes once, and does all its training after the last message."""

import warnings
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flower_cl.client.base import Participant, assessment_archive
from flower_cl.client.matching import warn_if_unlike_pool
from flower_cl.client.pretrained import is_known_as_trained
from flower_cl.data.features import columns_to_learn
from flower_cl.data.landmarks import ONE_ROW
from flower_cl.learners.model import Model
from flower_cl.methods.private_sharing.messages import (
    NOISE_WORDS,
    Landmarks,
    PrivateTerms,
    Scouting,
)
from flower_cl.methods.private_sharing.rows import read_by_row
from flower_cl.methods.private_sharing.training import Count, taught
from flower_cl.methods.private_sharing.voting import Voter
from flower_cl.party import Party
from flower_cl.privacy.noise import scale_for, share_of
from flower_cl.protocol.messages import Outcome, Request
from flower_cl.protocol.packing import Malformed
from flower_cl.storage.files import Files, from_json, pack_arrays, to_json, unpack_arrays
from flower_cl.storage.run_folder import dump_own_scores


class VotingParticipant(Participant[PrivateTerms]):
    """It holds only what is public or has noise in it.

    Attributes
    ----------
    landmarks : those at which it has voted, if it has.
    heard : the others' votes and noise words, summed.
    """

    def __init__(self, party: Party, terms: PrivateTerms) -> None:
        super().__init__(read_by_row(party, terms.classes), terms)
        self.landmarks: list[int] = []
        self.heard: NDArray[np.int64] | None = None

    @property
    def words(self) -> int:
        """How many a party sends."""
        return len(self.landmarks) * len(self.terms.classes) + NOISE_WORDS

    def begin(self) -> None:
        """Find now what would waste its budget, as far as that shows without a labeled row."""
        self._voter.check()
        party = self.party
        if party.model is None:
            warnings.warn(f"{party.name!r} has no model, so it only gives its votes.", stacklevel=2)
            return
        pool = self.held.pool
        columns = party.columns
        if self.held.given_train is not None:
            columns = columns_to_learn(party.name, columns, pool, self.held.given_train.rows)
        if not is_known_as_trained(party):  # a trained model's faults may come from its rows
            task = self.task(self.terms.classes, "model")
            Model.build(party.model, task, pool, None, columns, party.prepare)

    def answer(self, request: Request) -> Landmarks:
        """Only the scout chooses any."""
        if not isinstance(request, Scouting):
            raise Malformed("a request that has no place in private sharing")
        if request.scout != self.party.name:
            return Landmarks(positions=[])
        return Landmarks(positions=self._voter.space.choose_landmarks())

    def votes(self, landmarks: list[int]) -> NDArray[np.int64]:
        """Its true votes, for the gate to add noise to."""
        return self._voter.votes(self._voter.chart(landmarks))

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        """Train, alone and then on the votes. A party that never voted keeps nothing."""
        if not self.landmarks or self.party.model is None:
            return Outcome(), {}
        student = taught(self.party, self.terms, self._voter, self._count())
        warn_if_unlike_pool(self.party.name, student.unlike_pool)
        outcome, archives = student.finish()
        curve: list[float | None] = [None, None]
        if outcome.scored_on == "test":
            curve = [outcome.alone, outcome.together]
        rounds = [{"validation": None, "test": score} for score in curve]
        scores = dump_own_scores(outcome.model_dump(), rounds, self.party.disclosure.scores)
        return outcome, archives | assessment_archive(student, outcome) | {"scores": scores}

    def dump(self) -> Files:
        """What it was sent."""
        heard = {} if self.heard is None else pack_arrays({"heard": self.heard})
        return {"landmarks.json": to_json({"landmarks": self.landmarks}), **heard}

    def restore(self, files: Files) -> None:
        """Carry on from a dump."""
        self.landmarks = from_json(files["landmarks.json"])["landmarks"]
        self.heard = unpack_arrays(files).get("heard")

    @cached_property
    def _voter(self) -> Voter:
        return Voter(self.party, self.terms)

    def _count(self) -> Count:
        heard = np.zeros(self.words, np.int64) if self.heard is None else self.heard
        whole, partial = heard[-NOISE_WORDS:].clip(0).tolist()
        scale = scale_for(self.terms.epsilon, self.terms.delta)
        variance = whole * scale**2
        if partial:
            variance += partial * share_of(scale, max(len(self.terms.parties), 2)) ** 2
        others = heard[:-NOISE_WORDS].reshape(len(self.landmarks), -1) / ONE_ROW
        return Count(self.landmarks, others, variance / ONE_ROW**2)
