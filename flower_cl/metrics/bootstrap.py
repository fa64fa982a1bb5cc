"""Paired bootstrap intervals: both models are scored on the same redrawn rows, many times.

A built-in metric is worked out for all draws at once, from sums. Beyond a few hundred rows, those
are split into groups at random and whole groups are drawn, so a large test set costs little more.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.seeds import stream
from flower_cl.metrics.builtin import SMALLEST_PROBABILITY
from flower_cl.metrics.censored import brier_by_row
from flower_cl.metrics.scoring import Metric
from flower_cl.tasks.base import TaskKind
from flower_cl.tasks.classification import positive_class
from flower_cl.tasks.survival import ordered_pairs

DRAWS = 1000
PARTS = 10
"""The draws are added up a part at a time, which saves memory."""
MOST_GROUPS = 400
RISK_LEVELS = 32
FEWEST_ROWS = 20
FEWEST_OF_A_CLASS = 5
BY_CLASS = {"balanced-accuracy", "f1", "auc", "average-precision"}
NORMAL_QUANTILE = 1.96
NO_VARIANCE = 1e-9
"""A draw with less than this share of the labels' variance has equal labels, and so no R²."""
CALLED_DRAWS = 50
CALLED_ROWS = 5000
T_OF_CALLED_DRAWS = 2.01
"""Student's t at 97.5%, with 49 degrees of freedom."""

Margins: TypeAlias = tuple[float, float]
"""How far a gain's 95% interval reaches below it, and above it."""


class Among(NamedTuple):
    """The ``places`` of some rows among so many ``rows``: those that have a label in one column."""

    places: Ints
    rows: int


def margins_of(metric: Metric, shifts: Floats) -> Margins | None:
    """The margins that a gain's ``shifts`` show, or None if most draws had no answer."""
    known = shifts[np.isfinite(shifts)]
    if len(known) < len(shifts) / 2:
        return None
    if metric.function is not None:
        margin = T_OF_CALLED_DRAWS * float(np.std(known, ddof=1))
        return margin, margin
    low = np.quantile(known, 0.025, method="lower")
    high = np.quantile(known, 0.975, method="higher")
    # Where a few rows of a rare class decide, the draws are lopsided and end too soon.
    least = NORMAL_QUANTILE * float(known.std())
    return max(-float(low), least), max(float(high), least)


def mean_shifts(by_column: Sequence[Floats]) -> Floats:
    """The shifts of the mean gain over some columns. One with no answer in a draw stays put."""
    return np.asarray(np.nan_to_num(by_column, nan=0, posinf=0, neginf=0).mean(axis=0))


