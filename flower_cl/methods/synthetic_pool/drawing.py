"""Draws one party's pool from the summary, with its own columns, types and spellings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats
from flower_cl.data.labels import Label
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.data.tables.reader import Cells, Column, Kind, Schema
from flower_cl.errors import SetupError
from flower_cl.methods.synthetic_pool.columns import MISSING, OwnColumn
from flower_cl.methods.synthetic_pool.summary import Categories, SharedColumn, Summary

DAY_SECONDS = 86_400
FARTHEST_DAY = 106_000
"""Dates are kept within so many days of 1970, which pandas can hold at any precision."""


@dataclass(frozen=True)
class _Filled:
    """One column of the pool, before it is given the party's own type."""

    kind: Kind
    values: NDArray[Any]
    spellings: Mapping[str, Label]


def draw_pool(
    summary: Summary, like: Rows, columns: list[OwnColumn], rows: int, rng: np.random.RandomState
) -> Rows:
    """Draw rows ``like`` the party's own. A column that isn't shared gets a constant."""
    drawn = summary.draw(rows, rng)
    filled = {}
    for own in columns:
        shared = counterpart(summary, own)
        if shared is None:
            filled[own.name] = _Filled(own.kind, np.repeat(_typical(own), rows), own.spellings)
            continue
        spellings = shared.spellings if isinstance(shared, Categories) else {}
        cells = drawn[shared.key, shared.kind]
        filled[own.name] = _Filled(shared.kind, cells, spellings | own.spellings)
    if like.schema is None:
        return _as_array(filled, like, rows)
    return _as_table(filled, like, rows)


def counterpart(summary: Summary, own: OwnColumn) -> SharedColumn | None:
    """Find the shared column with this one's name and kind. An empty column fits any kind."""
    is_empty = pd.isna(own.values).all() or (own.kind == "text" and not own.spellings)
    for column in summary.by_key.get(own.key, ()):
        if column.kind == own.kind or is_empty:
            return column
    return None


def unshared(summary: Summary, columns: list[OwnColumn]) -> list[OwnColumn]:
    """List the party's columns that can't be drawn, and raise an error if that is all of them."""
    lost = []
    for own in columns:
        shared = counterpart(summary, own)
        if shared is None or (
            isinstance(shared, Categories) and set(shared.spellings) <= {MISSING}
        ):
            lost.append(own)
    if len(lost) == len(columns):
        raise SetupError(
            "A synthetic pool would have none of its columns. Its rows must have the names, or the "
            "shape, that the others' have, and hold numbers, dates or categories."
        )
    return lost


def _typical(own: OwnColumn) -> NDArray[Any]:
    """The constant for a column that isn't shared: its commonest category, or its mean."""
    if own.kind == "text":
        return np.array([*own.common_texts(), MISSING][:1], object)
    if not own.has_values:
        return np.array([np.nan])
    return np.array([np.nanmean(own.numbers())])


def _as_array(filled: Mapping[Any, _Filled], like: Rows, rows: int) -> Rows:
    flat = np.zeros((rows, math.prod(like.shape)))
    for place, column in filled.items():
        flat[:, place] = column.values
    return Array(_in_own_type(flat, np.asarray(like.plain).dtype).reshape(rows, *like.shape))


def _as_table(filled: Mapping[Any, _Filled], like: Rows, rows: int) -> Rows:
    assert like.schema is not None
    own = pd.DataFrame(like.conformed(like.schema, "train").plain)
    schema: Schema = dict(like.schema)
    dtypes = dict(zip(schema, own.dtypes, strict=True))
    cells: dict[Any, Any] = dict.fromkeys(schema, pd.Series(np.nan, range(rows), object))
    for name, column in filled.items():
        if column.kind != schema[name].kind:
            schema[name] = Column(column.kind)
        if column.kind == "text":
            cells[name] = _texts(column, own[name])
        elif column.kind == "date":
            cells[name] = _dates(column.values, dtypes[name])
        else:
            cells[name] = _in_own_type(column.values, dtypes[name])
    return Table(pd.DataFrame(cells).set_axis(own.columns, axis="columns"), schema)


def _in_own_type(numbers: Floats, dtype: Any) -> NDArray[Any]:
    """Cast numbers to the party's type, unless that would lose fractions, NaNs or large values."""
    if not (isinstance(dtype, np.dtype) and dtype.kind in "biuf") or dtype == numbers.dtype:
        return numbers
    with np.errstate(all="ignore"):
        cast = numbers.astype(dtype)
    return cast if np.allclose(cast, numbers, rtol=1e-3, equal_nan=True) else numbers


def _dates(days: Floats, dtype: Any) -> Cells:
    seconds = np.round(np.clip(days, -FARTHEST_DAY, FARTHEST_DAY) * DAY_SECONDS)
    dates = pd.Series(pd.to_datetime(seconds, unit="s"))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return dates.dt.tz_localize("UTC").astype(dtype)
    if pd.api.types.is_datetime64_dtype(dtype):
        return dates.astype(dtype)
    return dates


def _texts(column: _Filled, own: Cells) -> Cells:
    missing: Label = np.nan
    if set(column.values) == {MISSING} and not own.hasnans:
        missing = MISSING  # a model that has seen no missing value may refuse one
    spellings = {**column.spellings, MISSING: missing}
    cells = pd.Series([spellings[text] for text in column.values], dtype=object)
    if isinstance(own.dtype, pd.CategoricalDtype):
        categories = list(dict.fromkeys([*own.dtype.categories, *cells.dropna()]))
        return cells.astype(pd.CategoricalDtype(categories, own.dtype.ordered))
    are_flags = all(isinstance(cell, bool) for cell in cells)
    if isinstance(own.dtype, pd.StringDtype) or (are_flags and own.dtype.kind == "b"):
        return cells.astype(own.dtype)
    return cells
