"""Early stopping: choosing the validation rows, and getting them to a booster."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from flower_cl.core.arrays import Ints, PlainRows
from flower_cl.core.seeds import stream
from flower_cl.learners.boosters import booster_of
from flower_cl.learners.boosters.base import Booster, Validation
from flower_cl.learners.introspection import parameters_of, parts_of
from flower_cl.learners.sklearn.examples import Examples

HELD_OUT_SHARE = 0.2
ENOUGH_OWN_ROWS = 10


def boosters_that_stop(estimator: Any, arguments: Mapping[str, Any]) -> list[Booster]:
    """The boosters in an estimator that are set to stop early, and can be given rows to do so."""
    boosters = filter(None, map(booster_of, parts_of(estimator).values()))
    return [booster for booster in boosters if booster.wants_validation(arguments)]


def splits_its_rows(estimator: Any) -> bool:
    """Whether a part of the estimator holds out rows by itself, and so must get no row twice."""
    for part in parts_of(estimator).values():
        settings = parameters_of(part, deep=False)
        if settings.get("eval_fraction"):
            return True
        if settings.get("validation_fraction") is None:
            continue
        booster = booster_of(part) if part is estimator else None
        if booster and booster.holds_out_rows and booster.wants_validation({}):
            continue  # it is given validation rows instead
        if settings.get("early_stopping", settings.get("n_iter_no_change") is not None) is True:
            return True
    return False


def held_out(examples: Examples, groups: Ints, seed: int, *, by_class: bool) -> NDArray[np.bool_]:
    """A mask of the examples to stop by: a share of the party's rows or, with too few, of all.

    The party's rows come first, and each has one of the ``groups``. A group is held out whole, and
    every class keeps a row to train on.
    """
    own = len(groups)
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    leader = np.arange(max(examples.positions.max() + 1, own))
    leader[:own] = first_rows[group_of_row]
    examples = replace(examples, positions=leader[examples.positions])
    order = np.lexsort((-examples.weights, examples.positions))
    rows, first = np.unique(examples.positions[order], return_index=True)
    strata = examples.answers[order][first] if by_class else np.zeros(len(rows))
    is_open = rows < own if own >= ENOUGH_OWN_ROWS else np.full(len(rows), True)
    rng = stream(seed, "early stopping")
    chosen: list[int] = []
    for stratum in np.unique(strata[is_open]):
        members = rng.permutation(rows[is_open & (strata == stratum)])
        count = max(round(HELD_OUT_SHARE * len(members)), 1)
        chosen.extend(members[: min(count, len(members) - 1)])
    is_held = np.isin(examples.positions, chosen)
    if by_class:
        lost = np.setdiff1d(examples.answers, examples.answers[~is_held])
        is_held &= ~np.isin(examples.positions, examples.positions[np.isin(examples.answers, lost)])
    return is_held


def fit_stopping(
    estimator: Any,
    rows: PlainRows,
    answers: Any,
    validation: Validation | None,
    arguments: dict[str, Any],
) -> None:
    """Fit a booster, or a Pipeline that ends in one, and stop early by any ``validation`` rows.

    Those rows pass through the Pipeline's steps, which are fitted without them.
    """
    if booster := booster_of(estimator):
        stopping = {} if validation is None else booster.validation_arguments(validation)
        booster.fit(rows, answers, stopping | arguments)
        return
    name, last = estimator.steps[-1]
    prefix = f"{name}__"
    for_last = {key: value for key, value in arguments.items() if key.startswith(prefix)}
    if len(estimator) > 1:
        head = estimator[:-1]
        for_head = {key: value for key, value in arguments.items() if key not in for_last}
        rows = head.fit_transform(rows, answers, **for_head)
        if validation is not None:
            validation = validation._replace(rows=head.transform(validation.rows))
        estimator.steps = [*head.steps, (name, last)]
    for_last = {key.removeprefix(prefix): value for key, value in for_last.items()}
    fit_stopping(last, rows, answers, validation, for_last)


def unwrapped(estimator: Any, booster: Any) -> Any:
    """A copy of a booster in the estimator, behind only the steps that prepare its rows."""
    steps = []
    for part in parts_of(estimator).values():
        if isinstance(part, Pipeline) and any(
            one is booster for one in parts_of(part[-1]).values()
        ):
            steps += [step for _, step in part.steps[:-1]]
    if not steps:
        return copy.deepcopy(booster)
    named = [(f"step {number}", step) for number, step in enumerate(steps)]
    return copy.deepcopy(Pipeline([*named, ("model", booster)]))
