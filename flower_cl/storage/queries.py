"""The rows that a run asked an oracle about, kept twice: in labels.json and in labels.csv.

Labels cost money, so each copy has checksums, and either can replace the other.

People open labels.csv and may save it again. A CSV has no types, and a spreadsheet turns 007 into
7. So each row ends in a cell such as ``3/40 9f86d081``: its position, the number of rows, and a
checksum of its values with their types. The right reading of a row is the one with that checksum.
"""

import csv
import io
import itertools
import json
import math
import re
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from flower_cl.errors import Damaged, listing
from flower_cl.migrations.runs import labels_checksum, queries_of_untyped_table
from flower_cl.storage.files import (
    content_hash,
    from_cell,
    read_json,
    to_csv,
    write_atomically,
    write_json,
)

Entry: TypeAlias = dict[str, Any]
"""One query: a value for each of ``COLUMNS``."""

COLUMNS = ["id", "round", "party", "chosen_by", "status", "label"]
CHECK = "check"
JSON_COPY = "labels.json"
CSV_COPY = "labels.csv"
LONGEST_PADDED_NUMBER = 20

_BOOLEANS = {"true": True, "false": False}


class Copy(NamedTuple):
    """The entries of one file. ``typed`` is False where their types were guessed from text."""

    entries: list[Entry]
    typed: bool


def table_of(entries: Sequence[Entry]) -> str:
    """The entries as the text of labels.csv."""
    lines: list[list[Any]] = [[*COLUMNS, CHECK]]
    for place, entry in enumerate(entries, start=1):
        values = [entry[column] for column in COLUMNS]
        lines.append([*values, _check_cell(place, len(entries), values)])
    return to_csv(lines)


def read_table(path: Path) -> Copy:
    """Read labels.csv in the order written. Raises ``Damaged`` if any of it is lost or changed."""
    text = _read_text(path)
    header, rows = _split(text, path)
    checked = header == [*COLUMNS, CHECK]
    if checked:
        entries = _checked_entries(rows, path)
    elif header == COLUMNS and text.endswith("\n"):
        cells = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
        entries = queries_of_untyped_table(cells, from_cell)
    else:
        raise Damaged(f"{path} is cut short, or has other columns than it was given.")
    for entry in entries:
        check_entry(entry, path)
    return Copy(entries, typed=checked)


def check_entry(entry: Any, path: Path) -> None:
    """Raise ``Damaged`` for an entry that no run could have written."""
    is_valid = (
        isinstance(entry, dict)
        and entry.keys() == set(COLUMNS)
        and isinstance(entry["id"], int | str)
        and isinstance(entry["round"], int)
        and entry["chosen_by"] in ("sampling", "chance", "known")
        and entry["status"] in ("open", "labeled", "skipped")
        and isinstance(entry["label"], int | float | str) == (entry["status"] == "labeled")
    )
    if not is_valid:
        raise Damaged(f"{path} has an entry that makes no sense: {entry!r:.200}.")


def loosely(value: object) -> Hashable:
    """Reduce a value to what survives in a spreadsheet, so that two copies can be compared.

    >>> loosely("007") == loosely(7.0), loosely(True) == loosely("TRUE")
    (True, True)
    """
    text = str(value).lstrip("'")
    number = _number(text)
    if number is not None:
        return number
    return _BOOLEANS.get(text.casefold(), text)


def _read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except FileNotFoundError as error:
        raise Damaged(f"{path} is missing.") from error
    except UnicodeError as error:
        raise Damaged(
            f"{path} is not UTF-8 text. If a spreadsheet saved it, save it again as CSV UTF-8."
        ) from error


def _split(text: str, path: Path) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. The separator is whatever follows the first column's name."""
    start = re.match(r'"?id"?([,;\t])', text)
    if start is None:
        raise Damaged(f"{path} has lost its header.")
    try:
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=start[1])
        header, *rows = (cells for cells in lines if any(cells))
    except csv.Error as error:
        raise Damaged(f"{path} can't be read: {error}.") from error
    for number, cells in enumerate(rows, start=2):
        if len(cells) != len(header):
            raise Damaged(f"{path}, row {number}, has {len(cells)} cells of {len(header)}.")
    return header, rows


