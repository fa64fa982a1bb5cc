"""The report's pictures, each narrow enough for a phone."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from flower_cl.core.locking import process_lock

BLUE = "#1f6feb"
GREY = "#8c959f"
INK = "#1f2328"
WIDTH = 5.0
FEW = 10
"""Up to this many parties, each gets its own colour and a full-size label."""
MOST_ARROWS = 150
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


@dataclass(frozen=True, kw_only=True)
class _GraphSizes:
    line: float
    opacity: float
    arrowhead: int
    dot: int
    around_dot: int
    text: int
    height: float


_SPACIOUS = _GraphSizes(
    line=3, opacity=0.55, arrowhead=13, dot=90, around_dot=260, text=10, height=1.3
)
_CROWDED = _GraphSizes(
    line=1.2, opacity=0.35, arrowhead=7, dot=25, around_dot=60, text=7, height=1.75
)


@contextmanager
def styled() -> Iterator[None]:
    """Apply the report's style inside a block, and leave the caller's own settings as they were."""
    with process_lock(), mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def as_image(axes: Axes) -> str:
    """Encode a plot as a data URL. Inside an image, a user's text can't become part of the page."""
    assert isinstance(axes.figure, Figure)
    svg = io.BytesIO()
    axes.figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def curves(history: pd.DataFrame, along: str, score: str, labels: tuple[str, str]) -> Axes:
    """A line per party. With several seeds, bands reach two standard deviations each way."""
    axes = _axes(3.8)
    names = list(history["party"].unique())
    scored = history.dropna(subset=[along, score])
    points = pd.concat(
        {name: over_seeds(own, along, score) for name, own in scored.groupby("party")}
    )
    if len(names) <= FEW:
        lines, legend = _coloured_lines(axes, points, names)
    else:
        lines, legend = _grey_lines(axes, points, names)
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=7))
    axes.grid(alpha=0.25)
    axes.figure.legend(lines, legend, loc="outside lower center", ncols=3)
    return axes


def share_scale(compared: Sequence[Axes], bounds: tuple[float, float]) -> None:
    """Give the plots the same axes, which end where the metric does."""
    if not compared:
        return
    across = np.array([axes.get_xlim() for axes in compared])
    up = np.array([axes.get_ylim() for axes in compared]).clip(*bounds)
    for axes in compared:
        axes.set(xlim=(across.min(), across.max()), ylim=(up.min(), up.max()))
        for line in axes.lines:
            line.set_clip_on(False)  # a point on the bound is drawn whole


def _coloured_lines(
    axes: Axes, points: pd.DataFrame, names: list[str]
) -> tuple[list[Line2D], list[str]]:
    lines = []
    drawn = []
    for place, name in enumerate(names):
        if name in points.index:
            own = points.xs(name)
            colour = f"C{place}"
            lines += axes.plot(own.index, own["mean"], ".-", color=colour, lw=1.5)
            band(axes, own, colour)
            drawn.append(name)
    return lines, short(drawn)


def _grey_lines(
    axes: Axes, points: pd.DataFrame, names: list[str]
) -> tuple[list[Line2D], list[str]]:
    lines = []
    for name in names:
        if name in points.index:
            own = points.xs(name)
            lines += axes.plot(own.index, own["mean"], "-", color=GREY, lw=0.7)
    mean = points["mean"].groupby(level=1).mean()
    (mean_line,) = axes.plot(mean.index, mean, color=BLUE, lw=2.5)
    return [lines[0], mean_line], ["each party", "mean"]


def peer_graph(weights: Mapping[str, Mapping[str, float]]) -> Axes:
    """Draw the parties in a circle, with the heaviest edges as arrows from sender to receiver."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(weights)
    for receiver, senders in weights.items():
        for sender, weight in senders.items():
            if sender != receiver and sender in graph:
                graph.add_edge(sender, receiver, weight=weight)
    crowded = len(graph) > FEW
    sizes = _CROWDED if crowded else _SPACIOUS
    places = nx.circular_layout(graph)

    axes = _axes(4.6)
    _draw_arrows(axes, graph, places, sizes)
    xs, ys = np.transpose(list(places.values()))
    axes.scatter(xs, ys, s=sizes.dot, color=INK, zorder=3)
    for label, (x, y) in zip(short(places, 14), places.values(), strict=True):
        side, degrees = _label_pose(x, y, crowded=crowded)
        axes.text(
            1.13 * x,
            1.13 * y,
            label,
            ha=side,
            va="center",
            rotation=degrees,
            rotation_mode="anchor",
            size=sizes.text,
        )
    axes.set(xlim=(-1.85, 1.85), ylim=(-sizes.height, sizes.height), aspect="equal")
    axes.set_axis_off()
    return axes


