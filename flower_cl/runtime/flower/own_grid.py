"""What a Grid needs when Flower's own runtime did not make it."""

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.run import Run

RUN_ID = 1
FIRST_NODE = 100


class OwnGrid(Grid):
    """The part of a Grid that doesn't depend on where its nodes are."""

    def __init__(self) -> None:
        self._run = Run.create_empty(RUN_ID)

    @property
    def run(self) -> Run:
        """A stand-in for Flower's record of the run."""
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
        """A message for one node, as ``Message(...)`` makes it."""
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)
