"""``compare``, which runs a scenario beside its baselines, for one seed or several."""

import importlib.util
from collections.abc import Callable, Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl.errors import SetupError, suggestion
from flower_cl.evaluation.comparison import BASELINES, Comparison
from flower_cl.runtime.comparison.baselines import Measurement
from flower_cl.scenario.loading import Scenario, load_scenario
from flower_cl.storage.files import to_csv, write_atomically


def compare(
    scenario: Scenario | str | PathLike[str],
    *,
    baselines: Collection[str] = BASELINES,
    seed: int | None = None,
    seeds: int = 1,
    changes: Mapping[str, Any] | None = None,
    out: str | PathLike[str] | None = None,
    workers: int | None = None,
) -> pd.DataFrame:
    """Score a scenario's parties alone, together, and by each baseline.

    The table's index is "seed" and "party". Its columns are "alone", "together" and the baselines.
    A score that doesn't apply is NaN, and ``attrs["notes"]`` says why. ``attrs["flower"]`` names
    Flower's strategy, and ``attrs["metric"]`` the metric.

    Parameters
    ----------
    scenario : a file, which is dealt out anew for each seed, or a ``Scenario``, which is not.
    baselines : which to run. "no_edges" is the same strategy, with each party receiving only from
        itself. "pooled" is each party's model, trained on everyone's train rows. "flower" is
        Flower's ``FedAvg`` or ``FedXgbCyclic``, where all the models allow it.
    seed, seeds : the first seed, by default the scenario's, and how many to run.
    changes : keys to set in the file, as in ``load_scenario``.
    out : a folder for comparison.csv and comparison.html.
    workers : the most processes for a run, as in ``simulate``.
    """
    folder = None if out is None else Path(out)
    comparison, _ = run_comparison(scenario, baselines, seed, seeds, changes or {}, folder, workers)
    return comparison.as_frame()


def run_comparison(
    source: Scenario | str | PathLike[str],
    baselines: Collection[str],
    seed: int | None,
    seeds: int,
    changes: Mapping[str, Any],
    out: Path | None,
    workers: int | None,
    begins: Callable[[str], None] = lambda column: None,
) -> tuple[Comparison, list[Path]]:
    """Measure each seed, and return the comparison with the files that were written."""
    chosen = _checked(baselines)
    if not (isinstance(seeds, int) and seeds >= 1):
        raise SetupError(f"seeds = {seeds!r} must be a count, from 1. The first one is seed.")
    if out is not None and out.is_file():
        raise SetupError(f"out: {out} is a file, not a folder.")
    scenario = _loaded(source, seed, changes)
    first = getattr(scenario.strategy, "seed", 0) if seed is None else seed
    by_seed = []
    for own in range(first, first + seeds):
        if own > first:
            scenario = _loaded(source, own, changes)
        measurement = Measurement(scenario, own, workers)
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)  # now, so that a wrong path wastes no training
        by_seed.append(measurement.run(chosen, begins))
    comparison = Comparison.over(by_seed)
    return comparison, [] if out is None else _save(comparison, out)


def _checked(baselines: Collection[str]) -> list[str]:
    names = [baselines] if isinstance(baselines, str) else list(baselines)
    for name in names:
        if name not in BASELINES:
            raise SetupError(f"There is no baseline {name!r}. {suggestion(name, BASELINES)}")
    return [name for name in BASELINES if name in names]


def _loaded(source: Any, seed: int | None, changes: Mapping[str, Any]) -> Scenario:
    if isinstance(source, str | PathLike):
        return load_scenario(source, seed=seed, changes=changes)
    if not isinstance(source, Scenario):
        raise SetupError(
            f"compare takes a scenario's file, or Scenario(strategy, parties), not {source!r:.60}."
        )
    if changes:
        raise SetupError("changes are for a scenario's file, and this one is loaded already.")
    return source


def _save(comparison: Comparison, folder: Path) -> list[Path]:
    """Write the table and, if the report extra is installed, the page."""
    table = comparison.as_frame().reset_index().astype(object)
    cells = table.where(table.notna(), None).to_numpy().tolist()
    written = [folder / "comparison.csv"]
    write_atomically(written[0], to_csv([list(table.columns), *cells]).encode())
    if all(importlib.util.find_spec(module) for module in ("jinja2", "matplotlib")):
        from flower_cl.evaluation.report.comparison_page import write_comparison

        written.append(write_comparison(comparison, folder / "comparison.html"))
    return written
