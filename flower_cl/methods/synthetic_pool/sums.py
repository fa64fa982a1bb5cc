"""The sequence of secure sums that ends in a summary. Each depends on those before it.

The survey is a generator: it yields a query, and is sent the sum of everyone's answers. It holds
nothing of any one party, so the same sums lead every party to the same queries and summary.
"""

import json
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from flower_cl.core.arrays import Floats, Ints, Whole
from flower_cl.data.encoding import MAX_CATEGORIES
from flower_cl.data.labels import Label
from flower_cl.data.tables.plain import plain_values
from flower_cl.data.tables.reader import Kind
from flower_cl.errors import SetupError
from flower_cl.methods.synthetic_pool.columns import FEW, FEWEST_ROWS, MISSING, OwnColumn, filled
from flower_cl.methods.synthetic_pool.histograms import STEPS, Histogram
from flower_cl.methods.synthetic_pool.names import LONGEST_NAME, name_table, read_names
from flower_cl.methods.synthetic_pool.summary import Categories, Numbers, SharedColumn, Summary

FEWEST_PARTIES = 3
"""A column needs so many parties. Of two, each could subtract its own and have the other's."""
TABLE_SLOTS = (64, 512, 4096, 32_768)
REFINEMENTS = 8
SCORE_UNITS = 1024
LARGEST_BLOCK = 1000
ROWS_PER_SCORE = 3
"""A block has far fewer scores than there are rows, or its products would single the rows out."""
MOST_SUMS = 2 * len(TABLE_SLOTS) + REFINEMENTS + 3

T = TypeVar("T")
ColumnId: TypeAlias = tuple[str, Kind]


@dataclass(frozen=True)
class LocalRows:
    """One party's rows, as the survey's queries read them.

    Attributes
    ----------
    columns : those in which it has values.
    classes : each row's class, counted from 1. It is 0 where the party withholds that.
    """

    columns: dict[ColumnId, OwnColumn]
    classes: Ints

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


class TooFewParties(SetupError):
    """No column is held by enough parties to hide any one of them."""


Query: TypeAlias = Callable[[LocalRows], Whole]
Queries: TypeAlias = Generator[Query, Whole, T]


def next_step(totals: Iterable[Whole], classes: int) -> Query | Summary:
    """The query that follows these sums or, after the last, the summary."""
    survey = _survey(classes + 1)
    try:
        query = next(survey)
        for total in totals:
            query = survey.send(total)
    except StopIteration as end:
        summary: Summary = end.value
        return summary
    return query


