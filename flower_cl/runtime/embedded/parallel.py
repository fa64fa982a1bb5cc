"""The embedded Grid on several cores, once a run has shown itself heavy enough to need them."""

import math
import pickle
import sys
import tempfile
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from flwr.app import Message, MessageType
from flwr.clientapp import ClientApp

from flower_cl.clientapp.handlers import Handler, register
from flower_cl.runtime.embedded.grid import EmbeddedGrid
from flower_cl.runtime.embedded.worker import Worker, pack

HEAVY_MESSAGE_SECONDS = 0.25
"""Below this, passing a party's state through its folder costs more than a second core saves."""
HEAVY_RUN_SECONDS = 3.0
"""About what a worker takes to start."""


class ParallelGrid(EmbeddedGrid):
    """Any process can answer any message, from the party's folder, so the numbers don't change.

    With ``heavy``, workers start when training does, and don't wait for it to prove slow.
    """

    def __init__(self, handler: Handler, nodes: int, workers: int, *, heavy: bool) -> None:
        super().__init__(register(ClientApp(), handler), nodes)
        self._handler, self._spare, self._heavy = handler, min(workers, nodes) - 1, heavy
        self._hired = False
        self._tasks = SimpleQueue[tuple[Message, Future[Any]] | None]()
        self._seconds = defaultdict[tuple[int, str], float](lambda: math.inf)
        self._light_seconds = self._heavy_seconds = 0.0
        self._cleanup = ExitStack()

    @contextmanager
    def running(self) -> Iterator[EmbeddedGrid]:
        with super().running(), self._cleanup:
            yield self

    def call_all(self, messages: list[Message]) -> list[tuple[Message, float]]:
        kinds = [(x.metadata.dst_node_id, x.metadata.message_type) for x in messages]
        if not kinds:
            return []
        if self._heavy and kinds[0][1].startswith(MessageType.TRAIN):
            self._hire()
        expected = [self._seconds[kind] for kind in kinds]
        if self._hired and max(expected) <= HEAVY_MESSAGE_SECONDS:
            self._handler.keep_live()
            answers = super().call_all(messages)
        else:
            answers = self._share(messages, expected)
        self._seconds.update(zip(kinds, (seconds for _, seconds in answers), strict=True))
        return answers

    def _share(self, messages: list[Message], expected: list[float]) -> list[tuple[Message, float]]:
        """The slowest first, each to whichever process is free."""
        if self._hired:
            self._handler.write_through()
        tasks = [(message, Future[Any]()) for message in messages]
        for place in sorted(range(len(tasks)), key=lambda place: -expected[place]):
            self._tasks.put(tasks[place])
        with suppress(Empty):
            while mine := self._tasks.get_nowait():
                mine[1].set_result((self._call_here(mine[0]), []))
        answers = []
        for message, future in tasks:
            answer, warned = future.result() or (self.call(message), [])
            for text in warned:
                warnings.warn(text, stacklevel=2)
            answers.append(answer)
        return answers

    def _call_here(self, message: Message) -> tuple[Message, float]:
        start = time.thread_time()
        answer = self.call(message)
        if (spent := time.thread_time() - start) > HEAVY_MESSAGE_SECONDS:
            self._heavy_seconds += spent
        else:
            self._light_seconds += spent
        if self._heavy_seconds > max(HEAVY_RUN_SECONDS, self._light_seconds):
            self._hire()
        return answer

    def _hire(self) -> None:
        spare, self._spare = self._spare, 0
        if spare < 1:
            return
        if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
            return  # each process would need its own share of the GPU's memory
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        app = register(ClientApp(), Handler(self._handler.find_party, self._handler.folder))
        try:
            pack(partial(_answer, EmbeddedGrid(app, len(self.contexts))), folder)
        except (pickle.PicklingError, TypeError, AttributeError):
            return  # a model that can't leave this process
        self._handler.write_through()
        self._hired = True
        for _ in range(spare):
            worker = Worker(folder)
            self._cleanup.callback(worker.stop)
            self._cleanup.callback(self._tasks.put, None)
            threading.Thread(target=self._feed, args=(worker,), daemon=True).start()

    def _feed(self, worker: Worker) -> None:
        """If the worker dies, its message is handed back with no result."""
        task = None
        with suppress(Exception):
            worker.receive()
            while task := self._tasks.get():
                task[1].set_result(worker.call(task[0]))
        if task:
            task[1].set_result(None)


def _answer(grid: EmbeddedGrid, message: Message) -> tuple[Message, float]:
    with grid.running():
        return grid.call(message)
