"""Running a study's trials on all cores. Each has a run folder, and resumes from it."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs

from flower_cl.base.stated import amended
from flower_cl.clientapp.brought.naming import own_classes
from flower_cl.data.labels import agree_on_classes, codes_told_apart
from flower_cl.errors import Paused, SetupError
from flower_cl.party import holdings_of
from flower_cl.runtime.embedded.engine import run_embedded
from flower_cl.runtime.job import Job
from flower_cl.scenario.loading import Scenario, load_scenario
from flower_cl.serverapp.run.journal import holds_run
from flower_cl.serverapp.strategies.private_sharing import PrivateSharing
from flower_cl.study.plan import Trial


def run_trials(trials: Sequence[Trial], runs: Path, jobs: int) -> Iterator[None]:
    """Yields as each ends. A finished one is only checked against its scenario and data."""
    distinct = {trial.name: trial for trial in trials}
    cores = effective_n_jobs(jobs)
    at_once = min(cores, len(distinct))
    workers = cores // at_once
    work = (delayed(_run)(trial, runs / name, workers) for name, trial in distinct.items())
    parallel = Parallel(at_once, return_as="generator_unordered", batch_size=1)
    for warned in parallel(work):
        for text in warned:
            warnings.warn(text, stacklevel=2)
        yield


def _with_classes(scenario: Scenario) -> Any:
    """Who runs a study holds every party's rows, so private sharing may read its classes there."""
    strategy = scenario.strategy
    if not isinstance(strategy, PrivateSharing) or strategy.classes is not None:
        return strategy
    spellings = [label for party in scenario.parties for label in own_classes(holdings_of(party))]
    return amended(strategy, classes=agree_on_classes(spellings, codes_told_apart(spellings)))


def _run(trial: Trial, folder: Path, workers: int) -> list[str]:
    """Returns the run's warnings, which would be lost in a worker process."""
    with warnings.catch_warnings(record=True) as warned:
        try:
            scenario = load_scenario(trial.scenario, seed=trial.seed, changes=trial.changes)
            job = Job.assemble(_with_classes(scenario), scenario.parties)
            run_embedded(job.in_folder(folder, resume=holds_run(folder)), workers)
        except Paused:
            raise SetupError("A study can't wait for a person. Give it known labels.") from None
        except Exception as error:
            error.add_note(f"In the run of seed {trial.seed} with {trial.variant}.")
            raise
    return [str(warning.message) for warning in warned]
