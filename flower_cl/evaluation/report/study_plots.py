"""A study's plots: means over the seeds, and bands of two standard deviations."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flower_cl.evaluation.report.plots import BLUE, FEW, GREY, band, over_seeds, short, styled
from flower_cl.metrics.builtin import METRICS

COLUMNS = 2
EPSILON = "strategy.epsilon"
LINE_STYLES = {"together": "-", "alone": "--"}
SHARES = {metric.title for metric in METRICS.values() if (metric.worst, metric.best) == (0, 1)}


def write_study_plots(table: pd.DataFrame, metric: str, stem: Path) -> list[Path]:
    """Write the plots of a study's tidy ``table``, which must have each row's ``variant``."""
    figures = {"scores": _scores, "curves": _curves, "importances": _importances}
    if EPSILON in table:
        figures = {"scores": _scores, "gain": _gain}
    paths = []
    with styled():
        for name, draw in figures.items():
            figure = draw(table, metric)
            if figure is not None:
                path = stem.with_name(f"{stem.name}-{name}.png")
                figure.savefig(path, dpi=90, metadata={"Software": None})
                paths.append(path)
    return paths


def _scores(table: pd.DataFrame, metric: str) -> Figure | None:
    rows = table[table["quantity"].isin(["alone", "together"])]
    if rows.empty:
        return None
    names = list(rows["variant"].unique())
    figure = Figure((7, 1.3 + 0.4 * len(names)), layout="constrained")
    axes = figure.subplots()
    for quantity, colour, shift in (("alone", GREY, -0.12), ("together", BLUE, 0.12)):
        by_seed = rows[rows["quantity"] == quantity].groupby(["variant", "seed"])["value"].mean()
        points = by_seed.groupby("variant").agg(["mean", "std"]).reindex(names)
        places = np.arange(len(names)) + shift
        axes.errorbar(
            points["mean"], places, xerr=2 * points["std"], fmt="o", color=colour, label=quantity
        )
    axes.set_yticks(range(len(names)), short(names, 44))
    axes.set(xlabel=f"{metric}, mean of the parties", ylim=(len(names) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.25)
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def _curves(table: pd.DataFrame, metric: str) -> Figure | None:
    rows = table[table["quantity"].str.contains(" by ")].astype({"at": float})
    if rows["at"].nunique() < 2:
        return None
    colours = {name: f"C{place}" for place, name in enumerate(rows["variant"].unique())}
    figure = Figure(layout="constrained")
    lines = {}
    for axes, panel in _panels(figure, rows):
        for key, own in panel.groupby(["variant", "quantity", "party"], sort=False):
            variant, quantity, _ = map(str, key)
            kind, _, along = quantity.partition(" by ")
            points = over_seeds(own, "at", "value")
            if len(points) < 2:
                continue
            colour = colours[variant]
            (line,) = axes.plot(points["mean"], LINE_STYLES[kind], color=colour)
            lines[_curve_label(variant, kind, variants=len(colours))] = line
            band(axes, points, colour)
            axes.set(xlabel=along, ylabel=metric)
        if metric in SHARES:  # a wide band passes what the metric can be
            axes.set_ylim(*np.clip(axes.get_ylim(), -0.01, 1.01))
        axes.grid(alpha=0.25)
    figure.legend(lines.values(), short(lines, 44), loc="outside lower center", ncols=3)
    return figure


def _gain(table: pd.DataFrame, metric: str) -> Figure | None:
    """Plot each party's gain against epsilon, over all the study's other settings."""
    rows = table[table["quantity"].isin(["alone", "together"])]
    runs = rows.pivot_table("value", ["party", EPSILON, "variant", "seed"], "quantity", sort=False)
    if not {"alone", "together"} <= set(runs.columns):
        return None
    gains = (runs["together"] - runs["alone"]).rename("gain").reset_index()
    gains = gains.astype({EPSILON: float})
    figure = Figure(layout="constrained")
    for axes, panel in _panels(figure, gains):
        points = panel.groupby(EPSILON)["gain"].agg(["mean", "std"])
        axes.axhline(0, color=GREY, linewidth=1)
        axes.plot(points["mean"], "o-", color=BLUE)
        band(axes, points, BLUE)
        axes.set(xscale="log", xlabel="epsilon", ylabel=f"change in {metric}")
        axes.set_xticks(points.index, [f"{epsilon:g}" for epsilon in points.index])
        axes.minorticks_off()
        axes.grid(alpha=0.25)
    return figure


def _curve_label(variant: str, kind: str, variants: int) -> str:
    if variants == 1:
        return kind
    if kind == "together":
        return variant
    return f"{variant}: alone"


def _importances(table: pd.DataFrame, metric: str) -> Figure | None:
    """Plot the importances of the first variant only, since variants may have different inputs."""
    rows = table[table["quantity"] == "importance"]
    if rows.empty:
        return None
    first = rows["variant"].iloc[0]
    figure = Figure(layout="constrained")
    for axes, panel in _panels(figure, rows[rows["variant"] == first]):
        shares = panel.pivot_table("value", "seed", "at").fillna(0)
        means = shares.mean().nlargest(10)
        colours = np.where(means.index.str.startswith("from "), BLUE, GREY)
        axes.barh(range(len(means)), means, xerr=2 * shares[means.index].std(), color=colours)
        axes.set_yticks(range(len(means)), short(means.index))
        axes.set(xlabel="share of influence", xlim=(0, None), ylim=(len(means) - 0.5, -0.5))
    if table["variant"].nunique() > 1:
        figure.suptitle(first)
    return figure


def _panels(figure: Figure, rows: pd.DataFrame) -> Iterator[tuple[Axes, pd.DataFrame]]:
    """A panel for each party or, if there are many, for each kind: CNN-1 joins CNN-2."""
    titles = rows["party"]
    if titles.nunique() > FEW:
        titles = titles.str.replace(r"-\d+$", "", regex=True)
    if titles.nunique() > FEW:
        titles = pd.Series("all parties", rows.index)
    height = math.ceil(titles.nunique() / COLUMNS)
    figure.set_size_inches(9, 0.8 + 2.9 * height)
    for place, (title, panel) in enumerate(rows.groupby(titles, sort=False), start=1):
        axes = figure.add_subplot(height, min(COLUMNS, titles.nunique()), place)
        axes.set_title(short([title])[0])
        yield axes, panel
