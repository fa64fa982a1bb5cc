"""The progress bar of a run, and the table of scores at its end."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table

from flower_cl.cli.console import messages, output
from flower_cl.errors import SetupError, require
from flower_cl.evaluation.assessments import read_assessments
from flower_cl.evaluation.scores import as_text, lost, standings
from flower_cl.evaluation.verdict import Verdict
from flower_cl.server.tracking.base import Heading, Record, Status, Tracker
from flower_cl.storage.run_folder import RunFolder, seed_folders


def progress_bar() -> Progress:
    """A bar on standard error, with a count and the time so far."""
    title = TextColumn("{task.description}")
    return Progress(title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=messages)


@contextmanager
def progress(title: str) -> Iterator[Tracker]:
    """A tracker that counts a run's rounds on a bar."""
    with progress_bar() as bar:
        task = bar.add_task(title, total=None)
        try:
            yield _Rounds(bar, task)
        finally:
            has_begun = bar.tasks[0].total is not None
            bar.update(task, visible=has_begun)


class _Rounds(Tracker):
    def __init__(self, bar: Progress, task: TaskID) -> None:
        self._bar = bar
        self._task = task

    def __str__(self) -> str:
        return "that draws the progress bar"

    def begin(self, heading: Heading, past: Sequence[Record]) -> None:
        self._bar.update(self._task, total=heading.rounds)
        self.add(past)

    def add(self, records: Sequence[Record]) -> None:
        if records:
            latest = records[-1]
            self._bar.update(self._task, completed=latest["round"], total=latest["rounds"])

    def end(self, status: Status, summary: Mapping[str, Any] | None) -> None:
        pass


def show_results(summaries: Sequence[dict[str, Any]], folder: Path) -> None:
    """Print each party's scores over these seeds, what they say, and where the report is."""
    folders = seed_folders(folder, [summary["seed"] for summary in summaries])
    assessments = read_assessments([RunFolder.open(path) for path in folders])
    scores = standings(summaries, assessments)
    if scores[["alone", "together"]].notna().any(axis=None):
        output.print(_table(scores), soft_wrap=False)
    output.print("\n".join(Verdict.of(scores, summaries[0], assessments).lines))
    try:
        require("report", "The report", "jinja2", "matplotlib")
        output.print(f"Report: {folder / 'report.html'}")
    except SetupError as missing:
        output.print(f"Run folder: {folder}\n{missing}")


def _table(scores: pd.DataFrame) -> Table:
    cells = as_text(scores)
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    table.add_column("party", overflow="fold")
    for column in cells:
        table.add_column(str(column), justify="right", no_wrap=column != "change")
    losers = set(scores.index[lost(scores)])
    for name, row in cells.iterrows():
        table.add_row(str(name), *row, style="red" if name in losers else None)
    return table
