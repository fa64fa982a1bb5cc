"""Turns the rows that a user has into the rows that a model takes, and chooses their columns."""

import math
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import pandas as pd

from flower_cl.data.codes import codes_lost_as_numbers
from flower_cl.data.encoding import Encoder
from flower_cl.data.kinds import as_rows
from flower_cl.data.media.lazy import Inputs
from flower_cl.data.media.reading import Media, kind_to_prepare
from flower_cl.data.rows import Rows
from flower_cl.data.sparse import Sparse, stored_as
from flower_cl.data.tables.reader import (
    NO_VALUE,
    Column,
    Schema,
    check_spelling_kept,
    finder,
    locate,
)
from flower_cl.data.tables.schema import dump_schema, restore_schema, settle, settle_zone
from flower_cl.errors import SetupError, listing
from flower_cl.migrations.labels import with_markers_of_0_1_0
from flower_cl.storage.estimators import dump_estimator, restore_estimator
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

SAMPLE_ROWS = 50_000


Choice: TypeAlias = Sequence[Hashable] | None
"""A choice of columns: names in a table, positions in an array, or None for all of them."""


def sample_of(pool: Rows) -> Rows:
    """Take evenly spaced rows of the pool, as many as fitting the preprocessing needs."""
    stride = math.ceil(len(pool) / SAMPLE_ROWS)
    return pool.take(slice(None, None, stride))


def for_a_pretrained_model(rows: Rows) -> Rows:
    """Give a pretrained model a file's codes as numbers, and its times in UTC.

    Nothing shows how it read them in training, and a resumed run needs it to predict as it did.
    """
    schema = rows.schema
    if schema is None:
        return rows
    plain = dict(schema)
    for name, column in schema.items():
        if column.numbered:
            plain[name] = Column("number", missing=column.missing and column.missing | NO_VALUE)
        elif column.kind == "date" and column.missing is not None:
            plain[name] = replace(column, zone=None, by_clock=False)
    return rows if plain == schema else rows.conformed(plain, "The pool")


@dataclass(frozen=True)
class Features:
    """One model's preprocessing, which treats each row alone by rules fixed in ``learn``.

    Arrays pass as they are. A table's columns are matched by name and, with an ``encoder``,
    filled in, scaled and encoded. A model that sees only some of the pool's ``width`` columns
    finds them by name or, in an array, at ``positions``. Texts and images are read by ``media``.
    """

    schema: Schema | None
    shape: tuple[int, ...]
    width: int | None = None
    positions: list[int] | None = None
    encoder: Encoder | None = None
    media: Media | None = None
    sparse: bool = False  # whether its pool is sparse

    @classmethod
    def of(cls, pool: Rows, columns: Choice = None) -> Self:
        """Make features that only select some of the pool's columns, with nothing learned."""
        first = pool.take(slice(1))
        sparse = isinstance(pool, Sparse)
        if columns is None:
            return cls(first.schema, first.shape, media=Media.of(pool), sparse=sparse)
        positions = pool.locate(columns, "The pool")
        mine = first.pick(positions)
        return cls(mine.schema, mine.shape, pool.shape[0], positions, sparse=sparse)

    @classmethod
    def learn(
        cls,
        pool: Rows,
        own: Any = None,
        columns: Choice = None,
        *,
        encode: bool = False,
        scale: bool = True,
    ) -> Self:
        """Fix the rules, from a sample of the pool and the party's ``own`` rows."""
        features = cls.of(pool, columns)
        if encode and features.holds_media(pool):
            return features.prepared(pool, own)
        if features.schema is None:
            return features
        seen = [features.match(sample_of(pool), "The pool")]
        if own is not None:
            seen.append(features.match(own, "train"))
        schema = _settled(features.schema, seen, prepared=encode)
        if not encode:
            return replace(features, schema=schema)
        encoder = Encoder.fit([rows.conformed(schema, "The pool") for rows in seen], scale=scale)
        return replace(features, schema=schema, encoder=encoder)

    def holds_media(self, pool: Rows) -> bool:
        """Whether what the model sees of the pool is texts, images or the names of image files."""
        if self.shape not in {(), (1,)}:
            return False
        return kind_to_prepare(self._seen(pool)) is not None

    def reading(self, media: Media | None) -> Self:
        """Copy these features, to read the same columns as texts or images."""
        return replace(self, media=media)

    def prepared(self, pool: Rows, own: Any = None, **pixels: Any) -> Self:
        """Add rules that make numbers of texts or images, for a pool that ``holds_media``."""
        if own is not None:
            own = self._seen(as_rows(own, "train"))
        return self.reading(Media.prepared(self._seen(pool), own, **pixels))

    @property
    def size(self) -> int:
        """How many numbers the model gets for each row."""
        if self.media is not None:
            return math.prod(self.media.shape)
        if self.encoder is None:
            return math.prod(self.shape)
        return self.encoder.size

    @cached_property
    def codes_by_column(self) -> dict[Hashable, dict[float, str]]:
        """The encoder's categories such as 007, by column and by the number that pandas reads."""
        if self.encoder is None or self.schema is None:
            return {}
        names = list(self.schema)
        known = self.encoder.known_categories().items()
        return {names[at]: codes for at, met in known if (codes := codes_lost_as_numbers(met))}

    def __call__(self, rows: Any) -> Inputs:
        """Match and encode any rows."""
        return self.encode(self.match(rows))

    def match(self, given: Any, source: str = "The input") -> Rows:
        """Give the rows this model's columns, in its order, with its types and missing values."""
        rows = as_rows(given, source)
        if self.media is not None:
            return self.media.match(self._seen(rows, source), source)
        if self.schema is None or not rows.names:
            rows = self._by_position(rows, source)
        if self.codes_by_column and rows.schema is not None:
            check_spelling_kept(pd.DataFrame(rows.plain), self.codes_by_column, source)
        return rows.conformed(self.schema, source)

    def encode(self, matched: Rows) -> Inputs:
        """Make the model's input from rows that came from ``match``. Lazy rows stay unread."""
        if self.media is not None:
            return self.media.encode(matched)
        if self.encoder is None:
            inputs: Inputs = matched.as_given
            return inputs
        return self.encoder(matched)

    def dump(self) -> Files:
        """Save the rules as files."""
        about: dict[str, Any] = {"columns": None}
        if self.schema is not None:
            about = dump_schema(self.schema)
        about |= {"shape": self.shape, "width": self.width, "positions": self.positions}
        if self.sparse:
            about["sparse"] = True
        files = {"features.json": to_json(about)}
        if self.encoder is not None:
            files |= nest("encoder", dump_estimator(self.encoder.transformer))
        if self.media is not None:
            files |= self.media.dump()
        return files

    @classmethod
    def restore(cls, files: Files, *, from_scenario: bool = False) -> Self:
        """Open a dump. ``from_scenario`` says that a scenario or a site named the model."""
        saved = from_json(files["features.json"])
        transformer = restore_estimator(unnest("encoder", files))
        encoder = None if transformer is None else Encoder(transformer)
        schema = None
        if saved["columns"] is not None:
            schema = restore_schema(saved)
            if "marks" not in saved:
                known = {} if encoder is None else encoder.known_categories()
                schema = with_markers_of_0_1_0(schema, known, from_files=from_scenario)
        features = cls(schema, tuple(saved["shape"]), saved["width"], saved["positions"], encoder)
        return replace(features, media=Media.restore(files), sparse=saved.get("sparse", False))

    def _seen(self, rows: Rows, source: str = "The pool") -> Rows:
        """Pick a table's column, for a model that reads only one. Other rows stay as they are."""
        if self.schema is None or len(rows.names) < 2:
            return rows
        return rows.pick(rows.locate(list(self.schema), source))

    def _by_position(self, rows: Rows, source: str) -> Rows:
        """Match rows without names, which have all the pool's columns or only this model's."""
        if self.positions and rows.shape[:1] == (self.width,):
            rows = rows.pick(self.positions)
        if rows.shape != self.shape:
            raise SetupError(
                f"{source} has rows of shape {rows.shape}, and the pool's are {self.shape}."
            )
        if self.schema is None:
            return stored_as(rows, source, sparsely=self.sparse)
        return rows.named(list(self.schema))


