"""What a party's model was made from. It lies in model.zip, so that the two can't come apart."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from flower_cl.storage.files import Files, from_json, source_of, to_json

FILE = "provenance.json"
AS_TAUGHT = "as-taught"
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
