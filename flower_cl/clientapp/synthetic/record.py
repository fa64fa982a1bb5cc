"""What a party keeps of a run's survey, in survey.zip. The pool itself is drawn anew from it."""

import io
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Self

import numpy as np

from flower_cl.clientapp.links.open import Occasion
from flower_cl.errors import Damaged
from flower_cl.methods.predictions.summed import Whole
from flower_cl.privacy.gate import Released
from flower_cl.privacy.keys import Keyring
from flower_cl.protocol.private import SurveyTerms
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.storage.files import content_hash, from_json, nest, pack_arrays, to_json, unnest
from flower_cl.storage.stores import Store

SURVEY = "survey"


@dataclass
class Position:
    """How far the survey has come.

    Attributes
    ----------
    request : the hash of the last request, which came in that ``turn``.
    awaited : the kind that must come next. It is empty once the survey is over.
    transcript : the hash of every request so far, and of the group's secret.
    asked : the length of the sum that the party has last added to.
    """

    turn: int
    request: str
    awaited: str
    transcript: str = ""
    group_secret: str = ""
    asked: int = 0

    def is_repeat(self, occasion: Occasion) -> bool:
        """Whether this is the last request again."""
        return (occasion.header.turn, occasion.digest) == (self.turn, self.request)


@dataclass
class SurveyRecord:
    """``totals`` are the sums so far, and ``reply`` is what a repeat of the last request gets."""

    terms: SurveyTerms
    keyring: Keyring
    position: Position
    reply: Released
    totals: list[Whole] = field(default_factory=list)

    @property
    def fingerprint(self) -> str:
        """That of the pool. Drawn rows may differ in the last bit between processors."""
        sums = (total.astype("<i8").tobytes() for total in self.totals)
        return content_hash(str(self.terms.seed).encode(), *sums)

    def save(self, store: Store) -> None:
        """Before the reply leaves, so that no mask is ever used on anything else."""
        totals = {str(place): total for place, total in enumerate(self.totals)}
        files = {
            "position.json": to_json(asdict(self.position)),
            **self.keyring.dump(),
            **nest("terms", dump_body(self.terms)),
            **nest("reply", self.reply.dump()),
            **nest("totals", pack_arrays(totals)),
        }
        store.write(SURVEY, files)

    @classmethod
    def find(cls, store: Store) -> Self | None:
        """The run's record, if it has a sound one."""
        if SURVEY not in store.names():
            return None
        with suppress(Damaged):
            files = store.read(SURVEY)
            totals = unnest("totals", files)
            position = from_json(files["position.json"])
            return cls(
                restore_body(unnest("terms", files)),
                Keyring.restore(files),
                Position(**position),
                Released.restore(unnest("reply", files)),
                [np.load(io.BytesIO(totals[f"{place}.npy"])) for place in range(len(totals))],
            )
        return None
