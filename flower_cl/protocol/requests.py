"""The coordinator's requests that all methods share. Each method's own are in its messages.py.

A run is ``Hello``, a ``RunConfig``, the keys unless the exchange is open, the method's rounds, and
``Finish``.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, get_args

from pydantic import AfterValidator, Field, ValidationError, model_validator

from flower_cl.core.limits import MAX_PARTIES
from flower_cl.core.settings import Name, Natural
from flower_cl.methods import METHODS, ExchangeName, Family
from flower_cl.metrics.builtin import MetricName
from flower_cl.protocol.base import Body, Classes, Fingerprint, Malformed, RunId, WithTag
from flower_cl.protocol.proposal import Proposal
from flower_cl.protocol.replies import (
    Ciphertext,
    Envelope,
    KeyedDigests,
    Outcome,
    Plaintext,
    Profile,
    Ready,
    RunKey,
    Sent,
)
from flower_cl.tasks import DEFAULT_TASK, TASKS, TaskName
from flower_cl.tasks.base import Precision, TaskKind

Match: TypeAlias = Literal["rows", "id", "common-ids"]


def _listed(name: str) -> str:
    if name not in METHODS:
        raise ValueError("no such method")
    return name


MethodName: TypeAlias = Annotated[str, AfterValidator(_listed)]


def check_classes_fit(task: TaskName, classes: Sequence[object]) -> None:
    """For a config's validator: refuse classes in a task that has none, and the reverse."""
    if (TASKS[task].has_classes or TASKS[task].names_outputs) != bool(classes):
        raise ValueError("the classes don't fit the task")


class Request(Body):
    """A message from the coordinator to a party.

    Attributes
    ----------
    reply : the kind of body that answers it.
    category : Flower's message type for it.
    exchanges : those in which a party answers it.
    control : whether it only passes keys or sums. Seeds skip such requests, so that every exchange
        trains on the same random draws.
    reserves_budget, spends_budget : what it does to the privacy budget, in a private method.
    """

    reply: ClassVar[type[Body]]
    category: ClassVar[str] = "query"
    exchanges: ClassVar[tuple[ExchangeName, ...]] = get_args(ExchangeName)
    control: ClassVar[bool] = False
    reserves_budget: ClassVar[bool] = False
    spends_budget: ClassVar[bool] = False


class Delivery(Body):
    """An envelope on its way, with the sequence number of the request that it answered."""

    sender: Name
    sequence: Natural
    envelope: Envelope

    def to(self, receiver: str) -> Self | None:
        """The delivery for one receiver, or None if it was sealed only for others."""
        envelope = self.envelope
        if isinstance(envelope, Plaintext):
            return self
        if receiver not in envelope.keys:
            return None
        own = Ciphertext(ciphertext=envelope.ciphertext, keys={receiver: envelope.keys[receiver]})
        return type(self)(sender=self.sender, sequence=self.sequence, envelope=own)


DigestList: TypeAlias = Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(min_length=1)]


class Digests(Body):
    """Unkeyed hashes of the common ids, which a party keeps in its checkpoints and never sends."""

    pool: DigestList
    test: DigestList | None = None


class Hello(Request):
    """Asks a node which party it is, for a run of this method.

    Attributes
    ----------
    proposal : the run's parties and settings, for a site whose owner approves each run.
    start_from : the id of an earlier run, from whose models this one carries on.
    match : with "rows" a party takes its pool as it is, which label sharing then sorts by id.
    keyed : whether the parties have agreed a key, under which to compare their ids.
    common : for "common-ids", those that all have, once that is known.
    resumed : whether the party takes the common ids from its own checkpoint instead.
    vouchers : asks for the pool's ids, with the proof that a partner has the same.
    outline : whether to tell more of its pool, since the pools have been found to differ.
    """

    tag = "Hello"
    reply = Profile

    method: MethodName
    task: TaskName = DEFAULT_TASK
    exchange: ExchangeName = "open"
    proposal: Proposal | None = None
    start_from: RunId | None = None
    match: Match = "rows"
    keyed: bool = False
    common: KeyedDigests | Digests | None = None
    resumed: bool = False
    vouchers: Annotated[dict[Name, Fingerprint], Field(max_length=2)] | None = None
    outline: bool = False

    @property
    def family(self) -> Family:
        """The family of its method."""
        return METHODS[self.method].family

    @property
    def is_by_id(self) -> bool:
        """Whether rows are matched by their ids."""
        return self.match != "rows" or self.family == "label-sharing"

    @property
    def asks_for_digests(self) -> bool:
        """Whether the common ids are yet to be found."""
        return self.match == "common-ids" and self.common is None and not self.resumed

    @model_validator(mode="after")
    def _matching_fits(self) -> Self:
        if self.common is not None and self.match != "common-ids":
            raise ValueError("the common ids go with that way of matching")
        if METHODS[self.method].private and self.match != "rows":
            raise ValueError("a private method matches by rows")
        return self


