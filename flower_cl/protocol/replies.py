"""Everything that a party can send, in any method. ``privacy/gate.py`` lists when it may."""

from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import AfterValidator, Field

from flower_cl.core.limits import MAX_CLASSES, MAX_PARTIES
from flower_cl.core.settings import Count, Name, Natural
from flower_cl.embedding.landmarks import MAX_LANDMARKS
from flower_cl.errors import SetupError
from flower_cl.protocol.base import Array, Body, Classes, Fingerprint, Hex
from flower_cl.tasks import TaskName

MOST_ID_COLUMNS = 8
MOST_HELP = 100.0
"""The largest multiple of an even share that a party reports for a peer."""

Start: TypeAlias = Literal["carries-on", "no-model", "changed"]
Source: TypeAlias = Literal["pretrained", "peers"]
"""Where a model's knowledge is from, if not from its party's rows in this run."""
Quantile: TypeAlias = Annotated[float, Field(ge=0, le=1)]

Code: TypeAlias = Literal[
    "approval",
    "bad-key",
    "bad-request",
    "bad-sum",
    "bad-predictions",
    "budget",
    "changed",
    "disk-full",
    "error",
    "exchange",
    "family",
    "few-parties",
    "few-rows",
    "ids",
    "missing-ids",
    "no-partner",
    "no-party",
    "other-rows",
    "pool",
    "private-only",
    "refused",
    "repeated-ids",
    "rewound",
    "row-cap",
    "setup",
    "state-lost",
    "stranger",
    "task",
    "too-costly",
    "too-few-nodes",
    "view-cap",
]


class Ready(Body):
    """An acknowledgement."""

    tag = "Ready"


class Declined(Body):
    """A party's reply when it refuses or fails, and all that the coordinator learns of that.

    The ``code`` says what ``count`` counts.
    """

    tag = "Declined"

    code: Code
    count: Natural | None = None


class Refusal(SetupError):
    """Makes a party reply ``Declined`` with this code. The text stays in the party's own log."""

    def __init__(self, code: Code, text: str, count: int | None = None, party: str = "") -> None:
        super().__init__(text)
        self.code = code
        self.count = count
        self.party = party


# Before a run


def _ascending(digests: "Array") -> "Array":
    is_list = digests.dtype == np.uint64 and digests.ndim == 1 and len(digests) > 0
    if not (is_list and np.all(digests[:-1] < digests[1:])):
        raise ValueError("digests are 64 bits each, and ascend")
    return digests


class KeyedDigests(Body):
    """An HMAC of each id of the pool and, in label sharing, of the test set."""

    pool: Annotated[Array, AfterValidator(_ascending)]
    test: Annotated[Array, AfterValidator(_ascending)] | None = None


class Outline(Body):
    """A hash of a pool's columns, and one of its rows in any order."""

    columns: Fingerprint
    rows: Fingerprint


class IdColumn(Body):
    """Hashes under the parties' key of a column whose values never repeat, in rows with no ids.

    ``values`` is of their set, and ``order`` of their sequence. ``name`` is given only for a column
    that can hardly be anything but ids.
    """

    name: Fingerprint | None = None
    values: Fingerprint
    order: Fingerprint


class Profile(Body):
    """A party's classes, and enough about its pool to tell that all have the same.

    ``task`` is given for one whose ``classes`` are label columns or a time, whatever ``Hello`` has.
    ``numbered`` is how many classes its trained model numbers from 0, which may stand for others.
    ``lacks_classes`` says that its list looks whole, but its test rows have more classes.
    ``start`` says whether it carries on from its model of the run that ``Hello`` named.
    Where rows are matched by id, the fingerprints are under the parties' key, and None without it.
    ``voucher`` shows a partner that this party has the same pool ids.
    """

    tag = "Profile"

    task: TaskName | None = None
    classes: Classes = Field(default_factory=list)
    numbered: Annotated[int, Field(ge=1, le=MAX_CLASSES)] | None = None
    rows: Count
    fingerprint: Fingerprint | None = None
    max_rows: Count | None = None
    ids: list[int] | list[str] | None = None
    test_rows: Natural = 0
    test_fingerprint: Fingerprint | None = None
    start: Start | None = None
    digests: KeyedDigests | None = None
    voucher: Fingerprint | None = None
    outline: Outline | None = None
    lacks_classes: Literal[True] | None = None
    id_columns: Annotated[list[IdColumn], Field(max_length=2 * MOST_ID_COLUMNS)] | None = None


