"""Tasks with several named columns a row, each of which is a plain task of its own.

``classes`` are the columns' names. NaN in a target means that the row has no such label, and a
column of NaN in the outputs that the model has learned nothing of that one.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.labels import Label, encode, label_key
from flower_cl.data.records import are_observations, are_positions, names_of
from flower_cl.errors import SetupError, listing
from flower_cl.tasks.base import BadPredictions, Blur, Labels, Outcomes, Precision, TaskKind, Words
from flower_cl.tasks.classification import Classification
from flower_cl.tasks.regression import LARGEST_NUMBER, Regression


class Column(NamedTuple):
    """One column's place, the ``rows`` that have a label in it, and those as plain labels."""

    place: int
    rows: Ints
    labels: Labels


class ByColumn(TaskKind):
    """Each column is a task of the ``single`` kind. A metric is the mean over the columns."""

    single: ClassVar[TaskKind]
    names_outputs = True

    def __str__(self) -> str:
        return f"{self.name} with {len(self.classes)} columns"

    # One column as a plain task

    @abstractmethod
    def as_single(self, column: Floats) -> Floats:
        """Convert one column of outputs or targets to the ``single`` task's, on a new last axis."""

    def from_single(self, outputs: Floats) -> Floats:
        """Convert the ``single`` task's outputs back to one column."""
        return outputs[..., -1]

    def columns(self, labels: Labels) -> Iterator[Column]:
        """Each column in which some row has a label."""
        for place, values in enumerate(self.truth(labels).T):
            rows = np.flatnonzero(~np.isnan(values))
            if len(rows):
                yield Column(place, rows, self._plain(values[rows]))

    def single_outputs(self, column: Column, outputs: Floats) -> Floats:
        """The outputs for a column's labeled rows. A model that lacks it gives the baseline."""
        values = outputs[column.rows, column.place]
        if np.isnan(values).any():
            return np.tile(self.single.baseline(column.labels), (len(values), 1))
        return self.as_single(values)

    def parts(self, labels: Labels, outputs: Floats) -> Iterator[tuple[Labels, Floats, TaskKind]]:
        for column in self.columns(labels):
            yield column.labels, self.single_outputs(column, outputs), self.single

    def _plain(self, values: Floats) -> Labels:
        return values

    def _by_column(self, outputs: Floats, change: Callable[[int, Floats], Floats]) -> Floats:
        """Change each column that the model has learned, in the ``single`` task's form."""
        changed = outputs.astype(np.float32)
        for place in np.flatnonzero(~np.isnan(outputs).any(axis=0)).tolist():
            changed[:, place] = self.from_single(change(place, self.as_single(outputs[:, place])))
        return changed

    # Agreeing the columns

    def offered(self, labels: Labels) -> list[Label]:
        """The names of the columns, whether or not any row has a label in them."""
        return list(names_of(labels))

    def agreed(self, offers: Mapping[str, Sequence[Label]], stated: Sequence[Label]) -> list[Label]:
        """All the names, in the order in which they first appear, whatever their case."""
        unnamed = {x: len(names) for x, names in offers.items() if are_positions(names)}
        if unnamed and len({tuple(names) for names in offers.values() if names}) > 1:
            raise SetupError(
                f"The label columns of {listing(unnamed)} have no names, and differ from the "
                "others'. Give each party its labels as a table with named columns."
            )
        if unnamed and not all(str(name).isdecimal() for name in stated):
            raise SetupError(
                f"The label columns of {listing(unnamed)} have no names, so they can't be matched "
                f"with {listing(stated)}. Give each party its labels as a table with named columns."
            )
        names: dict[object, Label] = {}
        for name in (*stated, *(name for offer in offers.values() for name in offer)):
            names.setdefault(label_key(str(name)), str(name))
        return list(names.values())

    def covers(self, offer: Sequence[Label]) -> bool:
        return bool((encode(list(offer), self.classes) >= 0).all())

    def taken_over(self, outputs: Floats, earlier: Sequence[Label]) -> Floats:
        moved = np.full((len(outputs), self.outputs), np.nan, np.float32)
        moved[:, encode(earlier, self.classes)] = outputs
        return moved

    # Labels, targets and answers

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def targets(self, labels: Sequence[Label] | Labels) -> Floats:
        return self.truth(np.asarray(labels)).astype(np.float32)

    def truth(self, labels: Labels) -> Floats:
        """The labels in the run's columns, with NaN in those that they lack."""
        truth = np.full((len(labels), self.outputs), np.nan)
        names = names_of(labels)
        for name, place in zip(names, encode(list(names), self.classes), strict=True):
            if place >= 0:
                truth[:, place] = labels[name]
        return truth

    def check_labels(self, labels: Labels, role: str) -> None:
        if not names_of(labels) or are_observations(labels):
            raise SetupError(f"The task is {self.name}, so {role} needs a table of named labels.")

    def check_outputs(self, outputs: Floats) -> None:
        super().check_outputs(_learned(outputs))

    # Describing rows

    def counts(self, targets: Floats) -> list[int]:
        return [int(count) for count in (~np.isnan(targets)).sum(axis=0)]

    def shares(self, outputs: Floats) -> Floats:
        return np.asarray(~np.isnan(outputs).any(axis=-2), np.float64)

    def split_strata(self, labels: Labels) -> Ints:
        first = labels[names_of(labels)[0]]
        strata = np.zeros(len(first), np.intp)
        has_it = ~np.isnan(first)
        strata[has_it] = self.single.split_strata(self._plain(first[has_it]))
        return strata

    # Sending predictions

    def coarse(self, outputs: Floats, usual: Callable[[], Floats], steps: int = 4) -> Floats:
        usual = cache(usual)

        def rounded(place: int, single: Floats) -> Floats:
            return self.single.coarse(single, lambda: self.as_single(usual()[:, place]), steps)

        return self._by_column(outputs, rounded)

    def blur(self, outputs: Floats, level: Blur, decimals: int) -> Floats:
        return self._by_column(outputs, lambda _, x: self.single.blur(x, level, decimals))

    def pack(self, outputs: Floats, precision: Precision) -> NDArray[Any]:
        """Pack in 16 bits only if those hold every column, each on its own scale."""
        for column in _learned(outputs).T:
            if super().pack(column[~np.isnan(column)], precision).dtype != precision:
                return outputs.astype(np.float32)
        return outputs.astype(precision)

    def unpack(self, packed: NDArray[Any], rows: int) -> Floats:
        outputs = self.unpack_targets(packed, rows)
        if np.isnan(_learned(outputs)).any():
            raise BadPredictions("a column that is NaN in some rows only")
        return outputs

    def unpack_targets(self, packed: NDArray[Any], rows: int) -> Floats:
        """Any of them may be missing, since a party's senders may change within a block."""
        if packed.shape != (rows, self.outputs) or packed.dtype not in (np.float32, np.float16):
            return super().unpack(packed, rows)  # which says what is wrong
        outputs = packed.astype(np.float32, copy=False)
        if not self._are_possible(outputs[~np.isnan(outputs)]):
            raise BadPredictions("predictions that no model of this task gives")
        return outputs

    @abstractmethod
    def _are_possible(self, values: Floats) -> bool: ...

    # Scoring

    def perfect(self, labels: Labels) -> Floats:
        return self.truth(labels)

    def baseline(self, labels: Labels) -> Floats:
        return self.blind_guess(self.truth(labels))

    def blind_guess(self, targets: Floats) -> Floats:
        counts = np.array(self.counts(targets), float)
        return np.asarray(np.nansum(targets, axis=0) / np.where(counts > 0, counts, np.nan))

    def score(self, labels: Any, outputs: Floats, weights: Any = None) -> float:
        scores = []
        for column in self.columns(labels):
            own = None if weights is None else np.asarray(weights)[column.rows]
            single = self.single_outputs(column, outputs)
            scores.append(self.single.score(column.labels, single, own))
        return float(np.mean(scores))

    def examples(self, rows: int) -> tuple[Labels, Labels]:
        """Those of one column, since a user's metric is given one at a time."""
        return self.single.examples(rows)

    def outcomes(self, labels: Labels, outputs: Floats) -> Outcomes:
        truth = self.truth(labels)
        known = ~np.isnan(truth + outputs)
        return Outcomes(outputs[known], truth[known])

    def is_off(
        self, true: float, predicted: Mapping[str, float], spread: float, error: float
    ) -> bool:
        return self.single.is_off(true, predicted, spread, error)


