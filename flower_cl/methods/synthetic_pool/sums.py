"""The sequence of secure sums that ends in a summary. Each depends on those before it.

The survey is a generator: it yields a query, and is sent the sum of everyone's answers. It holds
nothing of any one party, so the same sums lead every party to the same queries and summary.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.core.arrays import Floats, Whole
from flower_cl.data.encoding import MAX_CATEGORIES
from flower_cl.data.labels import Label
from flower_cl.data.tables.plain import plain_values
from flower_cl.errors import SetupError
from flower_cl.methods.synthetic_pool.columns import FEWEST_ROWS, MISSING
from flower_cl.methods.synthetic_pool.histograms import STEPS, Histogram
from flower_cl.methods.synthetic_pool.local import ColumnId, LocalRows, Queries, Query, parts_of
from flower_cl.methods.synthetic_pool.moments import (
    MOST_MOMENT_SUMS,
    summarise,
    summarise_as_formerly,
)
from flower_cl.methods.synthetic_pool.names import LONGEST_NAME, name_table, read_names
from flower_cl.methods.synthetic_pool.summary import Categories, Numbers, SharedColumn, Summary

FEWEST_PARTIES = 3
"""A column needs so many parties. Of two, each could subtract its own and have the other's."""
TABLE_SLOTS = (64, 512, 4096, 32_768)
REFINEMENTS = 8
MOST_SUMS = 2 * len(TABLE_SLOTS) + 2 + REFINEMENTS + MOST_MOMENT_SUMS


class TooFewParties(SetupError):
    """No column is held by enough parties to hide any one of them."""


class Progress:
    """A survey, as far as its sums have been read.

    ``step`` is the query that follows those sums or, after the last, the summary.
    """

    def __init__(self, classes: int, *, has_clusters: bool = True) -> None:
        self._queries = _survey(classes + 1, has_clusters=has_clusters)
        self.step: Query | Summary = next(self._queries)

    def read(self, totals: Sequence[Whole]) -> None:
        """Read the next sums."""
        for total in totals:
            try:
                self.step = self._queries.send(total)
            except StopIteration as end:
                self.step = end.value


def _survey(groups: int, *, has_clusters: bool) -> Queries[Summary]:
    party_counts = yield from _gather(lambda local: local.columns)
    shared = [column for column, count in party_counts.items() if count >= FEWEST_PARTIES]
    if not shared:
        raise TooFewParties(
            f"A synthetic pool needs {FEWEST_PARTIES} parties that have columns in common, and "
            f"at least {FEWEST_ROWS} train rows each. A sum over fewer would hide nobody."
        )
    texts = yield from _categories([key for key, kind in shared if kind == "text"])
    numeric = [column for column in shared if column[1] != "text"]
    first = Histogram.coarse() if has_clusters else Histogram.by_powers()
    numbers, rows = yield from _numbers(numeric, first)
    columns: list[SharedColumn] = [*numbers, *texts]
    moments = summarise if has_clusters else summarise_as_formerly
    return (yield from moments(columns, rows, groups))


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


def _numbers(columns: list[ColumnId], blank: Histogram) -> Queries[tuple[list[Numbers], int]]:
    """Find the distributions of these columns, and how many rows the parties have in all."""
    total = yield partial(_first_counts, columns, blank)
    histograms = {}
    missing_shares = {}
    lengths = [1, len(STEPS), len(blank.lows)]
    for column, about in zip(columns, total[1:].reshape(-1, sum(lengths)), strict=True):
        (missing,), misfits, counts = parts_of(about, lengths)
        fitting = (step for step, misfit in zip(STEPS, misfits, strict=True) if not misfit)
        histograms[column] = replace(blank.counted(counts), step=next(fitting, None))
        missing_shares[column] = missing / (missing + counts.sum())

    finer = histograms
    for _ in range(blank.is_coarse + REFINEMENTS):
        proposed = {column: histograms[column].finer() for column in finer}
        finer = {column: cells for column, cells in proposed.items() if cells is not None}
        if not finer:
            break
        recounted = yield partial(_finer_counts, finer)
        parts = parts_of(recounted, [len(cells.lows) for cells in finer.values()])
        for (column, cells), counts in zip(finer.items(), parts, strict=True):
            histograms[column] = cells.counted(counts)
    found = [Numbers(*x, histograms[x].without_thin_cells(), missing_shares[x]) for x in columns]
    return found, int(total[0])


def _first_counts(columns: list[ColumnId], blank: Histogram, local: LocalRows) -> Whole:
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
