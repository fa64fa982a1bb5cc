"""The types in which its owner gave a fitted booster its columns, read from the booster itself."""

import itertools
import json
from typing import Any

import pandas as pd
from pandas.api import types

from flower_cl.data.tables.schema import Cells, kind_of
from flower_cl.learners.introspection import (
    BOOSTERS,
    CATEGORIES,
    aliases,
    change,
    columns_fitted_on,
    library_of,
    names_of,
    positions_of,
)
from flower_cl.learners.sklearn.dtypes import Cast


def casts_as_fitted(fitted: Any, pool: Any) -> list[Cast]:
    """What makes the pool's columns, which may come from a file, like those of its fit."""
    library = library_of(fitted)
    if library not in BOOSTERS or not isinstance(pool, pd.DataFrame):
        return []
    if columns_fitted_on(fitted, names_of(pool)) is None:
        return []
    columns = [cells for _, cells in pool.items()]
    flags = [Cast(at, "flag") for at, cells in enumerate(columns) if _are_flags(cells)]
    if library == "catboost":
        texts = fitted.get_cat_feature_indices() + fitted.get_text_feature_indices()
        casts = [Cast(at, "text") for at in texts if not types.is_bool_dtype(columns[at])]
        return casts + [flag for flag in flags if flag.position not in texts]
    read = _xgboost if library == "xgboost" else _lightgbm
    casts = read(fitted, columns)
    taken = {one.position for one in casts} | set(categories_of(fitted))
    return casts + [flag for flag in flags if flag.position not in taken]


def keep_categories(fresh: Any, fitted: Any) -> None:
    """Have an unfitted copy take the same columns as categories, though only a fit was told."""
    library = library_of(fitted)
    positions = categories_of(fitted)
    if library is None or not positions:
        return
    stated = fitted.get_booster().feature_types if library == "xgboost" else tuple(positions)
    change(fresh, {CATEGORIES[library]: stated})


def categories_of(fitted: Any) -> list[int]:
    """The positions of the columns that a fitted booster takes as categories."""
    match library_of(fitted):
        case "xgboost":
            kinds = fitted.get_booster().feature_types or ()
            return [position for position, kind in enumerate(kinds) if kind == "c"]
        case "lightgbm":
            # A fit records the positions that it settled on under the first of these names.
            stated = map(fitted.booster_.params.get, aliases(fitted, ["categorical_column"]))
            return positions_of("categorical_feature", next(filter(None, stated), ()), [])
        case "catboost":
            return list(fitted.get_cat_feature_indices())
    return []


def _are_flags(cells: Cells) -> bool:
    if kind_of(cells.dtype) != "text":
        return False
    return {str(value).casefold() for value in cells.dropna().unique()} <= {"true", "false"}


def _xgboost(fitted: Any, columns: list[Cells]) -> list[Cast]:
    positions = categories_of(fitted)
    if not positions:
        return []
    booster = json.loads(fitted.get_booster().save_raw("json"))["learner"]["gradient_booster"]
    model = booster.get("gbtree", booster)["model"]
    saved = model.get("cats", {}).get("enc")  # before 3.1 it kept none, and nothing can be known
    casts = []
    for position in positions if saved else ():
        categories = _decoded(saved[position], columns[position])
        if categories is not None:
            casts.append(Cast(position, "category", categories))
    return casts


def _decoded(saved: dict[str, Any], cells: Cells) -> list[Any] | None:
    if "offsets" not in saved:
        return list(saved["values"])
    text = bytes(value % 256 for value in saved["values"])
    if text.isascii():
        return [text[start:stop].decode() for start, stop in itertools.pairwise(saved["offsets"])]
    # It counts letters as bytes, and so cuts other text short. The pool's own values may fit.
    guess = [str(value) for value in cells.astype("category").cat.categories]
    offsets = [0, *itertools.accumulate(map(len, guess))]
    fits = offsets == saved["offsets"] and "".join(guess).encode().startswith(text)
    return guess if fits else None


def _lightgbm(fitted: Any, columns: list[Cells]) -> list[Cast]:
    """It keeps the categories of each categorical column in turn, but not which those were."""
    saved = fitted.booster_.pandas_categorical or []
    texts = {at for at, cells in enumerate(columns) if kind_of(cells.dtype) == "text"}
    words = {at for at in texts if not _are_flags(columns[at])}
    typed = {at for at in texts if isinstance(columns[at].dtype, pd.CategoricalDtype)}
    for positions in (words | set(categories_of(fitted)), words | typed, words):
        if len(positions) == len(saved):
            pairs = zip(sorted(positions), saved, strict=True)
            return [Cast(at, "category", pd.Index(values).tolist()) for at, values in pairs]
    return []
