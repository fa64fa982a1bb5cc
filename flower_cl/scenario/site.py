"""A site's own file: its name, rows, model, disclosure and state folder."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import Field

from flower_cl.base.importing import import_callable
from flower_cl.errors import SetupError
from flower_cl.party import Party
from flower_cl.scenario.documents import Problems, read_toml, validate
from flower_cl.scenario.members import choices, rows_from_files
from flower_cl.scenario.reader import Reader
from flower_cl.scenario.sections import DataSection, MemberSection


class SiteFile(MemberSection):
    state: str
    python_path: list[str] = Field(default=["."])
    party: str | None = None
    data: DataSection = DataSection()


@dataclass(frozen=True)
class Site:
    file: SiteFile
    reader: Reader

    @classmethod
    def read(cls, path: Path, problems: Problems | None = None) -> Self:
        """Read the file alone, and none of the data."""
        found = problems or Problems()
        file = validate(SiteFile, read_toml(path), found)
        if problems is None:
            found.raise_if_any()
        return cls(file, Reader(path.parent.absolute(), file.data))

    @property
    def state(self) -> Path:
        return self.reader.path(self.file.state)

    def party(self) -> Party:
        file, reader, problems = self.file, self.reader, Problems()
        python_path = [str(reader.path(entry).resolve()) for entry in file.python_path]
        if file.data.dataset:
            problems.add("data: a site names its own files, not a dataset to deal out.")
        arguments = choices(file, reader, python_path, problems)
        if file.party is None:
            arguments |= rows_from_files(file, reader, problems, by_id=None)
            with problems.noting():
                reader.check_drop()
        problems.raise_if_any()
        if file.party is None:
            return Party(file.name, **arguments)
        made = import_callable(file.party, python_path)(**file.params)
        if not isinstance(made, Party) or made.name != file.name:
            raise SetupError(f"{file.party} must return a Party called {file.name!r}.")
        return replace(made, disclosure=arguments["disclosure"]) if file.disclosure else made


def is_site(path: Path) -> bool:
    document = read_toml(path)
    return "strategy" not in document and bool(document.keys() & {"name", "state"})
