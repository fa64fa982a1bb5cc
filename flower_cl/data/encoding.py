"""Turns tables and texts into vectors, for models that take only numbers."""

import hashlib
import pickle
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from flower_cl.core.arrays import Floats
from flower_cl.data.rows import Rows
from flower_cl.data.tables.plain import plain_table
from flower_cl.data.tables.reader import Cells

MAX_CATEGORIES = 64
MAX_WORDS = 256
KEPT_ENCODERS = 16
WORDS = "words "
"""How the names of the transformer's parts for sentences begin."""
QUICKLY = {"assume_finite": True, "skip_parameter_validation": True, "transform_output": "default"}
"""scikit-learn's settings for an input that we made ourselves, whatever the user has set."""
_latest: dict[bytes, "Encoder"] = {}
"""The encoders that were used last, by the hash of the table that each was fitted to."""


@dataclass(frozen=True, repr=False)
class Encoder:
    """Imputes and scales a table's numbers, one-hot encodes categories, and weighs sentences.

    The ``transformer`` takes what ``plain_table`` gives. It holds only scikit-learn's own classes,
    and is saved and exported as it is.
    """

    transformer: ColumnTransformer

    @classmethod
    def fit(cls, seen: Sequence[Rows], *, scale: bool = True) -> "Encoder":
        """Fit an encoder to tables that have the same columns.

        A run builds many models on the same rows, so the latest encoders are kept for them.
        """
        table = pd.concat(map(_plain, seen), ignore_index=True)
        key = hashlib.sha256(pickle.dumps((table, scale))).digest()
        fitted = _latest.pop(key, None) or cls._fitted(table, scale=scale)
        _latest[key] = fitted
        for stale in list(_latest)[:-KEPT_ENCODERS]:
            _latest.pop(stale, None)
        return fitted

    @classmethod
    def _fitted(cls, table: pd.DataFrame, *, scale: bool) -> Self:
        are_texts = (table.dtypes == np.dtype(object)).to_numpy()
        texts = table.columns[are_texts].tolist()
        words = {
            name: word_weights(table[name].tolist(), MAX_WORDS)
            for name in texts
            if is_prose(table[name])
        }
        numbers = make_pipeline(
            SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True),
            StandardScaler(with_mean=scale, with_std=scale),
        )
        one_hot = OneHotEncoder(
            handle_unknown="infrequent_if_exist", max_categories=MAX_CATEGORIES, sparse_output=False
        )
        parts = [
            ("numbers", numbers, table.columns[~are_texts].tolist()),
            ("categories", one_hot, [name for name in texts if name not in words]),
            *((WORDS + name, weights, name) for name, weights in words.items()),
        ]
        with config_context(**QUICKLY):
            return cls(ColumnTransformer(parts, sparse_threshold=0).fit(table))

    def __call__(self, matched: Rows) -> Floats:
        """Make a vector of each row of a table that was matched to the model's columns.

        It applies what the transformer has learned with NumPy. A run encodes hundreds of small
        tables, and the checks in ``transform`` would double its time.
        """
        if not len(matched):
            return np.empty((0, self.size), np.float32)
        table = _plain(matched)
        parts = [] if self.numbers is None else [self._scaled(table)]
        if self._places:
            parts.append(self._one_hot(table))
        for name, words in self.words.items():
            parts.append(words.transform(table[name.removeprefix(WORDS)]).toarray())
        return np.concatenate(parts, axis=1, dtype=np.float32)

    @property
    def size(self) -> int:
        """The length of a row's vector."""
        return int(max(part.stop for part in self.transformer.output_indices_.values()))

    @property
    def numbers(self) -> Pipeline | None:
        """The fitted imputer and scaler, or None if the table has only text."""
        _, fitted, columns = self.transformer.transformers_[0]
        return fitted if columns else None

    @property
    def words(self) -> dict[str, TfidfVectorizer]:
        """The fitted vectorizer of each column of sentences."""
        parts = self.transformer.named_transformers_
        return {name: part for name, part in parts.items() if name.startswith(WORDS)}

    def known_categories(self) -> dict[int, set[str]]:
        """List the categories that it was fitted to, by their column's position."""
        _, one_hot, columns = self.transformer.transformers_[1]
        return {int(name): set(one_hot.categories_[place]) for place, name in enumerate(columns)}

    def _scaled(self, table: pd.DataFrame) -> Floats:
        _, (imputer, scaler), columns = self.transformer.transformers_[0]
        first = table.iloc[:, : len(columns)]  # far quicker than selecting them by name
        values = (first if first.columns.tolist() == columns else table[columns]).to_numpy(float)
        missing = np.isnan(values)
        filled = np.where(missing, imputer.statistics_, values)
        values = np.hstack([filled, missing[:, imputer.indicator_.features_]])
        return np.asarray((values - scaler.mean_) / scaler.scale_ if scaler.with_mean else values)

    def _one_hot(self, table: pd.DataFrame) -> Floats:
        columns = self.transformer.output_indices_["categories"]
        ones = np.zeros((len(table), columns.stop - columns.start + 1))
        for name, (places, other) in self._places.items():
            ones[np.arange(len(table)), [places.get(text, other) for text in table[name]]] = 1
        return ones[:, :-1]

    @cached_property
    def _places(self) -> dict[str, tuple[dict[str, int], int]]:
        """For each column, the output that each frequent category sets, and that any other does.

        That is -1, a spare output, for a column that has no infrequent categories.
        """
        _, one_hot, columns = self.transformer.transformers_[1]
        by_column = {}
        start = 0
        for column, name in enumerate(columns):
            infrequent = one_hot.infrequent_categories_[column]
            rare = set(() if infrequent is None else infrequent)
            frequent = [text for text in one_hot.categories_[column] if text not in rare]
            places = {text: place for place, text in enumerate(frequent, start)}
            start += len(frequent)
            by_column[name] = places, start if rare else -1
            start += bool(rare)
        return by_column


