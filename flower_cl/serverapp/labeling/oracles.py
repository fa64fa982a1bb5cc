"""Where labels come from: a function, labels that are already known, or a person."""

from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from flower_cl.data.labels import Label, as_label
from flower_cl.data.tables.cells import PLAIN, TableFormat, read_cells
from flower_cl.data.tables.columns import as_text
from flower_cl.data.tables.files import Roles, read_file
from flower_cl.errors import SetupError, listing
from flower_cl.serverapp.labeling.ledger import Ledger


@dataclass(frozen=True, eq=False)
class Person:
    """An oracle for which the run writes each batch to a sheet, and stops until it is resumed.

    ``show`` is a table, indexed by id, whose columns go on the sheet. The coordinator has no
    party's columns, so without it the person sees only ids.
    """

    show: pd.DataFrame | None = None


Function: TypeAlias = Callable[[list[Any]], Iterable[Any]]


class KnownLabels:
    """A row whose label isn't known is skipped, at no cost."""

    def __init__(self, labels: "Mapping[Any, Label] | pd.Series[Any]", source: object) -> None:
        self.source, self.labels = source, dict[str, Any]()
        for key, label in labels.items():
            if self.labels.setdefault(as_text(key), label) not in (label,):
                raise SetupError(f"{source} gives two different labels for id {as_text(key)!r}.")

    def __call__(self, ids: list[Any]) -> list[Any]:
        return [self.labels.get(str(key)) for key in ids]


def read_labels(path: Path, roles: Roles, form: TableFormat = PLAIN) -> "pd.Series[Any]":
    """Labels by id. A file of two columns needs no names for them: the id comes first."""
    names = [str(name) for name in read_cells(path, form).columns]
    if len(names) == 2 and not (roles.id and roles.target):
        target = roles.target or names[1]
        others = [name for name in names if name.casefold() != target.casefold()]
        roles = Roles(target, roles.id or others[0])
    if not (roles.id and roles.target):
        raise SetupError(f"{path} has the columns {listing(names)}. Name its id and its target.")
    file = read_file(path, form, roles, labeled=True)
    if file.ids is None or file.ids.isna().any():
        raise SetupError(f"{path}: every label needs its row's id, in the column {roles.id!r}.")
    return pd.Series(file.labels, file.ids, dtype=object)


def as_oracle(oracle: Any) -> Function | Person:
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


def consult(oracle: Function, ledger: Ledger) -> None:
    """Buy the open queries. An oracle that yields its labels has each one saved as it comes."""
    if not (queries := ledger.having("open")):
        return
    try:
        answers = oracle([query.id for query in queries])
        if isinstance(answers, Mapping):
            answers = [answers.get(query.id) for query in queries]
        if isinstance(answers, pd.DataFrame | np.ndarray):
            answers = np.ravel(answers)
        if isinstance(answers, str) or not isinstance(answers, Iterable):
            raise SetupError(f"The oracle must return a list of labels, not {answers!r:.60}.")
        if isinstance(answers, Sized) and len(answers) != len(queries):
            raise SetupError(f"The oracle gave {len(answers)} labels for {len(queries)} ids.")
        for query, answer in zip(queries, answers, strict=True):
            ledger.settle(query, None if pd.isna(answer) is True else as_label(answer))
            if not isinstance(answers, Sized):
                ledger.save()
    except Exception as error:
        kept = len(ledger.having("labeled"))
        error.add_note(f"The {kept} labels bought so far are kept in {ledger.folder}. Resume it.")
        raise
    finally:
        ledger.save()
