"""A statement says what could be learned in each run, by the rules that were in force in it."""

import json
from pathlib import Path

import networkx as nx
import pytest

from flower_cl import Disclosure, LabelSharing, PredictionSharing, PrivateSharing, RunError
from flower_cl.evaluation.statement import Statement
from flower_cl.protocol.replies import Outcome
from tests.evaluation.pages import Page
from tests.helpers import POOL, TEST, Consortium, Wire, cli, trio

HOME = Path("state/a")
ALWAYS = {"profile", "traffic"}


class Stop(BaseException):
    pass


def start(strategy, parties=None, tamper=None, pool=POOL[:60], **disclosure):
    parties = parties or trio(pool=pool, test=TEST, disclosure=Disclosure(**disclosure))
    Wire(parties, tamper, folder=Path("state")).start(strategy)


def sharing(**settings):
    quick = {"rounds": 1, "block": 2, "keep_own": False, "calibrate": False, "teacher": False}
    return PredictionSharing(parties=list("abc"), **quick | settings)


def stop_at(kind):
    def tamper(name, request, reply):
        if name == "a" and (request.category == kind or isinstance(reply, Outcome)):
            raise Stop

    return tamper


def test_each_run_has_the_notes_of_its_own_exchange_and_disclosure():
    start(sharing(graph=nx.cycle_graph("abc", nx.DiGraph)), intervals=True, peer_help=True)
    start(sharing(exchange="open"), predictions="full", scores=False, class_counts=False)
    start(sharing(exchange="summed"), scores=False)
    with pytest.raises(Stop):
        start(sharing(), tamper=stop_at("train"), pool="synthetic", class_counts=False)
    for exchange in ("summed", "open"):
        start(PrivateSharing(parties=list("abc"), classes=list(range(10)), exchange=exchange))
    with pytest.raises(RunError):
        start(sharing(exchange="open"), exchanges=["sealed"])

    statement = Statement.read(HOME)
    assert [run.disclosed.exposed.keys() - ALWAYS for run in statement.runs] == [
        {"sealed", "coarse", "counts", "validation", "scores", "interval", "help", "on-trust"},
        {"open", "exact"},
        {"summed", "coarse", "on-trust"},
        {"synthetic", "sealed", "coarse", "validation", "scores", "on-trust"},
        {"votes-summed", "on-trust"},
        {"votes-open"},
        set(),
    ]
    assert [run.readers for run in statement.runs] == [
        *("'b'", "any, through the coordinator", "'b', 'c'", "'b', 'c'", "'b', 'c'"),
        *("any, through the coordinator", "none"),
    ]
    assert statement.states == {"finished": 5, "stopped, or still going": 1, "refused": 1}
    assert statement.runs[-1].asked == [("prediction-sharing", "open")]
    assert statement.gaps == []
    assert cli("report", HOME).exit_code == 0
    words = Page(HOME / "statement.html").words
    assert "not recorded" not in words
    assert "private sharing, summed, at epsilon 3" in words


def test_a_disclosure_that_changed_within_a_run_counts_in_both_forms():
    with pytest.raises(Stop):
        start(sharing(rounds=2, out="run"), tamper=stop_at("train"), predictions="full")
    start(sharing(rounds=2, out="run", resume=True))
    (run,) = Statement.read(HOME).runs
    assert run.disclosed.exposed.keys() >= {"exact", "coarse"}
    assert (run.settings, run.state) == ([1, 2], "finished")


def test_label_sharing_shows_columns_ids_and_nominations():
    world = Consortium(pool=40)
    start(LabelSharing(parties=list("abc"), oracle=world.oracle, budget=20), world.parties())
    exposed = Statement.read(HOME).exposed.keys()
    assert exposed >= {"sealed", "columns", "ids", "digests", "nominations"}
    assert not exposed & {"counts", "validation", "unrecorded"}
    lines = map(json.loads, (HOME / "audit.jsonl").read_text().splitlines())
    assert all(line["in_force"]["disclosure"]["scores"] for line in lines)
