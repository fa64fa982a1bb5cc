"""Filling in, scaling and encoding a table, for models that take only numbers."""

from typing import Any

import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from flower_cl.data.rows import Rows
from flower_cl.data.tables.plain import plain_values
from flower_cl.data.tables.schema import Cells

MAX_CATEGORIES = 64
MAX_WORDS = 256


def encoder_input(table: Rows) -> pd.DataFrame:
    """A table as plain values. Columns are named by position, which is the same in every file."""
    assert table.schema is not None
    frame = pd.DataFrame(table.plain)
    columns = {}
    for position, (name, column) in enumerate(table.schema.items()):
        for suffix, values in plain_values(frame[name], column.kind).items():
            columns[f"{position}{suffix}"] = pd.Series(values, dtype=values.dtype)
    return pd.DataFrame(columns)


def fit_encoder(seen: pd.DataFrame, *, scale: bool = True) -> ColumnTransformer:
    """Numbers are filled in and scaled, categories one-hot, and sentences weighed by word."""
    texts = [name for name in seen.columns if seen[name].dtype == object]
    prose = [name for name in texts if _is_prose(seen[name])]
    numbers = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True),
        StandardScaler(with_mean=scale, with_std=scale),
    )
    categories = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=MAX_CATEGORIES, sparse_output=False
    )
    words = TfidfVectorizer(max_features=MAX_WORDS, token_pattern=r"\w+")
    encoder = ColumnTransformer(
        [
            ("numbers", numbers, [name for name in seen.columns if name not in texts]),
            ("categories", categories, [name for name in texts if name not in prose]),
            *((f"words {name}", words, name) for name in prose),
        ],
        sparse_threshold=0,
    )
    return encoder.fit(seen)


def known_categories(encoder: ColumnTransformer) -> dict[int, set[Any]]:
    """By the column's position, the categories that a fitted encoder has met."""
    one_hot = encoder.named_transformers_["categories"]
    if not hasattr(one_hot, "categories_"):  # it had no column to fit
        return {}
    pairs = zip(one_hot.feature_names_in_, one_hot.categories_, strict=True)
    return {int(name): set(categories) for name, categories in pairs}


def _is_prose(texts: Cells) -> bool:
    """Too many values for categories, and most of them have several words."""
    values = texts.drop_duplicates()
    if len(values) <= MAX_CATEGORIES:
        return False
    return bool(values.str.contains(r"\w\W* \W*\w").mean() > 0.5)