class PairedBootstrap:
    """Bootstrap draws of one set of labeled rows.

    Sets that are ``among`` the same rows get the same draws of those. So the interval of a mean
    over several columns allows for errors that they have in the same rows.
    """

    def __init__(self, labels: NDArray[Any], kind: TaskKind, among: Among | None = None) -> None:
        self._labels = labels
        self._kind = kind
        self._among = among or Among(np.arange(len(labels)), len(labels))
        self._truth = kind.truth(labels)
        places, rows = self._among
        used, self._groups = np.unique(_groups(rows)[places], return_inverse=True)
        self._counts = _counts(min(rows, MOST_GROUPS)).take(used, axis=1)
        self._sizes = self._sums(np.ones(len(labels)))[:, 0]

    def shifts(self, metric: Metric, alone: Floats, together: Floats) -> Floats:
        """How far each draw moves the gain over ``alone``. It is not finite where there is none."""
        if np.array_equal(alone, together):
            return np.zeros(DRAWS if metric.function is None else CALLED_DRAWS)
        with warnings.catch_warnings(action="ignore"):  # a draw may lack a class
            if metric.function is not None:
                shifts = self._by_calling(metric, alone, together)
            else:
                measure = self._measure(metric.name)
                rises = measure(together) - measure(alone)
                shifts = rises[1:] - rises[0]
        return -shifts if metric.is_loss else shifts

    def has_enough_for(self, metric: Metric) -> bool:
        """Whether there are enough rows, and enough of a rare outcome, for an interval."""
        if len(self._labels) < FEWEST_ROWS:
            return False
        if metric.name == "c-index":
            return bool(self._truth["event"].sum() >= FEWEST_OF_A_CLASS)
        if metric.name not in BY_CLASS:
            return True
        outside_the_commonest = len(self._truth) - np.bincount(self._truth + 1).max()
        return bool(outside_the_commonest >= FEWEST_OF_A_CLASS)

    def _by_calling(self, metric: Metric, alone: Floats, together: Floats) -> Floats:
        """The shifts by a user's function, over a few draws, since every draw would be too slow."""
        places, rows = self._among
        own = np.full(rows, -1)
        own[places] = np.arange(len(places))
        size = min(rows, CALLED_ROWS)
        rng = stream("bootstrap", "calls")
        rises = np.full(CALLED_DRAWS, np.nan)
        for draw in range(CALLED_DRAWS):
            drawn = own[rng.randint(rows, size=size)]
            drawn = drawn[drawn >= 0]
            try:
                before = metric(self._labels[drawn], alone[drawn], self._kind)
                after = metric(self._labels[drawn], together[drawn], self._kind)
            except Exception:  # it runs the user's code, on rows that they didn't choose
                continue
            if before is not None and after is not None:
                rises[draw] = after - before
        return np.asarray((rises - np.nanmean(rises)) * math.sqrt(size / rows))

    # Each measure gives a score for the rows as they are, and then one for each draw.

    def _measure(self, name: str) -> Callable[[Floats], Floats]:
        measures: dict[str, Callable[[Floats], Floats]] = {
            "accuracy": lambda outputs: self._means(outputs.argmax(axis=1) == self._truth),
            "balanced-accuracy": self._balanced_accuracy,
            "f1": self._f1,
            "auc": self._auc,
            "average-precision": self._average_precision,
            "log-loss": self._log_loss,
            "brier": self._brier,
            "r2": self._r2,
            "mae": lambda outputs: self._means(np.abs(outputs[:, 0] - self._truth)),
            "mse": self._mse,
            "rmse": lambda outputs: np.sqrt(self._mse(outputs)),
            "c-index": self._c_index,
            "integrated-brier": self._integrated_brier,
        }
        return measures[name]

    def _balanced_accuracy(self, outputs: Floats) -> Floats:
        right = self._by_class(outputs.argmax(axis=1) == self._truth, self._truth)
        recalls = right / self._by_class(1, self._truth)
        return np.asarray(np.nanmean(recalls, axis=1))

    def _f1(self, outputs: Floats) -> Floats:
        answers = outputs.argmax(axis=1)
        right = self._by_class(answers == self._truth, self._truth)
        true_or_said = self._by_class(1, self._truth) + self._by_class(1, answers)
        return np.asarray(np.nanmean(2 * right / true_or_said, axis=1))

    def _auc(self, outputs: Floats) -> Floats:
        areas = []
        for code in self._ranked_classes():
            hits, misses = self._by_risk(outputs, code)
            below = misses.cumsum(axis=1) - misses / 2
            areas.append((hits * below).sum(axis=1) / (hits.sum(axis=1) * misses.sum(axis=1)))
        return np.asarray(np.nanmean(areas, axis=0))

    def _average_precision(self, outputs: Floats) -> Floats:
        areas = []
        for code in self._ranked_classes():
            hits, misses = (counts[:, ::-1] for counts in self._by_risk(outputs, code))
            flagged = (hits + misses).cumsum(axis=1)
            precisions = hits.cumsum(axis=1) / np.maximum(flagged, 1)
            areas.append((hits * precisions).sum(axis=1) / hits.sum(axis=1))
        return np.asarray(np.nanmean(areas, axis=0))

    def _log_loss(self, outputs: Floats) -> Floats:
        return self._means(-np.log(self._of_truth(outputs).clip(SMALLEST_PROBABILITY, 1)))

    def _brier(self, outputs: Floats) -> Floats:
        squares = np.square(outputs).sum(axis=1, dtype=np.float64)
        totals = self._means(squares - 2 * self._of_truth(outputs) + 1)
        if outputs.shape[1] <= 2:
            return totals / 2
        return totals

    def _mse(self, outputs: Floats) -> Floats:
        return self._means(np.square(outputs[:, 0] - self._truth))

    def _r2(self, outputs: Floats) -> Floats:
        centred = self._truth - self._truth.mean()
        variances = self._means(np.square(centred)) - np.square(self._means(centred))
        variances[variances < NO_VARIANCE * variances[0]] = np.nan
        return np.asarray(1 - self._mse(outputs) / variances)

    def _c_index(self, outputs: Floats) -> Floats:
        """Count the pairs between each two groups. A draw has the product of their counts."""
        order = np.argsort(self._groups)
        groups, risks = self._groups[order], self._kind.answers(outputs)[order]
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        right, pairs = np.zeros((2, len(starts), len(starts)))
        for some, outlived, credit in ordered_pairs(self._truth[order], risks):
            np.add.at(right, groups[some], np.add.reduceat(credit, starts, axis=1))
            np.add.at(pairs, groups[some], np.add.reduceat(outlived, starts, axis=1, dtype=float))
        counts = self._counts.astype(float)
        right, pairs = ((counts @ x * counts).sum(axis=1) for x in (right, pairs))
        return np.asarray(right / pairs)

    def _integrated_brier(self, outputs: Floats) -> Floats:
        """The weights for censoring are those of all the rows, in every draw."""
        return self._means(brier_by_row(self._truth, outputs, np.array(self._kind.classes, float)))

    def _of_truth(self, outputs: Floats) -> Floats:
        """The probability given to each row's true class, which is 0 if that has no column."""
        given = outputs[np.arange(len(outputs)), self._truth].astype(np.float64)
        return np.where(self._truth >= 0, given, 0)

    def _ranked_classes(self) -> list[int]:
        present = np.unique(self._truth)
        if len(self._kind.classes) == 2 and present[0] >= 0:
            return [positive_class(self._truth, self._kind.classes)]
        return [int(code) for code in present]

    def _by_risk(self, outputs: Floats, code: int) -> tuple[Floats, Floats]:
        """Count the rows of a class, and the others, at each level of its probability."""
        is_hit = self._truth == code
        risks = outputs[:, code] if code >= 0 else np.zeros(len(outputs))
        edges = np.union1d(_levels(risks[is_hit]), _levels(risks[~is_hit]))
        levels = np.searchsorted(edges, risks, side="right") - 1
        return self._sums(is_hit, levels, len(edges)), self._sums(~is_hit, levels, len(edges))

    def _by_class(self, values: Any, codes: Ints) -> Floats:
        """Sum the values by class. The first column is for labels that the run doesn't know."""
        return self._sums(
            np.broadcast_to(values, len(codes)), codes + 1, len(self._kind.classes) + 1
        )

    def _means(self, values: NDArray[Any]) -> Floats:
        return self._sums(values)[:, 0] / self._sizes

    def _sums(self, values: NDArray[Any], columns: Ints | int = 0, width: int = 1) -> Floats:
        """For each draw, the rows' values added up in the column that each row belongs to."""
        groups = self._counts.shape[1]
        by_group = np.bincount(self._groups * width + columns, values, groups * width)
        by_group = by_group.reshape(groups, width)
        parts = np.array_split(self._counts, PARTS)
        return np.concatenate([counts.astype(float) @ by_group for counts in parts])


def _levels(risks: Floats) -> Floats:
    ordered = np.sort(risks)
    return ordered[:: math.ceil(len(ordered) / RISK_LEVELS)]


@lru_cache(maxsize=1)
def _groups(rows: int) -> Ints:
    """The group of each row."""
    return np.asarray(stream("bootstrap", "groups").permutation(rows) % MOST_GROUPS)


@lru_cache(maxsize=1)
def _counts(groups: int) -> NDArray[np.uint8]:
    """How many times each draw takes each group. The first draw takes each group once."""
    rng = stream("bootstrap", "draws")
    counts = np.ones((1 + DRAWS, groups), np.uint8)
    for draw in counts[1:]:
        draw[:] = np.bincount(rng.randint(groups, size=groups), minlength=groups)
    return counts
