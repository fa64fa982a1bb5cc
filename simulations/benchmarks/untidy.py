"""Does joining ever hurt? Each final model against the same estimator, fitted outside the run."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import clone, is_regressor

from flower_cl import simulate
from simulations.benchmarks.harness import flags, show, sweep
from simulations.benchmarks.untidy_setups import QUANTILE, SETUPS, Array, Member, setup_of

METRICS: dict[str, Callable[..., float]] = {
    "accuracy": lambda truth, predicted: np.mean(truth == predicted),
    "balanced": metrics.balanced_accuracy_score,
    "AUC": metrics.roc_auc_score,
    "R2": metrics.r2_score,
    "pinball": partial(metrics.d2_pinball_score, alpha=QUANTILE),
}
RESAMPLES = 50
LEAST_LOSS = 0.01
"""A model is clearly worse if it loses more than this, and more than two standard errors."""


def outside(member: Member) -> Callable[[Array, str], Array]:
    """The party's estimator on its own rows. XGBoost needs its classes numbered from 0."""
    rows, labels = member.party.train
    model = clone(member.party.model)
    if is_regressor(model):
        return partial(answers, model.fit(rows, labels))
    classes, codes = np.unique(labels, return_inverse=True)
    model.fit(rows, codes)

    def answer(rows: Array, metric: str) -> Array:
        predicted = answers(model, rows, metric)
        return predicted if metric == "AUC" else classes[predicted]

    return answer


def answers(model: Any, rows: Array, metric: str) -> Array:
    """What that metric takes."""
    return np.asarray(model.predict_proba(rows)[:, -1] if metric == "AUC" else model.predict(rows))


def metrics_of(member: Member, classes: int) -> tuple[str, ...]:
    """Its own, or else all that suit its task."""
    if member.metrics:
        return member.metrics
    if classes == 0:
        return ("R2",)
    return ("accuracy", "AUC") if classes == 2 else ("accuracy",)


def compared(metric: str, truth: Array, alone: Array, joined: Array) -> dict[str, Any]:
    """Both scores, and the standard error of their difference over resamples of the rows."""
    score = METRICS[metric]
    draws = np.random.RandomState(0).randint(len(truth), size=(RESAMPLES, len(truth)))
    gains = [score(truth[x], joined[x]) - score(truth[x], alone[x]) for x in draws]
    return {"alone": score(truth, alone), "joined": score(truth, joined), "error": np.std(gains)}


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """A row for each party that has people of its own, and each of its metrics."""
    setup = setup_of(folder, case, seed)
    parties = [member.party for member in setup.members]
    rows = []
    with warnings.catch_warnings(action="ignore"):
        result = simulate(setup.strategy, parties, setup.pool, seed=seed, workers=1)
        for member in setup.members:
            if member.test is None:
                continue
            name = member.party.name
            people, truth = member.test
            alone = outside(member)
            for metric in metrics_of(member, len(result.classes_)):
                predicted = alone(people, metric), answers(result.models[name], people, metric)
                about = {
                    "party": name,
                    "verdict": result.verdicts["verdict"][name],
                    "metric": metric,
                }
                rows.append(about | compared(metric, truth, *predicted))
    return pd.DataFrame(rows)


def report(runs: pd.DataFrame) -> None:
    """A model counts as clearly worse if it is so by any of its metrics."""
    runs = runs.assign(gain=runs["joined"] - runs["alone"])
    runs["worse"] = -runs["gain"] > np.maximum(2 * runs["error"], LEAST_LOSS)
    models = runs.groupby(["case", "seed", "party"], sort=False).agg(
        gain=("gain", "first"),
        least=("gain", "min"),
        worse=("worse", "any"),
        verdict=("verdict", "first"),
    )
    models["kept"] = models["verdict"] == "kept its own"
    by_case = models.groupby("case", sort=False).agg(
        models=("gain", "size"),
        kept=("kept", "sum"),
        worse=("worse", "sum"),
        gain=("gain", "mean"),
        least=("least", "min"),
    )
    show("By set-up. The gain is by a party's first metric", by_case)
    show("By verdict", models.groupby("verdict")["gain"].agg(["size", "mean", "min"]))
    show("Clearly worse, or by over 0.05", runs[runs["worse"] | (runs["gain"] < -0.05)])
    print(f"\n{models['worse'].sum()} of {len(models)} models are clearly worse.")


if __name__ == "__main__":
    args = flags(__doc__, SETUPS, seeds=5)
    report(sweep(partial(measure, args.data), args))
