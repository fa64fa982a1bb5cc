"""The files that a scenario or a site names, each read once, with one type for every column."""

import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl.base.arrays import Rows
from flower_cl.data.tables.cells import TableFormat
from flower_cl.data.tables.columns import Schema, find_column, infer_schema, select
from flower_cl.data.tables.files import DataFile, Roles, read_file
from flower_cl.errors import SetupError, listing, suggestion
from flower_cl.scenario.sections import DataSection, File


class Reader:
    def __init__(self, folder: Path, data: DataSection) -> None:
        self.folder, self.data = folder, data
        self.roles = Roles(data.target, data.id, data.drop)
        self._files: dict[tuple[str, bool], DataFile] = {}
        self._rows: dict[tuple[int, str], Rows] = {}
        self._schemas: dict[int, Schema] = {}

    def path(self, file: File) -> Path:
        return self.folder / Path(file if isinstance(file, str) else file.path).expanduser()

    def form(self, file: File) -> TableFormat:
        common = {key: getattr(self.data, key) for key in TableFormat.model_fields}
        own = {} if isinstance(file, str) else file.model_dump(exclude={"path"}, exclude_unset=True)
        return TableFormat(**common | own)

    def read(self, file: File, *, labeled: bool) -> DataFile:
        if (key := (repr(file), labeled)) not in self._files:
            self._files[key] = read_file(
                self.path(file), self.form(file), self.roles, labeled=labeled
            )
        return self._files[key]

    def schema(self, lead: DataFile, others: Iterable[DataFile] = ()) -> Schema | None:
        """The types of the lead's columns. The others decide only where it has no values."""
        if not isinstance(lead.cells, pd.DataFrame):
            return None
        if id(lead) not in self._schemas:
            files = [
                (x.cells, x.form) for x in (lead, *others) if isinstance(x.cells, pd.DataFrame)
            ]
            self._schemas[id(lead)] = infer_schema(files)
        return self._schemas[id(lead)]

    def rows(self, file: DataFile, schema: Schema | None) -> Rows:
        if isinstance(file.cells, pd.DataFrame) and schema is None:
            raise SetupError(f"{file.path} is a table, but the pool is a NumPy file. Use one kind.")
        if (key := (id(file), repr(schema))) not in self._rows:
            self._rows[key] = file.rows(schema)
        return self._rows[key]

    def labeled(self, file: DataFile, schema: Schema | None) -> tuple[Rows, Any]:
        return self.rows(file, schema), file.labels

    def check_drop(self) -> None:
        dropped = {name for file in self._files.values() for name in file.dropped}
        if self._files and (unknown := [name for name in self.data.drop if name not in dropped]):
            raise SetupError(f"data: drop names {listing(unknown)}, which no file has.")


def narrow(schema: Schema | None, columns: Collection[Any] | None, source: object) -> Schema | None:
    """The part of a schema that a party's ``columns`` name."""
    if schema is None or columns is None:
        return schema
    names = pd.DataFrame([list(schema)], columns=list(schema))
    return {name: schema[name] for name in select(names, columns, source).iloc[0]}


def present(schema: Schema | None, file: DataFile) -> Schema | None:
    """The part of a schema that a file has."""
    cells = file.cells
    if schema is None or not isinstance(cells, pd.DataFrame):
        return schema
    return {name: kind for name, kind in schema.items() if find_column(cells, name) is not None}


def compare_columns(train: DataFile, pool: DataFile, wanted: Schema | None) -> None:
    own, shared = train.cells, pool.cells
    if not (isinstance(own, pd.DataFrame) and isinstance(shared, pd.DataFrame)):
        return
    unused = [name for name in own.columns if find_column(shared, name) is None]
    if lost := [name for name in wanted or () if find_column(own, name) is None]:
        mend = f" {suggestion(lost[0], unused)}" if unused else ""
        raise SetupError(
            f"{train.path} has no column {listing(lost)}, which the pool has.{mend} To do without "
            "a column, list it in drop, or give the party its columns."
        )
    if unused:
        warnings.warn(f"{train.path}: the pool lacks {listing(unused)}: unused.", stacklevel=2)
