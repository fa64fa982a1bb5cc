"""The page of a comparison: what it shows, its table, and a plot of the scores."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flower_cl.evaluation.comparison import Comparison
from flower_cl.evaluation.report import plots
from flower_cl.evaluation.report.templates import write_page

MARKS = {
    "alone": (plots.GREY, "o"),
    "no_edges": ("#80b3ff", "s"),
    "together": (plots.BLUE, "o"),
    "pooled": (plots.INK, "D"),
    "flower": ("#bf8700", "^"),
}


def write_comparison(comparison: Comparison, path: Path) -> Path:
    """Write the page, and return its path."""
    picture = None
    if not comparison.filled.empty:
        with plots.styled():
            picture = plots.as_image(_plot(comparison))
    return write_page(
        path,
        "comparison",
        comparison=comparison,
        table=comparison.as_text().to_dict(orient="split"),
        picture=picture,
        has_bars=len(comparison.scores.index.unique("seed")) > 1,
    )


def _plot(comparison: Comparison) -> Axes:
    """Draw a row of marks for each party and for their mean or, of many, for the mean alone."""
    groups = comparison.groups()
    if len(groups) > plots.FEW + 1:
        groups = groups[-1:]
    columns = [str(column) for column in comparison.filled]
    axes = Figure((plots.WIDTH, 1.3 + 0.6 * len(groups)), layout="constrained").subplots()
    for order, column in enumerate(columns):
        by_seed = [rows[column].groupby(level="seed").mean() for _, rows in groups]
        points = pd.DataFrame([{"mean": own.mean(), "std": own.std()} for own in by_seed])
        places = np.arange(len(groups)) + 0.15 * (order - (len(columns) - 1) / 2)
        colour, mark = MARKS[column]
        axes.errorbar(
            points["mean"],
            places,
            xerr=2 * points["std"] if points["std"].notna().any() else None,
            fmt=mark,
            color=colour,
            markersize=5,
            label=comparison.title(column),
        )
    for place in range(1, len(groups)):
        axes.axhline(place - 0.5, color=plots.GREY, linewidth=0.5, alpha=0.5)
    axes.set_yticks(range(len(groups)), plots.short(name for name, _ in groups))
    axes.set(xlabel=comparison.metric_name, ylim=(len(groups) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.25)
    axes.figure.legend(loc="outside upper center", ncols=3)
    return axes
