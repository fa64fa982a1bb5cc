"""Sends numbered requests to parties that may be slow, wrong or away, and checks their replies."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from flwr.app import Message

from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.errors import PartiesFailed
from flower_cl.exchange.server import Router
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.records import ACTION, Header, Packer, from_records, size, to_records
from flower_cl.protocol.replies import Envelope
from flower_cl.protocol.requests import Config, Delivery, Request, Save
from flower_cl.server.failures import (
    GONE,
    LATE,
    Failure,
    Unusable,
    blaming,
    read_reply,
    send,
    sentences,
)
from flower_cl.server.nodes import GREETING_SECONDS, POLL_SECONDS, Nodes
from flower_cl.storage.state import Saved

Check: TypeAlias = Callable[[str, Any, Any], None]
"""``check(party, request, reply)`` raises ``Malformed`` for a reply that can't be right."""


@dataclass(frozen=True)
class FaultTolerance:
    """How many parties must answer, and how long they have to do so or to come back."""

    quorum: int
    deadline: float
    wait: float
    reply_bytes: int = MAX_MESSAGE_BYTES


@dataclass
class Progress(Saved):
    """The count of the run's requests, and the last one that each party answered.

    Attributes
    ----------
    sequence : the number of the latest request.
    answered : the latest that each party answered.
    control : how many of them only passed keys or sums, and trained nothing.
    """

    file = "progress.json"

    sequence: int = 0
    answered: dict[str, int] = field(default_factory=dict)
    control: int = 0


