"""Finds which of a party's rows belong together, so that none is used to score another."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from flower_cl.core.arrays import Ints
from flower_cl.data.kinds import as_pandas
from flower_cl.data.records import as_bytes, names_of
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError

FEWEST_DISTINCT = 10
"""Among fewer different rows, equal ones are taken to be equal by chance."""


class Grouping:
    """The groups of one labeled set. ``stated`` is the owner's group for each row, if any."""

    def __init__(self, rows: Rows, labels: NDArray[Any], stated: NDArray[Any] | None) -> None:
        self._rows = rows
        self._labels = labels
        self._stated = stated

    @cached_property
    def numbers(self) -> Ints:
        """A group number for each row, which it shares with its stated group and its duplicates.

        If that leaves only one group, the model is for that one person or device, and each row
        stands by itself.
        """
        size = len(self._labels)
        copies = self._copies()
        if self._stated is None:
            return copies
        stated = _own_where_missing(pd.factorize(self._stated)[0])
        links = coo_array((np.ones(size), (copies, size + stated)), shape=(3 * size, 3 * size))
        linked = pd.factorize(connected_components(links, directed=False)[1][copies])[0]
        return next((x for x in (linked, stated) if x.max() > 0), copies)

    @cached_property
    def alike(self) -> Ints:
        """A number for each row, from 0, which is equal for equal rows."""
        return pd.factorize(self._rows.row_hashes())[0]

    def _copies(self) -> Ints:
        """Number the duplicates. Equal rows whose labels differ are only cases that look alike."""
        alike = self.alike
        if alike.max() + 1 < FEWEST_DISTINCT:
            return np.arange(len(alike))
        comparable = as_bytes(self._labels) if names_of(self._labels) else self._labels
        labels = pd.Series(pd.factorize(comparable)[0])
        are_copies = labels.groupby(alike).transform("nunique").to_numpy() == 1
        return _own_where_missing(np.where(are_copies, alike, -1))


def _own_where_missing(codes: Ints) -> Ints:
    """Renumber codes from 0, and give each -1 a number of its own."""
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def checked_groups(given: Any, rows: int) -> NDArray[Any]:
    """Check that there is one group for each row. A row with none is a group by itself."""
    groups = np.asarray(as_pandas(given), dtype=object)
    if groups.shape not in {(rows,), (rows, 1)}:
        raise SetupError(
            f"groups must be a column's name, or one value for each of the {rows:,} train rows. "
            f"It has the shape {groups.shape}."
        )
    return np.array([x if pd.api.types.is_hashable(x) else None for x in groups.ravel()], object)
