"""A table's column of texts, kept on disk. The table's other cells are read as any are."""

import hashlib
import tempfile
import threading
import weakref
from array import array
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl.data.media.items import is_gap
from flower_cl.data.media.sources import Source
from flower_cl.data.tables.cells import PARQUET, read_cells
from flower_cl.data.tables.columns import as_text, locate
from flower_cl.data.tables.delimited import Line
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.layout import MOST_TITLE_ROWS
from flower_cl.errors import SetupError, require

SHORT_CELL = 40
PARQUET_ROWS = 256


class Place(int):
    """Stands in a table for the text with this number in a ``Spool``."""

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
        """Keep a text. All are added before the first is read."""
        content = text.encode()
        self._file.write(content)
        self.digest.update(content + b"\0")
        self._ends.append(self._ends[-1] + len(content))
        return Place(len(self._ends) - 2)

    def text(self, place: int) -> str:
        """The text that was added with that number."""
        with self._seeking:
            self._file.seek(self._ends[place])
            return self._file.read(self._ends[place + 1] - self._ends[place]).decode()


class TextColumn(Source):
    """The texts of ``form.text_column``. Another process reads the file again for its own copy."""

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
        """These texts, in this order."""
        if self._spool is None:
            _, _, spool = read_spooled(self._path, self._form)
            if spool.digest.digest() != self._digest:
                raise SetupError(f"{self._path} has changed since the run began.")
            self._spool = spool
        return [self._spool.text(self._places[position]) for position in positions]


def read_spooled(path: Path, form: TableFormat) -> tuple[pd.DataFrame, Hashable, Spool]:
    """A file's cells and the name of its column of texts, which holds their places in the spool."""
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
    """Another column, such as the ids, with its long cells back in their places."""
    if cells.dtype != object:
        return cells
    values = [spool.text(cell) if isinstance(cell, Place) else cell for cell in cells]
    return pd.Series(values, cells.index, dtype=object, name=cells.name)


def _spooled(lines: Iterable[Line], form: TableFormat, spool: Spool) -> Iterator[Line]:
    """Which column is the text shows only once the header is found, so every long cell goes."""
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
                places.extend(spool.add("" if is_gap(text) else as_text(text)) for text in texts)
    except SetupError:
        raise
    except (OSError, ValueError) as error:
        raise SetupError(f"{path} can't be read as Parquet: {error}") from error
    table = read_cells(path, form, only=[other for other in names if other != name])
    table = table.reindex(pd.RangeIndex(1, len(places) + 1))
    table[name] = places
    return table, name
