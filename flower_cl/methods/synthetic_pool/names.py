"""Finds the union of the parties' names by a sum, without showing whose each name was.

The names go in an invertible Bloom lookup table: each is added to one slot in each of a few parts.
A slot that holds only one name reveals it, and taking that out of its other slots frees more.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from flower_cl.core.arrays import Whole

PARTS = 4
LONGEST_NAME = 240
"""The most bytes in a name."""
WORD_BYTES = 6
"""Each word holds so many bytes of a name, which leaves room to add up everyone's."""
SLOT_WORDS = 2 + LONGEST_NAME // WORD_BYTES
"""A slot holds a count, a checksum, and the name."""


def name_table(names: Iterable[bytes], slots: int) -> Whole:
    """Put one party's names in a table with so many ``slots`` in each part."""
    table = np.zeros((PARTS, slots, SLOT_WORDS), np.int64)
    for name in names:
        table[range(PARTS), _places(name, slots)] += _entry(name)
    return table.ravel()


def read_names(total: Whole) -> dict[bytes, int] | None:
    """Read how many parties gave each name, or return None if the table is too crowded.

    >>> read_names(name_table([b"clay", b"sand"], 8) + name_table([b"clay"], 8))
    {b'clay': 2, b'sand': 1}
    """
    table = total.reshape(PARTS, -1, SLOT_WORDS).copy()
    found: dict[bytes, int] = {}
    waiting = np.argwhere(table[:, :, 0]).tolist()
    while waiting:
        part, place = waiting.pop()
        slot = table[part, place].copy()
        name = _lone_name(slot)
        if name is None or name in found:
            continue
        found[name] = int(slot[0])
        places = _places(name, table.shape[1])
        table[range(PARTS), places] -= slot
        waiting += map(list, enumerate(places))
    if table.any():
        return None
    return dict(sorted(found.items()))


def _places(name: bytes, slots: int) -> list[int]:
    digest = np.frombuffer(hashlib.sha256(name).digest(), "<u4")
    return [int(word) % slots for word in digest[:PARTS]]


def _entry(name: bytes) -> Whole:
    check = hashlib.sha256(name).digest()[-WORD_BYTES:]
    content = np.frombuffer(check + name.ljust(LONGEST_NAME), np.uint8).reshape(-1, WORD_BYTES)
    return np.append(1, content @ 256 ** np.arange(WORD_BYTES))


def _lone_name(slot: Whole) -> bytes | None:
    """The name in a slot, if the slot holds only copies of that one."""
    count = slot[0]
    if count < 1 or (slot % count).any():
        return None
    words = (slot[2:] // count).astype("<i8")
    name = words.view(np.uint8).reshape(-1, 8)[:, :WORD_BYTES].tobytes().rstrip()
    return name if (_entry(name) * count == slot).all() else None
