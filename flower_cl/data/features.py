"""Turning the rows that a user has into the rows that a model takes."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from flower_cl.base.arrays import Rows, take
from flower_cl.data.tables.columns import (
    Column,
    Schema,
    as_text,
    conform,
    name_key,
    schema_of,
    select,
)
from flower_cl.errors import SetupError
from flower_cl.storage.estimators import dump_estimator, restore_estimator
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

MAX_CATEGORIES = 64
MAX_WORDS = 256
SAMPLE_ROWS = 50_000


def as_rows(rows: Any, source: str) -> Rows:
    """Anything shaped like rows, as an array or a DataFrame."""
    if isinstance(rows, pd.DataFrame):
        return rows
    if sparse.issparse(rows):
        raise SetupError(f"{source} is a sparse matrix. Pass it as an array, with .toarray().")
    array = np.asarray(rows)
    if array.ndim == 0:
        raise SetupError(f"{source} must be an array or a DataFrame, not {rows!r:.60}.")
    if array.ndim == 2 and array.dtype.kind in "OU":
        return pd.DataFrame(np.asarray(rows, dtype=object)).infer_objects()
    return array


def fingerprint(rows: Rows) -> str:
    """A hash that is equal for equal rows, however their columns are ordered or stored."""
    digest = hashlib.sha256(str(len(rows)).encode())
    if isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf":
        digest.update(np.ascontiguousarray(rows, np.float32).data)
        return digest.hexdigest()
    table = pd.DataFrame(rows)
    schema = schema_of(table)
    for name in sorted(schema, key=lambda name: (name_key(name), str(name))):
        plain = _plain(table[name], schema[name])
        for values in plain.values():
            values = values if values.dtype == object else values.astype(np.float32)
            digest.update(pd.util.hash_array(values).tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Features:
    """One model's inputs. Each row is treated alone, by rules that are fixed in ``learn``.

    Arrays pass as they are. A table's columns are matched by name and, with an ``encoder``,
    filled in, scaled and encoded. A model that sees only some of the pool's ``width`` columns
    finds them by name or, in an array, at ``positions``.
    """

    schema: Schema | None
    shape: tuple[int, ...]
    width: int | None = None
    positions: list[int] | None = None
    encoder: ColumnTransformer | None = None

    @classmethod
    def learn(
        cls,
        pool: Rows,
        own: Rows | None = None,
        columns: Sequence[Hashable] | None = None,
        *,
        encode: bool = False,
    ) -> Self:
        positions = None if columns is None else _positions(pool, columns)
        sample = take(
            pool, slice(None, None, -(-len(pool) // SAMPLE_ROWS) if encode else len(pool))
        )
        mine = sample if positions is None else _at(sample, positions)
        schema = schema_of(mine) if isinstance(mine, pd.DataFrame) else None
        plain = cls(schema, mine.shape[1:], pool.shape[1] if positions else None, positions)
        if schema is None or not encode:
            return plain
        parts = [plain._plain(plain.match(rows)) for rows in (sample, own) if rows is not None]
        seen = pd.concat(parts, ignore_index=True)
        return replace(plain, encoder=_encoder(seen).fit(seen))

    def __call__(self, rows: Any) -> Rows:
        return self.encode(self.match(rows))

    def match(self, rows: Any, source: str = "The input") -> Rows:
        """The rows with this model's columns, in their order and of their types."""
        rows = as_rows(rows, source)
        if self.schema is None or not has_names(rows):
            if self.positions and rows.shape[1:2] == (self.width,):
                rows = _at(rows, self.positions)
            if rows.shape[1:] != self.shape:
                raise SetupError(
                    f"{source} has rows of shape {rows.shape[1:]}, and the pool's are {self.shape}."
                )
            if self.schema is None:
                return np.asarray(rows)
            rows = pd.DataFrame(rows).set_axis(list(self.schema), axis="columns")
        return conform(pd.DataFrame(rows), self.schema, source)

    def encode(self, matched: Rows) -> Rows:
        if self.encoder is None:
            return matched
        encoded: NDArray[Any] = self.encoder.transform(self._plain(matched))
        return encoded.astype(np.float32)

    def dump(self) -> Files:
        columns = self.schema and [
            {"name": name if isinstance(name, int) else str(name), **asdict(column)}
            for name, column in self.schema.items()
        ]
        layout = {"shape": self.shape, "width": self.width, "positions": self.positions}
        files = {"features.json": to_json({"columns": columns, **layout})}
        return files | (nest("encoder", dump_estimator(self.encoder)) if self.encoder else {})

    @classmethod
    def restore(cls, files: Files) -> Self:
        saved = from_json(files["features.json"])
        schema = saved["columns"] and {c.pop("name"): Column(**c) for c in saved["columns"]}
        encoder = restore_estimator(unnest("encoder", files))
        return cls(schema, tuple(saved["shape"]), saved["width"], saved["positions"], encoder)

    def _plain(self, matched: Rows) -> pd.DataFrame:
        return pd.DataFrame(
            {
                f"{position}{part}": pd.Series(values, dtype=values.dtype)
                for position, (name, column) in enumerate((self.schema or {}).items())
                for part, values in _plain(pd.DataFrame(matched)[name], column).items()
            }
        )


