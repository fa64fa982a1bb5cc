"""A party's rows, checked once and put into one form."""

import math
import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.base.arrays import Ints
from flower_cl.data.ids import Ids
from flower_cl.data.labels import are_labels
from flower_cl.data.rows import Rows, as_rows
from flower_cl.data.tables.columns import find_name
from flower_cl.errors import SetupError


class Labeled(NamedTuple):
    """Rows, and a label for each."""

    rows: Rows
    labels: NDArray[Any]

    def at(self, positions: Ints) -> "Labeled":
        """Only these rows."""
        return Labeled(self.rows.take(positions), self.labels[positions])


class Holdings:
    """The pool and the labeled sets, with no target among the columns and no row unlabeled.

    ``labeled`` has ``train``, ``validation`` and ``test`` by name, each None if it was not given.
    """

    def __init__(self, pool: Any, train: Any, validation: Any, test: Any) -> None:
        self._whole_pool = _pool(pool)
        given = {"train": train, "validation": validation, "test": test}
        pairs = {role: _pair(pair, role) for role, pair in given.items() if pair is not None}
        names = [getattr(labels, "name", None) for _, labels in pairs.values()]
        targets = {name for name in names if isinstance(name, str)}
        self.pool = _without(targets, self._whole_pool)
        self.labeled: dict[str, Labeled | None] = dict.fromkeys(given)
        for role, (rows, labels) in pairs.items():
            self.labeled[role] = _labeled(_without(targets, rows), np.asarray(labels), role)
        self.train = self.labeled["train"]
        self.validation = self.labeled["validation"]
        self.test = self.labeled["test"]

    @property
    def pool_values(self) -> int:
        """How many cells the pool has."""
        return len(self.pool) * math.prod(self.pool.shape)

    @cached_property
    def fingerprint(self) -> str:
        """That of the pool as it was given, since not every party may know the target's name."""
        return self._whole_pool.fingerprint()

    @cached_property
    def pool_ids(self) -> Ids:
        """The pool's ids, checked and sorted."""
        return Ids.of(self.pool, "The pool")

    @cached_property
    def test_ids(self) -> Ids | None:
        """The test set's ids, if there is one."""
        if self.test is None:
            return None
        return Ids.of(self.test.rows, "The test set")


def _pool(given: Any) -> Rows:
    if given is None:
        raise SetupError("It has no pool. Give it the shared unlabeled rows.")
    pool = as_rows(given, "The pool")
    shape = (len(pool), *pool.shape)
    if 0 in shape:
        raise SetupError(f"The pool is empty: its shape is {shape}.")
    return pool


def _pair(pair: Any, role: str) -> tuple[Rows, Any]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise SetupError(f"{role} must be a pair, (rows, labels).")
    rows, labels = pair
    if isinstance(labels, pd.DataFrame) and labels.shape[1] == 1:
        labels = labels.iloc[:, 0]
    elif isinstance(labels, list | tuple):
        labels = pd.Series(labels)  # NumPy would turn a NaN among text into "nan"
    return as_rows(rows, role), labels


def _without(targets: set[str], rows: Rows) -> Rows:
    names = rows.names
    matches = [find_name(names, target) for target in sorted(targets)]
    found = [name for name in matches if name is not None]
    if not found:
        return rows
    warnings.warn(f"{found[0]!r} is the target, so it is not a feature.", stacklevel=2)
    return rows.pick([position for position, name in enumerate(names) if name not in found])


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
