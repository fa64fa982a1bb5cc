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

from flower_cl.core.seeds import derive_seed, stream
from flower_cl.core.settings import Count, Share, check_fields
from flower_cl.errors import SetupError, listing

if TYPE_CHECKING:
    Graph: TypeAlias = nx.Graph[str]
    Shape: TypeAlias = nx.Graph[Any]
else:
    Graph = nx.Graph
    Shape = nx.Graph

SenderWeights: TypeAlias = dict[str, dict[str, float]]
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
        """One graph of this shape, with the parties' names as its nodes."""
        seats = list(names)
        if self.every:
            seats.sort(key=lambda name: derive_seed(seed, name))
        seating: dict[Any, str] = dict(enumerate(seats))
        return nx.relabel_nodes(self._shape(len(seats), seed), seating)

    def _shape(self, size: int, seed: int) -> Shape:
        empty: Shape = nx.Graph()
        if self.directed:
            empty = nx.DiGraph()
        shape: Shape
        match self.kind:
            case "complete":
                shape = nx.complete_graph(size)
            case "ring":
                shape = nx.cycle_graph(size, create_using=empty)
            case "star":
                shape = nx.from_edgelist(((0, leaf) for leaf in range(1, size)), empty)
            case "erdos-renyi":
                shape = nx.fast_gnp_random_graph(size, self.p, seed=seed, directed=self.directed)
            case "small-world":
                shape = nx.watts_strogatz_graph(size, min(self.neighbours, size), self.p, seed=seed)
                if self.directed:
                    shape = nx.DiGraph(_short_way_round(a, b, size) for a, b in shape.edges)
        return shape


def _short_way_round(a: int, b: int, size: int) -> tuple[int, int]:
    """The link between two seats of a ring, pointing forwards over at most half of it."""
    if (b - a) % size <= size // 2:
        return a, b
    return b, a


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


def with_bounded_peers(names: Sequence[str], peers: int, seed: int) -> Graph:
    """Each party hears so many others, and is heard by as many. All are a few edges apart.

    >>> graph = with_bounded_peers(list("abcdefg"), peers=3, seed=0)
    >>> {degree for _, degree in graph.in_degree}, nx.is_strongly_connected(graph)
    ({3}, True)
    """
    ring = sorted(names, key=lambda name: derive_seed(seed, name))
    steps = [1, *(2 + stream(seed, "peers").permutation(len(ring) - 2)[: peers - 1])]
    return nx.DiGraph(
        [(ring[place - step], name) for place, name in enumerate(ring) for step in steps]
    )


def _as_source(graph: GraphLike) -> Topology | Schedule:
    if graph is None or isinstance(graph, str):
        return Topology(graph or "complete")  # type: ignore[arg-type]
    if isinstance(graph, Topology | Schedule):
        return graph
    if isinstance(graph, nx.Graph):
        return Schedule([graph])
    return Schedule(graph)


class PeerGraph:
    """Any of the ways to give a graph, bound to the parties of one run.

    >>> peers = PeerGraph(nx.DiGraph([("a", "b")]), ["a", "b"], seed=0)
    >>> peers.at(step=0)
    {'a': {'a': 1.0}, 'b': {'a': 1.0, 'b': 1.0}}
    """

    def __init__(self, graph: GraphLike, names: Sequence[str], seed: int) -> None:
        self._source = _as_source(graph)
        self._names = names
        self._seed = seed
        self._latest_period: int | None = None
        self._latest: SenderWeights = {}

    def at(self, step: int) -> SenderWeights:
        """Who hears whom at this training step, and with what weight."""
        period = self._period(step)
        if period != self._latest_period:
            self._latest = self._voices(self._graph(period))
            self._latest_period = period
        return self._latest

    def spans(self, start: int, stop: int) -> Iterator[tuple[int, int, SenderWeights]]:
        """Cut the steps from ``start`` to before ``stop`` where the graph changes."""
        voices = self.at(start)
        for step in self._period_starts(start, stop):
            following = self.at(step)
            if following is not voices and following != voices:
                yield start, step, voices
                start = step
                voices = following
        yield start, stop, voices

    @property
    def changes(self) -> bool:
        """Whether it may differ from one step to another."""
        return self._source.every is not None

    @property
    def is_complete(self) -> bool:
        """Whether each party hears all the others at every step, with whatever weights."""
        everyone = len(self._names)
        return not self.changes and all(len(heard) == everyone for heard in self.at(0).values())

    def most_spans(self, steps: int) -> int:
        """Into how many ``spans`` so many steps can be cut, wherever they start."""
        every = self._source.every
        if every is None:
            return 1
        return math.ceil(steps / every) + 1

    def check(self, steps: int) -> None:
        """Refuse a bad graph now, and warn of parties that a run of ``steps`` leaves apart."""
        union: nx.DiGraph[str] = nx.DiGraph()
        periods = {self._period(step): step for step in [0, *self._period_starts(0, steps)]}
        for step in periods.values():
            for listener, heard in self.at(step).items():
                union.add_edges_from((speaker, listener) for speaker in heard)
        groups = sorted(map(sorted, nx.strongly_connected_components(union)))
        main = max(groups, key=len)
        apart = sorted(set(self._names).difference(main))
        if apart:
            warnings.warn(
                f"The peer graph is not jointly strongly connected. Cut off from {listing(main)}, "
                f"in one direction or both: {listing(apart, most=50)}.",
                stacklevel=2,
            )

    def _period_starts(self, start: int, stop: int) -> range:
        """The steps after ``start`` and before ``stop`` at which a new graph may begin."""
        every = self._source.every
        if every is None:
            return range(0)
        first = (start // every + 1) * every
        return range(first, stop, every)

    def _period(self, step: int) -> int:
        """The number of the graph that is in force. A list of graphs repeats its numbers."""
        source = self._source
        if source.every is None:
            return 0
        period = step // source.every
        if isinstance(source, Schedule) and not callable(source.graphs):
            return period % len(source.graphs)
        return period

    def _graph(self, period: int) -> Graph:
        source = self._source
        if isinstance(source, Topology):
            return source.draw(self._names, derive_seed(self._seed, "graph", period))
        if callable(source.graphs):
            return source.graphs(period * source.every)
        return source.graphs[period]

    def _voices(self, graph: Graph) -> SenderWeights:
        if not isinstance(graph, nx.Graph) or graph.is_multigraph():
            raise SetupError(f"graph: expected a networkx Graph or DiGraph, not {graph!r:.60}.")
        voices = {name: {name: 1.0} for name in self._names}
        strangers = [node for node in graph if node not in voices]
        if strangers:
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
