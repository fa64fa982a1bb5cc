"""The progress bar and the closing table."""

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
from flower_cl.results.scores import NO_CHANGE, metric_name, standings, verdict
from flower_cl.storage.files import read_json


def progress_bar() -> Progress:
    title = TextColumn("{task.description}")
    return Progress(title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=messages)


@contextmanager
def progress(folder: Path, title: str) -> Iterator[None]:
    """Follow the run's folder, which every engine writes as it goes."""
    with progress_bar() as bar:
        task, done = bar.add_task(title, total=None), threading.Event()

        def look() -> None:
            with suppress(OSError, SetupError, KeyError, ValueError, IndexError):
                bar.update(task, total=(total := read_json(folder / "run.json")["rounds"]))
                with (folder / "metrics.csv").open("rb") as metrics:
                    metrics.seek(max(metrics.seek(0, 2) - 2000, 0))
                    last = int(metrics.read().split(b"\n")[-2].partition(b",")[0])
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


def show_results(summaries: Sequence[dict[str, Any]], folder: Path) -> None:
    scores, metric = standings(summaries), metric_name(summaries[0])
    columns = ["alone", "together", "gain"]
    if scores["standalone"].notna().any():
        columns.append("standalone")
    table = Table("party", box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(column, justify="right")
    for name, row in scores.iterrows():
        cells = [
            "-" if pd.isna(row[c]) else f"{row[c]:{'+' if c == 'gain' else ''}z.3f}"
            for c in columns
        ]
        table.add_row(str(name), *cells, style="red" if row["gain"] <= -NO_CHANGE else None)
    output.print(table, soft_wrap=False)
    output.print("\n".join(verdict(scores, metric)))
    try:
        require("report", "The report", "jinja2", "matplotlib")
        output.print(f"Report: {folder / 'report.html'}")
    except SetupError as missing:
        output.print(f"Run folder: {folder}\n{missing}")
