"""Fitting a survival estimator, which takes events and times, to a party's rows and to curves."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning

from flower_cl.core.arrays import Floats, Ints, PlainRows
from flower_cl.core.seeds import stream
from flower_cl.data.labels import Label
from flower_cl.data.records import observations_of
from flower_cl.learners.boosters import adapter_of, booster_of
from flower_cl.learners.introspection import change, last_step, parts_of
from flower_cl.learners.sklearn import stopping
from flower_cl.learners.sklearn.examples import Examples
from flower_cl.learners.sklearn.fit import Fit, Fitted
from flower_cl.learners.sklearn.settings import unfitted
from flower_cl.learners.sklearn.targets import ancestors_of, loss_of, predictor_of
from flower_cl.learners.survival.hazards import cumulative_hazards
from flower_cl.tasks.survival import Survival

HAZARDS_AT_EVENTS = (0.307, 1.693)
"""A curve's stand-in events come when it has gathered so much hazard: on average, the earlier half
of its events do at the first, and the later half at the second."""
STEPS_IN_DOUBLING = 6
"""Their times are rounded, since a survival tree's work grows with the distinct times."""
MOST_DOUBLINGS = 10
"""One that is so many doublings beyond the run's last time is censored there."""
REMEDIES: dict[str, dict[str, float]] = {
    "CoxPHSurvivalAnalysis": {"alpha": 1.0},
    "CoxnetSurvivalAnalysis": {"alpha_min_ratio": 0.1},
}
"""The penalty that a Cox model is given, if it has no solution with less."""


@dataclass(frozen=True)
class SurvivalFit(Fit):
    """One fit of a survival estimator. The party's own rows keep their exact events and times.

    Attributes
    ----------
    unit : the time that the estimator is given as 1.
    earliest : the least time that it is given, in that unit.
    """

    unit: float = 1.0
    earliest: float = 0.0

    def to(self, targets: Floats, weights: Floats) -> Fitted:
        """Fit. Stand-in events can be very late, and many models of the time start from about 1."""
        curves = targets[~self._kind.observed(targets).rows]
        if not len(curves) or getattr(predictor_of(self.blank), "base_score", None) is not None:
            return self._with_any_penalty(targets, weights)
        times = stand_in_events(curves, self._kind.times)["time"]
        if loss_of(predictor_of(self.blank)) == "ipcwls":  # it takes no time below 1
            early = float(np.quantile(times, 0.01))
            return replace(self, unit=early, earliest=1.0)._with_any_penalty(targets, weights)
        return replace(self, unit=float(np.median(times)))._with_any_penalty(targets, weights)

    @property
    def _kind(self) -> Survival:
        return Survival(self.task.classes)

    def _with_any_penalty(self, targets: Floats, weights: Floats) -> Fitted:
        """Fit, and if a Cox model has no solution, fit it again with a penalty."""
        remedy = _remedy_for(predictor_of(self.blank))
        if not remedy:
            return super().to(targets, weights)
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                if "alpha" in remedy:  # it would go on, to coefficients that mean nothing
                    warnings.simplefilter("error", LinAlgWarning)
                    warnings.simplefilter("error", ConvergenceWarning)
                return super().to(targets, weights)
        except (ValueError, ArithmeticError, LinAlgWarning, ConvergenceWarning):
            penalised = unfitted(self.blank)
        change(predictor_of(penalised), remedy)
        fitted = Fit.to(replace(self, blank=penalised), targets, weights)
        setting = ", ".join(f"{name}={value}" for name, value in remedy.items())
        warnings.warn(
            f"{type(predictor_of(penalised)).__name__} has no solution on these rows, as when a "
            f"column is constant or events are few. It is fitted with {setting} instead. Set a "
            "penalty yourself to choose another.",
            stacklevel=1,
        )
        return fitted

    def _forms(self, targets: Floats, weights: Floats) -> Iterator[tuple[Examples, list[Label]]]:
        kind = self._kind
        own, events, times = kind.observed(targets)
        copies = 1 if own.all() else len(HAZARDS_AT_EVENTS)
        # The party's rows count as much as a curve's events together: by weight, or by repeats.
        repeats = copies if self._weight_name is None and not self._folds else 1
        labels = np.concatenate(
            [
                observations_of(events, times).repeat(repeats),
                stand_in_events(targets[~own], kind.times).ravel(),
            ]
        )
        positions = np.concatenate(
            [np.flatnonzero(own).repeat(repeats), np.flatnonzero(~own).repeat(copies)]
        )
        if not own.all() and "CoxnetSurvivalAnalysis" in ancestors_of(predictor_of(self.blank)):
            # With many tied times it misjudges its deviance, and stops at the start of its path.
            labels["time"] *= 1 + 1e-6 * stream(self.task.seed, "ties").random(len(labels))
        shares = np.where(own, weights * (copies // repeats), weights)
        yield Examples(positions, self._as_answers(labels), shares[positions]), []

    def _configure(self, fresh: Any, examples: Examples, known: Ints) -> None:
        super()._configure(fresh, examples, known)
        for part in parts_of(fresh).values():
            if getattr(part, "low_memory", None) is False:
                change(part, {"low_memory": True})  # a tree would keep a whole curve in each node

    def _as_answers(self, labels: NDArray[Any]) -> NDArray[Any]:
        times = np.maximum(labels["time"] / self.unit, self.earliest)
        scaled = observations_of(labels["event"], times)
        return adapter_of(predictor_of(self.blank)).survival_answers(scaled)

    def _fit(self, fresh: Any, rows: PlainRows, answers: Any, arguments: dict[str, Any]) -> None:
        if booster_of(last_step(fresh)[1]):  # its own fit may not take censored times
            stopping.fit_stopping(fresh, rows, answers, None, arguments)
        else:
            fresh.fit(rows, answers, **arguments)


def stand_in_events(curves: Floats, times: Floats) -> NDArray[Any]:
    """A few events for each survival curve, from which an estimator learns that curve.

    Past the last time a curve goes on at its mean hazard. If it were censored there, then where
    events are rare most curves would have none, and so teach nothing.

    >>> stand_in_events(np.exp(-np.array([[1.0, 2.0]])), np.array([1, 2]))["time"].round(1).tolist()
    [[0.3, 1.8]]
    """
    hazards = np.pad(cumulative_hazards(curves), ((0, 0), (1, 0)))
    edges = np.concatenate([[0], times])
    rows = np.arange(len(curves))[:, None]
    wanted = np.array(HAZARDS_AT_EVENTS)
    before = (hazards[:, None, :] < wanted[:, None]).sum(axis=2) - 1
    is_later = before == len(times)
    first, last = np.where(is_later, 0, before), np.where(is_later, before, before + 1)
    rise = (hazards[rows, last] - hazards[rows, first]).clip(min=1e-12)
    exact = edges[first] + (wanted - hazards[rows, first]) / rise * (edges[last] - edges[first])
    doublings = np.round(np.log2(exact / times[-1]) * STEPS_IN_DOUBLING) / STEPS_IN_DOUBLING
    rounded = times[-1] * 2 ** doublings.clip(max=MOST_DOUBLINGS)
    return observations_of(doublings < MOST_DOUBLINGS, rounded)


def _remedy_for(last: Any) -> dict[str, float]:
    """The settings of a stronger penalty, for a Cox model that has little or none."""
    for name in ancestors_of(last) & REMEDIES.keys():
        if getattr(last, "alphas", None) is None and not np.any(getattr(last, "alpha", 0)):
            return REMEDIES[name]
    return {}
