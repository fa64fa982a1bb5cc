"""Steps that read a column as ``data.tables`` does. tests/learners/test_export.py compares them."""

import datetime
import itertools
import re
import unicodedata
from functools import partial
from operator import attrgetter, methodcaller

import numpy as np
import pandas as pd
from pandas.api import types

from flower_cl.data.tables.conversion import numbers_among
from flower_cl.data.tables.marks import Marks
from flower_cl.data.tables.parsing import DAY_AND_MONTH, LIKE_DATE
from flower_cl.data.tables.schema import Column, Kind
from flower_cl.data.tables.zones import OFFSET, WHEN_CLOCKS_CHANGE
from flower_cl.learners.export.steps import UNCHANGED, Step, branch, chain, each_cell, fork

_PAST_TWELVE = r"(?:1[3-9]|[2-9]\d)"
_SHOWS_DAY_FIRST = rf"^(?={DAY_AND_MONTH})(?={_PAST_TWELVE})"
_SHOWS_MONTH_FIRST = rf"^(?={DAY_AND_MONTH})(?=\d+[-/.]{_PAST_TWELVE})"
_READS_BOTH_WAYS = rf"^(?!0?(\d+)[-/.]0?\1[-/.])(?={DAY_AND_MONTH})"
_IS_NO_DATE = rf"(?i)^(?!(?:{LIKE_DATE.pattern})$)"
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

_AS_OBJECTS = methodcaller("astype", object)
_AS_FLOATS = methodcaller("astype", float)
_ANY = methodcaller("any")
_HAS_ZONE = chain(attrgetter("dt.tz"), bool)
_WITHOUT_ZONE = chain(attrgetter("dt"), methodcaller("tz_localize", None))


def conforming(column: Column) -> Step:
    """From a column as pandas read it, to one of the model's type with the model's gaps."""
    if column.kind == "number":
        return _numbers(column)
    if column.kind == "date":
        typed = branch(types.is_datetime64_any_dtype, UNCHANGED, _dates(column))
        return chain(typed, _in_zone(column))
    return _texts(column)


def plain(kind: Kind) -> dict[str, Step]:
    """From a conformed column to what the encoder takes, by the suffix for its name."""
    if kind == "number":
        return {"": chain(_AS_FLOATS, methodcaller("mask", np.isinf))}
    if kind == "text":
        spelling = chain(
            as_typed(),
            each_cell(partial(unicodedata.normalize, "NFKC")),
            each_cell(str.casefold),
            each_cell(methodcaller("removesuffix", ".")),
            filling(""),
        )
        return {"": spelling}
    in_utc = partial(pd.to_datetime, utc=True)
    days = chain(methodcaller("sub", _EPOCH), methodcaller("div", datetime.timedelta(days=1)))
    parts: dict[str, Step] = {
        " day": days,
        " month": attrgetter("dt.month"),
        " weekday": attrgetter("dt.day_of_week"),
        " hour": attrgetter("dt.hour"),
    }
    return {suffix: chain(in_utc, part, _AS_FLOATS) for suffix, part in parts.items()}


def _numbers(column: Column) -> Step:
    unmarked = UNCHANGED
    marked_numbers = numbers_among(column.marks)
    if marked_numbers:
        unmarked = methodcaller("mask", methodcaller("isin", marked_numbers))
    parsed = chain(
        branch(types.is_bool_dtype, _AS_FLOATS),
        _values(column.marks),
        _replacing("\N{MINUS SIGN}", "-"),
        _AS_OBJECTS,
        _AS_FLOATS,
    )
    return branch(types.is_any_real_numeric_dtype, unmarked, parsed)


def _texts(column: Column) -> Step:
    unmarked = UNCHANGED
    if column.missing:
        are_marks = _are_marks(column.missing)
        with_nan_for_gaps = branch(chain(attrgetter("dtype"), types.is_string_dtype), _AS_OBJECTS)
        masked = chain(with_nan_for_gaps, methodcaller("mask", are_marks))
        unmarked = branch(chain(are_marks, _ANY), masked)
    spelt_out = chain(_values(column.marks), _AS_OBJECTS)
    read = branch(types.is_any_real_numeric_dtype, spelt_out, unmarked)
    if column.gap is None:
        return read
    return chain(read, branch(attrgetter("hasnans"), filling(column.gap)))