class Messenger:
    """Asks the parties in three steps: ``address``, ``deliver`` and ``read``.

    They are apart because Flower's hooks come between them. ``config`` opens the exchange, and
    ``stage`` names the method that answers, if that isn't the run's own.
    """

    def __init__(
        self,
        nodes: Nodes,
        tolerance: FaultTolerance,
        config: Config,
        check: Check,
        progress: Progress | None = None,
        stage: str | None = None,
    ) -> None:
        self.nodes = nodes
        self.router = Router(config)
        self.progress = progress = progress or Progress()
        self._stage = stage
        self.settled = progress.sequence
        self.unsaved: set[str] = set()
        self.failures: dict[str, Failure] = {}
        self.bytes_sent = Counter[str]()
        self.bytes_received = Counter[str]()
        self._tolerance = tolerance
        self._check = check
        self._requests: Mapping[str, Request] = {}
        self._last = False
        self._excused = 0
        self._lost = set(nodes.missing)

    def handshake(self, config: Config) -> None:
        """Send the config to all who are here, and pass their keys round."""
        with blaming(config.parties):
            self.router.pass_keys(self.ask_everyone(config), partial(self.ask, everyone=True))

    def ask(self, requests: Mapping[str, Request], *, everyone: bool = False) -> dict[str, Any]:
        """Address and deliver the requests, and return the decoded replies by party."""
        return self.read(self.deliver(self.address(requests), everyone=everyone))

    def ask_everyone(self, request: Request) -> dict[str, Any]:
        """Send one request to all who are here, each of whom must answer."""
        return self.ask(dict.fromkeys(self.nodes.profiles, request), everyone=True)

    def address(
        self, requests: Mapping[str, Request], without: Collection[str] = (), *, last: bool = False
    ) -> list[Message]:
        """Make the messages for the connected parties. Those ``without`` count against the quorum.

        ``last`` tells the parties that only the finishing will follow.
        """
        self._requests = {name: x for name, x in requests.items() if name not in without}
        self._excused = len(without)
        self._last = last
        if not self._requests:
            return []
        request = next(iter(self._requests.values()))
        if not isinstance(request, Save):
            self.progress.sequence += 1
        if request.control:
            self.progress.control += 1
        return self._messages(self._requests)

    def deliver(self, messages: Iterable[Message], *, everyone: bool = False) -> list[Message]:
        """Send the messages, and return the usable replies.

        Below the quorum, it waits for the parties that are away, and then gives up.
        """
        spare = len(self.nodes.names) - self._tolerance.quorum - self._excused
        if everyone:
            spare = 0
        accepted, failures = self._collect(list(messages), self._requests)

        give_up = time.monotonic() + self._tolerance.wait
        while len(failures) > spare and time.monotonic() < give_up:
            away = [name for name, failure in failures.items() if failure.cause == "gone"]
            if len(failures) - len(away) > spare:
                break
            time.sleep(POLL_SECONDS)
            back, still_failing = self._collect(self._messages(away), away)
            accepted |= back
            failures |= still_failing
            for name in back:
                del failures[name]

        asked = len(self._requests)
        self._requests = {}
        self._excused = 0
        if len(failures) > spare:
            count = f"{len(accepted)} of {asked} parties answered, and {asked - spare} must."
            raise PartiesFailed(f"{count}\n{sentences(failures)}", failures)
        self.failures |= failures
        return [accepted[name] for name in sorted(accepted)]

    def read(self, replies: Iterable[Message]) -> dict[str, Any]:
        """Decode delivered replies, by party in the order of their names."""
        bodies = {}
        for reply in replies:
            header, body = from_records(reply.content)
            bodies[header.party] = body
        return {name: bodies[name] for name in sorted(bodies)}

    def delivery(self, sender: str, envelope: Envelope) -> Delivery:
        """Add the sender and the sequence number to an envelope from the latest replies."""
        return Delivery(sender=sender, sequence=self.progress.sequence, envelope=envelope)

    def _messages(self, names: Iterable[str]) -> list[Message]:
        online = self._online()
        ttl = self._tolerance.deadline + 60
        pack = Packer()
        messages = []
        for name in names:
            node = self.nodes.ids.get(name)
            if node is None or node not in online:
                continue
            request = self._requests[name]
            content = to_records(self._header(name), request, pack)
            messages.append(Message(content, node, f"{request.category}.{ACTION}", ttl=ttl))
        return messages

    def _header(self, name: str) -> Header:
        return Header(
            run=self.nodes.run,
            stage=self._stage,
            sequence=self.progress.sequence,
            control=self.progress.control,
            after=self.progress.answered.get(name, 0),
            settled=self.settled,
            last=self._last,
        )

    def _online(self) -> set[int]:
        """List the connected nodes, after greeting any new one that may replace a lost one."""
        nodes = self.nodes
        online = set(nodes.grid.get_node_ids())
        self._lost |= {name for name, node in nodes.ids.items() if node not in online}
        if not self._lost:
            return online
        nodes.greet(self._lost, timeout=min(self._tolerance.deadline, GREETING_SECONDS))
        return set(nodes.grid.get_node_ids())

    def _collect(
        self, messages: list[Message], names: Iterable[str]
    ) -> tuple[dict[str, Message], dict[str, Failure]]:
        name_at = {node: name for name, node in self.nodes.ids.items()}
        sent = {name_at[message.metadata.dst_node_id]: message for message in messages}
        failures = {name: self.nodes.dismissed.get(name, GONE) for name in names}
        failures |= dict.fromkeys(sent, LATE)
        accepted: dict[str, Message] = {}
        if not messages:
            return accepted, failures

        for node, reply in send(self.nodes.grid, messages, self._tolerance.deadline):
            name = name_at[node]
            if name in accepted:
                continue
            try:
                self._accept(name, sent[name], reply)
            except Unusable as fault:
                failures[name] = fault.failure
            else:
                accepted[name] = reply
                del failures[name]
        self._lost = (self._lost | set(failures)) - set(accepted)
        return accepted, failures

    def _accept(self, name: str, message: Message, reply: Message) -> None:
        request = self._requests[name]
        header, body = read_reply(reply, request, self._tolerance.reply_bytes)
        if (header.run, header.sequence) != (self.nodes.run, self.progress.sequence):
            raise Unusable(LATE)
        if header.party != name:
            raise Unusable(Failure("answered under another name"))
        try:
            self.router.check_handshake(name, request, body)
            self._check(name, request, body)
        except Malformed as fault:
            raise Unusable(Failure(f"sent {fault}")) from None

        self.unsaved.discard(name)
        if isinstance(request, Save):
            return
        if not header.saved:
            self.unsaved.add(name)
        self.progress.answered[name] = self.progress.sequence
        self.bytes_received[name] += size(message.content)
        self.bytes_sent[name] += size(reply.content)
