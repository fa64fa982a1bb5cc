"""labels.csv: the copy of a run's queries that people open, and may save again.

A CSV has no types, and a spreadsheet turns 007 into 7. So each row ends in a cell such as
``3/40 9f86d081``: its place, the number of rows, and a checksum of its values with their types.
The right reading of a row is the one that gives its checksum.
"""

import csv
import io
import itertools
import json
import math
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from flower_cl.errors import Damaged
from flower_cl.storage.files import content_hash, from_cell, to_csv

Entry: TypeAlias = dict[str, Any]
"""One query: a value for each of ``COLUMNS``."""

COLUMNS = ["id", "round", "party", "chosen_by", "status", "label"]
CHECK = "check"
LONGEST_PADDED_NUMBER = 20

_BOOLEANS = {"true": True, "false": False}


class Copy(NamedTuple):
    """``checked`` says whether checksums vouch for the entries. Format 1 wrote none."""

    entries: list[Entry]
    checked: bool


def table_of(entries: Sequence[Entry]) -> str:
    """The text of labels.csv."""
    lines: list[list[Any]] = [[*COLUMNS, CHECK]]
    for place, entry in enumerate(entries, start=1):
        values = [entry[column] for column in COLUMNS]
        lines.append([*values, _check_cell(place, len(entries), values)])
    return to_csv(lines)


def read_table(path: Path) -> Copy:
    """The entries in the order written. Raises ``Damaged`` unless the table is whole."""
    text = _read_text(path)
    header, rows = _split(text, path)
    checked = header == [*COLUMNS, CHECK]
    if checked:
        entries = _checked_entries(rows, path)
    elif header == COLUMNS and text.endswith("\n"):
        entries = _guessed_entries(rows)
    else:
        raise Damaged(f"{path} is cut short, or has other columns than it was given.")
    for entry in entries:
        check_entry(entry, path)
    return Copy(entries, checked)


def check_entry(entry: Any, path: Path) -> None:
    """Raise ``Damaged`` for an entry that no run could have written."""
    sound = (
        isinstance(entry, dict)
        and entry.keys() == set(COLUMNS)
        and isinstance(entry["id"], int | str)
        and isinstance(entry["round"], int)
        and entry["chosen_by"] in ("sampling", "chance", "known")
        and entry["status"] in ("open", "labeled", "skipped")
        and isinstance(entry["label"], int | float | str) == (entry["status"] == "labeled")
    )
    if not sound:
        raise Damaged(f"{path} has an entry that makes no sense: {entry!r:.200}.")


def loosely(value: object) -> Hashable:
    """What is left of a value once a spreadsheet has saved it.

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
    """The values that may have become this cell, the likeliest first."""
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


def _guessed_entries(rows: list[list[str]]) -> list[Entry]:
    """Ids are all numbers or all text, as a pool's are."""
    numbered = all(type(_guess(cells[0])) is int for cells in rows)
    entries = []
    for cells in rows:
        entry: Entry = dict(zip(COLUMNS, map(from_cell, cells), strict=True))
        entry["round"] = _number(entry["round"])
        if numbered:
            entry["id"] = int(entry["id"])
        if entry["label"]:
            entry["label"] = _guess(entry["label"])
        else:
            entry["label"] = None
        entries.append(entry)
    return entries


def _guess(text: str) -> Any:
    """The value that Python writes as this text."""
    number = _number(text)
    if number is not None and str(number) == text:
        return number
    return {"True": True, "False": False}.get(text, text)
