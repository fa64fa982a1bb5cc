"""The settings that say how a table was saved, where the file alone can't tell."""

from collections.abc import Hashable
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from flower_cl.core.settings import Natural, Section
from flower_cl.data.tables.reader import Markers, Notation, as_markers, name_key


class TableFormat(Section):
    """A file's format, with the keys that docs/scenario.md lists under "Table formats"."""

    keeps_empty_rows: ClassVar[bool] = False

    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    encoding: str = "utf-8-sig"
    skip_rows: Natural = 0
    header: bool | None = None
    names: list[str] | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] = "."
    thousands: Literal[",", ".", " ", "'"] | None = None
    missing: list[str] = Field(default_factory=list)
    not_missing: list[str] = Field(default_factory=list)
    text: list[str] = Field(default_factory=list)
    numbers: list[str] = Field(default_factory=list)
    dayfirst: bool | None = None
    text_column: str | None = None
    image_column: str | None = None

    @property
    def added_markers(self) -> Markers:
        """The missing-value markers that ``missing`` adds, in every column."""
        return as_markers(self.missing)

    @property
    def lifted_markers(self) -> Markers:
        """The markers that ``not_missing`` makes values, in text and labels. Never a blank."""
        return as_markers(self.not_missing) - {""}

    @property
    def notation(self) -> Notation:
        """The settings that say how the file's cells are parsed."""
        return Notation(self.decimal, self.thousands, self.dayfirst, self.added_markers)

    def lists_as_text(self, column: Hashable) -> bool:
        """Whether ``text`` names the column."""
        return name_key(column) in map(name_key, self.text)

    def lists_as_numbers(self, column: Hashable) -> bool:
        """Whether ``numbers`` names the column."""
        return name_key(column) in map(name_key, self.numbers)


class RowsToAnswer(TableFormat):
    """The format of rows with no ids, whose predictions go by position, so empty rows count."""

    keeps_empty_rows: ClassVar[bool] = True

    @classmethod
    def of(cls, form: TableFormat) -> TableFormat:
        """Make one with the settings of another format."""
        return cls(**dict(form))


PLAIN = TableFormat()
