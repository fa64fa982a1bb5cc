"""Compares rows with a pool, so that a message can say how they differ.

A party's own rows may be any slice of the pool, such as one age band or one class, so a shifted
distribution is not reported. Values that the pool doesn't have at all are, and so is a column on
another scale. Two parties' pools are compared by the fingerprints at the end of this module.
"""

import difflib
import hashlib
import json
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats
from flower_cl.core.seeds import stream
from flower_cl.data.features import Choice, Features, columns_then_and_now
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.rows import Rows, Table
from flower_cl.data.sparse import Sparse
from flower_cl.data.tables.plain import plain_values
from flower_cl.data.tables.reader import Cells, name_key
from flower_cl.errors import SetupError, listing

SAMPLED_CELLS = 500_000
SAMPLED_ROWS = (200, 5000)
FEWEST_VALUES = 10
MARGIN = 0.1
"""How far beyond the pool's range a party's values may lie, as a share of that range."""
OTHER_SCALE = 7
SAME_SHAPE = 2.5
"""By how much the quartiles' factors may differ, in a column that was only multiplied."""
FAR_OTHER_SCALE = 50
RARE = 0.02
FILLER_SHARE = 0.25
UNKNOWN_SHARE = 0.1
FEWEST_UNKNOWN = 5
FEWEST_PIXELS = 32


def unlike_pool(
    pool: Rows, own: Mapping[str, Rows], columns: Choice, *, exact_text: bool = False
) -> list[str]:
    """Describe each column in which a party's ``own`` rows, by role, differ from the pool.

    With ``exact_text`` case and padding count, as they do for a model that prepares its own rows.

    >>> from flower_cl.data.kinds import as_rows
    >>> metres = pd.DataFrame({"height": np.linspace(1.5, 2, 21)})
    >>> unlike_pool(as_rows(metres, ""), {"train": as_rows(100 * metres, "")}, None)
    ["'height' is typically 175 in its train rows, and 1.75 in the pool"]
    """
    found: dict[str, str] = {}
    samples: dict[tuple[Hashable, ...], _Sample] = {}
    for role, rows in own.items():
        try:
            shared = columns_then_and_now(columns, pool, rows)
            features = Features.of(pool, shared)
            if features.media is not None:
                break  # any texts or images differ
            mine = _Sample(rows, features)
        except SetupError:  # rows that can't be read as the pool's are refused where they are used
            continue
        key = tuple(shared or ())
        if key not in samples:
            samples[key] = _Sample(pool, features)
        numbers = _other_numbers(mine, samples[key], role)
        words = _other_words(mine, samples[key], role, exact=exact_text)
        for column, phrase in (*numbers, *words):
            found.setdefault(column, f"{column} {phrase}")
    return list(found.values())


