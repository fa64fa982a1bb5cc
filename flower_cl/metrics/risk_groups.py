"""An assessment's figures for events and times: survival curves by risk group.

They are at the run's times only, so no row's own time is among them.
"""

import math
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats
from flower_cl.metrics.assessment import Curves, Risk, RiskGroup, ScoredRows, Target, bins_of
from flower_cl.metrics.censored import kaplan_meier
from flower_cl.metrics.scoring import Metric
from flower_cl.tasks.base import TaskKind

RISKS: tuple[Risk, ...] = get_args(Risk)
FEWEST_IN_A_GROUP = 5


def figures_by_risk(scored: ScoredRows, main: Metric) -> dict[str, Any]:
    """An assessment's "scores", "targets" and "curves"."""
    labels, kind = scored.labels, scored.kind
    times = np.array(kind.classes, float)
    groups = {model: _groups(labels, kind, x, times) for model, x in scored.outputs.items()}
    drawn = {model: found for model, found in groups.items() if found}
    return {
        "scores": scored.scores(main),
        "targets": _at_usual_time(scored),
        "curves": Curves(times=times.tolist(), groups=drawn) if drawn else None,
    }


def _groups(labels: NDArray[Any], kind: TaskKind, curves: Floats, times: Floats) -> list[RiskGroup]:
    """Split the rows into thirds by a model's risks. Equal risks share a group."""
    thirds = bins_of(kind.answers(curves), len(RISKS))
    groups = []
    for third, risk in enumerate(RISKS):
        among = thirds == third
        if among.sum() < FEWEST_IN_A_GROUP:
            continue
        observed = kaplan_meier(labels[among], times)
        is_known = (times <= labels["time"][among].max()) | (observed == 0)
        group = RiskGroup(
            risk=risk,
            rows=among.sum(),
            observed=observed[is_known].tolist(),
            predicted=curves[among].mean(axis=0, dtype=float).tolist(),
        )
        groups.append(group)
    return groups


def _at_usual_time(scored: ScoredRows) -> list[Target]:
    """Observed and predicted survival to the run's time that is nearest to the rows' median."""
    outcomes = {
        model: scored.kind.outcomes(scored.labels, x) for model, x in scored.outputs.items()
    }
    predicted, true, label = outcomes["together"]
    target = Target(
        label=label,
        true=np.clip(true.mean(dtype=float), 0, 1),
        spread=true.std(dtype=float),
        predicted={model: x.predicted.mean(dtype=float) for model, x in outcomes.items()},
        error=np.std(predicted - true, dtype=float) / math.sqrt(len(true)),
    )
    return [target]
