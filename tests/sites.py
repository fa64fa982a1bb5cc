"""Sites with files of their own, and the two kinds of hub that they can join."""

import json
import shutil
import ssl
import time
from contextlib import suppress

import pandas as pd
import tomli_w

from flower_cl import load_scenario, simulate
from flower_cl.runtime.flower.sandbox import free_port
from flower_cl.runtime.flower.superlink import CONNECTION, HOST, SuperLinkProcess
from flower_cl.scenario.consortium import Consortium
from tests.helpers import ROOT, cli, run

KIT = ROOT / "clients/edge"
PATIENCE_SECONDS = 600
SEALED = {"exchange": "sealed"}
MARKER = "zq7private"
NET = """
from torch import nn

def build(n_features, n_classes):
    return nn.Sequential(nn.Linear(n_features, 16), nn.Dropout(0.1), nn.Linear(16, n_classes))
"""
DATA = {"pool": "data/pool.csv", "test": "data/test.csv", "target": "soil", "id": "field"}
SITES = {
    "torch": {"model": f"{MARKER}:build", "train": "data/north.csv", "torch": {"epochs": 5}},
    "sklearn": {"model": "sklearn.linear_model:LogisticRegression", "train": f"data/{MARKER}.csv"},
    "xgboost": {
        "model": "xgboost:XGBClassifier",
        "params": {"n_estimators": 4},
        "train": "data/south.csv",
    },
    "tree": {"model": "sklearn.tree:DecisionTreeClassifier", "train": "data/north.csv"},
    "bayes": {"model": "sklearn.naive_bayes:GaussianNB", "train": "data/south.csv"},
}


def until(happened, otherwise=lambda: "it never happened"):
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not happened():
        assert time.monotonic() < give_up, otherwise()
        time.sleep(0.02)


def has_played(out, number):
    metrics = out / "metrics.csv"
    return metrics.exists() and f"\n{number}," in metrics.read_text()


def same_scores(one, other):
    """Compare two results but for their traffic, to which signed keys and ciphertext add."""
    traffic = ["bytes_sent", "bytes_received"]
    histories = [result.history.drop(columns=traffic) for result in (one, other)]
    pd.testing.assert_frame_equal(*histories, check_exact=True)
    pd.testing.assert_frame_equal(one.scores, other.scores, check_exact=True)
    assert one.queried == other.queried


def shake_hands(certificate, key, authority, host):
    """Shake hands in memory, as strictly as Python 3.13 does. Raises if ``host`` is untrusted."""
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(certificate, key)
    client = ssl.create_default_context(cafile=authority)
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up = ssl.MemoryBIO()
    down = ssl.MemoryBIO()
    hub = server.wrap_bio(up, down, server_side=True)
    site = client.wrap_bio(down, up, server_hostname=host)
    for side in (site, hub):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    site.do_handshake()


class Sites:
    """Writes the files of a consortium. With ``small``, the pool and the test set are cut short.

    ``MARKER`` is in one site's rows, a file's name and a model's name, so that a leak can be found.
    """

    def __init__(self, folder, names, address=None, small=False):
        self.folder = folder
        self.names = list(names)
        self.consortium = folder / "consortium.toml"
        cli("new", folder)
        (folder / f"{MARKER}.py").write_text(NET)
        rows = (folder / "data/north.csv").read_text().replace("maize", MARKER)
        (folder / f"data/{MARKER}.csv").write_text(rows)
        cli("new", folder / "other", "--family", "label-sharing")
        (folder / "other/data/labels.csv").rename(folder / "data/labels.csv")
        if small:
            for table in (folder / DATA["pool"], folder / DATA["test"]):
                table.write_text("".join(table.read_text().splitlines(keepends=True)[:121]))
        self.lines = {}
        for name in names:
            self.write_site(name)
            self.lines[name] = cli("keygen", self.file(name)).stdout
        self.write_consortium(address or f"{HOST}:{free_port()}")

    def file(self, name):
        return self.folder / f"{name}.toml"

    def write_site(self, kind, /, **changes):
        own = {"name": kind, "state": "state", "consortium": self.consortium.name}
        self.file(kind).write_text(tomli_w.dumps({**own, **SITES[kind], "data": DATA, **changes}))

    def write_consortium(self, address):
        head = f'address = "{address}"\ncertificate = "ca.crt"\n[members]\n'
        self.consortium.write_text(head + "".join(self.lines.values()))

    def scenario(self, strategy):
        """Write the coordinator's scenario, which names no data and no models."""
        path = self.folder / "coordinator.toml"
        path.write_text(tomli_w.dumps({"strategy": {"wait": PATIENCE_SECONDS, **strategy}}))
        return path

    def embedded(self, strategy):
        """Run the same sites on the embedded engine, for the expected numbers.

        A real site can't know that the others have its test rows, and so serves its own.
        """
        names = strategy.get("parties", self.names)
        parties = [{"name": name, "serves": "own", **SITES[name]} for name in names]
        document = {"strategy": strategy, "data": DATA, "party": parties}
        (self.folder / "scenario.toml").write_text(tomli_w.dumps(document))
        scenario = load_scenario(self.folder / "scenario.toml")
        return simulate(scenario.strategy, scenario.parties, workers=1)


