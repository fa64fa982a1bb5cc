"""Where labels come from: a function, labels that are already known, or a person."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from flower_cl.data.kinds import as_pandas
from flower_cl.data.labels import UNLABELED, Label, as_label, label_key, means_no_label
from flower_cl.data.tables.cells import read_cells
from flower_cl.data.tables.files import Roles, read_file
from flower_cl.data.tables.formats import PLAIN, TableFormat
from flower_cl.data.tables.reader import as_text, name_key
from flower_cl.errors import Damaged, SetupError, listing
from flower_cl.methods.label_sharing.labeling.ledger import Ledger, Query
from flower_cl.methods.label_sharing.labeling.sheets import ID
from flower_cl.storage.files import from_cell
from flower_cl.storage.queries import COLUMNS, read_table


@dataclass(frozen=True, eq=False)
class Person:
    """An oracle for which the run writes each batch to a sheet, and stops until it is resumed.

    ``show`` is a table, indexed by id, whose columns go on the sheet. The coordinator has no
    party's columns, so without it the person sees only ids.

    ``encoding`` is how the filled sheets were saved, such as "cp1252" by Excel on Windows. It may
    be given on resuming. A file that begins with UTF-8's byte-order mark is always read as UTF-8.
    """

    show: pd.DataFrame | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError, ValueError) as error:
            raise SetupError(
                f'encoding = {self.encoding!r:.60} must name an encoding, such as "cp1252".'
            ) from error


Function: TypeAlias = Callable[[list[Any]], Iterable[Any]]


class KnownLabels:
    """An oracle that looks labels up by id. A row that it lacks is skipped, at no cost."""

    def __init__(self, labels: "Mapping[Any, Label] | pd.Series[Any]", source: object) -> None:
        self.source = source
        self.labels: dict[str, Any] = {}
        for key, label in labels.items():
            first = self.labels.setdefault(as_text(key), label)
            if first is not label and first != label:  # NaN equals nothing, not even itself
                raise SetupError(f"{source} gives two different labels for id {as_text(key)!r}.")

    def __call__(self, ids: list[Any]) -> list[Any]:
        """The labels of these ids, with None for each that isn't known."""
        return [self.labels.get(str(key)) for key in ids]


def read_labels(path: Path, roles: Roles, form: TableFormat = PLAIN) -> "pd.Series[Any]":
    """Read a file of labels by id. With two columns it needs no roles: the id comes first."""
    names = [str(name) for name in read_cells(path, form).columns]
    if set(map(name_key, names)) >= set(COLUMNS):
        return _labels_of_a_run(path, form, roles)
    if len(names) == 2 and not (roles.id and roles.target):
        roles = replace(_roles_of_two(names, roles), classes=roles.classes)
    if not (roles.id and roles.target):
        raise SetupError(f"{path} has the columns {listing(names)}. Name its id and its target.")
    return _labels_in(path, form, roles)


def as_oracle(oracle: Any) -> Function | Person:
    """Turn whatever a user gave as ``oracle`` into a function or a person."""
    if isinstance(oracle, str) and oracle == "person":
        return Person()
    if isinstance(oracle, str | PathLike):
        return KnownLabels(read_labels(Path(oracle), Roles()), oracle)
    if isinstance(oracle, Mapping | pd.Series):
        return KnownLabels(oracle, "The oracle")
    if isinstance(oracle, Person) or callable(oracle):
        return oracle  # type: ignore[no-any-return]
    raise SetupError(
        'oracle must be a function from ids to labels, labels by id, a file of them, or "person", '
        f"not {oracle!r:.60}."
    )


def consult(oracle: Function, ledger: Ledger, classes: Sequence[Label]) -> None:
    """Buy the open queries. An oracle that yields its labels has each one saved as it comes."""
    queries = ledger.having("open")
    if not queries:
        return
    try:
        answers = _ask(oracle, [query.id for query in queries])
        for query, answer in zip(queries, answers, strict=True):
            if pd.isna(answer) is True:
                ledger.settle(query, None)
            else:
                ledger.settle(query, as_label(answer))
            if not isinstance(answers, Sized):
                ledger.save()
        _skip_unlabeled(queries, ledger, classes)
    except Exception as error:
        kept = len(ledger.having("labeled"))
        error.add_note(f"The {kept} labels bought so far are kept in {ledger.folder}. Resume it.")
        raise
    finally:
        ledger.save()


