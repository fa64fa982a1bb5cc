"""The sums from which a pool is drawn. Each is asked for in the light of those before it.

A survey is a generator: it yields a question, and is sent the sum of everyone's answers. It holds
nothing of any one party, so the same sums lead every party to the same questions and summary.
"""

import hashlib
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
from flower_cl.methods.synthetic_pool.drawing import Categories, Numbers, SharedColumn, Summary
from flower_cl.methods.synthetic_pool.histograms import STEPS, Histogram
from flower_cl.methods.synthetic_pool.own import FEW, FEWEST_ROWS, GAP, OwnColumn, filled

# Names in a table that can be summed, from which nobody can tell whose they were.
#
# It is an invertible Bloom lookup table: each name is added to one slot in each of a few parts. A
# slot that holds only one name gives it up, and taking that out of its other slots frees more.

PARTS = 4
LONGEST_NAME = 240
"""In bytes."""
WORD_BYTES = 6
"""Of a name in each word, which leaves room to add up everyone's."""
SLOT_WORDS = 2 + LONGEST_NAME // WORD_BYTES
"""A count, a check, and the name."""


def name_table(names: Iterable[bytes], slots: int) -> Whole:
    """One party's names, with so many ``slots`` in each part."""
    table = np.zeros((PARTS, slots, SLOT_WORDS), np.int64)
    for name in names:
        table[range(PARTS), _places(name, slots)] += _entry(name)
    return table.ravel()


def read_names(total: Whole) -> dict[bytes, int] | None:
    """How many parties gave each name. None if the table is too crowded to tell.

    >>> read_names(name_table([b"clay", b"sand"], 8) + name_table([b"clay"], 8))
    {b'clay': 2, b'sand': 1}
    """
    table = total.reshape(PARTS, -1, SLOT_WORDS).copy()
    found: dict[bytes, int] = {}
    waiting = np.argwhere(table[:, :, 0]).tolist()
    while waiting:
        part, place = waiting.pop()
        slot = table[part, place].copy()
        name = _lone_name(slot)
        if name is None or name in found:
            continue
        found[name] = int(slot[0])
        places = _places(name, table.shape[1])
        table[range(PARTS), places] -= slot
        waiting += map(list, enumerate(places))
    if table.any():
        return None
    return dict(sorted(found.items()))


def _places(name: bytes, slots: int) -> list[int]:
    digest = np.frombuffer(hashlib.sha256(name).digest(), "<u4")
    return [int(word) % slots for word in digest[:PARTS]]


def _entry(name: bytes) -> Whole:
    check = hashlib.sha256(name).digest()[-WORD_BYTES:]
    content = np.frombuffer(check + name.ljust(LONGEST_NAME), np.uint8).reshape(-1, WORD_BYTES)
    return np.append(1, content @ 256 ** np.arange(WORD_BYTES))


