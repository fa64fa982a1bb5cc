"""How a party judges its models, with or without a validation set."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_cl.base.arrays import Floats, Ints
from flower_cl.base.seeds import stream
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import Label, encode
from flower_cl.data.rows import Rows
from flower_cl.methods.scoring import Metric

MIN_ROWS = 10
ENOUGH_ROWS = 100
RARE_SHARE = 0.02
ENOUGH_OVERLAP = 0.7
RESAMPLES = 200
UNLUCKY_RESAMPLES = 5


def stratified_folds(codes: Ints, count: int, rng: np.random.RandomState) -> Ints:
    """A fold for each row. Unlike scikit-learn's splitter, it accepts a class of one row.

    >>> fold = stratified_folds(np.array([0, 0, 1, 1, 2]), 2, np.random.RandomState(0))
    >>> sorted(fold[:2].tolist())
    [0, 1]
    """
    order = np.lexsort((rng.permutation(len(codes)), codes))
    return np.argsort(order) % count


def folds(
    train: Labeled,
    classes: Sequence[Label],
    share: float,
    rng: np.random.RandomState,
    enough: float = ENOUGH_ROWS,
) -> list[tuple[Labeled, Labeled]]:
    """Pairs of rows to fit and rows to score: as few as score ``enough`` rows.

    There are none where a score would mean nothing: with a handful of rows, or with one class.
    """
    size = len(train.labels)
    if share == 0 or size < MIN_ROWS:
        return []
    codes: Ints = np.zeros(size, np.intp)
    if classes:
        codes = encode(train.labels, classes)
        if len(np.unique(codes)) < 2:
            return []
    count = min(max(round(1 / share), 2), size)
    fold_of_row = stratified_folds(codes, count, rng)
    needed = min(math.ceil(enough * count / size), count)
    pairs = []
    for fold in range(needed):
        rest = train.at(np.flatnonzero(fold_of_row != fold))
        held_out = train.at(np.flatnonzero(fold_of_row == fold))
        pairs.append((rest, held_out))
    return pairs


def cross_validate(
    pairs: Iterable[tuple[Labeled, Labeled]], try_on: Callable[[Labeled, Rows], Floats]
) -> tuple[Labeled, Floats] | None:
    """The held-out rows of all pairs, and what a fit to the other rows predicts for them."""
    try:
        tried = [(held_out, try_on(rest, held_out.rows)) for rest, held_out in pairs]
    except ValueError:
        return None  # the model took all the rows, so it needs more than a fold leaves
    if not tried:
        return None
    parts, outputs = zip(*tried, strict=True)
    first, *later = (part.rows for part in parts)
    rows = first.followed_by(*later)
    labels = np.concatenate([part.labels for part in parts])
    return Labeled(rows, labels), np.concatenate(outputs)


def covers(own: Floats, heard: Floats) -> bool:
    """Whether a party's own targets have the classes that it heard of, in much the same shares.

    If not, they can't judge the collaboration: on three classes, a party validates best alone.
    """
    own_shares = own.mean(axis=0)
    heard_shares = heard.mean(axis=0)
    has_common_classes = own_shares[heard_shares > RARE_SHARE].all()
    overlap = np.minimum(own_shares, heard_shares).sum()
    return bool(has_common_classes and overlap > ENOUGH_OVERLAP)


def clearly_above(loss: float, other: float, rows: int) -> bool:
    """By two standard errors of a mean loss, where the rows' losses vary by as much as their mean.

    >>> clearly_above(1100, 1000, rows=100), clearly_above(1100, 1000, rows=1000)
    (False, True)
    """
    return loss > other + 2 * other / math.sqrt(rows)


def clearly_below(score: float, other: float, rows: int) -> bool:
    """By two standard errors of a share of ``rows``.

    >>> clearly_below(0.75, 0.8, rows=100), clearly_below(0.75, 0.8, rows=1000)
    (False, True)
    """
    share = min(max(other, 0.05), 0.95)
    standard_error = math.sqrt(share * (1 - share) / rows)
    return score < other - 2 * standard_error


def gain(
    metric: Metric, labels: NDArray[Any], classes: Sequence[Label], new: Floats, old: Floats
) -> float:
    """By how much the ``new`` outputs score better. Zero where the metric has no answer."""
    after = metric(labels, new, classes)
    before = metric(labels, old, classes)
    if after is None or before is None:
        return 0.0
    return before - after if metric.is_loss else after - before


def clearly_better(
    metric: Metric, labels: NDArray[Any], classes: Sequence[Label], new: Floats, old: Floats
) -> bool:
    """Whether the ``new`` outputs score better, on 39 in 40 resamples of the rows too."""
    if gain(metric, labels, classes, new, old) <= 0:
        return False
    rng = stream("resamples")
    unlucky = 0
    for _ in range(RESAMPLES):
        drawn = rng.randint(len(labels), size=len(labels))
        unlucky += gain(metric, labels[drawn], classes, new[drawn], old[drawn]) <= 0
        if unlucky > UNLUCKY_RESAMPLES:
            return False
    return True
