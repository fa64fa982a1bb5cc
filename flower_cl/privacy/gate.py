"""The only way out of a party.

Only a ``Gate`` makes a ``Released``, and the handlers send nothing else. It lets out the fields
that are listed here for the run's exchange and that the owner discloses, and no others. It rounds
probabilities. Numbers arrive coarse, since that needs the model: see ``predictions/coarse.py``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats
from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.sealing import seal
from flower_cl.methods.private_sharing import messages as votes
from flower_cl.privacy import noise
from flower_cl.privacy.budget import Budget, Charge
from flower_cl.privacy.disclosure import Disclosure, most_nominations
from flower_cl.privacy.tally import Tally
from flower_cl.protocol import messages, private
from flower_cl.protocol.messages import Body, Exchange, LabelTerms, PredictionTerms, Terms, Voices
from flower_cl.protocol.packing import Precision, pack
from flower_cl.protocol.records import dump_body, restore_body, to_bytes
from flower_cl.storage.files import Files, content_hash

B = TypeVar("B", bound=Body)
Listed = dict[type[Body], set[str]]

FINAL_SCORES = {"scored_on", "alone", "together", "standalone", "base", "kept_own"}
SCORES = {"score", "ceiling", "test", "passed", *FINAL_SCORES}

VOICES: Listed = {
    messages.Predictions: {
        *("predictions", "score", "test", "class_counts"),
        *("origin", "ceiling", "passed"),
    },
    messages.Voice: {"party", "view", "classes", "predictions"},
    messages.Voices: {"voices"},
    messages.Verdict: {"predictions", "test", "alone"},
}
"""What a listener may hear."""

_ALWAYS: Listed = {
    messages.Declined: {"code", "count"},
    messages.Ready: set(),
    messages.Profile: {
        *("classes", "numbered", "rows", "fingerprint", "max_rows"),
        *("ids", "test_rows", "test_fingerprint", "start", "digests", "voucher", "outline"),
        *("lacks_classes", "id_columns"),
    },
}
_KEYS: Listed = {private.RunKey: {"public", "signature"}}
IN_THE_CLEAR: dict[Exchange, Listed] = {
    "open": {**_ALWAYS, **VOICES, messages.Outcome: FINAL_SCORES},
    "sealed": {
        **_ALWAYS,
        **_KEYS,
        private.Sealed: {"parcels", "dropped", "score", "test", "alone", "passed"},
        private.Nominations: {"places", "dropped"},
        messages.Outcome: FINAL_SCORES,
    },
    "summed": {
        **_ALWAYS,
        **_KEYS,
        private.Sealed: {"parcels"},
        private.Masked: {"share", "passed"},
        messages.Outcome: set(),
    },
}
"""What the coordinator may read."""

UNDER_PRIVACY: Listed = {
    **_KEYS,
    messages.Declined: {"code", "count"},
    messages.Ready: set(),
    messages.Profile: {"rows", "fingerprint", "max_rows"},
    private.Sealed: {"parcels"},
    votes.Landmarks: {"positions"},
    votes.Votes: {"share"},
    messages.Outcome: set(),
}
"""What it may read in private sharing, and all that ever leaves a party with a budget."""


@dataclass(frozen=True)
class Released:
    """A reply that has passed the gate. It is saved as it is, and a repeat gets the same bytes."""

    body: Body

    def dump(self) -> Files:
        """Its part of a checkpoint."""
        return dump_body(self.body)

    @classmethod
    def restore(cls, files: Files) -> "Released":
        """Read back a dump."""
        return cls(restore_body(files))


@dataclass(frozen=True)
class Gate:
    """One party's gate, for one reply. Before ``terms`` are agreed it needs only a disclosure."""

    disclosure: Disclosure
    exchange: Exchange = "open"
    terms: Terms | None = None
    tally: Tally | None = None
    run: str = ""
    budget: Budget | None = None
    pool: str = ""  # in label sharing, the fingerprint by which its caps count
    precision: Precision = "float32"  # where there are no terms, as when a finished run scores rows

    def release(self, reply: Body) -> Released:
        """A reply as the coordinator may read it."""
        listed = UNDER_PRIVACY if self._is_private else IN_THE_CLEAR[self.exchange]
        return Released(self._cut(reply, listed))

    def as_heard(self, voice: B) -> B:
        """A voice as a listener may hear it: blurred, packed and charged for."""
        return self._cut(voice, {} if self._is_private else VOICES)

    def nominations(self, ids: Sequence[object], pool_rows: int) -> list[bool]:
        """For each of these rows, best first, whether its cap lets the party nominate it."""
        assert self.tally is not None
        stated = self.disclosure.max_nominations
        cap = most_nominations(pool_rows) if stated is None else stated
        rows = [str(row) for row in ids]
        return self.tally.take_nominations(self.pool, rows, cap, in_all=stated is not None)

    def with_noise(self, true_votes: NDArray[np.int64], charge: Charge) -> NDArray[np.int64]:
        """Votes as they may leave, charged for. One question always gets the same noisy votes."""
        assert self.budget is not None
        sharing = charge.share is not None

        def draw() -> NDArray[np.int64]:
            noisy = noise.with_noise(true_votes, charge.share or charge.scale)
            return np.append(noisy, [not sharing, sharing])

        return self.budget.release(charge, draw)

    def seal(
        self, keyring: Keyring, heard: Body, listeners: Sequence[str], turn: int, topic: str
    ) -> private.Parcel:
        """Encrypt what ``as_heard`` gave, or some rows of it."""
        return seal(keyring, to_bytes(heard), listeners, turn, topic)

    @property
    def _is_private(self) -> bool:
        return self.disclosure.epsilon is not None or isinstance(self.terms, votes.PrivateTerms)

    def _cut(self, body: B, listed: Listed) -> B:
        kind = type(body)
        if kind not in listed:
            raise TypeError(f"{kind.__name__} may not leave a party in {self.exchange} exchange.")
        kept = {name: getattr(body, name) for name in listed[kind] - self._withheld()}
        if kept.get("predictions") is not None:
            kept["predictions"] = self._pack(kept["predictions"])
        if "voices" in kept:
            kept["voices"] = [self._cut(voice, listed) for voice in kept["voices"]]
        cut = kind(**kept)
        if isinstance(cut, Voices):
            self._charge_views(cut)
        return cut

    def _withheld(self) -> set[str]:
        withheld = set()
        if not self.disclosure.scores:
            withheld |= SCORES
        if not self.disclosure.class_counts:
            withheld.add("class_counts")
        return withheld

    def _pack(self, outputs: Floats) -> Any:
        terms = self.terms
        regression = isinstance(terms, PredictionTerms) and terms.regression
        blurred = self.disclosure.blur(outputs, regression=regression)
        if self.disclosure.predictions == "labels" and not regression:
            return pack(blurred, "labels")
        return pack(blurred, terms.precision if terms else self.precision)

    def _charge_views(self, said: Voices) -> None:
        if not isinstance(self.terms, LabelTerms):
            return
        views = [voice.predictions.tobytes() for voice in said.voices if voice.view != "base"]
        if views:
            assert self.tally is not None
            cap = self.disclosure.views_within(self.terms.views)
            digest = content_hash(*views)
            self.tally.charge_views(self.run, self.pool, digest, cap, self.disclosure.max_views)
