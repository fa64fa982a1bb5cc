"""What a scenario names as rows: a folder, a table's texts or images, or else a plain file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from numpy.typing import NDArray

from flower_cl.data.media.images import is_image_name, listed_images
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.media.opening import open_labeled, open_rows
from flower_cl.data.media.text_column import TextColumn, read_spooled, restored
from flower_cl.data.rows import Rows
from flower_cl.data.tables.cells import read_cells
from flower_cl.data.tables.columns import as_text, find_column, locate
from flower_cl.data.tables.files import DataFile, Roles, read_file, set_apart
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.schema import Schema
from flower_cl.errors import SetupError


@dataclass(frozen=True)
class MediaFile:
    """Rows that need no schema, with their labels. ``ids`` is None if they have none."""

    path: Path
    cells: Rows
    labels: NDArray[Any] | None
    ids: "pd.Index[Any] | None"
    dropped: tuple[str, ...] = ()

    def rows(self, schema: Schema | None) -> Rows:
        """The rows, still unread."""
        return self.cells


RowsFile: TypeAlias = DataFile | MediaFile


def read_rows(path: Path, form: TableFormat, roles: Roles, *, labeled: bool) -> RowsFile:
    """As ``read_file``, but also for a folder, and a ``form`` that names a column as the rows."""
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
    """A folder or a data set, which messages call by ``path``."""
    only = form.text_column or form.image_column
    fields = {"target": roles.target, "id": roles.id, "only": only, "drop": roles.drop}
    labels = None
    if labeled:
        rows, labels = open_labeled(given, str(path), **fields)
    else:
        opened = open_rows(given, str(path), **fields)
        assert opened is not None
        rows = opened
    ids = None if isinstance(rows.ids, pd.RangeIndex) else rows.ids
    return MediaFile(path, rows, labels, ids, tuple(roles.drop))


def _texts(path: Path, form: TableFormat, roles: Roles, *, labeled: bool) -> MediaFile:
    table, name, spool = read_spooled(path, form)
    for role, stated in {"target": roles.target, "id": roles.id}.items():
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
