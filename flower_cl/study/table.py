"""A study's results as one tidy table: a row for each number that was measured."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl.results.result import RunResult, load
from flower_cl.study.plan import Trial

MEASURED = ["seed", "party", "quantity", "at", "value"]
"""The columns after the variant's. ``at`` is a curve's step or labels, or an importance's input."""

FINAL = ("alone", "together", "standalone", "bytes_sent", "bytes_received")


def tidy(trials: Sequence[Trial], runs: Path) -> pd.DataFrame:
    rows = [
        [*map(str, trial.variant.values()), trial.seed, *measured]
        for trial in trials
        for measured in _measurements(load(runs / trial.name))
    ]
    table = pd.DataFrame(rows, columns=[*trials[0].variant, *MEASURED], dtype=object)
    return table.astype({"value": float}).dropna(subset="value").round({"value": 4})


def variants(table: pd.DataFrame) -> "pd.Series[str]":
    """A short name for each row's variant, from the settings that vary."""
    keys = [key for key in table.columns if key not in MEASURED]
    words = [
        table[key] if key == "case" else f"{key.rpartition('.')[2]} " + table[key].astype(str)
        for key in keys
        if table[key].nunique() > 1
    ]
    return pd.Series([", ".join(x) for x in zip(*words, strict=True)] or "all", table.index)


def _measurements(result: RunResult) -> Iterator[tuple[str, str, Any, Any]]:
    for party, scores in result.summary["parties"].items():
        yield from ((party, quantity, None, scores[quantity]) for quantity in FINAL)
    along = "labels" if result.history["labels"].notna().any() else "steps"
    for row in result.history.dropna(subset=along).to_dict(orient="records"):
        yield row["party"], f"together by {along}", int(row[along]), row["test"]
        yield row["party"], f"alone by {along}", int(row[along]), row["alone"]
    for party, shares in result.importances.items():
        inputs = shares["columns"] | {f"from {x}": w for x, w in shares["parties"].items()}
        yield from ((party, "importance", name, share) for name, share in inputs.items())
