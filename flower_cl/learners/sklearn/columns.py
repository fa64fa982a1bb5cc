"""``ColumnsLearner``: an estimator for several labels or several numbers a row.

Each column is learned from the rows that have it. Columns share one fit where the estimator allows
that, and otherwise each gets a copy of the estimator, as in a plain task.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from flower_cl.core.arrays import Floats, Ints, PlainRows, count_of, take
from flower_cl.data.holdings import Labeled
from flower_cl.errors import listing
from flower_cl.learners.introspection import names_of, parameters_of
from flower_cl.learners.sklearn.checks import check_settings, check_takes_sparse
from flower_cl.learners.sklearn.fit import REFUSALS
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.learners.sklearn.targets import (
    ancestors_of,
    for_all_columns,
    for_one_column,
    needs_own_units,
    predictor_of,
)
from flower_cl.storage.files import (
    Files,
    from_json,
    nest,
    pack_arrays,
    to_json,
    unnest,
    unpack_arrays,
)
from flower_cl.tasks import Task
from flower_cl.tasks.columns import ByColumn, Column

MOST_JOINT_FITS = 2
"""Where the columns' gaps would need more joint fits than this, the gaps are estimated instead."""
FEW_ROWS = 100
"""A fit to fewer rows is tried at once, since some estimators fail only when they predict."""


class Member(NamedTuple):
    """A learner of the columns at ``places``: of numbers, or of one label's two classes."""

    places: Ints
    learner: EstimatorLearner

    def predict(self, rows: PlainRows) -> Floats:
        """One column for each of its places."""
        return self.learner.predict(rows)[:, -len(self.places) :]

    def targets(self, values: Floats) -> Floats:
        """Its columns' values as its learner takes them."""
        return np.hstack([1 - values, values]) if self.learner.task.classes else values


class Scales(NamedTuple):
    """For each column its ``mean``, or NaN if no row had it, and how the members' values convert.

    A member's value times ``factor``, plus ``shift``, is in the column's own units.
    """

    mean: Floats
    shift: Floats
    factor: Floats

    @classmethod
    def unknown(cls, columns: int) -> "Scales":
        """Those of columns that no row has had."""
        return cls(np.full(columns, np.nan), np.zeros(columns), np.ones(columns))

    def scaled(self, targets: Floats) -> Floats:
        """Targets as the members learn them."""
        return np.asarray((targets - self.shift) / self.factor, np.float32)


