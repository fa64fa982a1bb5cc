"""Reads a party's rows from the files that its section and ``[data]`` name."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.client.task_check import task_of_model
from flower_cl.core.arrays import count_of
from flower_cl.core.settings import amended
from flower_cl.data.features import narrowed
from flower_cl.data.holdings import SYNTHETIC
from flower_cl.data.media.files import MediaFile, RowsFile
from flower_cl.data.records import names_of
from flower_cl.data.tables.files import ArrayFile, TableFile
from flower_cl.data.tables.labelling import as_quantities
from flower_cl.data.tables.reader import Schema, finder
from flower_cl.data.tables.schema import infer_schema
from flower_cl.errors import SetupError, listing, suggestion
from flower_cl.methods.private_sharing.rows import check_kind_of_pool
from flower_cl.party import Party
from flower_cl.scenario.documents import Problems
from flower_cl.scenario.reader import Reader
from flower_cl.scenario.sections import DataSection, MemberSection, SyntheticSection
from flower_cl.tasks import TASKS, common_task

LABELED = ("train", "validation", "test")
OWN = (*LABELED, "unlabeled", "batch")


def rows_from_files(
    section: MemberSection,
    reader: Reader,
    problems: Problems,
    *,
    by_id: bool | None,
    pool_by_id: bool = False,
    by_row: bool = False,
) -> dict[str, Any]:
    """Read a party's pool, labeled sets and batch, as arguments for ``Party``.

    ``by_id`` is true for label sharing, and None at a site, which may do either. ``pool_by_id``
    says that prediction sharing matches the pools by id. With ``by_row``, as always under a
    privacy budget, no row of its own can raise an error, or change how another is read.
    """
    by_row = by_row or "epsilon" in section.disclosure
    files = _read_all(section, reader, problems, by_row=by_row)
    if is_synthetic_for(section, reader.data):
        return _without_a_pool(section, reader, files, problems)
    pool = files.pop("pool", None)
    if pool is None:
        return {}
    with problems.noting():
        if count_of(pool.cells) == 0:
            raise SetupError(f"{pool.path}: the pool is empty.")
        if by_row and isinstance(pool, MediaFile):
            check_kind_of_pool(pool.cells)
        if (by_id or pool_by_id) and section.pool:
            _check_ids(pool)
        if by_id and section.test and "test" in files:
            _check_ids(files["test"])
    # How the pool is read shows in what the party sends, so its unlabeled rows don't count.
    others = [file for role, file in files.items() if role != "unlabeled"]
    schema = _pools_own_schema(pool, others) if by_row else reader.schema(pool, others)
    arguments: dict[str, Any] = {}
    with problems.noting():
        arguments["pool"] = reader.rows(pool, schema).as_given
    if isinstance(pool, ArrayFile) and pool.ids is not None:
        arguments["pool_ids"] = pool.ids
    return arguments | _own_rows(section, reader, files, pool, schema, problems, by_id=by_id)


def _pools_own_schema(pool: RowsFile, others: Iterable[RowsFile]) -> Schema | None:
    """Infer the schema from the pool's rows and the other files' settings, but not their rows."""
    if not isinstance(pool, TableFile):
        return None
    headers = [(file.cells[:0], file.form) for file in others if isinstance(file, TableFile)]
    return infer_schema([(pool.cells, pool.form), *headers])


def is_synthetic_for(section: MemberSection, data: DataSection) -> bool:
    """Whether the party's pool is synthetic, by its own section or else by the shared one."""
    return isinstance(section.pool or data.pool, SyntheticSection)


def _without_a_pool(
    section: MemberSection, reader: Reader, files: dict[str, RowsFile], problems: Problems
) -> dict[str, Any]:
    """Read the rows of a party whose pool is synthetic. Its first file decides the columns."""
    if not files:
        return {"pool": SYNTHETIC}
    lead = next(iter(files.values()))
    schema = reader.schema(lead, files.values())
    own = _own_rows(section, reader, files, lead, schema, problems, by_id=False)
    return {"pool": SYNTHETIC} | own


def _own_rows(
    section: MemberSection,
    reader: Reader,
    files: dict[str, RowsFile],
    lead: RowsFile,
    schema: Schema | None,
    problems: Problems,
    *,
    by_id: bool | None,
) -> dict[str, Any]:
    """Read the labeled sets and the batch with the schema of the ``lead``."""
    if schema is not None:
        with problems.noting(f"Party {section.name!r}"):
            schema = narrowed(schema, section.columns, lead.path)
    arguments: dict[str, Any] = {}
    for role, file in files.items():
        with problems.noting():
            wanted = schema
            if role == "train":
                _check_own_target(section, file)
                wanted = _train_schema(section, file, lead, schema, by_id=by_id)
            arguments[role] = reader.rows(file, wanted).as_given
            if role in LABELED:
                arguments[role] = (arguments[role], file.labels)
            group = section.group or reader.data.group
            if role == "train" and group:
                if not isinstance(file, TableFile):
                    raise SetupError(
                        f"group names a column, but {file.path} is no table of features."
                    )
                arguments["groups"] = file.groups(group)
    return arguments