class Config(Request):
    """Opens an exchange. Unless that is open, a party answers with a key, signed for this config.

    Attributes
    ----------
    parties : everyone who may receive what a party sends.
    nonce : tells one attempt at a run from the next.
    fewest_to_sum : of two parties, each could take its own values from a sum and have the other's.
    """

    reply = Ready
    fewest_to_sum: ClassVar[int] = 3

    exchange: ExchangeName = "open"
    parties: Annotated[list[Name], Field(max_length=MAX_PARTIES)] = Field(default_factory=list)
    nonce: Annotated[str, Field(max_length=32)] = ""

    @property
    def coordinator_reads(self) -> bool:
        """Whether the coordinator can read what the parties send each other."""
        return self.exchange == "open"

    @property
    def is_summed(self) -> bool:
        """Whether the parties see only sums over all of them."""
        return self.exchange == "summed"


class RunConfig(Config):
    """The settings of a run, on which each party builds its model. A method adds its own.

    Attributes
    ----------
    method : its key in ``METHODS``.
    renewable : the fields that a ``Renewal`` may change.
    """

    method: ClassVar[str]
    renewable: ClassVar[frozenset[str]] = frozenset()

    seed: int
    classes: Classes
    metric: MetricName
    precision: Precision
    calibrate: bool = False
    match: Match = "rows"
    common: KeyedDigests | Digests | None = None

    @property
    def family(self) -> Family:
        """The family of its method."""
        return METHODS[self.method].family

    @property
    def is_private(self) -> bool:
        """Whether the run is under differential privacy."""
        return METHODS[self.method].private

    @property
    def noise_scale(self) -> int:
        """In a private run, the scale of the noise that hides a party's rows."""
        raise NotImplementedError

    @property
    def kind(self) -> TaskKind:
        """What the parties predict. A method that takes several tasks names one in its config."""
        return TASKS[DEFAULT_TASK](self.classes)

    @model_validator(mode="after")
    def _common_fits(self) -> Self:
        if (self.match == "common-ids") != (self.common is not None):
            raise ValueError("the common ids go with that way of matching")
        return self


class Renewal(Config):
    """Changes the config of a resumed run that began in open exchange, and may seal it.

    The party keeps what it has learned. ``changes`` has the config's ``renewable`` fields.
    """

    tag = "Renewal"
    control = True

    exchange: Literal["open", "sealed"] = "open"
    changes: dict[str, Any]

    @classmethod
    def of(cls, config: RunConfig) -> Self:
        """The request that leads to this config."""
        fields = config.model_dump(include=set(Config.model_fields))
        return cls(**fields, changes=config.model_dump(include=set(config.renewable)))

    def applied_to(self, config: RunConfig) -> RunConfig:
        """The new config, or ``Malformed``."""
        if not config.coordinator_reads:
            raise Malformed("a new config for a run that has its keys")
        if self.changes and self.changes.keys() == config.renewable:
            exchange = {"exchange": self.exchange, "parties": self.parties}
            with suppress(ValidationError):
                return config.model_validate(dict(config) | self.changes | exchange)
        raise Malformed("a new config that doesn't fit the run")


class PeerKeys(Request):
    """Carries everyone's key. In summed exchange the first party answers with the group secret."""

    tag = "Introductions"
    reply = Sent
    exchanges = ("sealed", "summed")
    control = True

    keys: dict[Name, RunKey]


class WithKeys(Request):
    """A request of a sealed run, with the keys of peers that the party doesn't have yet.

    That is how keys reach a party that missed ``PeerKeys``, and how a late party's key reaches the
    others.
    """

    tag = "WithKeys"

    keys: dict[Name, RunKey]
    request: WithTag[Request]


class GroupSecret(Request):
    """Carries the first party's secret, with which the parties can read a sum."""

    tag = "GroupSecret"
    reply = Ready
    exchanges = ("summed",)
    control = True

    delivery: Delivery


class Save(Request):
    """Asks a party that keeps its state in memory to write it down."""

    tag = "Save"
    reply = Ready


class Cancel(Request):
    """Tells a party that a private run ends before it has cost anything, to free its budget."""

    tag = "Cancel"
    reply = Ready
    control = True


class Finish(Request):
    """Asks a party to save its model."""

    tag = "Finish"
    reply = Outcome
    category = "evaluate"


# Agreeing the key under which ids are compared. That comes before the config, in every exchange.


class MatchConfig(Config):
    """Asks for a public key, with which to receive the secret for comparing ids."""

    tag = "MatchConfig"

    exchange: Literal["sealed"] = "sealed"
    method: MethodName


class MatchKeys(PeerKeys):
    """Carries everyone's key to the first party, which answers with the secret, sealed for each."""

    tag = "MatchKeys"


class MatchSecret(Request):
    """Carries the first party's ``key``, and the secret that it has sealed for this party."""

    tag = "MatchSecret"
    reply = Ready

    key: RunKey
    delivery: Delivery
