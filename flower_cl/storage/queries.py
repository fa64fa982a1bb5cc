"""The rows that a run asked about, kept twice: in labels.json and in labels.csv.

Labels cost money, so each copy carries checksums, and either can stand in for the other.
"""

import json
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flower_cl.errors import Damaged, listing
from flower_cl.storage.files import content_hash, read_json, write_atomically, write_json
from flower_cl.storage.query_table import Copy, Entry, check_entry, loosely, read_table, table_of

JSON_COPY = "labels.json"
CSV_COPY = "labels.csv"


@dataclass
class SavedQueries:
    """The best copy's ``entries``.

    ``typed`` is False where the types of ids and labels had to be guessed from their text.
    ``suspects`` are the files to keep aside before they are written again.
    """

    entries: list[Entry] = field(default_factory=list)
    typed: bool = True
    suspects: list[Path] = field(default_factory=list)


def write_queries(folder: Path, entries: Sequence[Entry]) -> None:
    """Write both copies. A crash between the two leaves labels.csv one step behind."""
    write_json(folder / JSON_COPY, {"queries": entries, "checksum": _checksum(entries)})
    write_atomically(folder / CSV_COPY, table_of(entries).encode())


def read_queries(folder: Path) -> SavedQueries:
    """Read both copies, and warn if one is at fault. Raises ``Damaged`` if neither will do."""
    json_path = folder / JSON_COPY
    csv_path = folder / CSV_COPY
    if not (json_path.exists() or csv_path.exists()):
        return SavedQueries()
    try:
        main = _read_main(json_path)
    except Damaged:
        return _recover(json_path, csv_path)
    if not csv_path.exists():
        return SavedQueries(main.entries, suspects=[csv_path])
    try:
        table = read_table(csv_path)
    except Damaged as error:
        warnings.warn(f"{error} The labels come from {JSON_COPY}.", stacklevel=2)
        return SavedQueries(main.entries, suspects=[csv_path])
    return _choose(main, table, json_path, csv_path)


def _read_main(path: Path) -> Copy:
    document = read_json(path, needs=["queries"])
    entries = document["queries"]
    checked = "checksum" in document  # format 1 has none
    if not isinstance(entries, list) or (checked and document["checksum"] != _checksum(entries)):
        raise Damaged(f"{path} is not as it was written.")
    for entry in entries:
        check_entry(entry, path)
    return Copy(entries, checked)


def _recover(json_path: Path, csv_path: Path) -> SavedQueries:
    fault = "missing"
    if json_path.exists():
        fault = "damaged"
    try:
        table = read_table(csv_path)
    except Damaged as error:
        raise Damaged(
            f"{json_path} is {fault}, and its second copy can't stand in: {error} Put back either "
            "file from a backup. Without one, start a new run in another folder, with the labels "
            "that you can still read as its first oracle."
        ) from error
    return _from_table(table, json_path, fault)


def _from_table(table: Copy, json_path: Path, fault: str) -> SavedQueries:
    text = f"{json_path} is {fault}, so the labels come from {CSV_COPY}."
    if not table.checked:
        text += " That copy has no checksums, and doesn't say whether 7 is a number or text."
    warnings.warn(text, stacklevel=2)
    return SavedQueries(table.entries, table.checked, [json_path])


def _choose(main: Copy, table: Copy, json_path: Path, csv_path: Path) -> SavedQueries:
    """Of two readable copies, the one that knows all that the other does."""
    in_main = _facts(main.entries)
    in_table = _facts(table.entries)
    if in_table <= in_main:
        return SavedQueries(main.entries)
    if in_main <= in_table:
        return _from_table(table, json_path, "out of date")
    disputed = sorted({str(key) for key, *_ in in_table - in_main})
    dispute = f"{json_path} and {CSV_COPY} disagree about the ids {listing(disputed, most=5)}."
    if _count_labels(table.entries) > _count_labels(main.entries):
        raise Damaged(f"{dispute} Move the wrong one out of the folder.")
    warnings.warn(
        f"{dispute} The labels come from {JSON_COPY}. If that is the wrong one, leave only "
        f"{CSV_COPY} in the folder. A resumed run keeps it as {CSV_COPY}.damaged-N.",
        stacklevel=2,
    )
    return SavedQueries(main.entries, suspects=[csv_path])


def _facts(entries: Sequence[Entry]) -> set[tuple[Hashable, ...]]:
    """What stays true once it is written, in a form that a spreadsheet doesn't change."""
    facts: set[tuple[Hashable, ...]] = set()
    for entry in entries:
        key = loosely(entry["id"])
        facts.add((key, "asked", loosely(entry["party"]), entry["chosen_by"]))
        if entry["status"] != "open":
            facts.add((key, "settled"))
        if entry["status"] == "labeled":
            facts.add((key, "labeled", loosely(entry["label"])))
    return facts


def _count_labels(entries: Sequence[Entry]) -> int:
    return sum(entry["status"] == "labeled" for entry in entries)


def _checksum(entries: Any) -> str:
    return content_hash(json.dumps(entries, sort_keys=True).encode())[:16]
