"""Each party's alone against together, over one run or several seeds, and what that says."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import pandas as pd

from flower_cl.errors import listing
from flower_cl.methods.metrics import is_loss, title

Scores: TypeAlias = "pd.Series[float]"

DECIMALS = 3
MOST_DECIMALS = 15


def standings(summaries: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Means by party. ``spread`` is the standard deviation of the gain between seeds.

    A gain is positive whichever way the metric runs.
    """
    runs = pd.concat(
        pd.DataFrame.from_dict(summary["parties"], orient="index") for summary in summaries
    )
    numbers = runs.drop(columns="scored_on").astype(float)
    numbers["gain"] = improvement(summaries[0], numbers["alone"], numbers["together"])
    by_party = numbers.groupby(level=0, sort=False)
    scored_on = runs["scored_on"].groupby(level=0, sort=False).first()
    return by_party.mean().assign(spread=by_party["gain"].std(), scored_on=scored_on)


def improvement(summary: dict[str, Any], before: Scores, after: Scores) -> Scores:
    """By how much ``after`` is better, in that run's metric."""
    if is_loss(summary["metric"]):
        return before - after
    return after - before


def decimals_for(scores: Scores) -> int:
    """Three, or more for a loss in units so small that three would hide it."""
    largest = scores.abs().max()
    if not largest > 0:
        return DECIMALS
    needed = DECIMALS - 1 - math.floor(math.log10(largest))
    return min(max(needed, DECIMALS), MOST_DECIMALS)


def decimals(table: pd.DataFrame) -> int:
    """To which the standings are shown."""
    return decimals_for(pd.concat([table["alone"], table["together"]]))


def lost(table: pd.DataFrame) -> "pd.Series[bool]":
    """For each party, whether it is worse off by enough to show."""
    return table["gain"] <= -_least_change(table)


def _least_change(table: pd.DataFrame) -> float:
    return 0.5 / 10.0 ** decimals(table)


def metric_name(summary: dict[str, Any]) -> str:
    """A run's metric, as it is written on an axis."""
    if is_loss(summary["metric"]):
        return f"{title(summary['metric'])} (lower is better)"
    return title(summary["metric"])


def verdict(table: pd.DataFrame, summary: dict[str, Any]) -> list[str]:
    """The answer to "did it help?", and then what a reader must know before trusting it."""
    scored = table.dropna(subset="gain")
    if scored.empty:
        return [_why_no_scores(summary), *_absences(table)]
    return [_answer(table, metric_name(summary)), *_losses(table), *_caveats(table)]


def _why_no_scores(summary: dict[str, Any]) -> str:
    if summary.get("exchange") == "summed":
        return (
            "No party reported a score. In summed exchange none leaves its site: "
            "a site with test rows has its own in scores.zip."
        )
    return (
        "No party reported a score. Give the run test rows to see whether it helped. "
        "A party that has them may still withhold its scores."
    )


def _answer(table: pd.DataFrame, metric: str) -> str:
    scored = table.dropna(subset="gain")
    gained = (table["gain"] >= _least_change(table)).sum()
    who = f"{gained} of {len(table)} parties"
    if gained == len(table):
        who = "Every party"
    before = f"{scored['alone'].mean():.{decimals(table)}f}"
    after = f"{scored['together'].mean():.{decimals(table)}f}"
    return f"{who} gained. Mean {metric} went from {before} alone to {after} together."


def _losses(table: pd.DataFrame) -> Iterator[str]:
    losers = table.index[lost(table)]
    worst = f"{-table['gain'].min():.{decimals(table)}f}"
    if len(losers) == 1:
        yield f"{listing(losers)} lost {worst} by collaborating."
    elif len(losers) > 1:
        yield f"{listing(losers, most=30)} lost by collaborating, up to {worst}."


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
    yield from _absences(table)


def _absences(table: pd.DataFrame) -> Iterator[str]:
    absent = table.index[table["rounds_left_out"] > 0]
    if not absent.empty:
        yield f"Some rounds went on without {listing(absent)}."
