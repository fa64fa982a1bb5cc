"""The ``target`` of a scenario or a site: one column, a list of columns, or an event and a time."""

import warnings
from collections.abc import Iterable
from typing import Annotated, Any, Self, TypeAlias

import pandas as pd
from numpy.typing import NDArray
from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from flower_cl.core.limits import MAX_CLASSES
from flower_cl.core.settings import Section
from flower_cl.data.label_tables import read_columns, read_events
from flower_cl.data.labels import label_key
from flower_cl.data.records import have_values
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.reader import NO_LABEL, finder, name_key, select
from flower_cl.errors import SetupError, listing, suggestion


class EventAndTime(Section):
    """``target = { event = "...", time = "..." }``: the two columns of a survival study."""

    event: str
    time: str

    @model_validator(mode="after")
    def _are_two(self) -> Self:
        if name_key(self.event) == name_key(self.time):
            raise ValueError("event and time must be two columns")
        return self


def _checked(names: tuple[str, ...]) -> tuple[str, ...]:
    if not 0 < len(names) <= MAX_CLASSES:
        raise ValueError(f"it must list 1 to {MAX_CLASSES:,} columns")
    if len(set(map(label_key, names))) < len(names):
        raise ValueError("it lists a column twice, or two that differ only in case")
    return names


def _form_of(value: Any) -> str:
    """Which form is meant, so that a mistake is reported against that form alone."""
    if isinstance(value, dict | EventAndTime):
        return "EventAndTime"
    return "list" if isinstance(value, list | tuple) else "str"


Target: TypeAlias = Annotated[
    Annotated[str, Tag("str")]
    | Annotated[tuple[str, ...], Field(strict=False), AfterValidator(_checked), Tag("list")]
    | Annotated[EventAndTime, Tag("EventAndTime")],
    Discriminator(_form_of),
]
Several: TypeAlias = tuple[str, ...] | EventAndTime


def columns_in(*targets: Target | None) -> tuple[str, ...]:
    """The columns that these targets name, each once whatever its case.

    >>> columns_in("a", None, ("A", "b"), EventAndTime(event="died", time="days"))
    ('a', 'b', 'died', 'days')
    """
    names: dict[str, str] = {}
    for target in filter(None, targets):
        if isinstance(target, EventAndTime):
            target = (target.event, target.time)
        for name in [target] if isinstance(target, str) else target:
            names.setdefault(name_key(name), name)
    return tuple(names.values())


def present_in(columns: Iterable[Any], target: Several, source: object) -> list[str]:
    """Find which of a target's columns a file has. Of a list, it needs only one."""
    columns = list(columns)
    find = finder(columns)
    names = columns_in(target)
    present = [name for name in names if find(name) is not None]
    if len(present) < (1 if isinstance(target, tuple) else len(names)):
        lost = [name for name in names if name not in present]
        raise SetupError(
            f"{source} has no target column {listing(lost)}. {suggestion(lost[0], columns)} "
            "If its first row is not the header, set header = false or skip_rows."
        )
    return present


def several_in(
    table: pd.DataFrame, target: Several, source: object, form: TableFormat
) -> NDArray[Any]:
    """Read a table's labels, with a record for each row. Missing-value markers are gaps."""
    cells = select(table, present_in(table.columns, target, source), source)
    rules = (source, NO_LABEL | form.added_markers, form.notation)
    if isinstance(target, EventAndTime):
        return read_events(cells[target.event], cells[target.time], *rules)
    return read_columns(cells, *rules)


def labeled_rows(
    table: pd.DataFrame, target: Several, source: object, form: TableFormat
) -> tuple[pd.DataFrame, NDArray[Any]]:
    """Give the rows of a table that have any label, and their labels."""
    labels = several_in(table, target, source, form)
    has_label = have_values(labels)
    if not has_label.any():
        raise SetupError(f"{source} has no rows with a label in {listing(columns_in(target))}.")
    if not has_label.all():
        warnings.warn(
            f"{source}: left out {(~has_label).sum()} of {len(table)} rows, which have no label "
            f"(rows {listing(table.index[~has_label], most=5)}).",
            stacklevel=2,
        )
    return table[has_label], labels[has_label]
