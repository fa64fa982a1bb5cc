"""An exchange's time and a site's cost: serve and join, against Flower's stock programs.

Three scikit-learn sites do the same run in each case, on loopback, with TLS and node keys. The
time is the mean gap between a site's replies, from its second on, so start-up is left out. The
memory is the peak of one site's processes together. For join, it also gives that site's CPU seconds
and memory when it has joined, and its CPU seconds in all. The time needs a quiet machine, and the
stock programs need openssl.
"""

import os
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd
import psutil
import tomli_w

from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep

KIT = SCENARIOS.parent / "clients/edge"
HOST = "127.0.0.1"
STRATEGY = {"rounds": 5, "exchange": "sealed", "wait": 600}
DATA = {"pool": "data/pool.csv", "test": "data/test.csv", "target": "soil", "id": "field"}
SITES = {
    "forest": ("sklearn.ensemble:RandomForestClassifier", "data/north.csv"),
    "logistic": ("sklearn.linear_model:LogisticRegression", "data/south.csv"),
    "tree": ("sklearn.tree:DecisionTreeClassifier", "data/south.csv"),
}
WATCHED = "forest"
GLANCE_SECONDS = 0.25


class Machine:
    """A folder in which commands run, and make no outside calls."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self.started: dict[str, psutil.Popen] = {}
        self._env = os.environ | {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "FLWR_HOME": str(folder),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            "no_proxy": HOST,
        }

    def call(self, command: str) -> str:
        """Run a command to its end, and return what it prints."""
        return subprocess.check_output(command.split(), cwd=self.folder, env=self._env, text=True)

    def start(self, name: str, command: str) -> None:
        """Start a command, with its output in a log."""
        with (self.folder / f"{name}.log").open("w") as log:
            self.started[name] = psutil.Popen(
                command.split(), cwd=self.folder, env=self._env, stdout=log, stderr=log
            )

    def start_hub(self, command: str) -> None:
        """Start a command, and wait until it listens."""
        self.start("hub", command)
        while not (is_open(self.port) and (self.folder / "ca.crt").exists()):
            self.check_alive("hub")
            time.sleep(GLANCE_SECONDS)

    def wait_for_log(self, name: str, words: str) -> None:
        """Wait until a command has printed these words."""
        while words not in (self.folder / f"{name}.log").read_text():
            self.check_alive(name)
            time.sleep(GLANCE_SECONDS)

    def check_alive(self, name: str) -> None:
        """Raise, with its log, if a command has ended."""
        if self.started[name].poll() is not None:
            raise RuntimeError((self.folder / f"{name}.log").read_text())

    def write(self, name: str, document: dict[str, object]) -> None:
        """Write a TOML file."""
        (self.folder / name).write_text(tomli_w.dumps(document))

    def close(self) -> None:
        """End every command, and whatever it started."""
        for process in self.started.values():
            for member in family(process):
                with suppress(psutil.Error):
                    member.kill()
            process.wait()


def free_port() -> int:
    """A port on loopback that nothing uses at the moment."""
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def is_open(port: int) -> bool:
    """Whether something listens there."""
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def family(process: psutil.Process) -> list[psutil.Process]:
    """A process and its descendants."""
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def megabytes(process: psutil.Process) -> float:
    """What a family would take on a machine of its own: shared libraries count once."""
    with suppress(psutil.Error):
        uses = [member.memory_full_info() for member in family(process)]
        shared = max((use.rss - use.uss for use in uses), default=0)
        return (sum(use.uss for use in uses) + shared) / 1e6
    return 0.0


def cpu_seconds(process: psutil.Process) -> float:
    """The CPU time of all of a process's threads so far."""
    times = process.cpu_times()
    return times.user + times.system


def write_files(machine: Machine, seed: int) -> dict[str, str]:
    """Write the sites', the consortium's and the coordinator's files. Returns the public keys."""
    machine.call("flower-cl new .")
    keys = {}
    for name, (model, train) in SITES.items():
        own = {"name": name, "state": "state", "consortium": "consortium.toml"}
        machine.write(f"{name}.toml", {**own, "model": model, "train": train, "data": DATA})
        keys[name] = machine.call(f"flower-cl keygen {name}.toml").split('"')[1]
    hub = {"address": f"{HOST}:{machine.port}", "certificate": "ca.crt"}
    machine.write("consortium.toml", {**hub, "members": keys})
    machine.write("scenario.toml", {"seed": seed, "strategy": {**STRATEGY, "parties": list(SITES)}})
    return keys


