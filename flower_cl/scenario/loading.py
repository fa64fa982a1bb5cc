"""Loading a scenario: its strategy and, unless it is a coordinator's, its parties."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any

from flower_cl.core.limits import MAX_PARTIES
from flower_cl.data.holdings import SYNTHETIC, SYNTHETIC_ROWS
from flower_cl.data.records import names_of
from flower_cl.errors import SetupError
from flower_cl.methods.label_sharing.strategy import LabelSharing
from flower_cl.methods.prediction_sharing.strategy import PredictionSharing, expect_synthetic_pool
from flower_cl.party import Party
from flower_cl.scenario.datasets import Split, split_dataset
from flower_cl.scenario.documents import Problems, override, read_toml, validate
from flower_cl.scenario.own_files import is_synthetic_for, rows_from_files, with_numeric_targets
from flower_cl.scenario.parties import party_arguments
from flower_cl.scenario.reader import Reader
from flower_cl.scenario.sections import FileSection, PartySection, ScenarioFile, SyntheticSection
from flower_cl.scenario.strategies import (
    DEFAULT_STRATEGY,
    SET_ELSEWHERE,
    named_classes,
    strategy_arguments,
    strategy_class,
)
from flower_cl.server.strategy import Collaboration, record_scenario

SPLIT_KEYS = {
    *("params", "folder", "split", "alpha", "train_rows", "validation_rows"),
    *("common_validation", "pooled", "test_rows", "official_test", "pool_rows"),
    *("partitioner", "partitioner_params"),
}


@dataclass(frozen=True)
class Scenario:
    """A strategy with its parties, as ``load_scenario`` gives and ``compare`` takes.

    ``simulate(scenario.strategy, scenario.parties)`` runs it.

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
    """Read as much of a scenario as is valid, and note what isn't in ``problems``."""
    document = read_toml(path)
    override(document, changes)
    if seed is not None:
        document["seed"] = seed
    file = validate(ScenarioFile, document, problems)
    return _Loader(file, path.parent.absolute(), problems).scenario()


