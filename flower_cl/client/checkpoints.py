"""A party's progress through one run, turn by turn."""

import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from flower_cl.errors import Damaged
from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.links.choosing import link_for
from flower_cl.exchange.links.open import Link
from flower_cl.methods.private_sharing.messages import PrivateTerms
from flower_cl.methods.synthetic_pool.client import with_pool
from flower_cl.migrations.settings import carried_on, differences, without_removed
from flower_cl.party import OWN_FUNCTIONS, Party, identity
from flower_cl.privacy.gate import Released
from flower_cl.protocol.messages import Outcome, Predictions, PredictionTerms, Renewal, Terms
from flower_cl.protocol.records import Header, dump_body, restore_body
from flower_cl.protocol.refusal import Refusal
from flower_cl.storage import frozen
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest
from flower_cl.storage.stores import Store

START = "start"
"""The archive with the earlier run's model, which every turn of a run that carries on may need."""
START_AGAIN = (
    "Delete checkpoint.zip in the coordinator's folder and resume, which runs again from the first "
    "round, with any labels that were bought."
)


@dataclass
class Turn:
    """The state after one request, with the reply, which a repeat of that request gets again.

    Attributes
    ----------
    request : its hash. None for a turn of format 1, whose saved reply has not passed the gate.
    last : whether only the finishing was to follow.
    aside : how many of the turns so far were aside.
    """

    number: int
    request: str | None
    reply: Released
    link: Link[Any]
    last: bool
    aside: int


class Renewed(NamedTuple):
    """A change of a run's terms, with the party's key if they are sealed from now on."""

    request: Renewal
    keyring: Keyring | None


