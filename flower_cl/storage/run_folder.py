"""Reading the folder of a finished run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from flower_cl.errors import SetupError
from flower_cl.storage.files import Files, as_cell, party_run_folder, read_archive, read_json


@dataclass(frozen=True)
class RunFolder:
    """``about`` is run.json: the run's id, its settings and the packages' versions."""

    path: Path
    about: dict[str, Any]
    summary: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> Self:
        if not (path / "run.json").is_file():
            seeds = " Choose one of its seed-N folders." if any(path.glob("seed-*")) else ""
            raise SetupError(f"{path} is not a run's folder: it has no run.json.{seeds}")
        about = read_json(path / "run.json")
        if not (path / "summary.json").is_file():
            raise SetupError(f"The run in {path} has not finished. Resume it.")
        return cls(path, about, read_json(path / "summary.json"))

    @property
    def id(self) -> str:
        return str(self.about["run"])

    @property
    def names(self) -> list[str]:
        return list(self.summary["parties"])

    def metrics(self) -> pd.DataFrame:
        table = pd.read_csv(
            self.path / "metrics.csv",
            dtype={"party": str, "left_out": str},
            keep_default_na=False,
            na_values=[""],
        )
        return table.assign(party=table["party"].map({as_cell(x): x for x in self.names}))

    def queries(self) -> list[dict[str, Any]]:
        path = self.path / "labels.json"
        return list(read_json(path)["queries"]) if path.exists() else []

    def archive(self, name: str, kind: str) -> Files | None:
        """One of a party's own archives. Only a simulation has them here."""
        path = party_run_folder(self.path / "parties", name, self.id) / f"{kind}.zip"
        return read_archive(path) if path.exists() else None
