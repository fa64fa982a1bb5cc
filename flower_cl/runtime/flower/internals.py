"""What a Grid needs when Flower's own runtime did not create it.

Much of this is Flower's private API, which is kept here so that an upgrade touches few files.
"""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from flwr.app import Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as MessageProto
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

RUN_ID = 1
FIRST_NODE = 100


@contextmanager
def task_identity(run_id: int) -> Iterator[None]:
    """Set the process-wide ids that ``Message`` takes its sender from, and raises without."""
    ours = {"_task_id": 1, "_run_id": run_id, "_node_id": SUPERLINK_NODE_ID}
    before = {name: getattr(TaskIdentity, name) for name in ours}
    try:
        for name, value in ours.items():
            setattr(TaskIdentity, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(TaskIdentity, name, value)


def give_id(message: Message, message_id: str | None = None) -> str:
    """Set a message's id, as a Grid does when it sends one. By default the id is random."""
    message_id = message_id or uuid.uuid4().hex
    vars(message.metadata)["_message_id"] = message_id
    return message_id


def message_to_bytes(message: Message) -> bytes:
    """Encode a whole message as Flower does."""
    content: bytes = message_to_proto(message).SerializeToString()
    return content


def message_from_bytes(content: bytes) -> Message:
    """Decode what ``message_to_bytes`` made."""
    return message_from_proto(MessageProto.FromString(content))


@contextmanager
def quiet_flower(least: int = logging.WARNING) -> Iterator[None]:
    """Let Flower log only from this level up, for the length of a block."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(least)
    try:
        yield
    finally:
        logger.setLevel(level)


class StandaloneGrid(Grid):
    """The base of our Grids: the methods that don't depend on where the nodes are."""

    def __init__(self) -> None:
        self._run = Run.create_empty(RUN_ID)

    @property
    def run(self) -> Run:
        """An empty placeholder for Flower's record of the run."""
        return self._run

    def set_run(self, run: Run) -> None:
        """Replace the record of the run."""
        self._run = run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        """Make a message for one node, as ``Message(...)`` does."""
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)
