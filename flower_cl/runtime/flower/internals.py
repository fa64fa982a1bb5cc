"""The part of Flower's private API that a Grid outside a Flower run needs."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as MessageProto
from flwr.supercore.task_identity import TaskIdentity


@contextmanager
def task_identity(run_id: int) -> Iterator[None]:
    """``Message`` takes its sender from these process-wide ids, and raises without them."""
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
    """A whole message, in Flower's own encoding."""
    content: bytes = message_to_proto(message).SerializeToString()
    return content


def message_from_bytes(content: bytes) -> Message:
    """Undo ``message_to_bytes``."""
    return message_from_proto(MessageProto.FromString(content))