class ColumnsLearner(EstimatorLearner):
    """A learner of several columns. One that no member learns is predicted by its mean.

    Attributes
    ----------
    members : the fitted learners, each of other columns.
    """

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self.members: list[Member] = []
        self.scales = Scales.unknown(0)

    @property
    def kind(self) -> ByColumn:
        """The operations on its columns."""
        kind = self._task.kind
        assert isinstance(kind, ByColumn)
        return kind

    def setup(self, task: Task) -> None:
        super().setup(task)
        self.members = []
        self.scales = Scales.unknown(task.outputs)

    def move_to(self, task: Task, places: Ints) -> None:
        self._task = task
        self.members = [member._replace(places=places[member.places]) for member in self.members]
        wide = Scales.unknown(task.outputs)
        for values, own in zip(wide, self.scales, strict=True):
            values[places] = own
        self.scales = wide

    def check(self, rows: PlainRows) -> None:
        task = self._single_task
        check_settings(self._single, task, task.classes, names_of(rows), self.context)
        if sparse.issparse(rows):
            check_takes_sparse(self._single)

    def learn(
        self, rows: PlainRows, targets: Floats, weights: Floats, groups: Ints | None = None
    ) -> None:
        """Fit each column to the rows that have it. One with too few for that gets its mean."""
        groups = np.empty(0, np.intp) if groups is None else groups
        varied = np.flatnonzero(np.fmax.reduce(targets) > np.fmin.reduce(targets))
        self.scales = self._scales_of(targets, varied)
        values = self.scales.scaled(targets)
        members = []
        failures: list[tuple[Ints, Exception]] = []
        for member in self._untrained(values, varied):
            try:
                _fit(member, rows, values[:, member.places], weights, groups)
            except REFUSALS as error:
                failures.append((member.places, error))
            else:
                members.append(member)
        if failures and not members:
            raise failures[0][1]
        self.members = members
        if failures:
            names = [self._task.classes[place] for places, _ in failures for place in places]
            warnings.warn(
                f"{type(self._blank).__name__} can't be fitted with the rows that it has of "
                f"{listing(names)}, so it predicts their mean: {failures[0][1]}",
                stacklevel=2,
            )

    @property
    def ready_to_step(self) -> bool:
        """Whether every column has an estimator that can carry on by ``partial_fit``."""
        has_all = sum(len(member.places) for member in self.members) == len(self._task.classes)
        return has_all and all(member.learner.ready_to_step for member in self.members)

    @property
    def merges_steps(self) -> bool:
        return bool(self.members) and self.members[0].learner.merges_steps

    def step(self, rows: PlainRows, targets: Floats, weights: Floats, pace: float) -> None:
        self.step_through(rows, targets, weights, np.arange(len(targets)), steps=1)

    def step_through(
        self, rows: PlainRows, targets: Floats, weights: Floats, positions: Ints, steps: int
    ) -> None:
        scaled = self.scales.scaled(targets)
        for member in self.members:
            values = scaled[:, member.places]
            usable = positions[~np.isnan(values[positions]).all(axis=1)]
            if len(usable):
                filled = _filled(member, rows, values, np.unique(usable))
                member.learner.context = replace(self.context, train=None, validation=None)
                member.learner.step_through(rows, member.targets(filled), weights, usable, steps)

    def predict(self, rows: PlainRows) -> Floats:
        """Predict each column, with NaN for those that no row has had."""
        mean, shift, factor = self.scales
        outputs = np.tile(mean, (count_of(rows), 1))
        for member in self.members:
            places = member.places
            outputs[:, places] = member.predict(rows) * factor[places] + shift[places]
        if self.kind.single.has_classes:
            outputs = outputs.clip(0, 1)
        return outputs.astype(np.float32)

    def dump(self) -> Files:
        """Each member's files, and which columns it has."""
        members = [
            {"places": places.tolist(), "classes": list(learner.task.classes)}
            for places, learner in self.members
        ]
        files = {"columns.json": to_json({"members": members})}
        files |= nest("scales", pack_arrays(self.scales._asdict()))
        for number, member in enumerate(self.members):
            files |= nest(str(number), member.learner.dump())
        return files

    def restore(self, files: Files) -> None:
        folders: dict[str, Files] = defaultdict(dict)  # one pass, as there may be thousands
        for name, content in files.items():
            folders[name.partition("/")[0]][name] = content
        self.scales = Scales(**unpack_arrays(unnest("scales", files)))
        self.members = []
        for number, about in enumerate(from_json(files["columns.json"])["members"]):
            learner = self._learner(is_joint=len(about["classes"]) < len(self.kind.single.classes))
            learner.restore(unnest(str(number), folders[str(number)]))
            self.members.append(Member(np.array(about["places"], np.intp), learner))

    @cached_property
    def _single(self) -> Any:
        return for_one_column(self._blank)

    @cached_property
    def _joint(self) -> Any:
        return for_all_columns(self._single)

    @property
    def _single_task(self) -> Task:
        """One column's task. Among many labels some are rare, so soft targets must keep them."""
        return Task.of(self.kind.single, self._task.seed, keeps_rare=True)

    def _learner(self, *, is_joint: bool) -> EstimatorLearner:
        learner = EstimatorLearner(self._joint if is_joint else self._single)
        learner.setup(Task((), self._task.seed) if is_joint else self._single_task)
        learner.context = replace(self.context, train=None, validation=None)
        return learner

    def _untrained(self, values: Floats, places: Ints) -> Iterator[Member]:
        """The members that the columns at these places need."""
        if self._joint is not None:
            for together in _fitted_together(values, places):
                yield Member(together, self._learner(is_joint=True))
            return
        train, validation = (
            self._columns(x) for x in (self.context.train, self.context.validation)
        )
        for place in places:
            learner = self._learner(is_joint=False)
            learner.context = replace(
                self.context,
                train=self._labeled(self.context.train, train.get(place)),
                validation=self._labeled(self.context.validation, validation.get(place)),
            )
            yield Member(np.array([place]), learner)
            learner.context = replace(self.context, train=None, validation=None)

    def _columns(self, labeled: Labeled | None) -> dict[int, Column]:
        columns = () if labeled is None else self.kind.columns(labeled.labels)
        return {column.place: column for column in columns}

    def _labeled(self, labeled: Labeled | None, column: Column | None) -> Labeled | None:
        """The rows that have a label in one column, with those labels as its member learns them."""
        if labeled is None or column is None:
            return None
        labels = column.labels
        if not self.kind.single.has_classes:
            labels = (labels - self.scales.shift[column.place]) / self.scales.factor[column.place]
        has_all = len(labels) == len(labeled.labels)
        return Labeled(labeled.rows if has_all else labeled.rows.take(column.rows), labels)

    def _scales_of(self, targets: Floats, varied: Ints) -> Scales:
        """Give all numbers one spread, so that one estimator's settings suit them all.

        That spread is the nearest to 1 in the range of the columns' own. So a penalty that was
        chosen for columns of like size keeps its meaning. A net learns best with 1 itself.
        """
        scales = Scales.unknown(targets.shape[1])
        scales.mean[:] = self.kind.blind_guess(targets.astype(np.float64))
        if self.kind.single.has_classes or not len(varied) or needs_own_units(self._single):
            return scales
        last = predictor_of(self._single)
        spreads = np.nanstd(targets[:, varied].astype(np.float64), axis=0)
        common = (
            1 if "MLPRegressor" in ancestors_of(last) else np.clip(1, min(spreads), max(spreads))
        )
        scales.factor[varied] = spreads / common
        if parameters_of(last, deep=False).get("fit_intercept", True):
            scales.shift[varied] = scales.mean[varied]
        return scales


