"""A party's side of scoring a new batch together, with the models of a finished run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from flower_cl.client.admission import check_kind
from flower_cl.client.id_matching import IdKey, id_columns
from flower_cl.client.limits import check_stack
from flower_cl.core.arrays import Floats
from flower_cl.data.holdings import indexed_by
from flower_cl.data.identity import describe
from flower_cl.data.ids import Ids
from flower_cl.data.kinds import as_rows
from flower_cl.data.labels import Label
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError
from flower_cl.exchange.keys import Keyring, Membership
from flower_cl.exchange.sealing import unseal
from flower_cl.methods.label_sharing.collective import (
    CollectivePart,
    as_spoken,
    as_voices,
    precision_in,
)
from flower_cl.party import Party
from flower_cl.privacy.gate import Gate, Released
from flower_cl.privacy.tally import Tally
from flower_cl.protocol.messages import (
    Body,
    Decide,
    Exchange,
    Hello,
    Profile,
    Ready,
    Request,
    Speak,
    Voice,
    Voices,
)
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import ScoringTerms, Sealed, SealedDecide, SealedSpeak
from flower_cl.protocol.records import Header, from_bytes
from flower_cl.protocol.refusal import Refusal
from flower_cl.protocol.voices import check_voices
from flower_cl.storage.files import to_csv, write_atomically
from flower_cl.storage.stores import Store

REQUESTS = (Speak, Decide, ScoringTerms, SealedSpeak, SealedDecide)
KEYS = "scoring"
"""The archive with the keys of the latest sealed scoring."""


def profile(party: Party, hello: Hello, tally: Tally, key: IdKey | None) -> Profile:
    """The size of the party's batch and, once the parties have a ``key``, a hash of its ids."""
    check_kind(party, "label-sharing", hello.exchange)
    rows, ids = _batch(party)
    if party.disclosure.max_rows is not None:
        tally.check_rows({describe(rows): len(rows)}, party.disclosure.max_rows)
    if key is None:
        return Profile(rows=len(rows))
    as_given = rows.take(np.argsort(ids.order))
    columns = id_columns(as_given, key, "batch") if party.pool_ids is None else []
    fingerprint = key.fingerprint(ids, "batch")
    return Profile(rows=len(rows), fingerprint=fingerprint, id_columns=columns or None)


@dataclass(frozen=True)
class Scoring:
    """One request about the batch. ``store`` has the party's files of the trained run."""

    party: Party
    header: Header
    store: Store
    tally: Tally

    def answer(self, request: Request, membership: Callable[[], Membership | None]) -> Released:
        """Give level 1 for the batch, or combine everyone's and keep the scores in its folder."""
        exchange: Exchange = "open" if isinstance(request, Speak | Decide) else "sealed"
        check_kind(self.party, "label-sharing", exchange)
        if "collective" not in self.store.names():
            raise Refusal("state-lost", "Its folder has no finished label-sharing run of that id.")

        gate = Gate(self.party.disclosure, exchange)
        if isinstance(request, Speak | SealedSpeak):
            gate = replace(gate, precision=precision_in(self.store.read("collective")))
        reply: Body = Ready()
        match request:
            case Speak():
                reply = self._speak()
            case Decide():
                self._decide(request.voices, self.store.folder)
            case ScoringTerms():
                reply = self._offer_key(request, membership())
            case SealedSpeak():
                reply = self._speak_sealed(request, gate, membership())
            case SealedDecide():
                self._decide(self._unseal(request), self.store.folder)
        return gate.release(reply)

    def _speak(self) -> Voices:
        rows, _ = _batch(self.party)
        if self.party.disclosure.max_rows is not None:
            self.tally.charge_rows({describe(rows): len(rows)}, self.party.disclosure.max_rows)
        return as_voices(self._part().speak(rows))

    def _decide(self, voices: list[Voice], folder: Path) -> None:
        part = self._part()
        assert part.combiner is not None
        rows, ids = _batch(self.party)
        widths = [len(voice.classes) for voice in voices]
        check_stack(self.party, len(rows), len(part.combiner.classes), widths)
        outputs = part.decide(rows, as_spoken(voices, len(rows)) | part.speak(rows))
        _write_scores(folder, ids, part.combiner.classes, outputs)

    def _offer_key(self, terms: ScoringTerms, membership: Membership | None) -> Body:
        keyring = Keyring.agree(self.party.name, self.header.run, terms, membership)
        self.store.write(KEYS, keyring.dump())
        return keyring.offer(membership)

    def _speak_sealed(
        self, request: SealedSpeak, gate: Gate, membership: Membership | None
    ) -> Sealed:
        keyring = self._keyring()
        keyring.accept(request.keys, membership)
        keyring.check_listeners(request.listeners)
        self.store.write(KEYS, keyring.dump())
        said = gate.as_heard(self._speak())
        parcel = gate.seal(keyring, said, request.listeners, self.header.turn, "batch")
        return Sealed(parcels=[parcel])

    def _unseal(self, request: SealedDecide) -> list[Voice]:
        keyring = self._keyring()
        rows, _ = _batch(self.party)
        voices = []
        for delivery in request.deliveries:
            try:
                said = from_bytes(unseal(keyring, delivery, self.header.turn - 1, "batch"), Voices)
                check_voices(delivery.sender, said, len(rows), classes=None)
            except Malformed as fault:
                text = f"For the voice of {delivery.sender!r} it got {fault}."
                raise Refusal("bad-voice", text) from None
            voices += said.voices
        return voices

    def _keyring(self) -> Keyring:
        if KEYS not in self.store.names():
            raise Malformed("a request before the terms")
        return Keyring.restore(self.store.read(KEYS))

    def _part(self) -> CollectivePart:
        files = self.store.read("collective")
        return CollectivePart.restore(files, self.party.model, self.party.ensemble)


def _batch(party: Party) -> tuple[Rows, Ids]:
    """The batch's rows in the order of their ids, and those ids."""
    if party.batch is None:
        raise SetupError("It has no batch of new rows to score.")
    rows = indexed_by(party.pool_ids, as_rows(party.batch, "The batch"))
    ids = Ids.of(rows, "The batch")
    return rows.take(ids.order), ids


def _write_scores(folder: Path, ids: Ids, classes: list[Label], outputs: Floats) -> None:
    """One line for each row, in the order of the party's own file."""
    header = ["id", "prediction", *(f"p({label})" for label in classes)]
    lines = []
    for place in np.argsort(ids.order):
        probabilities = outputs[place]
        likeliest = classes[probabilities.argmax()]
        lines.append([ids.values[place], likeliest, *probabilities.round(6)])
    name = f"scores-{datetime.now(UTC):%Y%m%d-%H%M%S}-{ids.fingerprint[:6]}.csv"
    write_atomically(folder / name, to_csv([header, *lines]).encode())
