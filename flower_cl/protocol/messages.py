"""The coordinator's requests and the parties' replies. No other field can be sent."""

from typing import Annotated, ClassVar, Literal, Self, TypeAlias

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    ValidationError,
    model_validator,
)

from flower_cl.core.limits import MAX_CLASSES, MAX_PARTIES
from flower_cl.core.settings import Count, Name, Natural, Positive, Share
from flower_cl.data.labels import Label
from flower_cl.methods.label_sharing.queries import SamplingName
from flower_cl.methods.prediction_sharing.aggregation import Recipe
from flower_cl.methods.prediction_sharing.heard import Origin
from flower_cl.methods.prediction_sharing.schedule import Timetable
from flower_cl.metrics.builtin import MetricName
from flower_cl.protocol.packing import Malformed, Precision

VERSION = 4
CLASS_NAME_BYTES = 4000
MOST_ID_COLUMNS = 8
RUN_ID = r"^[0-9a-f]{12}$"


def _storable(label: Label) -> Label:
    """Half a surrogate pair can't be encoded, so it could be neither saved nor printed."""
    if len(str(label).encode()) > CLASS_NAME_BYTES:
        raise ValueError(f"a class's name has at most {CLASS_NAME_BYTES:,} bytes")
    return label


def _ascending(digests: "Array") -> "Array":
    is_list = digests.dtype == np.uint64 and digests.ndim == 1 and len(digests) > 0
    if not (is_list and np.all(digests[:-1] < digests[1:])):
        raise ValueError("digests are 64 bits each, and ascend")
    return digests


