"""A Grid that calls the ClientApp on this machine."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from flower_cl.core.locking import process_lock
from flower_cl.runtime.flower.internals import give_id, task_identity
from flower_cl.runtime.flower.own_grid import FIRST_NODE, RUN_ID, OwnGrid


class EmbeddedGrid(OwnGrid):
    """Runs any strategy against any ClientApp in this process, inside ``with grid.running()``.

    Its nodes are configured as the Simulation Runtime's are, with a ``partition-id``.
    """

    answers_here = True
    """So a run must find room on this machine for its parties too."""

    def __init__(self, app: ClientApp, nodes: int) -> None:
        super().__init__()
        self.app = app
        self.contexts: dict[int, Context] = {}
        for place in range(nodes):
            node = FIRST_NODE + place
            config: dict[str, Any] = {"partition-id": place, "num-partitions": nodes}
            self.contexts[node] = Context(RUN_ID, node, config, RecordDict(), {})
        self._waiting: dict[str, Message] = {}
        self._turn: threading.Lock | None = None

    @contextmanager
    def running(self) -> Iterator["EmbeddedGrid"]:
        """Make Flower's messages usable. A grid in another thread waits until this block ends."""
        with process_lock() as turn, task_identity(RUN_ID):
            before = self._turn
            self._turn = turn
            try:
                yield self
            finally:
                self._turn = before

    def get_node_ids(self) -> list[int]:
        """Every node, since all are always connected."""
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
        """The replies that took at most ``timeout`` seconds.

        Nodes queue for the cores, so each has the whole timeout from when its call begins.
        """
        pushed = [self._waiting.pop(key) for key in self.push_messages(messages)]
        return self._replies(pushed, timeout)

    def call_all(self, messages: list[Message]) -> list[tuple[Message, float]]:
        """The reply to each message, in order, with the seconds that it took."""
        return [self.call(message) for message in messages]

    def call(self, message: Message) -> tuple[Message, float]:
        """One node's reply, with the seconds that it took. An exception becomes an error reply."""
        # The strategy may run in another thread than the one that entered ``running``.
        with process_lock(within=self._turn):
            start = time.monotonic()
            try:
                reply = self.app(message, self.contexts[message.metadata.dst_node_id])
            except Exception as error:
                raised = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, repr(error))
                reply = Message(raised, reply_to=message)
            return reply, time.monotonic() - start

    def _replies(self, messages: list[Message], timeout: float | None) -> list[Message]:
        # A call in this process can't be cut short, so a late reply is dropped afterwards.
        return in_time(self.call_all(messages), timeout)


def in_time(answers: Iterable[tuple[Message, float]], timeout: float | None) -> list[Message]:
    """The replies that took at most ``timeout`` seconds."""
    return [reply for reply, seconds in answers if timeout is None or seconds <= timeout]
