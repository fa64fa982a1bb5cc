"""The coordinator's part in any masked sum: it passes the group's secret on, and adds shares."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from flower_cl.privacy.summing import TAG_WORDS, WORD
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import GroupSecret, Introductions, RunKey
from flower_cl.serverapp.run.relaying import delivery
from flower_cl.serverapp.run.state import Run


def introduce_group(run: Run[Any], keys: dict[str, RunKey]) -> None:
    """Give each party the others' keys, and then the secret that the first one makes."""
    first = run.terms.parties[0]
    (parcel,) = run.ask_everyone(Introductions(keys=keys))[first].parcels
    turn = run.exchanges.turns.turn
    requests = {
        name: GroupSecret(delivery=delivery(parcel, first, name, turn)) for name in run.names
    }
    run.exchanges.exchange(requests, everyone=True)


def check_share(share: Any, length: int) -> None:
    """Refuse anything but a masked share of so many values."""
    if share is None or share.dtype != WORD or share.shape != (length + TAG_WORDS,):
        raise Malformed("a share of the wrong shape")


def add_shares(replies: Iterable[Any]) -> Any:
    """Modulo 2^64, as NumPy adds such integers."""
    return np.sum([reply.share for reply in replies], axis=0, dtype=WORD)
