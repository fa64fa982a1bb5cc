"""The only way out of a party.

Only a ``Gate`` makes a ``Released``, and a party sends or encrypts nothing else. The gate lets out
the fields that are listed here for the run's exchange and that the owner discloses, and no others.
It rounds probabilities. Numbers arrive coarse already, since making them so needs the model.

Each list maps a class in ``protocol/replies.py``, which explains its fields, to those that may
leave. A class that isn't listed can't leave at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats
from flower_cl.methods import ExchangeName
from flower_cl.privacy import noise
from flower_cl.privacy.budget import Budget, Charge
from flower_cl.privacy.disclosure import Disclosure, most_nominations
from flower_cl.privacy.tally import Tally
from flower_cl.protocol import replies
from flower_cl.protocol.base import Body, WithTag
from flower_cl.storage.files import content_hash
from flower_cl.tasks import DEFAULT_TASK, TASKS
from flower_cl.tasks.base import Precision, TaskKind

B = TypeVar("B", bound=Body)
Listed = dict[type[Body], set[str]]

INTERVAL = {"low", "high"}
FINAL_SCORES = {
    *("scored_on", "alone", "together", "standalone", "base", "kept_own"),
    *(*INTERVAL, "helped_by"),
}
SCORES = {"score", "ceiling", "test", "passed", *FINAL_SCORES}
"""The fields that ``scores = false`` withholds. ``passed`` is whether a party skipped training."""

TO_PEERS: Listed = {
    replies.Predictions: {
        *("predictions", "score", "class_counts", "source", "ceiling"),
        *("second_hand", "quantiles"),
    },
    replies.LevelOnePredictions: {"views"},
    replies.ViewPredictions: {"party", "view", "classes", "predictions"},
}
"""What a receiver may read."""

_ALWAYS: Listed = {
    replies.Declined: {"code", "count"},
    replies.Ready: set(),
    replies.Profile: {
        *("task", "classes", "numbered", "rows", "fingerprint", "max_rows"),
        *("ids", "test_rows", "test_fingerprint", "start", "digests", "voucher", "outline"),
        *("lacks_classes", "id_columns"),
    },
}
_KEYS: Listed = {
    replies.RunKey: {"public", "signature"},
    replies.Sent: {"envelopes"},
    replies.Ciphertext: {"ciphertext", "keys"},
}
_ROUNDS_AND_SCORES: Listed = {
    replies.Sent: {"envelopes", "dropped", "score", "test", "alone", "passed"},
    replies.Outcome: FINAL_SCORES,
}
TO_COORDINATOR: dict[ExchangeName, Listed] = {
    "open": {**_ALWAYS, **_ROUNDS_AND_SCORES, replies.Plaintext: {"payload"}, **TO_PEERS},
    "sealed": {
        **_ALWAYS,
        **_KEYS,
        **_ROUNDS_AND_SCORES,
        replies.Nominations: {"places", "dropped"},
    },
    "summed": {
        **_ALWAYS,
        **_KEYS,
        replies.MaskedShare: {"share", "passed"},
        replies.Outcome: set(),
    },
}
"""What the coordinator may read."""

UNDER_PRIVACY: Listed = {
    **_KEYS,
    replies.Declined: {"code", "count"},
    replies.Ready: set(),
    replies.Profile: {"rows", "fingerprint", "max_rows"},
    replies.Landmarks: {"positions"},
    replies.Votes: {"share"},
    replies.Outcome: set(),
}
"""What the coordinator may read in a private run. Nothing else leaves a party with a budget."""

NESTED = {"envelopes", "payload", "views"}
"""The fields that hold further bodies, each of which must be listed too."""


@dataclass(frozen=True)
class Released:
    """A body that has passed the gate. A reply is saved so, and a repeat gets the same bytes."""

    body: WithTag[Body]


@dataclass(frozen=True)
class Gate:
    """Cuts what one party sends in one reply down to what may leave, and charges its caps.

    Attributes
    ----------
    private : whether the run is under differential privacy.
    precision, kind : how predictions are packed.
    pool, views : in label sharing, the fingerprint by which its caps count, and the run's own cap.
    """

    disclosure: Disclosure
    exchange: ExchangeName = "open"
    private: bool = False
    precision: Precision = "float32"
    kind: TaskKind = field(default_factory=TASKS[DEFAULT_TASK])
    run: str = ""
    tally: Tally | None = None
    budget: Budget | None = None
    pool: str = ""
    views: int | None = None

    def release(self, reply: Body) -> Released:
        """Cut a reply down to what the coordinator may read."""
        listed = UNDER_PRIVACY if self._is_private else TO_COORDINATOR[self.exchange]
        return Released(self._cut(reply, listed))

    def release_to_peers(self, payload: Body) -> Released:
        """Cut a payload down to what a receiver may read: rounded, packed and charged for."""
        return Released(self._cut(payload, {} if self._is_private else TO_PEERS))

    def as_received(self, payload: B) -> B:
        """The payload as a receiver would get it, for a party that must work with the same."""
        return cast(B, self.release_to_peers(payload).body)

    def nominations(self, ids: Sequence[object], pool_rows: int) -> list[bool]:
        """For each of these rows, best first, whether its cap lets the party nominate it."""
        assert self.tally is not None
        stated = self.disclosure.max_nominations
        cap = most_nominations(pool_rows) if stated is None else stated
        rows = [str(row) for row in ids]
        return self.tally.take_nominations(self.pool, rows, cap, in_all=stated is not None)

    def with_noise(self, values: NDArray[np.int64], charge: Charge) -> NDArray[np.int64]:
        """Add noise, and charge the budget. One question always gets the same noisy values.

        Two values are appended: 1 and 0 if the party added all the noise, or else 0 and 1.
        """
        assert self.budget is not None
        sharing = charge.share is not None

        def draw() -> NDArray[np.int64]:
            noisy = noise.with_noise(values, charge.share or charge.scale)
            return np.append(noisy, [not sharing, sharing])

        return self.budget.release(charge, draw)

    @property
    def _is_private(self) -> bool:
        return self.private or self.disclosure.epsilon is not None

    def _cut(self, body: B, listed: Listed) -> B:
        """Rebuild a body with only its listed fields, and do the same for each body inside it."""
        kind = type(body)
        if kind not in listed:
            raise TypeError(f"{kind.__name__} may not leave a party in {self.exchange} exchange.")
        kept = {name: getattr(body, name) for name in listed[kind] - self._withheld()}
        if kept.get("predictions") is not None:
            kept["predictions"] = self._pack(kept["predictions"])
        for name in kept.keys() & NESTED:
            if isinstance(kept[name], list):
                kept[name] = [self._cut(inner, listed) for inner in kept[name]]
            else:
                kept[name] = self._cut(kept[name], listed)
        cut = kind(**kept)
        if isinstance(cut, replies.LevelOnePredictions) and self.pool:
            self._charge_views(cut)
        return cut

    def _withheld(self) -> set[str]:
        withheld = set()
        if not self.disclosure.scores:
            withheld |= SCORES
        if not self.disclosure.intervals:
            withheld |= INTERVAL
        if not self.disclosure.peer_help:
            withheld.add("helped_by")
        if not self.disclosure.class_counts:
            withheld.add("class_counts")
        return withheld

    def _pack(self, outputs: Floats) -> Any:
        blurred = self.disclosure.blur(outputs, self.kind)
        as_labels = self.disclosure.predictions == "labels" and "labels" in self.kind.precisions
        return self.kind.pack(blurred, "labels" if as_labels else self.precision)

    def _charge_views(self, level_one: replies.LevelOnePredictions) -> None:
        views = [x.predictions.tobytes() for x in level_one.views if x.view != "base"]
        if views:
            assert self.tally is not None
            cap = self.disclosure.views_within(self.views)
            digest = content_hash(*views)
            self.tally.charge_views(self.run, self.pool, digest, cap, self.disclosure.max_views)
