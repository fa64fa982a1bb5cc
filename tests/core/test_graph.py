import warnings

import networkx as nx
import pytest

from flower_cl import Schedule, SetupError, Topology
from flower_cl.core.graph import PeerGraph

NAMES = list("abcdef")


def senders_of(graph, step=0, seed=0):
    return {
        name: "".join(senders) for name, senders in PeerGraph(graph, NAMES, seed).at(step).items()
    }


@pytest.mark.parametrize(
    ("graph", "a", "c"),
    [
        (None, "abcdef", "abcdef"),
        ("ring", "abf", "bcd"),
        (Topology("ring", directed=True), "af", "bc"),
        ("star", "abcdef", "ac"),
        (Topology("star", directed=True), "a", "ac"),
        (Topology("erdos-renyi", p=0), "a", "c"),
        (Topology("small-world", p=0), "abcef", "abcde"),
        (nx.DiGraph([("a", "c")]), "a", "ac"),
        (nx.Graph([("a", "c")]), "ac", "ac"),
    ],
)
def test_each_partys_senders(graph, a, c):
    assert (senders_of(graph)["a"], senders_of(graph)["c"]) == (a, c)


def test_a_random_graph_changes_every_k_steps_and_with_the_seed():
    graph = Topology("erdos-renyi", p=0.5, every=10)
    assert senders_of(graph, 0) == senders_of(graph, 9) != senders_of(graph, 10)
    assert senders_of(graph, seed=1) != senders_of(graph)


def test_a_block_is_cut_where_the_graph_changes():
    peers = PeerGraph(Schedule([nx.DiGraph([("a", "b")]), nx.DiGraph()], every=4), NAMES, 0)
    assert [(a, b, len(weights["b"])) for a, b, weights in peers.spans(3, 10)] == [
        (3, 4, 2),
        (4, 8, 1),
        (8, 10, 2),
    ]


def test_parties_that_are_cut_off_are_named():
    graph = nx.DiGraph([("a", "b"), ("b", "c"), ("c", "d"), ("d", "a"), ("a", "e")])
    with pytest.warns(UserWarning, match="direction or both: 'e', 'f'"):
        PeerGraph(graph, NAMES, 0).check(steps=5)


def test_graphs_may_be_connected_only_jointly():
    peers = PeerGraph([nx.DiGraph([("a", "b")]), nx.DiGraph([("b", "a")])], ["a", "b"], 0)
    with warnings.catch_warnings(action="error"):
        peers.check(steps=2)
    with pytest.warns(UserWarning, match="not jointly"):
        peers.check(steps=1)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (nx.Graph([("a", "zed")]), "'zed'"),
        ("rung", "rung"),
        (nx.Graph([("a", "b", {"weight": -1})]), "weight -1"),
        (3, "not 3"),
    ],
)
def test_a_wrong_graph_is_named(graph, cause):
    with pytest.raises(SetupError, match=cause):
        senders_of(graph)
