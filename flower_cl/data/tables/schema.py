"""What each column of a table holds, and which of its cells mean "no value"."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from flower_cl.data.tables.marks import NO_TEXT, NO_VALUE, Marks

Kind: TypeAlias = Literal["number", "date", "text"]
Cells: TypeAlias = "pd.Series[Any]"


@dataclass(frozen=True)
class Column:
    """How a column is read.

    Attributes
    ----------
    dayfirst : how it reads 01/02/2024, once that is known.
    missing : the cells that mean "no value". None is no rule of its own: a file is read with the
        usual marks, and text in a DataFrame stays as it is.
    gap : the value that a gap stands for, in a column whose value pandas reads as a gap.
    """

    kind: Kind
    dayfirst: bool | None = None
    # A stored run knows a base model by its printed form, which must stay as it was.
    missing: Marks | None = field(default=None, repr=False)
    gap: str | None = field(default=None, repr=False)

    @property
    def marks(self) -> Marks:
        """Its own marks, or else the usual ones for its kind."""
        if self.missing is not None:
            return self.missing
        if self.kind == "text":
            return NO_TEXT
        return NO_VALUE


Schema: TypeAlias = dict[Hashable, Column]


def kind_of(dtype: Any) -> Kind:
    """The kind that a pandas type holds. Booleans are categories."""
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":  # the usual case, told quickly
        return "number"
    if types.is_datetime64_any_dtype(dtype):
        return "date"
    if types.is_numeric_dtype(dtype) and not types.is_bool_dtype(dtype):
        return "number"
    return "text"


def dump_schema(schema: Schema) -> dict[str, Any]:
    """A schema for JSON. Columns refer to their marks by number, since most share the same."""
    numbers: dict[Marks, int] = {}
    columns = []
    for name, column in schema.items():
        saved: dict[str, Any] = {
            "name": name if isinstance(name, int) else str(name),
            "kind": column.kind,
            "dayfirst": column.dayfirst,
        }
        if column.missing is not None:
            saved["marks"] = numbers.setdefault(column.missing, len(numbers))
        if column.gap is not None:
            saved["gap"] = column.gap
        columns.append(saved)
    return {"columns": columns, "marks": [sorted(marks) for marks in numbers]}


def restore_schema(document: Mapping[str, Any]) -> Schema:
    """What ``dump_schema`` was given."""
    marks = {number: frozenset(words) for number, words in enumerate(document.get("marks", []))}
    schema: Schema = {}
    for saved in document["columns"]:
        missing = marks.get(saved.get("marks"))
        schema[saved["name"]] = Column(saved["kind"], saved["dayfirst"], missing, saved.get("gap"))
    return schema