def _survey(groups: int) -> Queries[Summary]:
    party_counts = yield from _gather(lambda local: local.columns)
    shared = [column for column, count in party_counts.items() if count >= FEWEST_PARTIES]
    if not shared:
        raise TooFewParties(
            f"A synthetic pool needs {FEWEST_PARTIES} parties that have columns in common, and "
            f"at least {FEWEST_ROWS} train rows each. A sum over fewer would hide nobody."
        )
    texts = yield from _categories([key for key, kind in shared if kind == "text"])
    numbers, rows = yield from _numbers([column for column in shared if column[1] != "text"])
    columns: list[SharedColumn] = [*numbers, *texts]

    width = sum(column.width for column in columns)
    largest = min(rows // ROWS_PER_SCORE, LARGEST_BLOCK)
    blocks = np.array_split(np.arange(width), max(math.ceil(width / largest), 1))
    capped = yield lambda local: local.capped_counts(groups)
    total = yield partial(_moments, columns, capped, blocks)
    lengths = [groups, groups * width, groups * width, *(len(block) ** 2 for block in blocks)]
    counts, sums, squares, *products = _parts(total, lengths)
    return Summary(
        columns,
        counts.astype(float),
        sums.reshape(groups, width) / SCORE_UNITS,
        squares.reshape(groups, width) / SCORE_UNITS**2,
        [x.reshape(2 * [math.isqrt(len(x))]) / SCORE_UNITS**2 for x in products],
    )


# Column names and categories


def _gather(items_of: Callable[[LocalRows], Iterable[Any]]) -> Queries[dict[Any, int]]:
    """Find how many parties have each item, which is a tuple of plain values."""

    def answer(slots: int, local: LocalRows) -> Whole:
        names = [json.dumps(item, ensure_ascii=False).encode() for item in items_of(local)]
        return name_table([name for name in names if len(name) <= LONGEST_NAME], slots)

    for slots in TABLE_SLOTS:
        found = read_names((yield partial(answer, slots)))
        if found is not None:
            return {tuple(json.loads(name)): count for name, count in found.items()}
    raise SetupError("The parties have too many columns or categories for a synthetic pool.")


def _categories(keys: list[str]) -> Queries[list[Categories]]:
    """Find the categories of the text columns, with those of most parties first."""
    if not keys:
        return []
    party_counts = yield from _gather(partial(_common_categories, keys))
    named: dict[str, list[Label]] = {key: [] for key in keys}
    for key, spelling in sorted(party_counts, key=lambda item: -party_counts[item]):
        named[key].append(spelling)
    return [Categories(key, _by_plain_text(spellings)) for key, spellings in named.items()]


def _common_categories(keys: list[str], local: LocalRows) -> Iterable[tuple[str, Label]]:
    for key in keys:
        column = local.columns.get((key, "text"))
        if column is not None:
            for text in column.common_texts()[:MAX_CATEGORIES]:
                yield key, column.spellings.get(text, MISSING)


def _by_plain_text(spellings: list[Label]) -> dict[str, Label]:
    """The first spelling of each category, for as many as a model's encoder keeps apart."""
    texts = [plain_values(pd.Series([x], dtype=object), "text")[""][0] for x in spellings]
    firsts: dict[str, Label] = {}
    for text, spelling in zip(texts, spellings, strict=True):
        if len(firsts) < MAX_CATEGORIES:
            firsts.setdefault(text, spelling)
    return firsts


# Numbers and dates


def _numbers(columns: list[ColumnId]) -> Queries[tuple[list[Numbers], int]]:
    """Find the distributions of these columns, and how many rows the parties have in all."""
    blank = Histogram.blank()
    total = yield partial(_first_counts, columns)
    histograms = {}
    missing_shares = {}
    lengths = [1, len(STEPS), len(blank.lows)]
    for column, about in zip(columns, total[1:].reshape(-1, sum(lengths)), strict=True):
        (missing,), misfits, counts = _parts(about, lengths)
        fitting = (step for step, misfit in zip(STEPS, misfits, strict=True) if not misfit)
        histograms[column] = replace(blank.counted(counts), step=next(fitting, None))
        missing_shares[column] = missing / (missing + counts.sum())

    for _ in range(REFINEMENTS):
        proposed = {column: histogram.finer() for column, histogram in histograms.items()}
        finer = {column: cells for column, cells in proposed.items() if cells is not None}
        if not finer:
            break
        recounted = yield partial(_finer_counts, finer)
        parts = _parts(recounted, [len(cells.lows) for cells in finer.values()])
        for (column, cells), counts in zip(finer.items(), parts, strict=True):
            histograms[column] = cells.counted(counts)
    found = [Numbers(*x, histograms[x].without_thin_cells(), missing_shares[x]) for x in columns]
    return found, int(total[0])


def _first_counts(columns: list[ColumnId], local: LocalRows) -> Whole:
    blank = Histogram.blank()
    parts: list[Any] = [[len(local.classes)]]
    for column in columns:
        numbers = _numbers_in(local, column)
        misfits = [(numbers % step > 0).any() for step in STEPS]
        parts += [[np.isnan(numbers).sum()], misfits, blank.count(numbers)]
    return np.concatenate(parts).astype(np.int64)


def _finer_counts(histograms: dict[ColumnId, Histogram], local: LocalRows) -> Whole:
    counts = [cells.count(_numbers_in(local, column)) for column, cells in histograms.items()]
    return np.concatenate(counts)


def _numbers_in(local: LocalRows, column: ColumnId) -> Floats:
    if column not in local.columns:
        return np.zeros(0)
    return local.columns[column].numbers()


# Means and covariances


def _moments(
    columns: Sequence[SharedColumn], capped: Whole, blocks: Sequence[Ints], local: LocalRows
) -> Whole:
    """One party's counts, sums, squares and products of scores.

    The scores are made whole numbers, so small that floats add them up exactly.
    """
    by_column: list[Floats] = []
    for column in columns:
        own = local.columns.get((column.key, column.kind))
        if own is None:
            by_column.append(np.zeros((len(local.classes), column.width)))
        else:
            by_column.append(column.scores(own))
    scores = np.round(np.hstack(by_column, dtype=float) * SCORE_UNITS)
    members = (local.groups(capped) == np.arange(len(capped))[:, None]).astype(float)
    products = [scores[:, block].T @ scores[:, block] for block in blocks]
    parts = [members.sum(axis=1), members @ scores, members @ scores**2, *products]
    return np.concatenate([part.ravel() for part in parts]).astype(np.int64)


def _parts(total: Whole, lengths: list[int]) -> list[Whole]:
    return np.split(total, np.cumsum(lengths)[:-1])
