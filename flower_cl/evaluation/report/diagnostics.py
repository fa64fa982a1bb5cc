"""The plots that follow the scores: how a run went. One that would say nothing is left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from flower_cl.evaluation.assessments import read_listening
from flower_cl.evaluation.report import plots
from flower_cl.evaluation.report.diagrams import Shares
from flower_cl.evaluation.scores import metric_name
from flower_cl.metrics.builtin import bounds
from flower_cl.storage.run_folder import RunFolder

MOST_DRAWN = 50
LEAST_SHOWN = 0.005
"""A smaller difference between two cells of a matrix can't be read."""


@dataclass
class Section:
    """A heading, a paragraph, and pictures with their captions. With no picture it is left out."""

    title: str
    text: str
    pictures: list[tuple[str, str]] = field(default_factory=list)

    def add(self, caption: str, axes: Axes) -> None:
        """Put a finished plot at the end of the section."""
        self.pictures.append((caption, plots.as_image(axes)))


def sections(
    runs: Sequence[RunFolder], history: pd.DataFrame, importances: dict[str, Shares]
) -> list[Section]:
    """``history`` has the rows of every run's metrics.csv, with their ``seed``."""
    with plots.styled():
        drawn = [
            _curves(history, runs[0].summary, len(runs)),
            _graph(runs, importances),
            _agreement(runs[0]),
        ]
    return [section for section in drawn if section.pictures]


def _curves(history: pd.DataFrame, summary: dict[str, Any], seeds: int) -> Section:
    if history["labels"].notna().any():
        text = "Alone, a party has the same labels and hears nobody."
        along = "labels"
        axis = "labels bought"
        captions = {"test": "Together", "alone": "Alone"}
    else:
        text = "Round 0 is each party trained alone."
        if "started_from" in summary:
            text = "Round 0 is where the earlier run left each party. A new one has trained alone."
        if any(party["kept_own"] for party in summary["parties"].values()):
            text += " A party that kept its model alone is drawn with the one that it set aside."
        along = "round"
        axis = "round"
        captions = {"test": "On the test rows", "validation": "On each party's validation rows"}
    if seeds > 1:
        text += " Bands reach two standard deviations over the seeds."
    section = Section("Learning curves", text)
    labels = (axis, metric_name(summary))
    drawn = {
        caption: plots.curves(history, along, score, labels)
        for score, caption in captions.items()
        if _has_curve(history, score)
    }
    plots.share_scale(list(drawn.values()), bounds(summary["metric"]))
    for caption, axes in drawn.items():
        section.add(caption, axes)
    return section


def _has_curve(history: pd.DataFrame, score: str) -> bool:
    """Whether any party's score moved, by more steps than its scores alone and together show."""
    scores = history.groupby(["seed", "party"])[score]
    return bool(((scores.nunique() > 1) & (scores.count() > 2)).any())


def _graph(runs: Sequence[RunFolder], importances: dict[str, Shares]) -> Section:
    text = "Each voice's "
    if importances:
        text += "influence on the listener's predictions."
        listening = [{name: _influences(name, shares) for name, shares in importances.items()}]
    else:
        text += "mean weight with each listener." + _how_many_shown(runs[0])
        listening = [_findings(run)["listening"] for run in runs]
    section = Section("Who listened to whom", text)
    names = [name for name in runs[0].names if name in listening[0]]
    if len(names) < 2:
        return section
    by_seed = [pd.DataFrame.from_dict(heard, orient="index") for heard in listening]
    total = pd.concat(by_seed).groupby(level=0).sum(min_count=1)
    weights = (total / len(by_seed)).reindex(index=names, columns=names)
    hears_all = (weights.notna() | np.eye(len(names), dtype=bool)).all(axis=None)
    if not hears_all:
        section.text += " An arrow runs from a party to one that hears it."
        edges = {name: row.dropna().to_dict() for name, row in weights.iterrows()}
        section.add("The peer graph", plots.peer_graph(edges))  # type: ignore[arg-type]
    if weights.max().max() - weights.min().min() >= LEAST_SHOWN:
        section.add("Weights, itself included", plots.matrix(weights, ("voice", "listener")))
    return section


def _influences(listener: str, shares: Shares) -> dict[str, float]:
    """By party. The listener's own columns count as its own voice."""
    own = shares["parties"].get(listener, 0) + sum(shares["columns"].values())
    return shares["parties"] | {listener: own}


def _agreement(run: RunFolder) -> Section:
    found = _findings(run)["agreement"]
    lowest = min((np.min(exchange["shares"]) for exchange in found.values()), default=0)
    text = f"The share of pool rows that two parties label alike (seed {run.summary['seed']})."
    text += _how_many_shown(run)
    section = Section("Agreement", text)
    if lowest > 1 - LEAST_SHOWN:
        return section
    for when in ("first", "last"):
        is_repeat = when == "first" and found.get("first") == found.get("last")
        if when in found and not is_repeat:
            names = found[when]["parties"]
            order = [name for name in run.names if name in names]
            shares = pd.DataFrame(found[when]["shares"], names, names).loc[order, order]
            section.add(f"At the {when} exchange", plots.matrix(shares, ("", ""), min(lowest, 0.9)))
    return section


def _findings(run: RunFolder) -> dict[str, Any]:
    return run.summary | read_listening(run)


def _how_many_shown(run: RunFolder) -> str:
    if len(run.names) <= MOST_DRAWN:
        return ""
    return f" {MOST_DRAWN} of the parties are shown."