def has_names(rows: Rows) -> bool:
    return isinstance(rows, pd.DataFrame) and not isinstance(rows.columns, pd.RangeIndex)


def _positions(pool: Rows, columns: Sequence[Hashable]) -> list[int]:
    if isinstance(pool, pd.DataFrame):
        places = pd.DataFrame([range(pool.shape[1])], columns=pool.columns)
        return [int(place) for place in select(places, columns, "The pool").iloc[0]]
    if pool.ndim < 2 or not all(column in range(pool.shape[1]) for column in columns):
        raise SetupError(f"The pool is an array of shape {pool.shape}, with no columns {columns}.")
    return [int(place) for place in np.array(columns)]


def _at(rows: Rows, positions: list[int]) -> Rows:
    return rows.iloc[:, positions] if isinstance(rows, pd.DataFrame) else rows[:, positions]


def _plain(cells: "pd.Series[Any]", column: Column) -> dict[str, NDArray[Any]]:
    """A column as floats or as lower-case text, by suffix: a date becomes several."""
    if column.kind == "number":
        numbers = cells.to_numpy(float, na_value=np.nan)
        return {"": np.where(np.isfinite(numbers), numbers, np.nan)}
    if column.kind == "text":
        codes, values = pd.factorize(cells)
        texts = (normalize("NFKC", as_text(x)).casefold().removesuffix(".") for x in values)
        return {"": np.array([*texts, ""], object)[codes]}
    when = pd.to_datetime(cells, utc=True)
    days = (when - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    parts: dict[str, Any] = {
        "day": days,
        "month": when.dt.month,
        "weekday": when.dt.day_of_week,
        "hour": when.dt.hour,
    }
    return {f" {name}": part.to_numpy(float, na_value=np.nan) for name, part in parts.items()}


def _encoder(seen: pd.DataFrame) -> ColumnTransformer:
    texts = [name for name in seen.columns if seen[name].dtype == object]
    prose = [name for name in texts if _is_prose(seen[name])]
    numbers = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True),
        StandardScaler(),
    )
    categories = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=MAX_CATEGORIES, sparse_output=False
    )
    words = TfidfVectorizer(max_features=MAX_WORDS, token_pattern=r"\w+")
    return ColumnTransformer(
        [
            ("numbers", numbers, [name for name in seen.columns if name not in texts]),
            ("categories", categories, [name for name in texts if name not in prose]),
            *((f"words {name}", words, name) for name in prose),
        ],
        sparse_threshold=0,
    )


def _is_prose(texts: "pd.Series[Any]") -> bool:
    values = texts.drop_duplicates()
    return len(values) > MAX_CATEGORIES and bool(values.str.contains(r"\w\W* \W*\w").mean() > 0.5)
