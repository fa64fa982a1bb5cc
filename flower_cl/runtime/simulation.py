"""``simulate``, which runs a strategy among parties that are all on this machine."""

import importlib.util
import shutil
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from flower_cl.errors import SetupError, suggestion
from flower_cl.evaluation.result import RunResult, detach, load
from flower_cl.party import Party
from flower_cl.runtime.diagnostics import showing_pool_differences
from flower_cl.runtime.embedded.engine import run_embedded
from flower_cl.runtime.job import Job
from flower_cl.server.strategy import Collaboration, expect_everyone, skip_checkpoints

Engine: TypeAlias = Literal["embedded", "flower", "rehearsal"]


def simulate(
    strategy: Collaboration,
    parties: Sequence[Party],
    pool: Any = None,
    *,
    test: Any = None,
    validation: Any = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    engine: Engine = "embedded",
    resume: bool = False,
    workers: int | None = None,
) -> RunResult:
    """Run a strategy among the parties, and return the result.

    The strategy, the parties and their models are left as they were.

    Parameters
    ----------
    pool, test, validation : the rows for each party that has none of its own. In prediction sharing
        the pool may be "synthetic", and is then drawn from sums over the parties' train rows.
    seed : by default the strategy's.
    out : a folder to keep the run in, with its report.
    engine : "embedded" calls the parties directly, "flower" is Flower's Simulation Runtime, and
        "rehearsal" is a real deployment on this machine. They give the same numbers.
    resume : whether to carry on from the checkpoint in ``out``.
    workers : the most processes for the embedded engine. By default, a heavy run takes all cores.

    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from flower_cl import PredictionSharing
    >>> X, y = load_iris(return_X_y=True)
    >>> parties = [Party(f"p{i}", GaussianNB(), train=(X[i::10], y[i::10])) for i in range(2)]
    >>> result = simulate(PredictionSharing(rounds=1), parties, X[2::2], test=(X[3::2], y[3::2]))
    >>> list(result.scores.columns), result.models["p0"].predict(X[:1]).tolist()
    (['alone', 'together'], [0])
    """
    if engine not in get_args(Engine):
        raise SetupError(f"There is no engine {engine!r}. {suggestion(engine, get_args(Engine))}")
    job = Job.assemble(strategy, parties, seed, pool=pool, test=test, validation=validation)
    resume = resume or strategy.resume
    if out is None:
        out = strategy.out
    if out is None and resume:
        raise SetupError("To resume, say which run: give its folder as out.")
    if out is None:
        return _run_in_temporary_folder(job, engine, workers)

    folder = Path(out).absolute()
    result = _run(job.in_folder(folder, resume=resume), engine, workers)
    write_report_if_possible(folder, [folder])
    return result


def write_report_if_possible(folder: Path, runs: Sequence[Path]) -> None:
    """Write report.html, if the report extra is installed."""
    if all(importlib.util.find_spec(module) for module in ("jinja2", "matplotlib")):
        from flower_cl.evaluation.report.page import write_report

        write_report(folder, runs)


def _run_in_temporary_folder(job: Job, engine: Engine, workers: int | None) -> RunResult:
    """Run in a temporary folder, which is kept only if a failed run has bought labels."""
    folder = Path(tempfile.mkdtemp(prefix="flower-cl-")).absolute()
    job = job.in_folder(folder, resume=False)
    skip_checkpoints(job.strategy)
    try:
        result = _run(job, engine, workers)
    except BaseException:
        if not (folder / "labels.json").exists():
            shutil.rmtree(folder)
        raise
    detach(result)
    shutil.rmtree(folder)
    return result


def _run(job: Job, engine: Engine, workers: int | None) -> RunResult:
    with showing_pool_differences(job.parties):
        if engine == "embedded":
            run_embedded(job, workers)
        else:
            from flower_cl.runtime.flower import launcher

            expect_everyone(job.strategy)
            launcher.launch(job, rehearse=engine == "rehearsal")
    models = {party.name: party.model for party in job.parties}
    ensembles = {party.name: party.ensemble for party in job.parties}
    return load(job.folder, models=models, ensembles=ensembles)
