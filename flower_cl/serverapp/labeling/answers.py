"""A person's answers, from the filled sheet or from Label Studio's JSON or CSV export."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flower_cl.data.labels import Label, encode, label_key
from flower_cl.data.tables.cells import TableFormat, check_file, read_cells
from flower_cl.data.tables.columns import as_text, find_column, name_key
from flower_cl.errors import SetupError, listing, suggestion
from flower_cl.serverapp.labeling.ledger import Ledger, Query
from flower_cl.serverapp.labeling.sheets import ANSWER, ID, SKIP

LABEL_STUDIO_COLUMNS = {
    *("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement")
}


class Answer(NamedTuple):
    """``text`` is empty where nothing was answered, and None where the task was cancelled."""

    where: str
    id: str
    text: str | None


def take_answers(
    answers: Iterable[Answer],
    ledger: Ledger,
    classes: Sequence[Label],
    pool_ids: Collection[str],
    budget: int,
) -> None:
    """Accept every sound answer, and only then refuse the others, each by its row."""
    problems, given = [], dict[str, dict[int | None, str]]()
    for where, key, text in answers:
        if text == "":
            continue
        code = -1 if text is None else encode([text.removeprefix("'"), text], classes).max()
        if (query := _find(key, ledger, pool_ids)) is None:
            problems.append(f"{where}: the id {key!r} was not asked about.")
        elif code < 0 and text is not None and label_key(text) != SKIP:
            problems.append(
                f"{where}: {text!r} is not a class. {suggestion(text, [*classes, SKIP])} "
                "If it is a new one, add it to the strategy's classes."
            )
        else:
            given.setdefault(str(query.id), {}).setdefault(None if code < 0 else int(code), where)
    for key, choices in given.items():
        query, labels = (
            ledger.queries[key],
            {classes[c]: w for c, w in choices.items() if c is not None},
        )
        if query.label is not None:
            labels = {x: w for x, w in labels.items() if label_key(x) != label_key(query.label)}
            problems += [
                f"{where}: {label!r} for id {key!r} conflicts with the accepted {query.label!r}."
                for label, where in labels.items()
            ]
        elif len(labels) > 1:
            both = " and ".join(f"{where} says {label!r}" for label, where in labels.items())
            problems.append(f"The answers for id {key!r} conflict: {both}.")
        elif query.status == "open":
            ledger.settle(query, next(iter(labels), None))
        elif labels and len(ledger.having("labeled", "open")) >= budget:
            problems += [
                f"{where}: id {key!r} was skipped, and the budget is spent."
                for where in labels.values()
            ]
        elif labels:
            ledger.settle(query, next(iter(labels)))
            ledger.ask(ledger.round, [query])
    if ledger.queries:
        ledger.save()
    if problems:
        kept = len(ledger.having("labeled"))
        raise SetupError(
            "\n".join([*problems, f"The other answers are kept: {kept} labels so far."])
        )


def read_answers(path: Path, shown: Collection[str] = ()) -> Iterator[Answer]:
    if path.suffix.lower() == ".json":
        yield from _read_export(path)
        return
    table = read_cells(path, TableFormat(header=True))
    key, answer = find_column(table, ID), find_column(table, ANSWER)
    if key is None:
        raise SetupError(f"{path} has no column {ID!r}. Its columns are {listing(table.columns)}.")
    if answer is None:  # Label Studio names the column after its control
        known = {ID, *LABEL_STUDIO_COLUMNS, *map(name_key, shown)}
        if len(others := [name for name in table.columns if name_key(name) not in known]) != 1:
            raise SetupError(
                f"{path}: call the column of answers {ANSWER!r}. It has {listing(table.columns)}."
            )
        answer = others[0]
    for row, one, text in zip(table.index, table[key], table[answer], strict=True):
        yield Answer(f"{path}, row {row}", as_text(one), as_text(text))


def _read_export(path: Path) -> Iterator[Answer]:
    check_file(path)
    try:
        tasks = json.loads(path.read_bytes())
        answers = [
            Answer(f"{path}, task {number}", as_text(task.get("data", task)[ID]), text)
            for number, task in enumerate(tasks, start=1)
            for text in _choices(task)
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SetupError(
            f"{path} is not a Label Studio export whose tasks have a {ID}: {error!r}."
        ) from error
    yield from answers


def _choices(task: dict[str, Any]) -> Iterator[str | None]:
    if "data" not in task:  # the JSON-MIN export
        yield as_text(task.get(ANSWER) if task.get(ANSWER) is not None else "")
    for annotation in task.get("annotations") or ():
        if annotation.get("was_cancelled"):
            yield None
            continue
        for result in annotation["result"]:
            yield from map(as_text, result["value"].get("choices", ()))


def _find(key: str, ledger: Ledger, pool_ids: Collection[str]) -> Query | None:
    """Spreadsheets drop the zeros of 007. That is undone only where no other row can be meant."""
    for spelling in (key, key.removeprefix("'")):
        if spelling in pool_ids:
            return ledger.queries.get(spelling)
    if isinstance(number := label_key(key), str):
        return None
    alike = [query for known, query in ledger.queries.items() if label_key(known) == number]
    return alike[0] if len(alike) == 1 else None
