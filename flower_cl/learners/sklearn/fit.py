"""Fitting a fresh copy of an estimator, with the targets in the first form that it accepts."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.compose import TransformedTargetRegressor

from flower_cl.core.arrays import Floats, Ints, PlainRows, take
from flower_cl.data.labels import Label, encode
from flower_cl.data.tables.plain import Cast, cast
from flower_cl.errors import SetupError, listing
from flower_cl.learners.boosters import booster_of, is_booster_error
from flower_cl.learners.boosters.base import Booster, Validation
from flower_cl.learners.introspection import (
    FitClasses,
    candidates_of,
    change,
    grids_of,
    last_step,
    names_of,
    parameters_of,
    parts_of,
    readers_of,
    takes,
)
from flower_cl.learners.sklearn import stopping
from flower_cl.learners.sklearn.arguments import (
    FitContext,
    further_arguments,
    weight_argument,
    weight_name,
)
from flower_cl.learners.sklearn.dtypes import casts_for
from flower_cl.learners.sklearn.examples import Examples
from flower_cl.learners.sklearn.settings import (
    class_changes,
    constraint_changes,
    count_categories,
    pool_changes,
    runtime_changes,
    seed_changes,
    unfitted,
)
from flower_cl.learners.sklearn.targets import takes_only_columns
from flower_cl.tasks import Task

DEFAULT_FOLDS = 5
TOO_FEW = (2, 5, 10, 30, 100, math.inf)
"""After a failure, classes that the party lacks are left out if they have fewer rows than these."""
REFUSALS = (ValueError, TypeError, NotImplementedError, AssertionError)


@dataclass(frozen=True)
class Fitted:
    """A fitted estimator, with its classes and its columns' types. None after a single class."""

    estimator: Any = None
    known: Ints = field(default_factory=lambda: np.empty(0, np.intp))
    casts: Sequence[Cast] = ()


