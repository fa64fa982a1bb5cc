"""Kill each machine of a deployment, and cut each link. The run must end as if unbroken.

    sudo python -m tests.soak.deployment

The hub and each site get a network namespace of their own, joined by a switch in another. None
has a route to anywhere else, and this machine's own network is not touched. It needs Linux,
iproute2 and nftables.
"""

import random
import subprocess
import time

from flower_cl import load
from flower_cl.runtime.deployment import timeouts
from flower_cl.runtime.flower.sandbox import sandbox
from tests.sites import PATIENCE_SECONDS, SEALED, Deployment, Sites, has_played, same_scores, until
from tests.soak.machines import addresses, network, on_machine

SITES = ["torch", "sklearn", "xgboost"]
MACHINES = ["hub", *SITES]
ADDRESSES = addresses(MACHINES)
STRATEGY = {"rounds": 60}
BRIEF_SECONDS = 3
LONG_SECONDS = 3 * timeouts.PROMISED_HEARTBEAT
"""Past every timeout, so that the hub takes the site for gone."""

DROP_ALL = """
table inet cut {
    chain incoming { type filter hook input priority 0; iifname "wire" drop; }
    chain outgoing { type filter hook output priority 0; oifname "wire" drop; }
}
"""


def inside(name):
    """Return the prefix that runs a command on a machine. The run is on the hub's."""
    return on_machine("hub" if name == "run" else name)


class Faults:
    """Causes faults, each at a random moment after the run has recovered from the last."""

    def __init__(self, deployment, out):
        self.deployment = deployment
        self.out = out
        self.random = random.Random(0)

    def kill(self, machine):
        self.deployment.kill(machine)
        if machine == "hub":
            self.deployment.serve()
        else:
            self.deployment.join(machine)

    def cut(self, machine, seconds):
        """Drop a machine's packets for a while, without telling either end."""
        nft = *inside(machine), "nft"
        subprocess.run([*nft, "--file", "-"], input=DROP_ALL, text=True, check=True)
        before = self.played()
        time.sleep(seconds)
        assert self.played() <= before + 1, "The run went on, so the link was not cut."
        subprocess.run([*nft, "delete table inet cut"], check=True)

    def kill_the_run(self):
        self.deployment.kill("run")
        self.deployment.run(STRATEGY | SEALED, self.out, "--resume")

    def played(self):
        rounds = range(STRATEGY["rounds"] + 1)
        return max((number for number in rounds if has_played(self.out, number)), default=-1)

    def wait_for_progress(self):
        """Wait for two more rounds, since one may have been nearly over."""
        goal = self.played() + 2
        assert goal < STRATEGY["rounds"], "The run is too short for its faults."

        def has_progressed():
            for name, process in self.deployment.processes.items():
                assert process.poll() is None, self.deployment.log(name)
            return has_played(self.out, goal)

        until(has_progressed, lambda: self.deployment.log("run"))

    def survive(self, description, fault, *arguments):
        time.sleep(self.random.uniform(0, 0.3))
        fault(*arguments)
        fixed_at = time.monotonic()
        self.wait_for_progress()
        print(
            f"{description}: two more rounds after {time.monotonic() - fixed_at:.0f} s", flush=True
        )


def main(box):
    sites = Sites(box.folder / "sites", SITES, address=f"{ADDRESSES['hub']}:8000")
    expected = sites.embedded(STRATEGY)
    deployment = Deployment(box, sites, prefix=inside)
    deployment.serve()
    for name in SITES:
        deployment.join(name)
    out = box.folder / "out"
    deployment.run(STRATEGY | SEALED, out)

    faults = Faults(deployment, out)
    faults.wait_for_progress()
    for machine in MACHINES:
        faults.survive(f"Killed {machine}", faults.kill, machine)
        for seconds in (BRIEF_SECONDS, LONG_SECONDS):
            faults.survive(f"Cut {machine} off for {seconds:g} s", faults.cut, machine, seconds)
    faults.survive("Killed the run, and resumed it", faults.kill_the_run)

    assert deployment.processes["run"].wait(PATIENCE_SECONDS) == 0, deployment.log("run")
    result = load(out)
    same_scores(result, expected)
    print("The sealed run ended with the open embedded run's scores. Mean bytes in a round:")
    rounds = result.history[result.history["round"].between(1, STRATEGY["rounds"] - 1)]
    print(rounds.groupby("party")[["bytes_sent", "bytes_received"]].mean().loc[SITES])


if __name__ == "__main__":
    with network(ADDRESSES), sandbox() as box:
        main(box)
