"""Reading the run folders that earlier formats wrote.

This module works on plain values and imports nothing else of the package, so that ``storage``
can use it.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any


def labels_checksum(document: Mapping[str, Any], of_its_queries: str) -> object:
    """The checksum that a labels.json states. Format 1 wrote none, so its queries are trusted."""
    return document.get("checksum", of_its_queries)


def queries_of_untyped_table(
    rows: Sequence[Mapping[str, str]], unquote: Callable[[str], str]
) -> list[dict[str, Any]]:
    """The queries in a labels.csv of format 1, which has no checksums to show the cells' types.

    The types are guessed from the text. Ids are all numbers or all text, as a pool's are.
    """
    numbered = all(type(_guess(row["id"])) is int for row in rows)
    queries = []
    for row in rows:
        query: dict[str, Any] = {column: unquote(cell) for column, cell in row.items()}
        query["round"] = _guess(query["round"])
        query["label"] = _guess(query["label"]) if query["label"] else None
        if numbered:
            query["id"] = int(query["id"])
        queries.append(query)
    return queries


def _guess(text: str) -> Any:
    """The value that Python writes as this text.

    >>> [_guess(text) for text in ("7", "7.5", "007", "True", "nan")]
    [7, 7.5, '007', True, 'nan']
    """
    for kind in (int, float):
        with suppress(ValueError):
            if math.isfinite(float(text)) and str(kind(text)) == text:
                return kind(text)
    return {"True": True, "False": False}.get(text, text)


def correct_guessed_labels(
    queries: Sequence[dict[str, Any]], classes: Sequence[Any], key: Callable[[Any], Hashable]
) -> None:
    """Replace each label whose type was guessed by the run's class that has the same ``key``."""
    by_key = {key(label): label for label in classes}
    for query in queries:
        query["label"] = by_key.get(key(query["label"]), query["label"])


def party_names_by_cell(names: Sequence[str]) -> dict[object, str]:
    """Each way in which format 1 may have written a party's name in metrics.csv.

    It put a quote before some names that no longer get one, and none before some that now do.
    """
    quoted: dict[object, str] = {f"'{name}": name for name in names}
    bare: dict[object, str] = {name: name for name in names}
    return quoted | bare


def provenance_from_run(
    about: Mapping[str, Any], summary: Mapping[str, Any], party: str
) -> dict[str, Any] | None:
    """The provenance of a model that was saved without one, from run.json and summary.json.

    Returns None if the run doesn't describe the party, as a deployment's doesn't.
    """
    described = (about["settings"].get("about") or {}).get("parties", {})
    if party not in described:
        return None
    exchange = summary.get("exchange", "open")
    return {"family": summary["family"], "exchange": exchange, "party": described[party]}


def task_of(summary: Mapping[str, Any]) -> str:
    """The task that a summary.json names. Formats 1 to 3 showed a regression by having no classes.

    >>> task_of({"family": "prediction-sharing", "classes": []})
    'regression'
    """
    has_numbers = summary["family"] == "prediction-sharing" and not summary["classes"]
    return str(summary.get("task", "regression" if has_numbers else "classification"))


def label_sharing_precision(about: Mapping[str, Any]) -> Any:
    """The precision of a run's predictions. Format 1 has it in run.json, and not with the model."""
    return about["settings"]["precision"]


def has_unshortened_name(folder: Path) -> bool:
    """Whether a run is stored under a party's name in full, however long that is.

    Long names are now shortened. macOS and Windows count characters and not bytes, so they may
    hold a stored run under a name that other systems refuse even to look up.
    """
    with suppress(OSError, ValueError):
        return folder.is_dir()
    return False
