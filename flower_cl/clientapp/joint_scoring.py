"""A party's side of scoring a new batch together, with the models of a finished run."""

from datetime import UTC, datetime

import numpy as np

from flower_cl.base.arrays import Rows, take
from flower_cl.clientapp.labels.collective import CollectivePart
from flower_cl.clientapp.labels.participant import as_spoken, as_voices, check_cap
from flower_cl.clientapp.participant import Refusal
from flower_cl.clientapp.stores import FolderStore, Store
from flower_cl.data.features import as_rows
from flower_cl.data.ids import Ids
from flower_cl.errors import SetupError
from flower_cl.party import Party
from flower_cl.protocol.messages import Body, Decide, Hello, Profile, Ready, Speak
from flower_cl.storage.files import to_csv, write_atomically


def profile(party: Party, hello: Hello) -> Profile:
    rows, ids = _batch(party)
    return Profile(classes=[], rows=len(rows), fingerprint=ids.fingerprint)


def answer(party: Party, store: Store, request: Speak | Decide) -> Body:
    if not isinstance(store, FolderStore) or "collective" not in store.names():
        raise Refusal("state-lost", "Its folder holds no finished label-sharing run of that id.")
    member = CollectivePart.restore(store.read("collective"), party.model, party.ensemble)
    rows, ids = _batch(party)
    own = member.speak(rows)
    if isinstance(request, Speak):
        return as_voices(own)
    assert member.combiner is not None
    classes = member.combiner.classes
    outputs = member.decide(rows, as_spoken(request.voices, len(rows)) | own)
    lines = [
        [ids.values[at], classes[outputs[at].argmax()], *outputs[at].round(6)]
        for at in np.argsort(ids.order)
    ]
    header = ["id", "prediction", *(f"p({label})" for label in classes)]
    name = f"scores-{datetime.now(UTC):%Y%m%d-%H%M%S}-{ids.fingerprint[:6]}.csv"
    write_atomically(store.folder / name, to_csv([header, *lines]).encode())
    return Ready()


def _batch(party: Party) -> tuple[Rows, Ids]:
    if party.batch is None:
        raise SetupError("It has no batch of new rows to score.")
    rows = as_rows(party.batch, "The batch")
    check_cap(party, len(rows))
    ids = Ids.of(rows, "The batch")
    return take(rows, ids.order), ids