def _draw_arrows(axes: Axes, graph: "nx.DiGraph[str]", places: Any, sizes: _GraphSizes) -> None:
    weights = nx.get_edge_attributes(graph, "weight")
    heaviest = max(weights.values(), default=0)
    if heaviest == 0:
        return
    strongest = sorted(weights, key=weights.__getitem__, reverse=True)[:MOST_ARROWS]
    nx.draw_networkx_edges(
        graph,
        places,
        strongest,
        width=[0.3 + sizes.line * weights[edge] / heaviest for edge in strongest],
        edge_color=BLUE,
        alpha=sizes.opacity,
        connectionstyle="arc3,rad=0.12",
        node_size=sizes.around_dot,
        arrowsize=sizes.arrowhead,
        ax=axes,
    )


def _label_pose(x: float, y: float, *, crowded: bool) -> tuple[str, float]:
    """How a name at this point of the circle is aligned and turned, so as to lead outwards."""
    side = "left" if x > 0 else "right"
    if crowded:
        outwards = np.degrees(np.arctan2(y, x))
        return side, (outwards + 90) % 180 - 90  # never upside down
    if abs(x) < 0.3:
        return "center", 0
    return side, 0


def matrix(values: pd.DataFrame, labels: tuple[str, str], low: float = 0) -> Axes:
    """A cell per pair of parties, shaded from ``low`` up. A small one has its numbers written."""
    axes = _axes(4.4)
    cells = values.to_numpy()
    rows, columns = cells.shape
    crowded = rows > FEW
    high = max(float(np.nanmax(cells)), low + 0.01)
    mesh = axes.pcolormesh(cells, cmap="Blues", vmin=low, vmax=high, rasterized=crowded)
    size = float(np.clip(200 / rows, 4, 9))
    axes.set_xticks(np.arange(columns) + 0.5, short(values.columns, 14), rotation=90, size=size)
    axes.set_yticks(np.arange(rows) + 0.5, short(values.index, 14), size=size)
    axes.set(xlabel=labels[0], ylabel=labels[1], ylim=(rows, 0))
    if crowded:
        axes.figure.colorbar(mesh, shrink=0.7)
        return axes
    dark_from = low + 0.6 * (high - low)
    for (row, column), value in np.ndenumerate(cells):
        if np.isnan(value):
            continue
        colour = "white" if value > dark_from else INK
        number = f"{value:.2f}"
        axes.text(column + 0.5, row + 0.5, number, ha="center", va="center", color=colour, size=8)
    return axes


def over_seeds(rows: pd.DataFrame, along: str, score: str) -> pd.DataFrame:
    """The ``mean`` and ``std`` at each point. A seed that has ended counts with its last score."""
    by_seed = rows.pivot_table(score, along, "seed").ffill()
    return pd.DataFrame({"mean": by_seed.mean(axis=1), "std": by_seed.std(axis=1)})


def band(axes: Axes, points: pd.DataFrame | pd.Series, colour: str) -> None:
    """Shade two standard deviations each way, from the columns ``mean`` and ``std``."""
    low = points["mean"] - 2 * points["std"]
    high = points["mean"] + 2 * points["std"]
    axes.fill_between(points.index, low, high, color=colour, alpha=0.1, lw=0)


def short(names: Iterable[object], most: int = 22) -> list[str]:
    """Shorten long names in the middle, since they often differ only at their ends."""
    texts = []
    for name in names:
        text = "".join(char if char.isprintable() else " " for char in str(name))
        if len(text) > most:
            text = f"{text[: most - 6]}…{text[-5:]}"
        texts.append(text)
    return texts


def _axes(height: float) -> Axes:
    return Figure((WIDTH, height), layout="constrained").subplots()
