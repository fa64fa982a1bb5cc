"""Passing on keys and parcels, which the coordinator can check for shape and nothing else."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from logging import WARNING
from typing import Any

import numpy as np
from flwr.common.logger import log

from flower_cl.core.graph import SenderWeights
from flower_cl.errors import listing
from flower_cl.exchange.keys import is_usable
from flower_cl.exchange.masking import TAG_WORDS, WORD
from flower_cl.protocol.messages import Exchange, Ready
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import Delivery, Parcel, RunKey, Sealed
from flower_cl.server.failures import Failure

ENVELOPE_BYTES = 2**20
"""Room for all of a voice but its predictions."""
REFUSED_KEY = Failure("has a key that the others refuse, as not signed by its key in their files")


def opener_fields(exchange: Exchange, parties: Collection[str]) -> dict[str, Any]:
    """What an ``Opener`` needs for this exchange."""
    if exchange == "open":
        return {}
    return {"exchange": exchange, "parties": sorted(parties), "nonce": secrets.token_hex(16)}


def check_key(reply: Ready) -> None:
    """Refuse here a key that would make all the others fail."""
    if not (isinstance(reply, RunKey) and is_usable(reply)):
        raise Malformed("no usable key")


def blamed(failures: Mapping[str, str], parties: Sequence[str]) -> dict[str, str]:
    """Where most parties refuse one party's key, the failure is that party's and not theirs."""
    accusers = {
        name: failure.number
        for name, failure in failures.items()
        if isinstance(failure, Failure) and failure.cause == "bad-key"
    }
    for place, count in Counter(accusers.values()).items():
        if place in range(len(parties)) and count > len(parties) / 2:
            assert place is not None
            rest = {name: x for name, x in failures.items() if accusers.get(name) != place}
            return rest | {parties[place]: REFUSED_KEY}
    return dict(failures)


def listeners_of(graph: SenderWeights, parties: Collection[str]) -> dict[str, list[str]]:
    """Who hears each of the ``parties``, itself too.

    >>> listeners_of({"a": {"a": 1.0}, "b": {"a": 1.0, "b": 1.0}}, ["a", "b"])
    {'a': ['a', 'b'], 'b': ['b']}
    """
    listeners: dict[str, list[str]] = {name: [] for name in parties}
    for listener in parties:
        for speaker in graph[listener].keys() & listeners.keys():
            listeners[speaker].append(listener)
    return listeners


def check_parcels(reply: Sealed, audiences: Sequence[Sequence[str]], largest: int) -> None:
    """One parcel for each audience, with ``largest`` bytes of predictions at most."""
    if len(reply.parcels) != len(audiences):
        raise Malformed("the wrong number of parcels")
    for parcel, listeners in zip(reply.parcels, audiences, strict=True):
        ciphertext = parcel.ciphertext
        if ciphertext.dtype != np.uint8 or ciphertext.ndim != 1:
            raise Malformed("a parcel that is no ciphertext")
        if ciphertext.size > largest + ENVELOPE_BYTES:
            raise Malformed("a parcel that is too large")
        if parcel.keys.keys() != set(listeners):
            raise Malformed("a parcel for other listeners")


def delivery(parcel: Parcel, sender: str, listener: str, turn: int) -> Delivery:
    """A parcel with one listener's key alone."""
    key = parcel.keys[listener]
    return Delivery(sender=sender, turn=turn, ciphertext=parcel.ciphertext, key=key)


def report_dropped(replies: Mapping[str, Any]) -> None:
    """Only a listener can tell, and it may lie. So its word is logged, and nobody is left out."""
    for name, reply in replies.items():
        if reply.dropped:
            log(
                WARNING,
                "%r says that it couldn't use the voice of %s.",
                name,
                listing(reply.dropped),
            )


# The coordinator's part in any masked sum: it passes the group's secret on, and adds shares.


def check_share(share: Any, length: int) -> None:
    """Refuse anything but a masked share of so many values."""
    if share is None or share.dtype != WORD or share.shape != (length + TAG_WORDS,):
        raise Malformed("a share of the wrong shape")


def add_shares(replies: Iterable[Any]) -> Any:
    """Modulo 2^64, as NumPy adds such integers."""
    return np.sum([reply.share for reply in replies], axis=0, dtype=WORD)
