"""The coordinator's end of an exchange: it passes keys and envelopes on, and adds up shares.

Unless the exchange is open, it can check what it carries for shape, and for nothing else.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from logging import WARNING
from typing import Any, TypeAlias

import numpy as np
from flwr.common.logger import log

from flower_cl.errors import listing
from flower_cl.exchange.keys import is_usable
from flower_cl.exchange.masking import TAG_WORDS, WORD
from flower_cl.methods import ExchangeName
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import Ciphertext, Envelope, Plaintext, RunKey, Sent
from flower_cl.protocol.requests import (
    Config,
    Delivery,
    GroupSecret,
    MatchKeys,
    PeerKeys,
    Request,
    Save,
    WithKeys,
)
from flower_cl.storage.state import Saved

ENVELOPE_BYTES = 2**20
"""The most bytes that a payload may take beside its predictions."""

Ask: TypeAlias = Callable[[Mapping[str, Request]], dict[str, Any]]
"""Sends each party its request, and returns all their replies."""


def exchange_fields(exchange: ExchangeName, parties: Collection[str]) -> dict[str, Any]:
    """The fields with which a ``Config`` opens this exchange among these parties."""
    if exchange == "open":
        return {}
    return {"exchange": exchange, "parties": sorted(parties), "nonce": secrets.token_hex(16)}


@dataclass
class RunKeys(Saved):
    """The parties' public keys, and the run's latest sequence number when each came.

    ``dropped`` has the peers that each party last went without. Their keys are offered again, since
    its owner may have accepted a change of members by then.
    """

    file = "keys.json"

    keys: dict[str, RunKey] = field(default_factory=dict)
    since: dict[str, int] = field(default_factory=dict)
    dropped: dict[str, list[str]] = field(default_factory=dict)


class Router:
    """Carries what the parties send each other, in the exchange that the ``config`` opens.

    A party gets only the keys of its ``neighbours``, if those are known, so that its work doesn't
    grow with the number of parties. A party is among its own.
    """

    def __init__(
        self,
        config: Config,
        neighbours: Mapping[str, Collection[str]] | None = None,
        state: RunKeys | None = None,
    ) -> None:
        self.state = state or RunKeys()
        self._config = config
        self._neighbours = None if config.is_summed else neighbours

    def take_keys(self, replies: Mapping[str, Any], sequence: int) -> None:
        """Keep the keys with which the parties have answered the config."""
        if not self._config.coordinator_reads:
            self.state.keys |= replies
            self.state.since |= dict.fromkeys(replies, sequence)

    def pass_keys(self, ask: Ask) -> None:
        """Give each party its peers' keys and, for sums, the secret that the first one makes."""
        if self._config.coordinator_reads:
            return
        offers = ask({name: PeerKeys(keys=self._keys_for(name)) for name in self.state.keys})
        if self._config.is_summed:
            offered = secret_deliveries(offers, self._config.parties)
            ask({name: GroupSecret(delivery=x) for name, x in offered.items()})

    def with_keys(self, name: str, request: Request, answered: int) -> Request:
        """Add the keys that have come since the party ``answered`` a request, if there are any."""
        if isinstance(request, Config | PeerKeys | Save):
            return request
        keys = self._keys_for(name, since=answered)
        return WithKeys(keys=keys, request=request) if keys else request

    def note_dropped(self, name: str, reply: object) -> None:
        """Remember the peers that a party's reply says it went without."""
        self.state.dropped.pop(name, None)
        if dropped := sorted(self.state.keys.keys() & getattr(reply, "dropped", ())):
            self.state.dropped[name] = dropped

    def holders_of(self, name: str) -> int:
        """How many parties are given this party's key."""
        return len(self._keys_for(name))

    def _keys_for(self, name: str, since: int = 0) -> dict[str, RunKey]:
        state = self.state
        peers = state.keys if self._neighbours is None else self._neighbours[name]
        again = set(state.dropped.get(name, ()))
        return {x: state.keys[x] for x in peers if state.since.get(x, -1) >= since or x in again}

    def check_handshake(self, name: str, request: Request, reply: Any) -> None:
        """Refuse here a key or a secret that would make all the other parties fail."""
        config = self._config
        needs_key = isinstance(request, Config) and not request.coordinator_reads
        if needs_key and not (isinstance(reply, RunKey) and is_usable(reply)):
            raise Malformed("no usable key")
        has_secret = isinstance(request, MatchKeys) or (
            isinstance(request, PeerKeys) and config.is_summed
        )
        if has_secret and name == config.parties[0]:
            self.check_envelopes(reply, [config.parties], largest=0)

    def check_envelopes(
        self, reply: Sent, receivers: Sequence[Sequence[str]], largest: int
    ) -> list[Any]:
        """Require one envelope for each list of receivers, within ``largest`` bytes of predictions.

        Returns the payloads in open exchange, for the method to check further, and otherwise none.
        """
        if not isinstance(reply, Sent) or len(reply.envelopes) != len(receivers):
            raise Malformed("the wrong number of envelopes")
        payloads = self.read(reply)
        if self._config.coordinator_reads:
            if len(payloads) < len(receivers):
                raise Malformed("an envelope that is no plaintext")
            return payloads
        for envelope, names in zip(reply.envelopes, receivers, strict=True):
            _check_ciphertext(envelope, names, largest)
        return []

    def read(self, reply: Sent) -> list[Any]:
        """The payloads in a reply that the coordinator can read."""
        return [x.payload for x in reply.envelopes if isinstance(x, Plaintext)]

    def check_share(self, share: Any, length: int | None) -> None:
        """Refuse anything but a share of a sum of ``length`` values. None allows any length."""
        dtype, extra = (WORD, TAG_WORDS) if self._config.is_summed else (np.dtype(np.int64), 0)
        is_share = share is not None and share.dtype == dtype and share.ndim == 1
        if not is_share or (length is not None and len(share) != length + extra):
            raise Malformed("a share of the wrong shape")

    def total(self, shares: Iterable[Any]) -> Any:
        """Add up shares. Masked ones add up modulo 2^64, as NumPy adds such integers."""
        return np.sum(list(shares), axis=0)


