"""Chooses the type in which a booster takes each column, from a file as from a DataFrame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from pandas.api import types

from flower_cl.core.arrays import PlainRows
from flower_cl.data.tables.plain import Cast
from flower_cl.data.tables.reader import Cells, as_text, kind_of
from flower_cl.learners.boosters import adapter_of, booster_of
from flower_cl.learners.boosters.base import Booster
from flower_cl.learners.introspection import (
    last_step,
    names_of,
    positions_of,
    readers_of,
)


def casts_for(fresh: Any, rows: PlainRows, arguments: dict[str, Any]) -> list[Cast]:
    """Choose the casts for a fit to these rows, and tell each booster which are categories."""
    boosters = list(filter(None, map(booster_of, readers_of(fresh))))
    names = names_of(rows)
    if not isinstance(rows, pd.DataFrame):
        return []
    if not boosters:
        return _kept_categories(fresh, rows)
    stated = {at for booster in boosters for at in booster.stated_categories(arguments, names)}
    numbers_will_do = all(booster.encodes_categories for booster in boosters)
    most = min(filter(None, (booster.most_categories for booster in boosters)), default=None)
    prose, vectors = (_named(boosters, arguments, key, names) for key in ("text", "embedding"))
    casts = []
    for position in sorted(set(range(len(names))) - vectors):
        cells = rows.iloc[:, position]
        kind = kind_of(cells.dtype)
        is_flag = types.infer_dtype(cells) == "boolean" and not _is_categorical(cells)
        if kind == "date":
            casts.append(Cast(position, "days"))
        elif is_flag and position not in stated:
            casts.append(Cast(position, "flag"))
        elif kind == "number" and (position not in stated or numbers_will_do):
            continue
        elif all(booster.takes_categories_as_text for booster in boosters):
            casts.append(Cast(position, "text"))
        else:
            category = _as_category(position, cells, most)
            casts.append(replace(category, ordered=category.ordered and position not in stated))
    found = {one.position for one in casts if one.kind in {"category", "text"}}
    if positions := sorted((found | stated) - prose):
        for booster in boosters:
            booster.declare_categories(positions, arguments)
    return casts


def casts_as_fitted(booster: Booster, pool: Any) -> list[Cast]:
    """The casts that give the pool's columns the types on which a pretrained booster was fitted."""
    if booster.encodes_categories or not isinstance(pool, pd.DataFrame):
        return []
    if booster.was_fitted_on_arrays():
        return []
    columns = [cells for _, cells in pool.items()]
    flags = [at for at, cells in enumerate(columns) if _are_flags(cells)]
    texts = booster.fitted_texts()
    levels = booster.fitted_levels(columns, flags)
    taken = {*texts, *levels, *booster.fitted_categories()}
    return [
        *(Cast(at, "text") for at in texts if not types.is_bool_dtype(columns[at])),
        *(Cast(at, "category", values) for at, values in levels.items()),
        *(Cast(at, "flag") for at in flags if at not in taken),
    ]


def _are_flags(cells: Cells) -> bool:
    if kind_of(cells.dtype) != "text":
        return False
    return {str(value).casefold() for value in cells.dropna().unique()} <= {"true", "false"}


def _named(
    boosters: list[Booster], arguments: Mapping[str, Any], kind: str, names: Sequence[Any]
) -> set[int]:
    key = f"{kind}_features"
    stated = [arguments, *(booster.settings for booster in boosters)]
    return {at for one in stated for at in positions_of(key, one.get(key) or (), names)}


def _kept_categories(fresh: Any, rows: pd.DataFrame) -> list[Cast]:
    """Keep the categorical columns for a booster at the end of a Pipeline, which may need them."""
    if not adapter_of(last_step(fresh)[1]).reads_category_dtype():
        return []
    columns = enumerate(cells for _, cells in rows.items())
    return [_as_category(at, cells, None) for at, cells in columns if _is_categorical(cells)]


def _as_category(position: int, cells: Cells, most: int | None) -> Cast:
    categorical = cells.astype("category")
    values = categorical.cat.categories
    if most is not None and len(values) > most:
        values = values[values.isin(categorical.value_counts().index[:most])]
    categories = values.tolist()
    if not (types.is_integer_dtype(values) or all(isinstance(one, str) for one in categories)):
        categories = list(dict.fromkeys(map(as_text, categories)))
    return Cast(position, "category", categories, bool(categorical.cat.ordered))


def _is_categorical(cells: Cells) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype)
