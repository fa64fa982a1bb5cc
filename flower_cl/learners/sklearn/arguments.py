"""What a fit is given besides its rows: their weights, and the party's ``fit_params``.

Fits run with scikit-learn's metadata routing off, so a result never depends on that switch.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from flower_cl.core.arrays import Floats, PlainRows
from flower_cl.data.holdings import Labeled, names_weights
from flower_cl.data.rows import Rows
from flower_cl.learners.introspection import (
    estimator_kind,
    grids_of,
    last_step,
    parameters_of,
    takes,
)


@dataclass(frozen=True)
class FitContext:
    """What a party has that its estimator's fits may use. It is no part of a saved model.

    Attributes
    ----------
    arguments : the party's ``fit_params``.
    train : all its labeled rows, for whose classes its settings were written.
    validation : the rows by which a fit stops early.
    read : turns any of these rows into what the estimator takes.
    """

    arguments: Mapping[str, Any] = field(default_factory=dict)
    train: Labeled | None = None
    validation: Labeled | None = None
    pool: Rows | None = None
    read: Callable[[Rows], PlainRows] = field(default=attrgetter("plain"))


def weight_name(estimator: Any, method: str, stated: Mapping[str, Any]) -> str | None:
    """The keyword by which a method takes the rows' weights, or None if it takes none.

    A keyword among the owner's ``stated`` arguments comes first.
    """
    for name in addressed(estimator, dict.fromkeys(filter(names_weights, stated))):
        if method == "fit" and name.startswith(last_step(estimator)[0]):
            return name
    prefix, last = last_step(estimator)
    if not takes(last, method, "sample_weight"):
        return None
    # A meta-estimator accepts weights that its members may then refuse.
    members = [part for part in parameters_of(last).values() if estimator_kind(part)]
    if not all(weight_name(part, "fit", {}) for part in members):
        return None
    # Nor can it hand them to a Pipeline, unless it uses them to draw rows.
    draws_rows = hasattr(last, "bootstrap_features")
    if any(isinstance(part, Pipeline) for part in members) and not draws_rows:
        return None
    return f"{prefix}sample_weight"


def weight_argument(name: str | None, weights: Floats) -> dict[str, Any]:
    """The keyword argument for the weights. Empty if there is no keyword, or they are all 1."""
    if name is None or (weights == 1).all():
        return {}
    if weights.dtype.kind == "i":
        return {name: weights}
    return {name: weights.astype(np.float64)}


def further_arguments(estimator: Any, stated: Mapping[str, Any]) -> dict[str, Any]:
    """The party's ``fit_params``, except for weights, which come with the rows.

    They are copied, since a callback remembers its fit.
    """
    others = {name: value for name, value in stated.items() if not names_weights(name)}
    return addressed(estimator, copy.deepcopy(others))


def addressed(estimator: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with the prefixes that take them to the steps of a Pipeline.

    A bare name goes to the last step whose ``fit`` names it, or else to the final step.
    """
    if grids_of(estimator):  # a search passes them on
        return addressed(estimator.estimator, arguments)
    if not isinstance(estimator, Pipeline):
        return dict(arguments)
    found = {}
    for name, value in arguments.items():
        if "__" in name:
            found[name] = value
            continue
        takers = [pair for pair in estimator.steps if takes(pair[1], "fit", name)]
        if names_weights(name) or not takers:
            takers = estimator.steps
        step, taker = takers[-1]
        inner = addressed(taker, {name: value})
        found |= {f"{step}__{key}": value for key in inner}
    return found
