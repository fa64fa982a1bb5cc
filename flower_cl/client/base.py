"""What a method implements at a party. ``client/dispatcher.py`` calls it."""

import pkgutil
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeAlias, TypeVar

from flower_cl.client.matching import as_matched
from flower_cl.core.seeds import derive_seed, repeatable
from flower_cl.exchange.client import Exchange, RequestContext
from flower_cl.methods import METHODS
from flower_cl.party import Party, holdings_of
from flower_cl.privacy.gate import Gate, Released
from flower_cl.protocol.base import Body
from flower_cl.protocol.records import Header
from flower_cl.protocol.replies import Outcome, Profile
from flower_cl.protocol.requests import Hello, Request, RunConfig
from flower_cl.storage.files import Files
from flower_cl.storage.stores import Store

C = TypeVar("C", bound=RunConfig)
Archives: TypeAlias = dict[str, Files]
"""What a party keeps of a finished run, by name. "model" is its final model."""


class Client(ABC, Generic[C]):
    """A method's side of one run at a party. It starts with ``begin``, or goes on with ``restore``.

    The dispatcher does the rest: it checks the party's disclosure, passes keys, seeds the random
    generators, saves the client after each request, and puts each reply through the gate.
    """

    def __init__(self, party: Party, config: C, store: Store) -> None:
        self.party = party
        self.config = config

    # Before a run, when there is no client yet

    @classmethod
    def with_pool(cls, party: Party, store: Store, config: C | None) -> Party:
        """Return the party with the pool of this run. ``config`` is None until the run has one."""
        return party

    @classmethod
    @abstractmethod
    def describe(
        cls, party: Party, hello: Hello, context: RequestContext, began: RunConfig | None
    ) -> Profile:
        """Answer ``Hello``. If the run is being resumed, ``began`` is the config that it holds."""

    @classmethod
    @abstractmethod
    def admit(cls, party: Party, config: C, context: RequestContext) -> C:
        """Refuse a config that doesn't suit the party, or return it as the party will keep it."""

    @classmethod
    def rows_sent(cls, party: Party, config: C) -> dict[str, int]:
        """How many rows it sends predictions for, by fingerprint, to count against ``max_rows``."""
        held = holdings_of(party)
        return {held.fingerprint: len(held.pool)}

    # In a run

    def check_config(self) -> None:
        """Refuse what the party can't do in the run's exchange. A renewal calls this again."""

    @abstractmethod
    def begin(self) -> None:
        """Build the models and try them on a few rows, without training."""

    @abstractmethod
    def answer(self, request: Request, exchange: Exchange) -> Body:
        """Answer one request of a round. ``exchange`` is the way to the other parties."""

    @abstractmethod
    def finish(self) -> tuple[Outcome, Archives]:
        """Return the final scores, and what the party keeps."""

    @abstractmethod
    def dump(self) -> Files:
        """Return the client's state as files: all that it has learned and received so far."""

    @abstractmethod
    def restore(self, files: Files) -> None:
        """Restore the state that ``dump`` returned."""

    def gate(self, usual: Gate, context: RequestContext) -> Gate:
        """The gate for its replies, with any further caps that the method has."""
        return usual

    def provenance(self, model: Files, outcome: Outcome) -> dict[str, Any]:
        """Further fields of its final model's ``Provenance``, for a run that starts from it."""
        return {}

    def seeded(self, header: Header) -> AbstractContextManager[None]:
        """Seed the global generators. Control requests don't count, so all exchanges draw alike."""
        seed = derive_seed(self.config.seed, self.party.name, header.sequence - header.control)
        return repeatable(seed, self.party.threads)


class Stage(ABC):
    """A method that comes before or after a run, and keeps its own state in the run's folder."""

    def __init__(self, context: RequestContext) -> None:
        self.context = context
        self.party = context.party
        self.store = context.store

    @abstractmethod
    def answer(self, request: Request) -> Released:
        """Answer one request."""


def client_class(method: str) -> Any:
    """The ``Client`` or ``Stage`` of a listed method, which is imported when first needed."""
    return pkgutil.resolve_name(METHODS[method].client)


def new_client(party: Party, config: RunConfig, store: Store) -> Client[Any]:
    """The client for a config, with the party's rows as that run matches them."""
    kind: type[Client[Any]] = client_class(config.method)
    return kind(as_matched(kind.with_pool(party, store, config), config), config, store)
