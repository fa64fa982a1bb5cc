"""Turning a party's section into the arguments of ``Party``: its models and its settings."""

from dataclasses import fields
from typing import Any

from flower_cl.core.importing import import_callable, name_or_callable
from flower_cl.core.limits import Limits
from flower_cl.core.settings import check_keys
from flower_cl.learners.blueprint import Blueprint
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.scenario.documents import Problems
from flower_cl.scenario.reader import Reader
from flower_cl.scenario.sections import MemberSection
from flower_cl.storage.files import check_file, content_hash

AS_GIVEN = (
    *("columns", "ensemble_from", "score_every", "review_every"),
    *("prepare", "threads", "task", "trained", "serves"),
)


def party_arguments(
    section: MemberSection, reader: Reader, python_path: list[str], problems: Problems
) -> dict[str, Any]:
    """The arguments of ``Party``, other than its name and its rows. Wrong ones are noted."""
    chosen = {key: getattr(section, key) for key in AS_GIVEN if key in section.model_fields_set}
    owner = f"Party {section.name!r}"
    with problems.noting(owner):
        if section.model or section.model_file:
            chosen["model"] = _model(section, reader, python_path)
            chosen["model"].factory()  # imports it, so that a wrong name shows now
    with problems.noting(owner):
        if section.fit_params:
            chosen["fit_params"] = _fit_params(section.fit_params, python_path)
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
    with problems.noting(owner):
        check_keys(section.limits, (field.name for field in fields(Limits)), "limits")
        if "limits" in section.model_fields_set:
            chosen["limits"] = Limits(**section.limits)
    for key in ("consensus", "sampling", "embed"):
        with problems.noting(owner):
            if getattr(section, key):
                chosen[key] = import_callable(getattr(section, key), python_path)
    return chosen


def _fit_params(stated: dict[str, Any] | str, python_path: list[str]) -> Any:
    """The stated table, or the result of a function for what TOML can't hold, like a callback."""
    if isinstance(stated, str):
        return import_callable(stated, python_path)()
    return stated


def _model(section: MemberSection, reader: Reader, python_path: list[str]) -> Blueprint:
    torch = section.torch.model_dump(exclude_none=True)
    saved = {}
    if section.model_file:
        path = reader.path(section.model_file)
        check_file(path)
        saved = {"file": str(path), "file_hash": content_hash(path.read_bytes())[:12]}
    return Blueprint(section.model, section.params, python_path, torch, **saved)
