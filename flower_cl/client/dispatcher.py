"""One request at one party: from what came, to what may leave.

The coordinator numbers its exchanges, and after a crash goes back to its own checkpoint. So a
party may be asked again for a turn that it has taken. It then does one of three things:

- If the request is the same, it sends the saved reply, and nothing is trained or released twice.
- If the request differs, as when another party was away this time, it takes the turn anew from its
  state before it, and forgets the turns after it. Summed exchange refuses this.
- If it no longer has that state, it says so.
"""

import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flower_cl.client import admission
from flower_cl.client.checkpoints import START, Checkpoints, Renewed, Turn
from flower_cl.client.former_reading import as_read_then
from flower_cl.client.id_matching import IdMatcher, MatchRequest
from flower_cl.client.start_from import Inheritance, provenance_of
from flower_cl.errors import Damaged
from flower_cl.exchange.keys import Keyring, Membership
from flower_cl.exchange.links.choosing import link_for
from flower_cl.exchange.links.open import Link, Occasion
from flower_cl.exchange.links.votes import OpenVotes
from flower_cl.learners.blueprint import Blueprint
from flower_cl.methods.joint_scoring import client as joint_scoring
from flower_cl.methods.private_sharing.messages import Ballot, Cancel, PrivateTerms, Scouting
from flower_cl.methods.synthetic_pool.client import Surveyed, SurveyRequest, with_pool
from flower_cl.party import Party, holdings_of
from flower_cl.privacy.budget import Budget
from flower_cl.privacy.gate import Gate, Released
from flower_cl.privacy.noise import scale_for
from flower_cl.privacy.tally import Tally
from flower_cl.protocol.messages import (
    Body,
    Finish,
    Hello,
    LabelTerms,
    Opener,
    Outcome,
    PredictionTerms,
    Ready,
    Renewal,
    Request,
    Save,
    Terms,
)
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.records import Header
from flower_cl.storage import frozen
from flower_cl.storage.files import Files
from flower_cl.storage.stores import FolderStore, Store


