"""The messages of sealed and summed exchange, which the coordinator passes on and can't read."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from flower_cl.core.settings import Name, Natural, Positive
from flower_cl.protocol.messages import (
    Array,
    Body,
    Bought,
    Classes,
    Family,
    Opener,
    Ready,
    Request,
    Span,
)

Hex: TypeAlias = Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$", max_length=256)]


# Keys


class RunKey(Ready):
    """A party's answer to an ``Opener``. A site that is in no consortium has no signature."""

    public: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    signature: Hex


class Parcel(Body):
    """One ciphertext, and its key as wrapped for each listener."""

    ciphertext: Array
    keys: dict[Name, Hex]


class Held(Body):
    """A parcel as the coordinator keeps it, with the turn in which it was sealed."""

    parcel: Parcel
    turn: Natural


class Delivery(Body):
    """A parcel on its way to one listener, with the turn in which it was sealed."""

    sender: Name
    turn: Natural
    ciphertext: Array
    key: Hex


class Sealed(Body):
    """A parcel for each audience, the scores in the clear, and whose voices were ``dropped``."""

    parcels: list[Parcel] = Field(default_factory=list)
    dropped: list[Name] = Field(default_factory=list)
    score: float | None = None
    test: float | None = None
    alone: float | None = None
    passed: bool | None = None


class Introductions(Request):
    """Everyone's key. In summed exchange the first party answers with the group's secret."""

    aside = True
    reply = Sealed
    keys: dict[Name, RunKey]


# The key under which ids are compared, which comes before a run's terms in every exchange


class MatchTerms(Opener):
    """Asks for a public key, with which to receive the secret for comparing ids."""

    exchange: Literal["sealed"] = "sealed"
    family: Family


class MatchKeys(Introductions):
    """Everyone's key. The first party answers with the secret, sealed for each of them."""


class MatchSecret(Request):
    """Brings the first party's ``key``, and the secret that it has sealed for this party."""

    reply = Ready
    key: RunKey
    delivery: Delivery


# Sealed prediction sharing


class Hearing(Body):
    """What reaches a listener about a span of steps, along edges of these weights."""

    span: Span
    edges: dict[Name, Positive]
    deliveries: list[Delivery]


class Audience(Body):
    """Who will hear a party about a span of steps."""

    span: Span
    listeners: list[Name]


class SealedLesson(Request):
    """A ``Lesson`` that brings the voices of round ``made_in``, in place of targets."""

    category = "train"
    reply = Sealed
    hearings: list[Hearing]
    made_in: Natural
    ahead: Span
    audiences: list[Audience]
    test: bool


class SealedRepeat(SealedLesson):
    """Asks again for the predictions that a party last sent, after a ``Renewal``."""

    aside = True


# Summed prediction sharing


class GroupSecret(Request):
    """From the first party, what lets the parties read a sum."""

    aside = True
    reply = Ready
    delivery: Delivery


class Masked(Body):
    """One party's share of a sum. There is none after the last block."""

    share: Array | None = None
    passed: bool | None = None


class SummedLesson(Request):
    """Brings the sum of the votes on the last block, and asks for a share of the next weights."""

    category = "train"
    reply = Masked
    total: Array | None
    ahead: Span
    test: bool


class Vote(Request):
    """Brings the sum of the weights, and asks for a share of the votes."""

    aside = True
    reply = Masked
    total: Array


# The survey for a synthetic pool, which comes before a run's terms


class SurveyTerms(Opener):
    """Asks for a key with which to sum statistics. The run's terms will have the same ``nonce``."""

    exchange: Literal["summed"] = "summed"
    seed: int
    classes: Classes


class SurveyKeys(Introductions):
    """Everyone's key for the survey."""


class SurveySecret(GroupSecret):
    """What lets the parties read the survey's sums."""


class SurveySum(Request):
    """Brings the last sum, and asks for a share of the next. After the last there is none."""

    reply = Masked
    total: Array | None


# Sealed label sharing


class SealedRefit(Request):
    """A ``Refit``. It asks for a parcel of views and, if it has listeners, one of the base."""

    category = "train"
    reply = Sealed
    round: Natural
    bought: Bought
    listeners: list[Name]
    base_listeners: list[Name] | None


class SealedCombine(Request):
    """A ``Combine``, whose level 2 is sealed for those who will rank the rows by it."""

    category = "evaluate"
    reply = Sealed
    round: Natural
    bought: Bought
    hears: dict[Name, Positive]
    bases: list[Delivery]
    views: list[Delivery]
    listeners: list[Name]


class Nominations(Body):
    """A party's best rows, as places among those that are free."""

    places: list[Natural]
    dropped: list[Name]


class Nominate(Request):
    """Brings level 2. The ``skipped`` are places among the unlabeled rows, and aren't free."""

    aside = True
    reply = Nominations
    deliveries: list[Delivery]
    skipped: list[Natural]
    parties: list[Name]


# Sealed joint scoring


class ScoringTerms(Opener):
    """Asks for a key with which to score one batch."""


class SealedSpeak(Request):
    """A ``Speak``, with everyone's keys."""

    reply = Sealed
    keys: dict[Name, RunKey]
    listeners: list[Name]


class SealedDecide(Request):
    """A ``Decide``."""

    category = "evaluate"
    reply = Ready
    deliveries: list[Delivery]
