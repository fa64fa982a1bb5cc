"""Each party's alone against together, over one run or several seeds, and what that says."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from flower_cl.errors import listing

SCORES = ["alone", "together", "standalone", "base"]
METRIC_NAMES = {"auc": "AUC", "f1": "F1", "r2": "R²", "custom": "score"}
NO_CHANGE = 0.0005
"""A smaller gain or loss shows as 0.000."""


def standings(summaries: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Means by party. ``spread`` is the standard deviation of the gain between seeds."""
    runs = pd.concat(pd.DataFrame.from_dict(x["parties"], orient="index") for x in summaries)
    numbers = runs.drop(columns="scored_on").astype(float)
    by_party = numbers.assign(gain=numbers["together"] - numbers["alone"]).groupby(
        level=0, sort=False
    )
    scored_on = runs["scored_on"].groupby(level=0, sort=False).first()
    return by_party.mean().assign(spread=by_party["gain"].std(), scored_on=scored_on)


def metric_name(summary: dict[str, Any]) -> str:
    return METRIC_NAMES.get(summary["metric"], str(summary["metric"]).replace("-", " "))


def verdict(table: pd.DataFrame, metric: str) -> list[str]:
    """The answer to "did it help?", and then what a reader must know before trusting it."""
    scored = table.dropna(subset="gain")
    if scored.empty:
        return ["No party reported a score. Give the run test rows to see whether it helped."]
    gained, lost = (scored.index[side * scored["gain"] >= NO_CHANGE] for side in (1, -1))
    who = "Every party" if len(gained) == len(table) else f"{len(gained)} of {len(table)} parties"
    before, after = scored["alone"].mean(), scored["together"].mean()
    lines = [f"{who} gained. Mean {metric} went from {before:.3f} alone to {after:.3f} together."]
    if len(lost) == 1:
        lines.append(f"{listing(lost)} lost {-scored['gain'].min():.3f} by collaborating.")
    elif len(lost):
        lines.append(
            f"{listing(lost, most=30)} lost by collaborating, up to {-scored['gain'].min():.3f}."
        )
    if len(silent := table.index.difference(scored.index)):
        lines.append(f"There is no score for {listing(silent)}.")
    if (table["scored_on"] == "estimate").any():
        lines.append("With no test set, these are estimates, cross-validated on the bought labels.")
    if (table["scored_on"] == "validation").any():
        lines.append("Where there is no test set, these are scores on the party's validation rows.")
    if len(wary := table.index[table["kept_own"] > 0]):
        lines.append(f"{listing(wary)} validated worse together, and kept the model trained alone.")
    if len(absent := table.index[table["rounds_left_out"] > 0]):
        lines.append(f"Some rounds went on without {listing(absent)}.")
    return lines
