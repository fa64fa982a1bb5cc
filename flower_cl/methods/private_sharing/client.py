"""A party's side of private sharing: it votes once, and trains only after the last message."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from flower_cl.client.admission import check_own_function, pool_rows_left
from flower_cl.client.base import Archives, Client
from flower_cl.client.limits import check_classes
from flower_cl.client.local import LocalModel, assessment_archive
from flower_cl.client.pretrained import is_known_as_trained
from flower_cl.core.seeds import repeatable
from flower_cl.data.codes import check_no_ambiguous_codes
from flower_cl.data.features import columns_to_learn
from flower_cl.embedding.landmarks import choose_landmarks
from flower_cl.exchange.client import Exchange, RequestContext
from flower_cl.learners.model import Model
from flower_cl.methods.private_sharing.messages import (
    NOISE_WORDS,
    PrivateConfig,
    ReserveRequest,
    VoteRequest,
    VoteTotal,
)
from flower_cl.methods.private_sharing.rows import as_private_party
from flower_cl.methods.private_sharing.training import PeerVotes, train_on_votes
from flower_cl.methods.private_sharing.voting import Voter, check_classifier, voting_pool
from flower_cl.party import Party, holdings_of
from flower_cl.privacy.noise import ONE_ROW, share_of
from flower_cl.protocol.base import Array, Body, Malformed
from flower_cl.protocol.replies import Landmarks, Outcome, Profile, Ready, Votes
from flower_cl.protocol.requests import Hello, Request, RunConfig
from flower_cl.storage.files import Files
from flower_cl.storage.run_folder import dump_own_scores
from flower_cl.storage.state import Saved
from flower_cl.storage.stores import Store


@dataclass
class VoteState(Saved):
    """All that a party holds during a private run, which is public or has noise in it.

    Attributes
    ----------
    landmarks : where the party has voted. The list is empty until it has.
    sent : its noisy votes, followed by the ``NOISE_WORDS``.
    others : the sum of what its peers sent.
    """

    file = "votes.json"

    landmarks: list[int] = field(default_factory=list)
    sent: Array | None = None
    others: Array | None = None


class PrivateClient(Client[PrivateConfig]):
    """Sends a party's noisy votes once, receives their sum, and trains when the run finishes.

    Until the last message, whether a step fails never depends on one of the party's rows, since the
    coordinator would see that.
    """

    def __init__(self, party: Party, config: PrivateConfig, store: Store) -> None:
        super().__init__(as_private_party(party, config.classes), config, store)
        self.state = VoteState()

    def answer(self, request: Request, exchange: Exchange) -> Body:
        """Reserve the cost and perhaps choose the landmarks, then vote, then take the total."""
        state = self.state
        if isinstance(request, ReserveRequest) and not state.landmarks:
            is_chosen = request.scout == self.party.name
            chosen = choose_landmarks(self._voter.space.points) if is_chosen else []
            return Landmarks(positions=chosen)
        if isinstance(request, VoteRequest) and not state.landmarks:
            return self._vote(request.landmarks, exchange)
        if isinstance(request, VoteTotal) and state.sent is not None:
            state.others = exchange.read_sum(request.total, len(state.sent)) - state.sent
            return Ready()
        raise Malformed("a request that has no place in private sharing, or not now")

    def _vote(self, landmarks: list[int], exchange: Exchange) -> Votes:
        config = self.config
        with repeatable(seed=0, threads=self.party.threads):
            votes = self._voter.votes(self._voter.kernel(landmarks))
        question: list[object] = [config.seed, config.rows, config.classes, landmarks]
        if config.patches:
            question.append("patches")
        self.state.sent, share = exchange.add_with_noise(votes, config.noise_scale, question)
        self.state.landmarks = landmarks
        return Votes(share=share)

    @classmethod
    def describe(
        cls, party: Party, hello: Hello, context: RequestContext, began: RunConfig | None
    ) -> Profile:
        """Give the pool's size and fingerprint, but no classes: one may be a single row's."""
        if began is None:
            check_no_ambiguous_codes(party.pool)
        max_rows = pool_rows_left(as_private_party(party), context.tally)
        check_classifier(party)
        pool = voting_pool(party)
        return Profile(rows=len(pool), fingerprint=pool.fingerprint(), max_rows=max_rows)

    @classmethod
    def admit(cls, party: Party, config: PrivateConfig, context: RequestContext) -> PrivateConfig:
        """Check the config without reading the party's labels, which a refusal would reveal."""
        check_classifier(party)
        check_own_function(party.consensus, "consensus", config)
        check_classes(party, config.classes, own=[])
        if len(config.classes) < 2:
            raise Malformed("a config with fewer than two classes")
        return config

    @classmethod
    def rows_sent(cls, party: Party, config: PrivateConfig) -> dict[str, int]:
        held = holdings_of(as_private_party(party))
        return {held.fingerprint: min(config.rows, len(held.pool))}

    def begin(self) -> None:
        """Find the mistakes that would waste the budget, if they show without a labeled row."""
        self._voter.check()
        party = self.party
        local = LocalModel(party, self.config)
        if party.model is None:
            warnings.warn(f"{party.name!r} has no model, so it only gives its votes.", stacklevel=2)
        else:
            pool = local.held.pool
            columns = party.columns
            if local.held.given_train is not None:
                columns = columns_to_learn(party.name, columns, pool, local.held.given_train.rows)
            if not is_known_as_trained(party):  # a trained model's faults may come from its rows
                task = local.task(self.config.classes, "model")
                Model.build(party.model, task, pool, None, columns, party.prepare)
        local.check()

    def finish(self) -> tuple[Outcome, Archives]:
        """Train, alone and then on the votes. A party that never voted keeps nothing."""
        if not self.state.landmarks or self.party.model is None:
            return Outcome(), {}
        local = train_on_votes(self.party, self.config, self._voter, self._peer_votes())
        local.warn_if_unlike_pool()
        outcome, archives = local.finish()
        curve: list[float | None] = [None, None]
        if outcome.scored_on == "test":
            curve = [outcome.alone, outcome.together]
        rounds = [{"validation": None, "test": score} for score in curve]
        scores = dump_own_scores(outcome.model_dump(), rounds, self.party.disclosure.scores)
        return outcome, archives | assessment_archive(local, outcome) | {"scores": scores}

    def dump(self) -> Files:
        return self.state.dump()

    def restore(self, files: Files) -> None:
        self.state = VoteState.restore(files)

    @cached_property
    def _voter(self) -> Voter:
        return Voter(self.party, self.config)

    def _peer_votes(self) -> PeerVotes:
        """The peers' summed votes, with the noise that the last two words of the sum declare."""
        landmarks, received = self.state.landmarks, self.state.others
        if received is None:
            received = np.zeros(len(landmarks) * len(self.config.classes) + NOISE_WORDS, np.int64)
        whole, partial = received[-NOISE_WORDS:].clip(0).tolist()
        scale = self.config.noise_scale
        variance = whole * scale**2
        if partial:
            variance += partial * share_of(scale, max(len(self.config.parties), 2)) ** 2
        others = received[:-NOISE_WORDS].reshape(len(landmarks), -1) / ONE_ROW
        return PeerVotes(landmarks, others, variance / ONE_ROW**2)
