"""Gathering what the report shows, from one run or from several seeds of a scenario."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from flower_cl.results.report import plots
from flower_cl.results.report.template import PAGE
from flower_cl.results.scores import NO_CHANGE, metric_name, standings, verdict
from flower_cl.storage.files import from_json, write_atomically
from flower_cl.storage.run_folder import RunFolder

MOST_DRAWN = 50


@dataclass
class Section:
    title: str
    text: str
    pictures: list[tuple[str, str]] = field(default_factory=list)

    def add(self, caption: str, axes: Any) -> None:
        self.pictures.append((caption, plots.as_image(axes)))


def write_report(folder: Path, run_folders: Sequence[Path]) -> Path:
    runs = [RunFolder.open(path) for path in run_folders]
    first, table = runs[0], standings([run.summary for run in runs])
    history = pd.concat([run.metrics().assign(seed=run.summary["seed"]) for run in runs])
    metric, scored = metric_name(first.summary), table.dropna(subset="gain")
    with plots.styled():
        worst_first = scored if len(scored) <= MOST_DRAWN else scored.nsmallest(MOST_DRAWN, "gain")
        lead = plots.as_image(plots.gains(worst_first, metric)) if len(scored) else None
        sections = [
            _curves(history, metric, len(runs)),
            _graph(runs),
            _agreement(first),
            _importances(runs),
        ]
    absences = history.dropna(subset="left_out").groupby(["party", "left_out"], sort=False)["round"]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"number": _number, "json": _json}
    page = environment.from_string(PAGE).render(
        summary=first.summary,
        seeds=[run.summary["seed"] for run in runs],
        metric=metric,
        verdict=verdict(table, metric),
        lead=lead,
        parties=table.to_dict(orient="index"),
        lost=set(table.index[table["gain"] <= -NO_CHANGE]),
        leaving=bool(table["standalone"].notna().any()),
        sections=[section for section in sections if section.pictures],
        absences=absences.unique().to_dict(),
        settings=first.about["settings"],
        versions=first.about["versions"],
    )
    write_atomically(folder / "report.html", page.encode())
    return folder / "report.html"


def _curves(history: pd.DataFrame, metric: str, seeds: int) -> Section:
    bands = " Bands reach two standard deviations over the seeds." if seeds > 1 else ""
    if history["labels"].notna().any():
        section = Section(
            "Learning curves", f"Alone, a party has the same labels and hears nobody.{bands}"
        )
        along, axis, captions = "labels", "labels bought", {"test": "Together", "alone": "Alone"}
    else:
        section = Section("Learning curves", f"Round 0 is each party trained alone.{bands}")
        along, axis = "round", "round"
        captions = {"test": "On the test rows", "validation": "On each party's validation rows"}
    for score, caption in captions.items():
        # A score that was taken once is repeated in every round, and draws no curve.
        if history.groupby(["seed", "party"])[score].nunique().max() > (score == "validation"):
            section.add(caption, plots.curves(history, along, score, (axis, metric)))
    return section


def _graph(runs: Sequence[RunFolder]) -> Section:
    text = "An arrow runs from a party to one that hears it. Its width is that voice's mean weight."
    section = Section("Who listened to whom", text + _first_few(runs[0]))
    heard = [pd.DataFrame.from_dict(run.summary["listening"], orient="index") for run in runs]
    if shares := _mean_importances(runs):
        section.text = text.replace("mean weight", "influence on the listener's predictions")
        own = {
            name: x["parties"].get(name, 0) + sum(x["columns"].values())
            for name, x in shares.items()
        }
        by_party = {name: x["parties"] | {name: own[name]} for name, x in shares.items()}
        heard = [pd.DataFrame.from_dict(by_party, orient="index")]
    if len(names := [name for name in runs[0].names if name in heard[0].index]) < 2:
        return section
    total = pd.concat(heard).groupby(level=0).sum(min_count=1)
    weights = (total / len(heard)).reindex(index=names, columns=names)
    edges = {name: row.dropna().to_dict() for name, row in weights.iterrows()}
    section.add("The peer graph", plots.peer_graph(edges))  # type: ignore[arg-type]
    section.add("Weights, itself included", plots.matrix(weights, ("voice", "listener")))
    return section


def _agreement(run: RunFolder) -> Section:
    text = f"The share of pool rows that two parties label alike (seed {run.summary['seed']})."
    section, found = Section("Agreement", text + _first_few(run)), run.summary["agreement"]
    low = min((np.min(one["shares"]) for one in found.values()), default=0)
    if low == 1:
        section.text += " They agree on all, as parties that stack the same voices do."
    for when, caption in (("first", "At the first exchange"), ("last", "At the last exchange")):
        if when in found:
            names = found[when]["parties"]
            order = [name for name in run.names if name in names]
            values = pd.DataFrame(found[when]["shares"], names, names).loc[order, order]
            section.add(caption, plots.matrix(values, ("", ""), min(low, 0.9)))
    return section


def _importances(runs: Sequence[RunFolder]) -> Section:
    section = Section(
        "Variable importances",
        "How far a party's predictions move when one input is shuffled. Grey bars are its own "
        "columns. These come from each party's folder, and were never sent.",
    )
    for name, shares in _mean_importances(runs).items():
        section.add(name, plots.importances(shares, name))
    return section


def _mean_importances(runs: Sequence[RunFolder]) -> dict[str, dict[str, dict[str, float]]]:
    means = {}
    for name in runs[0].names[:MOST_DRAWN]:
        archives = (run.archive(name, "collective") for run in runs)
        if found := [from_json(files["importances.json"]) for files in archives if files]:
            tables = {kind: pd.DataFrame([one[kind] for one in found]) for kind in found[0]}
            means[name] = {kind: dict(table.fillna(0).mean()) for kind, table in tables.items()}
    return means


def _first_few(run: RunFolder) -> str:
    return f" {MOST_DRAWN} of the parties are shown." if len(run.names) > MOST_DRAWN else ""


def _number(value: float, sign: str = "") -> str:
    return "\N{EN DASH}" if pd.isna(value) else f"{value:{sign}z.3f}"


def _json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
