"""Each ServerApp in strategies/ runs against its ClientApp in clients/, as they are written."""

import importlib
import re
import tomllib
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Context, RecordDict

import flower_cl
from flower_cl import EmbeddedGrid, load
from flower_cl.metrics.assessment import Assessment
from flower_cl.storage.files import read_archive
from tests.helpers import ROOT

PAIRS = sorted(path.stem for path in ROOT.glob("strategies/[a-z]*.py"))


def stated_in(module):
    """The components and the number of nodes that the file's docstring tells a user to give."""
    lines = re.findall(r"^    (\w+app = .*)", module.__doc__, re.MULTILINE)
    nodes = re.search(r"flwr run .*num-supernodes=(\d+)", module.__doc__)
    return tomllib.loads("\n".join(lines)), int(nodes[1])


def run_pair(name):
    """Run the pair that the docstrings name, and return each party's score from its own folder."""
    server, client = (importlib.import_module(f"{x}.{name}") for x in ("strategies", "clients"))
    components, nodes = stated_in(server)
    assert stated_in(client) == (components, nodes)
    server_app, client_app = (app_at(components[key]) for key in ("serverapp", "clientapp"))
    assert (server_app, client_app) == (server.app, client.app)
    with EmbeddedGrid(client_app, nodes).running() as grid:
        server_app(grid, Context(1, 1, {}, RecordDict(), {}))
    paths = Path("runs/sites").glob("*/*/run-*/assessment.zip")
    scores = [Assessment.restore(read_archive(path)).scores[0] for path in paths]
    assert len(scores) == nodes == len(load(*Path("runs").glob("*-1")).scores)
    return scores


def app_at(reference):
    module, _, name = reference.partition(":")
    return attrgetter(name)(importlib.import_module(module))


@pytest.mark.parametrize("name", PAIRS)
def test_each_pair_runs_and_helps(name):
    gains = [score.gain for score in run_pair(name)]
    assert np.mean(gains) > 0


@pytest.mark.parametrize("variant", ["CollectiveLearning", "DSFL", "FedCT", "FedMD", "C2AL"])
def test_a_papers_method_is_the_change_of_one_word_that_the_docstring_says(variant, monkeypatch):
    name = "label_sharing" if variant == "C2AL" else "prediction_sharing"
    server = importlib.import_module(f"strategies.{name}")
    replaced = re.search(rf"put .*\b{variant}\b.* in place of (\w+)", server.__doc__)[1]
    brief = {} if variant in {"C2AL", "CollectiveLearning"} else {"rounds": 1}
    monkeypatch.setattr(server, replaced, partial(getattr(flower_cl, variant), **brief))
    gains = [score.gain for score in run_pair(name)]
    assert load(*Path("runs").glob("*-1")).summary["strategy"] == variant
    assert np.mean(gains) > 0


def test_the_own_rule_takes_each_row_from_its_most_confident_sender():
    predictions = np.array([[[0.9, 0.1], [0.6, 0.4]], [[0.3, 0.7], [0.2, 0.8]]])
    rule = importlib.import_module("clients.own_rule").most_confident
    assert rule(SimpleNamespace(predictions=predictions)).tolist() == [[0.9, 0.1], [0.2, 0.8]]
