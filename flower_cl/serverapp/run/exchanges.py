"""Exchanges with parties that may be slow, wrong or away."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from flwr.app import Message

from flower_cl.base.limits import MAX_MESSAGE_BYTES
from flower_cl.errors import PartiesFailed
from flower_cl.protocol.messages import Request, Save
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.records import ACTION, Header, from_records, size, to_records
from flower_cl.serverapp.run.nodes import POLL_SECONDS, Nodes, sentences
from flower_cl.serverapp.run.replies import GONE, LATE, Unusable, read_reply

Check: TypeAlias = Callable[[str, Any, Any], None]
"""``check(party, request, reply)`` raises ``Malformed`` for a reply that can't be right."""


@dataclass(frozen=True)
class Patience:
    quorum: int
    deadline: float
    wait: float
    reply_bytes: int = MAX_MESSAGE_BYTES


class Exchanges:
    """An exchange is ``address``, then ``deliver``, then ``read``."""

    def __init__(self, directory: Nodes, run: str, patience: Patience, check: Check) -> None:
        self.directory, self._run, self._patience, self._check = directory, run, patience, check
        self.turn = self.settled = 0
        self.answered: dict[str, int] = {}
        self.unsaved: set[str] = set()
        self.failures: dict[str, str] = {}
        self.bytes_sent, self.bytes_received = Counter[str](), Counter[str]()
        self._requests: Mapping[str, Request] = {}
        self._excused = 0
        self._lost = set(directory.names) - set(directory.nodes)

    def exchange(
        self, requests: Mapping[str, Request], *, everyone: bool = False
    ) -> dict[str, Any]:
        return self.read(self.deliver(self.address(requests), everyone=everyone))

    def address(
        self, requests: Mapping[str, Request], without: Collection[str] = ()
    ) -> list[Message]:
        """Messages for the connected parties. Those ``without`` count against the quorum."""
        requests = {name: request for name, request in requests.items() if name not in without}
        self._requests, self._excused = requests, len(without)
        if not all(isinstance(request, Save) for request in requests.values()):
            self.turn += 1
        return self._messages(requests) if requests else []

    def deliver(self, messages: Iterable[Message], *, everyone: bool = False) -> list[Message]:
        """The usable replies. Below quorum, waits for those that are away, and then gives up."""
        spare = 0 if everyone else len(self.directory.names) - self._patience.quorum - self._excused
        accepted, failures = self._collect(list(messages), self._requests)
        give_up = time.monotonic() + self._patience.wait
        while len(failures) > spare and time.monotonic() < give_up:
            away = [name for name, reason in failures.items() if reason == GONE]
            if len(failures) - len(away) > spare:
                break
            time.sleep(POLL_SECONDS)
            back, still = self._collect(self._messages(away), away)
            accepted |= back
            failures = {name: why for name, why in (failures | still).items() if name not in back}
        if len(failures) > spare:
            asked = len(self._requests)
            raise PartiesFailed(
                f"{len(accepted)} of {asked} parties answered, and {asked - spare} must.\n"
                f"{sentences(failures)}",
                failures,
            )
        self.failures |= failures
        return [accepted[name] for name in sorted(accepted)]

    def read(self, replies: Iterable[Message]) -> dict[str, Any]:
        """Delivered replies by party, in the order of their names."""
        decoded = (from_records(reply.content) for reply in replies)
        return dict(sorted(((header.party, body) for header, body in decoded), key=lambda x: x[0]))

    def _messages(self, names: Iterable[str]) -> list[Message]:
        directory = self.directory
        online = set(directory.grid.get_node_ids())
        self._lost |= {name for name, node in directory.nodes.items() if node not in online}
        if self._lost:
            directory.greet(self._lost, timeout=min(self._patience.deadline, 60))
            online = set(directory.grid.get_node_ids())
        messages = []
        for name in names:
            if (node := directory.nodes.get(name)) is not None and node in online:
                request, after = self._requests[name], self.answered.get(name, 0)
                header = Header(run=self._run, turn=self.turn, after=after, settled=self.settled)
                kind, ttl = f"{request.category}.{ACTION}", self._patience.deadline + 60
                messages.append(Message(to_records(header, request), node, kind, ttl=ttl))
        return messages

    def _collect(
        self, messages: list[Message], names: Iterable[str]
    ) -> tuple[dict[str, Message], dict[str, str]]:
        by_node = {node: name for name, node in self.directory.nodes.items()}
        sent = {by_node[message.metadata.dst_node_id]: message for message in messages}
        failures = {name: LATE if name in sent else GONE for name in names}
        grid, accepted = self.directory.grid, dict[str, Message]()
        replies = (
            list(grid.send_and_receive(messages, timeout=self._patience.deadline)) if sent else []
        )
        # The SuperLink answers for a dead node under its own id, so only the message id tells.
        by_id = {message.metadata.message_id: name for name, message in sent.items()}
        for reply in replies:
            name = by_id.get(reply.metadata.reply_to_message_id)
            if len(by_id) < len(sent):  # a Grid that gives its messages no ids
                name = by_node.get(reply.metadata.src_node_id)
            if name is None or name not in sent or name in accepted:
                continue
            try:
                self._accept(name, sent[name], reply)
            except Unusable as fault:
                failures[name] = str(fault)
            else:
                accepted[name] = reply
                del failures[name]
        self._lost = (self._lost | set(failures)) - set(accepted)
        return accepted, failures

    def _accept(self, name: str, message: Message, reply: Message) -> None:
        request = self._requests[name]
        header, body = read_reply(reply, request, self._patience.reply_bytes)
        if (header.run, header.turn) != (self._run, self.turn):
            raise Unusable(LATE)
        if header.party != name:
            raise Unusable("answered under another name")
        try:
            self._check(name, request, body)
        except Malformed as fault:
            raise Unusable(f"sent {fault}") from None
        if header.saved or isinstance(request, Save):
            self.unsaved.discard(name)
        else:
            self.unsaved.add(name)
        if not isinstance(request, Save):
            self.answered[name] = self.turn
            self.bytes_received[name] += size(message.content)
            self.bytes_sent[name] += size(reply.content)
