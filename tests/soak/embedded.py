"""Kill embedded runs at seeded random moments. Each must resume to the unbroken run's numbers.

python -m tests.soak.embedded
"""

import json
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from flower_cl import LabelSharing, Party, PredictionSharing, load, simulate
from flower_cl.runtime import simulation
from flower_cl.server.strategy import Collaboration
from tests.helpers import POOL, TEST, Consortium, net, own, quick, same_numbers, trio

KILLS = 50


def predictions(out):
    parties = [*trio()[:2], Party("net", quick(net()), own(2))]
    strategy = PredictionSharing(rounds=8, block=10)
    simulate(strategy, parties, POOL, test=TEST, out=out, resume=True, workers=1)


def labels(out):
    world, ledger = Consortium(), out / "labels.json"

    def oracle(ids):
        queries = json.loads(ledger.read_text())["queries"]
        assert not {query["id"] for query in queries if query["status"] == "labeled"} & set(ids)
        return world.oracle(ids)

    simulate(LabelSharing(oracle=oracle, budget=40), world.parties(), out=out, resume=True)


def run_until(family, out, limit=None):
    """Run in a fork, which needs no imports, and return whether it was killed at the limit."""
    process = multiprocessing.get_context("fork").Process(target=family, args=(out,))
    process.start()
    process.join(limit)
    process.kill()
    process.join()
    assert process.exitcode in {0, -9}
    return process.exitcode == -9


def main(folder):
    # These runs are short, so they would otherwise end before their first checkpoint.
    Collaboration._checkpoint_seconds = 0.1
    simulation.write_report_if_possible = lambda *_: None
    simulate(PredictionSharing(rounds=0), [Party("warm", quick(net()), own(0))], POOL)
    rng, moments = random.Random(0), Counter()
    for family in (predictions, labels):
        start, unbroken = time.monotonic(), folder / family.__name__
        run_until(family, unbroken)
        length, wanted = time.monotonic() - start, moments.total() + KILLS // 2
        while moments.total() < wanted:
            out = Path(tempfile.mkdtemp(dir=folder))
            if run_until(family, out, rng.uniform(0, length)):
                saved = (out / "checkpoint.zip").exists()
                moments["after a checkpoint" if saved else "before the first checkpoint"] += 1
                run_until(family, out)
                same_numbers(load(out), load(unbroken))
    print(f"All {moments.total()} killed runs resumed to the unbroken numbers: {dict(moments)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