def _read_all(
    section: MemberSection, reader: Reader, problems: Problems, *, by_row: bool
) -> dict[str, RowsFile]:
    """Read for each role the party's own file, or else the shared one."""
    files: dict[str, RowsFile] = {}
    for role in ("pool", *OWN):
        named = getattr(section, role) or getattr(reader.data, role, None)
        if isinstance(named, SyntheticSection):
            continue
        labeled = role in LABELED
        target = reader.target_of(section, role) if labeled else None
        if role == "pool" and named == SYNTHETIC and not reader.path(SYNTHETIC).exists():
            problems.add("pool names a file. For a synthetic one: pool = { synthetic = true }.")
        elif named and by_row and "pool" in files:
            with problems.noting():
                files[role] = reader.read_by_row(
                    named, files["pool"], labeled=labeled, target=target
                )
        elif named:
            with problems.noting():
                files[role] = reader.read(
                    named, labeled=labeled, to_answer=role == "batch", target=target
                )
        elif role == "pool":
            problems.add(
                'There is no pool. Under [data], set pool = "..." or dataset = "...", or else '
                "pool = { synthetic = true }."
            )
    return files


def _check_own_target(section: MemberSection, train: RowsFile) -> None:
    """Refuse a train file that lacks a column of the party's own list. The shared may be longer."""
    if isinstance(section.target, tuple) and isinstance(train, TableFile):
        assert train.labels is not None
        lost = [name for name in section.target if name not in names_of(train.labels)]
        if lost:
            hint = suggestion(lost[0], train.cells.columns)
            raise SetupError(f"{train.path} has no target column {listing(lost)}. {hint}")


def _check_ids(file: RowsFile) -> None:
    if isinstance(file, TableFile | MediaFile) and file.ids is None:
        raise SetupError(f'{file.path}: a party\'s own file needs ids. Set id = "...".')


def _train_schema(
    section: MemberSection,
    train: RowsFile,
    pool: RowsFile,
    schema: Schema | None,
    *,
    by_id: bool | None,
) -> Schema | None:
    if schema is None or not (isinstance(train, TableFile) and isinstance(pool, TableFile)):
        return schema
    if by_id is not False:
        find_in_train = finder(train.cells.columns)
        # A base model's old rows may have only some of today's columns.
        present = [name for name in schema if find_in_train(name) is not None]
        schema = {name: schema[name] for name in present}
    if section.columns is None:
        _compare_columns(train, pool, schema)
    return schema


def _compare_columns(train: TableFile, pool: TableFile, wanted: Schema) -> None:
    find_in_pool = finder(pool.cells.columns)
    find_in_train = finder(train.cells.columns)
    unused = [name for name in train.cells.columns if find_in_pool(name) is None]
    lost = [name for name in wanted if find_in_train(name) is None]
    if lost:
        hint = f" {suggestion(lost[0], unused)}" if unused else ""
        raise SetupError(
            f"{train.path} has no column {listing(lost)}, which the pool has.{hint} To do without "
            "a column, list it in drop, or give the party its columns."
        )
    if unused:
        warnings.warn(f"{train.path}: the pool lacks {listing(unused)}: unused.", stacklevel=2)


def with_numeric_targets(parties: Sequence[Party], stated_task: object) -> list[Party]:
    """Read targets such as 12.50 as numbers and not as codes, if the task has no classes."""
    numbers = [_as_numbers(party) for party in parties]
    if not any(numbers):
        return list(parties)
    tasks = [stated_task] if stated_task else [x.task or task_of_model(x) for x in parties]
    if TASKS[common_task(tasks)].has_classes:
        return list(parties)
    return [amended(party, **changes) for party, changes in zip(parties, numbers, strict=True)]


def with_numeric_targets_at_site(party: Party) -> Party:
    """Read a site's targets as numbers, by its task or, with none, if they seldom repeat."""
    numbers = _as_numbers(party)
    if not numbers:
        return party
    task = party.task or task_of_model(party)
    labels = np.concatenate([labels for _, labels in numbers.values()])
    are_classes = TASKS[task].has_classes if task else 2 * len(pd.unique(labels)) <= len(labels)
    return party if are_classes else amended(party, **numbers)


def _as_numbers(party: Party) -> dict[str, Any]:
    """Convert, by role, the labeled sets whose labels are all numbers but were kept as text."""
    if party.disclosure.epsilon is not None:  # no label may change how another is read
        return {}
    changes = {}
    for role in ("train", "validation", "test"):
        match getattr(party, role):
            case (rows, np.ndarray() as labels) if labels.dtype == object and labels.ndim == 1:
                numbers = as_quantities(labels)
                if numbers is not labels:
                    changes[role] = (rows, numbers)
    return changes
