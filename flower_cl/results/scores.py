"""Each party's alone against together, over one run or several seeds, and what that says."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from flower_cl.errors import listing

METRIC_NAMES = {"auc": "AUC", "f1": "F1", "r2": "R²", "custom": "score"}
NO_CHANGE = 0.0005
"""A smaller gain or loss shows as 0.000."""


def standings(summaries: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Means by party. ``spread`` is the standard deviation of the gain between seeds."""
    runs = pd.concat(
        pd.DataFrame.from_dict(summary["parties"], orient="index") for summary in summaries
    )
    numbers = runs.drop(columns="scored_on").astype(float)
    numbers["gain"] = numbers["together"] - numbers["alone"]
    by_party = numbers.groupby(level=0, sort=False)
    scored_on = runs["scored_on"].groupby(level=0, sort=False).first()
    return by_party.mean().assign(spread=by_party["gain"].std(), scored_on=scored_on)


def metric_name(summary: dict[str, Any]) -> str:
    """A run's metric, as it is written in a sentence or on an axis."""
    metric = str(summary["metric"])
    return METRIC_NAMES.get(metric, metric.replace("-", " "))


def verdict(table: pd.DataFrame, metric: str) -> list[str]:
    """The answer to "did it help?", and then what a reader must know before trusting it."""
    scored = table.dropna(subset="gain")
    if scored.empty:
        return ["No party reported a score. Give the run test rows to see whether it helped."]
    return [_answer(scored, len(table), metric), *_losses(scored), *_caveats(table)]


def _answer(scored: pd.DataFrame, parties: int, metric: str) -> str:
    gained = (scored["gain"] >= NO_CHANGE).sum()
    who = f"{gained} of {parties} parties"
    if gained == parties:
        who = "Every party"
    before = scored["alone"].mean()
    after = scored["together"].mean()
    return f"{who} gained. Mean {metric} went from {before:.3f} alone to {after:.3f} together."


def _losses(scored: pd.DataFrame) -> Iterator[str]:
    lost = scored.index[scored["gain"] <= -NO_CHANGE]
    worst = -scored["gain"].min()
    if len(lost) == 1:
        yield f"{listing(lost)} lost {worst:.3f} by collaborating."
    elif len(lost) > 1:
        yield f"{listing(lost, most=30)} lost by collaborating, up to {worst:.3f}."


def _caveats(table: pd.DataFrame) -> Iterator[str]:
    silent = table.index[table["gain"].isna()].sort_values()
    if not silent.empty:
        yield f"There is no score for {listing(silent)}."
    if (table["scored_on"] == "estimate").any():
        yield "With no test set, these are estimates, cross-validated on the bought labels."
    if (table["scored_on"] == "validation").any():
        yield "Where there is no test set, these are scores on the party's validation rows."
    wary = table.index[table["kept_own"] > 0]
    if not wary.empty:
        yield f"{listing(wary)} validated worse together, and kept the model trained alone."
    absent = table.index[table["rounds_left_out"] > 0]
    if not absent.empty:
        yield f"Some rounds went on without {listing(absent)}."
