"""Type aliases for arrays, and small operations on rows and probabilities."""

from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[np.floating[Any]]
Whole: TypeAlias = NDArray[np.int64]
"""Whole numbers of one width everywhere, as a secure sum takes them."""
Ints: TypeAlias = NDArray[np.integer[Any]]
PlainRows: TypeAlias = NDArray[Any] | pd.DataFrame
"""Rows as users give them, and as their models take them. A CSR matrix may stand for an array."""


def count_of(rows: Any) -> int:
    """Count the rows of an array, a table, a list or a sparse matrix, which has no ``len``."""
    if sparse.issparse(rows):
        return int(rows.shape[0])
    return len(rows)


PAIRWISE_FROM = 8
"""NumPy sums shorter rows from left to right, so a plain loop gives the same bits."""


def take(rows: PlainRows, positions: Ints | slice) -> PlainRows:
    """Select some of a model's inputs by position, whatever their ids."""
    if isinstance(rows, np.ndarray) or sparse.issparse(rows):
        return rows[positions]
    if isinstance(rows, list):  # of texts or images
        return [rows[position] for position in np.arange(len(rows))[positions]]
    return rows.iloc[positions]


def stack(first: PlainRows, second: PlainRows) -> PlainRows:
    """Concatenate two sets of one model's inputs by rows."""
    if isinstance(first, np.ndarray):
        return np.concatenate([first, second])
    if sparse.issparse(first):
        stacked: PlainRows = sparse.vstack([first, second], "csr")
        return stacked
    both = pd.concat([first, pd.DataFrame(second)], ignore_index=True)
    for position, (before, after) in enumerate(zip(first.dtypes, both.dtypes, strict=False)):
        if isinstance(before, pd.CategoricalDtype) and not isinstance(after, pd.CategoricalDtype):
            cells = both.iloc[:, position]  # pandas forgets categories that the two don't share
            values = before.categories.union(pd.Index(cells.dropna().unique()), sort=False)
            both.isetitem(position, pd.Categorical(cells, values, before.ordered))
    return both


def one_hot(codes: Ints, n_classes: int) -> Floats:
    """Turn class positions into rows of probabilities.

    >>> one_hot(np.array([2, 0]), 3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    return np.asarray(codes[:, None] == np.arange(n_classes), np.float32)


def along_rows(combine: np.ufunc, values: Floats) -> Floats:
    """Reduce the last axis and keep it, as ``combine.reduce`` does, but faster on short rows.

    >>> along_rows(np.maximum, np.array([[1.0, 3.0], [2.0, 0.0]])).tolist()
    [[3.0], [2.0]]
    """
    is_short = values.ndim >= 2 and 2 <= values.shape[-1] < PAIRWISE_FROM
    if not is_short or values.dtype not in (np.float32, np.float64):
        return np.asarray(combine.reduce(values, axis=-1, keepdims=True))
    return np.asarray(reduce(combine, np.moveaxis(values, -1, 0)))[..., None]


def row_softmax(logits: Floats) -> Floats:
    """The softmax of each row. It equals SciPy's to the last bit, and is faster on short rows."""
    powers = np.exp(logits - along_rows(np.maximum, logits))
    shares: Floats = powers / along_rows(np.add, powers)
    return shares


def normalise(scores: Floats, axis: int = -1) -> Floats:
    """Scale non-negative scores to sum to one. Where all are zero, share evenly.

    >>> normalise(np.array([[1.0, 3.0], [0.0, 0.0]])).tolist()
    [[0.25, 0.75], [0.5, 0.5]]
    """
    if axis in {-1, scores.ndim - 1}:
        totals = along_rows(np.add, scores)
    else:
        totals = scores.sum(axis=axis, keepdims=True)
    if scores.dtype.kind == "f" and totals.all():
        return scores / totals
    even = np.full_like(scores, 1 / max(scores.shape[axis], 1))
    shares: Floats = np.divide(scores, totals, out=even, where=totals != 0)
    return shares


def are_probabilities(values: Floats) -> bool:
    """Whether every row along the last axis is a distribution. A row with NaN is not."""
    sums = np.einsum("...c->...", values, dtype=np.float64)  # far quicker than sum on short rows
    return bool((values >= 0).all() and (np.abs(sums - 1) < 0.01).all())
