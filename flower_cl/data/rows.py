"""One type, ``Rows``, for rows of any kind, so that no other module asks what holds them.

A new kind is a subclass with the five abstract methods, and an entry in ``kinds.KINDS``. Every
other method has a default that goes through ``plain``.
"""

import hashlib
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints, PlainRows
from flower_cl.data.codes import as_numbers
from flower_cl.data.tables.plain import plain_numbers, plain_values
from flower_cl.data.tables.reader import (
    ALSO_WORDS,
    Cells,
    Column,
    Kind,
    Schema,
    conform,
    find_name,
    kind_of,
    locate,
    markers_in,
    name_key,
)
from flower_cl.data.tables.schema import dump_schema, restore_schema, zone_of
from flower_cl.errors import SetupError, listing

CELLS_AT_ONCE = 2**18


SCHEMA_NOTE = "flower_cl.schema"
"""The key in ``DataFrame.attrs`` under which a file's table keeps its schema in users' hands."""


@dataclass(frozen=True)
class Unreadable:
    """A placeholder for rows that could not be read. Using them raises their ``problem``."""

    problem: str


class Rows(ABC):
    """Rows in a fixed order. Every number that picks a row or a column is a position."""

    @classmethod
    @abstractmethod
    def wrap(cls, given: Any) -> "Rows | None":
        """Wrap what a user gave as rows of this kind, or give None if it is something else."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, positions: Ints | slice) -> Self:
        """Take the rows at these positions, in this order, whatever their ids."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Hash the rows, equally for equal ones. Stored runs hold the hash, so it can't change."""

    @property
    @abstractmethod
    def plain(self) -> PlainRows:
        """All the rows at once, as a model takes them."""

    @property
    def as_given(self) -> Any:
        """The rows as a user would give them to a ``Party``."""
        return self.plain

    def batches(self, size: int) -> Iterator[Self]:
        """Go through the rows in order, at most ``size`` at a time."""
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size))

    def row_hashes(self) -> NDArray[Any]:
        """Give a value for each row, which is equal for equal rows."""
        return np.array([row.fingerprint() for row in self.batches(1)], object)

    def followed_by(self, *others: "Rows") -> "Rows":
        """Append other rows of the same kind. Ids are not kept."""
        return Array(np.concatenate([part.plain for part in (self, *others)]))

    @property
    def ids(self) -> "pd.Index[Any]":
        """The id of each row. Rows with no ids of their own are known by position."""
        return pd.RangeIndex(len(self))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row."""
        return tuple(self.take(slice(1)).plain.shape[1:])

    @property
    def stored_values(self) -> int:
        """How many numbers or cells the rows hold."""
        return len(self) * math.prod(self.shape)

    # Columns

    @property
    def schema(self) -> Schema | None:
        """How each column is read, for a kind whose columns have types of their own."""
        return None

    @property
    def names(self) -> list[Hashable]:
        """The columns' names. Without any, columns are known by position."""
        return []

    def locate(self, columns: Sequence[Hashable], source: str) -> list[int]:
        """Find the positions of the columns that a user chose."""
        if not self.shape or not all(column in range(self.shape[0]) for column in columns):
            shape = (len(self), *self.shape)
            raise SetupError(f"{source} is an array of shape {shape}, with no columns {columns}.")
        return [int(position) for position in np.array(columns)]

    def pick(self, positions: list[int]) -> "Rows":
        """Keep only the columns at these positions."""
        return Array(np.asarray(self.plain)[:, positions])

    def named(self, names: list[Hashable]) -> "Table":
        """Make a table in which the columns have these names, in order."""
        return Table.of(pd.DataFrame(self.plain).set_axis(names, axis="columns"))

    def beside(self, added: Mapping[str, Floats]) -> "Rows":
        """Flatten each row to a vector, and add columns of numbers at its end."""
        flat = np.asarray(self.plain).reshape(len(self), -1)
        return Array(np.column_stack([flat, *added.values()]))

    def with_column_of(self, other: "Rows", position: int) -> "Rows":
        """Copy the rows, with one column taken from the other rows."""
        values = np.array(self.plain)
        values[:, position] = np.asarray(other.plain)[:, position]
        return Array(values)

    def conformed(self, schema: Schema | None, source: str) -> "Rows":
        """Convert the rows to what a model with this schema, or with none, reads."""
        if schema is None:
            return self
        return self.named(list(schema)).conformed(schema, source)


