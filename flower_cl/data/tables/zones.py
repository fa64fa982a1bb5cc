"""Time zones: which one a column has, and its times as a clock there shows them."""

import datetime
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from flower_cl.data.tables.columns import as_text
from flower_cl.data.tables.schema import Cells, Column, zone_name, zone_of

OFFSET = re.compile(r"(?i)(:\d\d(?:[.,]\d+)?(?: ?[ap]m)?) ?(z|utc|gmt|(?:utc|gmt)?[-+]\d[\d:]*)$")
"""The end of a time, and the offset from UTC that follows it."""
WHEN_CLOCKS_CHANGE: dict[str, Any] = {"ambiguous": True, "nonexistent": "shift_forward"}
"""How pandas is to place a time that a zone has twice, or not at all."""


def with_zone_of(values: Cells, column: Column) -> Column:
    """A file's column of dates, in the zone that its values state.

    If they state none or several, each is read by its own clock.
    """
    found = (OFFSET.search(as_text(value)) for value in values)
    zones = set()
    for offset in {match[2] for match in found if match}:
        with suppress(ValueError):  # which is reported when the cell is read
            zones.add(zone_name(pd.Timestamp(f"2000-01-01 00:00 {offset}").tzinfo))
    if len(zones) == 1:
        return replace(column, zone=zones.pop())
    return replace(column, by_clock=True)


def with_offsets(times: Cells, stated: Cells) -> Cells:
    """Times on their own clocks, each with the offset that its cell ``stated``.

    No type of pandas holds several offsets, so the times become text if there is any.
    """
    found = {cell: OFFSET.search(cell.strip()) for cell in stated.unique() if isinstance(cell, str)}
    offsets = {cell: f" {match[2]}" for cell, match in found.items() if match}
    if not offsets:
        return times
    ends = stated.map(offsets).fillna("").astype(object)
    texts = times.astype(object).map(str) + ends
    return texts.astype(object).where(times.notna())


def settle_zone(column: Column, seen: list[Cells]) -> Column:
    """For a model whose dates we encode, by the hour and weekday where its rows are from.

    UTC beside another zone is only how some of them were stored. With several other zones, each
    time is read by its own clock.
    """
    zones = {zone for cells in seen if (zone := zone_of(cells.dtype))}
    local = zones - {"UTC"} or zones
    return replace(column, zone=local.pop() if len(local) == 1 else None, by_clock=True)


def in_zone(cells: Cells, column: Column) -> Cells:
    """Typed dates as the column holds them. One that states no zone is in the column's."""
    has_zone = isinstance(cells.dtype, pd.DatetimeTZDtype)
    if has_zone and column.by_clock:
        local = cells if column.zone is None else cells.dt.tz_convert(column.zone)
        return local.dt.tz_localize(None)
    if has_zone or column.by_clock or column.zone is None:
        return cells
    return cells.dt.tz_localize(column.zone, **WHEN_CLOCKS_CHANGE)


def on_clock(when: pd.Timestamp, column: Column) -> pd.Timestamp:
    """One time as the column's clock shows it. A column that says nothing of zones keeps UTC."""
    if when.tzinfo is None or (column.zone is None and column.by_clock):
        return when.tz_localize(None)
    return when.tz_convert(column.zone or datetime.UTC).tz_localize(None)