class OwnFolders:
    """What ``flower-cl new --consortium`` writes: each site has its own copy of the shared file."""

    def __init__(self, folder):
        self.folder = folder
        self.names = ["north", "south", "west"]
        self.consortium = folder / "consortium.toml"
        assert cli("new", folder, "--consortium").exit_code == 0

    scenario = Sites.scenario

    def file(self, name):
        return self.folder / name / "site.toml"

    def copy(self, name):
        return self.folder / name / self.consortium.name

    def new_site(self, name, like):
        """Set up one more site, with the consortium file as it is now, and return its line."""
        own = shutil.ignore_patterns("state", "site.key*")
        shutil.copytree(self.folder / like, self.folder / name, ignore=own)
        self.file(name).write_text(self.file(like).read_text().replace(f'"{like}"', f'"{name}"'))
        shutil.copy(self.consortium, self.copy(name))
        return cli("keygen", self.file(name)).stdout

    def change(self, *options):
        """Change the members at the hub, and return the new fingerprint."""
        done = cli("members", self.consortium, *options)
        assert done.exit_code == 0, done.stderr
        return Consortium.read(self.consortium).fingerprint()

    def status(self, name=None):
        """A site's status or, with no name, the hub's."""
        done = cli("status", self.file(name) if name else self.consortium, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def await_list(self, name, fingerprint):
        def has_come():
            return (self.status(name)["member_change"] or {}).get("fingerprint") == fingerprint

        until(lambda: has_come() or time.sleep(0.1))

    def accept(self, name, fingerprint):
        self.await_list(name, fingerprint)
        done = cli("members", self.file(name), "--accept", fingerprint)
        assert done.exit_code == 0, done.stderr


class Deployment:
    """Starts each machine's command, under the name of its log. ``prefix`` says where it runs."""

    def __init__(self, box, sites, prefix=lambda name: ()):
        self.box = box
        self.sites = sites
        self.prefix = prefix
        self.processes = {}

    def start(self, name, *command):
        (self.box.folder / f"{name}.log").unlink(missing_ok=True)
        self.processes[name] = self.box.start(name, *self.prefix(name), *command)
        return self.processes[name]

    def log(self, name):
        return self.box.tail(name, lines=200)

    def wait_for_log(self, name, words):
        process = self.processes[name]
        until(lambda: words in self.log(name) or process.poll() is not None, lambda: self.log(name))
        assert words in self.log(name), self.log(name)

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def serve(self):
        self.start("hub", "flower-cl", "serve", self.sites.consortium)
        self.wait_for_log("hub", "Serving")

    def join(self, name):
        self.start(name, "flower-cl", "join", self.sites.file(name))

    def run(self, strategy, out, *options):
        on = "--on", self.sites.consortium, "--out", out
        return self.start("run", "flower-cl", "run", self.sites.scenario(strategy), *on, *options)

    def start_supernode(self, name):
        site = self.sites.file(name)
        self.start(
            name,
            *("flower-supernode", "--superlink", Consortium.read(self.sites.consortium).address),
            *("--root-certificates", self.sites.folder / "ca.crt"),
            *("--auth-supernode-private-key", site.with_suffix(".key")),
            *("--node-config", f'site="{site}"', "--host", HOST, "--port", free_port()),
        )

    def start_superlink(self):
        """Start Flower's own SuperLink, as docs/deployment.md sets it up."""
        folder = self.sites.folder
        assert run(KIT / "make-tls.sh", "localhost", cwd=folder).returncode == 0
        link = SuperLinkProcess(
            self.box,
            *("--ssl-ca-certfile", folder / "ca.crt", "--ssl-certfile", folder / "server.pem"),
            *("--ssl-keyfile", folder / "server.key", "--enable-supernode-auth"),
            authority=folder / "ca.crt",
        )
        self.sites.write_consortium(f"localhost:{link.port}")
        for name, line in self.sites.lines.items():
            public = folder / f"{name}.pub"
            public.write_text(line.split('"')[1])
            registering = self.start(
                "register", "flwr", "supernode", "register", public, CONNECTION
            )
            assert registering.wait() == 0, self.log("register")
        return link