class Array(Rows):
    """A NumPy array of any shape, with a row at each position of its first axis."""

    def __init__(self, values: NDArray[Any]) -> None:
        self._values = values

    @classmethod
    def wrap(cls, given: Any) -> Rows | None:
        """Wrap whatever NumPy can read. A grid with text in it becomes a table without names."""
        if isinstance(given, Unreadable):
            raise SetupError(given.problem)
        try:
            values = np.asarray(given)
        except ValueError as error:
            raise SetupError(
                "The rows differ in shape, as windows or lists of unequal length do. Pad or cut "
                "them to one shape, or turn each into the same number of features."
            ) from error
        if values.ndim == 0:
            return None
        if values.ndim == 2 and values.dtype.kind in "OU":
            return Table.of(pd.DataFrame(np.asarray(given, dtype=object)).infer_objects())
        return cls(values)

    def __len__(self) -> int:
        return len(self._values)

    def take(self, positions: Ints | slice) -> Self:
        """Take the rows at these positions, in this order."""
        return type(self)(self._values[positions])

    def fingerprint(self) -> str:
        """Hash the rows, with numbers as float32 whatever their type."""
        if self._values.dtype.kind not in "biuf":
            return Table.of(pd.DataFrame(self._values)).fingerprint()
        digest = hashlib.sha256(str(len(self)).encode())
        digest.update(np.ascontiguousarray(self._values, np.float32).data)
        return digest.hexdigest()

    @property
    def plain(self) -> NDArray[Any]:
        """The array itself."""
        return self._values


class Table(Rows):
    """A DataFrame with its schema. The index holds the ids."""

    def __init__(self, frame: pd.DataFrame, schema: Schema) -> None:
        self._frame = frame
        self._schema = schema

    @classmethod
    def wrap(cls, given: Any) -> Rows | None:
        """Wrap a pandas DataFrame."""
        if isinstance(given, pd.DataFrame):
            return cls.of(given)
        return None

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        """Wrap a DataFrame with the types that it has, and its file's schema if it is from one."""
        noted: Schema = {}
        if SCHEMA_NOTE in frame.attrs:
            noted = restore_schema(json.loads(frame.attrs[SCHEMA_NOTE]))
        schema: Schema = {}
        for name, dtype in zip(frame.columns.tolist(), frame.dtypes, strict=True):
            kind = kind_of(dtype)
            if name in noted and _holds(kind, noted[name]):
                schema[name] = noted[name]
            else:
                schema[name] = Column(kind, zone=zone_of(dtype))
        return cls(frame, schema)

    @classmethod
    def from_file(cls, frame: pd.DataFrame, schema: Schema) -> Self:
        """Wrap a file's typed cells. The frame keeps the schema, since a ``Party`` gets frames."""
        # As text, because pandas copies attrs at every step and writes them to Parquet as JSON.
        frame.attrs = {SCHEMA_NOTE: json.dumps(dump_schema(schema))}
        return cls.of(frame)

    def __len__(self) -> int:
        return len(self._frame)

    def take(self, positions: Ints | slice) -> Self:
        """Take the rows at these positions, in this order, with their ids."""
        return type(self)(self._frame.iloc[positions], self._schema)

    def fingerprint(self) -> str:
        """Hash the rows, ignoring the columns' order, the case of text and the width of numbers."""
        digest = hashlib.sha256(str(len(self)).encode())
        for hashes in self.cell_hashes():
            digest.update(hashes.tobytes())
        return digest.hexdigest()

    def row_hashes(self) -> NDArray[Any]:
        """Combine the hashes of each row's cells."""
        hashes = np.zeros(len(self), np.uint64)
        for column in self.cell_hashes():
            hashes = pd.util.hash_array(hashes) ^ column
        return hashes

    def cell_hashes(self) -> Iterator[NDArray[np.uint64]]:
        """Hash each cell, column by column in the order of their names."""
        return cell_hashes(self._frame, self._schema)

    @property
    def plain(self) -> pd.DataFrame:
        """The DataFrame itself."""
        return self._frame

    def followed_by(self, *others: Rows) -> Self:
        """Append other tables with the same columns. Ids are not kept."""
        frames = [self._frame, *(pd.DataFrame(other.plain) for other in others)]
        return type(self)(pd.concat(frames, ignore_index=True), self._schema)

    @property
    def ids(self) -> "pd.Index[Any]":
        """The DataFrame's index."""
        return self._frame.index

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of columns."""
        return self._frame.shape[1:]

    @property
    def schema(self) -> Schema:
        """How each column is read."""
        return self._schema

    @property
    def names(self) -> list[Hashable]:
        """The columns' names, unless pandas only numbered them."""
        if isinstance(self._frame.columns, pd.RangeIndex):
            return []
        return list(self._frame.columns.tolist())

    def locate(self, columns: Sequence[Hashable], source: str) -> list[int]:
        """Find the positions of the columns with these names."""
        return locate(self._frame.columns, columns, source)

    def pick(self, positions: list[int]) -> Self:
        """Keep only the columns at these positions."""
        frame = self._frame.iloc[:, positions]
        return type(self)(frame, {name: self._schema[name] for name in frame.columns.tolist()})

    def beside(self, added: Mapping[str, Floats]) -> Self:
        """Add columns of numbers. All names become text, and ids are not kept."""
        frame = self._frame.reset_index(drop=True).rename(columns=str)
        schema: Schema = {str(name): column for name, column in self._schema.items()}
        if added:
            frame = pd.concat([frame, pd.DataFrame(added)], axis="columns")
        for name in added:
            schema[name] = Column("number")
        return type(self)(frame, schema)

    def with_column_of(self, other: Rows, position: int) -> Self:
        """Copy the table, with one column taken from the other table."""
        frame = self._frame.copy()
        frame.isetitem(position, pd.DataFrame(other.plain).iloc[:, position].array)
        return type(self)(frame, self._schema)

    def conformed(self, schema: Schema | None, source: str) -> Rows:
        """Match the columns by name, and convert them. With no schema, the model takes arrays."""
        frame = self._frame
        for name, own in self._schema.items():
            if own.numbered and _takes_numbers(schema, name):
                frame = frame.copy(deep=False)
                frame[name] = as_numbers(frame[name])
        if schema is None:
            return Array(np.asarray(frame))
        return Table(conform(frame, schema, source), schema)


