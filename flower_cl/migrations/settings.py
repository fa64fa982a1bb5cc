"""Reading the settings that an earlier format stored as today's.

A stopped run keeps the settings that it has on record, and takes today's for all others. Labels
that release 0.2.0 read in another way are migrated in ``flower_cl.client.former_reading``.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from flower_cl.core.settings import Stated, amended, default_of, is_stated

ADDED: dict[str, dict[str, Any]] = {
    "TorchLearner": {"inputs": None},
    "Party": {"trained": False} | dict.fromkeys(("consensus", "sampling", "fit_params", "embed")),
}
"""By class, the settings that a party's identity lacks in format 1, with their values then."""

FORMAT_1_DEFAULTS: dict[str, dict[str, Any]] = {
    "LabelSharing": {"sampling": "least-confidence", "explore": 0.5},
}
"""By strategy, the defaults that have changed since."""

REMOVED = ("allow_for_skew", "robust_by_majority")
"""Settings that format 2 holds, for a strategy or its aggregator, and that no longer exist."""

S = TypeVar("S", bound=Stated)


def added_to(instance: object) -> dict[str, Any]:
    """The settings that an object has gained since format 1, with their values until then."""
    added: dict[str, Any] = {}
    for kind in reversed(type(instance).__mro__):
        added |= ADDED.get(kind.__name__, {})
    return added


def without_removed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings, less those that no longer exist."""
    return {name: value for name, value in stored.items() if name not in REMOVED}


def settings_today(
    stored: Mapping[str, Any], strategy: Stated, now: Mapping[str, Any]
) -> dict[str, Any]:
    """The ``stored`` settings of a run, as it goes on with them. ``now`` are the strategy's.

    A record doesn't say which settings the user chose. So a value that was the default then gives
    way to today's default, unless the user states it now.
    """
    began = without_removed(stored)
    former = {}
    if "exchange" not in stored:  # only format 1 lacks it
        former = FORMAT_1_DEFAULTS.get(stored["strategy"], {})
        began["exchange"] = "open"
        if "match" in now:
            began["match"] = default_of(strategy, "match")
    for name, default in former.items():
        if name in now and began[name] == default and not is_stated(strategy, name):
            del began[name]
    if (began["exchange"], now["exchange"]) == ("open", "sealed"):
        del began["exchange"]
    return {name: now[name] for name in now.keys() - {"num_rounds"}} | began


def carried_on(instance: S, began: Mapping[str, Any]) -> S:
    """Copy the instance, taking from ``began`` each setting that its user left unstated."""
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
        old = _with_model_tag(old, new)
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} was {old!r:.80} and is now {new!r:.80}"


def _with_model_tag(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Replace an old description of a ``Model`` by the new one, if their classes and seed agree.

    Formats 1 to 3 described a ``Model`` by how it printed.
    """
    printed, model = old.get("Model"), new.get("trained-model")
    if not (isinstance(printed, dict) and isinstance(model, dict)):
        return old
    task = f"Task(classes={tuple(model['classes'])!r}, seed={model['seed']})"
    return new if printed.get("task") == task else old


def _is_whole(recorded: Any) -> bool:
    """Whether a stored setting is the value itself, and not a description of one.

    A function, a graph or rows are only described.
    """
    if isinstance(recorded, str):
        return recorded.replace("-", "").isalnum()
    return recorded is None or isinstance(recorded, int | float)
