"""Many parties, and many rounds: does the run finish, and does its memory stay flat?"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from flower_cl import PredictionSharing, Topology, simulate
from simulations.benchmarks.harness import flags, show, sweep
from simulations.benchmarks.scaling import blobs, crowd

CASES: dict[str, tuple[Any, int, int]] = {
    "flower-100-parties": ("flower", 100, 8),
    "flower-200-rounds": ("flower", 30, 200),
    "embedded-200-rounds": ("embedded", 30, 200),
}


def megabytes() -> float:
    """Of this process and all that it started, with shared pages counted once."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def measure(case: str, seed: int) -> pd.DataFrame:
    """The memory in use at the end of each quarter of one run, and the run's time."""
    engine, parties, rounds = CASES[case]
    strategy = PredictionSharing(
        rounds=rounds, block=5, graph=Topology("small-world", neighbours=6)
    )
    pool, _ = blobs(1000, seed)
    start = time.perf_counter()
    samples = {}
    with tempfile.TemporaryDirectory() as out, ThreadPoolExecutor(1) as thread:
        run = thread.submit(simulate, strategy, crowd(parties), pool, engine=engine, out=out)
        while not run.done():
            with suppress(FileNotFoundError):
                played = Path(out, "metrics.csv").read_text().count("\n") // parties - 1
                if 0 <= played < rounds:
                    quarter = 4 * played // rounds + 1
                    samples[quarter] = {"quarter": quarter, "megabytes": megabytes()}
            time.sleep(1)
        run.result()
    return pd.DataFrame(samples.values()).assign(seconds=time.perf_counter() - start)


if __name__ == "__main__":
    args = flags(__doc__, CASES, seeds=1)
    args.jobs = 1
    runs = sweep(measure, args)
    show("Megabytes, by quarter of the run", runs.pivot_table("megabytes", "case", "quarter"))
    show("Seconds", runs.groupby("case")["seconds"].mean())
