"""Reads the table or NumPy file that a scenario names into rows, labels and ids."""

import warnings
import zipfile
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from flower_cl.data.codes import AMBIGUITY_NOTE, ambiguity_of
from flower_cl.data.kinds import as_rows
from flower_cl.data.labels import codes_told_apart, label_key
from flower_cl.data.rows import Rows, Table
from flower_cl.data.tables.cells import read_cells, text_of
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.labelling import as_quantities, parse_labels
from flower_cl.data.tables.reader import (
    NO_LABEL,
    OFFSET,
    Cells,
    Column,
    Markers,
    Schema,
    as_markers,
    as_text,
    conform,
    distinct_values,
    find_column,
    finder,
    kind_of,
    numbers_among,
)
from flower_cl.data.tables.targets import Target, columns_in, labeled_rows
from flower_cl.errors import SetupError, listing, suggestion
from flower_cl.storage.files import check_file

NUMPY = (".npy", ".npz")
SPARSE_PARTS = {"format", "shape", "data"}
"""What every file from ``scipy.sparse.save_npz`` holds."""


@dataclass(frozen=True)
class Roles:
    """The columns that are not features, and the ``classes`` that the target is said to have.

    ``other_targets`` are the label columns of other parties and files, which are no features here.
    """

    target: Target | None = None
    id: str | None = None
    drop: Sequence[str] = ()
    classes: Sequence[str] = ()
    other_targets: Sequence[str] = ()

    @property
    def label_columns(self) -> tuple[str, ...]:
        """Every column that holds anyone's labels."""
        return (*columns_in(self.target), *self.other_targets)


@dataclass(frozen=True)
class TableFile:
    """A table's feature cells, which have no types yet, with its labels and ids set apart."""

    path: Path
    form: TableFormat
    cells: pd.DataFrame
    labels: NDArray[Any] | None
    ids: "pd.Index[Any] | None"
    apart: Mapping[str, Cells]

    @property
    def dropped(self) -> tuple[str, ...]:
        """The names of the columns in ``apart``, which are neither features, labels nor ids."""
        return tuple(self.apart)

    def groups(self, name: str) -> NDArray[Any]:
        """Give each row's cell in a dropped column, as typed. A blank becomes None."""
        if name not in self.apart:
            hint = suggestion(name, self.cells.columns)
            raise SetupError(f"{self.path} has no group column {name!r}. {hint}")
        return np.array([text_of(cell) or None for cell in self.apart[name].tolist()], object)

    def rows(self, schema: Schema | None) -> Rows:
        """Read the cells as the pool's schema says."""
        if schema is None:
            raise SetupError(
                f"{self.path} is a table, but the pool is not. Use one kind, or say which "
                "column holds its rows: text_column or image_column."
            )
        frame = conform(self.cells, schema, self.path, self.form.notation)
        ids = pd.RangeIndex(len(frame)) if self.ids is None else self.ids
        return Table.from_file(frame.set_axis(ids), schema)

    def for_a_party(self, schema: Schema) -> Rows:
        """Read the cells as ``rows`` does, for models that may each have rules of their own.

        So times keep the offsets that the file states, and columns that may be codes are noted.
        """
        frame = pd.DataFrame(self.rows(schema).plain)
        find = finder(self.cells.columns)
        ambiguities = []
        for name, column in schema.items():
            cells = self.cells[find(name)]
            if column.kind == "number" and not self.form.lists_as_numbers(cells.name):
                ambiguities.append(ambiguity_of(cells, self.path))
            elif column.kind == "date" and column.zone != "UTC" and kind_of(cells.dtype) == "text":
                frame[name] = self._as_stated(cells, column).set_axis(frame.index)
        table = Table.from_file(frame, schema)
        if any(ambiguities):
            frame.attrs[AMBIGUITY_NOTE] = "\n".join(filter(None, ambiguities))
        return table

    def _as_stated(self, cells: Cells, column: Column) -> Cells:
        by_clock = {cells.name: replace(column, zone=None, by_clock=True)}
        times = conform(cells.to_frame(), by_clock, self.path, self.form.notation)
        return _with_offsets(times.iloc[:, 0], cells)


def _with_offsets(times: Cells, stated: Cells) -> Cells:
    """Add to each local time the offset that its cell ``stated``.

    No type of pandas holds several offsets, so the times become text if there is any.
    """
    found = {cell: OFFSET.search(cell.strip()) for cell in stated.unique() if isinstance(cell, str)}
    offsets = {cell: f" {match[2]}" for cell, match in found.items() if match}
    if not offsets:
        return times
    ends = stated.map(offsets).fillna("").astype(object)
    texts = times.astype(object).map(str) + ends
    return texts.astype(object).where(times.notna())


@dataclass(frozen=True)
class ArrayFile:
    """A NumPy file, whose rows are known by position unless it holds their ids."""

    path: Path
    cells: NDArray[Any]
    labels: NDArray[Any] | None
    ids: "pd.Index[Any] | None" = None
    dropped: tuple[str, ...] = ()

    def rows(self, schema: Schema | None) -> Rows:
        """Give the array as it is, since it needs no schema."""
        return as_rows(self.cells, str(self.path))


DataFile: TypeAlias = TableFile | ArrayFile


def read_file(path: Path, form: TableFormat, roles: Roles, *, labeled: bool) -> DataFile:
    """Read a table or a NumPy file. If it is to be ``labeled``, rows with no label are left out."""
    if path.suffix.lower() in NUMPY:
        return _read_numpy(path, roles, labeled=labeled)
    return set_apart(read_cells(path, form), path, form, roles, labeled=labeled)