def deliveries_to(receiver: str, deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Select the deliveries that the receiver can open, each cut down to its own key."""
    return list(filter(None, (delivery.to(receiver) for delivery in deliveries)))


def secret_deliveries(offers: Mapping[str, Sent], parties: Sequence[str]) -> dict[str, Delivery]:
    """The secret that the first party has sealed for everyone, by receiver."""
    first = parties[0]
    sealed = Delivery(sender=first, sequence=0, envelope=offers[first].envelopes[0])
    return {name: deliveries_to(name, [sealed])[0] for name in parties}


def receivers_of(
    senders: Mapping[str, Collection[str]], parties: Collection[str]
) -> dict[str, list[str]]:
    """Invert the graph: given each party's senders, list each party's receivers.

    >>> receivers_of({"a": {"a": 1.0}, "b": {"a": 1.0, "b": 1.0}}, ["a", "b"])
    {'a': ['a', 'b'], 'b': ['b']}
    """
    receivers: dict[str, list[str]] = {name: [] for name in parties}
    for receiver in parties:
        for sender in receivers.keys() & senders[receiver]:
            receivers[sender].append(receiver)
    return receivers


def log_dropped(replies: Mapping[str, Any]) -> None:
    """Log whose envelopes each party couldn't use. A party may lie, so nobody is left out."""
    for name, reply in replies.items():
        if reply.dropped:
            senders = listing(reply.dropped)
            log(WARNING, "%r says that it couldn't use the predictions of %s.", name, senders)


def _check_ciphertext(envelope: Envelope, receivers: Sequence[str], largest: int) -> None:
    if not (
        isinstance(envelope, Ciphertext)
        and envelope.ciphertext.dtype == np.uint8
        and envelope.ciphertext.ndim == 1
    ):
        raise Malformed("an envelope that is no ciphertext")
    if envelope.ciphertext.size > largest + ENVELOPE_BYTES:
        raise Malformed("an envelope that is too large")
    if not envelope.keys.keys() <= set(receivers):  # a sender skips one whose key it refuses
        raise Malformed("an envelope for other receivers")
