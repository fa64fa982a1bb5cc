"""Building a strategy from a scenario's ``[strategy]``, whose keys are its arguments."""

from dataclasses import fields
from typing import Any

import pandas as pd

from flower_cl.core.importing import import_callable, name_or_callable
from flower_cl.core.settings import check_keys
from flower_cl.data.tables.files import Roles, TableFile, read_file
from flower_cl.errors import SetupError, suggestion
from flower_cl.methods.joint_scoring.strategy import JointScoring
from flower_cl.methods.label_sharing.labeling.oracles import Person, read_labels
from flower_cl.methods.label_sharing.strategy import C2AL, LabelSharing
from flower_cl.methods.prediction_sharing.strategy import PredictionSharing
from flower_cl.methods.prediction_sharing.variants import DSFL, CollectiveLearning, FedCT, FedMD
from flower_cl.methods.private_sharing.strategy import PrivateSharing
from flower_cl.scenario.documents import Problems
from flower_cl.scenario.graphs import read_graph
from flower_cl.scenario.reader import Reader
from flower_cl.server.strategy import Collaboration

STRATEGIES: dict[str, type] = {
    "prediction-sharing": PredictionSharing,
    "private-sharing": PrivateSharing,
    "collective-learning": CollectiveLearning,
    "dsfl": DSFL,
    "fedct": FedCT,
    "fedmd": FedMD,
    "label-sharing": LabelSharing,
    "c2al": C2AL,
    "joint-scoring": JointScoring,
}
DEFAULT_STRATEGY = "prediction-sharing"
SET_ELSEWHERE = {"seed", "out", "resume", "about", "answers"}


def named_classes(table: dict[str, Any]) -> list[str]:
    """The class labels that ``[strategy]`` gives as text. Invalid values are reported later."""
    named: list[Any] = []
    for key in ("classes", "class_mix"):
        if isinstance(table.get(key), list | tuple | dict):
            named += table[key]
    return [label for label in named if isinstance(label, str)]


def strategy_class(name: Any, python_path: list[str]) -> type:
    """A built-in strategy by its name, or the user's own as ``module:Class``."""
    found = name_or_callable(name, python_path)
    if isinstance(found, type) and issubclass(found, Collaboration):
        return found
    if not isinstance(name, str) or name not in STRATEGIES:
        raise SetupError(f"strategy: there is no strategy {name!r}. {suggestion(name, STRATEGIES)}")
    return STRATEGIES[name]


def strategy_arguments(
    kind: type,
    table: dict[str, Any],
    reader: Reader,
    python_path: list[str],
    names: list[str],
    problems: Problems,
) -> dict[str, Any]:
    """The constructor's arguments, with files read and code imported. Wrong ones are noted."""
    known = [field.name for field in fields(kind) if field.name not in SET_ELSEWHERE]
    with problems.noting():
        check_keys(table, ["name", *known], "strategy")
    arguments: dict[str, Any] = {}
    for key, value in table.items():
        if key in known:
            with problems.noting("strategy"):
                arguments[key] = _argument(key, value, reader, python_path, names)
    return arguments


def _argument(
    key: str, value: Any, reader: Reader, python_path: list[str], names: list[str]
) -> Any:
    match key:
        case "graph":
            return read_graph(value, reader.folder, python_path, names)
        case "oracle":
            return _oracle(value, reader, python_path)
        case "known_labels":
            return _known_labels(value, reader)
        case "trained" | "start_from":
            return reader.path(str(value))
        case "consensus" | "metric" | "sampling":
            return name_or_callable(value, python_path)
        case "trackers":
            return _trackers(value, python_path)
    return value


def _trackers(value: Any, python_path: list[str]) -> list[Any]:
    """Import the trackers. One needs no list, so that ``--set trackers=mlflow`` needs no quotes."""
    if not isinstance(value, list | tuple):
        value = [value]
    return [name_or_callable(choice, python_path) for choice in value]


def _oracle(value: Any, reader: Reader, python_path: list[str]) -> Any:
    if isinstance(value, dict):
        check_keys(value, ["show", "encoding"], "oracle")
        if "show" in value:
            value = value | {"show": _shown(str(value["show"]), reader)}
        return Person(**value)
    if not isinstance(value, str):
        raise SetupError(f'oracle = {value!r} must be "person", a file or module:function.')
    if value == "person":
        return Person()
    if ":" in value and not reader.path(value).exists():
        return import_callable(value, python_path)
    return _labels(value, reader)


def _known_labels(value: Any, reader: Reader) -> Any:
    if isinstance(value, dict):
        return value
    if not isinstance(value, str):
        raise SetupError(
            f"known_labels = {value!r:.60} must be a file, or a table of labels by id."
        )
    return _labels(value, reader)


def _labels(file: str, reader: Reader) -> "pd.Series[Any]":
    if file == reader.data.pool and reader.roles.id is None:  # its rows are then known by position
        return _by_position(file, reader)
    return read_labels(reader.path(file), reader.roles, reader.form(file))


def _by_position(file: str, reader: Reader) -> "pd.Series[Any]":
    """The labels in the pool's own file, by their rows' positions among all of its rows."""
    labeled = reader.read(file, labeled=True)
    whole = reader.read(file, labeled=False)
    positions = None
    if isinstance(whole, TableFile) and isinstance(labeled, TableFile):
        positions = whole.cells.index.get_indexer(labeled.cells.index)
    return pd.Series(labeled.labels, positions, dtype=object)


def _shown(file: str, reader: Reader) -> pd.DataFrame:
    """The table that a person sees when labeling: cells as they were typed, without the target."""
    roles = Roles(reader.roles.target, reader.roles.id, other_targets=reader.roles.other_targets)
    read = read_file(reader.path(file), reader.form(file), roles, labeled=False)
    cells = pd.DataFrame(read.cells)
    if read.ids is None:
        return cells.reset_index(drop=True)
    return cells.set_axis(read.ids)
