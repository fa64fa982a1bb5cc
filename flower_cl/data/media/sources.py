"""Where lazy rows come from. A source reads the rows that it is asked for, and no others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.core.arrays import Ints
from flower_cl.core.seeds import repeatable
from flower_cl.data.media.items import ItemKind, hashed, values_in

BATCH_VALUES = 2**24
BATCH_ROWS = (4, 256)


class Source(ABC):
    """Items of one ``kind``, by position. ``ids`` is None if they have no names of their own."""

    def __init__(self, kind: ItemKind, size: int, ids: "pd.Index[Any] | None" = None) -> None:
        self.kind = kind
        self.size = size
        self.ids = ids
        self.fingerprints: dict[bytes, str] = {}

    @abstractmethod
    def read(self, positions: list[int]) -> list[Any]:
        """These items, in this order."""

    def hashed(self, positions: list[int]) -> bytes:
        """What a fingerprint takes of these items."""
        return hashed(self.read(positions), self.kind)

    def explain(self, error: Exception, positions: Ints) -> Exception:
        """The error to raise, after one of these rows could not be hashed."""
        return error

    @cached_property
    def first(self) -> Any:
        """Its first item. Looking at it takes nothing from a run's random numbers."""
        with repeatable(0):
            return self.read([0])[0]

    @cached_property
    def row_values(self) -> int:
        """About how many numbers or letters a row has, when it is read."""
        return max(values_in(self.first), 1)

    @property
    def batch_rows(self) -> int:
        """How many rows to hold at once, which is fewer of large ones."""
        return int(np.clip(BATCH_VALUES // self.row_values, *BATCH_ROWS))


class Held(Source):
    """Items that are in memory already."""

    def __init__(
        self, items: Sequence[Any], kind: ItemKind, ids: "pd.Index[Any] | None" = None
    ) -> None:
        super().__init__(kind, len(items), ids)
        self._items = items

    def read(self, positions: list[int]) -> list[Any]:
        """These items, in this order."""
        return [self._items[position] for position in positions]


class Chain(Source):
    """Some rows of several sources, one after the other."""

    def __init__(self, parts: Sequence[tuple[Source, Ints]]) -> None:
        sizes = [len(positions) for _, positions in parts]
        self._sources = [source for source, _ in parts]
        self._owners = np.repeat(np.arange(len(parts)), sizes)
        self._places = np.concatenate([positions for _, positions in parts])
        super().__init__(self._sources[0].kind, sum(sizes))

    def read(self, positions: list[int]) -> list[Any]:
        """Each source is asked once."""
        owners = self._owners[positions]
        places = self._places[positions]
        read = {
            owner: iter(self._sources[owner].read(places[owners == owner].tolist()))
            for owner in np.unique(owners)
        }
        return [next(read[owner]) for owner in owners]


class Encoded(Source):
    """Another source's items as numbers, which ``encode`` makes of a list of them."""

    def __init__(self, source: Source, encode: Callable[[list[Any]], Any]) -> None:
        super().__init__("numbers", source.size, source.ids)
        self._source = source
        self._encode = encode

    def read(self, positions: list[int]) -> list[Any]:
        """Only a batch of the raw items is held at a time."""
        size = self._source.batch_rows
        encoded: list[Any] = []
        for start in range(0, len(positions), size):
            encoded.extend(self._encode(self._source.read(positions[start : start + size])))
        return encoded