Array: TypeAlias = InstanceOf[np.ndarray]
ClassName: TypeAlias = Annotated[Label, AfterValidator(_storable)]
Classes: TypeAlias = Annotated[list[ClassName], Field(max_length=MAX_CLASSES)]
Span: TypeAlias = Annotated[list[Natural], Field(min_length=2, max_length=2)]
"""The first of some training steps, and the first after them."""
Exchange: TypeAlias = Literal["open", "sealed", "summed"]
Fingerprint: TypeAlias = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
RunId: TypeAlias = Annotated[str, Field(pattern=RUN_ID)]
Start: TypeAlias = Literal["carries-on", "no-model", "changed"]
Family: TypeAlias = Literal["prediction-sharing", "label-sharing", "joint-scoring"]
Match: TypeAlias = Literal["rows", "id", "common-ids"]
DigestList: TypeAlias = Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(min_length=1)]
Code: TypeAlias = Literal[
    "bad-key",
    "bad-request",
    "bad-sum",
    "bad-voice",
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


class Body(BaseModel):
    """A message's content. Unknown fields and values of the wrong type are refused."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True
    )


class Request(Body):
    """``reply`` is the kind that answers it. One that is ``aside`` trains nothing."""

    aside: ClassVar[bool] = False
    category: ClassVar[str] = "query"
    reply: ClassVar[type[Body]]


class Declined(Body):
    """All that the coordinator learns of a failure. The code says what ``count`` counts."""

    code: Code
    count: Natural | None = None


class Ready(Body):
    """An acknowledgement."""


# Both families begin with Hello and Terms, and end with Finish.


class Digests(Body):
    """The common ids as a party's checkpoints hold them. With no key, these never travel."""

    pool: DigestList
    test: DigestList | None = None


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

    ``numbered`` is how many classes its trained model numbers from 0, which may stand for others.
    ``lacks_classes`` says that its list looks whole, but its test rows have more classes.
    ``start`` says whether it carries on from its model of the run that ``Hello`` named.
    Where rows are matched by id, the fingerprints are under the parties' key, and None without it.
    ``voucher`` shows a partner that this party has the same pool ids.
    """

    classes: Classes = []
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


class Hello(Request):
    """Asks a node who it is, for a run of this kind, which may ``start_from`` an earlier one.

    Attributes
    ----------
    match : with "rows" a party takes its pool as it is, which label sharing then sorts by id.
    keyed : whether the parties have agreed a key, under which to compare their ids.
    common : for "common-ids", those that all have, once that is known.
    resumed : whether the party takes the common ids from its own checkpoint instead.
    vouchers : in label sharing, asks for the pool's ids, with the proof that a partner has them.
    outline : whether to tell more of its pool, since the pools have been found to differ.
    private : whether the run is one of private sharing.
    """

    reply = Profile
    family: Family
    regression: bool = False
    exchange: Exchange = "open"
    start_from: RunId | None = None
    match: Match = "rows"
    keyed: bool = False
    common: KeyedDigests | Digests | None = None
    resumed: bool = False
    vouchers: Annotated[dict[Name, Fingerprint], Field(max_length=2)] | None = None
    outline: bool = False
    private: bool = False

    @property
    def is_by_id(self) -> bool:
        """Whether rows are matched by their ids."""
        return self.match != "rows" or self.family != "prediction-sharing"

    @property
    def asks_for_digests(self) -> bool:
        """Whether the common ids are yet to be found."""
        return self.match == "common-ids" and self.common is None and not self.resumed

    @model_validator(mode="after")
    def _common_fits(self) -> Self:
        if self.common is not None and self.match != "common-ids":
            raise ValueError("the common ids go with that way of matching")
        return self


class Opener(Request):
    """The first turn of a run. Unless it is open, each party signs it along with a fresh key.

    Attributes
    ----------
    parties : everyone who may listen.
    nonce : tells one attempt at a run from the next.
    """

    reply = Ready
    exchange: Exchange = "open"
    parties: Annotated[list[Name], Field(max_length=MAX_PARTIES)] = []
    nonce: Annotated[str, Field(max_length=32)] = ""


class Terms(Opener):
    """What the parties of either family agree to."""

    seed: int
    classes: Classes
    metric: MetricName
    precision: Precision
    calibrate: bool = False
    match: Match = "rows"
    common: KeyedDigests | Digests | None = None

    @model_validator(mode="after")
    def _common_fits(self) -> Self:
        if (self.match == "common-ids") != (self.common is not None):
            raise ValueError("the common ids go with that way of matching")
        return self


class Renewal(Opener):
    """Changes the terms of a run that began in open exchange. The party keeps what it has learned.

    Each field but the ``nonce`` takes the place of the terms' field of that name.
    """

    aside = True
    exchange: Literal["open", "sealed"] = "open"
    calibrate: bool

    @classmethod
    def of(cls, terms: Terms) -> Self:
        """The request that leads to these terms."""
        return cls(**{name: getattr(terms, name) for name in cls.model_fields})

    def applied_to(self, terms: Terms) -> Terms:
        """The new terms, or ``Malformed``."""
        if terms.exchange != "open":
            raise Malformed("new terms for a run that has its keys")
        try:
            return terms.model_validate(dict(terms) | dict(self) | {"nonce": terms.nonce})
        except ValidationError:
            raise Malformed("new terms that don't fit the run") from None


class Save(Request):
    """Asks a party that keeps its state in memory to write it down."""

    reply = Ready


class Outcome(Body):
    """A party's final scores. docs/run-folder.md explains each."""

    scored_on: Literal["test", "validation", "estimate"] | None = None
    alone: float | None = None
    together: float | None = None
    standalone: float | None = None
    base: float | None = None
    kept_own: bool | None = None


class Finish(Request):
    """Asks a party to save its model."""

    category = "evaluate"
    reply = Outcome


# Prediction sharing


class PredictionTerms(Terms):
    """``PredictionSharing``'s settings, with the pool rows and the steps that the run has.

    There is no ``recipe`` where the coordinator applies a rule of the user's own.

    Attributes
    ----------
    stops_early : whether a party passes over a lesson with nothing new, and says so.
    start_from : the id of the earlier run, from whose models the parties carry on.
    rounds_before, drawn_before : its rounds, and the pool rows that its steps drew.
    """

    rows: Count
    steps: Natural
    batch_size: Count
    own_batch_size: Natural
    score_every: Natural | None
    review_every: Natural
    anneal: Positive | None
    confidence: bool
    validation_share: Share
    refits: Count | None
    refit_rows: Count
    keep_own: bool
    class_counts: bool
    merge_steps: bool = False
    smooth: bool = False
    stops_early: bool = False
    recipe: Recipe | None = None
    start_from: RunId | None = None
    rounds_before: Annotated[int, Field(ge=0, le=2**40)] = 0
    drawn_before: Annotated[int, Field(ge=0, le=2**50)] = 0

    @model_validator(mode="after")
    def _recipe_fits(self) -> Self:
        if self.recipe is not None and self.recipe.regression != self.regression:
            raise ValueError("the recipe is for the other task")
        return self

    @property
    def regression(self) -> bool:
        """Whether the parties predict numbers."""
        return not self.classes

    @property
    def width(self) -> int:
        """The columns of a prediction."""
        return len(self.classes) or 1

    @property
    def timetable(self) -> Timetable:
        """Which pool rows belong to which step."""
        return Timetable(self.seed, self.rows, self.batch_size, self.drawn_before)

    def precision_of(self, recipe: Recipe) -> Precision:
        """How that recipe's targets travel."""
        return "labels" if recipe.hard else self.precision


class PredictionRenewal(Renewal):
    """What can change of ``PredictionTerms``."""

    merge_steps: bool
    smooth: bool
    stops_early: bool
    recipe: Recipe | None


class Predictions(Body):
    """A party's voice on the block ahead, with its latest validation and test scores.

    Attributes
    ----------
    origin : see ``Origin``. A "taught" voice has no predictions until it has learned.
    ceiling : in place of a ``score``, a brought model's on rows that it may know by heart.
    passed : in a run that stops early, whether it passed over the lesson.
    """

    predictions: Array | None = None
    score: float | None = None
    test: float | None = None
    class_counts: list[Annotated[int, Field(ge=0, le=2**40)]] | None = None
    origin: Origin | None = None
    ceiling: float | None = None
    passed: bool | None = None

    @property
    def is_silent(self) -> bool:
        """Whether it is from a party with no labels, which has learned nothing yet."""
        return self.origin == "taught" and self.predictions is None


class Lesson(Request):
    """Learn these targets, then predict the steps from ``ahead[0]`` to before ``ahead[1]``.

    ``targets`` has the distinct pool rows of each span of steps in turn.
    """

    category = "train"
    reply = Predictions
    spans: list[Span]
    targets: Array | None
    ahead: Span
    test: bool


class Forwarded(Body):
    """The predictions about a span of steps that reach a party, along edges of these weights."""

    span: Span
    edges: dict[Name, Positive]
    voices: dict[Name, Predictions]


class OpenLesson(Request):
    """A ``Lesson`` that brings the predictions of round ``made_in``, in place of targets."""

    category = "train"
    reply = Predictions
    hearings: list[Forwarded]
    made_in: Natural
    ahead: Span
    test: bool


# Label sharing. Rows are in the order of their ids: the pool's, and then the test set's.


class LabelTerms(Terms):
    """``LabelSharing``'s settings. A party keeps them as narrowed by its own disclosure.

    Attributes
    ----------
    rounds : how many are planned.
    test_rows : whether the voices cover the test rows too.
    views : how often at most a party releases refitted views. None is every round.
    sampling, batch_size : how a party ranks the rows, where it does so itself.
    """

    method: Literal["stack", "ensemble"]
    rounds: Natural = 0
    test_rows: bool = True
    views: Natural | None = None
    sampling: SamplingName | Literal["own"] = "random"
    batch_size: Count = 1


class LabelRenewal(Renewal):
    """What can change of ``LabelTerms``."""

    rounds: Natural
    sampling: SamplingName | Literal["own"]
    batch_size: Count


class Voice(Body):
    """One model's probabilities. ``view`` is its role, the same for every party, not its type."""

    party: Name
    view: Literal["base", "trees", "linear"]
    classes: Classes
    predictions: Array


class Bought(Body):
    """Every label so far, so that a party that missed a round lacks nothing."""

    classes: Classes
    positions: list[Natural]
    codes: list[Natural]


class Voices(Body):
    """A party's level 1."""

    voices: Annotated[list[Voice], Field(max_length=3)]


class Refit(Request):
    """Asks for level-1 predictions: the refitted views' and, once, the frozen base model's.

    ``round`` is how many of the planned rounds the labels amount to, and all of them in the last.
    """

    category = "train"
    reply = Voices
    bought: Bought
    base: bool
    round: Natural = 0


class Verdict(Body):
    """Level-2 predictions for the pool rows that have no label."""

    predictions: Array | None = None
    test: float | None = None
    alone: float | None = None


class Combine(Request):
    """Brings the level 1 of those whom a party ``hears``, and asks for its level 2."""

    category = "evaluate"
    reply = Verdict
    round: Natural
    bought: Bought
    hears: dict[Name, Positive]
    voices: list[Voice]


# Scoring a new batch, with the models of a finished run


class Speak(Request):
    """Asks for level 1 about the party's batch."""

    reply = Voices


class Decide(Request):
    """Brings the others' level 1, for the party to score its batch."""

    category = "evaluate"
    reply = Ready
    voices: list[Voice]
