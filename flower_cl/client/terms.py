"""Reads a proposal into the terms that a site's owner sees, and compares requests with them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError

from flower_cl.client.approval import Terms
from flower_cl.core.settings import Delta, Epsilon
from flower_cl.errors import listing
from flower_cl.methods import METHODS
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.proposal import LEFT_OPEN, Proposal, Value, config_fields
from flower_cl.protocol.requests import Config, Hello, Request, RunConfig
from flower_cl.tasks import DEFAULT_TASK, TASKS

PREDICTIONS = ("labels", "rounded", "coarse", "full")
"""A disclosure's kinds of predictions, from the least exact."""


def terms_of(hello: Hello, proposal: Proposal, run: str, named_task: str | None) -> Terms:
    """What the ``hello`` of a run asks for, with defaults filled in.

    A setting that the method's config lacks is dropped, since the site couldn't hold the run to it.
    A ``named_task`` is the site's own, which it would answer with in place of the one asked for.
    """
    method = METHODS[hello.method]
    fields = config_fields(hello.method)
    most = {str(name): bound for name, bound in proposal.most.items()}
    if not ("epochs" in most and most.get("block")):
        most.setdefault("rounds", 1)
    defaults = {
        name: field.default
        for name, field in fields.items()
        if isinstance(field.default, bool | int | float | str) or field.default is None
    }
    settings: dict[str, Value] = {"start_from": None}
    settings |= {name: x for name, x in defaults.items() if name not in {*LEFT_OPEN, *most}}
    settings |= {name: x for name, x in proposal.settings.items() if name in {*fields, *settings}}
    task = (named_task or hello.task) if "task" in fields else DEFAULT_TASK
    if task != hello.task and settings.get("metric") == TASKS[hello.task].metrics[0]:
        del settings["metric"]  # which may be only the default of the task that was asked for
    settings |= {"task": task, "exchange": hello.exchange, "match": hello.match}
    if hello.start_from is not None:
        settings["start_from"] = hello.start_from
    if not method.has_checkpoints:  # it uses that run's models, for one exchange
        settings["start_from"] = run
        most = {"rounds": 0}
    if method.private:
        try:
            stated = settings.get("epsilon"), settings.get("delta")
            TypeAdapter(tuple[Epsilon, Delta]).validate_python(stated, strict=True)
        except ValidationError:
            raise Malformed("a proposal with no valid epsilon and delta") from None
    return Terms(
        method=hello.method,
        parties=sorted(set(proposal.parties)),
        settings=dict(sorted(settings.items())),
        most=most,
        labels=proposal.labels if method.sends_ids else None,
    )


def bounds(terms: Terms, config: Config | None) -> dict[str, int | float]:
    """The terms' upper bounds. A length in epochs becomes one in steps, by the run's ``config``."""
    most = dict(terms.most)
    fields = dict(config or ())
    if "epochs" in most and "steps" in fields:
        most.setdefault("steps", math.ceil(most["epochs"] * fields["rows"] / fields["batch_size"]))
        if most.get("block"):
            most.setdefault("rounds", math.ceil(fields["steps"] / most["block"]))
    return most


def departures(config: Config, terms: Terms) -> Iterator[str]:
    """Each way in which a config differs from the terms, in words.

    A field must have its approved value, keep within its bound, or be ``LEFT_OPEN``.
    """
    if isinstance(config, RunConfig) and config.method != terms.method:
        yield f"the method {config.method}, not {terms.method}"
        return
    if others := sorted(set(config.parties).difference(terms.parties)):
        yield f"the parties {listing(others)}"
    if config.is_summed and (absent := sorted(set(terms.parties).difference(config.parties))):
        yield f"a sum without {listing(absent)}"
    settings = terms.settings | {"method": terms.method}
    most = bounds(terms, config)
    for name, value in _chosen(config):
        if name in settings and value != settings[name]:
            yield f"{name} = {value!r:.60}, not {settings[name]!r}"
        elif name in most and value > most[name]:
            yield f"{name} = {value!r:.60}, past {most[name]}"
        elif name not in {*settings, *most, *LEFT_OPEN, "parties"} and value is not None:
            yield f"{name} = {value!r:.60}, which the proposal left out"


def steps_in(request: Request) -> int:
    """The training steps that a request brings predictions or pseudo-labels for."""
    fields = dict(request)
    spans = [*fields.get("spans", ()), *(part.span for part in fields.get("incoming", ()))]
    return sum(max(last - first, 0) for first, last in spans)


def loosened(now: Mapping[str, Any], then: Mapping[str, Any]) -> list[str]:
    """The keys by which a disclosure may let out more than it did. If in doubt, a change counts.

    >>> loosened({"scores": True, "max_rows": 10}, {"scores": False, "max_rows": None})
    ['scores']
    """
    return [key for key in now if key not in then or not _is_within(key, now[key], then[key])]


def _is_within(key: str, now: Any, then: Any) -> bool:
    if now == then or key == "exchanges":  # a run has the one exchange that was approved
        return True
    if key == "predictions":
        return PREDICTIONS.index(now) < PREDICTIONS.index(then)
    if key == "max_rows" and then is None:  # the other caps have a default
        return True
    return isinstance(now, int | float) and isinstance(then, int | float) and now < then


def _chosen(model: BaseModel) -> Iterator[tuple[str, Any]]:
    """A config's fields at any depth, but for those that can have only one value."""
    for name, value in model:
        annotation = type(model).model_fields[name].annotation
        if isinstance(value, BaseModel) and name not in LEFT_OPEN:
            yield from _chosen(value)
        elif get_args(annotation) != (value,):
            yield name, value
