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
BEFORE_SELF_TRAINING = "as-taught"
"""The folder in model.zip with the model before it learned from the party's unlabeled rows."""


@dataclass(frozen=True)
class Provenance:
    """It never leaves the party.

    Attributes
    ----------
    party : the party's settings and the fingerprints of its rows, as a checkpoint has them.
    landmarks : by position, the fingerprints of a few rows of a pool that has no ids. None for a
        run that recorded none.
    kept_own : whether it is the model that the party had alone.
    held_back : the fingerprints of the train rows that it has never seen, if there are any.
    signature : what the model that the party brought says of its first train rows.
    """

    family: str
    exchange: str
    party: dict[str, Any] = field(repr=False)
    landmarks: dict[str, str] | None = None
    kept_own: bool = False
    held_back: list[str] | None = None
    signature: list[float] | None = None

    def dump(self) -> Files:
        """Its part of model.zip."""
        return {FILE: to_json(asdict(self))}

    @classmethod
    def find(cls, model: Files) -> Self | None:
        """That of a saved model. Earlier releases wrote none."""
        if FILE not in model:
            return None
        saved = from_json(model[FILE], source_of(model), needs=["family", "exchange", "party"])
        return cls(**{key.name: saved[key.name] for key in fields(cls) if key.name in saved})


TALLY = "tally.zip"


def hand_over(earlier: RunFolder, names: list[str], folder: Path) -> None:
    """Copy these parties' models and tallies into a new run's folder. A deployment has none."""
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


KEPT_BASE = "base.json"
"""In a model's archive, the sign that it is of the party's ``model``, and not its ``ensemble``."""