class RunKey(Ready):
    """A party's public key for a run. A site that is in no consortium has no signature."""

    tag = "RunKey"

    public: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    signature: Hex


# Payloads, which are for other parties and travel in envelopes


class Predictions(Body):
    """A model's predictions for some pool rows, and what its party reports about that model.

    Attributes
    ----------
    score : its latest validation score.
    source : see ``Source``. A model that learns only from "peers" has no predictions at first.
    ceiling : in place of a ``score``, a pretrained model's on rows that it may have memorised.
    second_hand : with several labels or numbers, the columns that it has learned only from peers.
    quantiles : for each column the quantile that it predicts, or None. Most models state none.
    """

    predictions: Array | None = None
    score: float | None = None
    class_counts: list[Annotated[int, Field(ge=0, le=2**40)]] | None = None
    source: Source | None = None
    ceiling: float | None = None
    second_hand: Annotated[list[Natural], Field(max_length=MAX_CLASSES)] | None = None
    quantiles: Annotated[list[Quantile | None], Field(max_length=MAX_CLASSES)] | None = None

    @property
    def is_untrained(self) -> bool:
        """Whether it is from a party with no labels, which has learned nothing yet."""
        return self.source == "peers" and self.predictions is None


class ViewPredictions(Body):
    """One model's probabilities in label sharing. ``view`` is that model's role, not its type."""

    party: Name
    view: Literal["base", "trees", "linear"]
    classes: Classes
    predictions: Array


class LevelOnePredictions(Body):
    """The predictions of some of a party's models in label sharing."""

    views: Annotated[list[ViewPredictions], Field(max_length=3)]


Payload: TypeAlias = Predictions | LevelOnePredictions


class Plaintext(Body):
    """An envelope in open exchange, which the coordinator can read."""

    payload: Payload


class Ciphertext(Body):
    """An envelope in sealed exchange: an encrypted payload, and its key for each receiver."""

    ciphertext: Array
    keys: dict[Name, Hex]


Envelope: TypeAlias = Ciphertext | Plaintext


# Replies in a round


class Sent(Body):
    """Envelopes for the coordinator to pass on, and what the coordinator itself is told.

    Attributes
    ----------
    dropped : the senders whose envelopes the party couldn't use.
    score, test, alone : its validation score, its test score, and its test score without peers.
    passed : in a run that stops early, whether it skipped training, having nothing new to learn.
    """

    tag = "Sent"

    envelopes: list[Envelope] = Field(default_factory=list)
    dropped: list[Name] = Field(default_factory=list)
    score: float | None = None
    test: float | None = None
    alone: float | None = None
    passed: bool | None = None


class MaskedShare(Body):
    """One party's share of a secure sum.

    ``share`` is None when no sum is left to make. ``passed`` is as in ``Sent``.
    """

    tag = "Masked"

    share: Array | None = None
    passed: bool | None = None


class Nominations(Body):
    """The rows that a party most wants labeled, as places among those that can still be asked."""

    tag = "Nominations"

    places: list[Natural]
    dropped: list[Name]


Positions: TypeAlias = Annotated[list[Natural], Field(max_length=MAX_LANDMARKS)]


class Landmarks(Body):
    """The pool rows at which the parties vote in private sharing. They depend on the pool alone."""

    tag = "Landmarks"

    positions: Positions


class Votes(Body):
    """A party's votes by landmark and class, with noise and, in summed exchange, masks."""

    tag = "Votes"

    share: Array


HelpedBy: TypeAlias = Annotated[
    dict[Name, Annotated[float, Field(ge=0, le=MOST_HELP)]], Field(max_length=MAX_PARTIES)
]


class Outcome(Body):
    """A party's final scores, and what else it shares of them. docs/run-folder.md explains each."""

    tag = "Outcome"

    scored_on: Literal["test", "validation", "estimate"] | None = None
    alone: float | None = None
    together: float | None = None
    standalone: float | None = None
    base: float | None = None
    kept_own: bool | None = None
    low: float | None = None
    high: float | None = None
    helped_by: HelpedBy | None = None