class Checkpoints:
    """Saved turns. All since the coordinator's own checkpoint are kept: it may go back to that."""

    def __init__(self, store: Store, party: Party) -> None:
        self._store = store
        self._party = party

    def numbers(self) -> list[int]:
        """The saved turns, ascending."""
        names = (name.partition("-") for name in self._store.names())
        return sorted(
            int(number) for kind, _, number in names if kind == "turn" and number.isdigit()
        )

    def terms(self) -> Terms | None:
        """Those on which the run began, if it has."""
        for number in reversed(self.numbers()):
            files = self._files(number)
            if files is not None:
                return _terms_in(files)
        return None

    def party_then(self) -> dict[str, Any]:
        """The party's identity in the run. Empty if that has not begun, or is private."""
        for number in reversed(self.numbers()):
            files = self._files(number)
            if files is not None:
                return dict(from_json(files["turn.json"])["party"])
        return {}

    def at_finish(self) -> tuple[Terms, dict[str, Any]] | None:
        """The terms, and the party as it was, if its latest turn saved its model."""
        files = self._files(max(self.numbers(), default=0))
        if files is None or not isinstance(restore_body(unnest("reply", files)), Outcome):
            return None
        return _terms_in(files), from_json(files["turn.json"])["party"]

    def request_in(self, number: int) -> str | None:
        """The hash of what was answered in that turn, if its reply can be given again."""
        files = self._files(number)
        if files is None:
            return None
        request: str | None = from_json(files["turn.json"]).get("answers")
        return request

    def before(self, header: Header, renewed: Renewed | None = None) -> Turn:
        """The state from which to take that turn, perhaps under ``renewed`` terms."""
        number = max((n for n in self.numbers() if n < header.turn), default=0)
        if number < max(header.after, 1):
            lost = f"Its state after turn {header.after} is not in its folder."
            raise Refusal("state-lost", f"{lost} {START_AGAIN}")
        return self.read(number, renewed)

    def read(self, number: int, renewed: Renewed | None = None) -> Turn:
        """A saved turn, for the party as it was when the run began."""
        files = self._whole(number)
        about = from_json(files["turn.json"])
        if about.get("role_as_before"):
            files |= nest("role", unnest("role", self._whole(number - 1)))
        terms = _terms_in(files)
        party = self._party
        if not isinstance(terms, PrivateTerms):  # in which even a change of rows is a secret
            party = self._as_it_began(about["party"], terms)

        of_link = unnest("link", files)
        keyring = Keyring.restore(of_link) if of_link and terms.exchange != "open" else None
        if renewed is not None:
            terms = renewed.request.applied_to(terms)
            keyring = renewed.keyring
        link = link_for(with_pool(party, self._store, terms), terms, keyring, self._start(terms))
        link.participant.restore(unnest("role", files))
        link.participant.evidence.restore(unnest("evidence", files))
        link.restore(of_link)

        reply = Released.restore(unnest("reply", files))
        # Format 1 doesn't mark the last turn, but only that one predicts nothing.
        ended = isinstance(reply.body, Predictions) and reply.body.predictions is None
        last = about.get("last", ended)
        return Turn(number, about.get("answers"), reply, link, last, about.get("aside", 0))

    def save(self, turn: Turn, settled: int) -> None:
        """Keep a turn. Later ones grew from another past, and those before ``settled`` are over."""
        participant = turn.link.participant
        about = {
            "answers": turn.request,
            "party": {} if turn.link.is_private else identity(participant.party),
            "last": turn.last,
            "aside": turn.aside,
        }
        # The finishing teaches the model nothing, so it needn't be kept once more.
        if isinstance(turn.reply.body, Outcome) and turn.number - 1 in self.numbers():
            about["role_as_before"] = True
        role = {} if "role_as_before" in about else participant.dump()
        files = {
            "turn.json": to_json(about),
            **nest("terms", dump_body(participant.terms)),
            **nest("reply", turn.reply.dump()),
            **nest("role", role),
            **nest("evidence", participant.evidence.dump()),
            **nest("link", turn.link.dump()),
        }
        self._forget([number for number in self.numbers() if number > turn.number])
        files = frozen.set_aside(self._store, files)
        self._store.write(f"turn-{turn.number}", files)
        self.forget_settled(turn, settled)
        others = (self._files(number) or {} for number in self.numbers())
        frozen.remove_unused(self._store, chain([files], others))

    def _as_it_began(self, began: dict[str, Any], terms: Terms) -> Party:
        party = carried_on(self._party, began)
        now = identity(party)
        if terms.exchange == "open":  # in which a party's own functions had no part
            began = began | {name: now[name] for name in OWN_FUNCTIONS if name in now}
        changes = list(differences(began, now))
        if changes:
            raise Refusal("changed", f"It has changed since the run began: {'; '.join(changes)}.")
        return party

    def forget_settled(self, latest: Turn, settled: int) -> None:
        """Drop the turns that the coordinator can no longer go back to. A private run keeps all."""
        if not latest.link.is_private:
            self._forget([number for number in self.numbers() if number <= settled][:-1])

    def _whole(self, number: int) -> Files:
        files = self._files(number)
        if files is None:
            raise Refusal("state-lost", f"Its file turn-{number}.zip is damaged. {START_AGAIN}")
        try:
            return frozen.put_back(self._store, files)
        except Damaged as error:
            raise Refusal("state-lost", f"{error} {START_AGAIN}") from error

    def _start(self, terms: Terms) -> Files:
        if not isinstance(terms, PredictionTerms) or terms.start_from is None:
            return {}
        if START in self._store.names():
            with suppress(Damaged):
                return self._store.read(START)
        raise Refusal("state-lost", f"Its file {START}.zip is missing or damaged. {START_AGAIN}")

    def _forget(self, numbers: list[int]) -> None:
        for number in numbers:
            self._store.remove(f"turn-{number}")

    def _files(self, number: int) -> Files | None:
        if number not in self.numbers():
            return None
        try:
            return self._store.read(f"turn-{number}")
        except Damaged:
            return None


def _terms_in(turn: Files) -> Terms:
    files = unnest("terms", turn)
    body = json.loads(files["body.json"], object_hook=without_removed)
    terms: Terms = restore_body(files | {"body.json": json.dumps(body).encode()})
    return terms
