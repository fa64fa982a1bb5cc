"""Filling in, scaling and encoding a table, for models that take only numbers.

The rules are saved and exported as a scikit-learn ``ColumnTransformer``. A run fits and applies
them hundreds of times, and does so without it, since it checks each column at each call.
tests/data/test_encoding.py holds the two to the same bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.rows import Rows
from flower_cl.data.tables.plain import coded_texts, plain_numbers, plain_values
from flower_cl.data.words import SEVERAL_WORDS, word_weights

MAX_CATEGORIES = 64
MAX_WORDS = 256
WORDS = "words "


@dataclass(frozen=True)
class PlainTable:
    """A table's plain values. Columns are named by position, which is the same in every file.

    Attributes
    ----------
    width : how many columns the table has.
    numbers : all the columns that are not text, in their order. A date is several.
    texts : by name, each cell's place among some texts.
    suffixes : by position, those of the names of a date's columns.
    """

    width: int
    numbers: Floats
    texts: dict[str, tuple[Ints, NDArray[Any]]]
    suffixes: dict[int, list[str]]

    @classmethod
    def of(cls, table: Rows) -> Self:
        """From a table that has been matched to a model's columns."""
        assert table.schema is not None
        frame = pd.DataFrame(table.plain)
        kinds = np.array([column.kind for column in table.schema.values()], object)
        are_numbers = kinds == "number"
        numbers = plain_numbers(frame if are_numbers.all() else frame.iloc[:, are_numbers])
        texts = {
            str(position): coded_texts(frame.iloc[:, position])
            for position in np.flatnonzero(kinds == "text").tolist()
        }
        suffixes = {}
        for position in reversed(np.flatnonzero(kinds == "date").tolist()):
            parts = plain_values(frame.iloc[:, position], "date")
            suffixes[position] = list(parts)
            before, after = np.hsplit(numbers, [are_numbers[:position].sum()])
            numbers = np.column_stack([before, *parts.values(), after])
        return cls(len(kinds), np.asfortranarray(numbers), texts, suffixes)

    @property
    def names(self) -> list[str]:
        """Of the numbers and the texts, in the table's order."""
        return [
            f"{position}{suffix}"
            for position in range(self.width)
            for suffix in self.suffixes.get(position, [""])
        ]

    def cells(self, name: str) -> NDArray[Any]:
        """A column of text."""
        codes, texts = self.texts[name]
        return texts[codes]


