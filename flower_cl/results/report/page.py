"""Gathering what the report shows, from one run or from several seeds of a scenario."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import jinja2
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from flower_cl.results.report import plots
from flower_cl.results.report.template import PAGE
from flower_cl.results.scores import decimals, improvement, lost, metric_name, standings, verdict
from flower_cl.storage.files import from_json, write_atomically
from flower_cl.storage.run_folder import RunFolder

MOST_DRAWN = 50

Shares: TypeAlias = dict[str, dict[str, float]]
"""A party's reliance on each of its own "columns", and on each of the "parties"."""


@dataclass
class Section:
    """A heading, a paragraph, and pictures with their captions. With no picture it is left out."""

    title: str
    text: str
    pictures: list[tuple[str, str]] = field(default_factory=list)

    def add(self, caption: str, axes: Axes) -> None:
        """Put a finished plot at the end of the section."""
        self.pictures.append((caption, plots.as_image(axes)))


def write_report(folder: Path, run_folders: Sequence[Path]) -> Path:
    """Write ``folder/report.html`` about these finished runs, one for each seed."""
    runs = [RunFolder.open(path) for path in run_folders]
    first = runs[0]
    metric = metric_name(first.summary)
    table = standings([run.summary for run in runs])
    history = pd.concat([run.metrics().assign(seed=run.summary["seed"]) for run in runs])
    importances = _mean_importances(runs)
    with plots.styled():
        lead = _lead_picture(table, metric)
        sections = [
            _curves(history, metric, len(runs)),
            _graph(runs, importances),
            _agreement(first),
            _importances(importances),
        ]
    absences = history.dropna(subset="left_out").groupby(["party", "left_out"], sort=False)
    cost_of_leaving = improvement(first.summary, table["standalone"], table["together"])
    page = _template(decimals(table)).render(
        summary=first.summary,
        seeds=[run.summary["seed"] for run in runs],
        metric=metric,
        verdict=verdict(table, first.summary),
        lead=lead,
        scored=bool(table[["alone", "together"]].notna().any(axis=None)),
        parties=table.assign(leaving=cost_of_leaving).to_dict(orient="index"),
        lost=set(table.index[lost(table)]),
        leaving=bool(table["standalone"].notna().any()),
        sections=[section for section in sections if section.pictures],
        absences=absences["round"].unique().to_dict(),
        settings=first.about["settings"],
        versions=first.about["versions"],
    )
    path = folder / "report.html"
    write_atomically(path, page.encode())
    return path


def _lead_picture(table: pd.DataFrame, metric: str) -> str | None:
    """Alone against together. Of very many parties, those who gained least."""
    scored = table.dropna(subset="gain")
    if scored.empty:
        return None
    if len(scored) > MOST_DRAWN:
        scored = scored.nsmallest(MOST_DRAWN, "gain")
    return plots.as_image(plots.gains(scored, metric))


def _curves(history: pd.DataFrame, metric: str, seeds: int) -> Section:
    if history["labels"].notna().any():
        text = "Alone, a party has the same labels and hears nobody."
        along = "labels"
        axis = "labels bought"
        captions = {"test": "Together", "alone": "Alone"}
    else:
        text = "Round 0 is each party trained alone."
        along = "round"
        axis = "round"
        captions = {"test": "On the test rows", "validation": "On each party's validation rows"}
    if seeds > 1:
        text += " Bands reach two standard deviations over the seeds."
    section = Section("Learning curves", text)
    for score, caption in captions.items():
        if _has_curve(history, score):
            section.add(caption, plots.curves(history, along, score, (axis, metric)))
    return section


def _has_curve(history: pd.DataFrame, score: str) -> bool:
    distinct = history.groupby(["seed", "party"])[score].nunique().max()
    if score == "validation":  # one that was taken only once is repeated in every round
        return bool(distinct > 1)
    return bool(distinct > 0)


def _graph(runs: Sequence[RunFolder], importances: dict[str, Shares]) -> Section:
    text = "An arrow runs from a party to one that hears it. Its width is that voice's "
    if importances:
        text += "influence on the listener's predictions."
        listening = [{name: _influences(name, shares) for name, shares in importances.items()}]
    else:
        text += "mean weight." + _how_many_shown(runs[0])
        listening = [run.summary["listening"] for run in runs]
    section = Section("Who listened to whom", text)
    names = [name for name in runs[0].names if name in listening[0]]
    if len(names) < 2:
        return section
    by_seed = [pd.DataFrame.from_dict(heard, orient="index") for heard in listening]
    total = pd.concat(by_seed).groupby(level=0).sum(min_count=1)
    weights = (total / len(by_seed)).reindex(index=names, columns=names)
    edges = {name: row.dropna().to_dict() for name, row in weights.iterrows()}
    section.add("The peer graph", plots.peer_graph(edges))  # type: ignore[arg-type]
    section.add("Weights, itself included", plots.matrix(weights, ("voice", "listener")))
    return section


def _influences(listener: str, shares: Shares) -> dict[str, float]:
    """By party. The listener's own columns count as its own voice."""
    own = shares["parties"].get(listener, 0) + sum(shares["columns"].values())
    return shares["parties"] | {listener: own}


def _agreement(run: RunFolder) -> Section:
    found = run.summary["agreement"]
    lowest = min((np.min(exchange["shares"]) for exchange in found.values()), default=0)
    text = f"The share of pool rows that two parties label alike (seed {run.summary['seed']})."
    text += _how_many_shown(run)
    if lowest == 1:
        text += " They agree on all, as parties that stack the same voices do."
    section = Section("Agreement", text)
    for when in ("first", "last"):
        if when in found:
            names = found[when]["parties"]
            order = [name for name in run.names if name in names]
            shares = pd.DataFrame(found[when]["shares"], names, names).loc[order, order]
            section.add(f"At the {when} exchange", plots.matrix(shares, ("", ""), min(lowest, 0.9)))
    return section


def _importances(importances: dict[str, Shares]) -> Section:
    section = Section(
        "Variable importances",
        "How far a party's predictions move when one input is shuffled. Grey bars are its own "
        "columns. These come from each party's folder, and were never sent.",
    )
    for name, shares in importances.items():
        section.add(name, plots.importances(shares, name))
    return section


def _mean_importances(runs: Sequence[RunFolder]) -> dict[str, Shares]:
    """Over the seeds, for each party whose folder is here."""
    means = {}
    for name in runs[0].names[:MOST_DRAWN]:
        archives = (run.archive(name, "collective") for run in runs)
        by_seed = [from_json(files["importances.json"]) for files in archives if files]
        if by_seed:
            means[name] = {kind: _mean_shares(by_seed, kind) for kind in by_seed[0]}
    return means


def _mean_shares(by_seed: list[Shares], kind: str) -> dict[str, float]:
    table = pd.DataFrame([shares[kind] for shares in by_seed])
    return dict(table.fillna(0).mean())


def _how_many_shown(run: RunFolder) -> str:
    if len(run.names) <= MOST_DRAWN:
        return ""
    return f" {MOST_DRAWN} of the parties are shown."


def _template(places: int) -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"number": partial(_number, places=places), "json": _json}
    return environment.from_string(PAGE)


def _number(value: float, sign: str = "", *, places: int) -> str:
    if pd.isna(value):
        return "\N{EN DASH}"
    return f"{value:{sign}z.{places}f}"


def _json(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)
