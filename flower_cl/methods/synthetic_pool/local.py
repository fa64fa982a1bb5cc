"""One party's rows as the survey reads them, and the types of the queries that it puts to them."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeAlias, TypeVar

import numpy as np

from flower_cl.core.arrays import Floats, Ints, Whole
from flower_cl.data.tables.reader import Kind
from flower_cl.methods.synthetic_pool.columns import FEW, OwnColumn, filled
from flower_cl.methods.synthetic_pool.summary import SharedColumn

SCORE_UNITS = 1024
"""Scores are summed as whole numbers of 1 / SCORE_UNITS, so small that floats add them exactly."""

T = TypeVar("T")
ColumnId: TypeAlias = tuple[str, Kind]


@dataclass
class LocalRows:
    """One party's rows, for the queries of one survey.

    Attributes
    ----------
    columns : those in which it has values.
    classes : each row's class, counted from 1. It is 0 where the party withholds that.
    """

    columns: dict[ColumnId, OwnColumn]
    classes: Ints
    _scores: Floats | None = field(default=None, init=False, repr=False)

    @classmethod
    def of(cls, columns: Iterable[OwnColumn], classes: Ints) -> Self:
        """The rows of a party with these columns, less the columns that are nearly empty."""
        return cls({(own.key, own.kind): own for own in columns if own.has_values}, classes)

    @classmethod
    def empty(cls) -> Self:
        """No rows, for a party that adds only zeros."""
        return cls({}, np.zeros(0, np.intp))

    def capped_counts(self, groups: int) -> Whole:
        """Count its rows of each class, up to ``FEW``."""
        return np.minimum(np.bincount(self.classes, minlength=groups), FEW)

    def groups(self, capped: Whole) -> Ints:
        """The group in which each row is summed: its class, unless that is rare.

        ``capped`` is the sum of everyone's capped counts.

        A class with few rows here is named only if any one party, on taking its own rows out of the
        sum, would still leave enough. The others make group 0, if they are enough for a group.
        """
        is_named = (self.capped_counts(len(capped)) >= FEW) | (capped >= 2 * FEW)
        groups = np.where(is_named[self.classes], self.classes, 0)
        unnamed = groups == 0
        return groups if unnamed.sum() >= FEW else filled(groups, unnamed)

    def scores(self, shared: Sequence[SharedColumn]) -> Floats:
        """Encode the rows in ``SCORE_UNITS``, with zeros for a column that the party lacks.

        They are encoded only once, since a survey has one list of ``shared`` columns.
        """
        if self._scores is None:
            by_column: list[Floats] = [np.zeros((len(self.classes), 0))]
            for column in shared:
                own = self.columns.get((column.key, column.kind))
                if own is None:
                    by_column.append(np.zeros((len(self.classes), column.width)))
                else:
                    by_column.append(column.scores(own))
            self._scores = np.round(np.hstack(by_column, dtype=float) * SCORE_UNITS)
        return self._scores


Query: TypeAlias = Callable[[LocalRows], Whole]
Queries: TypeAlias = Generator[Query, Whole, T]


def parts_of(total: Whole, lengths: list[int]) -> list[Whole]:
    """Cut a sum into parts of these lengths."""
    return np.split(total, np.cumsum(lengths)[:-1])
