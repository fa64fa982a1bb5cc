"""The loop over rounds, which calls a strategy's hooks as Flower's own loop does."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp.strategy import Result, Strategy

from flower_cl.errors import SetupError
from flower_cl.serverapp.run.state import Run
from flower_cl.serverapp.tracking.tracker import Tracker

R = TypeVar("R")

_current = ContextVar[object]("flower_cl_run", default=None)


@contextmanager
def running(run: object) -> Iterator[None]:
    """Let the hooks find their run. Flower passes them none, and a strategy keeps no state."""
    token = _current.set(run)
    try:
        yield
    finally:
        _current.reset(token)


def current(kind: Callable[..., R]) -> R:
    """The run that has called a hook. ``kind`` is its class, which may be abstract."""
    run = _current.get()
    if not isinstance(run, cast(type, kind)):
        raise SetupError("A strategy's hooks work only during its start().")
    return cast(R, run)


def planned_rounds() -> int | None:
    """The length of the run that is going on, if one is."""
    run = _current.get()
    return run.rounds if isinstance(run, Run) else None


@dataclass(frozen=True)
class Extras:
    """What the caller of ``start`` gave for the hooks."""

    arrays: ArrayRecord
    train_config: ConfigRecord | None = None
    evaluate_config: ConfigRecord | None = None


def play(strategy: Strategy, run: Run[Any], extras: Extras, tracker: Tracker) -> dict[str, Any]:
    """Play the rounds that are left, from round 0 in a new run. Returns summary.json."""
    with running(run):
        strategy.summary()
        while run.history.round < 0 or run.goes_on_after(run.history.round):
            _play_round(strategy, run, run.history.round + 1, extras)
            tracker.add([{**row, "rounds": run.rounds} for row in run.journal.latest_rows])
        return run.finish(type(strategy).__name__)


def as_result(summary: dict[str, Any], arrays: ArrayRecord) -> Result:
    """A finished run, as Flower's strategies return theirs."""

    def by_round(kind: str) -> dict[int, MetricRecord]:
        kept = summary["metrics"].get(kind, {})
        return {int(number): MetricRecord(metrics) for number, metrics in kept.items()}

    return Result(arrays, by_round("train"), by_round("evaluate"), by_round("server"))


def _play_round(strategy: Strategy, run: Run[Any], number: int, extras: Extras) -> None:
    def exchange(configure: Callable[..., Iterable[Message]], config: ConfigRecord | None) -> Any:
        grid = run.exchanges.nodes.grid
        messages = list(configure(number, extras.arrays, config or ConfigRecord(), grid))
        if config:
            for message in messages:
                message.content["config"] = ConfigRecord(dict(config))
        return run.exchanges.deliver(messages)

    replies = exchange(strategy.configure_train, extras.train_config)
    _, trained = strategy.aggregate_train(number, replies)
    replies = exchange(strategy.configure_evaluate, extras.evaluate_config)
    evaluated = strategy.aggregate_evaluate(number, replies)

    if number > 0:  # as in Flower, the clients' metrics start at round 1
        run.keep("train", number, trained)
        run.keep("evaluate", number, evaluated)
    run.close_round(number)
