"""A study's results as one tidy table: a row for each number that was measured."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl.results.changes import DECIMALS, decimals_for
from flower_cl.results.result import RunResult, load
from flower_cl.results.scores import metric_name
from flower_cl.storage.run_folder import RunFolder
from flower_cl.study.plan import Trial

MEASURED = ["seed", "party", "quantity", "at", "value"]
"""The columns after the variant's. ``at`` is a curve's step or labels, or an importance's input."""

FINAL = ("alone", "together", "standalone", "bytes_sent", "bytes_received")


def tidy(trials: Sequence[Trial], runs: Path) -> pd.DataFrame:
    """All that these finished trials measured: each one's variant, and then ``MEASURED``."""
    rows = []
    for trial in trials:
        variant = [str(value) for value in trial.variant.values()]
        for measured in _measurements(load(runs / trial.name)):
            rows.append([*variant, trial.seed, *measured])
    table = pd.DataFrame(rows, columns=[*trials[0].variant, *MEASURED], dtype=object)
    table = table.astype({"value": float}).dropna(subset="value")
    return table.round({"value": study_decimals(table) + 1})


def study_decimals(table: pd.DataFrame) -> int:
    """Enough to show the final scores of the variant whose are smallest."""
    final = table[table["quantity"].isin(["alone", "together"])]
    by_variant = final["value"].groupby(variants(final))
    return max((decimals_for(scores) for _, scores in by_variant), default=DECIMALS)


def metric_names(trials: Sequence[Trial], runs: Path) -> str:
    """The study's metric or, where its variants differ in that, each of them."""
    names = [metric_name(RunFolder.open(runs / trial.name).summary) for trial in trials]
    return " or ".join(dict.fromkeys(names))


def variants(table: pd.DataFrame) -> "pd.Series[str]":
    """A short name for each row's variant, from the settings that vary."""
    keys = [key for key in table.columns if key not in MEASURED]
    varied = [key for key in keys if table[key].nunique() > 1]
    if not varied:
        return pd.Series("all", table.index)
    words = [_in_words(table, key) for key in varied]
    names = [", ".join(row) for row in zip(*words, strict=True)]
    return pd.Series(names, table.index)


def _in_words(table: pd.DataFrame, key: str) -> "pd.Series[str]":
    """A case by its name, and ``strategy.gamma`` as in "gamma 10"."""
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
    for party, shares in result.importances.items():
        voices = {f"from {speaker}": share for speaker, share in shares["parties"].items()}
        for name, share in (shares["columns"] | voices).items():
            yield party, "importance", name, share
