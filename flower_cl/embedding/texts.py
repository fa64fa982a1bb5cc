"""Axes for texts and sparse rows, which have a few of very many values.

They always read whole rows. Only private votes choose ``columns``, and those don't use them.
"""

from collections.abc import Collection, Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import normalize

from flower_cl.data.encoding import is_prose, word_weights
from flower_cl.data.rows import Rows
from flower_cl.data.sparse import Sparse
from flower_cl.data.tables.cells import text_of
from flower_cl.embedding.axes import Axes

MOST_WORDS = 5000
LENGTH = 4
"""A text or a sparse row counts as much as a column's distance of so many standard deviations."""


class SparseAxes(Axes):
    """Encodes sparse rows by their direction, so that a long text is near a short one like it.

    Only the pool's fullest columns have axes, since hashed words have a million, mostly empty.
    """

    dimensions = 200

    def __init__(self, pool: Sparse) -> None:
        filled = int(np.count_nonzero(pool.plain.getnnz(axis=0)))
        self._columns = sorted(pool.fullest_columns(min(MOST_WORDS, max(filled, 1))))

    def deviations(self, rows: Rows, columns: Collection[int] | None) -> Any:
        values = sparse.csr_matrix(rows.plain, dtype=np.float64, copy=True)
        values.data = np.nan_to_num(values.data, posinf=0, neginf=0).clip(-1e100, 1e100)
        return LENGTH * normalize(values)[:, self._columns]


class TextAxes(Axes):
    """Encodes texts by TF-IDF, with an axis for each of the pool's commonest words."""

    dimensions = 200

    def __init__(self, pool: Rows) -> None:
        self._words = _words_of(np.ravel(pool.plain))

    def deviations(self, rows: Rows, columns: Collection[int] | None) -> Any:
        return _weighed(self._words, np.ravel(rows.plain))


class TableWithWords(Axes):
    """Encodes a table by its ``plain`` axes, and by the words of its columns of sentences."""

    dimensions = 200

    def __init__(self, plain: Axes, pool: Rows, prose: list[Hashable]) -> None:
        self._plain = plain
        frame = pd.DataFrame(pool.plain)
        self._words = {name: _words_of(frame[name]) for name in prose}

    def deviations(self, rows: Rows, columns: Collection[int] | None) -> Any:
        frame = pd.DataFrame(rows.plain)
        parts = [sparse.csr_matrix(self._plain.deviations(rows, columns))]
        parts += [_weighed(words, frame[name]) for name, words in self._words.items()]
        return sparse.hstack(parts, "csr")


def with_words(plain: Axes, pool: Rows) -> Axes:
    """Add axes for words to those of a table, if it has columns of sentences."""
    if pool.schema is None:
        return plain
    frame = pd.DataFrame(pool.plain)
    texts = [name for name, column in pool.schema.items() if column.kind == "text"]
    prose = [name for name in texts if is_prose(pd.Series(_as_texts(frame[name])))]
    return TableWithWords(plain, pool, prose) if prose else plain


def _words_of(cells: Any) -> Any:
    """Fit a vectorizer. None if the texts have no words."""
    texts = _as_texts(cells)
    with suppress(ValueError):
        return word_weights(texts, MOST_WORDS, sublinear_tf=True).fit(texts)
    return None


def _weighed(words: Any, cells: Any) -> Any:
    if words is None:
        return sparse.csr_matrix((len(cells), 1))
    return LENGTH * words.transform(_as_texts(cells))


def _as_texts(cells: Any) -> list[str]:
    return [text_of(cell) or "" for cell in cells]
