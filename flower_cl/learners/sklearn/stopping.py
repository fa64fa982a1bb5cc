"""Early stopping: who asks for it, and how each booster is given the rows to stop by."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from flower_cl.core.arrays import Ints, PlainRows
from flower_cl.core.seeds import stream
from flower_cl.learners.introspection import (
    HISTOGRAM,
    aliases,
    change,
    library_of,
    parameters_of,
    parts_of,
    passes_on,
    takes,
)
from flower_cl.learners.sklearn.examples import Examples

HELD_OUT_SHARE = 0.2
ENOUGH_OWN_ROWS = 10
PATIENCE = ("early_stopping_rounds",)
CATBOOST_LENGTHS = ("n_estimators", "iterations", "num_boost_round", "num_trees")
CATBOOST_STOPPING = ("early_stopping_rounds", "od_wait", "od_pval", "od_type", "use_best_model")


def wants_rows(part: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether it is a booster that is set to stop early, by rows that it can be given."""
    library = library_of(part)
    if library is None:
        return False
    settings = parameters_of(part, deep=False)
    settings |= {name.rpartition("__")[2]: value for name, value in arguments.items()}
    if library == HISTOGRAM:
        is_on = settings["early_stopping"] is True and settings["validation_fraction"] is not None
        return is_on and passes_on(part, "X_val")
    if not passes_on(part, "eval_set"):
        return False  # a subclass that finds its rows by itself
    if library == "catboost":
        return any(map(settings.get, CATBOOST_STOPPING)) and not settings.get("eval_fraction")
    waits = any((settings.get(name) or 0) > 0 for name in aliases(part, PATIENCE))
    return waits or any(map(_stops, settings.get("callbacks") or ()))


def splits_its_rows(estimator: Any) -> bool:
    """Whether a part of it holds out rows by itself, and so must get no row twice."""
    for part in parts_of(estimator).values():
        settings = parameters_of(part, deep=False)
        if settings.get("eval_fraction"):
            return True
        if settings.get("validation_fraction") is None:
            continue
        if library_of(part) == HISTOGRAM and part is estimator and wants_rows(part, {}):
            continue
        if settings.get("early_stopping", settings.get("n_iter_no_change") is not None) is True:
            return True
    return False


def held_out(examples: Examples, groups: Ints, seed: int, *, by_class: bool) -> NDArray[np.bool_]:
    """The examples of a share of the party's rows or, if it has too few, of all the rows.

    The party's rows come first, and each has one of the ``groups``. A group is held out whole, and
    every class keeps a row to learn from.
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


def stopping_arguments(
    booster: Any, rows: PlainRows, answers: NDArray[Any], weights: Any = None
) -> dict[str, Any]:
    """Those that give a booster these rows to stop by."""
    library = library_of(booster)
    if library == HISTOGRAM:
        return {"X_val": rows, "y_val": answers, "sample_weight_val": weights}
    if library == "catboost":
        return {"eval_set": (rows, answers)}
    arguments: dict[str, Any] = {"eval_set": [(rows, answers)]}
    if takes(booster, "fit", "eval_X"):
        arguments = {"eval_X": rows, "eval_y": answers}
    if library == "xgboost":
        arguments["verbose"] = False
    if weights is not None:
        name = "sample_weight_eval_set" if library == "xgboost" else "eval_sample_weight"
        arguments[name] = [weights]
    return arguments


def fit_stopping(
    estimator: Any, rows: PlainRows, answers: Any, judges: Any, arguments: dict[str, Any]
) -> None:
    """Fit a booster or its Pipeline. The ``judges`` pass through steps that never saw them."""
    judged_rows, *judged = judges
    if not isinstance(estimator, Pipeline):
        estimator.fit(rows, answers, **stopping_arguments(estimator, *judges) | arguments)
        return
    name, last = estimator.steps[-1]
    prefix = f"{name}__"
    for_last = {key: value for key, value in arguments.items() if key.startswith(prefix)}
    if len(estimator) > 1:
        head = estimator[:-1]
        for_head = {key: value for key, value in arguments.items() if key not in for_last}
        rows = head.fit_transform(rows, answers, **for_head)
        judged_rows = head.transform(judged_rows)
        estimator.steps = [*head.steps, (name, last)]
    for_last = {key.removeprefix(prefix): value for key, value in for_last.items()}
    fit_stopping(last, rows, answers, (judged_rows, *judged), for_last)


def unwrapped(estimator: Any, booster: Any) -> Any:
    """A copy of one of its boosters, behind only the steps through which that gets its rows."""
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


def rounds_taken(booster: Any) -> int | None:
    """How many rounds a fitted booster found best, if it stopped by any rows."""
    match library_of(booster):
        case "xgboost":
            best = getattr(booster, "best_iteration", None)
            return None if best is None else int(best) + 1
        case "lightgbm":
            return int(booster.best_iteration_) or None
        case "catboost":
            return int(booster.tree_count_)
    return int(booster.n_iter_)


def stop_after(booster: Any, rounds: int | None, arguments: dict[str, Any]) -> None:
    """Have an unfitted booster take so many rounds, or all of its own, with no rows to stop by."""
    library = library_of(booster)
    settings = parameters_of(booster, deep=False)
    lengths = aliases(booster, ["n_estimators"])
    changes: dict[str, Any] = dict.fromkeys(filter(settings.get, aliases(booster, PATIENCE)))
    if library == HISTOGRAM:
        changes = {"early_stopping": False}
        lengths = ["max_iter"]
    elif library == "catboost":  # it takes no None for a setting, and fails on none of these
        changes = {"use_best_model": False}
        lengths = list(CATBOOST_LENGTHS)
    elif settings.get("callbacks"):
        changes["callbacks"] = [one for one in settings["callbacks"] if not _stops(one)]
    if rounds is not None:
        stated = [name for name in lengths if settings.get(name) is not None]
        changes |= dict.fromkeys(stated or lengths[:1], rounds)
    change(booster, changes)
    for name in list(arguments):
        key = name.rpartition("__")[2]
        if key == "callbacks":
            arguments[name] = [one for one in arguments[name] if not _stops(one)]
        elif key in CATBOOST_STOPPING:
            del arguments[name]


def _stops(callback: Any) -> bool:
    return any("EarlyStopping" in kind.__name__ for kind in type(callback).__mro__)