def set_apart(
    table: pd.DataFrame, path: Path, form: TableFormat, roles: Roles, *, labeled: bool
) -> TableFile:
    """Split a file's cells into features, labels and ids."""
    labels = None
    if labeled and roles.target and not isinstance(roles.target, str):
        table, labels = labeled_rows(table, roles.target, path, form)
    elif labeled:
        target = target_in(table, roles, path)
        table = _labeled_rows(table, target, path, form, roles.classes)
        labels = parse_labels(table[target], as_typed=keeps_spelling(target, form, roles))
        if form.lists_as_numbers(target):
            labels = as_quantities(labels)
    ids = None
    # Labeled rows can do without ids.
    if roles.id and (not labeled or find_column(table, roles.id) is not None):
        ids = _parse_ids(table[_required(table, roles.id, "id", path)])
    found = {name: find_column(table, name) for name in roles.drop}
    dropped = {name: table[column] for name, column in found.items() if column is not None}
    find = finder(table.columns)
    apart = {find(name) for name in (*roles.label_columns, roles.id, *dropped) if name}
    features = table.loc[:, [name not in apart for name in table.columns]]
    return TableFile(path, form, features, labels, ids, dropped)


def target_in(table: pd.DataFrame, roles: Roles, path: Path) -> Hashable:
    """Find the table's own name for the one column of labels."""
    if not isinstance(roles.target, str):
        raise SetupError(f'{path}: say which column holds the labels, with target = "...".')
    return _required(table, roles.target, "target", path)


def keeps_spelling(target: Hashable, form: TableFormat, roles: Roles) -> bool:
    """Whether the settings say that the labels are text, even 1 and 1.0."""
    return form.lists_as_text(target) or bool(codes_told_apart(roles.classes))


def no_label_markers(form: TableFormat, classes: Sequence[str]) -> Markers:
    """List the cells that mean "no label". A class that is named is always a label."""
    markers = (NO_LABEL - form.lifted_markers) | form.added_markers
    return markers - (as_markers(classes) - {""})


def _parse_ids(cells: Cells) -> "pd.Index[Any]":
    """Read ids as typed, so that NA and 007 survive. Only a blank is a missing id."""
    texts = cells.astype(object).map(as_text, na_action="ignore").astype(object)
    ids: pd.Index[Any] = pd.Index(texts.mask(texts == "").to_numpy(), dtype=object)
    return ids


def _required(table: pd.DataFrame, name: str, role: str, path: Path) -> Hashable:
    found = find_column(table, name)
    if found is None:
        raise SetupError(
            f"{path} has no {role} column {name!r}. {suggestion(name, table.columns)} "
            "If its first row is not the header, set header = false or skip_rows."
        )
    return found


def _labeled_rows(
    table: pd.DataFrame, target: Hashable, path: Path, form: TableFormat, classes: Sequence[str]
) -> pd.DataFrame:
    markers = no_label_markers(form, classes)
    cells = table[target]
    labels = distinct_values(cells, markers)
    if numbers := numbers_among(markers):  # pandas writes -999 as -999.0
        kept = form.lifted_markers | as_markers(classes)
        labels = labels[
            [as_text(x) in kept or label_key(as_text(x)) not in numbers for x in labels]
        ]
    has_label = cells.isin(labels)
    if not has_label.any():
        raise SetupError(f"{path} has no rows with a label in {target!r}.{_hint(cells)}")
    left_out = cells[~has_label]
    if len(left_out):
        warnings.warn(
            f"{path}: left out {len(left_out)} of {len(table)} rows, which have no label "
            f"(rows {listing(left_out.index, most=5)}).{_hint(left_out)}",
            stacklevel=2,
        )
    return table[has_label]


def _hint(unlabeled: Cells) -> str:
    """Say how to keep a missing-value marker that was meant as a class."""
    words = [as_text(word) for word in distinct_values(unlabeled, frozenset({""}))]
    if not words:
        return ""
    return (
        f" If {words[0]!r} is a class, name it in the strategy's classes, or set "
        f"not_missing = [{words[0]!r}]."
    )


def _read_numpy(path: Path, roles: Roles, *, labeled: bool) -> ArrayFile:
    arrays = {name.lower(): array for name, array in _load_arrays(path).items()}
    if len(arrays) == 1:
        (only,) = arrays.values()
        arrays = {"x": only}
    if not labeled and "x" in arrays:
        ids = arrays.get((roles.id or "").lower())
        return ArrayFile(path, arrays["x"], None, None if ids is None else pd.Index(ids.ravel()))
    if "x" in arrays and "y" in arrays:
        return ArrayFile(path, arrays["x"], arrays["y"])
    wanted = "X and its labels as y" if labeled else "X"
    raise SetupError(f"{path} must be an .npz that holds its rows as {wanted}.")


def _with_sparse_rows(path: Path, arrays: dict[str, Any]) -> dict[str, Any]:
    matrix = sparse.load_npz(path)
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # SciPy would read beyond the arrays of a damaged file
    return arrays | {"x": matrix}


def _load_arrays(path: Path) -> dict[str, NDArray[Any]]:
    check_file(path)
    try:
        with path.open("rb") as file:
            loaded = np.load(file)
            if isinstance(loaded, np.ndarray):
                return {"x": loaded}
            arrays = dict(loaded)
        if arrays.keys() >= SPARSE_PARTS:
            return _with_sparse_rows(path, arrays)
        return arrays
    except (ValueError, KeyError, NotImplementedError, EOFError, zipfile.BadZipFile) as error:
        raise SetupError(f"{path} is not a NumPy file of plain arrays: {error}") from error
