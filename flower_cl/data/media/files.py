"""Reads what a scenario names as rows: a folder, a table's texts or images, or a plain file.

A column of texts is kept in a temporary file, so that it needn't fit in memory.
"""

import hashlib
import tempfile
import threading
import weakref
from array import array
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from numpy.typing import NDArray

from flower_cl.data.kinds import open_labeled, open_rows, open_with_fields
from flower_cl.data.media.images import is_image_name, listed_images
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.media.sources import Source, is_missing
from flower_cl.data.rows import Rows
from flower_cl.data.tables.cells import MOST_TITLE_ROWS, PARQUET, Line, read_cells
from flower_cl.data.tables.files import DataFile, Roles, read_file, set_apart
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.reader import Schema, as_text, find_column, locate
from flower_cl.data.tables.targets import columns_in, several_in
from flower_cl.errors import SetupError, require

SHORT_CELL = 40
PARQUET_ROWS = 256


@dataclass(frozen=True)
class MediaFile:
    """Rows that need no schema, with their labels. ``ids`` is None if they have none."""

    path: Path
    cells: Rows
    labels: NDArray[Any] | None
    ids: "pd.Index[Any] | None"
    dropped: tuple[str, ...] = ()

    def rows(self, schema: Schema | None) -> Rows:
        """Give the rows, still unread."""
        return self.cells


RowsFile: TypeAlias = DataFile | MediaFile


def read_rows(path: Path, form: TableFormat, roles: Roles, *, labeled: bool) -> RowsFile:
    """Read a file as ``read_file`` does, or a folder, or the one column that ``form`` names."""
    if path.is_dir() or (is_image_name(path) and not labeled):
        return collection_file(path, path, form, roles, labeled=labeled)
    if path.suffix.lower() in {".npy", ".npz"} or not (form.text_column or form.image_column):
        return read_file(path, form, roles, labeled=labeled)
    if form.text_column and form.image_column:
        raise SetupError(
            f"{path}: rows are texts or images, so set one of text_column and image_column. "
            'For one file, "" unsets what [data] says.'
        )
    if form.text_column:
        return _texts(path, form, roles, labeled=labeled)
    return _images(path, form, roles, labeled=labeled)


def collection_file(
    given: Any, path: Path, form: TableFormat, roles: Roles, *, labeled: bool
) -> MediaFile:
    """Open a folder or a data set, which messages call by ``path``."""
    only = form.text_column or form.image_column
    names = columns_in(roles.target)
    drop = (*roles.drop, *roles.label_columns)
    fields = {"target": next(iter(names), None), "id": roles.id, "only": only, "drop": drop}
    labels = None
    if labeled and roles.target and not isinstance(roles.target, str):
        rows, table = open_with_fields(given, str(path), names, **fields)
        labels = several_in(table, roles.target, path, form)
    elif labeled:
        rows, labels = open_labeled(given, str(path), **fields)
    else:
        opened = open_rows(given, str(path), **fields)
        assert opened is not None
        rows = opened
    ids = None if isinstance(rows.ids, pd.RangeIndex) else rows.ids
    return MediaFile(path, rows, labels, ids, tuple(roles.drop))


def _texts(path: Path, form: TableFormat, roles: Roles, *, labeled: bool) -> MediaFile:
    table, name, spool = read_spooled(path, form)
    for role, stated in [*(("target", x) for x in columns_in(roles.target)), ("id", roles.id)]:
        found = find_column(table, stated) if stated else None
        if found == name:
            raise SetupError(f"{path}: {name!r} can't be both its text_column and its {role}.")
        if found is not None:
            table[found] = restored(table[found], spool)
    file = set_apart(table, path, form, roles, labeled=labeled)
    texts = TextColumn(path, form, spool, table[name].loc[file.cells.index], file.ids)
    return MediaFile(path, Lazy(texts), file.labels, file.ids, file.dropped)


def _images(path: Path, form: TableFormat, roles: Roles, *, labeled: bool) -> MediaFile:
    table = read_cells(path, form)
    (position,) = locate(table.columns, [form.image_column], path)
    file = set_apart(table, path, form, roles, labeled=labeled)
    names = table.iloc[:, position].loc[file.cells.index].map(as_text, na_action="ignore")
    images = listed_images(names, path.parent, file.ids, path)
    return MediaFile(path, images, file.labels, file.ids, file.dropped)