@dataclass
class Desk:
    """It lasts for one request.

    Attributes
    ----------
    store : the run's files.
    store_of : the party's own files of another run, by its id.
    latest : the party's last turn, if that is still in memory. Afterwards, the one that it took.
    saves : whether each turn is written at once, and not only when the coordinator asks.
    """

    party: Party
    header: Header
    store: Store
    store_of: Callable[[str], Store]
    tally: Tally
    budget: Budget
    membership: Callable[[], Membership | None]
    complain: Callable[[str], None]
    latest: Turn | None = None
    saves: bool = True
    simulated: bool = False

    def answer(self, request: Request, digest: str) -> Released:
        """The reply to a request with that hash."""
        if self.latest is None:
            import_frameworks(self.party)
        if self.latest is None or self.saves:
            self.party = as_read_then(self.party, self._checkpoints.party_then())
        if isinstance(request, Hello):
            return self._gate().release(self._profile(request))
        if isinstance(request, MatchRequest):
            return self._matcher.answer(request)
        if isinstance(request, joint_scoring.REQUESTS):
            scoring = joint_scoring.Scoring(self.party, self.header, self.store, self.tally)
            return scoring.answer(request, self.membership)
        if isinstance(request, SurveyRequest):
            gate = Gate(self.party.disclosure, "summed")
            occasion = Occasion(self.header, digest, False, gate, self.membership, self.complain)
            return Surveyed(self.party, self.store, occasion).answer(request)
        if isinstance(request, Save):
            if self.latest is not None and not self._saves:
                self._checkpoints.save(self.latest, self.header.settled)
            return self._gate().release(Ready())
        if isinstance(request, Cancel):
            self.budget.free(self.header.run)
            return self._gate().release(Ready())

        if isinstance(request, PrivateTerms):
            self.budget.check(self.header.run, scale_for(request.epsilon, request.delta))
        self.latest = self._repeat(request, digest) or self._take_turn(request, digest)
        self._reserve_or_free(request, self.latest.link)
        return self.latest.reply

    def _reserve_or_free(self, request: Request, link: Link[Any]) -> None:
        """Keep a private run's cost reserved from just before its ballot. A repeat does so too."""
        if not isinstance(link, OpenVotes):
            return
        terms = link.participant.terms
        if isinstance(request, Scouting):
            self.budget.reserve(self.header.run, scale_for(terms.epsilon, terms.delta), link.keys)
        elif isinstance(request, Finish):  # with a quorum, a run may end without its votes
            self.budget.free(self.header.run)

    @property
    def _checkpoints(self) -> Checkpoints:
        return Checkpoints(self.store, self.party)

    @property
    def _matcher(self) -> IdMatcher:
        return IdMatcher(self.party, self.header.run, self.store, self.membership, self.simulated)

    @property
    def _saves(self) -> bool:
        return self.saves or (self.latest is not None and self.latest.link.is_private)

    def _profile(self, hello: Hello) -> Body:
        if hello.private:
            return admission.private_profile(
                self.party, hello, self.tally, self._checkpoints.terms()
            )
        if hello.family == "joint-scoring":
            return joint_scoring.profile(self.party, hello, self.tally, self._matcher.key(hello))
        party = with_pool(self.party, self.store, terms=None)
        profile = self._matcher.profile(party, hello, self.tally, self._checkpoints.terms())
        if hello.start_from is None:
            return profile
        inheritance = self._inheritance(hello.start_from, hello.family)
        if hello.family == "label-sharing":
            inheritance.check_pool()
            return profile
        return profile.model_copy(update={"start": inheritance.start(hello.exchange)})

    def _inheritance(self, run: str, family: str) -> Inheritance:
        if run == self.header.run:
            raise Malformed("a run that starts from itself")
        return Inheritance.find(self.party, self.store_of(run), family)

    def _request_answered(self) -> str | None:
        """The hash of what the party has already answered in this turn, if anything."""
        if self.latest is not None and self.latest.number == self.header.turn:
            return self.latest.request
        if self.latest is not None and self.latest.number < self.header.turn and not self._saves:
            return None  # any saved turn beyond the latest is from before a crash
        return self._checkpoints.request_in(self.header.turn)

    def _has_taken_turn(self) -> bool:
        """Even if its file is damaged, so that nothing shows what the request was."""
        if self.latest is not None and not self._saves:
            return self.latest.number >= self.header.turn
        return self.header.turn in self._checkpoints.numbers()

    def _repeat(self, request: Request, digest: str) -> Turn | None:
        if self._request_answered() != digest:
            return None
        if isinstance(request, Ballot):  # the budget has the votes, and all must mask them alike
            self.budget.check_charged(self.header.run)
            return None
        if isinstance(request, Finish) and not has_model(self.store):
            return None
        if self.latest is not None and self.latest.number == self.header.turn:
            return self.latest
        return self._readmitted(self._checkpoints.read(self.header.turn))

    def _take_turn(self, request: Request, digest: str) -> Turn:
        header = self.header
        link = self._link_for(request)
        gate = self._gate(link.participant.terms)
        rewound = self._has_taken_turn()
        occasion = Occasion(
            header, digest, rewound, gate, self.membership, self.complain, self.simulated
        )

        reply: Body
        if isinstance(request, Terms):
            reply = link.begin(occasion)
        elif isinstance(request, Renewal):
            reply = link.accept(occasion)
        elif isinstance(request, Finish) and link.is_private:
            reply = finish_silently(link, header, self.store)
        elif isinstance(request, Finish):
            reply = finish(link, header, self.store)
        else:
            reply = link.answer(request, occasion)

        turn = Turn(header.turn, digest, gate.release(reply), link, header.last, header.aside)
        if self.saves or link.is_private:
            self._checkpoints.save(turn, header.settled)
        elif isinstance(request, Finish):
            self._checkpoints.forget_settled(turn, header.settled)
        return turn

    def _link_for(self, request: Request) -> Link[Any]:
        if isinstance(request, Terms):
            return self._new_link(request)
        if isinstance(request, Renewal):
            renewed = Renewed(request, self._keyring_for(request))
            return self._readmitted(self._checkpoints.before(self.header, renewed)).link
        return self._link_before()

    def _keyring_for(self, opener: Opener) -> Keyring | None:
        if opener.exchange == "open":
            return None
        return Keyring.agree(self.party.name, self.header.run, opener, self.membership())

    def _new_link(self, terms: Terms) -> Link[Any]:
        keyring = self._keyring_for(terms)
        party = with_pool(self.party, self.store, terms)
        admitted = admission.admit(party, self._matcher.as_kept(terms), self.tally, self.header.run)
        if isinstance(terms, PrivateTerms) and keyring is not None:
            keyring = replace(keyring, private=self.budget.key_for(keyring.run, keyring.private))
        start: Files = {}
        if isinstance(terms, PredictionTerms) and terms.start_from is not None:
            inheritance = self._inheritance(terms.start_from, admission.family_of(terms))
            start = inheritance.taken_over(terms.exchange)
            self.store.write(START, start)
        return link_for(party, admitted, keyring, start)

    def _link_before(self) -> Link[Any]:
        latest = self.latest
        if latest is not None and self.header.after <= latest.number < self.header.turn:
            return latest.link
        return self._readmitted(self._checkpoints.before(self.header)).link

    def _readmitted(self, turn: Turn) -> Turn:
        participant = turn.link.participant
        admission.readmit(participant.party, participant.terms, self.tally)
        return turn

    def _gate(self, terms: Terms | None = None) -> Gate:
        if terms is None:
            return Gate(self.party.disclosure)
        disclosure = self.party.disclosure
        pool = holdings_of(self.party).fingerprint if isinstance(terms, LabelTerms) else ""
        run = self.header.run
        return Gate(disclosure, terms.exchange, terms, self.tally, run, self.budget, pool)


