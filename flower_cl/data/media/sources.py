"""The sources of lazy rows, and what is done with single items: typing, hashing and batching.

A source reads the items that it is asked for, and no others.
"""

import hashlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Ints
from flower_cl.core.seeds import repeatable
from flower_cl.data.tables.plain import plain_values

ItemKind: TypeAlias = Literal["texts", "images", "numbers", "records"]
"""An item's kind. Numbers are arrays of one shape. Records are the rest, which we can't prepare."""


def is_instance(value: Any, module: str, name: str) -> bool:
    """Whether a value is an instance of a library's class, without importing the library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_image(item: Any) -> bool:
    """Whether an item is a Pillow image."""
    return is_instance(item, "PIL.Image", "Image")


def is_missing(item: Any) -> bool:
    """Whether an item is None, NaN or one of pandas' own missing values."""
    return bool(pd.api.types.is_scalar(item) and pd.isna(item))


def kind_of_items(items: Sequence[Any]) -> ItemKind:
    """Find the kind that all these items have.

    >>> kind_of_items(["a", None]), kind_of_items([[1, 2], [3, 4]]), kind_of_items([[1], [2, 3]])
    ('texts', 'numbers', 'records')
    """
    present = [item for item in items if not is_missing(item)]
    if present and all(isinstance(item, str) for item in present):
        return "texts"
    if present and all(map(is_image, present)):
        return "images"
    if stacked(items) is not None:
        return "numbers"
    return "records"


def stacked(items: Sequence[Any]) -> NDArray[Any] | None:
    """Stack the items in one array, or give None unless they are numbers of one shape."""
    arrays = [_numbers(item) for item in items]
    shapes = {None if array is None else array.shape for array in arrays}
    if len(shapes) != 1 or None in shapes:
        return None
    return np.array(arrays)


def as_objects(items: Sequence[Any]) -> NDArray[Any]:
    """Make an array with one item in each cell. ``np.array`` would look inside the items."""
    return np.fromiter(items, object, len(items))


def by_field(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Collect each field's values, in an array if they are numbers of one shape, or else a list.

    >>> by_field([{"words": "a", "size": 1}, {"words": "b c", "size": 2}])
    {'words': ['a', 'b c'], 'size': array([1, 2])}
    """
    fields: dict[str, Any] = {}
    for name in records[0]:
        values = [record[name] for record in records]
        numbers = stacked(values)
        fields[name] = values if numbers is None else numbers
    return fields


def hashed(items: Sequence[Any], kind: ItemKind) -> bytes:
    """Give the bytes that stand for these items in a fingerprint, as they would in an array."""
    if kind == "texts":
        texts = plain_values(pd.Series(items, dtype=object), "text")[""]
        return pd.util.hash_array(texts).tobytes()
    if kind == "numbers":
        return b"".join(np.asarray(_numbers(item), np.float32).tobytes() for item in items)
    return b"".join(map(_digest, items))


def values_in(item: Any) -> int:
    """Estimate how many numbers or letters one item has."""
    if is_image(item):
        return int(item.width * item.height * len(item.getbands()))
    if isinstance(item, Mapping):
        return sum(map(values_in, item.values()))
    numbers = _numbers(item)
    if numbers is not None:
        return numbers.size
    return len(item) if hasattr(item, "__len__") else 1


def _numbers(item: Any) -> NDArray[Any] | None:
    if is_instance(item, "torch", "Tensor"):
        item = item.detach().cpu().numpy()
    if not isinstance(item, np.ndarray | np.generic | list | tuple | int | float):
        return None
    try:
        array = np.asarray(item)
    except ValueError:  # its parts differ in length
        return None
    return array if array.dtype.kind in "biuf" else None


def _digest(item: Any) -> bytes:
    numbers = _numbers(item)
    if numbers is not None:
        content = numbers.astype(np.float32).tobytes()
    elif is_image(item):
        content = f"{item.mode} {item.size}".encode() + item.tobytes()
    elif isinstance(item, Mapping):
        content = b"".join(_digest(item[name]) for name in sorted(item))
    elif isinstance(item, list | tuple):
        content = b"".join(map(_digest, item))
    else:
        content = repr(item).encode()
    return hashlib.sha256(content).digest()


BATCH_VALUES = 2**24
BATCH_ROWS = (4, 256)


class Source(ABC):
    """Reads items of one ``kind`` by position. ``ids`` is None if they have no names."""

    def __init__(self, kind: ItemKind, size: int, ids: "pd.Index[Any] | None" = None) -> None:
        self.kind = kind
        self.size = size
        self.ids = ids
        self.fingerprints: dict[bytes, str] = {}

    @abstractmethod
    def read(self, positions: list[int]) -> list[Any]:
        """Read the items at these positions, in this order."""

    def hashed(self, positions: list[int]) -> bytes:
        """Give the bytes that stand for these items in a fingerprint."""
        return hashed(self.read(positions), self.kind)

    def explain(self, error: Exception, positions: Ints) -> Exception:
        """Make the error to raise after one of these rows could not be hashed."""
        return error

    @cached_property
    def first(self) -> Any:
        """The first item. Reading it doesn't advance a run's random numbers."""
        with repeatable(0):
            return self.read([0])[0]

    @cached_property
    def row_values(self) -> int:
        """About how many numbers or letters a row has, when it is read."""
        return max(values_in(self.first), 1)

    @property
    def batch_rows(self) -> int:
        """How many rows to hold in memory at once. Larger rows come in smaller batches."""
        return int(np.clip(BATCH_VALUES // self.row_values, *BATCH_ROWS))


class Held(Source):
    """A source of items that are in memory already."""

    def __init__(
        self, items: Sequence[Any], kind: ItemKind, ids: "pd.Index[Any] | None" = None
    ) -> None:
        super().__init__(kind, len(items), ids)
        self._items = items

    def read(self, positions: list[int]) -> list[Any]:
        """Give the items at these positions, in this order."""
        return [self._items[position] for position in positions]


class Chain(Source):
    """A source that joins some rows of several other sources, one after the other."""

    def __init__(self, parts: Sequence[tuple[Source, Ints]]) -> None:
        sizes = [len(positions) for _, positions in parts]
        self._sources = [source for source, _ in parts]
        self._owners = np.repeat(np.arange(len(parts)), sizes)
        self._places = np.concatenate([positions for _, positions in parts])
        super().__init__(self._sources[0].kind, sum(sizes))

    def read(self, positions: list[int]) -> list[Any]:
        """Read the items at these positions, with one call to each source."""
        owners = self._owners[positions]
        places = self._places[positions]
        read = {
            owner: iter(self._sources[owner].read(places[owners == owner].tolist()))
            for owner in np.unique(owners)
        }
        return [next(read[owner]) for owner in owners]


class Encoded(Source):
    """A source of the numbers that ``encode`` makes of a list of another source's items."""

    def __init__(self, source: Source, encode: Callable[[list[Any]], Any]) -> None:
        super().__init__("numbers", source.size, source.ids)
        self._source = source
        self._encode = encode

    def read(self, positions: list[int]) -> list[Any]:
        """Read and encode the items, with only one batch of raw items in memory at a time."""
        size = self._source.batch_rows
        encoded: list[Any] = []
        for start in range(0, len(positions), size):
            encoded.extend(self._encode(self._source.read(positions[start : start + size])))
        return encoded
