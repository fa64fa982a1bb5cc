"""Reads a Label Studio export, and decides each row's answer from its annotations.

An export is JSON, or one of the flat formats: JSON-MIN, CSV and TSV.
"""

import json
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flower_cl.data.labels import label_key
from flower_cl.data.tables.reader import as_text, find_name, name_key
from flower_cl.errors import SetupError, listing
from flower_cl.methods.label_sharing.labeling.sheets import ANSWER, ID, Answer
from flower_cl.storage.files import as_cell

OWN_COLUMNS = {
    *("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"),
    *("agreement", "history"),
}
"""What a flat export has beside a task's data and its answers."""

# After any of these, an earlier rejection no longer holds.
_CLEARS_A_REJECTION = {"accepted", "fixed_and_accepted", "updated", "deleted_review"}

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Annotation:
    """What one annotator made of one task. ``id`` and ``choices`` are spelt as on a sheet."""

    where: str
    id: str
    annotator: str
    choices: Sequence[str]
    is_cancelled: bool = False
    is_rejected: bool = False
    is_ground_truth: bool = False


def json_annotations(path: Path, shown: Collection[str]) -> list[Annotation]:
    """Read a JSON or JSON-MIN export. ``shown`` are the keys of a task's own data."""
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict):
            content = [content]  # one task, as the API gives it
        records = {f"{path}, task {number}": task for number, task in enumerate(content, start=1)}
        if any(isinstance(record.get("data"), dict) for record in records.values()):
            return _nested_annotations(records, path)
        return flat_annotations(records, path, shown)
    except SetupError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise SetupError(
            f"{path} is not a Label Studio export whose tasks have a {ID}: {error!r:.200}. "
            "Export it again, as JSON, JSON-MIN, CSV or TSV."
        ) from error


def flat_annotations(
    records: Mapping[str, Record], path: Path, shown: Collection[str]
) -> list[Annotation]:
    """Read one annotation from each record of a flat export. The keys say where each stands."""
    columns = list(dict.fromkeys(name for record in records.values() for name in record))
    known = {ID, *OWN_COLUMNS, *map(name_key, shown)}
    control = _control([name for name in columns if name_key(name) not in known], path)
    if "agreement" in columns and "history" not in columns:
        # Only the editions that have reviews export an agreement.
        warnings.warn(
            f"{path} can't say which annotations a reviewer rejected, so all of them count. "
            "If the project has reviews, export it as JSON.",
            stacklevel=2,
        )
    return [
        Annotation(
            where,
            _as_on_a_sheet(record[ID]),
            _name_of(record.get("annotator")),
            _flat_choices(record.get(control or ANSWER)),
            is_rejected=_is_rejected({"history": _flat_history(record, where)}),
        )
        for where, record in records.items()
    ]


def _nested_annotations(tasks: Mapping[str, Record], path: Path) -> list[Annotation]:
    found = [
        (where, task["data"][ID], annotation)
        for where, task in tasks.items()
        for annotation in task.get("annotations") or ()
    ]
    results = [result for *_, annotation in found for result in annotation["result"] or ()]
    control = _choices_control(results, path)
    return [
        Annotation(
            where,
            _as_on_a_sheet(row_id),
            _name_of(annotation.get("completed_by")),
            _nested_choices(annotation, control),
            is_cancelled=bool(annotation.get("was_cancelled") or annotation.get("skipped")),
            is_rejected=_is_rejected(annotation),
            is_ground_truth=bool(annotation.get("ground_truth")),
        )
        for where, row_id, annotation in found
    ]


def _choices_control(results: Sequence[Record], path: Path) -> str | None:
    """Which control's results are the answers. Those of a comment box, say, are not."""
    chosen = [result for result in results if "choices" in result.get("value", {})]
    if results and not chosen:
        kinds = sorted({str(result.get("type")) for result in results})
        raise SetupError(
            f"{path}: found no answer, only results of the type {listing(kinds)}. Answers come "
            "from a Choices control, as in label-studio.xml."
        )
    return _control(sorted({result.get("from_name", ANSWER) for result in chosen}), path)


def _control(names: Sequence[str], path: Path) -> str | None:
    """Choose the control that has the answers: ours or, in a user's own config, the only one."""
    ours = find_name(names, ANSWER)
    if ours is not None:
        return str(ours)
    if len(names) > 1:
        raise SetupError(
            f"{path}: the answers may be in any of {listing(names)}. Call their control, or "
            f"their column, {ANSWER!r}."
        )
    return next(iter(names), None)


