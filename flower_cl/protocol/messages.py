"""The coordinator's requests and the parties' replies. No other field can be sent."""

from typing import Annotated, ClassVar, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, InstanceOf

from flower_cl.base.limits import MAX_CLASSES
from flower_cl.base.settings import Count, Name, Natural, Positive, Share
from flower_cl.data.labels import Label
from flower_cl.methods.metrics import MetricName
from flower_cl.methods.predictions.recipe import Recipe
from flower_cl.protocol.packing import Precision

VERSION = 2

Array: TypeAlias = InstanceOf[np.ndarray]
Classes: TypeAlias = Annotated[list[Label], Field(max_length=MAX_CLASSES)]
Fingerprint: TypeAlias = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Family: TypeAlias = Literal["prediction-sharing", "label-sharing", "joint-scoring"]
Code: TypeAlias = Literal[
    "bad-request",
    "changed",
    "error",
    "missing-ids",
    "no-party",
    "repeated-ids",
    "row-cap",
    "setup",
    "state-lost",
    "too-few-nodes",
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
    """All that the coordinator learns of a failure."""

    code: Code
    count: Natural | None = None


class Ready(Body):
    """An acknowledgement."""


# Both families begin with Hello and Terms, and end with Finish.


class Profile(Body):
    classes: Classes
    rows: Count
    fingerprint: Fingerprint
    max_rows: Count | None = None
    ids: list[int] | list[str] | None = None
    test_rows: Natural = 0
    test_fingerprint: Fingerprint | None = None


class Hello(Request):
    reply = Profile
    family: Family
    regression: bool = False


class Terms(Request):
    reply = Ready
    seed: int
    classes: Classes
    metric: MetricName
    precision: Precision


class Save(Request):
    """Asks a party that keeps its state in memory to write it down."""

    reply = Ready


class Outcome(Body):
    scored_on: Literal["test", "validation", "estimate"] | None = None
    alone: float | None = None
    together: float | None = None
    standalone: float | None = None
    base: float | None = None
    kept_own: bool | None = None


class Finish(Request):
    category = "evaluate"
    reply = Outcome


# Prediction sharing


class PredictionTerms(Terms):
    """``PredictionSharing``'s settings, with the pool rows and the steps that the run has."""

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

    @property
    def regression(self) -> bool:
        """Whether the parties predict numbers."""
        return not self.classes

    @property
    def width(self) -> int:
        """The columns of a prediction."""
        return len(self.classes) or 1

    def precision_of(self, recipe: Recipe) -> Precision:
        """How that recipe's targets travel."""
        return "labels" if recipe.hard else self.precision


class Predictions(Body):
    predictions: Array | None = None
    score: float | None = None
    test: float | None = None
    class_counts: list[Annotated[int, Field(ge=0, le=2**40)]] | None = None


class Lesson(Request):
    """Learn these targets, then predict the steps from ``ahead[0]`` to before ``ahead[1]``.

    ``targets`` has the distinct pool rows of each span of steps in turn.
    """

    category = "train"
    reply = Predictions
    spans: list[Annotated[list[Natural], Field(min_length=2, max_length=2)]]
    targets: Array | None
    ahead: Annotated[list[Natural], Field(min_length=2, max_length=2)]
    test: bool


# Label sharing. Rows are in the order of their ids: the pool's, and then the test set's.


class LabelTerms(Terms):
    method: Literal["stack", "ensemble"]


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
    voices: Annotated[list[Voice], Field(max_length=3)]


class Refit(Request):
    """Asks for level-1 predictions: the refitted views' and, once, the frozen base model's."""

    category = "train"
    reply = Voices
    bought: Bought
    base: bool


class Verdict(Body):
    """Level-2 predictions for the pool rows that have no label."""

    predictions: Array | None = None
    test: float | None = None
    alone: float | None = None


class Combine(Request):
    category = "evaluate"
    reply = Verdict
    round: Natural
    bought: Bought
    hears: dict[Name, Positive]
    voices: list[Voice]


# Scoring a new batch, with the models of a finished run


class Speak(Request):
    reply = Voices


class Decide(Request):
    category = "evaluate"
    reply = Ready
    voices: list[Voice]
