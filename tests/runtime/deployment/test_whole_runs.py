"""Whole runs through serve and join, and through Flower's stock programs."""

import io
import json
import signal
import ssl
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

from flower_cl import load
from flower_cl.runtime.deployment.grid import ConsortiumGrid
from flower_cl.runtime.flower.sandbox import sandbox
from flower_cl.scenario.consortium import Consortium
from tests.cheats import WAYS, Cheat
from tests.helpers import ROOT, cli, run
from tests.sites import (
    DATA,
    KIT,
    MARKER,
    PATIENCE_SECONDS,
    SEALED,
    Deployment,
    Sites,
    has_played,
    same_scores,
    shake_hands,
    until,
)

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture
def box():
    with sandbox() as box:
        yield box


@pytest.fixture(scope="module")
def shared_deployment():
    with sandbox() as box:
        sites = Sites(box.folder / "sites", ["torch", "sklearn", "xgboost"], small=True)
        yield Deployment(box, sites)


@pytest.fixture
def deployment(shared_deployment):
    """A hub and three sites. Only those that an earlier test has stopped are started again."""
    shared = shared_deployment
    running = {name for name, process in shared.processes.items() if process.poll() is None}
    if "hub" not in running:
        shared.serve()
    for name in shared.sites.names:
        shared.sites.write_site(name)
        if name not in running:
            shared.join(name)
    return shared


def run_on(sites, strategy, *options):
    done = cli("run", sites.scenario(strategy), "--on", sites.consortium, *options)
    assert done.exit_code == 0, done.stderr
    return done


@pytest.mark.flower
def test_joined_sites_get_the_embedded_numbers_and_keep_their_secrets(deployment, tmp_path):
    sites, box = deployment.sites, deployment.box
    labeling = {"family": "label-sharing"}
    for name in sites.names:
        sites.write_site(name, disclosure=labeling)

    labels = {"name": "label-sharing", "oracle": "data/labels.csv", "budget": 10}
    run_on(sites, labels | SEALED, "--out", "labels")
    same_scores(load("labels"), sites.embedded(labels))

    for name in sites.names:  # and no site is restarted
        sites.write_site(name, batch=DATA["test"], disclosure=labeling)
    scored = run_on(sites, {"name": "joint-scoring", "trained": str(tmp_path / "labels")})
    assert "3 sites scored" in scored.stdout
    assert len(list(sites.folder.glob("state/*/*/scores-*.csv"))) == 3

    run_on(sites, labels | SEALED | {"budget": 12}, "--out", "twelve", "--start-from", "labels")
    assert load("twelve").queried[:-2] == load("labels").queried

    for name in sites.names:
        sites.write_site(name)
    predictions = {"rounds": 1, "block": 10}
    tracked = run_on(
        sites, predictions | SEALED, "--out", "predictions", "--set=trackers=builtins:print"
    )
    assert tracked.output.count("'round': 1, 'party'") == 3
    expected = sites.embedded(predictions)
    same_scores(load("predictions"), expected)

    fingerprints = {
        deployment.log(name).split("fingerprint is ")[1][:47] for name in ["hub", *sites.names]
    }
    assert len(fingerprints) == 1
    for name in sites.names:
        process = psutil.Process(deployment.processes[name].pid)
        assert psutil.CONN_LISTEN not in {x.status for x in process.net_connections("all")}
    loaded = " ".join(
        x.path for x in psutil.Process(deployment.processes["sklearn"].pid).memory_maps()
    )
    assert [x for x in ("torch", "ray", "xgboost", "sklearn") if f"/{x}/" in loaded] == ["sklearn"]

    coordinators = [*tmp_path.rglob("*.*"), *sites.folder.glob("*.hub/*"), box.folder / "hub.log"]
    assert not [path for path in coordinators if MARKER.encode() in path.read_bytes()]
    assert not list(tmp_path.rglob("model.zip"))

    rows = sites.folder / DATA["test"]
    predicted = pd.read_csv(io.StringIO(cli("predict", sites.file("torch"), rows).stdout))
    accuracy = (predicted["prediction"] == pd.read_csv(rows)["soil"]).mean()
    assert accuracy == expected.scores["together"]["torch"]
    audit = (sites.folder / "state/torch/audit.jsonl").read_text().splitlines()
    assert json.loads(audit[-1])["body"]["together"] == accuracy

    two = {"rounds": 0, "parties": ["torch", "sklearn"]}
    run_on(sites, two | SEALED, "--out", "more", "--start-from", "predictions")
    assert load("more").scores.equals(expected.scores.loc[two["parties"]])


@pytest.mark.flower
def test_a_coordinator_that_cheats_reads_nothing_and_the_sites_say_why(deployment):
    sites = deployment.sites
    for name in sites.names:
        sites.write_site(name, disclosure={"exchanges": ["sealed", "summed"]})
    consortium = Consortium.read(sites.consortium)
    with ConsortiumGrid(consortium, sites.names, PATIENCE_SECONDS).running() as grid:
        until(lambda: len(grid.get_node_ids()) == 3)
        for way in WAYS:
            cheat = Cheat(grid, sites.folder / "state")
            way(cheat)
            cheat.has_read_nothing()
    assert "Declined a request. It was asked to send to 'eve'" in deployment.log("sklearn")