class MultiLabel(ByColumn):
    """Several labels a row, each 0, 1 or missing. An output is the probability of a 1.

    >>> from flower_cl.data.records import records_of
    >>> MultiLabel(["a", "b"]).targets(records_of({"B": [1, None]})).tolist()
    [[nan, 1.0], [nan, nan]]
    """

    name = "multi-label"
    single = Classification([0, 1])
    estimator_type = "classifier"
    metrics = (
        *("auc", "average-precision", "accuracy", "balanced-accuracy"),
        *("f1", "log-loss", "brier"),
    )
    least_lead = Classification.least_lead
    words = Words(
        baseline="each label's rate",
        mean="{label!r} with a mean probability",
        axes=("probability given to a label", "share of rows that had it"),
        wrong_estimator='It is a regressor. To predict numbers, set task = "multi-output".',
        lists="The names of its label columns",
        counts="How many train rows it has for each label",
        column="label",
    )

    def as_single(self, column: Floats) -> Floats:
        return np.stack([1 - column, column], axis=-1)

    def answers(self, outputs: Floats) -> Labels:
        """0 or 1 for each label. With a label that the model lacks, they are floats with NaN."""
        answers = (outputs > 0.5).astype(np.intp)
        return np.where(np.isnan(outputs), np.nan, answers) if np.isnan(outputs).any() else answers

    def check_labels(self, labels: Labels, role: str) -> None:
        super().check_labels(labels, role)
        for name in names_of(labels):
            others = labels[name][~(np.isnan(labels[name]) | np.isin(labels[name], (0, 1)))]
            if len(others):
                raise SetupError(
                    f"{name!r} has the value {others[0]:g} in {role}, but each of several labels "
                    "is 0, 1 or missing. Several classes in a column, as for token tags, are not a "
                    'task that flower-cl takes. If these are quantities, set task = "multi-output".'
                )

    def check_outputs(self, outputs: Floats) -> None:
        super().check_outputs(outputs)
        if not self._are_possible(_learned(outputs)):
            raise SetupError("The model's predictions are not probabilities.")

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        return ("auc", "average-precision", "accuracy", "log-loss", "brier")

    def _plain(self, values: Floats) -> Labels:
        return values.astype(np.intp)

    def _are_possible(self, values: Floats) -> bool:
        return bool(((values >= 0) & (values <= 1)).all())


class MultiOutput(ByColumn):
    """Several numbers a row, each in its own units, and any of them missing."""

    name = "multi-output"
    single = Regression()
    estimator_type = "regressor"
    metrics = Regression.metrics
    least_lead = Regression.least_lead
    words = Words(
        baseline="each target's mean",
        mean="{label!r} with a mean",
        axes=Regression.words.axes,
        wrong_estimator="It is a classifier, and the task is to predict several numbers.",
        lists="The names of its target columns",
        counts="How many train rows it has for each target",
        column="target",
    )

    def as_single(self, column: Floats) -> Floats:
        return column[..., None]

    def answers(self, outputs: Floats) -> Labels:
        return outputs

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        return self.single.reported_metrics

    def _are_possible(self, values: Floats) -> bool:
        return bool((np.abs(values) <= LARGEST_NUMBER).all())


def _learned(outputs: Floats) -> Floats:
    """The columns that are not all NaN."""
    return outputs[:, ~np.isnan(outputs).all(axis=0)]
