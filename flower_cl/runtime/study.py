"""Studies: plans the runs of a study file, runs them, and gathers their results in one table.

docs/runs.md explains the file's keys.
"""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed, effective_n_jobs
from pydantic import Field

from flower_cl.client.pretrained import own_classes
from flower_cl.core.settings import Count, Section, amended
from flower_cl.data.labels import agree_on_classes, codes_told_apart
from flower_cl.errors import Paused, SetupError, suggestion
from flower_cl.evaluation.changes import DECIMALS, decimals_for
from flower_cl.evaluation.result import RunResult, load
from flower_cl.evaluation.scores import metric_name
from flower_cl.methods.private_sharing.strategy import PrivateSharing
from flower_cl.party import holdings_of
from flower_cl.runtime.embedded.engine import run_embedded
from flower_cl.runtime.job import Job
from flower_cl.scenario.documents import Problems, full_key, override, read_toml, validate
from flower_cl.scenario.loading import Scenario, load_scenario
from flower_cl.server.journal import holds_run
from flower_cl.storage.files import content_hash
from flower_cl.storage.run_folder import RunFolder

NO_CASE = ""
EPSILON = "strategy.epsilon"
PRIVATE = "private-sharing"
SEEDS_FOR_EPSILONS = 5


class StudyFile(Section):
    """The keys of a study file."""

    scenario: str
    seeds: Count = 1
    first_seed: int = 0
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    case: dict[str, dict[str, Any]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """One run of a study. ``variant`` is its case and its grid point, as the table shows them."""

    scenario: Path
    changes: dict[str, Any]
    seed: int
    variant: dict[str, Any]

    @property
    def name(self) -> str:
        """The run's folder name. It depends only on the settings, so studies share common runs."""
        document = read_toml(self.scenario)
        override(document, self.changes)
        _drop_trackers(document)
        digest = content_hash(json.dumps(document, sort_keys=True, default=str).encode())
        return f"{self.scenario.stem}-{digest[:10]}-seed-{self.seed}"


def plan(
    path: Path,
    seeds: int | None,
    changes: Mapping[str, Any],
    cases: Sequence[str],
    epsilons: Sequence[float] = (),
) -> list[Trial]:
    """List a study's runs, seed by seed.

    ``changes`` override ``[set]`` and ``[grid]``, and a case overrides them. ``epsilons`` add to
    the grid. With those, the file may be a scenario, which is then run by private sharing.
    """
    document = read_toml(path)
    replaced = {}
    if epsilons and "scenario" not in document:
        replaced = {"strategy": _as_private(document.get("strategy"))}
        document = {"scenario": path.name, "seeds": SEEDS_FOR_EPSILONS}
    problems = Problems()
    file = validate(StudyFile, document, problems)
    problems.raise_if_any()
    for name in cases:
        if name not in file.case:
            raise SetupError(f"{path} has no case {name!r}. {suggestion(name, file.case)}")

    fixed, grid = _settings(file, changes)
    if epsilons:
        grid[EPSILON] = list(epsilons)
    seed_range = range(file.first_seed, file.first_seed + (seeds or file.seeds))
    case_names = list(cases or file.case) or [NO_CASE]
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]

    trials = []
    for seed, case, point in product(seed_range, case_names, points):
        own = dict(file.case.get(case, {}))
        scenario = path.parent / str(own.pop("scenario", file.scenario))
        variant = dict(point)
        if case != NO_CASE:
            variant = {"case": case, **point}
        settings = replaced | fixed | point | _dotted(own)
        trials.append(Trial(scenario.absolute(), settings, seed, variant))
    return trials


def _as_private(strategy: Any) -> dict[str, Any]:
    """Turn a scenario's ``[strategy]`` table into one for private sharing."""
    if not isinstance(strategy, dict):
        strategy = {}
    if strategy.get("name") == PRIVATE:
        return dict(strategy)
    kept = {key: strategy[key] for key in ("classes", "metric") if key in strategy}
    return {"name": PRIVATE, **kept}


def _drop_trackers(document: dict[str, Any]) -> None:
    """Remove the trackers from a scenario, since a run has the same results without them."""
    strategy = document.get("strategy")
    if isinstance(strategy, dict) and "trackers" in strategy:
        del strategy["trackers"]
        if not strategy:
            del document["strategy"]


