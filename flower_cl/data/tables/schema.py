"""What each column of a table holds, and which of its cells mean "no value"."""

import datetime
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
    zone : the time zone of its dates. One that states no zone is in this one.
    by_clock : whether dates become the time on a clock, with no zone: that of ``zone`` or, without
        one, each date's own. With neither, a text that states an offset is read in UTC.
    numbered : whether its texts stand for numbers: codes in digits, or a data set's class names.
        It is hashed as those numbers, and a model that was trained on numbers gets them.
    """

    kind: Kind
    dayfirst: bool | None = None
    # A stored run knows a base model by its printed form, which must stay as it was.
    missing: Marks | None = field(default=None, repr=False)
    gap: str | None = field(default=None, repr=False)
    zone: str | None = field(default=None, repr=False)
    by_clock: bool = field(default=False, repr=False)
    numbered: bool = field(default=False, repr=False)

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


def zone_of(dtype: Any) -> str | None:
    """The name of a pandas type's time zone, if it has one."""
    return zone_name(dtype.tz) if isinstance(dtype, pd.DatetimeTZDtype) else None


def zone_name(zone: datetime.tzinfo | None) -> str | None:
    """A name by which pandas finds the zone again: Asia/Tokyo, UTC+09:00 or UTC."""
    if zone is None:
        return None
    offset = zone.utcoffset(None)  # which only a zone whose offset never changes gives
    if offset is not None:
        return str(datetime.timezone(offset))
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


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
        if column.zone is not None:
            saved["zone"] = column.zone
        if column.by_clock:
            saved["by_clock"] = True
        if column.numbered:
            saved["numbered"] = True
        columns.append(saved)
    return {"columns": columns, "marks": [sorted(marks) for marks in numbers]}


def restore_schema(document: Mapping[str, Any]) -> Schema:
    """What ``dump_schema`` was given."""
    marks = {number: frozenset(words) for number, words in enumerate(document.get("marks", []))}
    schema: Schema = {}
    for saved in document["columns"]:
        missing = marks.get(saved.get("marks"))
        schema[saved["name"]] = Column(
            saved["kind"],
            saved["dayfirst"],
            missing,
            saved.get("gap"),
            saved.get("zone"),
            saved.get("by_clock", False),
            saved.get("numbered", False),
        )
    return schema