@dataclass(repr=False)
class Encoder:
    """Numbers are filled in and scaled, categories one-hot, and sentences weighed by word.

    Attributes
    ----------
    names : those of the ``PlainTable`` that it takes.
    flagged : the columns of numbers in which it has met gaps. Each gets another that marks them.
    scaler, one_hot : not fitted, if there are no such columns.
    """

    names: list[str]
    medians: Floats
    flagged: Ints
    scaler: StandardScaler
    one_hot: OneHotEncoder
    words: dict[str, TfidfVectorizer]
    _transformer: ColumnTransformer | None = field(default=None, compare=False)

    @classmethod
    def fit(cls, seen: Sequence[Rows], *, scale: bool = True) -> Self:
        """To tables with the same columns."""
        tables = [PlainTable.of(rows) for rows in seen]
        numbers = np.asfortranarray(np.concatenate([table.numbers for table in tables]))
        medians = _medians(numbers)
        flagged = np.flatnonzero(np.isnan(numbers).any(axis=0))
        scaler = StandardScaler(with_mean=scale, with_std=scale)
        if len(medians):
            scaler.fit(_filled(numbers, medians, flagged))

        categories = {}
        words = {}
        for name in tables[0].texts:
            cells = np.concatenate([table.cells(name) for table in tables])
            if _is_prose(cells):
                words[name] = word_weights(cells.tolist(), MAX_WORDS).fit(cells)
            else:
                categories[name] = cells
        one_hot = _new_one_hot()
        if categories:
            one_hot.fit(_telling_rows(categories))
        return cls(tables[0].names, medians, flagged, scaler, one_hot, words)

    @classmethod
    def restore(cls, transformer: ColumnTransformer) -> Self:
        """From what ``transformer`` gave."""
        parts = dict(transformer.named_transformers_)
        imputer, scaler = parts.pop("numbers")
        medians = getattr(imputer, "statistics_", np.empty(0))
        flagged = imputer.indicator_.features_ if len(medians) else np.empty(0, np.intp)
        one_hot = parts.pop("categories")
        words = {name.removeprefix(WORDS): part for name, part in parts.items()}
        names = transformer.feature_names_in_.tolist()
        return cls(names, medians, flagged, scaler, one_hot, words, transformer)

    def __call__(self, matched: Rows) -> Floats:
        """A vector for each row."""
        table = PlainTable.of(matched)
        parts = []
        if len(self.medians):
            numbers = _filled(table.numbers, self.medians, self.flagged)
            if self.scaler.with_mean:
                numbers -= self.scaler.mean_
                numbers /= self.scaler.scale_
            parts.append(numbers)
        if self._categories:
            parts.append(self._one_hot(table))
        for name, words in self.words.items():
            parts.append(words.transform(table.cells(name)).toarray())
        return np.concatenate(parts, axis=1, dtype=np.float32)

    @property
    def size(self) -> int:
        """How many numbers it makes of each row."""
        return sum(self._widths().values())

    @property
    def transformer(self) -> ColumnTransformer:
        """The same rules as scikit-learn's own, for a DataFrame of plain values."""
        if self._transformer is None:
            self._transformer = self._assembled()
        return self._transformer

    def known_categories(self) -> dict[int, set[Any]]:
        """By the column's position, the categories that it has met."""
        return {int(name): set(known.places) for name, known in self._categories.items()}

    @cached_property
    def _categories(self) -> dict[str, "_Categories"]:
        one_hot = self.one_hot
        if not hasattr(one_hot, "categories_"):
            return {}
        met = map(_Categories.of, one_hot.categories_, one_hot.infrequent_categories_)
        return dict(zip(one_hot.feature_names_in_, met, strict=True))

    def _one_hot(self, table: PlainTable) -> Floats:
        ones = np.zeros((len(table.numbers), self._widths()["categories"]), np.float32)
        start = 0
        for name, known in self._categories.items():
            codes, texts = table.texts[name]
            places = np.array([known.places.get(text, known.other) for text in texts])[codes]
            rows = np.flatnonzero(places >= 0)
            ones[rows, start + places[rows]] = 1
            start += known.width
        return ones

    def _widths(self) -> dict[str, int]:
        return {
            "numbers": len(self.medians) + len(self.flagged),
            "categories": sum(known.width for known in self._categories.values()),
            **{WORDS + name: len(words.vocabulary_) for name, words in self.words.items()},
        }

    def _assembled(self) -> ColumnTransformer:
        """One is fitted to two made-up rows, and then given what was learned from the real ones."""
        texts = [*self._categories, *self.words]
        number_names = pd.Index(self.names).drop(texts).tolist()
        numbers = np.zeros((2, len(number_names)))
        numbers[0, self.flagged] = np.nan
        rows = [pd.DataFrame(numbers, columns=number_names), pd.DataFrame("a", range(2), texts)]
        imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        transformer = ColumnTransformer(
            [
                ("numbers", make_pipeline(imputer, self.scaler), number_names),
                ("categories", _new_one_hot(), list(self._categories)),
                *((WORDS + name, clone(words), name) for name, words in self.words.items()),
            ],
            sparse_threshold=0,
        ).fit(pd.concat(rows, axis="columns")[self.names])

        imputer, _ = transformer.named_transformers_["numbers"]
        if len(self.medians):
            imputer.statistics_ = self.medians
        fitted = [make_pipeline(imputer, self.scaler), self.one_hot, *self.words.values()]
        start = 0
        for place, (name, width) in enumerate(self._widths().items()):
            _, _, columns = transformer.transformers_[place]
            transformer.transformers_[place] = (name, fitted[place], columns)
            if width:
                transformer.output_indices_[name] = slice(start, start + width)
            start += width
        return transformer


@dataclass(frozen=True)
class _Categories:
    """Which of a column's ``width`` outputs each category sets. Any ``other`` sets none if -1."""

    places: dict[str, int]
    other: int
    width: int

    @classmethod
    def of(cls, met: NDArray[Any], infrequent: NDArray[Any] | None) -> Self:
        rare = set(() if infrequent is None else infrequent)
        frequent = [text for text in met if text not in rare]
        places = {text: place for place, text in enumerate(frequent)}
        if not rare:
            return cls(places, -1, len(frequent))
        return cls(places | dict.fromkeys(rare, len(frequent)), len(frequent), len(frequent) + 1)


def _new_one_hot() -> OneHotEncoder:
    return OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=MAX_CATEGORIES, sparse_output=False
    )


def _telling_rows(categories: dict[str, NDArray[Any]]) -> pd.DataFrame:
    """How often each category occurs counts only where a column has too many to keep."""
    distinct = {name: pd.unique(cells) for name, cells in categories.items()}
    most = max(map(len, distinct.values()))
    if most < MAX_CATEGORIES:
        categories = {name: np.resize(values, most) for name, values in distinct.items()}
    return pd.DataFrame(categories, dtype=object)


def _medians(numbers: Floats) -> Floats:
    """Of each column's values, and 0 for a column with none."""
    ordered = np.sort(numbers, axis=0)  # gaps come last
    counts = np.count_nonzero(~np.isnan(numbers), axis=0)
    middle = np.take_along_axis(ordered, np.stack([(counts - 1) // 2, counts // 2]), axis=0)
    return np.where(counts > 0, middle.mean(axis=0), 0.0)


def _filled(numbers: Floats, medians: Floats, flagged: Ints) -> Floats:
    gaps = np.isnan(numbers)
    return np.hstack([np.where(gaps, medians, numbers), gaps[:, flagged]])


def _is_prose(texts: NDArray[Any]) -> bool:
    """Too many values for categories, and most of them have several words."""
    values = pd.Series(pd.unique(texts), dtype=object)
    if len(values) <= MAX_CATEGORIES:
        return False
    return bool(values.str.contains(SEVERAL_WORDS).mean() > 0.5)