def finish(link: Link[Any], header: Header, store: Store) -> Outcome:
    """Write what the party keeps. The model comes last, as the sign that all is there."""
    outcome, archives = link.finish(header)
    if "model" in archives:
        archives["model"] |= provenance_of(link.participant, archives["model"], outcome).dump()
    if "scores" in store.names() and "scores" not in archives:
        store.remove("scores")  # from an earlier finish, with other unlabeled rows
    for name in sorted(archives, key=lambda name: name == "model"):
        store.write(name, archives[name])
    return outcome


def finish_silently(link: Link[Any], header: Header, store: Store) -> Outcome:
    """Training may fail on one row, so only the party's owner may learn that it has."""
    try:
        finish(link, header, store)
    except (Exception, SystemExit) as error:
        with suppress(Exception):
            store.write("failure", {"error.txt": traceback.format_exc().encode(errors="replace")})
            name = link.participant.party.name
            warnings.warn(f"{name!r} has voted, but has no model: {error}", stacklevel=2)
    return Outcome()


def has_model(store: Store) -> bool:
    """Whether the run's model is there, and all that was kept with it is sound."""
    kept = [name for name in store.names() if not name.startswith(("turn-", frozen.PREFIX))]
    try:
        for name in kept:
            store.read(name)
    except Damaged:
        return False
    return "model" in kept


def import_frameworks(party: Party) -> None:
    """A framework must be imported before it can be seeded."""
    for model in (party.model, party.ensemble):
        if isinstance(model, Blueprint):
            model.factory()


# Finishing a run at a site that missed only its last exchange.


def finish_from_checkpoint(party: Party, run_folder: Path) -> bool:
    """Write the model that the last exchange would have. False if rounds were still to come."""
    store = FolderStore(run_folder)
    checkpoints = Checkpoints(store, party)
    import_frameworks(party)
    for number in reversed(checkpoints.numbers()[-2:]):  # the newest may be the finishing itself
        turn = checkpoints.read(number)
        if turn.last:
            finish(turn.link, Header(turn=number + 1, aside=turn.aside), store)
            return True
    return False
