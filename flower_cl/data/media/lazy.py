"""Rows that are only positions in a source, until a model asks for a batch of them."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from flower_cl.core.arrays import Floats, Ints, PlainRows, stack, take
from flower_cl.core.seeds import repeatable
from flower_cl.data.media.pixels import Pixels
from flower_cl.data.media.sources import (
    Chain,
    Encoded,
    Held,
    ItemKind,
    Source,
    as_objects,
    by_field,
    is_missing,
    kind_of_items,
    stacked,
)
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.errors import SetupError

THUMBNAIL = Pixels(channels=3, height=16, width=16)


class Lazy(Rows):
    """Rows that are read on demand. Selecting or appending rows reads none of them."""

    def __init__(self, source: Source, positions: Ints | None = None) -> None:
        self.source = source
        self.positions = np.arange(source.size) if positions is None else positions

    @classmethod
    def wrap(cls, given: Any) -> "Lazy | None":
        """Wrap a list of texts or Pillow images. An array would pad every text to the longest."""
        if not isinstance(given, list | tuple) or not given:
            return None
        first = next((item for item in given if not is_missing(item)), None)
        if kind_of_items([first]) not in {"texts", "images"}:
            return None
        kind = kind_of_items(given)
        if kind == "records":
            return None
        return Lazy(Held(given, kind))

    def __len__(self) -> int:
        return len(self.positions)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.plain, dtype)

    def __getitem__(self, positions: Ints | slice) -> "Lazy":
        return self.take(positions)

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {self.kind}>"

    @property
    def kind(self) -> ItemKind:
        """The kind of item that each row is."""
        return self.source.kind

    def take(self, positions: Ints | slice) -> Self:
        """Take the rows at these positions, in this order, with their ids."""
        return type(self)(self.source, self.positions[positions])

    def fingerprint(self) -> str:
        """Hash the rows. That reads them all, so the source caches the result."""
        if len(self) == 1:
            return self._hash()
        key = hashlib.sha256(self.positions.tobytes()).digest()
        known = self.source.fingerprints
        if key not in known:
            try:
                known[key] = self._hash()
            except SetupError as error:
                raise self.source.explain(error, self.positions) from None
        return known[key]

    @property
    def items(self) -> list[Any]:
        """Every row, read. A repeated row is read once, and a missing text becomes an empty one."""
        distinct, places = np.unique(self.positions, return_inverse=True)
        read = self.source.read(distinct.tolist())
        if self.kind == "texts":
            read = ["" if is_missing(text) else text for text in read]
        return [read[place] for place in places]

    @property
    def batch(self) -> Any:
        """The rows as libraries take them: a list of texts or images, an array, or a dict."""
        if self.kind == "numbers":
            return self.plain
        items = self.items
        if items and isinstance(items[0], Mapping):
            return by_field(items)
        return items

    @property
    def plain(self) -> NDArray[Any]:
        """All the rows at once: an array of numbers, or else of objects."""
        if self.kind != "numbers":
            return as_objects(self.items)
        if not len(self):
            return np.empty((0, *self.shape), np.float32)
        items = self.items
        numbers = stacked(items)
        if numbers is None:
            shapes = sorted({tuple(np.shape(item)) for item in items})
            raise SetupError(f"The data set's rows differ in shape: {shapes[:3]}. Give them one.")
        return numbers

    @property
    def as_given(self) -> Self:
        """These same rows, still unread."""
        return self

    @property
    def ids(self) -> "pd.Index[Any]":
        """The source's ids for these rows, if it has any."""
        if self.source.ids is None:
            return super().ids
        return self.source.ids[self.positions]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row of numbers. Other kinds have an empty shape."""
        if self.kind != "numbers":
            return ()
        return tuple(np.shape(self.source.first))

    def followed_by(self, *others: Rows) -> "Lazy":
        """Append other rows. Ids are not kept."""
        parts = [self, *(as_lazy(other, self.kind) for other in others)]
        return Lazy(Chain([(part.source, part.positions) for part in parts]))

    def encoded(self, encode: Any) -> "Lazy":
        """Make lazy rows of the numbers that ``encode`` makes of each list of these rows."""
        return Lazy(Encoded(self.source, encode), self.positions)

    def locate(self, columns: Sequence[Hashable], source: str) -> list[int]:
        """Find the positions of columns, which only rows of numbers have."""
        if self.kind != "numbers":
            raise SetupError(f"{source} holds {self.kind}, which have no columns to choose from.")
        return super().locate(columns, source)

    def beside(self, added: Mapping[str, Floats]) -> Rows:
        """Add columns of numbers. A text becomes a table's column, and an image a thumbnail."""
        if self.kind == "texts":
            return Table.of(pd.DataFrame({"text": self.plain})).beside(added)
        if self.kind == "images":
            return self.encoded(THUMBNAIL).beside(added)
        return Array(self.plain).beside(added)

    def _hash(self) -> str:
        digest = hashlib.sha256(str(len(self)).encode())
        if not len(self):
            return digest.hexdigest()
        # A data set may change its rows at random, and must still give every party the same hash.
        with repeatable(0):
            for batch in self.batches(self.source.batch_rows):
                digest.update(self.source.hashed(batch.positions.tolist()))
        return digest.hexdigest()


Inputs: TypeAlias = PlainRows | Lazy
"""A learner's input. Only a learner that ``reads_batches`` gets rows that are still unread."""


def as_lazy(rows: Rows, kind: ItemKind) -> Lazy:
    """Wrap rows that are in memory as lazy rows of this kind."""
    if isinstance(rows, Lazy):
        return rows
    values: Any = np.asarray(rows.plain)
    if kind != "numbers" and rows.shape in {(), (1,)}:
        values = values.reshape(len(rows)).tolist()
    return Lazy(Held(values, kind, rows.ids))


def at_hand(inputs: Any) -> Any:
    """Read the inputs if they are lazy, and leave them as they are otherwise."""
    return inputs.batch if isinstance(inputs, Lazy) else inputs


def some_of(inputs: Inputs, positions: Ints | slice) -> Inputs:
    """Take some of a model's inputs, by position."""
    if isinstance(inputs, Lazy):
        return inputs.take(positions)
    return take(inputs, positions)


def joined(first: Inputs, second: Inputs) -> Inputs:
    """Append one set of a model's inputs to another. The result is lazy if either is."""
    if isinstance(first, Lazy):
        later = second if isinstance(second, Lazy) else Array(np.asarray(second))
        return first.followed_by(later)
    if isinstance(second, Lazy):
        return as_lazy(Array(np.asarray(first)), second.kind).followed_by(second)
    return stack(first, second)
