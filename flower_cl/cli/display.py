"""The progress bar and the closing table."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from flower_cl.cli.console import messages, output
from flower_cl.errors import SetupError, require
from flower_cl.results.scores import decimals, lost, standings, verdict
from flower_cl.storage.files import read_json

TAIL_BYTES = 2000


def progress_bar() -> Progress:
    """A bar on standard error, with a count and the time so far."""
    title = TextColumn("{task.description}")
    return Progress(title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=messages)


@contextmanager
def progress(folder: Path, title: str) -> Iterator[None]:
    """Follow the run's folder, which every engine writes as it goes."""
    with progress_bar() as bar:
        task = bar.add_task(title, total=None)
        done = threading.Event()

        def look() -> None:
            # Until the first round ends, the files are absent or hold no round.
            with suppress(OSError, SetupError, KeyError, ValueError, IndexError):
                total = read_json(folder / "run.json")["rounds"]
                bar.update(task, total=total)
                last = _last_round(folder / "metrics.csv")
                bar.update(task, completed=last, total=max(total, last))

        def follow() -> None:
            while not done.wait(0.25):
                look()

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            done.set()
            look()
            bar.update(task, visible=bar.tasks[0].total is not None)


def _last_round(path: Path) -> int:
    """The round in the last whole line of metrics.csv, which is long and still being written."""
    with path.open("rb") as metrics:
        size = metrics.seek(0, os.SEEK_END)
        metrics.seek(max(size - TAIL_BYTES, 0))
        last_line = metrics.read().split(b"\n")[-2]
    return int(last_line.partition(b",")[0])


def show_results(summaries: Sequence[dict[str, Any]], folder: Path) -> None:
    """Print each party's scores over these seeds, what they say, and where the report is."""
    scores = standings(summaries)
    if scores[["alone", "together"]].notna().any(axis=None):
        output.print(_table(scores), soft_wrap=False)
    output.print("\n".join(verdict(scores, summaries[0])))
    try:
        require("report", "The report", "jinja2", "matplotlib")
        output.print(f"Report: {folder / 'report.html'}")
    except SetupError as missing:
        output.print(f"Run folder: {folder}\n{missing}")


def _table(scores: pd.DataFrame) -> Table:
    columns = ["alone", "together", "gain"]
    if scores["standalone"].notna().any():
        columns.append("standalone")
    table = Table("party", box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(column, justify="right")
    places = decimals(scores)
    losers = set(scores.index[lost(scores)])
    for name, row in scores.iterrows():
        cells = [_cell(row[column], places, signed=column == "gain") for column in columns]
        style = "red" if name in losers else None
        table.add_row(str(name), *cells, style=style)
    return table


def _cell(score: float, places: int, *, signed: bool) -> str:
    if pd.isna(score):
        return "-"
    if signed:
        return f"{score:+z.{places}f}"
    return f"{score:z.{places}f}"
