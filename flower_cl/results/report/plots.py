"""The report's pictures, each narrow enough for a phone."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flower_cl.results.scores import NO_CHANGE

BLUE, GREY, RED, INK = "#1f6feb", "#8c959f", "#cf222e", "#1f2328"
WIDTH = 5.0
FEW = 10
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name may hold dollar signs
    "svg.fonttype": "none",  # the browser has more alphabets than matplotlib's font
    "svg.hashsalt": "flower-cl",
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
}


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def as_image(axes: Axes) -> str:
    """As an image, text in a picture can never become part of the page."""
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def gains(table: pd.DataFrame, metric: str) -> Axes:
    axes, places = _axes(1.2 + 0.26 * len(table)), np.arange(len(table))
    lost = (table["gain"] <= -NO_CHANGE).to_numpy()
    axes.hlines(
        places,
        table["alone"],
        table["together"],
        np.where(lost, RED, BLUE).tolist(),
        alpha=0.4,
        lw=3,
    )
    axes.plot(table["alone"], places, "o", color=GREY, label="alone")
    for among, colour, label in ((~lost, BLUE, "together"), (lost, RED, "together, and worse")):
        if among.any():
            axes.plot(table["together"][among], places[among], "o", color=colour, label=label)
    axes.set_yticks(places, short(table.index))
    axes.set(xlabel=metric, ylim=(len(table) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.25)
    axes.figure.legend(loc="outside upper center", ncols=3, handletextpad=0.1, columnspacing=1)
    return axes


def curves(history: pd.DataFrame, along: str, score: str, labels: tuple[str, str]) -> Axes:
    """A line per party. With several seeds, bands reach two standard deviations each way."""
    axes, names = _axes(3.8), list(history["party"].unique())
    groups = history.dropna(subset=[along, score]).groupby(["party", along], sort=False)[score]
    points = groups.agg(["mean", "std"]).sort_index()
    lines = []
    for place, name in enumerate(names):
        if name not in points.index:
            continue
        own, few = points.xs(name), len(names) <= FEW
        colour = f"C{place}" if few else GREY
        (line,) = axes.plot(
            own.index, own["mean"], ".-" if few else "-", color=colour, lw=1.5 if few else 0.7
        )
        lines.append((line, short([name])[0] if few else "each party"))
        if few:
            band(axes, own, colour)
    if len(names) > FEW:
        mean = points["mean"].groupby(level=1).mean()
        lines = [lines[0], (axes.plot(mean.index, mean, color=BLUE, lw=2.5)[0], "mean")]
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=7))
    axes.grid(alpha=0.25)
    axes.figure.legend(*zip(*lines, strict=True), loc="outside lower center", ncols=3)
    return axes


def peer_graph(listening: Mapping[str, Mapping[str, float]]) -> Axes:
    axes = _axes(4.6)
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(listening)
    for listener, heard in listening.items():
        graph.add_weighted_edges_from(
            (a, listener, w) for a, w in heard.items() if a != listener and a in graph
        )
    places, few = nx.circular_layout(graph), len(graph) <= FEW
    edges: list[tuple[str, str, Any]] = list(graph.edges(data="weight"))
    strongest = sorted(edges, key=lambda edge: -edge[2])[:150]
    if strongest and (top := strongest[0][2]):
        nx.draw_networkx_edges(
            graph,
            places,
            [(a, b) for a, b, _ in strongest],
            width=[0.3 + (3 if few else 1.2) * weight / top for _, _, weight in strongest],
            edge_color=BLUE,
            alpha=0.55 if few else 0.35,
            connectionstyle="arc3,rad=0.12",
            node_size=260 if few else 60,
            arrowsize=13 if few else 7,
            ax=axes,
        )
    xs, ys = np.transpose(list(places.values()))
    axes.scatter(xs, ys, s=90 if few else 25, color=INK, zorder=3)
    for label, (x, y) in zip(short(places, 14), places.values(), strict=True):
        turn = 0 if few else (np.degrees(np.arctan2(y, x)) + 90) % 180 - 90
        side = "center" if few and abs(x) < 0.3 else "left" if x > 0 else "right"
        axes.text(
            1.13 * x,
            1.13 * y,
            label,
            ha=side,
            va="center",
            rotation=turn,
            rotation_mode="anchor",
            size=10 if few else 7,
        )
    axes.set(xlim=(-1.85, 1.85), ylim=(-1.3, 1.3) if few else (-1.75, 1.75), aspect="equal")
    axes.set_axis_off()
    return axes


def matrix(values: pd.DataFrame, labels: tuple[str, str], low: float = 0) -> Axes:
    axes, few = _axes(4.4), len(values) <= FEW
    high = max(float(np.nanmax(values.to_numpy())), low + 0.01)
    mesh = axes.pcolormesh(values.to_numpy(), cmap="Blues", vmin=low, vmax=high, rasterized=not few)
    size = 9 if few else max(200 / len(values), 4)
    axes.set_xticks(
        np.arange(values.shape[1]) + 0.5, short(values.columns, 14), rotation=90, size=min(size, 9)
    )
    axes.set_yticks(np.arange(len(values)) + 0.5, short(values.index, 14), size=min(size, 9))
    axes.set(xlabel=labels[0], ylabel=labels[1], ylim=(len(values), 0))
    if not few:
        axes.figure.colorbar(mesh, shrink=0.7)
        return axes
    for (row, column), value in np.ndenumerate(values.to_numpy()):
        if not np.isnan(value):
            colour = "white" if value > low + 0.6 * (high - low) else INK
            axes.text(
                column + 0.5,
                row + 0.5,
                f"{value:.2f}",
                ha="center",
                va="center",
                color=colour,
                size=8,
            )
    return axes


def importances(shares: Mapping[str, Mapping[str, float]], own: str) -> Axes:
    voices = {
        "own base model" if x == own else f"from {x}": w for x, w in shares["parties"].items() if w
    }
    bars = [(w, x, GREY) for x, w in shares["columns"].items()] + [
        (w, x, BLUE) for x, w in voices.items()
    ]
    widths, names, colours = zip(*sorted(bars, reverse=True)[:12], strict=True)
    axes = _axes(0.8 + 0.24 * len(names))
    axes.barh(range(len(names)), widths, color=colours)
    axes.set_yticks(range(len(names)), short(names))
    axes.set(xlabel="share of influence", ylim=(len(names) - 0.5, -0.5))
    return axes


def band(axes: Axes, points: pd.DataFrame | pd.Series, colour: str) -> None:
    """Shade two standard deviations each way, from the columns ``mean`` and ``std``."""
    low, high = (points["mean"] + side * 2 * points["std"] for side in (-1, 1))
    axes.fill_between(points.index, low, high, color=colour, alpha=0.1, lw=0)


def _axes(height: float) -> Axes:
    return Figure((WIDTH, height), layout="constrained").subplots()


def short(names: Any, most: int = 22) -> Sequence[str]:
    """Cut in the middle: long names often differ only at their ends."""
    texts = ("".join(c if c.isprintable() else " " for c in str(name)) for name in names)
    return [x if len(x) <= most else f"{x[: most - 6]}…{x[-5:]}" for x in texts]
