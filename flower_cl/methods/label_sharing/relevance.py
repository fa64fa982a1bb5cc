"""Which of a party's columns its shared predictions may depend on, in label sharing.

A model that is fitted to a few labels leans a little on every column, by chance. Its predictions
are about the very rows that hold those columns, so a reader who knows a few rows could solve for a
column that has nothing to do with the label. So the predictions that leave are made with such
columns held at a constant, and don't depend on them at all.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import chi2, rankdata

from flower_cl.core.arrays import Floats
from flower_cl.data.encoding import MAX_CATEGORIES
from flower_cl.data.rows import Array, Rows, Table

SIGNIFICANCE = 0.001
"""How often a column that is unrelated to the label passes for one that is related."""
MANY_COLUMNS = 2
"""Past this multiple of the test's threshold, independent columns are too many to solve for."""
MOST_COLUMNS = 256
SHUFFLED_ROWS = 200
LEAST_RELIANCE = 0.1
"""The least share of a model's reliance on its main column that counts, per class but one."""


def related_columns(
    rows: Rows, classes: Floats, evidence_rows: float, significance: float = SIGNIFICANCE
) -> NDArray[np.bool_]:
    """For each column, whether it differs between the classes by more than chance would make it.

    Numbers get the Kruskal-Wallis test, and categories Pearson's.

    Parameters
    ----------
    classes : each row's label in one-hot form, or a model's probabilities.
    evidence_rows : how many labeled rows those stand for.

    >>> labels = np.arange(60) % 2
    >>> rows = Array(np.column_stack([labels + np.linspace(0, 1, 60), np.linspace(0, 1, 60)]))
    >>> related_columns(rows, np.eye(2)[labels], 60).tolist()
    [True, False]
    """
    if not len(rows):
        return np.zeros(rows.shape[0], bool)
    classes = classes[:, classes.sum(axis=0) > 0].astype(np.float64)
    related = []
    for cells in _columns(rows):
        if _is_free_text(cells):
            related.append(True)  # it reaches a model as many columns of words, or not at all
            continue
        scores = _scores(cells)
        freedom = max(scores.shape[1] - 1, 1) * (classes.shape[1] - 1)
        explained = np.square(scores.T @ classes) / classes.sum(axis=0) / len(rows)
        statistic = evidence_rows * explained.sum()
        related.append(freedom > 0 and statistic > chi2.isf(significance, freedom))
    return np.array(related, bool)


def relied_on(predict: Callable[[Rows], Floats], sample: Rows) -> NDArray[np.bool_]:
    """For each column, whether shuffling it moves a model nearly as much as shuffling any does.

    The bar rises with the classes, since each gives a reader one more view of the columns.
    """
    rows = sample.take(slice(SHUFFLED_ROWS))
    others = rows.take(np.roll(np.arange(len(rows)), 1))
    variants = (rows.with_column_of(others, place) for place in range(rows.shape[0]))
    before, *after = np.split(predict(rows.followed_by(*variants)), rows.shape[0] + 1)
    moved = np.square(np.array(after) - before).mean(axis=(1, 2))
    bar = min(LEAST_RELIANCE * (before.shape[1] - 1), 1)
    return np.asarray((moved > 0) & (moved >= bar * moved.max()))


@dataclass(frozen=True)
class Mask:
    """The constant that takes the place of each hidden column, by its position in a row."""

    constants: dict[int, Any] = field(default_factory=dict)

    @classmethod
    def hiding(cls, hidden: NDArray[np.bool_], sample: Rows, classes: int) -> Self:
        """Make a mask for these columns, unless they are so many that no prediction shows one.

        Each gets its middle value, or its commonest, in a ``sample`` of the pool.
        """
        columns = _columns(sample)
        varying = {at: columns[at] for at in np.flatnonzero(hidden).tolist()}
        varying = {at: cells for at, cells in varying.items() if cells.nunique(dropna=False) > 1}
        if _independent_count(list(varying.values())) > MANY_COLUMNS * _threshold(
            max(classes - 1, 1)
        ):
            return cls()
        return cls({at: _typical(cells) for at, cells in varying.items()})

    def __call__(self, rows: Rows) -> Rows:
        """Return the rows with the constants in place of the hidden columns."""
        if not self.constants:
            return rows
        if isinstance(rows, Table):
            frame = rows.plain.copy()
            for at, constant in self.constants.items():
                cells = pd.Series([constant] * len(frame), dtype=frame.dtypes.iloc[at])
                frame.isetitem(at, cells.array)
            return Table(frame, rows.schema)
        values = np.array(rows.plain)
        values[:, list(self.constants)] = list(self.constants.values())
        return Array(values)


def has_columns(rows: Rows) -> bool:
    """Whether the rows have columns that a mask can hide.

    Images, texts, and sparse or very wide rows don't, since no one value counts for much in them.
    """
    is_flat = isinstance(rows, Table | Array) and len(rows.shape) == 1
    return is_flat and rows.shape[0] <= MOST_COLUMNS


def _columns(rows: Rows) -> "list[pd.Series[Any]]":
    return [cells for _, cells in pd.DataFrame(rows.plain).items()]


def _is_ordered(cells: "pd.Series[Any]") -> bool:
    return cells.dtype.kind in "biufmM"


def _is_free_text(cells: "pd.Series[Any]") -> bool:
    return not _is_ordered(cells) and cells.nunique() > MAX_CATEGORIES


def _scores(cells: "pd.Series[Any]") -> Floats:
    """Centred columns, whose class means give the test's statistic: ranks, or one per category."""
    if _is_ordered(cells):
        ranks = rankdata(cells.rank().fillna(0))
        return np.asarray((ranks - ranks.mean()) / (ranks.std() or 1))[:, None]
    indicators = pd.get_dummies(pd.factorize(cells)[0]).to_numpy(float)
    shares = indicators.mean(axis=0)
    return np.asarray((indicators - shares) / np.sqrt(shares))


def _threshold(freedom: int) -> float:
    return float(chi2.isf(SIGNIFICANCE, freedom))


def _independent_count(columns: "list[pd.Series[Any]]") -> float:
    """How many uncorrelated columns they amount to: the participation ratio of their ranks."""
    ranks = [_scores(cells) for cells in columns if _is_ordered(cells)]
    if len(ranks) <= MANY_COLUMNS * _threshold(1):
        return len(ranks)
    strengths = np.square(np.linalg.svd(np.hstack(ranks), compute_uv=False))
    return float(strengths.sum() ** 2 / np.square(strengths).sum())


def _typical(cells: "pd.Series[Any]") -> Any:
    """A value that the column has, in a form that JSON can hold."""
    present = cells.dropna()
    if _is_ordered(present):
        present = present.sort_values().iloc[len(present) // 2 :]
    else:
        present = present.mode()
    value = present.head(1).tolist()[0]
    return value if isinstance(value, bool | int | float | str) else str(value)