def run_ours(machine: Machine, keys: dict[str, str]) -> dict[str, float]:
    """Measure a run through serve and a join for each site, and the watched site's start."""
    machine.start_hub("flower-cl serve consortium.toml")
    for name in keys:
        machine.start(name, f"flower-cl join {name}.toml")
    machine.wait_for_log(WATCHED, "Joined")
    site = machine.started[WATCHED]
    start = {"start_cpu_seconds": cpu_seconds(site), "start_mb": megabytes(site)}
    machine.start("run", "flower-cl run scenario.toml --on consortium.toml --out out")
    return watch(machine) | start | {"cpu_seconds": cpu_seconds(site)}


def run_stock(machine: Machine, keys: dict[str, str]) -> dict[str, float]:
    """Measure a run through a SuperLink with its state in memory, and a SuperNode for each site."""
    shutil.copy(KIT / "make-tls.sh", machine.folder)
    shutil.copy(KIT / "pyproject.toml", machine.folder)
    machine.call(f"sh make-tls.sh {HOST}")
    address = f"{HOST}:{machine.port}"
    connection = {"address": address, "root-certificates": str(machine.folder / "ca.crt")}
    machine.write("config.toml", {"superlink": {"default": "hub", "hub": connection}})
    machine.start_hub(
        f"flower-superlink --host {HOST} --port {machine.port} --enable-supernode-auth "
        "--ssl-ca-certfile ca.crt --ssl-certfile server.pem --ssl-keyfile server.key"
    )
    for name, key in keys.items():
        (machine.folder / f"{name}.pub").write_text(key)
        machine.call(f"flwr supernode register {name}.pub hub")
        machine.start(
            name,
            f"flower-supernode --superlink {address} --root-certificates ca.crt "
            f'--auth-supernode-private-key {name}.key --node-config site="{name}.toml" '
            f"--host {HOST} --port {free_port()}",
        )
    machine.start("run", 'flwr run . hub --stream -c out="out"')
    return watch(machine)


def watch(machine: Machine) -> dict[str, float]:
    """Follow one site's audit log and its memory, until the run has finished."""
    audit = machine.folder / "state" / WATCHED / "audit.jsonl"
    replied_at: dict[int, float] = {}
    peak = 0.0
    is_finished = False
    while not is_finished:
        time.sleep(GLANCE_SECONDS)
        is_finished = (machine.folder / "out/summary.json").exists()
        if not is_finished:
            machine.check_alive("run")
        peak = max(peak, megabytes(machine.started[WATCHED]))
        if audit.exists():
            written = audit.stat().st_mtime
            replies = audit.read_text().count("\n")
            if audit.stat().st_mtime == written:
                replied_at[replies] = written
    first = min(replies for replies in replied_at if replies >= 2)
    last = max(replied_at)
    seconds = (replied_at[last] - replied_at[first]) / (last - first)
    return {"exchanges": last - first, "seconds_each": seconds, "site_mb": peak}


CASES: dict[str, Callable[[Machine, dict[str, str]], dict[str, float]]] = {
    "join": run_ours,
    "stock": run_stock,
}


def measure(case: str, seed: int) -> pd.DataFrame:
    """One run's time for an exchange, and its watched site's cost."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "consortium")  # Flower refuses a folder with an underscore
        folder.mkdir()
        with closing(Machine(folder)) as machine:
            return pd.DataFrame([CASES[case](machine, write_files(machine, seed))])


if __name__ == "__main__":
    args = flags(__doc__, CASES, seeds=1)
    args.jobs = 1
    means = sweep(measure, args).drop(columns="seed").groupby("case", sort=False).mean()
    share = means["seconds_each"] / means["seconds_each"].get("stock", float("nan"))
    show("Measured", means.assign(share_of_stock_time=share))
