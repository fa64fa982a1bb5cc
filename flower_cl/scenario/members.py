"""From a party's section to a ``Party``."""

from dataclasses import fields
from typing import Any

from flower_cl.base.importing import import_callable
from flower_cl.base.settings import check_keys
from flower_cl.data.tables.cells import check_file
from flower_cl.data.tables.files import DataFile
from flower_cl.errors import SetupError
from flower_cl.learners.blueprint import Blueprint
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.scenario.documents import Problems
from flower_cl.scenario.reader import Reader, compare_columns, narrow, present
from flower_cl.scenario.sections import MemberSection
from flower_cl.storage.files import content_hash

LABELED = ("train", "validation", "test")
AS_GIVEN = ("columns", "ensemble_from", "score_every", "review_every", "prepare", "threads")


def choices(
    section: MemberSection, reader: Reader, python_path: list[str], problems: Problems
) -> dict[str, Any]:
    """``Party``'s arguments, other than its name and its rows."""
    chosen = {key: getattr(section, key) for key in AS_GIVEN if key in section.model_fields_set}
    owner = f"Party {section.name!r}"
    with problems.noting(owner):
        if section.model or section.model_file:
            torch, saved = section.torch.model_dump(exclude_none=True), {}
            if section.model_file:
                check_file(path := reader.path(section.model_file))
                saved = {"file": str(path), "file_hash": content_hash(path.read_bytes())[:12]}
            chosen["model"] = Blueprint(section.model, section.params, python_path, torch, **saved)
            chosen["model"].factory()
    with problems.noting(owner):
        if section.ensemble:
            chosen["ensemble"] = Blueprint(section.ensemble, section.ensemble_params, python_path)
            chosen["ensemble"].factory()
    with problems.noting(owner):
        if section.metric:
            chosen["metric"] = name_or_callable(section.metric, python_path)
    with problems.noting(owner):
        check_keys(section.disclosure, (field.name for field in fields(Disclosure)), "disclosure")
        chosen["disclosure"] = Disclosure(**section.disclosure)
    return chosen


def name_or_callable(value: Any, python_path: list[str]) -> Any:
    return import_callable(value, python_path) if isinstance(value, str) and ":" in value else value


def rows_from_files(
    section: MemberSection, reader: Reader, problems: Problems, *, by_id: bool | None
) -> dict[str, Any]:
    """A party's pool, labeled sets and batch. ``by_id`` is None at a site, which may do either."""
    data, files, rows = reader.data, dict[str, DataFile](), dict[str, Any]()
    for role in ("pool", *LABELED, "batch"):
        with problems.noting():
            if file := getattr(section, role) or getattr(data, role, None):
                files[role] = reader.read(file, labeled=role in LABELED)
            elif role == "pool":
                raise SetupError(
                    'There is no pool. Under [data], set pool = "..." or dataset = "...".'
                )
    if (pool := files.pop("pool", None)) is None:
        return rows
    with problems.noting():
        if len(pool.cells) == 0:
            raise SetupError(f"{pool.path}: the pool is empty.")
        for role, own in (("pool", pool), ("test", files.get("test"))):
            if by_id and getattr(section, role) and own and own.lacks_ids:
                raise SetupError(f'{own.path}: a party\'s own file needs ids. Set id = "...".')
    schema = reader.schema(pool, files.values())
    with problems.noting():
        rows["pool"] = reader.rows(pool, schema)
    with problems.noting(f"Party {section.name!r}"):
        schema = narrow(schema, section.columns, pool.path)
    for role, file in files.items():
        with problems.noting():
            # A base model's old rows may have only some of today's columns.
            wanted = present(schema, file) if role == "train" and by_id is not False else schema
            if role == "train" and section.columns is None:
                compare_columns(file, pool, wanted)
            rows[role] = (
                reader.labeled(file, wanted) if role in LABELED else reader.rows(file, wanted)
            )
    return rows