class _Sample:
    """A sample of rows, as a model with these features reads them."""

    def __init__(self, whole: Rows, features: Features) -> None:
        self.whole = whole
        self.features = features
        size = int(np.clip(SAMPLED_CELLS // math.prod(whole.shape), *SAMPLED_ROWS))
        if isinstance(whole, Lazy):
            size = SAMPLED_ROWS[0]
        if len(whole) > size:
            whole = whole.take(np.sort(stream("resemblance").permutation(len(whole))[:size]))
        self.rows = features.match(whole)

    def names(self, kind: str) -> list[Hashable]:
        schema = self.features.schema or {}
        return [name for name, column in schema.items() if column.kind == kind]

    @cached_property
    def numbers(self) -> Floats:
        plain = self.rows.plain
        if isinstance(self.rows, Sparse):  # what it stores, as one column that is never empty
            values = np.append(self.rows.plain.data, np.nan).reshape(-1, 1)
        elif isinstance(plain, pd.DataFrame):
            values = plain[self.names("number")].to_numpy(float, na_value=np.nan)
        elif plain.dtype.kind in "iuf":
            values = plain.reshape(len(plain), -1).astype(float)
        else:
            values = np.empty((len(plain), 0))
        return np.where(np.isfinite(values), values, np.nan)

    @cached_property
    def is_image(self) -> bool:
        """Whether the rows are images, or other values on one scale with a common maximum."""
        if len(self.features.shape) > 1 or self.features.sparse:
            return True
        if self.numbers.shape[1] < FEWEST_PIXELS:
            return False
        ceilings = np.fmax.reduce(self.numbers, axis=0)
        return bool(np.mean(ceilings >= 0.9 * np.fmax.reduce(ceilings)) > 0.5)

    def title(self, place: int) -> str:
        if self.features.schema is not None:
            return repr(str(self.names("number")[place]))
        if self.features.positions is not None:
            return f"column {self.features.positions[place]}"
        return f"column {place}"

    def cells(self, name: Hashable) -> Cells:
        return pd.DataFrame(self.rows.plain)[name]


@dataclass(frozen=True)
class _Sizes:
    """Each column's absolute values in ascending order, followed by its missing values."""

    ordered: Floats
    counts: NDArray[Any]

    @classmethod
    def of(cls, values: Floats) -> "_Sizes":
        return cls(np.sort(np.abs(values), axis=0), np.isfinite(values).sum(axis=0))

    @cached_property
    def quartiles(self) -> Floats:
        places = np.outer([0.25, 0.5, 0.75], np.maximum(self.counts - 1, 0)).round().astype(int)
        return np.take_along_axis(self.ordered, places, axis=0)

    def share_between(self, low: Floats, high: Floats) -> Floats:
        inside = (self.ordered >= low) & (self.ordered <= high)
        return np.asarray(inside.sum(axis=0) / np.maximum(self.counts, 1))


def _other_numbers(mine: _Sample, pool: _Sample, role: str) -> Iterator[tuple[str, str]]:
    own = mine.numbers
    pooled = pool.numbers
    if pool.is_image:
        own = _as_one_column(own)
        pooled = _as_one_column(pooled)
    fillers = _fillers(pooled)
    own = _without(fillers, own)
    ordinary = _without(fillers, pooled)
    differs = _lies_outside(own, pooled) | _has_other_scale(_Sizes.of(own), _Sizes.of(ordinary))
    for place in np.flatnonzero(differs):
        title = "a value" if pool.is_image else pool.title(int(place))
        here = _typical(own[:, place])
        there = _typical(ordinary[:, place]) or _typical(pooled[:, place])
        yield title, f"is typically {here} in its {role} rows, and {there} in the pool"


def _as_one_column(values: Floats) -> Floats:
    flat = values.ravel()
    most = SAMPLED_ROWS[1]
    if len(flat) > most:
        flat = flat[stream("resemblance").randint(len(flat), size=most)]
    return flat.reshape(-1, 1)


def _fillers(pooled: Floats) -> Floats:
    """Find for each column a value that fills much of it and has no units, as -1 for "never"."""
    ordered = np.sort(pooled, axis=0)
    span = max(int(FILLER_SHARE * len(ordered)), 1)
    runs_that_long = ordered[span:] == ordered[:-span]
    return np.asarray(np.fmin.reduce(ordered[span:], axis=0, where=runs_that_long, initial=np.nan))


def _without(fillers: Floats, values: Floats) -> Floats:
    return np.where((values == 0) | (values == fillers), np.nan, values)


def _lies_outside(own: Floats, pooled: Floats) -> NDArray[np.bool_]:
    lowest = np.fmin.reduce(pooled, axis=0)
    highest = np.fmax.reduce(pooled, axis=0)
    margin = MARGIN * (highest - lowest)
    beyond = ((own < lowest - margin) | (own > highest + margin)).sum(axis=0)
    most = beyond > np.isfinite(own).sum(axis=0) / 2
    can_tell = (beyond >= FEWEST_VALUES) & (np.isfinite(pooled).sum(axis=0) >= FEWEST_VALUES)
    return np.asarray(most & can_tell)


def _has_other_scale(own: _Sizes, pooled: _Sizes) -> NDArray[np.bool_]:
    """Find the columns that seem to be in other units.

    Amounts of money spread so widely that they overlap in any units, but they keep their shape.
    """
    factors = np.log(own.quartiles) - np.log(pooled.quartiles)
    distance = np.abs(factors[1])
    same_shape = np.ptp(factors, axis=0) <= math.log(SAME_SHAPE)
    multiplied = same_shape & (distance >= math.log(OTHER_SCALE))
    unusual = pooled.share_between(own.quartiles[0], own.quartiles[2]) < RARE
    far = unusual & (np.abs(factors).min(axis=0) >= math.log(FAR_OTHER_SCALE))
    can_tell = np.minimum(own.counts, pooled.counts) >= 2 * FEWEST_VALUES
    return np.asarray((multiplied | far) & can_tell)


def _typical(values: Floats) -> str:
    known = values[np.isfinite(values)]
    if not len(known):
        return ""
    return f"{float(f'{np.median(known):.3g}'):,.10g}"


def _other_words(
    mine: _Sample, pool: _Sample, role: str, *, exact: bool
) -> Iterator[tuple[str, str]]:
    for name in pool.names("text"):
        known = _counted(pool.cells(name), exact=exact)
        if known.empty or (known == 1).sum() > UNKNOWN_SHARE / 2 * known.sum():
            continue  # ids, names or sentences, of which any rows have new ones
        own = _counted(mine.cells(name), exact=exact)
        if not _are_many(own, known):
            continue
        whole = Features.of(pool.whole, [name]).match(pool.whole)
        known = _counted(pd.DataFrame(whole.plain).iloc[:, 0], exact=exact)
        if _are_many(own, known):
            yield repr(str(name)), _describe_unknown(own, known, role)


def _counted(cells: Cells, *, exact: bool) -> "pd.Series[int]":
    try:
        counts = cells.value_counts()
        counts = counts[counts > 0]
        words: Any = counts.index.astype(str)
        if not exact:
            words = plain_values(counts.index.to_series(), "text")[""]
        return counts.groupby(words).sum().drop("", errors="ignore")
    except (TypeError, UnicodeError):  # lists or bytes, for a model that reads them itself
        return pd.Series(dtype=int)


def _unknown(own: "pd.Series[int]", known: "pd.Series[int]") -> "pd.Series[int]":
    return own[~own.index.isin(known.index)]


def _are_many(own: "pd.Series[int]", known: "pd.Series[int]") -> bool:
    return bool(_unknown(own, known).sum() >= max(FEWEST_UNKNOWN, UNKNOWN_SHARE * own.sum()))


def _describe_unknown(own: "pd.Series[int]", known: "pd.Series[int]", role: str) -> str:
    unknown = _unknown(own, known).sort_values(ascending=False, kind="stable")
    spare = _unknown(known, own).sort_values(ascending=False, kind="stable").index.tolist()
    words = [f"{word:.40}" for word in unknown.index]
    share = unknown.sum() / own.sum()
    phrase = f"is {listing(words, most=3)} in {share:.0%} of its {role} rows, and never in the pool"
    alike = [match for word in words[:3] for match in difflib.get_close_matches(word, spare, n=1)]
    if not spare:
        return phrase
    return f"{phrase}, which has {listing((f'{word:.40}' for word in alike or spare), most=3)}"


def columns_fingerprint(rows: Rows) -> str:
    """Hash the columns' names in any order or, without names, the shape and the sparsity."""
    names = sorted(map(name_key, rows.names))
    form = [names, rows.shape, isinstance(rows, Sparse)]
    return hashlib.sha256(json.dumps(form).encode()).hexdigest()


def unordered_fingerprint(rows: Rows) -> str:
    """Hash the rows, equally for the same rows in any order."""
    if not isinstance(rows, Table):
        each = sorted(row.fingerprint() for row in rows.batches(1))
        return hashlib.sha256("".join(each).encode()).hexdigest()
    hashes = np.zeros(len(rows), np.uint64)
    for cells in rows.cell_hashes():
        hashes = pd.util.hash_array(hashes) + cells
    return hashlib.sha256(np.sort(hashes).tobytes()).hexdigest()