def _holds(kind: Kind, column: Column) -> bool:
    """Whether cells of this kind can be the column's. Times with offsets are kept as text."""
    return kind == column.kind or (kind, column.kind) == ("text", "date")


def _takes_numbers(schema: Schema | None, name: Hashable) -> bool:
    if schema is None:
        return True
    found = find_name(schema, name)
    return found is not None and schema[found].kind == "number"


def cell_hashes(frame: pd.DataFrame, schema: Schema) -> Iterator[NDArray[np.uint64]]:
    """Hash each cell of a table, column by column in the order of their names.

    Stored runs hold fingerprints that are made of these hashes, so they can never change.
    """
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise SetupError(f"More than one column is called {listing(repeated)}.")
    ordered = sorted(schema, key=lambda name: (name_key(name), str(name)))
    for are_numbers, names in groupby(ordered, lambda name: schema[name].kind == "number"):
        if are_numbers:
            yield from _of_numbers(frame, list(names))
        else:
            for name in names:
                yield from _of_column(frame[name], schema[name])


def _of_numbers(frame: pd.DataFrame, names: list[Hashable]) -> Iterator[NDArray[np.uint64]]:
    step = max(CELLS_AT_ONCE // max(len(frame), 1), 1)
    for start in range(0, len(names), step):
        columns = plain_numbers(frame[names[start : start + step]]).T.astype(np.float32)
        yield from pd.util.hash_array(columns.ravel()).reshape(columns.shape)


def _of_column(cells: Cells, column: Column) -> Iterator[NDArray[np.uint64]]:
    if column.numbered and (numbers := as_numbers(cells)) is not cells:
        cells, column = numbers, Column("number")
    if column.kind == "date" and kind_of(cells.dtype) == "text":
        cells = pd.to_datetime(cells, format="mixed", errors="coerce", utc=True)
    if column.kind == "text" and column.missing is not None:
        # Format 1 read these words in a file as missing, and its runs must still resume.
        cells = cells.mask(cells.isin(markers_in(cells, ALSO_WORDS)))
    for part in plain_values(cells, column.kind).values():
        if part.dtype != object:
            part = part.astype(np.float32)
        yield pd.util.hash_array(part)
