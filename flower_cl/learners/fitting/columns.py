"""Settings that speak of columns, and what they say of the form in which a model wants a table."""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer

from flower_cl.data.tables.columns import locate
from flower_cl.errors import SetupError
from flower_cl.learners.fitting.aliases import aliases
from flower_cl.learners.fitting.parts import (
    HISTOGRAM,
    library_of,
    parameters_of,
    parts_of,
    readers_of,
    tags_of,
)

CATEGORIES = {
    "xgboost": "feature_types",
    "lightgbm": "categorical_feature",
    "catboost": "cat_features",
    HISTOGRAM: "categorical_features",
}
"""By library, the setting that says which columns are categories."""
BY_COLUMN = {
    *("monotone_constraints", "monotonic_cst"),
    *("interaction_constraints", "interaction_cst"),
    *("feature_weights", "feature_contri", "ignored_features"),
    *("text_features", "embedding_features", "enable_categorical"),
    *CATEGORIES.values(),
}
NO_COLUMN = {"auto", "from_dtype", "pairwise", "no_interactions", "", "()"}


def wants_its_columns(estimator: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether its settings name or count the table's own columns, which encoding would undo."""
    if any(isinstance(part, ColumnTransformer) for part in parts_of(estimator).values()):
        return True
    stated = [arguments.get(name) for name in BY_COLUMN]
    for part in readers_of(estimator):
        stated += map(parameters_of(part, deep=False).get, aliases(part, BY_COLUMN))
    return any(map(_says_something, stated))


def wants_no_scaling(estimator: Any) -> bool:
    """Whether it takes no number below zero, as one that reads counts or codes."""
    tags = (tags_of(part) for part in readers_of(estimator))
    return any(one is not None and one.input_tags.positive_only for one in tags)


def stated_categories(
    part: Any, arguments: Mapping[str, Any], names: Sequence[Hashable]
) -> list[int]:
    """The positions of the columns that a booster was told to take as categories."""
    library = library_of(part)
    if library is None:
        return []
    settings = parameters_of(part, deep=False) | dict(arguments)
    for key in aliases(part, [CATEGORIES[library]]):
        stated: Any = settings.get(key)
        if _says_something(stated) and key == "feature_types":
            return [position for position, kind in enumerate(stated) if kind == "c"]
        if _says_something(stated):
            return positions_of(key, stated, names)
    return []


def positions_of(key: str, stated: Any, names: Sequence[Hashable]) -> list[int]:
    """Columns by name, by position, by a mask, or in LightGBM's text.

    >>> positions_of("cat_features", ["Plot", 0], ["ph", "plot"])
    [1, 0]
    >>> positions_of("categorical_feature", "name:plot", ["ph", "plot"])
    [1]
    """
    if isinstance(stated, str):
        words = stated.removeprefix("name:").split(",")
        stated = [int(word) if word.isdigit() else word for word in words]
    stated = list(stated)
    if stated and all(isinstance(one, bool | np.bool_) for one in stated):
        return [int(position) for position in np.flatnonzero(stated)]
    positions = []
    for column in stated:
        if not isinstance(column, str):
            positions.append(int(column))
        elif not names:
            raise SetupError(
                f"{key} names {column!r}, but the rows that it gets have no names. Give it tables, "
                "without prepare = true."
            )
        else:
            positions += locate(names, [column], f"{key}: its table")
    return positions


def constraining(part: Any, settings: dict[str, Any], names: Sequence[Hashable]) -> dict[str, Any]:
    """Constraints by name or by position, from Python or from TOML, as each library takes them."""
    library = library_of(part)
    changes: dict[str, Any] = {}
    for key in aliases(part, ["monotone_constraints", "monotonic_cst"]):
        stated = settings.get(key)
        if isinstance(stated, dict):
            by_position = dict(zip(positions_of(key, stated, names), stated.values(), strict=True))
            width = max([len(names), *(position + 1 for position in by_position)])
            stated = [by_position.get(position, 0) for position in range(width)]
            changes[key] = stated
        if isinstance(stated, list) and library in {"xgboost", "catboost"}:
            changes[key] = f"({','.join(str(int(sign)) for sign in stated)})"
    for key in aliases(part, ["interaction_constraints", "interaction_cst"]):
        stated = settings.get(key)
        if isinstance(stated, list | tuple):
            groups = [positions_of(key, group, names) for group in stated]
            changes[key] = json.dumps(groups) if library == "xgboost" else groups
    return changes


def names_of(rows: Any) -> list[Hashable]:
    """A table's columns. An array has none."""
    return list(rows.columns) if isinstance(rows, pd.DataFrame) else []


def columns_fitted_on(fitted: Any, available: Sequence[Hashable]) -> list[Hashable] | None:
    """The names of the columns on which its owner fitted it, if it was given any."""
    library = library_of(fitted)
    attribute = "feature_names_" if library == "catboost" else "feature_names_in_"
    stated = getattr(fitted, attribute, None)
    if stated is None:
        return None
    names = list(stated)
    made_up = {"catboost": "{}", "lightgbm": "Column_{}"}.get(library or "")
    if made_up and names == [made_up.format(position) for position in range(len(names))]:
        return None
    if library == "lightgbm":  # it keeps a space as an underscore
        spellings = {str(name).replace(" ", "_"): name for name in available}
        return [spellings.get(name, name) for name in names]
    return names


def _says_something(setting: Any) -> bool:
    if isinstance(setting, str):
        return setting not in NO_COLUMN
    if hasattr(setting, "__len__"):
        return len(setting) > 0
    return setting is True
