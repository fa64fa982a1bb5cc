"""Gives one model its texts or images, either as they are or prepared as numbers."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from operator import methodcaller
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from flower_cl.core.seeds import repeatable
from flower_cl.data.encoding import word_weights
from flower_cl.data.media.images import is_image_name, listed_images
from flower_cl.data.media.lazy import Lazy, as_lazy
from flower_cl.data.media.pixels import Pixels, shape_of
from flower_cl.data.media.sources import ItemKind, is_missing, kind_of_items
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError, listing
from flower_cl.storage.estimators import dump_estimator, restore_estimator
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

MOST_WORDS = 1000
SAMPLED_TEXTS = 1000
SAMPLED_IMAGES = 32
ESTIMATOR_SIDE = 32
NET_SIDE = 224


@dataclass(frozen=True)
class Media:
    """The rules for rows of one ``kind``. Prepared texts use ``words``, images ``pixels``."""

    kind: ItemKind
    words: Any = None
    pixels: Pixels | None = None

    @classmethod
    def of(cls, pool: Rows) -> Self | None:
        """Make the rules for a model that reads such rows itself. Arrays and tables need none."""
        if isinstance(pool, Lazy) and pool.kind != "numbers":
            return cls(pool.kind)
        return None

    @classmethod
    def prepared(
        cls, pool: Rows, own: Any = None, *, side: int = ESTIMATOR_SIDE, channels: int | None = None
    ) -> Self | None:
        """Fit the rules for a model that takes numbers, with images no longer than ``side``.

        Rows that are numbers already need none.
        """
        kind = kind_to_prepare(pool)
        if kind is None:
            return None
        if kind == "records":
            raise SetupError(_cannot_be_prepared(pool))
        raw = cls(kind)
        seen = [raw.match(pool, "The pool")]
        if own is not None:
            seen.append(raw.match(own, "train"))
        with repeatable(0):
            if kind == "texts":
                return cls(kind, words=_weigh_words(seen))
            pixels = _typical_pixels(seen, side)
        return cls(kind, pixels=replace(pixels, channels=channels or pixels.channels))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row, as the model gets it."""
        if self.pixels is not None:
            return self.pixels.shape
        if self.words is not None:
            return (len(self.words[0].vocabulary_),)
        return ()

    def match(self, rows: Rows, source: str) -> Lazy:
        """Convert rows to this kind. One column of texts will do, or of the images' file names."""
        if len(rows) == 0:
            return as_lazy(rows, self.kind)
        if self.kind == "images" and _names_images(rows):
            return listed_images(np.ravel(rows.plain), Path(), rows.ids, source)
        found = _kind_in_one_column(rows)
        if found == self.kind or self.kind == "records":
            return as_lazy(rows, self.kind)
        what = found or f"rows of shape {rows.shape}"
        if rows.names:
            what = f"the columns {listing(rows.names)}"
        raise SetupError(f"{source} holds {what}, and the pool holds {self.kind}.")

    def encode(self, matched: Rows) -> Lazy:
        """Make the model's input from rows that came from ``match``, without reading them yet."""
        rows = as_lazy(matched, self.kind)
        if self.pixels is not None:
            return rows.encoded(self.pixels)
        if self.words is not None:
            return rows.encoded(partial(_weighed, self.words))
        return rows

    def dump(self) -> Files:
        """Save the rules as files."""
        about: dict[str, Any] = {"kind": self.kind}
        if self.pixels is not None:
            about["pixels"] = asdict(self.pixels)
        files = {"media.json": to_json(about)}
        if self.words is not None:
            files |= nest("words", dump_estimator(self.words))
        return files

    @classmethod
    def restore(cls, files: Files) -> Self | None:
        """Open a dump, if these files have one."""
        if "media.json" not in files:
            return None
        about = from_json(files["media.json"])
        pixels = Pixels(**about["pixels"]) if "pixels" in about else None
        return cls(about["kind"], restore_estimator(unnest("words", files)), pixels)


def kind_to_prepare(pool: Rows) -> ItemKind | None:
    """Find the kind of rows to prepare: none for numbers, or for a table that names no images."""
    if _names_images(pool):
        return "images"
    if isinstance(pool, Lazy):
        return None if pool.kind == "numbers" else pool.kind
    kind = _kind_in_one_column(pool)
    if pool.shape == () and kind in {"texts", "images"}:
        return kind
    return None


def _kind_in_one_column(rows: Rows) -> ItemKind | None:
    if isinstance(rows, Lazy):
        return rows.kind
    if rows.shape not in {(), (1,)}:
        return None
    return kind_of_items(_some(rows).tolist())


def _names_images(rows: Rows) -> bool:
    if rows.shape not in {(), (1,)} or (isinstance(rows, Lazy) and rows.kind != "texts"):
        return False
    first = np.ravel(rows.take(slice(1)).plain)[0]
    return is_image_name(first) and all(map(is_image_name, _some(rows)))


def _some(rows: Rows) -> Any:
    return np.ravel(_spread(rows, SAMPLED_IMAGES).plain)


def _spread(rows: Rows, most: int) -> Rows:
    count = min(most, len(rows))
    return rows.take(np.linspace(0, len(rows) - 1, count).astype(np.intp))


def _weigh_words(seen: list[Lazy]) -> Any:
    """Fit a vectorizer from the libraries' own parts, so that an export can hold it."""
    samples = (_spread(rows, SAMPLED_TEXTS).plain for rows in seen)
    texts: list[Any] = list(chain.from_iterable(samples))
    weights = word_weights(texts, MOST_WORDS, sublinear_tf=True, dtype=np.float32)
    try:
        return make_pipeline(weights, FunctionTransformer(methodcaller("toarray"))).fit(texts)
    except ValueError as error:
        raise SetupError(f"The pool's texts can't be weighed by word: {error}.") from error


def _weighed(words: Any, texts: list[Any]) -> Any:
    return words.transform(["" if is_missing(text) else text for text in texts])


def _typical_pixels(seen: list[Lazy], side: int) -> Pixels:
    one_by_one = chain.from_iterable(_spread(rows, SAMPLED_IMAGES).batches(1) for rows in seen)
    return Pixels.typical([shape_of(row.plain[0]) for row in one_by_one], side)


def _cannot_be_prepared(pool: Rows) -> str:
    first = pool.take(slice(1)).plain[0]
    what = f"the fields {listing(first)}" if isinstance(first, dict) else "rows of several sizes"
    return (
        f"The pool holds {what}, which can't be prepared as numbers. Keep one column, or give a "
        "model that reads them itself: a Pipeline, or TorchLearner(module, inputs=...)."
    )
