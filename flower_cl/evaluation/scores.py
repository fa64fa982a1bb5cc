"""The table of each party's scores alone and together, over one run or several seeds."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import pandas as pd

from flower_cl.evaluation.changes import (
    Change,
    change_of,
    decimals_for,
    least_shown,
    written,
    written_interval,
)
from flower_cl.evaluation.columns import FIGURES, mixes_units
from flower_cl.evaluation.concerns import concerns
from flower_cl.metrics.assessment import Assessment, Score
from flower_cl.metrics.builtin import is_loss, title

Scores: TypeAlias = "pd.Series[float]"
SPLIT = (*(f"own_{figure}" for figure in FIGURES), "own_change", "new_together")


def standings(
    summaries: Sequence[dict[str, Any]], assessments: Mapping[str, Assessment] | None = None
) -> pd.DataFrame:
    """Each party's mean scores and gain over the seeds' summaries.

    A gain is positive whichever way the metric runs, and ``spread`` is its standard deviation
    between seeds. ``low`` and ``high`` are the ends of the gain's interval, from the party's
    assessment or as it shared them. ``change`` is what they show, and ``warned`` is whether the
    assessment has a warning. If some party never had some of several labels, the table also has
    the ``SPLIT`` columns: the means over each party's own labels, and over those new to it.
    """
    runs = pd.concat(
        pd.DataFrame.from_dict(summary["parties"], orient="index") for summary in summaries
    )
    numbers = runs.drop(columns=["scored_on", "low", "high", "helped_by"], errors="ignore").astype(
        float
    )
    numbers["gain"] = improvement(summaries[0], numbers["alone"], numbers["together"])
    by_party = numbers.groupby(level=0, sort=False)
    scored_on = runs["scored_on"].groupby(level=0, sort=False).first()
    table = by_party.mean().assign(spread=by_party["gain"].std(), scored_on=scored_on)
    # One run's interval says nothing of a mean over seeds.
    shared = _shared_scores(summaries[0]) if len(summaries) == 1 else {}
    return _with_split(_with_intervals(table, assessments or {}, shared), assessments or {})


def _with_split(table: pd.DataFrame, assessments: Mapping[str, Assessment]) -> pd.DataFrame:
    new = {name: own.new_score.together for name, own in assessments.items() if own.new_score}
    if not new:
        return table
    had = {name: own.own_score for name, own in assessments.items() if own.own_score}
    figures = {
        f"own_{figure}": pd.Series({name: getattr(had[name], figure) for name in had}, dtype=float)
        for figure in FIGURES
    }
    changes = {name: change.value for name, x in had.items() if (change := change_of(x))}
    return table.assign(
        **figures,
        own_change=pd.Series(changes, dtype=object),
        new_together=pd.Series(new, dtype=float),
    )


def _shared_scores(summary: dict[str, Any]) -> dict[str, Score]:
    """The score of each party that sent its interval to the coordinator."""
    keys = ("alone", "together", "low", "high")
    return {
        name: Score(metric=summary["metric"], **{key: party[key] for key in keys})
        for name, party in summary["parties"].items()
        if party.get("low") is not None
    }


def _with_intervals(
    table: pd.DataFrame, assessments: Mapping[str, Assessment], shared: dict[str, Score]
) -> pd.DataFrame:
    known = shared | {name: own.scores[0] for name, own in assessments.items() if own.scores}
    scored = table.index[table["gain"].notna()]
    changes = dict.fromkeys(scored, Change.UNTESTED.value)
    lows = {}
    highs = {}
    for name in scored:
        if main := known.get(name):
            changes[name] = (change_of(main) or Change.UNTESTED).value
            lows[name] = main.low
            highs[name] = main.high
    return table.assign(
        low=pd.Series(lows, dtype=float),
        high=pd.Series(highs, dtype=float),
        change=pd.Series(changes, dtype=object),
        warned=table.index.isin([name for name, own in assessments.items() if concerns(own)]),
    )


def improvement(summary: dict[str, Any], before: Scores, after: Scores) -> Scores:
    """By how much ``after`` is better, in that run's metric."""
    if is_loss(summary["metric"]):
        return before - after
    return after - before


def decimals(table: pd.DataFrame) -> int:
    """How many decimals to show in the table."""
    return decimals_for([*table["alone"], *table["together"]])


def lost(table: pd.DataFrame) -> "pd.Series[bool]":
    """For each party, whether it is clearly worse off or, with no interval, by enough to show.

    That may be over all its labels, or over its own alone.
    """
    losers = pd.Series(False, table.index)
    for gain, change in (("gain", "change"), ("own_gain", "own_change")):
        if gain in table:
            fell = table[gain] <= -least_shown(decimals(table))
            losers |= (table[change] == Change.LOST) | (fell & (table[change] == Change.UNTESTED))
    return losers


def doubted(table: pd.DataFrame) -> "pd.Series[bool]":
    """For each party, whether it gained by the run's metric but has a warning."""
    return (table["change"] == Change.GAINED) & table["warned"]


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Format the table for printing. A column that would be all dashes is left out."""
    places = decimals(table)
    text = pd.DataFrame(index=table.index.rename("party"))
    for column in ("alone", "together"):
        text[column] = [written(score, places) for score in table[column]]
    if table["gain"].notna().any():
        text["gain"] = [written(gain, places, "+") for gain in table["gain"]]
    if table["low"].notna().any():
        ends = zip(table["low"], table["high"], strict=True)
        text["95% interval"] = [written_interval(low, high, places) for low, high in ends]
        text["change"] = table["change"].fillna("-").mask(doubted(table), "gained, with warnings")
    if "own_gain" in table:
        text["own gain"] = [written(gain, places, "+") for gain in table["own_gain"]]
    if table["standalone"].notna().any():
        text["standalone"] = [written(score, places) for score in table["standalone"]]
    return text


def metric_name(summary: dict[str, Any]) -> str:
    """A run's metric, as it is written on an axis."""
    if mixes_units(summary.get("task"), summary["metric"]):
        return f"{title(summary['metric'])} (lower is better, in mixed units)"
    if is_loss(summary["metric"]):
        return f"{title(summary['metric'])} (lower is better)"
    return title(summary["metric"])
