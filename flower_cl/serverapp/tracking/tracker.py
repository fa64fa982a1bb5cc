"""What a tracker is told: a run's heading, then its records, and then how it ended."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pandas as pd

Row: TypeAlias = Mapping[Any, Any]
"""A line of metrics.csv, by column."""

Record: TypeAlias = dict[str, Any]
"""One party's figures for one round. docs/tracking.md lists the keys."""

Status: TypeAlias = Literal["finished", "stopped", "failed"]


@dataclass(frozen=True)
class Heading:
    """Which run the records are of.

    Attributes
    ----------
    run : its id, which a resume keeps.
    folder : None if it has none that lasts.
    rounds : how many are planned.
    """

    run: str
    folder: Path | None
    settings: Mapping[str, Any]
    metric: str
    rounds: int

    def record(self, row: Row) -> Record:
        """The row without its empty cells, and with the run that it belongs to."""
        known = {key: value for key, value in row.items() if not pd.isna(value)}
        planned = known.pop("rounds", self.rounds)  # a run that ends early has changed its plan
        # Skipped rows make a run of label sharing longer than planned.
        return {"run": self.run, "rounds": max(planned, row["round"]), **known}


class Tracker(ABC):
    """Follows one run. Its ``str`` names it in a warning."""

    @abstractmethod
    def begin(self, heading: Heading, past: Sequence[Record]) -> None:
        """The parties have met. A resumed run has the ``past`` records, up to its checkpoint."""

    @abstractmethod
    def add(self, records: Sequence[Record]) -> None:
        """A round has ended."""

    @abstractmethod
    def end(self, status: Status, summary: Mapping[str, Any] | None) -> None:
        """No more will come. Only a finished run has a ``summary``."""
