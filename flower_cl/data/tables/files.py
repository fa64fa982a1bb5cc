"""A scenario's files as rows, labels and ids."""

import warnings
import zipfile
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.base.arrays import Rows
from flower_cl.data.labels import label_key
from flower_cl.data.tables.cells import TableFormat, check_file, read_cells
from flower_cl.data.tables.columns import NO_LABEL, Schema, as_text, conform, find_column
from flower_cl.errors import SetupError, listing, suggestion


@dataclass(frozen=True)
class Roles:
    """The columns that are not features."""

    target: str | None = None
    id: str | None = None
    drop: Sequence[str] = ()


@dataclass(frozen=True)
class DataFile:
    """A file's feature cells, which have no types yet, with its labels and ids set apart."""

    path: Path
    form: TableFormat
    cells: Rows
    labels: NDArray[Any] | None = None
    ids: "pd.Index[Any] | None" = None
    dropped: tuple[str, ...] = ()

    @property
    def lacks_ids(self) -> bool:
        return self.ids is None and isinstance(self.cells, pd.DataFrame)

    def rows(self, schema: Schema | None) -> Rows:
        if not isinstance(self.cells, pd.DataFrame):
            return self.cells
        assert schema is not None
        table = conform(self.cells, schema, self.path, self.form)
        return table.set_axis(pd.RangeIndex(len(table)) if self.ids is None else self.ids)


def read_file(path: Path, form: TableFormat, roles: Roles, *, labeled: bool) -> DataFile:
    """Read a table or a NumPy file. If it is to be ``labeled``, rows with no label are left out."""
    if path.suffix.lower() in {".npy", ".npz"}:
        return _read_numpy(path, form, labeled)
    table, labels, ids = read_cells(path, form), None, None
    target = find_column(table, roles.target) if roles.target else None
    if labeled:
        if roles.target is None:
            raise SetupError(f'{path}: say which column holds the labels, with target = "...".')
        target = _required(table, roles.target, "target", path)
        table = _labeled_rows(table, target, path, form)
        labels = parse_labels(table[target])
    key = find_column(table, roles.id) if roles.id else None
    if roles.id and (key is not None or not labeled):
        column = table[_required(table, roles.id, "id", path)]
        ids = pd.Index([None if pd.isna(x) else as_text(x) or None for x in column], dtype=object)
    dropped = {name: found for name in roles.drop if (found := find_column(table, name))}
    others = {target, key, *dropped.values()}
    features = table.loc[:, [name not in others for name in table.columns]]
    return DataFile(path, form, features, labels, ids, tuple(dropped))


def parse_labels(cells: "pd.Series[Any]") -> NDArray[Any]:
    """Labels as numbers if all of them are numbers, and otherwise as text."""
    codes, values = pd.factorize(cells)
    texts = [as_text(value) for value in values]
    keys = [label_key(text) for text in texts]
    if any(isinstance(key, str | bool) for key in keys) or any(_padded(text) for text in texts):
        return np.array(texts, object)[codes]
    whole = all(float(key).is_integer() for key in keys)
    return np.array(keys, int if whole else float)[codes]


def _padded(number: str) -> bool:
    return number.startswith("0") and number[1:2].isdigit()


def _required(table: pd.DataFrame, name: str, role: str, path: Path) -> Hashable:
    if (found := find_column(table, name)) is None:
        raise SetupError(
            f"{path} has no {role} column {name!r}. {suggestion(name, table.columns)} "
            "If its first row is not the header, set header = false or skip_rows."
        )
    return found


def _labeled_rows(
    table: pd.DataFrame, target: Hashable, path: Path, form: TableFormat
) -> pd.DataFrame:
    marks = NO_LABEL | {mark.strip().casefold() for mark in form.missing}
    cells = table[target]
    blank = cells.isna() | cells.isin([x for x in cells.unique() if as_text(x).casefold() in marks])
    if blank.all():
        raise SetupError(f"{path} has no rows with a label in {target!r}.")
    if blank.any():
        warnings.warn(
            f"{path}: left out {blank.sum()} of {len(table)} rows, which have no label "
            f"(rows {listing(table.index[blank], most=5)}).",
            stacklevel=2,
        )
    return table[~blank]


def _read_numpy(path: Path, form: TableFormat, labeled: bool) -> DataFile:
    check_file(path)
    try:
        with path.open("rb") as file:
            loaded = np.load(file)
            arrays = {"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise SetupError(f"{path} is not a NumPy file of plain arrays: {error}") from error
    named = {name.lower(): array for name, array in arrays.items()}
    if len(named) == 1:
        named = {"x": named.popitem()[1]}
    if "x" not in named or (labeled and "y" not in named):
        wanted = "X and its labels as y" if labeled else "X"
        raise SetupError(f"{path} must be an .npz that holds its rows as {wanted}.")
    return DataFile(path, form, named["x"], named["y"] if labeled else None)
