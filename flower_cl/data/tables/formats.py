"""How a table was saved, where the file alone can't tell."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from flower_cl.core.settings import Natural, Section
from flower_cl.data.tables.columns import name_key
from flower_cl.data.tables.marks import Marks, as_marks
from flower_cl.data.tables.schema import Column


class TableFormat(Section):
    """The keys that docs/scenario.md lists under "Table formats"."""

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
    def added_marks(self) -> Marks:
        """The marks that ``missing`` adds, in every column."""
        return as_marks(self.missing)

    @property
    def lifted_marks(self) -> Marks:
        """The marks that ``not_missing`` makes values, in text and labels. Blank is never one."""
        return as_marks(self.not_missing) - {""}

    def with_dayfirst(self, column: Column) -> Column:
        """A column of dates, in this file's own order of day and month if it states one."""
        return column if self.dayfirst is None else replace(column, dayfirst=self.dayfirst)

    def lists_as_text(self, column: Hashable) -> bool:
        """Whether ``text`` names the column."""
        return name_key(column) in map(name_key, self.text)

    def lists_as_numbers(self, column: Hashable) -> bool:
        """Whether ``numbers`` names the column."""
        return name_key(column) in map(name_key, self.numbers)


class RowsToAnswer(TableFormat):
    """For rows with no ids, whose answers go by position. So an empty row is a row too."""

    keeps_empty_rows: ClassVar[bool] = True

    @classmethod
    def of(cls, form: TableFormat) -> TableFormat:
        """With the same settings."""
        return cls(**dict(form))


PLAIN = TableFormat()
