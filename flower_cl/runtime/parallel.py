"""The embedded Grid on several cores, once a run has shown itself heavy enough to need them."""

import pickle
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from flwr.app import Message
from flwr.clientapp import ClientApp

from flower_cl.clientapp.handlers import Handler, register
from flower_cl.runtime.embedded import EmbeddedGrid
from flower_cl.runtime.worker import Worker, pack

HEAVY_MESSAGE_SECONDS = 0.25
"""Below this, passing a party's state through its folder costs more than a second core saves."""
HEAVY_RUN_SECONDS = 3.0
"""About what a worker takes to start."""


class ParallelGrid(EmbeddedGrid):
    """Any process can answer any message, from the party's folder, so the numbers don't change."""

    def __init__(self, handler: Handler, nodes: int, workers: int) -> None:
        super().__init__(register(ClientApp(), handler), nodes)
        self._handler, self._spare = handler, min(workers, nodes) - 1
        self._tasks = SimpleQueue[tuple[Message, Future[Any]] | None]()
        self._seconds: dict[tuple[int, str], float] = {}
        self._light_seconds = self._heavy_seconds = 0.0
        self._cleanup = ExitStack()

    @contextmanager
    def running(self) -> Iterator[EmbeddedGrid]:
        with super().running(), self._cleanup:
            yield self

    def call_all(self, messages: list[Message]) -> list[tuple[Message, float]]:
        def kind(message: Message) -> tuple[int, str]:
            return message.metadata.dst_node_id, message.metadata.message_type

        tasks = [(message, Future[Any]()) for message in messages]
        for task in sorted(tasks, key=lambda task: -self._seconds.get(kind(task[0]), 0)):
            self._tasks.put(task)
        with suppress(Empty):
            while mine := self._tasks.get_nowait():
                mine[1].set_result((self._call_here(mine[0]), []))
        replies = []
        for message, future in tasks:
            answer, warned = future.result() or (self.call(message), [])
            for text in warned:
                warnings.warn(text, stacklevel=2)
            self._seconds[kind(message)] = answer[1]
            replies.append(answer)
        return replies

    def _call_here(self, message: Message) -> tuple[Message, float]:
        start = time.thread_time()
        answer = self.call(message)
        if (spent := time.thread_time() - start) > HEAVY_MESSAGE_SECONDS:
            self._heavy_seconds += spent
        else:
            self._light_seconds += spent
        if self._spare > 0 and self._heavy_seconds > max(HEAVY_RUN_SECONDS, self._light_seconds):
            self._hire()
        return answer

    def _hire(self) -> None:
        spare, self._spare = self._spare, 0
        if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
            return  # each process would need its own share of the GPU's memory
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        app = register(ClientApp(), Handler(self._handler.find_party, self._handler.folder))
        try:
            pack(partial(_answer, EmbeddedGrid(app, len(self.contexts))), folder)
        except (pickle.PicklingError, TypeError, AttributeError):
            return  # a model that can't leave this process
        self._handler.write_through()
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
