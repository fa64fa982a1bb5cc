"""Scores that only a party has: a summed or private run's, or those with its unlabeled rows.

A simulation's folder has them all.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from flower_cl.storage.files import Files, from_json, to_json


def dump_own_scores(
    outcome: dict[str, Any], rounds: list[dict[str, Any]], disclosed: bool
) -> Files:
    """A party's archive, with each round's "validation" and "test" score."""
    return {"scores.json": to_json({"outcome": outcome, "rounds": rounds, "disclosed": disclosed})}


def read_own_scores(archives: Mapping[str, Files | None]) -> dict[str, dict[str, Any]]:
    """By party, for those whose archive is here, and who would have disclosed their scores."""
    found = {name: from_json(files["scores.json"]) for name, files in archives.items() if files}
    return {name: scores for name, scores in found.items() if scores["disclosed"]}


def with_outcomes(summary: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """summary.json, as another exchange would have left its parties."""
    parties = dict(summary["parties"])
    for name, scores in own.items():
        parties[name] = parties[name] | scores["outcome"]
    return summary | {"parties": parties}


def with_curves(metrics: pd.DataFrame, own: Mapping[str, Any]) -> pd.DataFrame:
    """metrics.csv, with each round's validation and test score."""
    curves = pd.DataFrame(
        {"party": name, "round": number, **marks}
        for name, scores in own.items()
        for number, marks in enumerate(scores["rounds"])
    )
    if curves.empty:
        return metrics
    matched = metrics[["party", "round"]].merge(curves, how="left")
    return metrics.assign(**matched[["validation", "test"]].astype(float))
