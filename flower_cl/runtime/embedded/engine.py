"""Checks or runs a job on the embedded engine."""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import joblib

from flower_cl.core.locking import process_lock
from flower_cl.core.settings import is_stated
from flower_cl.runtime.diagnostics import showing_party_errors, showing_pool_differences
from flower_cl.runtime.embedded.worker_grid import WorkerGrid
from flower_cl.runtime.flower.internals import quiet_flower
from flower_cl.runtime.job import Job
from flower_cl.server.journal import exclusive
from flower_cl.server.origin import open_finished
from flower_cl.server.strategy import Collaboration
from flower_cl.storage.provenance import hand_over


def check_job(job: Job) -> None:
    """Find what is wrong with the settings, the rows or the models, without training."""
    job.check_can_begin()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "parties")
        if job.strategy.start_from is not None:
            earlier = open_finished(Path(job.strategy.start_from).absolute())
            hand_over(earlier, [party.name for party in job.parties], Path(scratch))
        grid = WorkerGrid(job.parties, folder, workers=1)
        with (
            showing_party_errors(folder),
            showing_pool_differences(job.parties),
            grid.running(),
            quiet_flower(),
        ):
            copy.copy(job.strategy).check(grid)


def run_embedded(job: Job, workers: int | None = None) -> None:
    """Run the job to its end, with at most ``workers`` processes answering for the parties."""
    job = job.in_one_process()
    folder = job.folder / "parties"
    workers = workers or default_workers(job)
    with _after_other_runs(job.folder):
        # The grid gets only the parties, since the strategy may hold an oracle that won't pickle.
        grid = WorkerGrid(job.parties, folder, workers, isolated=_needs_isolation(job.strategy))
        with showing_party_errors(folder), grid.running(), quiet_flower():
            job.strategy.start(grid)


@contextmanager
def _after_other_runs(folder: Path) -> Iterator[None]:
    """Wait for the runs in other threads to end, but refuse at once a folder that a run holds."""

    def refuse_if_held() -> None:
        if folder.is_dir():
            with exclusive(folder):
                pass

    with process_lock(before_waiting=refuse_if_held):
        yield


def _needs_isolation(strategy: Collaboration) -> bool:
    """Whether the user has set a quorum or a deadline, and so expects a party to fail."""
    return strategy.quorum is not None or is_stated(strategy, "deadline")


def default_workers(job: Job) -> int:
    """Return how many of the job's parties can train at once on this machine's cores."""
    threads = max(party.threads for party in job.parties)
    cores: int = joblib.cpu_count()
    return max(cores // threads, 1)
