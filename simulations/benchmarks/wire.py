"""Every message of a simulation, as a curious coordinator would keep it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from flwr.app import Message

from flower_cl import EmbeddedGrid


@dataclass(frozen=True)
class Note:
    """One message, with the party at its far end and its arrays in place."""

    party: str
    sequence: int
    kind: str
    body: dict[str, Any]


@contextmanager
def tapped() -> Iterator[list[Note]]:
    """Each request and its reply, in the simulations that run within this block."""
    notes: list[Note] = []
    carry = EmbeddedGrid.send_and_receive

    def carry_and_note(grid: EmbeddedGrid, messages: Iterable[Message], **options: Any) -> Any:
        requests = {message.metadata.dst_node_id: message for message in messages}
        replies = carry(grid, requests.values(), **options)
        for reply in replies:
            party = str(reply.content["flower_cl"]["party"])
            request = requests[reply.metadata.src_node_id]
            notes.extend([_note(party, request), _note(party, reply)])
        return replies

    with patch.object(EmbeddedGrid, "send_and_receive", carry_and_note):
        yield notes


def _note(party: str, message: Message) -> Note:
    text: Any = message.content.config_records["flower_cl"]
    arrays = message.content.array_records["flower_cl.arrays"]

    def cited(item: dict[str, Any]) -> Any:
        if item.keys() == {"array"}:
            return arrays[item["array"]].numpy()
        return item

    return Note(party, text["sequence"], text["kind"], json.loads(text["body"], object_hook=cited))