def _check_cell(place: int, count: int, values: Sequence[Any]) -> str:
    checksum = content_hash(json.dumps([place, count, *values]).encode())
    return f"{place}/{count} {checksum[:8]}"


def _checked_entries(rows: list[list[str]], path: Path) -> list[Entry]:
    by_place = {}
    count = 1  # a table is first written with its first query
    for number, (*cells, check) in enumerate(rows, start=2):
        stated = re.match(r"(\d{1,12})/(\d{1,12}) ", check)
        if stated is None:
            raise Damaged(f"{path}, row {number}, has lost its checksum.")
        place = int(stated[1])
        count = int(stated[2])
        for values in _row_readings(*cells):
            if _check_cell(place, count, values) == check:
                by_place[place] = dict(zip(COLUMNS, values, strict=True))
                break
        else:
            raise Damaged(f"{path}, row {number}, is not as it was written.")
    if by_place.keys() != set(range(1, count + 1)):
        raise Damaged(f"{path} has lost some of its rows.")
    return [by_place[place] for place in sorted(by_place)]


def _row_readings(
    key: str, round_: str, party: str, chosen_by: str, status: str, label: str
) -> Iterator[tuple[Any, ...]]:
    labels = list(_readings(label))
    if status != "labeled" and not label:
        labels = [None]
    # The last list changes fastest, and a party's name is the least likely to have changed.
    for name, one_id, one_label in itertools.product(_readings(party), _readings(key), labels):
        yield one_id, _number(round_), name, chosen_by, status, one_label


def _readings(cell: str) -> Iterator[Any]:
    """The values that a spreadsheet may have turned into this cell, the likeliest first."""
    text = from_cell(cell)
    yield text
    if text.casefold() in _BOOLEANS:
        yield from (_BOOLEANS[text.casefold()], text.lower(), text.title())
    number = _number(text.replace(",", "."))
    if number is None:
        return
    if isinstance(number, float) and not number.is_integer():
        yield from (number, str(number))
        return
    whole = int(number)
    yield from (whole, float(whole), str(float(whole)), f"{whole:+}")
    for width in range(len(str(whole)), LONGEST_PADDED_NUMBER + 1):
        yield str(whole).zfill(width)


def _number(text: str) -> int | float | None:
    with suppress(ValueError):
        if not math.isfinite(float(text)):
            return None
        if text.lstrip("+-").isdigit():
            return int(text)
        return float(text)
    return None


@dataclass
class SavedQueries:
    """The ``entries`` of the better of the two copies.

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
    """Read both copies, and warn if one is damaged. Raises ``Damaged`` if neither is usable."""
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
    checksum = _checksum(entries)
    if not isinstance(entries, list) or labels_checksum(document, checksum) != checksum:
        raise Damaged(f"{path} is not as it was written.")
    for entry in entries:
        check_entry(entry, path)
    return Copy(entries, typed=True)


def _recover(json_path: Path, csv_path: Path) -> SavedQueries:
    fault = "missing"
    if json_path.exists():
        fault = "damaged"
    try:
        table = read_table(csv_path)
    except Damaged as error:
        raise Damaged(
            f"{json_path} is {fault}, and its second copy can't be used: {error} Put back either "
            "file from a backup. Without one, start a new run in another folder, with the labels "
            "that you can still read as its first oracle."
        ) from error
    return _from_table(table, json_path, fault)


def _from_table(table: Copy, json_path: Path, fault: str) -> SavedQueries:
    text = f"{json_path} is {fault}, so the labels come from {CSV_COPY}."
    if not table.typed:
        text += " That copy has no checksums, and doesn't say whether 7 is a number or text."
    warnings.warn(text, stacklevel=2)
    return SavedQueries(table.entries, table.typed, [json_path])


def _choose(main: Copy, table: Copy, json_path: Path, csv_path: Path) -> SavedQueries:
    """Choose the one of two readable copies that has everything that the other has."""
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
    """What the entries say that never changes later, in a form that survives a spreadsheet."""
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
