"""A new consortium runs as its README says, and its sites import only what their method needs."""

import json
import os
import shlex
import sys
from pathlib import Path

import httpx
import pandas as pd
import pytest
from flwr.supercore.error import ApiErrorCode, FlowerError

from flower_cl import load
from flower_cl.runtime.deployment import fleet
from flower_cl.runtime.flower.sandbox import sandbox
from tests.helpers import cli, run
from tests.sites import Deployment
from tests.sources import within

LISTING_ITS_MODULES = """
import atexit, sys
from pathlib import Path
from flower_cl.cli import main

listed = Path(sys.argv.pop(1))
atexit.register(lambda: listed.write_text(" ".join(sys.modules)))
main()
"""
AT_NO_SITE = (
    *("torch", "ray", "xgboost", "opendp", "matplotlib", "PIL", "networkx", "openpyxl"),
    *("fastapi", "starlette", "uvicorn", "sqlalchemy", "alembic"),
    *("sklearn.cluster", "sklearn.datasets"),
    *("flower_cl.server", "flower_cl.runtime.embedded", "flower_cl.runtime.deployment.hub"),
    *("flower_cl.scenario.loading", "flower_cl.learners.export"),
    *("flower_cl.methods.joint_scoring", "flower_cl.methods.private_sharing.client"),
    "flower_cl.methods.synthetic_pool",
)
OF_OTHER_METHODS = {
    "prediction-sharing": ("flower_cl.methods.label_sharing",),
    "label-sharing": ("flower_cl.methods.prediction_sharing.client",),
}
AT_NO_HUB = ("pandas", "scipy", "sklearn", "torch", "ray")


def among(name, packages):
    modules = Path(f"{name}.modules").read_text().split()
    assert "flwr" in modules
    return {package for package in packages if any(within(x, package) for x in modules)}


@pytest.mark.flower
@pytest.mark.usefixtures("no_reports")
@pytest.mark.parametrize("family", OF_OTHER_METHODS)
def test_a_new_consortium_runs_as_printed_and_its_sites_stay_lean(family, monkeypatch):
    printed = cli("new", ".", "--consortium", "--family", family).stdout
    lines = [line for line in printed.splitlines() if line.startswith("    flower-cl")]
    assert all(line in Path("README.md").read_text() for line in lines)
    serve, north, south, west, start, predict = (shlex.split(line)[1:] for line in lines)
    monkeypatch.setattr("flower_cl.cli.run.write_report_if_possible", lambda *_: None)
    programs = {"north": north, "south": south, "west": west, "hub": serve}
    with sandbox() as box:
        machines = Deployment(box, sites=None)
        for name, words in programs.items():
            machines.start(
                name, sys.executable, "-c", LISTING_ITS_MODULES, f"{name}.modules", *words
            )
        for name in programs:
            machines.wait_for_log(name, "Serving" if name == "hub" else "Joined")
        done = cli(*start)
        assert done.exit_code == 0, done.stderr
        for process in machines.processes.values():
            process.terminate()
            process.wait()

    scores = load("runs/first").scores
    assert list(scores.index) == ["north", "south", "west"]
    assert (scores["together"] > scores["alone"] + 0.05).all()
    assert cli(*predict).exit_code == 0
    truth = pd.read_csv("north/data/test.csv")["soil"]
    assert (pd.read_csv("predictions.csv")["prediction"] == truth).mean() > 0.5
    for name in ("north", "south", "west"):
        assert among(name, AT_NO_SITE + OF_OTHER_METHODS[family]) == set()
    assert among("hub", AT_NO_HUB) == set()


def test_a_site_reads_flowers_refusals_without_flowers_server_code():
    ended = FlowerError(ApiErrorCode.FLEET_RUN_STATUS_NOT_ALLOWED, "").to_json("It has ended.")
    assert fleet._error_code(httpx.Response(403, json=ended)) == fleet.RUN_HAS_ENDED
    for body in (b"", b"\xff", b"[1]", b"{}", b"null", b'"code"'):
        assert fleet._error_code(httpx.Response(403, content=body)) is None


LEAN = """
import gc, json, os
from flower_cl.cli.lean import lean_imports

before = dict(os.environ), gc.get_threshold()
with lean_imports():
    import numpy
assert before == (dict(os.environ), gc.get_threshold()) and gc.get_freeze_count() > 0

from threadpoolctl import threadpool_info
from flower_cl.core.seeds import repeatable

def threads():
    return max(x["num_threads"] for x in threadpool_info() if x["internal_api"] == "openblas")

at_first = threads()
with repeatable(0, threads=3):
    print(json.dumps([at_first, threads()]))
"""


@pytest.mark.parametrize("stated", [None, 2])
def test_a_site_starts_one_blas_thread_and_gets_as_many_as_it_asks_for(stated, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    if stated:
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", str(stated))
    done = run(sys.executable, "-c", LEAN)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [min(stated or 1, len(os.sched_getaffinity(0))), 3]
