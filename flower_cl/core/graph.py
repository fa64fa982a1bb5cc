"""The peer graph: who receives whose predictions at each training step.

An edge ``a -> b`` means that b receives a's predictions, and an undirected edge works both ways.
Every party also uses its own. An edge's ``weight`` scales the sender's predictions.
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
"""For each receiver, the weight of each of its senders, itself included, sorted by name."""


@dataclass(frozen=True)
class Topology:
    """A standard shape of peer graph, such as a ring, over the parties in their listed order.

    ``p`` is the chance of an edge (Erdos-Renyi) or of rewiring one (small world), and
    ``neighbours`` is a small world's degree. A star's hub is the first party. With ``every``, the
    graph is drawn anew after that many steps, and a ring or a star then shuffles its parties.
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
        order = list(names)
        if self.every:
            order.sort(key=lambda name: derive_seed(seed, name))
        by_position: dict[Any, str] = dict(enumerate(order))
        return nx.relabel_nodes(self._shape(len(order), seed), by_position)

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
    """Direct an edge between two positions of a ring so that it spans at most half the ring."""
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
    """A graph in which each party has ``peers`` senders and as many receivers.

    Any two parties are only a few edges apart.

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
    """The graph of one run, built from any of the forms in which a user can give one.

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
        """Each party's senders at this training step, with their weights."""
        period = self._period(step)
        if period != self._latest_period:
            self._latest = self._weights_of(self._graph(period))
            self._latest_period = period
        return self._latest

    def spans(self, start: int, stop: int) -> Iterator[tuple[int, int, SenderWeights]]:
        """Cut the steps from ``start`` to before ``stop`` where the graph changes."""
        weights = self.at(start)
        for step in self._period_starts(start, stop):
            following = self.at(step)
            if following is not weights and following != weights:
                yield start, step, weights
                start = step
                weights = following
        yield start, stop, weights

    @property
    def changes(self) -> bool:
        """Whether the graph may differ from one step to another."""
        return self._source.every is not None

    @property
    def is_complete(self) -> bool:
        """Whether each party receives from all the others at every step, with any weights."""
        everyone = len(self._names)
        return not self.changes and all(len(senders) == everyone for senders in self.at(0).values())

    @property
    def neighbours(self) -> dict[str, list[str]] | None:
        """Each party's senders and receivers, with itself. None if the graph changes."""
        if self.changes:
            return None
        senders = self.at(0)
        both = {name: set(own) for name, own in senders.items()}
        for receiver, own in senders.items():
            for sender in own:
                both[sender].add(receiver)
        return {name: sorted(own) for name, own in both.items()}

    def most_spans(self, steps: int) -> int:
        """The most ``spans`` into which this many steps can be cut, wherever they start."""
        every = self._source.every
        if every is None:
            return 1
        return math.ceil(steps / every) + 1

    def check(self, steps: int) -> None:
        """Refuse an invalid graph, and warn of parties that it doesn't connect within ``steps``."""
        union: nx.DiGraph[str] = nx.DiGraph()
        periods = {self._period(step): step for step in [0, *self._period_starts(0, steps)]}
        for step in periods.values():
            for receiver, senders in self.at(step).items():
                union.add_edges_from((sender, receiver) for sender in senders)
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

    def _weights_of(self, graph: Graph) -> SenderWeights:
        if not isinstance(graph, nx.Graph) or graph.is_multigraph():
            raise SetupError(f"graph: expected a networkx Graph or DiGraph, not {graph!r:.60}.")
        weights = {name: {name: 1.0} for name in self._names}
        unknown = [node for node in graph if node not in weights]
        if unknown:
            raise SetupError(
                f"The graph names {listing(unknown)}, but the parties are {listing(self._names)}."
            )
        for a, b, weight in graph.to_directed(as_view=True).edges(data="weight", default=1.0):
            if not (isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf):
                raise SetupError(f"graph: {a} -> {b} has weight {weight!r}, not a number from 0.")
            if weight > 0:
                weights[b][a] = float(weight)
            elif a == b:
                raise SetupError(
                    f"graph: {a} -> {a} has weight 0, but every party uses its own predictions."
                )
        return {name: dict(sorted(senders.items())) for name, senders in weights.items()}
