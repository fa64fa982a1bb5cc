"""Pairs a table's rows with their labels or weights by pandas' index, where both have one."""

import warnings
from collections import defaultdict, deque
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.core.arrays import Ints
from flower_cl.data.tables.reader import as_text, find_column
from flower_cl.errors import SetupError


def _index_of(rows: Any, ids: Any, values: Any) -> "pd.Index[Any] | None":
    """Find the index that the ``values`` must agree with, or None if it does already.

    That is the rows' own index or, if that only counts them, the column that ``ids`` names.
    """
    is_table = isinstance(values, pd.DataFrame) and values.shape[1] > 1
    has_index = is_table or isinstance(values, pd.Series)
    if not (has_index and isinstance(rows, pd.DataFrame | pd.Series)):
        return None
    if len(rows) != len(values) or rows.index.equals(values.index):
        return None
    index: pd.Index[Any] = rows.index
    if isinstance(rows, pd.DataFrame) and isinstance(ids, str) and not _is_default(values.index):
        column = find_column(rows, ids)
        is_named_so = values.index.name == column or not pd.api.types.is_integer_dtype(values.index)
        if column is not None and is_named_so and _is_default(rows.index):
            index = pd.Index(rows[column])
    return index


def in_order_of(rows: Any, values: Any, source: str, ids: Any = None) -> Any:
    """Put the values in the order of the rows. ``source`` names them in an error.

    Values that have no index, or one that has nothing to do with the rows', go by position.

    >>> rows = pd.DataFrame({"size": [1, 2]}, index=["b", "a"])
    >>> in_order_of(rows, pd.Series({"a": "clay", "b": "sand"}), "train's labels").tolist()
    ['sand', 'clay']
    """
    index = _index_of(rows, ids, values)
    if index is None:
        return values
    places = _places(index, values.index)
    found = places >= 0
    only_counts = _counts(index) or _counts(values.index)
    if np.array_equal(places, np.arange(len(places))):
        return values
    if not found.any() or (only_counts and not found.all()):
        return values
    if found.all() and index.is_unique and not only_counts:
        return values.iloc[places]
    problem = "in another order" if found.all() else "with partly other ids"
    raise SetupError(
        f"{source} have an index like that of the rows, but {problem}. To pair them by id, give "
        "values.loc[rows.index]. To pair them by position, give values.to_numpy()."
    )


def by_id_or_missing(rows: Any, labels: Any, ids: Any = None) -> Any:
    """Pair labels with rows for private sharing, where no row may affect another or raise an error.

    The labels go by id unless either index is pandas' default, and a row may be left with none.
    """
    index = _index_of(rows, ids, labels)
    if index is None or not isinstance(labels, pd.Series):
        return labels
    if _is_default(index) or _is_default(labels.index):
        try:
            in_order_of(rows, labels, "The labels", ids)
        except SetupError as ambiguity:
            warnings.warn(f"{ambiguity} Private sharing pairs them by position.", stacklevel=2)
        return labels
    values = np.append(labels.to_numpy(object), np.array([None]))
    return pd.Series(values[_places(index, labels.index)], dtype=object, name=labels.name)


def _places(wanted: "pd.Index[Any]", held: "pd.Index[Any]") -> Ints:
    """Find each wanted id's position, or -1. Ids compare as text, and repeats pair in order."""
    waiting: dict[str, deque[int]] = defaultdict(deque)
    for place, key in enumerate(held.tolist()):
        waiting[as_text(key)].append(place)
    queues = (waiting[as_text(key)] for key in wanted.tolist())
    return np.array([queue.popleft() if queue else -1 for queue in queues], np.intp)


def _is_default(index: "pd.Index[Any]") -> bool:
    return isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)


def _counts(index: "pd.Index[Any]") -> bool:
    """Whether an index is 0, 1 and so on, which may be ids or only positions."""
    return index.equals(pd.RangeIndex(len(index)))
