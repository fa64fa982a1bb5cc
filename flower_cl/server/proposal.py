"""Describes a run for the owners of sites who approve each one.

Every party gets the proposal, so it holds only what the run's config will tell them anyway, and the
run's length. The coordinator's paths, functions, graph and labels are no fields of a config.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from flower_cl.data.identity import describe
from flower_cl.protocol.proposal import LEFT_OPEN, LONGEST_TEXT, Bound, Proposal, config_fields
from flower_cl.protocol.requests import Hello
from flower_cl.server.origin import Origin
from flower_cl.tasks import TASKS


@dataclass(frozen=True)
class Plan:
    """What a method knows of a run before it has met the parties, beside its strategy's settings.

    Attributes
    ----------
    derived : fields of its config that are not simply the setting of the same name.
    most, labels : as in ``Proposal``. With no bound on its rounds, a run has one.
    """

    derived: Mapping[str, Any] = field(default_factory=dict)
    most: Mapping[Bound, int | float] = field(default_factory=dict)
    labels: int | None = None


def propose(
    hello: Hello, settings: Mapping[str, Any], plan: Plan, origin: Origin | None
) -> Proposal:
    """The proposal for a run with a strategy's ``settings``. It stays the same on a resume."""
    known = {**settings, **plan.derived}
    if origin is not None:
        known |= {"rounds_before": origin.rounds, "drawn_before": origin.drawn}
    in_hello = {"task", "exchange", "match"}
    fixed = config_fields(hello.method).keys() - {*LEFT_OPEN, *in_hello, *plan.most, "parties"}
    told = {name: _as_sent(known[name]) for name in sorted(fixed & known.keys())}
    told["start_from"] = None if origin is None else origin.run
    built_in = TASKS[hello.task].metrics
    if (metric := known["metric"] or built_in[0]) in built_in:
        told["metric"] = metric
    return Proposal(
        parties=sorted(settings["parties"]),
        settings={name: value for name, value in told.items() if _is_plain(value)},
        most=describe(plan.most),
        labels=plan.labels,
    )


def _as_sent(value: Any) -> Any:
    """A setting as a config has it. No message names a function of the user's."""
    return "own" if callable(value) else describe(value)


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= LONGEST_TEXT
    return value is None or isinstance(value, int | float)
