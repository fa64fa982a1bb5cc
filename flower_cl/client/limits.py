"""Refuses a request that would cost a party more than its limits allow, before any work."""

import math
from collections.abc import Sequence

from flower_cl.data.labels import Label, encode
from flower_cl.party import Party
from flower_cl.privacy.remaining import MEGABYTE, counted_bytes
from flower_cl.protocol.replies import Refusal
from flower_cl.storage.stores import Store

WORKING_COPIES = 4
"""Of a block's float32 predictions, beside one for each sender."""


def check_disk(party: Party, home: Store) -> None:
    """Refuse to write more, once the party keeps as much as it may."""
    if party.limits is None:
        return
    if counted_bytes(home, party.disclosure) > party.limits.disk_mb * MEGABYTE:
        raise Refusal(
            "disk-full",
            f"It keeps more than its limit, disk_mb = {party.limits.disk_mb:,}. "
            "Move old runs or audit files out of its folder, or raise the limit.",
        )


def check_classes(party: Party, classes: Sequence[Label], own: Sequence[Label]) -> None:
    """Refuse too many classes beyond the party's own. Each is a column in all that it keeps."""
    known = set(encode(classes, own).tolist()) - {-1}
    check_limit(party, "classes", len(classes) - len(known))


def check_batch(party: Party, rows: int) -> None:
    """Refuse too many rows for a step, or for a round's nominations."""
    check_limit(party, "batch", rows)


def check_memory(party: Party, size: int) -> None:
    """Refuse a request that needs more bytes of memory than the party allows."""
    check_limit(party, "memory_mb", math.ceil(size / MEGABYTE))


def check_stack(party: Party, rows: int, classes: int, widths: Sequence[int]) -> None:
    """Refuse a level-2 stack that needs more memory than the party allows.

    The stack holds each view twice: as it came, and with a column for every class.
    """
    columns = sum(width + classes for width in widths) + classes * WORKING_COPIES
    check_memory(party, rows * columns * 4)


def check_limit(party: Party, limit: str, asked: int) -> None:
    """Refuse a request for more than the party's limit of that name."""
    if party.limits is None:
        return
    allowed = getattr(party.limits, limit)
    if asked > allowed:
        raise Refusal(
            "too-costly",
            f"It was asked for {limit} = {asked:,}, past its limit of {allowed:,}. "
            "To allow that, raise it in its limits.",
        )
