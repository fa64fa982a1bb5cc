"""Carrying on with a run that an earlier release began.

A stopped run keeps the settings that it began with. So a new setting needs a line in ``ADDED``,
and a changed default needs nothing: the run has its own value on record.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from flower_cl.base.stated import Stated, amended, default_of, is_stated

ADDED: dict[str, dict[str, Any]] = {
    "Collaboration": {"exchange": "open"},
    "TorchLearner": {"inputs": None},
    "PredictionSharing": {
        "calibrate": False,
        "match": "rows",
        "merge_steps": False,
        "smooth": False,
        "allow_for_skew": False,
    },
    "LabelSharing": {"calibrate": False, "match": "id"},
    "Party": {"consensus": None, "sampling": None, "trained": False, "fit_params": None},
}
"""By class, the settings that format 1 lacks, each with the value that behaves as it did."""

IMPLIED_IN_FORMAT_1: dict[str, dict[str, Any]] = {
    "CollectiveLearning": {"epochs": 3.0, "metric": "accuracy", "robust_by_majority": True},
    "PredictionSharing": {"rounds": 12, "metric": "accuracy", "robust_by_majority": True},
    "LabelSharing": {"metric": "auc"},
}
"""By class, what None or a rule's name stood for. Later formats keep this in run.json."""

S = TypeVar("S", bound=Stated)


def added_to(instance: object) -> dict[str, Any]:
    """The settings that an object has gained since format 1, with their values until then."""
    added: dict[str, Any] = {}
    for kind in reversed(type(instance).__mro__):
        added |= ADDED.get(kind.__name__, {})
    return added


def implied_in_format_1(strategy: object) -> dict[str, Any]:
    """What the strategy's settings of None stood for in format 1."""
    for kind in type(strategy).__mro__:
        if kind.__name__ in IMPLIED_IN_FORMAT_1:
            return IMPLIED_IN_FORMAT_1[kind.__name__]
    return {}


def lacking(stored: Mapping[str, Any], instance: Stated, names: Iterable[str]) -> dict[str, Any]:
    """The values under which a run began, for those of ``names`` that it has no record of."""
    added = added_to(instance)
    settings = instance.__dataclass_fields__
    return {
        name: added.get(name, default_of(instance, name))
        for name in names
        if name in settings and name not in stored
    }


def carried_on(instance: S, began: Mapping[str, Any]) -> S:
    """The instance, with the values in ``began`` for the settings that its user left unstated."""
    began = added_to(instance) | dict(began)
    changes = {}
    for name in began.keys() & instance.__dataclass_fields__.keys():
        now = getattr(instance, name)
        value = began[name]
        if isinstance(now, Stated) and isinstance(value, dict):
            part = carried_on(now, value)
            if part is not now:
                changes[name] = part
        elif not is_stated(instance, name) and _is_whole(value) and value != now:
            changes[name] = value
    return amended(instance, **changes) if changes else instance


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    """Where two descriptions differ, in words.

    >>> list(differences({"a": {"b": 1, "c": 2}}, {"a": {"b": 5, "c": 2}}))
    ['a.b was 1 and is now 5']
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} was {old!r:.80} and is now {new!r:.80}"


def _is_whole(recorded: Any) -> bool:
    """Whether a record is the value itself. Of a function, a graph or rows it is only a sign."""
    if isinstance(recorded, str):
        return recorded.replace("-", "").isalnum()
    return recorded is None or isinstance(recorded, int | float)
