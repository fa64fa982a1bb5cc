"""The peer graph: who hears whom at each training step.

An edge ``a -> b`` means that b hears a, and an undirected edge works both ways. Everyone hears
itself. An edge's ``weight`` scales that voice.
"""

import math
import numbers
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import networkx as nx

from flower_cl.base.seeds import derive_seed
from flower_cl.base.settings import Count, Share, check_fields
from flower_cl.errors import SetupError, listing

if TYPE_CHECKING:
    Graph: TypeAlias = nx.Graph[str]
else:
    Graph = nx.Graph

Voices: TypeAlias = dict[str, dict[str, float]]
"""For each listener, the weight of each party that it hears, itself included, sorted by name."""


@dataclass(frozen=True)
class Topology:
    """A named shape, laid over the parties in the order in which they are listed.

    ``p`` is the chance of an edge (Erdos-Renyi) or of rewiring one (small world), and
    ``neighbours`` is a small world's degree. A star's hub is the first party. With ``every``,
    the graph is drawn anew after that many steps; a ring or a star then reseats its parties.
    """

    kind: Literal["complete", "ring", "star", "erdos-renyi", "small-world"]
    _: KW_ONLY
    p: Share = 0.1
    neighbours: Count = 4
    directed: bool = False
    every: Count | None = None

    def __post_init__(self) -> None:
        check_fields(self, "graph")
        if self.kind == "small-world" and self.neighbours % 2:
            raise SetupError("graph: a small world's neighbours must be even, half on each side.")

    def draw(self, names: Sequence[str], seed: int) -> Graph:
        size = len(names)
        shape: nx.Graph[Any] = nx.DiGraph() if self.directed else nx.Graph()
        match self.kind:
            case "complete":
                shape = nx.complete_graph(size)
            case "ring":
                shape = nx.cycle_graph(size, create_using=shape)
            case "star":
                shape = nx.from_edgelist(((0, leaf) for leaf in range(1, size)), shape)
            case "erdos-renyi":
                shape = nx.fast_gnp_random_graph(size, self.p, seed=seed, directed=self.directed)
            case "small-world":
                shape = nx.watts_strogatz_graph(size, min(self.neighbours, size), self.p, seed=seed)
                if self.directed:  # each link then points the short way round the ring
                    shape = nx.DiGraph(
                        (a, b) if (b - a) % size <= size // 2 else (b, a) for a, b in shape.edges
                    )
        seats = sorted(names, key=lambda name: derive_seed(seed, name)) if self.every else names
        seating: dict[Any, str] = dict(enumerate(seats))
        return nx.relabel_nodes(shape, seating)


@dataclass(frozen=True)
class Schedule:
    """The user's own graphs, each in force for ``every`` steps.

    ``graphs`` is a list, which repeats, or a function from the training step to a graph.
    """

    graphs: Sequence[Graph] | Callable[[int], Graph]
    every: Count = 1

    def __post_init__(self) -> None:
        if not (isinstance(self.every, numbers.Integral) and self.every >= 1):
            raise SetupError(f"graph: every = {self.every!r} must be a whole number from 1.")
        if not callable(self.graphs) and not (isinstance(self.graphs, Sequence) and self.graphs):
            raise SetupError(
                "graph must be None, a topology's name, a Topology, a networkx graph, "
                f"or a Schedule of at least one graph, not {self.graphs!r:.60}."
            )


GraphLike: TypeAlias = (
    Graph | Topology | Schedule | Sequence[Graph] | Callable[[int], Graph] | str | None
)


class PeerGraph:
    """Any of the ways to give a graph, bound to the parties of one run.

    >>> peers = PeerGraph(nx.DiGraph([("a", "b")]), ["a", "b"], seed=0)
    >>> peers.at(step=0)
    {'a': {'a': 1.0}, 'b': {'a': 1.0, 'b': 1.0}}
    """

    def __init__(self, graph: GraphLike, names: Sequence[str], seed: int) -> None:
        if graph is None or isinstance(graph, str):
            graph = Topology(graph or "complete")  # type: ignore[arg-type]
        elif isinstance(graph, nx.Graph):
            graph = Schedule([graph])
        self._source = graph if isinstance(graph, Topology | Schedule) else Schedule(graph)
        self._names, self._seed = names, seed
        self._latest: tuple[int, Voices] | None = None

    def at(self, step: int) -> Voices:
        period = self._period(step)
        if self._latest is None or self._latest[0] != period:
            self._latest = period, self._voices(self._graph(period))
        return self._latest[1]

    def spans(self, start: int, stop: int) -> Iterator[tuple[int, int, Voices]]:
        """Cut the steps from ``start`` to before ``stop`` where the graph changes."""
        voices, every = self.at(start), self._source.every
        for step in range((start // every + 1) * every, stop, every) if every else ():
            following = self.at(step)
            if following is not voices and following != voices:
                yield start, step, voices
                start, voices = step, following
        yield start, stop, voices

    def check(self, steps: int) -> None:
        """Refuse a bad graph now, and warn of parties that a run of ``steps`` leaves apart."""
        union: nx.DiGraph[str] = nx.DiGraph()
        every = self._source.every or max(steps, 1)
        periods = {self._period(step): step for step in range(0, max(steps, 1), every)}
        for step in periods.values():
            union.add_edges_from((a, b) for b, heard in self.at(step).items() for a in heard)
        groups = sorted(map(sorted, nx.strongly_connected_components(union)))
        main = max(groups, key=len)
        if apart := sorted(set(self._names).difference(main)):
            warnings.warn(
                f"The peer graph is not jointly strongly connected. Cut off from {listing(main)}, "
                f"in one direction or both: {listing(apart, most=50)}.",
                stacklevel=2,
            )

    def _period(self, step: int) -> int:
        source = self._source
        period = step // source.every if source.every else 0
        if isinstance(source, Schedule) and not callable(source.graphs):
            return period % len(source.graphs)
        return period

    def _graph(self, period: int) -> Graph:
        source = self._source
        if isinstance(source, Topology):
            return source.draw(self._names, derive_seed(self._seed, "graph", period))
        graphs = source.graphs
        return graphs(period * source.every) if callable(graphs) else graphs[period]

    def _voices(self, graph: Graph) -> Voices:
        if not isinstance(graph, nx.Graph) or graph.is_multigraph():
            raise SetupError(f"graph: expected a networkx Graph or DiGraph, not {graph!r:.60}.")
        voices = {name: {name: 1.0} for name in self._names}
        if strangers := [node for node in graph if node not in voices]:
            raise SetupError(
                f"The graph names {listing(strangers)}, but the parties are {listing(self._names)}."
            )
        for a, b, weight in graph.to_directed(as_view=True).edges(data="weight", default=1.0):
            if not (isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf):
                raise SetupError(f"graph: {a} -> {b} has weight {weight!r}, not a number from 0.")
            if weight > 0:
                voices[b][a] = float(weight)
            elif a == b:
                raise SetupError(f"graph: {a} -> {a} has weight 0, but everyone hears itself.")
        return {name: dict(sorted(heard.items())) for name, heard in voices.items()}