def _fitted_together(values: Floats, places: Ints) -> list[Ints]:
    """Group the columns by their gaps. Many groups become one, if most rows have no gap."""
    gaps = np.isnan(values[:, places])
    alike = defaultdict(list)
    for place, column in zip(places, gaps.T, strict=True):
        alike[column.tobytes()].append(place)
    if len(alike) > MOST_JOINT_FITS and gaps.any(axis=1).mean() <= 0.5:
        return [places]
    return [np.array(together) for together in alike.values()]


def _fit(member: Member, rows: PlainRows, values: Floats, weights: Floats, groups: Ints) -> None:
    """Fit a member to the rows that have any of its columns. A first fit fills their gaps."""

    def fit_to(positions: Ints, targets: Floats) -> None:
        some = rows if len(positions) == len(targets) else take(rows, positions)
        own = groups[positions[positions < len(groups)]]
        member.learner.learn(some, member.targets(targets[positions]), weights[positions], own)

    gaps = np.isnan(values)
    whole, usable = np.flatnonzero(~gaps.any(axis=1)), np.flatnonzero(~gaps.all(axis=1))
    fit_to(whole, values)
    if len(usable) > len(whole):
        fit_to(usable, _filled(member, rows, values, usable))
    if len(usable) < FEW_ROWS:
        member.predict(take(rows, usable[:1]))


def _filled(member: Member, rows: PlainRows, values: Floats, positions: Ints) -> Floats:
    """The values, with these rows' gaps filled by its predictions, which add no error."""
    lacking = positions[np.isnan(values[positions]).any(axis=1)]
    if not len(lacking):
        return values
    filled = values.copy()
    predicted = member.predict(take(rows, lacking))
    filled[lacking] = np.where(np.isnan(values[lacking]), predicted, values[lacking])
    return filled
