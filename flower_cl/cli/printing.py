"""Printing a hub's or a site's status and log, in which other machines' text stays text."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from rich.cells import cell_len

from flower_cl.cli.console import output

SHOWN_RUNS = 10
"""How many of the latest runs the text shows, besides those under way. The JSON has all."""


def as_text(text: str, indent: int) -> str:
    r"""Escape what a terminal would act on, and indent all lines but the first.

    >>> as_text("a\x1b[2J\nb", indent=2)
    'a\\x1b[2J\n  b'
    """
    lines = (
        "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
        for line in text.strip("\n").split("\n")
    )
    return ("\n" + " " * indent).join(lines)


def print_json(document: dict[str, Any]) -> None:
    """Print JSON in ASCII, which any terminal and any pipe can take."""
    sys.stdout.write(json.dumps(document, indent=2) + "\n")


def print_rows(rows: Iterable[tuple[str, str]]) -> None:
    """Print each name and its text, with the texts aligned."""
    cells = list(rows)
    width = max(cell_len(name) for name, _ in cells)
    for name, text in cells:
        output.print(f"  {name}{' ' * (width - cell_len(name))}  {as_text(text, width + 4)}")


def print_runs(runs: Sequence[tuple[str, str, list[str]]]) -> None:
    """Print the latest runs and those under way, each given as its state, a line and notes."""
    older = len(runs) - SHOWN_RUNS
    shown = [run for index, run in enumerate(runs) if index >= older or run[0] == "running"]
    heading = "Runs" if runs else "Runs: none so far"
    if len(shown) < len(runs):
        heading = f"Runs: the latest {len(shown)} of {len(runs)}"
    output.print(f"\n{heading}")
    for _, line, notes in shown:
        output.print(f"  {as_text(line, indent=4)}")
        for note in notes:
            output.print(f"    {as_text(note, indent=4)}")


def span(started: datetime, ended: datetime | None) -> list[str]:
    """Say when a run started, and when it ended if it has."""
    times = {"started": started, "ended": ended}
    return [f"{verb} {local_time(moment)}" for verb, moment in times.items() if moment]


def local_time(moment: datetime | None) -> str:
    """Write a time in this machine's zone."""
    return "" if moment is None else f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"
