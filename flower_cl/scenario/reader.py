"""Reads the files that a scenario or a site names, each once, with one type for every column."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flower_cl.core.importing import import_callable
from flower_cl.data.label_tables import OF_NAMED_COLUMNS
from flower_cl.data.media.datasets import is_dataset
from flower_cl.data.media.files import RowsFile, collection_file, read_rows
from flower_cl.data.records import names_of
from flower_cl.data.rows import Rows
from flower_cl.data.tables.by_row import read_by_row
from flower_cl.data.tables.files import NUMPY, ArrayFile, Roles, TableFile
from flower_cl.data.tables.formats import RowsToAnswer, TableFormat
from flower_cl.data.tables.reader import Schema, name_key
from flower_cl.data.tables.schema import infer_schema
from flower_cl.data.tables.targets import Target, columns_in
from flower_cl.errors import SetupError, listing, suggestion
from flower_cl.scenario.sections import DataSection, File, MemberSection

FUNCTION = re.compile(r"[\w.]+:[A-Za-z_][\w.]*")


class Reader:
    """Reads and caches a scenario's files. Paths are relative to ``folder``.

    ``classes`` are always labels, even those that look like missing values. No column that any
    of the ``members`` names as its target or its group is a feature, in any file.
    """

    def __init__(
        self,
        folder: Path,
        data: DataSection,
        classes: Sequence[str] = (),
        python_path: Sequence[str] = (".",),
        members: Sequence[MemberSection] = (),
    ) -> None:
        self.folder = folder
        self.python_path = [str(self.path(entry).resolve()) for entry in python_path]
        self.data = data
        apart = [*data.drop, *filter(None, [data.group, *(x.group for x in members)])]
        self.targets = [*filter(None, [data.target, *(x.target for x in members)])]
        self.roles = Roles(data.target, data.id, apart, classes, columns_in(*self.targets))
        self._files: dict[tuple[str, bool, object, Target | None], RowsFile] = {}
        self._rows: dict[tuple[int, object], Rows] = {}
        self._schemas: dict[int, Schema] = {}

    def path(self, file: File) -> Path:
        """Resolve a file's path."""
        name = file if isinstance(file, str) else file.path
        return self.folder / Path(name).expanduser()

    def form(self, file: File) -> TableFormat:
        """Combine the format under ``[data]`` with what the file states for itself."""
        if isinstance(file, str):
            return self.data.form
        own = file.model_dump(exclude={"path", "id"}, exclude_unset=True)
        return self.data.form.model_copy(update=own)

    @property
    def whole_target(self) -> Target | None:
        """The label columns of a file that is for all parties: every list's, if there are lists."""
        has_lists = any(isinstance(target, tuple) for target in self.targets)
        return columns_in(*self.targets) if has_lists else self.data.target

    def target_of(self, member: MemberSection, role: str) -> Target | None:
        """The label columns of a party's train, validation or test file.

        Test rows have everyone's, so that a party is scored on the labels that it never had.
        """
        target = member.target or self.data.target
        is_listed = isinstance(self.whole_target, tuple) or member.task in OF_NAMED_COLUMNS
        if is_listed and isinstance(target, str | tuple):
            return columns_in(*self.targets) if role == "test" else columns_in(target)
        if is_listed and target is None and role == "test":
            return self.whole_target
        return target if getattr(member, role) else self.data.target or target

    def read(
        self, file: File, *, labeled: bool, to_answer: bool = False, target: Target | None = None
    ) -> RowsFile:
        """Read a file's cells, labels and ids. Rows ``to_answer`` by position keep empty rows."""
        roles = self._roles_in(file, target)
        key = (repr(file), labeled, "batch" if to_answer else "", roles.target)
        if key not in self._files:
            path = self.path(file)
            form = self.form(file)
            if to_answer and not roles.id:
                form = RowsToAnswer.of(form)
            name = file if isinstance(file, str) else file.path
            if FUNCTION.fullmatch(name) and not path.exists():
                made = self._made_by(name)
                self._files[key] = collection_file(made, Path(name), form, roles, labeled=labeled)
            else:
                self._files[key] = read_rows(path, form, roles, labeled=labeled)
        return self._files[key]

    def read_by_row(
        self, file: File, pool: RowsFile, *, labeled: bool, target: Target | None = None
    ) -> RowsFile:
        """Read a table row by row, for private sharing. Other files have their types already."""
        path = self.path(file)
        if not isinstance(pool, TableFile) or not path.is_file() or path.suffix.lower() in NUMPY:
            return self.read(file, labeled=labeled, target=target)
        roles = self._roles_in(file, target)
        key = (repr(file), labeled, id(pool), roles.target)
        if key not in self._files:
            self._files[key] = read_by_row(
                path, self.form(file), roles, pool.cells.columns, labeled=labeled
            )
        return self._files[key]

    def schema(self, lead: RowsFile, others: Iterable[RowsFile] = ()) -> Schema | None:
        """Infer the types of the lead's columns. The others decide only where it has no values."""
        if not isinstance(lead, TableFile):
            return None
        if id(lead) not in self._schemas:
            tables = [file for file in (lead, *others) if isinstance(file, TableFile)]
            self._schemas[id(lead)] = infer_schema([(file.cells, file.form) for file in tables])
        return self._schemas[id(lead)]

    def rows(self, file: RowsFile, schema: Schema | None) -> Rows:
        """Give a file's typed rows. Parties that read it alike share one copy."""
        key = (id(file), tuple((schema or {}).items()))
        if key not in self._rows:
            if isinstance(file, TableFile) and schema is not None:
                self._rows[key] = file.for_a_party(schema)
            else:
                self._rows[key] = file.rows(schema)
        return self._rows[key]

    def check_names(self) -> None:
        """Refuse a name in ``drop``, or in a list of targets, that no file read so far has."""
        dropped = {name for file in self._files.values() for name in file.dropped}
        unknown = [name for name in self.data.drop if name not in dropped]
        if self._files and unknown:
            raise SetupError(f"data: drop names {listing(unknown)}, which no file has.")
        files = [file for file in self._files.values() if not isinstance(file, ArrayFile)]
        labels = [file.labels for file in files if file.labels is not None]
        read = {name_key(name) for own in labels for name in names_of(own)}
        asked = [target for _, labeled, _, target in self._files if labeled]
        listed = columns_in(*(target for target in asked if isinstance(target, tuple)))
        unknown = [name for name in listed if name_key(name) not in read]
        if read and unknown:
            columns = [x for file in files if isinstance(file, TableFile) for x in file.cells]
            raise SetupError(
                f"target names {listing(unknown)}, which no labeled file has. "
                f"{suggestion(unknown[0], dict.fromkeys(columns))}"
            )

    def _roles_in(self, file: File, target: Target | None) -> Roles:
        own_id = None if isinstance(file, str) else file.id
        return replace(self.roles, id=own_id or self.roles.id, target=target or self.roles.target)

    def _made_by(self, function: str) -> Any:
        make = import_callable(function, self.python_path)
        try:
            made = make()
        except Exception as error:  # it runs the user's code
            raise SetupError(f"{function} failed: {type(error).__name__}: {error}") from error
        if not is_dataset(made):
            raise SetupError(
                f"{function} must return a torch or Hugging Face data set, not {made!r:.60}."
            )
        return made