def _settled(schema: Schema, seen: list[Rows], *, prepared: bool) -> Schema:
    frames = [pd.DataFrame(rows.plain) for rows in seen]
    settled = dict(schema)
    for name, column in schema.items():
        if column.kind == "text":
            settled[name] = settle(column, [frame[name] for frame in frames], prepared=prepared)
        elif column.kind == "date" and prepared:
            settled[name] = settle_zone(column, [frame[name] for frame in frames])
    return settled


def columns_to_learn(party: str, chosen: Choice, pool: Rows, own: Rows) -> Choice:
    """Choose columns in prediction sharing: the party's choice, or else those of its own rows."""
    if chosen is not None or not (pool.names and own.names):
        return chosen
    used = set(pool.locate(own.names, "The pool"))
    unused = [name for position, name in enumerate(pool.names) if position not in used]
    if unused:
        warnings.warn(f"{party}'s rows lack {listing(unused)}: unused.", stacklevel=2)
    return own.names


def columns_then_and_now(chosen: Choice, pool: Rows, old: Rows) -> Choice:
    """Choose columns for a base model, whose old rows may have only some of the party's."""
    if not (pool.names and old.names):
        return chosen
    now = pool.names
    if chosen is not None:
        now = [now[position] for position in pool.locate(chosen, "The pool")]
    find_then = finder(old.names)
    shared = [name for name in now if find_then(name) is not None]
    if not shared:
        raise SetupError("Its train rows have none of the columns that it has in the pool.")
    return shared


def columns_as_fitted(chosen: Choice, pool: Rows, fitted_on: Choice) -> Choice:
    """Choose columns for a pretrained model: those that it names, if the party has them."""
    if fitted_on is None or pool.schema is None:
        return chosen
    allowed = narrowed(pool.schema, chosen, "The pool")
    locate(allowed, fitted_on, "The party's data")
    return list(fitted_on)


def narrowed(schema: Schema, chosen: Choice, source: object) -> Schema:
    """Keep the part of a schema that a party chose, in the order of its choice."""
    if chosen is None:
        return schema
    names = list(schema)
    kept = [names[position] for position in locate(names, chosen, source)]
    return {name: schema[name] for name in kept}
