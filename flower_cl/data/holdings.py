"""A party's rows, checked once and put into one form."""

import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.base.arrays import Ints, Rows, take
from flower_cl.data.features import as_rows, fingerprint
from flower_cl.data.ids import Ids
from flower_cl.data.labels import are_labels
from flower_cl.data.tables.columns import find_column
from flower_cl.errors import SetupError


class Labeled(NamedTuple):
    rows: Rows
    labels: NDArray[Any]

    def at(self, positions: Ints) -> "Labeled":
        return Labeled(take(self.rows, positions), self.labels[positions])


class Holdings:
    """The pool and the labeled sets, with no target among the columns and no row unlabeled."""

    def __init__(self, pool: Any, train: Any, validation: Any, test: Any) -> None:
        if pool is None:
            raise SetupError("It has no pool. Give it the shared unlabeled rows.")
        self._whole_pool = as_rows(pool, "The pool")
        if 0 in self._whole_pool.shape:
            raise SetupError(f"The pool is empty: its shape is {self._whole_pool.shape}.")
        given = {"train": train, "validation": validation, "test": test}
        pairs = {role: _pair(pair, role) for role, pair in given.items() if pair is not None}
        targets = [getattr(labels, "name", None) for _, labels in pairs.values()]
        self._targets = {name for name in targets if isinstance(name, str)}
        self.pool = self._without_target(self._whole_pool)
        self.labeled: dict[str, Labeled | None] = dict.fromkeys(given)
        for role, (rows, labels) in pairs.items():
            self.labeled[role] = _labeled(self._without_target(rows), np.asarray(labels), role)
        self.train, self.validation, self.test = self.labeled.values()

    @property
    def pool_values(self) -> int:
        """How many cells the pool has."""
        return int(np.size(self.pool))

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self._whole_pool)

    @cached_property
    def pool_ids(self) -> Ids:
        return Ids.of(self.pool, "The pool")

    @cached_property
    def test_ids(self) -> Ids | None:
        return self.test and Ids.of(self.test.rows, "The test set")

    def _without_target(self, rows: Rows) -> Rows:
        if not isinstance(rows, pd.DataFrame):
            return rows
        found = [column for name in self._targets if (column := find_column(rows, name))]
        if found:
            warnings.warn(f"{found[0]!r} is the target, so it is not a feature.", stacklevel=2)
        return rows.drop(columns=found) if found else rows


def _pair(pair: Any, role: str) -> tuple[Rows, Any]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise SetupError(f"{role} must be a pair, (rows, labels).")
    rows, labels = pair
    if isinstance(labels, pd.DataFrame) and labels.shape[1] == 1:
        labels = labels.iloc[:, 0]
    elif isinstance(labels, list | tuple):
        labels = pd.Series(labels)  # NumPy would turn a NaN among text into "nan"
    return as_rows(rows, role), labels


def _labeled(rows: Rows, labels: NDArray[Any], role: str) -> Labeled:
    if labels.shape not in {(len(rows),), (len(rows), 1)}:
        raise SetupError(f"{role} has {len(rows)} rows, but labels of shape {labels.shape}.")
    labeled = Labeled(rows, labels.ravel())
    known = np.flatnonzero(are_labels(labeled.labels))
    if len(known) == 0:
        raise SetupError(f"{role} has no labeled rows.")
    if len(known) == len(rows):
        return labeled
    warnings.warn(f"{role}: left out {len(rows) - len(known)} rows with no label.", stacklevel=2)
    return labeled.at(known)
