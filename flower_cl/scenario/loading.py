"""Loading a scenario: its strategy and, unless it is a coordinator's, its parties."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any

from flower_cl.base.limits import MAX_PARTIES
from flower_cl.errors import SetupError
from flower_cl.party import Party
from flower_cl.scenario.datasets import Dealt, deal_dataset
from flower_cl.scenario.documents import Problems, override, read_toml, validate
from flower_cl.scenario.members import choices, rows_from_files
from flower_cl.scenario.reader import Reader
from flower_cl.scenario.sections import PartySection, ScenarioFile
from flower_cl.scenario.strategies import SET_ELSEWHERE, strategy_arguments, strategy_class
from flower_cl.serverapp.strategies.collaboration import Collaboration, record_scenario
from flower_cl.serverapp.strategies.label_sharing import LabelSharing

SPLIT_KEYS = {
    *("params", "folder", "split", "alpha", "train_rows", "validation_rows"),
    *("common_validation", "pooled", "test_rows", "official_test", "pool_rows"),
}


@dataclass(frozen=True)
class Scenario:
    """``simulate(scenario.strategy, scenario.parties)`` runs it.

    Attributes
    ----------
    strategy : with its parties' names and its seed.
    parties : each with its own rows. A coordinator's scenario has none.
    """

    strategy: Any
    parties: list[Party]


def load_scenario(
    path: str | PathLike[str], *, seed: int | None = None, changes: Mapping[str, Any] | None = None
) -> Scenario:
    """Read a scenario and its data. One ``SetupError`` lists every problem, a line for each.

    ``changes`` sets keys as ``--set`` does: ``{"strategy.rounds": 3, "party.north.threads": 2}``.
    """
    problems = Problems()
    scenario = read_scenario(Path(path), seed, changes or {}, problems)
    problems.raise_if_any()
    return scenario


def read_scenario(
    path: Path, seed: int | None, changes: Mapping[str, Any], problems: Problems
) -> Scenario:
    """As much of a scenario as is sound. The rest is noted in ``problems``."""
    document = read_toml(path)
    override(document, {**changes, **({} if seed is None else {"seed": seed})})
    file = validate(ScenarioFile, document, problems)
    reader = Reader(path.parent.absolute(), file.data)
    python_path = [str(reader.path(entry).resolve()) for entry in file.python_path]
    sections = _one_by_one(file.party)
    names = [section.name for section in sections] or file.strategy.get("parties", [])
    kind: type = strategy_class("prediction-sharing", python_path)
    arguments: dict[str, Any] = {}
    with problems.noting():
        kind = strategy_class(file.strategy.get("name", "prediction-sharing"), python_path)
        arguments = strategy_arguments(kind, file.strategy, reader, python_path, names, problems)
    parties: list[Party] = []
    if file.data.model_fields_set or any(x.model_fields_set - {"name", "count"} for x in sections):
        if not sections:
            problems.add("The scenario has no [[party]].")
        by_id = issubclass(kind, LabelSharing)
        dealt = _deal(file, reader, sections, python_path, problems, by_id=by_id)
        parties = _parties(sections, reader, dealt, python_path, problems, by_id=by_id)
        if by_id and dealt:
            arguments.setdefault("oracle", dealt.labels_by_id())
    strategy = None
    with problems.noting():
        if issubclass(kind, Collaboration):
            arguments = {"parties": names, **arguments, "seed": file.seed}
            if not arguments["parties"]:
                raise SetupError(
                    "The scenario has no [[party]], and its strategy names no parties."
                )
        if (
            issubclass(kind, LabelSharing)
            and "oracle" not in arguments.keys() | file.strategy.keys()
        ):
            problems.add(
                'strategy: oracle is missing: "person", a file of labels, or module:function.'
            )
        if not issubclass(kind, Collaboration) and "trained" not in arguments:
            raise SetupError("strategy: trained is missing: the folder of the finished run.")
        strategy = kind(**arguments)
        if isinstance(strategy, Collaboration):
            record_scenario(strategy, _resolved(file, strategy))
    return Scenario(strategy, parties)


def _one_by_one(sections: list[PartySection]) -> list[PartySection]:
    if (total := sum(section.count or 1 for section in sections)) > MAX_PARTIES:
        raise SetupError(f"There are {total:,} parties, past the limit of {MAX_PARTIES:,}.")
    return [
        section.model_copy(update={"name": f"{section.name}-{number}"})
        if section.count
        else section
        for section in sections
        for number in range(1, (section.count or 1) + 1)
    ]


def _deal(
    file: ScenarioFile,
    reader: Reader,
    sections: list[PartySection],
    python_path: list[str],
    problems: Problems,
    *,
    by_id: bool,
) -> Dealt | None:
    data = file.data
    if data.dataset is None:
        for key in sorted(SPLIT_KEYS & data.model_fields_set):
            problems.add(f"data: {key} says how to split a dataset, and there is none.")
        return None
    if "alpha" in data.model_fields_set and data.split != "dirichlet":
        problems.add('data: alpha needs split = "dirichlet".')
    for owner in (data, *sections):
        roles = (
            ("pool", "validation", "batch")
            if owner is data
            else ("pool", "train", "validation", "test")
        )
        for role in (role for role in roles if getattr(owner, role)):
            problems.add(f"{role} can't be a file here: it is dealt from the dataset.")
    takers = [x.name for x in sections if not by_id or (x.model and not x.model_file)]
    regression = file.strategy.get("task") == "regression"
    with problems.noting():
        return deal_dataset(reader, takers, file.seed, python_path, regression=regression)
    return None


def _parties(
    sections: list[PartySection],
    reader: Reader,
    dealt: Dealt | None,
    python_path: list[str],
    problems: Problems,
    *,
    by_id: bool,
) -> list[Party]:
    parties = []
    for section in sections:
        own = Problems()
        arguments = choices(section, reader, python_path, own)
        if dealt:
            arguments |= {
                "pool": dealt.pool.rows,
                "test": dealt.test,
                **dealt.own.get(section.name, {}),
            }
        elif reader.data.dataset is None:
            arguments |= rows_from_files(section, reader, own, by_id=by_id)
        with own.noting():
            party = Party(section.name, **arguments)
        if not own.lines and party.pool is not None:
            parties.append(party)
        problems.lines |= own.lines
    with problems.noting():
        reader.check_drop()
    return parties


def _resolved(file: ScenarioFile, strategy: Any) -> dict[str, Any]:
    unused = set() if file.data.dataset else SPLIT_KEYS
    document = file.model_dump(exclude_none=True, exclude={"data": unused})
    chosen = {f.name: getattr(strategy, f.name) for f in fields(strategy)}
    plain = {
        k: x
        for k, x in chosen.items()
        if k not in SET_ELSEWHERE and isinstance(x, str | int | float)
    }
    return document | {"strategy": {"name": "prediction-sharing", **plain, **file.strategy}}
