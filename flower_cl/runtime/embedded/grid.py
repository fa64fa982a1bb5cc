"""A Grid that calls a ClientApp directly, in this process."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from flower_cl.core.locking import process_lock
from flower_cl.runtime.flower.internals import (
    FIRST_NODE,
    RUN_ID,
    StandaloneGrid,
    give_id,
    task_identity,
)


class EmbeddedGrid(StandaloneGrid):
    """Runs any strategy against any ClientApp in this process, inside ``with grid.running()``.

    Its nodes are configured as the Simulation Runtime's are, with a ``partition-id``.
    """

    answers_here = True
    """The parties answer on this machine, so a run's memory check must count them too."""

    def __init__(self, app: ClientApp, nodes: int) -> None:
        super().__init__()
        self.app = app
        self.contexts: dict[int, Context] = {}
        for place in range(nodes):
            node = FIRST_NODE + place
            config: dict[str, Any] = {"partition-id": place, "num-partitions": nodes}
            self.contexts[node] = Context(RUN_ID, node, config, RecordDict(), {})
        self._waiting: dict[str, Message] = {}
        self._lock: threading.Lock | None = None

    @contextmanager
    def running(self) -> Iterator["EmbeddedGrid"]:
        """Let Flower make messages in this block. A grid in another thread waits for its end."""
        with process_lock() as lock, task_identity(RUN_ID):
            before = self._lock
            self._lock = lock
            try:
                yield self
            finally:
                self._lock = before

    def get_node_ids(self) -> list[int]:
        """Return every node, since all are always connected."""
        return list(self.contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """Keep the messages until their replies are pulled, and return their ids."""
        pushed = {give_id(message): message for message in messages}
        self._waiting |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Have the nodes answer these pushed messages, however long they take."""
        messages = [self._waiting.pop(key) for key in message_ids]
        return self._replies(messages, timeout=None)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """Send messages, and return the replies that took at most ``timeout`` seconds.

        Nodes queue for the cores, so each has the whole timeout from when its call begins.
        """
        pushed = [self._waiting.pop(key) for key in self.push_messages(messages)]
        return self._replies(pushed, timeout)

    def call_all(
        self, messages: list[Message], timeout: float | None
    ) -> list[tuple[Message, float]]:
        """Return the reply to each message, in order, with the seconds that it took.

        A subclass that can stop a call after ``timeout`` seconds leaves that reply out.
        """
        return [self.call(message) for message in messages]

    def call(self, message: Message) -> tuple[Message, float]:
        """Return one node's reply and its seconds. An exception becomes an error reply."""
        # The strategy may run in another thread than the one that entered ``running``.
        with process_lock(within=self._lock):
            start = time.monotonic()
            try:
                reply = self.app(message, self.contexts[message.metadata.dst_node_id])
            except Exception as error:
                raised = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, repr(error))
                reply = Message(raised, reply_to=message)
            return reply, time.monotonic() - start

    def _replies(self, messages: list[Message], timeout: float | None) -> list[Message]:
        # A call in this process can't be cut short, so a late reply is dropped afterwards.
        answers = self.call_all(messages, timeout)
        return [reply for reply, seconds in answers if timeout is None or seconds <= timeout]