# Texts on disk


class Place(int):
    """The number of a text in a ``Spool``, which a table holds in place of the text."""

    __slots__ = ()


class Spool:
    """Texts in a temporary file that has no name, so that nothing is left of it afterwards."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends = array("q", [0])
        self._seeking = threading.Lock()
        self.digest = hashlib.sha256()

    def add(self, text: str) -> Place:
        """Store a text. All texts must be added before the first is read."""
        content = text.encode()
        self._file.write(content)
        self.digest.update(content + b"\0")
        self._ends.append(self._ends[-1] + len(content))
        return Place(len(self._ends) - 2)

    def text(self, place: int) -> str:
        """Read the text that was added with that number."""
        with self._seeking:
            self._file.seek(self._ends[place])
            return self._file.read(self._ends[place + 1] - self._ends[place]).decode()


class TextColumn(Source):
    """A source of the texts in ``form.text_column``. Another process reads the file again."""

    def __init__(
        self,
        path: Path,
        form: TableFormat,
        spool: Spool,
        places: Iterable[int],
        ids: "pd.Index[Any] | None",
    ) -> None:
        self._path = path.absolute()
        self._form = form
        self._spool: Spool | None = spool
        self._digest = spool.digest.digest()
        self._places = array("q", places)
        super().__init__("texts", len(self._places), ids)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spool": None}

    def read(self, positions: list[int]) -> list[Any]:
        """Read the texts at these positions, in this order."""
        if self._spool is None:
            _, _, spool = read_spooled(self._path, self._form)
            if spool.digest.digest() != self._digest:
                raise SetupError(f"{self._path} has changed since the run began.")
            self._spool = spool
        return [self._spool.text(self._places[position]) for position in positions]


def read_spooled(path: Path, form: TableFormat) -> tuple[pd.DataFrame, Hashable, Spool]:
    """Read a file's cells, with its column of texts in a spool. Also gives that column's name."""
    spool = Spool()
    if path.suffix.lower() in PARQUET:
        table, name = _from_parquet(path, form, spool)
        return table, name, spool
    table = read_cells(path, form, sift=lambda lines: _spooled(lines, form, spool))
    name = _text_column(table.columns, path, form)
    places = [cell if isinstance(cell, Place) else spool.add(as_text(cell)) for cell in table[name]]
    table[name] = places
    return table, name, spool


def restored(cells: "pd.Series[Any]", spool: Spool) -> "pd.Series[Any]":
    """Put the long cells of another column, such as the ids, back from the spool."""
    if cells.dtype != object:
        return cells
    values = [spool.text(cell) if isinstance(cell, Place) else cell for cell in cells]
    return pd.Series(values, cells.index, dtype=object, name=cells.name)


def _spooled(lines: Iterable[Line], form: TableFormat, spool: Spool) -> Iterator[Line]:
    """Spool every long cell, since the text column is known only once the header is found."""
    for number, cells in lines:
        may_be_header = number <= form.skip_rows + 2 * MOST_TITLE_ROWS
        if not may_be_header:
            cells = [spool.add(cell) if _is_long(cell) else cell for cell in cells]
        yield number, cells


def _is_long(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) > SHORT_CELL


def _text_column(names: Iterable[Hashable], path: Path, form: TableFormat) -> Hashable:
    names = list(names)
    (position,) = locate(names, [form.text_column], path)
    return names[position]


def _from_parquet(path: Path, form: TableFormat, spool: Spool) -> tuple[pd.DataFrame, Hashable]:
    require("tables", f"Reading {path.name}", "pyarrow")
    from pyarrow import parquet

    places: list[int] = []
    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            names = file.schema_arrow.names
            name = _text_column(names, path, form)
            for batch in file.iter_batches(PARQUET_ROWS, columns=[name], use_threads=False):
                texts = batch.column(0).to_pylist()
                places.extend(
                    spool.add("" if is_missing(text) else as_text(text)) for text in texts
                )
    except SetupError:
        raise
    except (OSError, ValueError) as error:
        raise SetupError(f"{path} can't be read as Parquet: {error}") from error
    table = read_cells(path, form, only=[other for other in names if other != name])
    table = table.reindex(pd.RangeIndex(1, len(places) + 1))
    table[name] = places
    return table, name
