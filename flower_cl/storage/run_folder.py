"""Reading the folder of a finished run.

Some scores never reach the coordinator: those of a summed or private run, and those of a model that
learned from a party's unlabeled rows. A simulation's folder also holds the parties' own archives,
so these scores are read from there and merged into the summary and the history.
"""

import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from flower_cl.errors import Damaged, SetupError
from flower_cl.migrations.runs import correct_guessed_labels, party_names_by_cell
from flower_cl.storage.files import (
    RESTORE,
    Files,
    as_cell,
    from_json,
    party_run_folder,
    read_archive,
    read_json,
    to_json,
)
from flower_cl.storage.queries import Entry, loosely, read_queries


def dump_own_scores(
    outcome: dict[str, Any], rounds: list[dict[str, Any]], disclosed: bool
) -> Files:
    """Encode a party's final scores, and its "validation" and "test" score in each round."""
    return {"scores.json": to_json({"outcome": outcome, "rounds": rounds, "disclosed": disclosed})}


def read_own_scores(archives: Mapping[str, Files | None]) -> dict[str, dict[str, Any]]:
    """Decode the scores of each party that has an archive here and allows their disclosure."""
    found = {name: from_json(files["scores.json"]) for name, files in archives.items() if files}
    return {name: scores for name, scores in found.items() if scores["disclosed"]}


