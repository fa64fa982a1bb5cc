"""A party's side of scoring a new batch together, with the models of a finished run."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from flower_cl.base.arrays import Floats
from flower_cl.clientapp.labels.collective import CollectivePart
from flower_cl.clientapp.labels.participant import check_cap
from flower_cl.clientapp.labels.voices import as_spoken, as_voices
from flower_cl.clientapp.participant import Refusal
from flower_cl.clientapp.stores import FolderStore, Store
from flower_cl.data.ids import Ids
from flower_cl.data.labels import Label
from flower_cl.data.rows import Rows, as_rows
from flower_cl.errors import SetupError
from flower_cl.party import Party
from flower_cl.protocol.messages import Body, Decide, Hello, Profile, Ready, Speak
from flower_cl.storage.files import to_csv, write_atomically


def profile(party: Party, hello: Hello) -> Profile:
    """The size of the party's batch, and a hash of its ids."""
    rows, ids = _batch(party)
    return Profile(classes=[], rows=len(rows), fingerprint=ids.fingerprint)


def answer(party: Party, store: Store, request: Speak | Decide) -> Body:
    """Give level 1 for the batch, or combine everyone's and keep the scores in its folder."""
    if not isinstance(store, FolderStore) or "collective" not in store.names():
        raise Refusal("state-lost", "Its folder holds no finished label-sharing run of that id.")
    part = CollectivePart.restore(store.read("collective"), party.model, party.ensemble)
    rows, ids = _batch(party)
    own = part.speak(rows)
    if isinstance(request, Speak):
        return as_voices(own)
    assert part.combiner is not None
    heard = as_spoken(request.voices, len(rows))
    outputs = part.decide(rows, heard | own)
    _write_scores(store.folder, ids, part.combiner.classes, outputs)
    return Ready()


def _batch(party: Party) -> tuple[Rows, Ids]:
    """The batch's rows in the order of their ids, and those ids."""
    if party.batch is None:
        raise SetupError("It has no batch of new rows to score.")
    rows = as_rows(party.batch, "The batch")
    check_cap(party, len(rows))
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
