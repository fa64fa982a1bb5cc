"""Checks, sorts and hashes row ids. Each party sorts its own, so its file's order never matters."""

import hashlib
import hmac
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Ints
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError


class BadIds(SetupError):
    """An error for ``count`` rows that have no id or, if ``repeated``, an earlier row's."""

    def __init__(self, text: str, count: int, *, repeated: bool) -> None:
        super().__init__(text)
        self.count = count
        self.repeated = repeated


@dataclass(frozen=True)
class Ids:
    """Row ids in sorted order.

    ``values`` are sorted as text, so that 7 matches "7". ``order`` has their rows' positions.
    """

    values: list[Any]
    order: Ints
    index: "pd.Index[Any]"
    _keyed: dict[bytes, NDArray[np.uint64]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, rows: Rows, source: str) -> "Ids":
        """Check that each row has an id of its own, and sort them."""
        return cls.of_index(rows.ids, source)

    @classmethod
    def of_index(cls, index: "pd.Index[Any]", source: str) -> "Ids":
        """Check and sort ids that are given apart from their rows."""
        known = _in_use.get(len(index))
        if known is None or not known.index.identical(index):
            known = _in_use[len(index)] = cls._sorted(index, source)
        return known

    @classmethod
    def _sorted(cls, index: "pd.Index[Any]", source: str) -> Self:
        values = _given_ids(index, source)
        texts = pd.Index([str(value) for value in values], dtype=object)
        repeats = texts[texts.duplicated()]
        if len(repeats):
            text = f"{source} has rows with a repeated id: {len(repeats)}, such as {repeats[0]!r}."
            raise BadIds(text, len(repeats), repeated=True)
        if len(set(map(type, values))) > 1:
            values = texts.tolist()
        order = texts.argsort()
        return cls([values[position] for position in order], np.asarray(order), index)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the set of ids. It can confirm a guess, so it never leaves the party."""
        texts = [str(value) for value in self.values]
        return hashlib.sha256(json.dumps(texts).encode()).hexdigest()

    @cached_property
    def counting_order(self) -> Ints:
        """The rows' positions with shorter ids first, so that 9 comes before 10."""
        lengths = [len(str(value)) for value in self.values]
        return self.order[np.argsort(lengths, kind="stable")]

    @cached_property
    def digests(self) -> list[int]:
        """63 bits of a hash of each id, for checkpoints. Unkeyed, they never leave the party."""
        return [_digest(str(value)) for value in self.values]

    def digests_under(self, key: bytes) -> NDArray[np.uint64]:
        """Give 64 bits of each id's HMAC-SHA256. Those for the latest key are cached."""
        digests = self._keyed.get(key)
        if digests is None:
            texts = (str(value).encode(errors="surrogatepass") for value in self.values)
            macs = (int.from_bytes(hmac.digest(key, text, "sha256")[:8]) for text in texts)
            digests = np.fromiter(macs, np.uint64, len(self.values))
            self._keyed.clear()
            self._keyed[key] = digests
        return digests


_in_use = WeakValueDictionary[int, Ids]()
"""Sorted ids by their count. Simulated parties mostly share ids, which are then sorted once."""


def _digest(text: str) -> int:
    hashed = hashlib.sha256(json.dumps(["flower-cl id", text]).encode()).digest()
    return int.from_bytes(hashed[:8]) >> 1


def _given_ids(index: "pd.Index[Any]", source: str) -> list[Any]:
    if isinstance(index, pd.MultiIndex):
        raise SetupError(f"{source} has a MultiIndex. Give each row one id.")
    absent = int(np.sum(index.isna()))
    if absent:
        raise BadIds(f"{source} has rows with no id: {absent}.", absent, repeated=False)
    values = [_whole(value) for value in index.tolist()]
    if not set(map(type, values)) <= {int, str}:
        raise SetupError(f"{source}: ids must be whole numbers or text, not {index.dtype}.")
    return values


def _whole(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