def with_outcomes(summary: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the parties' own final scores into the content of summary.json."""
    parties = dict(summary["parties"])
    for name, scores in own.items():
        parties[name] = parties[name] | scores["outcome"]
    return summary | {"parties": parties}


def with_curves(metrics: pd.DataFrame, own: Mapping[str, Any]) -> pd.DataFrame:
    """Merge the parties' own validation and test scores into the rows of metrics.csv."""
    curves = pd.DataFrame(
        {"party": name, "round": number, **scores_then}
        for name, scores in own.items()
        for number, scores_then in enumerate(scores["rounds"])
    )
    if curves.empty:
        return metrics
    matched = metrics[["party", "round"]].merge(curves, how="left")
    return metrics.assign(**matched[["validation", "test"]].astype(float))


ABOUT_KEYS = ("run", "settings", "versions")
SUMMARY_KEYS = ("metric", "strategy", "seed", "parties", "rounds", "family", "classes")
PARTY_KEYS = {"scored_on", "alone", "together"}
METRIC_COLUMNS = (
    *("round", "party", "steps", "labels", "validation", "test", "alone"),
    *("bytes_sent", "bytes_received", "left_out"),
)
TEXT_COLUMNS = ["party", "left_out"]


@dataclass(frozen=True)
class RunFolder:
    """The folder of a finished run, with its summary.json and its run.json.

    ``about`` is run.json: the run's id, its settings and the packages' versions.
    """

    path: Path
    about: dict[str, Any]
    summary: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read run.json and summary.json, or raise an error that says what is wrong."""
        run = cls(path, _read_about(path), _read_summary(path))
        return cls(path, run.about, with_outcomes(run.summary, run._own_scores()))

    @property
    def id(self) -> str:
        """The random name under which the parties keep this run."""
        return str(self.about["run"])

    @property
    def names(self) -> list[str]:
        """The parties, in the run's order."""
        return list(self.summary["parties"])

    def metrics(self) -> pd.DataFrame:
        """Read metrics.csv. No model depends on it, so damage gives only a warning."""
        path = self.path / "metrics.csv"
        table = read_metrics(path, self.names)
        intact = table.dropna(subset=["round", "party"])
        last_round = intact[intact["round"] == self.summary["rounds"]]
        if len(intact) < len(table) or len(last_round) < len(self.names):
            warnings.warn(
                f"{path} is missing or damaged, so the history has only {len(intact)} rows. The "
                "scores and models are whole. For the rest, put back a copy from a backup.",
                stacklevel=2,
            )
        intact = intact.astype({"round": "int64"}).reset_index(drop=True)
        return with_curves(intact, self._own_scores())

    def queries(self) -> list[Entry]:
        """Read the rows that the oracle was asked about, from whichever copy is intact."""
        try:
            saved = read_queries(self.path)
        except Damaged as error:
            warnings.warn(f"{error} The run opens without its labels.", stacklevel=2)
            return []
        labeled = [entry for entry in saved.entries if entry["status"] == "labeled"]
        if not saved.typed:
            correct_guessed_labels(labeled, self.summary["classes"], key=loosely)
        bought = self.summary.get("labels", 0)
        if len(labeled) < bought:
            warnings.warn(
                f"The run bought {bought} labels, but {self.path} holds only {len(labeled)}. "
                "Put back labels.json or labels.csv from a backup.",
                stacklevel=2,
            )
        return saved.entries

    def archive(self, name: str, kind: str) -> Files | None:
        """Read one of a party's own archives, or return None. Only a simulation has them here."""
        path = party_run_folder(self.path / "parties", name, self.id) / f"{kind}.zip"
        if not path.exists():
            return None
        return read_archive(path)

    def _own_scores(self) -> dict[str, Any]:
        return read_own_scores({name: self.archive(name, "scores") for name in self.names})


def read_metrics(path: Path, names: Sequence[str]) -> pd.DataFrame:
    """Read the complete lines of metrics.csv. A damaged line gets no round, or no party."""
    table = _read_metrics(path)
    by_cell = party_names_by_cell(names) | {as_cell(name): name for name in names}
    return table.assign(party=table["party"].map(by_cell))


def seed_folders(folder: Path, seeds: Sequence[int]) -> list[Path]:
    """The folder of each seed's run. With one seed, that is ``folder`` itself."""
    if len(seeds) == 1:
        return [folder]
    return [folder / f"seed-{seed}" for seed in seeds]


def _read_about(folder: Path) -> dict[str, Any]:
    path = folder / "run.json"
    has_seeds = any(folder.glob("seed-*"))  # their means have a summary.json too
    if path.is_file() or ((folder / "summary.json").is_file() and not has_seeds):
        return read_json(path, needs=ABOUT_KEYS)
    problem = f"{folder} is not a run's folder: it has no run.json."
    if has_seeds:
        problem += " Choose one of its seed-N folders."
    raise SetupError(problem)


def _read_summary(folder: Path) -> dict[str, Any]:
    path = folder / "summary.json"
    if not path.is_file():
        raise SetupError(f"The run in {folder} has not finished. Resume it.")
    remedy = "Delete it and resume the run, which writes it again."
    if not (folder / "checkpoint.zip").is_file():
        remedy = RESTORE
    try:
        summary = read_json(path, needs=SUMMARY_KEYS)
    except Damaged as error:
        raise Damaged(f"{path} is damaged. {remedy}") from error
    parties = summary["parties"]
    if not (isinstance(parties, dict) and parties and all(map(_has_scores, parties.values()))):
        raise Damaged(f"{path} is damaged: it lacks the parties' scores. {remedy}")
    return summary


def _has_scores(party: object) -> bool:
    return isinstance(party, dict) and party.keys() >= PARTY_KEYS


def _read_metrics(path: Path) -> pd.DataFrame:
    """Parse the complete lines of the file. A row with text for a number gets no round."""
    no_rows = ",".join(METRIC_COLUMNS).encode()
    try:
        whole_lines, _, _ = path.read_bytes().rpartition(b"\n")
        table = _parse_metrics(whole_lines + b"\n")
    except (FileNotFoundError, ValueError):
        table = _parse_metrics(no_rows)
    if not set(table.columns) >= set(METRIC_COLUMNS):
        table = _parse_metrics(no_rows)
    numeric = [column for column in METRIC_COLUMNS if column not in TEXT_COLUMNS]
    numbers = table[numeric].apply(pd.to_numeric, errors="coerce")
    spoiled = (numbers.isna() & table[numeric].notna()).any(axis="columns")
    table[numeric] = numbers
    table["round"] = table["round"].mask(spoiled)
    return table


def _parse_metrics(content: bytes) -> pd.DataFrame:
    return pd.read_csv(
        io.BytesIO(content),
        dtype=dict.fromkeys(TEXT_COLUMNS, str),
        keep_default_na=False,
        na_values=[""],
    )