def _nested_choices(annotation: Record, control: str | None) -> list[str]:
    return [
        _as_on_a_sheet(choice)
        for result in annotation["result"] or ()
        if result.get("from_name", ANSWER) == control
        for choice in result.get("value", {}).get("choices", ())
    ]


def _flat_choices(value: object) -> list[str]:
    """Read a flat export's choices. One is plain text, and none or several are a JSON object."""
    if isinstance(value, str) and re.fullmatch(r'\{"choices": ?\[.*\]\}', value):
        with suppress(ValueError):
            value = json.loads(value)
    choices = [value]
    if isinstance(value, dict) and "choices" in value:
        choices = value["choices"]
    return [_as_on_a_sheet(choice) for choice in choices if choice not in (None, "")]


def _flat_history(record: Record, where: str) -> list[Record]:
    history = record.get("history") or []
    if isinstance(history, str):
        with suppress(ValueError):
            history = json.loads(history)
    if not isinstance(history, list) or not all(isinstance(event, dict) for event in history):
        raise SetupError(f"{where}: its history is not as Label Studio wrote it. Export it again.")
    return history


def _is_rejected(annotation: Record) -> bool:
    """Whether an annotation's latest review rejected it. Editions and formats differ in that."""
    history = [event.get("action") for event in _newest_first(annotation.get("history"))]
    for action in [annotation.get("last_action"), *history]:
        if action == "rejected":
            return True
        if action in _CLEARS_A_REJECTION:
            return False
    reviews = _newest_first(annotation.get("reviews"))
    return bool(reviews) and reviews[0].get("accepted") is False


def _newest_first(events: Sequence[Record] | None) -> list[Record]:
    oldest_first = sorted(events or (), key=lambda event: str(event.get("created_at") or ""))
    return oldest_first[::-1]


def _name_of(annotator: object) -> str:
    """An annotator's name, from a number, an email address or an object that has both."""
    if isinstance(annotator, dict):
        annotator = annotator.get("email") or annotator.get("id")
    if annotator in (None, "None"):  # a table spells it out
        return ""
    return as_text(annotator)


def _as_on_a_sheet(value: object) -> str:
    return str(as_cell(as_text(value)))


def decide(annotations: Iterable[Annotation], skip: str) -> list[Answer]:
    """Decide each row's answer: the ground truth, or else what most annotators chose.

    A row that was asked twice is two tasks, whose annotations are counted together.
    """
    by_row: dict[str, list[Annotation]] = {}
    for annotation in annotations:
        by_row.setdefault(annotation.id, []).append(annotation)
    return [answer for of_row in by_row.values() for answer in _decide_row(of_row, skip)]


def _decide_row(annotations: Sequence[Annotation], skip: str) -> list[Answer]:
    submitted = [each for each in annotations if each.choices and not each.is_cancelled]
    standing = [each for each in submitted if not each.is_rejected]
    if standing:
        ground_truth = [each for each in standing if each.is_ground_truth]
        return _count(ground_truth or standing, skip)
    if submitted:
        return [
            Answer(each.where, each.id, choice, "rejected")
            for each in submitted
            for choice in each.choices
        ]
    cancelled = [each for each in annotations if each.is_cancelled and not each.is_rejected]
    return [Answer(each.where, each.id, None) for each in cancelled[:1]]


def _count(annotations: Sequence[Annotation], skip: str) -> list[Answer]:
    """Return the winning choice or, in a tie, each vote for a leader. A skip is no vote."""
    first = annotations[0]
    votes: dict[str, dict[str | int, Annotation]] = {}
    for place, annotation in enumerate(annotations):
        voter = annotation.annotator or place  # saying a thing twice is one vote
        for choice in annotation.choices:
            if label_key(choice) != skip:
                votes.setdefault(choice, {})[voter] = annotation
    if not votes:
        return [Answer(first.where, first.id, None)]

    most = max(len(voters) for voters in votes.values())
    leaders = [
        Answer(_with_annotator(annotation), first.id, choice, "tied")
        for choice, voters in votes.items()
        if len(voters) == most
        for annotation in voters.values()
    ]
    if len(leaders) > most:
        return leaders
    return [leaders[0]._replace(standing="given")]


def _with_annotator(annotation: Annotation) -> str:
    if not annotation.annotator:
        return annotation.where
    return f"{annotation.where}, annotator {annotation.annotator}"
