"""Running a job on the embedded engine."""

import copy
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import joblib

from flower_cl.core.locking import process_lock
from flower_cl.party import holdings_of
from flower_cl.runtime.embedded.grid import EmbeddedGrid
from flower_cl.runtime.embedded.isolated import IsolatedGrid
from flower_cl.runtime.embedded.parallel import ParallelGrid
from flower_cl.runtime.failures import explained
from flower_cl.runtime.job import Job
from flower_cl.runtime.pools import naming_differences
from flower_cl.server.journal import exclusive
from flower_cl.server.origin import open_finished
from flower_cl.server.strategy import Collaboration
from flower_cl.storage.provenance import hand_over

LARGE_POOL = 20_000_000
"""From this many values, a run is taken to need all cores."""


def check_job(job: Job) -> None:
    """Find what is wrong with the settings, the rows or the models, without training."""
    job.check_can_begin()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "parties")
        if job.strategy.start_from is not None:
            earlier = open_finished(Path(job.strategy.start_from).absolute())
            hand_over(earlier, [party.name for party in job.parties], Path(scratch))
        grid = ParallelGrid(job.parties, folder, workers=1)
        with explained(folder), naming_differences(job.parties), grid.running(), _quiet_flower():
            copy.copy(job.strategy).check(grid)


def run_embedded(job: Job, workers: int | None = None) -> None:
    """Run the job to its end, with at most ``workers`` processes answering for the parties."""
    job = job.in_one_process()
    folder = job.folder / "parties"
    with _turn_to_run(job.folder):
        grid = _choose_grid(job, folder, workers or _free_workers(job))
        with explained(folder), grid.running(), _quiet_flower():
            job.strategy.start(grid)


@contextmanager
def _turn_to_run(folder: Path) -> Iterator[None]:
    """Wait for the runs in other threads to end, but refuse at once a folder that a run holds."""

    def refuse_if_held() -> None:
        if folder.is_dir():
            with exclusive(folder):
                pass

    with process_lock(before_waiting=refuse_if_held):
        yield


def _choose_grid(job: Job, folder: Path, workers: int) -> EmbeddedGrid:
    # A grid gets the parties alone: the strategy may hold an oracle that can't be copied.
    if _expects_faults(job.strategy):
        return IsolatedGrid(job.parties, folder, workers)
    heavy = any(holdings_of(party).pool_values > LARGE_POOL for party in job.parties)
    return ParallelGrid(job.parties, folder, workers, heavy=heavy)


def _expects_faults(strategy: Collaboration) -> bool:
    return strategy.quorum is not None or strategy.deadline != Collaboration.deadline


def _free_workers(job: Job) -> int:
    threads = max(party.threads for party in job.parties)
    cores: int = joblib.cpu_count()
    return max(cores // threads, 1)


@contextmanager
def _quiet_flower() -> Iterator[None]:
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