@dataclass(frozen=True)
class Fit:
    """One fit of a copy of ``blank``, the estimator as its owner configured it.

    The first of the ``rows`` are the party's, one for each of its ``groups``.

    Attributes
    ----------
    spelling : the task's classes, as the settings of ``blank`` call them.
    listed : the classes for which those settings were written.
    """

    blank: Any
    task: Task
    context: FitContext
    spelling: Sequence[Label]
    listed: Sequence[Label]
    rows: PlainRows
    groups: Ints

    @property
    def own(self) -> int:
        """How many of the rows are the party's."""
        return len(self.groups)

    @property
    def _has_classes(self) -> bool:
        return self.task.kind.has_classes

    def to(self, targets: Floats, weights: Floats) -> Fitted:
        """Fit to the first form of the targets that works. If none does, raise the first error."""
        errors = []
        for examples, left_out in self._forms(targets, weights):
            try:
                with config_context(enable_metadata_routing=False):
                    fitted = self._attempt(examples)
            except Exception as error:
                if not _is_a_refusal(error):
                    raise
                errors.append(error)
                continue
            if left_out:
                warnings.warn(
                    f"{type(self.blank).__name__} can't be fitted with the rows that it has of "
                    f"{listing(left_out)}, so it does without them: {errors[0]}",
                    stacklevel=2,
                )
            return fitted
        if isinstance(errors[0], REFUSALS):
            raise errors[0]
        raise ValueError(str(errors[0])) from errors[0]  # callers know no library's own

    # The forms of the targets

    def _forms(self, targets: Floats, weights: Floats) -> Iterator[tuple[Examples, list[Label]]]:
        """Ever simpler forms of the targets, each with the classes that it leaves out."""
        takes_copies = self._weight_name is not None and not self._splits_its_rows(targets)
        form = Examples.soft if takes_copies else Examples.hard
        first = form(targets, weights, self.task)
        if self._folds and self._has_classes:
            first = first.without_rare(self._folds, self.own)
        yield first, []

        plain = Examples.hard(targets, weights, self.task).with_whole_weights()
        if self._weight_name and not np.array_equal(plain.weights, first.weights):
            yield plain, []
        if not self._has_classes:
            yield from self._within_own_range(plain)
            return
        size = len(plain)
        for fewest in TOO_FEW:
            common = plain.without_rare(fewest, self.own)
            if len(common) < size:
                size = len(common)
                lost = np.setdiff1d(plain.answers, common.answers)
                yield common, [self.task.classes[code] for code in lost]

    def _within_own_range(self, plain: Examples) -> Iterator[tuple[Examples, list[Label]]]:
        """The targets, clipped to the party's own. A model of counts refuses a negative one."""
        if self.context.train is not None:
            own = self.context.train.labels.astype(np.float32)
            clipped = plain.answers.clip(own.min(), own.max())
            if not np.array_equal(clipped, plain.answers):
                yield replace(plain, answers=clipped), []

    def _splits_its_rows(self, targets: Floats) -> bool:
        return self.own < len(targets) and stopping.splits_its_rows(self.blank)

    @cached_property
    def _weight_name(self) -> str | None:
        return weight_name(self.blank, "fit", self.context.arguments)

    @cached_property
    def _folds(self) -> int:
        """The most folds in which any part cross-validates. A class needs a row in each."""
        counts = [0]
        for part in parts_of(self.blank).values():
            folds = getattr(part, "cv", 0)
            is_default = folds is None and not type(part).__name__.startswith("Ridge")
            counts.append(DEFAULT_FOLDS if is_default else getattr(folds, "n_splits", folds))
        return max(count for count in counts if isinstance(count, int))

    # One attempt

    def _attempt(self, examples: Examples) -> Fitted:
        """Fit, and retry without our validation rows if a booster's subclass passes its own."""
        try:
            return self._to_examples(examples, with_validation=True)
        except TypeError:
            booster = last_step(self.blank)[1]
            if not booster_of(booster) or takes(booster, "fit", "eval_set"):
                raise
        return self._to_examples(examples, with_validation=False)

    def _to_examples(self, examples: Examples, *, with_validation: bool) -> Fitted:
        known: Ints = np.empty(0, np.intp)
        if self._has_classes:
            known, answers = np.unique(examples.answers, return_inverse=True)
            examples = replace(examples, answers=answers)
        if len(known) == 1:
            return Fitted(None, known)
        fresh = unfitted(self.blank)
        arguments = further_arguments(fresh, self.context.arguments)
        self._configure(fresh, examples, known)
        casts = casts_for(fresh, self.rows, arguments)
        rows = cast(self.rows, casts)
        fitted = Fitted(fresh, known, casts)

        boosters = stopping.boosters_that_stop(fresh, arguments)
        if with_validation and boosters and not self._hold_out_by_themselves(boosters, examples):
            self._fit_stopping(fitted, boosters, rows, examples, arguments)
        else:
            answers = examples.answers
            if not self._has_classes and takes_only_columns(fresh):
                answers = answers.reshape(len(answers), -1)
            self._fit(
                fresh, take(rows, examples.positions), answers, self._with(examples, arguments)
            )
        return fitted

    def _fit(self, fresh: Any, rows: PlainRows, answers: Any, arguments: dict[str, Any]) -> None:
        fresh.fit(rows, answers, **arguments)

    def _as_answers(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Labels that are no classes, as the estimator takes them."""
        return labels.astype(np.float32)

    def _configure(self, fresh: Any, examples: Examples, known: Ints) -> None:
        classes = None
        if self._has_classes:
            shares = np.bincount(examples.answers, examples.weights)
            names = [self.spelling[code] for code in known]
            classes = FitClasses(names, self.listed, self.spelling, shares / shares.sum())
        parts = parts_of(fresh)
        choices = [choice for part in parts.values() for choice in candidates_of(part)]
        readers = readers_of(fresh)
        for prefix, part in [*parts.items(), *((None, choice) for choice in choices)]:
            settings = parameters_of(part, deep=False)
            changes = runtime_changes(part, settings, self.context.arguments) | pool_changes(
                part, settings
            )
            if prefix is not None:
                changes |= seed_changes(part, prefix, settings, self.task.seed)
            if classes is not None:
                changes |= class_changes(part, settings, classes)
            if any(part is reader for reader in readers):
                changes |= constraint_changes(part, settings, names_of(self.rows))
                count_categories(part, self.context)
            change(part, changes)

    def _with(self, examples: Examples, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments | weight_argument(self._weight_name, examples.weights)

    # Early stopping

    def _hold_out_by_themselves(self, boosters: list[Booster], examples: Examples) -> bool:
        """Whether the boosters may choose rows to stop by, as is right if all are the party's."""
        has_only_own = self.own == len(examples) and self.context.validation is None
        return has_only_own and all(booster.holds_out_rows for booster in boosters)

    def _fit_stopping(
        self,
        fitted: Fitted,
        boosters: list[Booster],
        rows: PlainRows,
        examples: Examples,
        arguments: dict[str, Any],
    ) -> None:
        """Fit an estimator in which these boosters stop early."""
        fresh = fitted.estimator
        training, validation = self._divided(fitted, rows, examples)
        inputs = take(rows, training.positions)
        first = boosters[0].estimator
        if validation is not None and first is last_step(fresh)[1] and _can_run_steps_apart(fresh):
            stopping.fit_stopping(
                fresh, inputs, training.answers, validation, self._with(training, arguments)
            )
            return
        if validation is not None and grids_of(fresh) and first is fresh.estimator:
            arguments = boosters[0].validation_arguments(validation) | arguments
            fresh.fit(inputs, training.answers, **self._with(training, arguments))
            return
        # A wrapper can't pass rows on, so each booster first finds its length outside it.
        lengths = [
            self._length(fresh, one.estimator, inputs, training, validation, arguments)
            for one in boosters
        ]
        for booster, rounds in zip(boosters, lengths, strict=True):
            booster.stop_after(rounds, arguments)
        inputs = take(rows, examples.positions)
        self._fit(fresh, inputs, examples.answers, self._with(examples, arguments))

    def _length(
        self,
        fresh: Any,
        booster: Any,
        inputs: PlainRows,
        training: Examples,
        validation: Validation | None,
        arguments: dict[str, Any],
    ) -> int | None:
        """The rounds that a booster needs, from a trial fit outside its wrapper.

        None where such a trial would not be like its fit inside.
        """
        parts = parts_of(fresh).values()
        changes_targets = any(isinstance(part, TransformedTargetRegressor) for part in parts)
        if validation is None or changes_targets or not _can_run_steps_apart(fresh):
            return None
        trial = stopping.unwrapped(fresh, booster)
        bare = {name.rpartition("__")[2]: value for name, value in arguments.items()}
        its_own = {name: value for name, value in bare.items() if takes(booster, "fit", name)}
        given = further_arguments(trial, its_own)
        given |= weight_argument(weight_name(trial, "fit", {}), training.weights)
        stopping.fit_stopping(trial, inputs, training.answers, validation, given)
        tried = booster_of(last_step(trial)[1])
        assert tried is not None
        return tried.rounds_taken()

    def _divided(
        self, fitted: Fitted, rows: PlainRows, examples: Examples
    ) -> tuple[Examples, Validation | None]:
        """The examples to train on, and the validation rows to stop by, if there are any."""
        validation = self._validation(fitted)
        if validation is not None:
            return examples, validation
        by_class = self._has_classes
        is_held = stopping.held_out(examples, self.groups, self.task.seed, by_class=by_class)
        if not is_held.any():
            return examples, None
        held = examples.where(is_held)
        weights = None if (held.weights == 1).all() else held.weights
        return examples.where(~is_held), Validation(
            take(rows, held.positions), held.answers, weights
        )

    def _validation(self, fitted: Fitted) -> Validation | None:
        """The party's validation rows, except for those of classes that this fit lacks."""
        validation = self.context.validation
        if validation is None:
            return None
        answers: NDArray[Any]
        if not self._has_classes:
            answers = self._as_answers(validation.labels)
        else:
            codes = encode(validation.labels, self.task.classes)
            usable = np.flatnonzero(np.isin(codes, fitted.known))
            validation = validation.at(usable)
            answers = np.searchsorted(fitted.known, codes[usable])
        if not len(answers):
            return None
        return Validation(cast(self.context.read(validation.rows), fitted.casts), answers, None)


def _can_run_steps_apart(estimator: Any) -> bool:
    """Whether no step resamples. Such a step has no ``transform``, so only its Pipeline runs it."""
    return not any(hasattr(part, "fit_resample") for part in parts_of(estimator).values())


def _is_a_refusal(error: Exception) -> bool:
    if isinstance(error, SetupError):
        return False
    return isinstance(error, REFUSALS) or is_booster_error(error)