@pytest.mark.flower
def test_in_private_sharing_no_score_leaves_a_site(deployment):
    sites = deployment.sites
    for name in sites.names:
        sites.write_site(name, disclosure={"epsilon": 3, "exchanges": ["summed"]})
    reports = "state/sklearn/run-*/report.html"
    earlier = set(sites.folder.glob(reports))
    classes = list(pd.read_csv(sites.folder / DATA["test"])["soil"].unique())
    run_on(sites, {"name": "private-sharing", "classes": classes}, "--out", "private")
    assert load("private").scores.isna().all(axis=None)
    (report,) = set(sites.folder.glob(reports)) - earlier
    assert "3 is spent. Next to nothing is left." in report.read_text()
    assert cli("predict", sites.file("sklearn"), sites.folder / DATA["pool"]).exit_code == 0


@pytest.mark.flower
def test_a_run_outlives_a_killed_site_and_a_killed_hub(deployment, tmp_path):
    sites = deployment.sites
    strategy = {"rounds": 8, "parties": ["sklearn", "xgboost"], "validation_share": 0}
    out = tmp_path / "out"
    expected = sites.embedded(strategy)
    running = deployment.run(strategy | SEALED, out)

    until(lambda: has_played(out, 1), lambda: deployment.log("run"))
    deployment.kill("xgboost")
    assert not has_played(out, 4)
    deployment.join("xgboost")
    until(lambda: has_played(out, 4), lambda: deployment.log("run"))
    deployment.kill("hub")
    assert not has_played(out, 8)
    deployment.serve()

    assert running.wait(PATIENCE_SECONDS) == 0, deployment.log("run")
    same_scores(load(out), expected)
    assert "Lost the hub" in deployment.log("sklearn")
    for name in ("sklearn", "hub"):
        deployment.processes[name].send_signal(signal.SIGTERM)
        assert deployment.processes[name].wait(PATIENCE_SECONDS) == 0, deployment.log(name)


MARKING_APP = """
import os
from pathlib import Path

from flower_cl.apps import client_app

app = client_app
Path({folder!r}, os.environ.get("MACHINE", "hub") + ".marker").touch()
"""


@pytest.mark.flower
def test_on_a_stock_superlink_a_submitted_app_runs_at_a_supernode_and_never_under_join(box):
    sites = Sites(box.folder / "sites", ["sklearn", "bayes"], small=True)
    deployment = Deployment(box, sites, prefix=lambda name: ("env", f"MACHINE={name}"))
    link = deployment.start_superlink()
    deployment.start_supernode("bayes")
    deployment.join("sklearn")
    project = box.folder / "app"
    project.mkdir()
    (project / "marking.py").write_text(MARKING_APP.format(folder=str(sites.folder)))

    strategy = {"rounds": 1, "parties": sites.names}
    config = {
        "scenario": str(sites.scenario(strategy | SEALED)),
        "out": str(Path("out").absolute()),
    }
    submitted = link.submit("flower_cl.apps:server_app", "marking:app", config)
    expected = sites.embedded(strategy)
    submitted.wait(PATIENCE_SECONDS)
    assert Path("out/summary.json").exists(), box.tail("run")
    same_scores(load("out"), expected)
    assert [path.stem for path in sites.folder.glob("*.marker")] == ["bayes"]
    for name in sites.names:
        (page,) = sites.folder.glob(f"state/{name}/run-*/report.html")
        assert f"together {expected.scores['together'][name]:.3f}" in page.read_text()
        assert "95% interval" in page.read_text()
    assert not list(Path("out").rglob("assessment.zip"))


@pytest.mark.flower
def test_a_rehearsal_gets_the_embedded_numbers():
    small = "--set=rounds=2", "--set=data.pool_rows=60", "--set=validation_share=0"
    command = "run", ROOT / "simulations/pair.toml", *small, "--out"
    rehearsed = cli(*command, "rehearsed", "--engine", "rehearsal")
    assert rehearsed.exit_code == 0, rehearsed.stderr
    assert "2/2" in rehearsed.stderr  # the bar, which is a tracker
    cli(*command, "embedded")
    assert load("rehearsed").summary["exchange"] == "sealed"
    same_scores(load("rehearsed"), load("embedded"))


SITE_ALONE = """
import sys
import flower_cl.cli.deployment, flower_cl.runtime.deployment.joining
assert "networkx" not in sys.modules

from flower_cl import PredictionSharing
from flower_cl.apps import client_app
from flower_cl import EmbeddedGrid

with EmbeddedGrid(client_app, 1).running() as grid:
    for context in grid.contexts.values():
        context.node_config = {"site": "site.toml"}
    PredictionSharing(parties=["north"], rounds=1, validation_share=0).start(grid)
print(*sorted({"torch", "ray", "xgboost", "matplotlib", "sklearn"} & sys.modules.keys()))
"""


def test_a_site_file_of_the_first_release_runs_with_neither_torch_nor_ray():
    cli("new", ".")
    released = (ROOT / "tests/fixtures/site-0.1.0.toml").read_text()
    Path("site.toml").write_text(released.replace("/var/lib/flower-cl", "state"))
    done = run(sys.executable, "-c", SITE_ALONE)
    assert done.stdout.split() == ["sklearn"], done.stderr


def test_the_kits_site_and_scenario_are_sound():
    cli("new", ".")
    Path("site.toml").write_text((KIT / "site.toml").read_text())
    assert "north: 45 train, 1,000 pool rows" in cli("check", "site.toml").stdout
    assert "is ready" in cli("check", KIT / "scenario.toml").stdout


def test_the_kits_certificate_is_trusted_for_each_of_its_hosts():
    hosts = "link.example.org", "192.0.2.10", "2001:db8::10"
    assert run(KIT / "make-tls.sh", *hosts).returncode == 0
    for host in (*hosts, "localhost", "127.0.0.1", "::1"):
        shake_hands("server.pem", "server.key", "ca.crt", host)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands("server.pem", "server.key", "ca.crt", "other.example.org")
