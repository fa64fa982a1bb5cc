"""The TensorBoard tracker. It uses TensorBoard's own writer, so needs no torch or TensorFlow."""

import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from flower_cl.server.tracking.base import Charts, Heading, Place, Status

WITHOUT_A_RUN_FOLDER = Path("runs", "tensorboard")


class TensorBoardCharts(Charts):
    """Writes one TensorBoard run in the run's folder. Each resume adds an event file to it."""

    def __init__(self) -> None:
        super().__init__()
        self._folder: Path | None = None
        self._writer: Any = None

    def __str__(self) -> str:
        return "'tensorboard'"

    def open(self, heading: Heading) -> set[Place]:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        if self._folder is None:
            self._folder = _choose_folder(heading)
        self._close_writer()
        suffix = f".{heading.run}"
        held = {place for path in self._folder.glob(f"*{suffix}") for place in _places(path)}
        self._writer = EventFileWriter(str(self._folder), filename_suffix=suffix)
        return held

    def write(self, points: Mapping[Place, float]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        events: dict[int, Any] = defaultdict(Event)
        for place, value in points.items():
            events[place.round].summary.value.add(tag=place.chart, simple_value=value)
        for number, event in sorted(events.items()):
            event.step = number
            event.wall_time = time.time()
            self._writer.add_event(event)
        self._writer.flush()

    def close(self, status: Status) -> None:
        self._close_writer()

    def _close_writer(self) -> None:
        writer = self._writer
        self._writer = None
        if writer is not None:
            writer.close()


def _choose_folder(heading: Heading) -> Path:
    if heading.folder is not None:
        return heading.folder / "tensorboard"
    parent = WITHOUT_A_RUN_FOLDER.absolute()
    warnings.warn(f"The run has no out, so TensorBoard's log goes under {parent}.", stacklevel=2)
    return parent / f"{datetime.now():%Y%m%d-%H%M%S}-{heading.run}"


def _places(path: Path) -> Iterator[Place]:
    """The points in an event file, up to any event that a crash has cut short."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    for event in LegacyEventFileLoader(str(path)).Load():
        for value in event.summary.value:
            yield Place(value.tag, event.step)
