"""The files that a scenario or a site names, each read once, with one type for every column."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from flower_cl.data.rows import Rows
from flower_cl.data.tables.files import DataFile, Roles, TableFile, read_file
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.inference import infer_schema
from flower_cl.data.tables.schema import Schema
from flower_cl.errors import SetupError, listing
from flower_cl.scenario.sections import DataSection, File


class Reader:
    """Paths are relative to ``folder``. ``classes`` are labels, even those that look like gaps."""

    def __init__(self, folder: Path, data: DataSection, classes: Sequence[str] = ()) -> None:
        self.folder = folder
        self.data = data
        self.roles = Roles(data.target, data.id, data.drop, classes)
        self._files: dict[tuple[str, bool], DataFile] = {}
        self._rows: dict[tuple[int, object], Rows] = {}
        self._schemas: dict[int, Schema] = {}

    def path(self, file: File) -> Path:
        """Where a file is."""
        name = file if isinstance(file, str) else file.path
        return self.folder / Path(name).expanduser()

    def form(self, file: File) -> TableFormat:
        """The format under ``[data]``, with what the file states for itself."""
        if isinstance(file, str):
            return self.data.form
        own = file.model_dump(exclude={"path", "id"}, exclude_unset=True)
        return self.data.form.model_copy(update=own)

    def read(self, file: File, *, labeled: bool) -> DataFile:
        """A file's cells, labels and ids."""
        key = (repr(file), labeled)
        if key not in self._files:
            path = self.path(file)
            roles = self.roles
            if not isinstance(file, str) and file.id:
                roles = replace(roles, id=file.id)
            self._files[key] = read_file(path, self.form(file), roles, labeled=labeled)
        return self._files[key]

    def schema(self, lead: DataFile, others: Iterable[DataFile] = ()) -> Schema | None:
        """The types of the lead's columns. The others decide only where it has no values."""
        if not isinstance(lead, TableFile):
            return None
        if id(lead) not in self._schemas:
            tables = [file for file in (lead, *others) if isinstance(file, TableFile)]
            self._schemas[id(lead)] = infer_schema([(file.cells, file.form) for file in tables])
        return self._schemas[id(lead)]

    def rows(self, file: DataFile, schema: Schema | None) -> Rows:
        """A file's typed rows. Parties that read it alike share one copy."""
        key = (id(file), tuple((schema or {}).items()))
        if key not in self._rows:
            self._rows[key] = file.rows(schema)
        return self._rows[key]

    def check_drop(self) -> None:
        """Refuse a name in ``drop`` that none of the files read so far has."""
        dropped = {name for file in self._files.values() for name in file.dropped}
        unknown = [name for name in self.data.drop if name not in dropped]
        if self._files and unknown:
            raise SetupError(f"data: drop names {listing(unknown)}, which no file has.")
