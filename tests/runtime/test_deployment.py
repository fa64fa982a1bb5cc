import io
import json
import ssl
import sys
from pathlib import Path

import pandas as pd
import pytest

from flower_cl import load
from flower_cl.runtime.flower.credentials import write_node_key
from flower_cl.runtime.flower.processes import sandbox
from tests.helpers import ROOT, cli, run, same_numbers
from tests.sites import MARKER, Deployment, embedded, write_sites

KIT = ROOT / "clients/edge"
MINUTES = 60


@pytest.mark.flower
def test_real_sites_get_the_embedded_numbers_and_keep_their_secrets(tmp_path):
    with sandbox() as box:
        deployment = Deployment(box)
        sites = deployment.sites
        write_node_key(box.folder / "stranger.key")
        stranger = deployment.link.start_node("stranger", sites / "sklearn.toml")

        strategies = {
            "labels": {
                "name": "label-sharing",
                "oracle": str(sites / "data/labels.csv"),
                "budget": 10,
            },
            "predictions": {"rounds": 1, "block": 10},
        }
        for name, strategy in strategies.items():
            submitted = deployment.submit(strategy | {"wait": 5 * MINUTES}, tmp_path / name)
            expected = embedded(sites, strategy)
            submitted.wait(15 * MINUTES)
            assert (tmp_path / name / "summary.json").exists(), box.tail("run")
            same_numbers(load(name), expected)

        assert stranger.wait(MINUTES) != 0
        assert "Failed to activate SuperNode" in (box.folder / "stranger.log").read_text()

        coordinators = [
            *tmp_path.rglob("*.*"),
            *box.folder.glob("superlink*"),
            box.folder / "run.log",
        ]
        assert not [path for path in coordinators if MARKER.encode() in path.read_bytes()]
        assert not list(tmp_path.rglob("model.zip"))

        rows = sites / "data/test.csv"
        said = pd.read_csv(io.StringIO(cli("predict", sites / "torch.toml", rows).stdout))
        accuracy = (said["prediction"] == pd.read_csv(rows)["soil"]).mean()
        assert accuracy == expected.scores["together"]["torch"]
        audit = (sites / "state/torch/audit.jsonl").read_text().splitlines()
        assert json.loads(audit[-1])["body"]["together"] == accuracy


SITE_ALONE = """
import sys
from flower_cl import PredictionSharing
from flower_cl.apps import client_app
from flower_cl import EmbeddedGrid

with EmbeddedGrid(client_app, 1).running() as grid:
    for context in grid.contexts.values():
        context.node_config = {"site": "sklearn.toml"}
    PredictionSharing(parties=["sklearn"], rounds=1).start(grid)
print(*sorted({"torch", "ray", "xgboost", "matplotlib", "sklearn"} & sys.modules.keys()))
"""


def test_a_scikit_learn_site_imports_neither_torch_nor_ray(monkeypatch):
    write_sites(Path.cwd() / "sites")
    monkeypatch.chdir("sites")
    done = run(sys.executable, "-c", SITE_ALONE)
    assert done.stdout.split() == ["sklearn"], done.stderr


def test_the_kits_site_and_scenario_are_sound():
    cli("new", ".")
    Path("site.toml").write_text((KIT / "site.toml").read_text())
    assert "north: 45 train, 1,000 pool rows" in cli("check", "site.toml").stdout
    assert "is ready" in cli("check", KIT / "scenario.toml").stdout


@pytest.mark.parametrize("host", ["127.0.0.1", "link.example.org"])
def test_the_kits_certificate_is_trusted_for_its_host(host):
    assert run(KIT / "make-tls.sh", host).returncode == 0
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain("server.pem", "server.key")
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    link = server.wrap_bio(up, down, server_side=True)
    site = ssl.create_default_context(cafile="ca.crt").wrap_bio(down, up, server_hostname=host)
    for side in (site, link):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    site.do_handshake()
    assert site.getpeercert()["subjectAltName"][0][1] == host