class _Loader:
    """Builds the strategy and the parties from one scenario's sections."""

    def __init__(self, file: ScenarioFile, folder: Path, problems: Problems) -> None:
        self.file = file
        self.problems = problems
        classes = named_classes(file.strategy)
        self.reader = Reader(folder, file.data, classes, file.python_path, file.party)
        self.python_path = self.reader.python_path
        self.sections = _one_by_one(file.party)
        self.names = [section.name for section in self.sections]
        if not self.names:
            self.names = file.strategy.get("parties", [])

    def scenario(self) -> Scenario:
        kind, arguments = self._strategy_section()
        parties: list[Party] = []
        if self._holds_data():
            if not self.sections:
                self.problems.add("The scenario has no [[party]].")
            by_id = issubclass(kind, LabelSharing)
            split = self._split(by_id=by_id)
            parties = with_numeric_targets(
                self._parties(split, by_id=by_id), self.file.strategy.get("task")
            )
            if by_id and split is not None:
                if names_of(split.pool.labels):
                    _check_takes_any_task(kind)
                arguments.setdefault("oracle", split.labels_by_id())
        strategy = None
        with self.problems.noting():
            strategy = self._strategy(kind, arguments)
        return Scenario(strategy, parties)

    def _strategy_section(self) -> tuple[type, dict[str, Any]]:
        """The strategy's class and arguments. A wrong name is noted, and the default is used."""
        table = self.file.strategy
        kind = strategy_class(DEFAULT_STRATEGY, self.python_path)
        arguments: dict[str, Any] = {}
        with self.problems.noting():
            kind = strategy_class(table.get("name", DEFAULT_STRATEGY), self.python_path)
            if not all(isinstance(target, str) for target in self.reader.targets):
                _check_takes_any_task(kind)
            arguments = strategy_arguments(
                kind, table, self.reader, self.python_path, self.names, self.problems
            )
        return kind, arguments

    def _strategy(self, kind: type, arguments: dict[str, Any]) -> Any:
        if not issubclass(kind, Collaboration):
            if "trained" not in arguments:
                raise SetupError("strategy: trained is missing: the folder of the finished run.")
            return kind(**arguments)
        arguments = {"parties": self.names, **arguments, "seed": self.file.seed}
        if not arguments["parties"]:
            raise SetupError("The scenario has no [[party]], and its strategy names no parties.")
        has_oracle = "oracle" in arguments or "oracle" in self.file.strategy
        has_labels = bool({"start_from", "known_labels"} & self.file.strategy.keys())
        if issubclass(kind, LabelSharing) and not (has_oracle or has_labels):
            self.problems.add(
                'strategy: oracle is missing: "person", a file of labels, or module:function.'
            )
        strategy = kind(**arguments)
        if isinstance(strategy, PredictionSharing) and self._states_synthetic_pool:
            expect_synthetic_pool(strategy)
        record_scenario(strategy, _resolved(self.file, strategy))
        return strategy

    @property
    def _states_synthetic_pool(self) -> bool:
        return isinstance(self.file.data.pool, SyntheticSection)

    def _holds_data(self) -> bool:
        """Whether the scenario describes any data. A coordinator's gives only parties' names."""
        described = [section.model_fields_set - {"name", "count"} for section in self.sections]
        keys = self.file.data.model_fields_set
        if self._states_synthetic_pool:
            keys = keys - {"pool"}
        return bool(keys) or any(described)

    def _split(self, *, by_id: bool) -> Split | None:
        data = self.file.data
        if data.dataset is None:
            for key in sorted(SPLIT_KEYS & data.model_fields_set):
                self.problems.add(f"data: {key} says how to split a dataset, and there is none.")
            return None
        if data.partitioner is not None:
            for key in sorted({"split", "alpha"} & data.model_fields_set):
                self.problems.add(
                    f"data: {key} can't go with a partitioner, whose settings are in "
                    "partitioner_params."
                )
        elif data.partitioner_params is not None:
            self.problems.add("data: partitioner_params needs a partitioner.")
        elif "alpha" in data.model_fields_set and data.split != "dirichlet":
            self.problems.add('data: alpha needs split = "dirichlet".')
        if self._states_synthetic_pool and data.pool_rows is not None:
            text = f"pool_rows is not used: a synthetic pool has {SYNTHETIC_ROWS:,} rows."
            warnings.warn(text, stacklevel=2)
        self._refuse_files(data, ("pool", "validation", "batch"))
        for section in self.sections:
            self._refuse_files(section, ("pool", "train", "validation", "test", "unlabeled"))
        labeled_parties = self.sections
        if by_id:  # only a base model that is yet to be fitted needs labeled rows
            labeled_parties = [
                section for section in labeled_parties if section.model and not section.model_file
            ]
        with self.problems.noting():
            return split_dataset(
                self.reader, labeled_parties, self.file.seed, self.file.strategy.get("task")
            )
        return None

    def _refuse_files(self, section: object, roles: tuple[str, ...]) -> None:
        for role in roles:
            if isinstance(getattr(section, role), str | FileSection):
                self.problems.add(f"{role} can't be a file here: it is split from the dataset.")

    def _parties(self, split: Split | None, *, by_id: bool) -> list[Party]:
        parties = []
        for section in self.sections:
            own = Problems()
            arguments = party_arguments(section, self.reader, self.python_path, own)
            if split is not None:
                arguments = {"serves": "pool"} | arguments | split.arguments(section.name)
                if section.group or self.file.data.group:
                    own.add("group needs a party's own train file: a dataset is split row by row.")
                if is_synthetic_for(section, self.file.data):
                    arguments["pool"] = SYNTHETIC
            elif self.file.data.dataset is None:
                pool_by_id = self.file.strategy.get("match", "rows") != "rows"
                arguments |= rows_from_files(
                    section, self.reader, own, by_id=by_id, pool_by_id=pool_by_id
                )
            with own.noting():
                party = Party(section.name, **arguments)
            if not own.lines and party.pool is not None:
                parties.append(party)
            self.problems.lines |= own.lines
        with self.problems.noting():
            self.reader.check_names()
        return parties


def _check_takes_any_task(kind: type) -> None:
    """Refuse a method for classes before it reads labels that have several values a row."""
    if issubclass(kind, Collaboration) and not issubclass(kind, PredictionSharing):
        raise SetupError(
            f"strategy: {kind.__name__} is for classification only, with one target column. For "
            'several labels or numbers, or for survival, use name = "prediction-sharing".'
        )


def _one_by_one(sections: list[PartySection]) -> list[PartySection]:
    """Expand each section that has a ``count`` into that many, with numbered names."""
    total = sum(section.count or 1 for section in sections)
    if total > MAX_PARTIES:
        raise SetupError(f"There are {total:,} parties, past the limit of {MAX_PARTIES:,}.")
    single = []
    for section in sections:
        if section.count is None:
            single.append(section)
            continue
        for number in range(1, section.count + 1):
            single.append(section.model_copy(update={"name": f"{section.name}-{number}"}))
    return single


def _resolved(file: ScenarioFile, strategy: Any) -> dict[str, Any]:
    """The scenario with its defaults filled in, as the run's folder keeps it."""
    unused = set() if file.data.dataset else SPLIT_KEYS
    if file.data.partitioner:
        unused = {"split", "alpha"}
    document = file.model_dump(exclude_none=True, exclude={"data": unused})
    settings: dict[str, Any] = {"name": DEFAULT_STRATEGY}
    for field in fields(strategy):
        value = getattr(strategy, field.name)
        if field.name not in SET_ELSEWHERE and isinstance(value, str | int | float):
            settings[field.name] = value
    settings.pop("deadline", None)  # listing the default would state it, and isolate the parties
    return document | {"strategy": settings | file.strategy}