def _labels_in(path: Path, form: TableFormat, roles: Roles) -> "pd.Series[Any]":
    file = read_file(path, form, roles, labeled=True)
    if file.ids is None or file.ids.isna().any():
        raise SetupError(f"{path}: every label needs its row's id, in the column {roles.id!r}.")
    return pd.Series(file.labels, file.ids, dtype=object)


def _labels_of_a_run(path: Path, form: TableFormat, roles: Roles) -> "pd.Series[Any]":
    """Read a run's own labels.csv. Its checksums give the values' types, unless it was edited."""
    try:
        entries = read_table(path).entries
    except Damaged:
        warnings.warn(f"{path} is not as its run wrote it, and is read as it stands.", stacklevel=2)
        labels = _labels_in(path, form, Roles("label", "id", classes=roles.classes))
        return labels.rename(index=from_cell).map(_unquoted)
    labeled = [entry for entry in entries if entry["status"] == "labeled"]
    if not labeled:
        raise SetupError(f"{path} has no rows with a label.")
    ids = pd.Index([entry["id"] for entry in labeled], dtype=object)
    return pd.Series([entry["label"] for entry in labeled], ids, dtype=object)


def _unquoted(label: Label) -> Label:
    if isinstance(label, str):
        return from_cell(label)
    return label


def _ask(oracle: Function, ids: list[Any]) -> Iterable[Any]:
    """Call the oracle, and return its answers in the order of the ids, whatever their form."""
    answers = as_pandas(oracle(list(ids)))
    if isinstance(answers, pd.DataFrame) and answers.shape[1] == 1:
        answers = answers.iloc[:, 0]
    if isinstance(answers, pd.Series) and _is_indexed_by(answers, ids):
        answers = KnownLabels(answers, "The oracle")(ids)
    if isinstance(answers, Mapping):
        answers = [answers.get(key) for key in ids]
    if isinstance(answers, pd.DataFrame | np.ndarray):
        answers = np.ravel(answers)
    if isinstance(answers, str) or not isinstance(answers, Iterable):
        raise SetupError(f"The oracle must return a list of labels, not {answers!r:.60}.")
    if isinstance(answers, Sized) and len(answers) != len(ids):
        raise SetupError(f"The oracle gave {len(answers)} labels for {len(ids)} ids.")
    return answers


def _is_indexed_by(answers: "pd.Series[Any]", ids: list[Any]) -> bool:
    """Whether its index holds the ids that were asked about, and doesn't just count the answers."""
    index = answers.index
    only_counts = isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))
    return not only_counts and sorted(map(as_text, index)) == sorted(map(str, ids))


def _skip_unlabeled(batch: Sequence[Query], ledger: Ledger, classes: Sequence[Label]) -> None:
    """Skip the rows that got -1 among text labels, unless -1 is a class already."""
    bought = {query.label for query in batch if query.label is not None}
    others = [*classes, *(label for label in bought if label_key(label) != UNLABELED)]
    placeholders = {label for label in bought if means_no_label(label, others)}
    unlabeled = [query for query in batch if query.label in placeholders]
    for query in unlabeled:
        ledger.settle(query, None)
    if unlabeled:
        warnings.warn(
            f"The oracle gave -1 among text labels for {len(unlabeled)} rows, which are skipped. "
            "If -1 is a class, name it in the strategy's classes.",
            stacklevel=2,
        )


def _roles_of_two(names: list[str], stated: Roles) -> Roles:
    """Find which column is the id: the first, unless a stated role or a name shows otherwise."""
    first, second = names
    if stated.target:
        is_reversed = name_key(first) == name_key(stated.target)
    elif stated.id:
        is_reversed = name_key(second) == name_key(stated.id)
    else:
        is_reversed = name_key(second) in {"id", ID} and name_key(first) not in {"id", ID}
    found = Roles(target=second, id=first)
    if is_reversed:
        found = Roles(target=first, id=second)
    if stated.target:
        return Roles(stated.target, found.id)
    if stated.id:
        return Roles(found.target, stated.id)
    return found
