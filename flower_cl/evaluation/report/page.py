"""The report of a run, or of several seeds of one scenario, with the plots of how it went."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from flower_cl.evaluation.assessments import Assessments, read_assessments, read_peer_statistics
from flower_cl.evaluation.columns import over_parties
from flower_cl.evaluation.concerns import concerns, is_off, watched
from flower_cl.evaluation.contributions import attendance, helpers
from flower_cl.evaluation.report import plots
from flower_cl.evaluation.report.cards import MANY, Card, Scale, Shares, importance_bars
from flower_cl.evaluation.report.templates import write_page
from flower_cl.evaluation.scores import decimals, improvement, lost, metric_name, standings
from flower_cl.evaluation.verdict import Verdict
from flower_cl.metrics.builtin import bounds
from flower_cl.storage.files import from_json
from flower_cl.storage.run_folder import RunFolder

MOST_CARDS = 50
MOST_CLASSES = 12
MOST_IMPORTANCES = 50


def write_report(folder: Path, run_folders: Sequence[Path], out: Path | None = None) -> Path:
    """Write the page about these finished runs, one for each seed, by default into ``folder``."""

    runs = [RunFolder.open(path) for path in run_folders]
    first = runs[0]
    assessments = read_assessments(runs)
    table = standings([run.summary for run in runs], assessments)
    history = pd.concat([run.metrics().assign(seed=run.summary["seed"]) for run in runs])
    importances = _mean_importances(runs)
    cost_of_leaving = improvement(first.summary, table["standalone"], table["together"])
    drawn = table[["gain", "low", "high"]].stack().dropna()
    return write_page(
        out or folder / "report.html",
        "run",
        summary=first.summary,
        seeds=[run.summary["seed"] for run in runs],
        rounds=[run.summary["rounds"] for run in runs],
        metric=metric_name(first.summary),
        verdict=Verdict.of(table, first.summary, assessments),
        parties=table.assign(leaving=cost_of_leaving).to_dict(orient="index"),
        filled=set(table.dropna(axis="columns", how="all").columns),
        lost=set(table.index[lost(table)]),
        places=decimals(table),
        gain_scale=Scale.over([0, *drawn]),
        scored={name: own for name, own in assessments.items() if own.scores},
        risks=_risks(assessments),
        by_column=over_parties(assessments),
        assessed=len(assessments),
        cards=[Card.of(assessments[x], MOST_CLASSES, MANY) for x in _chosen(table, assessments)],
        sections=sections(runs, history, importances),
        importances={name: importance_bars(own, name) for name, own in importances.items()},
        started=first.summary.get("started") or first.about.get("started"),
        finished=runs[-1].summary.get("finished"),
        exchange=first.summary.get("exchange", "open"),
        helpers=helpers(runs, assessments),
        attendance=attendance(history),
        settings=first.about["settings"],
        versions=first.about["versions"],
    )


def _chosen(table: pd.DataFrame, assessments: Assessments) -> list[str]:
    """The parties that get a card. Of very many, those with most warnings, then least gain."""
    gains = table["gain"].fillna(0).to_dict()
    losers = set(table.index[lost(table)])

    def urgency(name: str) -> tuple[int, float]:
        warning_count = len(concerns(assessments[name])) + (name in losers)
        return -warning_count, gains[name]

    most_urgent = sorted(assessments, key=urgency)[:MOST_CARDS]
    return [name for name in assessments if name in most_urgent]


def _risks(assessments: Assessments) -> list[dict[str, object]]:
    """The rows of the table that checks each party's probabilities, where there are two classes."""
    risks = []
    for name, own in assessments.items():
        target = watched(own)
        losses = [score for score in own.scores if score.metric == "log-loss"]
        if target is not None and losses:
            off = is_off(own, target)
            risks.append({"party": name, "target": target, "off": off, "loss": losses[0]})
    return risks


def _mean_importances(runs: Sequence[RunFolder]) -> dict[str, Shares]:
    """The importances of each party whose folder is here, averaged over the seeds."""
    means = {}
    for name in runs[0].names[:MOST_IMPORTANCES]:
        archives = (run.archive(name, "collective") for run in runs)
        by_seed = [from_json(files["importances.json"]) for files in archives if files]
        if by_seed:
            means[name] = {kind: _mean_shares(by_seed, kind) for kind in by_seed[0]}
    return means


def _mean_shares(by_seed: list[Shares], kind: str) -> dict[str, float]:
    table = pd.DataFrame([shares[kind] for shares in by_seed])
    return dict(table.fillna(0).mean())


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
    """Draw the diagnostic plots, and leave out those that would show nothing.

    ``history`` has the rows of every run's metrics.csv, with their ``seed``.
    """
    with plots.styled():
        drawn = [
            _curves(history, runs[0].summary, len(runs)),
            _graph(runs, importances),
            _agreement(runs[0]),
        ]
    return [section for section in drawn if section.pictures]


def _curves(history: pd.DataFrame, summary: dict[str, Any], seeds: int) -> Section:
    if history["labels"].notna().any():
        text = "Alone, a party has the same labels, but receives no predictions."
        along = "labels"
        axis = "labels bought"
        captions = {"test": "Together", "alone": "Alone"}
    else:
        text = "Round 0 is each party trained alone."
        if "started_from" in summary:
            text = "Round 0 is where the earlier run left each party. A new one has trained alone."
        if any(party["kept_own"] for party in summary["parties"].values()):
            text += " If a party kept that model, its curve shows the one that it rejected."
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
    if importances:
        text = "How much each sender's predictions influence each receiver's."
        by_run = [{name: _influences(name, shares) for name, shares in importances.items()}]
    else:
        text = "The mean weight that each receiver gave to each sender's predictions."
        text += _how_many_shown(runs[0])
        by_run = [_findings(run)["listening"] for run in runs]
    section = Section("Who learned from whom", text)
    names = [name for name in runs[0].names if name in by_run[0]]
    if len(names) < 2:
        return section
    by_seed = [pd.DataFrame.from_dict(own, orient="index") for own in by_run]
    total = pd.concat(by_seed).groupby(level=0).sum(min_count=1)
    weights = (total / len(by_seed)).reindex(index=names, columns=names)
    is_complete = (weights.notna() | np.eye(len(names), dtype=bool)).all(axis=None)
    if not is_complete:
        section.text += " An arrow runs from a sender to its receiver."
        edges = {name: row.dropna().to_dict() for name, row in weights.iterrows()}
        section.add("The peer graph", plots.peer_graph(edges))  # type: ignore[arg-type]
    if weights.max().max() - weights.min().min() >= LEAST_SHOWN:
        section.add("Weights, with each party's own", plots.matrix(weights, ("sender", "receiver")))
    return section


def _influences(receiver: str, shares: Shares) -> dict[str, float]:
    """Each party's influence on a receiver. The receiver's own columns count as its own."""
    own = shares["parties"].get(receiver, 0) + sum(shares["columns"].values())
    return shares["parties"] | {receiver: own}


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
    return run.summary | read_peer_statistics(run)


def _how_many_shown(run: RunFolder) -> str:
    if len(run.names) <= MOST_DRAWN:
        return ""
    return f" {MOST_DRAWN} of the parties are shown."