def _settings(
    file: StudyFile, changes: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Return the fixed keys and the grid's lists, after the command line's changes."""
    fixed = _dotted(file.set)
    grid = _dotted(file.grid)
    for key, value in _dotted(changes).items():
        if key not in grid:
            fixed[key] = value
        elif isinstance(value, list):
            grid[key] = value
        else:
            grid[key] = [value]
    for key, values in grid.items():
        if not (isinstance(values, list) and values):
            raise SetupError(f"grid: {key} = {values!r} must be a list of values.")
    return fixed, grid


def _dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten nested tables into the dotted keys of ``--set``.

    >>> _dotted({"data": {"split": "even"}, "gamma": 1})
    {'data.split': 'even', 'strategy.gamma': 1}
    """

    def leaves(inner: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in inner.items():
            if isinstance(value, Mapping):
                yield from leaves(value, f"{prefix}{key}.")
            else:
                yield prefix + key, value

    return {full_key(key): value for key, value in leaves(table, "")}


def run_trials(trials: Sequence[Trial], runs: Path, jobs: int) -> Iterator[None]:
    """Run the trials on all cores, and yield as each ends.

    Each has a run folder, and resumes from it. A finished one is only checked against its inputs.
    """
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
    """Give private sharing its classes from the parties' rows, all of which a study holds."""
    strategy = scenario.strategy
    if not isinstance(strategy, PrivateSharing) or strategy.classes is not None:
        return strategy
    spellings = [label for party in scenario.parties for label in own_classes(holdings_of(party))]
    return amended(strategy, classes=agree_on_classes(spellings, codes_told_apart(spellings)))


def _run(trial: Trial, folder: Path, workers: int) -> list[str]:
    """Run one trial, and return its warnings, which would be lost in a worker process."""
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


MEASURED = ["seed", "party", "quantity", "at", "value"]
"""The columns after the variant's. ``at`` is a step, a count of labels, an input or a label."""

FINAL = ("alone", "together", "standalone", "bytes_sent", "bytes_received")


def tidy(trials: Sequence[Trial], runs: Path) -> pd.DataFrame:
    """Tabulate finished trials, with a row for each number that was measured.

    The variant's columns come first, and then ``MEASURED``.
    """
    rows = []
    for trial in trials:
        variant = [str(value) for value in trial.variant.values()]
        for measured in _measurements(load(runs / trial.name)):
            rows.append([*variant, trial.seed, *measured])
    table = pd.DataFrame(rows, columns=[*trials[0].variant, *MEASURED], dtype=object)
    table = table.astype({"value": float}).dropna(subset="value")
    return table.round({"value": study_decimals(table) + 1})


def study_decimals(table: pd.DataFrame) -> int:
    """Return enough decimals to show the final scores of the variant with the smallest ones."""
    final = table[table["quantity"].isin(["alone", "together"])]
    by_variant = final["value"].groupby(variants(final))
    return max((decimals_for(scores) for _, scores in by_variant), default=DECIMALS)


def metric_names(trials: Sequence[Trial], runs: Path) -> str:
    """Name the study's metric, or each of them if its variants differ."""
    names = [metric_name(RunFolder.open(runs / trial.name).summary) for trial in trials]
    return " or ".join(dict.fromkeys(names))


def variants(table: pd.DataFrame) -> "pd.Series[str]":
    """Name each row's variant briefly, by the settings that vary."""
    keys = [key for key in table.columns if key not in MEASURED]
    varied = [key for key in keys if table[key].nunique() > 1]
    if not varied:
        return pd.Series("all", table.index)
    words = [_in_words(table, key) for key in varied]
    names = [", ".join(row) for row in zip(*words, strict=True)]
    return pd.Series(names, table.index)


def _in_words(table: pd.DataFrame, key: str) -> "pd.Series[str]":
    """Describe a column's values: a case by its name, and ``strategy.gamma`` as in "gamma 10"."""
    if key == "case":
        return table[key]
    setting = key.rpartition(".")[2]
    return f"{setting} " + table[key].astype(str)


def _measurements(result: RunResult) -> Iterator[tuple[str, str, Any, Any]]:
    for party, scores in result.summary["parties"].items():
        for quantity in FINAL:
            yield party, quantity, None, scores[quantity]
    along = "steps"
    if result.history["labels"].notna().any():
        along = "labels"
    for row in result.history.dropna(subset=along).to_dict(orient="records"):
        yield row["party"], f"together by {along}", int(row[along]), row["test"]
        yield row["party"], f"alone by {along}", int(row[along]), row["alone"]
    for row in result.by_label.reset_index().to_dict(orient="records"):
        which = "own" if row["had"] else "new"
        for model in ("alone", "together"):
            yield row["party"], f"{model} on {which} label", row["label"], row[model]
    for party, shares in result.importances.items():
        peers = {f"from {sender}": share for sender, share in shares["parties"].items()}
        for name, share in (shares["columns"] | peers).items():
            yield party, "importance", name, share
