"""Building a run's trackers from the setting ``trackers``. A tracker's failure never ends a run."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

from flower_cl.errors import Paused, SetupError, require, suggestion
from flower_cl.server.tracking.base import Charts, Heading, Record, Row, Status, Tracker
from flower_cl.server.tracking.to_mlflow import MlflowCharts
from flower_cl.server.tracking.to_tensorboard import TensorBoardCharts

TrackerLike: TypeAlias = Literal["tensorboard", "mlflow"] | Callable[[Record], object] | Tracker

LIBRARIES: dict[str, type[Charts]] = {"tensorboard": TensorBoardCharts, "mlflow": MlflowCharts}
"""Each name is that of a module, and of the extra that brings it."""


class Trackers(Tracker):
    """Passes each call to all of a run's trackers. One that fails gives a single warning."""

    def __init__(self, chosen: Sequence[TrackerLike] | None) -> None:
        self._all = [_build(choice) for choice in _distinct(chosen or ())]
        self._heading: Heading | None = None
        self._begun: list[Tracker] = []
        self._warned_of: list[Tracker] = []

    def begin(self, heading: Heading, past: Sequence[Row]) -> None:
        self._heading = heading
        records = [heading.record(row) for row in past]
        for tracker in self._all:
            self._begun.append(tracker)
            with self._guarding(tracker):
                tracker.begin(heading, records)

    def add(self, rows: Sequence[Row]) -> None:
        if self._heading is None:  # the call to begin, sent from another process, was lost
            return
        records = [self._heading.record(row) for row in rows]
        for tracker in self._begun:
            with self._guarding(tracker):
                tracker.add(records)

    def end(self, status: Status, summary: Mapping[str, Any] | None) -> None:
        while self._begun:
            tracker = self._begun.pop()
            with self._guarding(tracker):
                tracker.end(status, summary)

    @contextmanager
    def ending_on_error(self) -> Iterator[None]:
        """End the trackers as "stopped" or "failed" if the block raises."""
        try:
            yield
        except (Paused, KeyboardInterrupt, SystemExit):
            self.end("stopped", None)
            raise
        except BaseException:
            self.end("failed", None)
            raise

    @contextmanager
    def _guarding(self, tracker: Tracker) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if tracker not in self._warned_of:
                self._warned_of.append(tracker)
                warnings.warn(
                    f"The tracker {tracker} failed, and the run goes on. It is tried again, with "
                    f"no further warning. {type(error).__name__}: {error}",
                    stacklevel=2,
                )


class _Function(Tracker):
    """Calls a user's function with each new record. A resume doesn't repeat the past ones."""

    def __init__(self, function: Callable[[Record], object]) -> None:
        self._function = function

    def __str__(self) -> str:
        return repr(getattr(self._function, "__name__", type(self._function).__name__))

    def begin(self, heading: Heading, past: Sequence[Record]) -> None:
        pass

    def add(self, records: Sequence[Record]) -> None:
        errors = []
        for record in records:
            try:
                self._function(dict(record))
            except Exception as error:  # one party's record mustn't cost it the others'
                errors.append(error)
        if errors:
            raise errors[0]

    def end(self, status: Status, summary: Mapping[str, Any] | None) -> None:
        pass


def check_trackers(chosen: object) -> None:
    """Refuse a setting that is not a list of trackers."""
    if chosen is None:
        return
    if not isinstance(chosen, list | tuple):
        raise SetupError(f"trackers = {chosen!r:.60} must be a list, as in ['tensorboard'].")
    for choice in chosen:
        is_library = isinstance(choice, str) and choice in LIBRARIES
        if not (is_library or callable(choice) or isinstance(choice, Tracker)):
            raise SetupError(
                f"trackers: {choice!r:.60} is neither a tracker's name nor a function. "
                f"{suggestion(str(choice).lower(), LIBRARIES)}"
            )


def require_libraries(chosen: Sequence[TrackerLike] | None) -> None:
    """Raise an error that says what to install, if a named tracker's library is missing."""
    for choice in chosen or ():
        if isinstance(choice, str):
            require(choice, f"The tracker {choice!r}", choice)


def _distinct(chosen: Sequence[TrackerLike]) -> list[TrackerLike]:
    """Drop repeated names, since a library that is named twice would get each point twice."""
    names = dict.fromkeys(choice for choice in chosen if isinstance(choice, str))
    others = [choice for choice in chosen if not isinstance(choice, str)]
    return [*names, *others]


def _build(choice: TrackerLike) -> Tracker:
    if isinstance(choice, Tracker):
        return choice
    if isinstance(choice, str):
        return LIBRARIES[choice]()
    return _Function(choice)
