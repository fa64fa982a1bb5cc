"""Gathering what a run's report shows, from one run or from several seeds of a scenario."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from flower_cl.evaluation.assessments import Assessments, read_assessments
from flower_cl.evaluation.concerns import concerns, is_off, watched
from flower_cl.evaluation.report.cards import Card
from flower_cl.evaluation.report.diagrams import Scale, Shares, importance_bars
from flower_cl.evaluation.report.rendering import write_page
from flower_cl.evaluation.scores import decimals, improvement, lost, metric_name, standings
from flower_cl.evaluation.verdict import Verdict
from flower_cl.storage.files import from_json
from flower_cl.storage.run_folder import RunFolder

MOST_CARDS = 50
MOST_CLASSES = 12
MOST_IMPORTANCES = 50


def write_report(folder: Path, run_folders: Sequence[Path], out: Path | None = None) -> Path:
    """Write the page about these finished runs, one for each seed, by default into ``folder``."""
    from flower_cl.evaluation.report import diagnostics

    runs = [RunFolder.open(path) for path in run_folders]
    first = runs[0]
    assessments = read_assessments(runs)
    table = standings([run.summary for run in runs], assessments)
    history = pd.concat([run.metrics().assign(seed=run.summary["seed"]) for run in runs])
    absences = history.dropna(subset="left_out").groupby(["party", "left_out"], sort=False)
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
        assessed=len(assessments),
        cards=[Card.of(assessments[name], MOST_CLASSES) for name in _chosen(table, assessments)],
        sections=diagnostics.sections(runs, history, importances),
        importances={name: importance_bars(own, name) for name, own in importances.items()},
        absences=absences["round"].unique().to_dict(),
        settings=first.about["settings"],
        versions=first.about["versions"],
    )


def _chosen(table: pd.DataFrame, assessments: Assessments) -> list[str]:
    """Of very many parties, those with the most concerns, and then those who gained least."""
    gains = table["gain"].fillna(0).to_dict()
    losers = set(table.index[lost(table)])

    def comfort(name: str) -> tuple[int, float]:
        troubles = len(concerns(assessments[name])) + (name in losers)
        return -troubles, gains[name]

    neediest = sorted(assessments, key=comfort)[:MOST_CARDS]
    return [name for name in assessments if name in neediest]


def _risks(assessments: Assessments) -> list[dict[str, object]]:
    """With two classes, what shows whether a party's probabilities can be believed."""
    risks = []
    for name, own in assessments.items():
        target = watched(own)
        losses = [score for score in own.scores if score.metric == "log-loss"]
        if target is not None and losses:
            off = is_off(own, target)
            risks.append({"party": name, "target": target, "off": off, "loss": losses[0]})
    return risks


def _mean_importances(runs: Sequence[RunFolder]) -> dict[str, Shares]:
    """Over the seeds, for each party whose folder is here."""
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