def _plain(table: Rows) -> pd.DataFrame:
    assert table.schema is not None
    return plain_table(pd.DataFrame(table.plain), table.schema)


def is_prose(texts: Cells) -> bool:
    """Whether a column has too many values for categories, and most have several words."""
    values = pd.Series(texts.unique(), dtype=object)
    if len(values) <= MAX_CATEGORIES:
        return False
    return bool(values.str.contains(SEVERAL_WORDS).mean() > 0.5)


# Words, in any script

WORD = r"\w+"
UNSPACED = (
    "\u0e00-\u0eff"  # Thai and Lao
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar and Khmer
    "\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df"  # Tai, Balinese and Javanese
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\uff66-\uff9f"  # kana and Bopomofo
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Chinese characters
    "\ua000-\ua48f\uac00-\ud7a3"  # Yi, and Korean, which joins particles to its words
)
"""The letters of scripts in which spaces don't set words apart."""
SEVERAL_WORDS = rf"\w\W* \W*\w|(?:(?=\w)[{UNSPACED}]\W*){{3}}"
PAIRS_FROM = 0.05
"""The share of all words that must be such letters, for pairs to be worth their columns."""
COLUMNS_PER_WORD = 4
"""In a script without spaces, a word needs a column for each letter and each pair of letters."""


def word_weights(texts: Sequence[str], most: int, **settings: Any) -> TfidfVectorizer:
    """Make an unfitted vectorizer for the ``most`` commonest words of texts like these.

    It is scikit-learn's own, set up by a pattern alone, so that an export can hold it.

    A word includes its combining marks. In a script without spaces each letter counts as a word,
    and so does each pair of neighbours.

    >>> word_weights(["很好吃"], 9).build_analyzer()("很好吃")
    ['很', '好', '吃', '很 好', '好 吃']
    >>> word_weights(["खाना अच्छा"], 9).build_analyzer()("खाना अच्छा")
    ['खाना', 'अच्छा']
    """
    pattern = WORD
    whole = " ".join(texts).lower()
    if not whole.isascii() and re.search(rf"\w[{_combining_marks()}]|(?=\w)[{UNSPACED}]", whole):
        letter = rf"(?=\w)[{UNSPACED}][{_combining_marks()}]*"
        pattern = rf"{letter}|(?:[^\W{UNSPACED}][{_combining_marks()}]*)+"
        if re.subn(letter, "", whole)[1] >= PAIRS_FROM * re.subn(pattern, "", whole)[1]:
            most *= COLUMNS_PER_WORD
            settings |= {"ngram_range": (1, 2)}
    return TfidfVectorizer(max_features=most, token_pattern=pattern, **settings)


@cache
def _combining_marks() -> str:
    """List vowel signs, tones and accents as ranges, since Python's ``\\w`` leaves them out."""
    ranges = []
    for is_mark, run in groupby(map(chr, range(0x20000)), _is_combining):
        if is_mark:
            marks = list(run)
            ranges.append(f"{marks[0]}-{marks[-1]}")
    return "".join(ranges)


def _is_combining(character: str) -> bool:
    is_for_emoji = "\ufe00" <= character <= "\ufe0f"
    return unicodedata.category(character) in {"Mn", "Mc"} and not is_for_emoji
