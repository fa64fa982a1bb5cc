"""Running a job on the embedded engine."""

import copy
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import joblib

from flower_cl.clientapp.handlers import Handler
from flower_cl.party import holdings_of
from flower_cl.runtime.embedded.grid import EmbeddedGrid
from flower_cl.runtime.embedded.parallel import ParallelGrid
from flower_cl.runtime.failures import explained
from flower_cl.runtime.job import Job, simulated_party

LARGE_POOL = 20_000_000
"""From this many values, a run is taken to need all cores."""


def check_job(job: Job) -> None:
    """Find what is wrong with the settings, the rows or the models, without training."""
    with tempfile.TemporaryDirectory() as scratch, _grid(job, Path(scratch)) as grid:
        copy.copy(job.strategy).check(grid)


def run_embedded(job: Job, workers: int | None = None) -> None:
    """Run the job to its end, on at most ``workers`` processes."""
    cores = max(joblib.cpu_count() // max(party.threads for party in job.parties), 1)
    with _grid(job, job.folder / "parties", workers or cores) as grid:
        job.strategy.start(grid)


@contextmanager
def _grid(job: Job, folder: Path, workers: int = 1) -> Iterator[EmbeddedGrid]:
    # Workers get the parties alone: the strategy may hold an oracle that can't be copied.
    handler = Handler(partial(simulated_party, job.parties), folder, live={})
    heavy = any(holdings_of(party).pool_values > LARGE_POOL for party in job.parties)
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with (
            explained(folder),
            ParallelGrid(handler, len(job.parties), workers, heavy=heavy).running() as grid,
        ):
            yield grid
    finally:
        logger.setLevel(level)
