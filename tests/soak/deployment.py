"""Kill a SuperNode, then the coordinator, in a real deployment. The run must end as if unbroken.

python -m tests.soak.deployment
"""

import time
from contextlib import suppress

import psutil

from flower_cl import load
from flower_cl.runtime.flower.processes import sandbox
from tests.helpers import same_numbers
from tests.sites import SITES, Deployment, embedded

STRATEGY = {"rounds": 7, "wait": 600}
PATIENCE_SECONDS = 1200
RESTART_SECONDS = 20  # as in the edge kit's systemd unit


def family(process):
    with suppress(psutil.Error):
        return [root := psutil.Process(process.pid), *root.children(recursive=True)]
    return []


def kill(process):
    for member in family(process):
        with suppress(psutil.Error):
            member.kill()
    process.wait()


def megabytes(process):
    """What the processes would take on a machine of their own: libraries count once."""
    with suppress(psutil.Error, ValueError):
        uses = [member.memory_full_info() for member in family(process)]
        return (sum(use.uss for use in uses) + max(use.rss - use.uss for use in uses)) / 2**20
    return 0


class Watch:
    """Restarts the nodes that have stopped, and notes the scikit-learn site's peak memory."""

    def __init__(self, deployment, out):
        self.deployment, self.out, self.peak, self.restarted = deployment, out, 0, 0

    def until(self, done):
        give_up = time.monotonic() + PATIENCE_SECONDS
        while not done():
            assert time.monotonic() < give_up, self.deployment.box.tail("run")
            self.peak = max(self.peak, megabytes(self.deployment.nodes["sklearn"]))
            for name, node in self.deployment.nodes.items():
                if node.poll() is not None and time.monotonic() > self.restarted + RESTART_SECONDS:
                    self.deployment.start_node(name)
                    self.restarted = time.monotonic()
            time.sleep(0.25)
        return time.monotonic()

    def until_round(self, number):
        metrics = self.out / "metrics.csv"
        return self.until(lambda: metrics.exists() and f"\n{number}," in metrics.read_text())


def main(box):
    deployment, out = Deployment(box), box.folder / "out"
    expected, watch = embedded(deployment.sites, STRATEGY), Watch(deployment, out)
    submitted = deployment.submit(STRATEGY, out)
    start = watch.until_round(0)
    print(f"{(watch.until_round(3) - start) / 3:.1f} s a round", flush=True)

    time.sleep(5)
    kill(deployment.nodes["torch"])
    watch.until_round(5)
    print("The killed SuperNode came back", flush=True)

    time.sleep(5)
    kill(deployment.link.process)
    kill(submitted)
    deployment.link.start()
    deployment.submit(STRATEGY, out, resume=True)
    watch.until((out / "summary.json").exists)
    same_numbers(result := load(out), expected)
    print("The killed coordinator resumed, to the embedded engine's numbers")

    rounds = result.history.query("0 < round < @STRATEGY['rounds']")
    print(rounds.groupby("party")[["bytes_sent", "bytes_received"]].mean().loc[list(SITES)])
    print(f"The scikit-learn site peaked at {watch.peak:.0f} MB")


if __name__ == "__main__":
    with sandbox() as box:
        main(box)
