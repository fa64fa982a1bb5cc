"""The interface of a tracker, and a base class for the trackers that draw charts."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import pandas as pd

Row: TypeAlias = Mapping[Any, Any]
"""A line of metrics.csv, by column."""

Record: TypeAlias = dict[str, Any]
"""One party's figures for one round. docs/runs.md lists the keys."""

Status: TypeAlias = Literal["finished", "stopped", "failed"]


@dataclass(frozen=True)
class Heading:
    """Describes the run that a tracker follows.

    Attributes
    ----------
    run : its id, which a resume keeps.
    folder : the run's folder, or None if that is temporary.
    rounds : how many rounds are planned.
    """

    run: str
    folder: Path | None
    settings: Mapping[str, Any]
    metric: str
    rounds: int

    def record(self, row: Row) -> Record:
        """Make a record from a row of metrics.csv: drop its empty cells, and add the run's id."""
        known = {key: value for key, value in row.items() if not pd.isna(value)}
        planned = known.pop("rounds", self.rounds)  # a run that ends early has changed its plan
        # Skipped rows make a run of label sharing longer than planned.
        return {"run": self.run, "rounds": max(planned, row["round"]), **known}


class Tracker(ABC):
    """Follows one run. Its ``str`` names it in a warning."""

    @abstractmethod
    def begin(self, heading: Heading, past: Sequence[Record]) -> None:
        """Start following a run. A resumed one has ``past`` records, up to its checkpoint."""

    @abstractmethod
    def add(self, records: Sequence[Record]) -> None:
        """Take the records of a round that has ended."""

    @abstractmethod
    def end(self, status: Status, summary: Mapping[str, Any] | None) -> None:
        """Stop following the run. Only a finished run has a ``summary``."""


NO_FIGURES = {"run", "round", "rounds", "party"}
SAME_FOR_ALL = {"steps", "labels"}
FINAL_SCORES = ("alone", "together", "standalone")
WAIT_AFTER_FAILURE = 10
"""After a failed write, wait this many times as long, so that a dead server costs little time."""


class Place(NamedTuple):
    """The chart and the round of one point."""

    chart: str
    round: int


class Charts(Tracker):
    """A tracker that turns records into points on charts, and writes each point once.

    Points that the library fails to write are kept, and written later.
    """

    def __init__(self) -> None:
        self._heading: Heading | None = None
        self._unwritten: dict[Place, float] = {}
        self._held: set[Place] | None = None
        self._retry_at = 0.0

    @abstractmethod
    def open(self, heading: Heading) -> set[Place]:
        """Find or start the run's log, and return its points. Called again after a failure."""

    @abstractmethod
    def write(self, points: Mapping[Place, float]) -> None:
        """Add points to the log, so that a viewer sees them at once."""

    @abstractmethod
    def close(self, status: Status) -> None:
        """Close the log, if it was ever opened."""

    def chart(self, figure: str, party: str) -> str:
        """The name of one party's curve."""
        return f"{figure}/{party}"

    def begin(self, heading: Heading, past: Sequence[Record]) -> None:
        self._heading = heading
        self.add(past)

    def add(self, records: Sequence[Record]) -> None:
        self._unwritten.update(self._points(records))
        if time.monotonic() >= self._retry_at:
            self._flush()

    def end(self, status: Status, summary: Mapping[str, Any] | None) -> None:
        try:
            if summary is not None:
                self._unwritten.update(self._final_points(summary))
                self._flush()
        finally:
            self.close(status)

    def _flush(self) -> None:
        assert self._heading is not None
        started = time.monotonic()
        try:
            if self._held is None:
                self._held = self.open(self._heading)
            # A resume repeats the rounds since the checkpoint, and a log can't be rewound.
            held = self._held
            self.write({place: x for place, x in self._unwritten.items() if place not in held})
        except Exception:
            self._held = None  # a part may have been written
            now = time.monotonic()
            self._retry_at = now + WAIT_AFTER_FAILURE * (now - started)
            raise
        self._unwritten.clear()

    def _points(self, records: Iterable[Record]) -> Iterator[tuple[Place, float]]:
        for record in records:
            for figure, value in record.items():
                if figure in SAME_FOR_ALL:
                    yield Place(figure, record["round"]), float(value)
                elif figure not in NO_FIGURES:
                    chart = self.chart(figure, record["party"])
                    yield Place(chart, record["round"]), _height(value)

    def _final_points(self, summary: Mapping[str, Any]) -> Iterator[tuple[Place, float]]:
        for party, scores in summary["parties"].items():
            for score in FINAL_SCORES:
                if scores.get(score) is not None:
                    chart = self.chart(f"final_{score}", party)
                    yield Place(chart, summary["rounds"]), float(scores[score])


def _height(value: float | str) -> float:
    """The value to plot. The reason why a party was left out is text, and is plotted as 1."""
    if isinstance(value, str):
        return 1.0
    return float(value)