def _dates(column: Column) -> Step:
    texts = chain(
        _values(column.marks), _refusing(_IS_NO_DATE, "not a date"), _month_first(column.dayfirst)
    )
    times = chain(_AS_OBJECTS, partial(pd.to_datetime, format="mixed", utc=True))
    if column.zone is None:
        own_clock = _replacing(OFFSET.pattern, r"\1") if column.by_clock else UNCHANGED
        return chain(texts, own_clock, times, _WITHOUT_ZONE)
    has_offset = chain(each_cell(partial(re.search, OFFSET.pattern)), pd.notna)
    local = chain(times, _on_clock(column.zone))
    arguments = fork(fork(local, has_offset, chain(times, _WITHOUT_ZONE)))
    return chain(texts, arguments, partial(itertools.starmap, pd.Series.where), next)


def _in_zone(column: Column) -> Step:
    if column.by_clock:
        return branch(_HAS_ZONE, _on_clock(column.zone))
    if column.zone is None:
        return UNCHANGED
    placed = methodcaller("tz_localize", column.zone, **WHEN_CLOCKS_CHANGE)
    return branch(_HAS_ZONE, UNCHANGED, chain(attrgetter("dt"), placed))


def _on_clock(zone: str | None) -> Step:
    if zone is None:
        return _WITHOUT_ZONE
    return chain(attrgetter("dt"), methodcaller("tz_convert", zone), _WITHOUT_ZONE)


def _month_first(dayfirst: bool | None) -> Step:
    """pandas would silently swap a day and a month that don't fit the order."""
    swapped = chain(
        _refusing(_SHOWS_MONTH_FIRST, "the day must come first"),
        _replacing(r"^(\d{1,2})([-/.])(\d{1,2})(?=[-/.])", r"\3\2\1"),
    )
    kept = _refusing(_SHOWS_DAY_FIRST, "the month must come first")
    if dayfirst is None:
        unclear = _refusing(_READS_BOTH_WAYS, "could start with the day or the month")
        unless_day_first = branch(_any_fits(_SHOWS_MONTH_FIRST), kept, unclear)
        return branch(_any_fits(_SHOWS_DAY_FIRST), swapped, unless_day_first)
    if dayfirst:
        return swapped
    return kept


def _refusing(pattern: str, why: str) -> Step:
    """Put the reason before each date that fits, so that pandas refuses it and quotes both."""
    return _replacing(pattern, f"({why}) ")


def _any_fits(pattern: str) -> Step:
    return chain(each_cell(partial(re.match, pattern)), pd.notna, _ANY)


def as_typed() -> Step:
    """Each cell as it would be typed, without its padding."""
    return chain(spelt(), each_cell(str.strip))


def spelt() -> Step:
    """Each cell as text. Only a float loses its ".0", so the type is written first."""
    return chain(
        filling(np.nan),  # in place of None and pd.NA
        each_cell("{0.__class__.__name__} {0!s}".format),
        _replacing(r"^float\d* (-?\d+)\.0$|^\w+ ", r"\1"),
    )


def _values(marks: Marks) -> Step:
    return chain(as_typed(), methodcaller("mask", _are_marks(marks)))


def _are_marks(marks: Marks) -> Step:
    folded = chain(_AS_OBJECTS, each_cell(str), each_cell(str.strip), each_cell(str.casefold))
    return chain(folded, methodcaller("isin", sorted(marks)))


def filling(value: str | float) -> Step:
    """Put this value in each gap."""
    return chain(_AS_OBJECTS, methodcaller("where", pd.notna, value))


def _replacing(pattern: str, replacement: str) -> Step:
    return each_cell(partial(re.sub, pattern, replacement))
