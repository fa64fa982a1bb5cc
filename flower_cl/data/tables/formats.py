"""How a table was saved, where the file alone can't tell."""

from collections.abc import Hashable
from typing import Annotated, Literal

from pydantic import Field

from flower_cl.base.settings import Natural, Section
from flower_cl.data.tables.columns import name_key
from flower_cl.data.tables.marks import Marks, as_marks


class TableFormat(Section):
    """The keys that docs/scenario.md lists under "Table formats"."""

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

    def lists_as_text(self, column: Hashable) -> bool:
        """Whether ``text`` names the column."""
        return name_key(column) in map(name_key, self.text)

    def lists_as_numbers(self, column: Hashable) -> bool:
        """Whether ``numbers`` names the column."""
        return name_key(column) in map(name_key, self.numbers)


PLAIN = TableFormat()