def _lone_name(slot: Whole) -> bytes | None:
    count = slot[0]
    if count < 1 or (slot % count).any():
        return None
    words = (slot[2:] // count).astype("<i8")
    name = words.view(np.uint8).reshape(-1, 8)[:, :WORD_BYTES].tobytes().rstrip()
    return name if (_entry(name) * count == slot).all() else None


FEWEST_HOLDERS = 3
"""Of two that hold a column, each would take its own part from a sum and have the other's."""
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
class Holder:
    """What one party adds to the sums.

    Attributes
    ----------
    columns : those in which it has values.
    classes : each row's class, counted from 1. It is 0 where that is not told.
    """

    columns: dict[ColumnId, OwnColumn]
    classes: Ints

    @classmethod
    def of(cls, columns: Iterable[OwnColumn], classes: Ints) -> Self:
        """A party with these columns."""
        return cls({(own.key, own.kind): own for own in columns if own.has_values}, classes)

    @classmethod
    def empty(cls) -> Self:
        """A party that adds only zeros."""
        return cls({}, np.zeros(0, np.intp))

    def capped_counts(self, groups: int) -> Whole:
        """Its rows of each class, counting no further than ``FEW``."""
        return np.minimum(np.bincount(self.classes, minlength=groups), FEW)

    def groups(self, capped: Whole) -> Ints:
        """Each row's class, unless that is rare. ``capped`` is the sum of the capped counts.

        A class with few rows here is told only if any one party, on taking its own rows out of the
        sum, would still leave enough. The others make group 0, if they are enough for a group.
        """
        is_told = (self.capped_counts(len(capped)) >= FEW) | (capped >= 2 * FEW)
        groups = np.where(is_told[self.classes], self.classes, 0)
        untold = groups == 0
        return groups if untold.sum() >= FEW else filled(groups, untold)


class TooFewHolders(SetupError):
    """No column is held by enough parties to hide one of them."""


Question: TypeAlias = Callable[[Holder], Whole]
Asking: TypeAlias = Generator[Question, Whole, T]


def next_step(totals: Iterable[Whole], classes: int) -> Question | Summary:
    """The question that follows these sums or, after the last, the summary."""
    survey = _survey(classes + 1)
    try:
        question = next(survey)
        for total in totals:
            question = survey.send(total)
    except StopIteration as end:
        summary: Summary = end.value
        return summary
    return question


def _survey(groups: int) -> Asking[Summary]:
    holders = yield from _gather(lambda holder: holder.columns)
    shared = [column for column, count in holders.items() if count >= FEWEST_HOLDERS]
    if not shared:
        raise TooFewHolders(
            f"A synthetic pool needs {FEWEST_HOLDERS} parties that have columns in common, and "
            f"at least {FEWEST_ROWS} train rows each. A sum over fewer would hide nobody."
        )
    texts = yield from _categories([key for key, kind in shared if kind == "text"])
    numbers, rows = yield from _numbers([column for column in shared if column[1] != "text"])
    columns: list[SharedColumn] = [*numbers, *texts]

    width = sum(column.width for column in columns)
    largest = min(rows // ROWS_PER_SCORE, LARGEST_BLOCK)
    blocks = np.array_split(np.arange(width), max(math.ceil(width / largest), 1))
    capped = yield lambda holder: holder.capped_counts(groups)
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


# Names


def _gather(items_of: Callable[[Holder], Iterable[Any]]) -> Asking[dict[Any, int]]:
    """How many parties have each item, which is a tuple of plain values."""

    def answer(slots: int, holder: Holder) -> Whole:
        names = [json.dumps(item, ensure_ascii=False).encode() for item in items_of(holder)]
        return name_table([name for name in names if len(name) <= LONGEST_NAME], slots)

    for slots in TABLE_SLOTS:
        found = read_names((yield partial(answer, slots)))
        if found is not None:
            return {tuple(json.loads(name)): count for name, count in found.items()}
    raise SetupError("The parties have too many columns or categories for a synthetic pool.")


def _categories(keys: list[str]) -> Asking[list[Categories]]:
    if not keys:
        return []
    holders = yield from _gather(partial(_common_categories, keys))
    named: dict[str, list[Label]] = {key: [] for key in keys}
    for key, spelling in sorted(holders, key=lambda item: -holders[item]):
        named[key].append(spelling)
    return [Categories(key, _by_plain_text(spellings)) for key, spellings in named.items()]


def _common_categories(keys: list[str], holder: Holder) -> Iterable[tuple[str, Label]]:
    for key in keys:
        column = holder.columns.get((key, "text"))
        if column is not None:
            for text in column.common_texts()[:MAX_CATEGORIES]:
                yield key, column.spellings.get(text, GAP)


def _by_plain_text(spellings: list[Label]) -> dict[str, Label]:
    """The first spelling of each category, for as many as a model's encoder keeps apart."""
    texts = [plain_values(pd.Series([x], dtype=object), "text")[""][0] for x in spellings]
    firsts: dict[str, Label] = {}
    for text, spelling in zip(texts, spellings, strict=True):
        if len(firsts) < MAX_CATEGORIES:
            firsts.setdefault(text, spelling)
    return firsts


# Numbers and dates


def _numbers(columns: list[ColumnId]) -> Asking[tuple[list[Numbers], int]]:
    """Their distributions, and how many rows the parties have in all."""
    blank = Histogram.blank()
    total = yield partial(_first_counts, columns)
    histograms = {}
    gap_shares = {}
    lengths = [1, len(STEPS), len(blank.lows)]
    for column, about in zip(columns, total[1:].reshape(-1, sum(lengths)), strict=True):
        (gaps,), misfits, counts = _parts(about, lengths)
        fitting = (step for step, misfit in zip(STEPS, misfits, strict=True) if not misfit)
        histograms[column] = replace(blank.counted(counts), step=next(fitting, None))
        gap_shares[column] = gaps / (gaps + counts.sum())

    for _ in range(REFINEMENTS):
        proposed = {column: histogram.finer() for column, histogram in histograms.items()}
        finer = {column: cells for column, cells in proposed.items() if cells is not None}
        if not finer:
            break
        recounted = yield partial(_finer_counts, finer)
        parts = _parts(recounted, [len(cells.lows) for cells in finer.values()])
        for (column, cells), counts in zip(finer.items(), parts, strict=True):
            histograms[column] = cells.counted(counts)
    found = [Numbers(*x, histograms[x].without_thin_cells(), gap_shares[x]) for x in columns]
    return found, int(total[0])


def _first_counts(columns: list[ColumnId], holder: Holder) -> Whole:
    blank = Histogram.blank()
    parts: list[Any] = [[len(holder.classes)]]
    for column in columns:
        numbers = _numbers_in(holder, column)
        misfits = [(numbers % step > 0).any() for step in STEPS]
        parts += [[np.isnan(numbers).sum()], misfits, blank.count(numbers)]
    return np.concatenate(parts).astype(np.int64)


def _finer_counts(histograms: dict[ColumnId, Histogram], holder: Holder) -> Whole:
    counts = [cells.count(_numbers_in(holder, column)) for column, cells in histograms.items()]
    return np.concatenate(counts)


def _numbers_in(holder: Holder, column: ColumnId) -> Floats:
    if column not in holder.columns:
        return np.zeros(0)
    return holder.columns[column].numbers()


# How the columns go together


def _moments(
    columns: Sequence[SharedColumn], capped: Whole, blocks: Sequence[Ints], holder: Holder
) -> Whole:
    """The scores are whole numbers, and so small that floats add them up exactly."""
    by_column: list[Floats] = []
    for column in columns:
        own = holder.columns.get((column.key, column.kind))
        if own is None:
            by_column.append(np.zeros((len(holder.classes), column.width)))
        else:
            by_column.append(column.scores(own))
    scores = np.round(np.hstack(by_column, dtype=float) * SCORE_UNITS)
    members = (holder.groups(capped) == np.arange(len(capped))[:, None]).astype(float)
    products = [scores[:, block].T @ scores[:, block] for block in blocks]
    parts = [members.sum(axis=1), members @ scores, members @ scores**2, *products]
    return np.concatenate([part.ravel() for part in parts]).astype(np.int64)


def _parts(total: Whole, lengths: list[int]) -> list[Whole]:
    return np.split(total, np.cumsum(lengths)[:-1])
