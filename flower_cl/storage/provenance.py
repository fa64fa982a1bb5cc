"""What model.zip records about the making of its model, and copying models into a later run."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from flower_cl.migrations.runs import provenance_from_run
from flower_cl.storage.files import (
    Files,
    folder_name,
    from_json,
    party_run_folder,
    source_of,
    to_json,
    write_archive,
    write_atomically,
)
from flower_cl.storage.run_folder import RunFolder

FILE = "provenance.json"
TALLY = "tally.zip"
KEPT_BASE = "base.json"
"""Marks a model.zip that holds the party's ``model``, and not its ``ensemble``."""
BEFORE_SELF_TRAINING = "as-taught"
"""The folder in model.zip with the model before it learned from the party's unlabeled rows."""


@dataclass(frozen=True)
class Provenance:
    """What a party's model was made from.

    It is saved in model.zip, so that the two can't be separated, and it never leaves the party.

    Attributes
    ----------
    party : the party's settings and the fingerprints of its rows, as a checkpoint has them.
    landmarks : by position, the fingerprints of a few rows of a pool that has no ids. None for a
        run that recorded none.
    kept_own : whether it is the model that the party had alone.
    held_back : the fingerprints of the train rows that it has never seen, if there are any.
    signature : the pretrained model's predictions for the party's first train rows.
    """

    family: str
    exchange: str
    party: dict[str, Any] = field(repr=False)
    landmarks: dict[str, str] | None = None
    kept_own: bool = False
    held_back: list[str] | None = None
    signature: list[float] | None = None

    def dump(self) -> Files:
        """Encode it as a member of model.zip."""
        return {FILE: to_json(asdict(self))}

    @classmethod
    def find(cls, model: Files) -> Self | None:
        """Read the provenance of a saved model, or return None if it was saved without one."""
        if FILE not in model:
            return None
        saved = from_json(model[FILE], source_of(model), needs=["family", "exchange", "party"])
        return cls(**{key.name: saved[key.name] for key in fields(cls) if key.name in saved})


def hand_over(earlier: RunFolder, names: list[str], folder: Path) -> None:
    """Copy these parties' models and tallies from an earlier run into a new run's folder.

    Simulated parties then have what real sites would have kept. A deployment's folder holds no
    models, so nothing is copied from it.
    """
    for name in set(names).intersection(earlier.names):
        model = earlier.archive(name, "model")
        if model is None:
            continue
        home = folder / "parties" / folder_name(name)
        home.mkdir(mode=0o700, parents=True, exist_ok=True)  # as a site makes it
        described = provenance_from_run(earlier.about, earlier.summary, name)
        if Provenance.find(model) is None and described is not None:
            model = model | Provenance(**described).dump()
        write_archive(party_run_folder(home.parent, name, earlier.id) / "model.zip", model)

        tally = earlier.path / "parties" / home.name / TALLY
        if tally.exists():
            write_atomically(home / TALLY, tally.read_bytes())
