"""A Grid that calls the ClientApp on this machine."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from flower_cl.runtime.flower.internals import give_id, task_identity

RUN_ID = 1
FIRST_NODE = 100


class EmbeddedGrid(Grid):
    """Runs any strategy against any ClientApp in this process, inside ``with grid.running()``.

    Its nodes are configured as the Simulation Runtime's are, with a ``partition-id``.
    """

    def __init__(self, app: ClientApp, nodes: int) -> None:
        self.app, self._run = app, Run.create_empty(RUN_ID)
        self.contexts = {
            node: Context(
                RUN_ID, node, {"partition-id": i, "num-partitions": nodes}, RecordDict(), {}
            )
            for i, node in enumerate(range(FIRST_NODE, FIRST_NODE + nodes))
        }
        self._waiting: dict[str, Message] = {}

    @contextmanager
    def running(self) -> Iterator["EmbeddedGrid"]:
        with task_identity(RUN_ID):
            yield self

    @property
    def run(self) -> Run:
        return self._run

    def set_run(self, run: Run) -> None:
        self._run = run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: Any = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {give_id(message): message for message in messages}
        self._waiting |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return self._replies([self._waiting.pop(key) for key in message_ids], timeout=None)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self._replies(
            [self._waiting.pop(key) for key in self.push_messages(messages)], timeout
        )

    def _replies(self, messages: list[Message], timeout: float | None) -> list[Message]:
        # A call can't be cut short, and parties queue for the cores, so each has the whole timeout.
        answered = self.call_all(messages)
        return [reply for reply, seconds in answered if timeout is None or seconds <= timeout]

    def call_all(self, messages: list[Message]) -> list[tuple[Message, float]]:
        return [self.call(message) for message in messages]

    def call(self, message: Message) -> tuple[Message, float]:
        start = time.monotonic()
        try:
            reply = self.app(message, self.contexts[message.metadata.dst_node_id])
        except Exception as error:
            reply = Message(
                Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, repr(error)), reply_to=message
            )
        return reply, time.monotonic() - start
