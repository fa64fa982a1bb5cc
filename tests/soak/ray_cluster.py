"""Run the Ray cluster of docs/flower.md, and kill a worker. The numbers must not change.

    sudo python -m tests.soak.ray_cluster

The head and two workers each get a network namespace of their own, and share this machine's
files. None has a route to anywhere else. It needs Linux and iproute2.
"""

import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import tomli_w

from flower_cl import load, load_scenario, simulate
from flower_cl.runtime.flower.sandbox import sandbox
from tests.helpers import cli, run, same_numbers
from tests.sites import DATA, PATIENCE_SECONDS, Deployment, has_played, until
from tests.soak.machines import addresses, network, on_machine, processes_on

WORKERS = ["left", "right"]
ADDRESSES = addresses(["head", *WORKERS])
HEAD = f"{ADDRESSES['head']}:6379"
SUPERLINK_PORT = 8000
ROUNDS = 8
WITNESS = """
import os
from pathlib import Path

from sklearn.tree import DecisionTreeClassifier

class Tree(DecisionTreeClassifier):
    def fit(self, X, y, sample_weight=None):
        Path(__file__).with_name(os.environ.get("MACHINE", "embedded") + ".trained").touch()
        return super().fit(X, y, sample_weight)
"""
PARTIES = [
    {"name": "north", "model": "witness:Tree", "train": "data/north.csv"},
    {"name": "south", "model": "witness:Tree", "train": "data/south.csv"},
    {"name": "east", "model": "sklearn.linear_model:LogisticRegression", "train": "data/north.csv"},
]


class Cluster:
    """Runs the manual's commands, each on its machine. The head trains nothing."""

    def __init__(self, box):
        # The sandbox would have Ray start a cluster of its own, on loopback.
        env = {"RAY_ADDRESS": HEAD, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
        env["RAY_TMPDIR"] = str(box.folder)
        self.commands = Deployment(replace(box, env=box.env | env), None, prefix=self.inside)
        self.project = box.folder / "farm"
        cli("new", self.project)
        (self.project / "witness.py").write_text(WITNESS)

    @staticmethod
    def inside(name):
        machine = name if name in WORKERS else "head"
        return *on_machine(machine), "env", f"MACHINE={machine}"

    def start(self, machine):
        role = ["--address", HEAD, "--num-cpus=1"]
        if machine == "head":
            role = ["--head", "--num-cpus=0", "--include-dashboard=false"]
        options = ["--node-ip-address", ADDRESSES[machine], "--object-store-memory=100000000"]
        options += ["--disable-usage-stats", "--block"]
        self.commands.start(machine, "ray", "start", *role, *options)
        self.commands.wait_for_log(machine, "Ray runtime started")

    def start_superlink(self):
        """Start a SuperLink. ``flwr run`` would too, but gives up on a busy machine after 15 s."""
        connection = {"address": f"127.0.0.1:{SUPERLINK_PORT}", "insecure": True}
        config = Path(self.commands.box.env["FLWR_HOME"], "config.toml")
        config.parent.mkdir()
        config.write_text(tomli_w.dumps({"superlink": {"default": "head", "head": connection}}))
        options = "--insecure", "--simulation", "--host", "127.0.0.1", "--port", SUPERLINK_PORT
        self.commands.start("superlink", "flower-superlink", *options)
        listening = *on_machine("head"), "ss", "-Hltn", f"sport = {SUPERLINK_PORT}"
        until(lambda: run(*listening).stdout, lambda: self.commands.log("superlink"))

    def kill(self, machine):
        while pids := processes_on(machine):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def scenario(self, name, pool):
        path = self.project / f"{name}.toml"
        document = {"strategy": {"rounds": ROUNDS}, "data": DATA | {"pool": pool}, "party": PARTIES}
        path.write_text(tomli_w.dumps(document))
        return path

    def submit(self, scenario, out, resume="false"):
        for flag in self.project.glob("*.trained"):
            flag.unlink()
        config = f'scenario="{scenario}" out="{out}" resume={resume}'
        nodes = f"num-supernodes={len(PARTIES)} client-resources-num-cpus=1"
        options = "--stream", "-c", config, "--federation-config", nodes
        self.commands.start("run", "flwr", "run", self.project, *options)

    def is_running(self):
        return self.commands.processes["run"].poll() is None

    def finishes(self, out):
        """Whether the run wrote its summary, since ``flwr run`` exits with 0 either way."""
        self.commands.processes["run"].wait(2 * PATIENCE_SECONDS)
        return (out / "summary.json").exists()

    def trained_on(self):
        return sorted(flag.stem for flag in self.project.glob("*.trained"))

    def log(self):
        return self.commands.log("run")


def embedded(path):
    scenario = load_scenario(path)
    return simulate(scenario.strategy, scenario.parties, workers=1)


def unbroken(cluster, out):
    scenario = cluster.scenario("unbroken", DATA["pool"])
    cluster.submit(scenario, out)
    assert cluster.finishes(out), cluster.log()
    assert cluster.trained_on() == WORKERS, cluster.trained_on()
    same_numbers(load(out), embedded(scenario))
    print("Both workers trained, and the run has the embedded numbers.", flush=True)


def with_a_worker_killed(cluster, out):
    """Kill a worker in a run with a synthetic pool, whose sums also pass between machines."""
    scenario = cluster.scenario("killed", {"synthetic": True})
    cluster.submit(scenario, out)
    until(lambda: has_played(out, 2) or not cluster.is_running(), cluster.log)
    assert cluster.is_running(), cluster.log()
    cluster.kill("right")
    killed = time.monotonic()
    assert not has_played(out, ROUNDS), "The run is too short for its fault."

    assert not cluster.finishes(out), "The run went on without its worker."
    assert "lost the process that ran it" in cluster.log(), cluster.log()
    assert "resume=true" in cluster.log(), cluster.log()
    print(f"Killed a worker: the run stopped in {time.monotonic() - killed:.0f} s.", flush=True)

    cluster.submit(scenario, out, resume="true")
    assert cluster.finishes(out), cluster.log()
    assert cluster.trained_on() == ["left"], cluster.trained_on()
    same_numbers(load(out), embedded(scenario))
    print("Resumed on the other worker, it ended with the embedded numbers.", flush=True)


def main(box):
    cluster = Cluster(box)
    for machine in ADDRESSES:
        cluster.start(machine)
    cluster.start_superlink()
    unbroken(cluster, box.folder / "unbroken")
    with_a_worker_killed(cluster, box.folder / "killed")


if __name__ == "__main__":
    with network(ADDRESSES), sandbox() as box:
        main(box)
