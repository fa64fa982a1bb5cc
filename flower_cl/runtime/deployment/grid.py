"""A Grid whose nodes are the members of a consortium, reached through its hub."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Self

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode

from flower_cl.errors import RunError, SetupError
from flower_cl.protocol.records import sender
from flower_cl.runtime.deployment import channel
from flower_cl.runtime.deployment.authority import hub_folder
from flower_cl.runtime.flower.internals import (
    give_id,
    message_from_bytes,
    message_to_bytes,
    task_identity,
)
from flower_cl.runtime.flower.own_grid import FIRST_NODE, RUN_ID, OwnGrid
from flower_cl.scenario.consortium import Consortium

LINGER_SECONDS = 0.5
RETRY_SECONDS = 0.2
START_SECONDS = 10.0
"""How long a run waits for a hub that may have been started with it."""


class ConsortiumGrid(OwnGrid):
    """Use it inside ``with grid.running()``, on the machine that serves.

    Each of ``members`` keeps one node id, whatever restarts, and can speak only under the name
    that the consortium file gives its key. A hub that stops has ``patience`` seconds to come
    back, and then gets the unanswered messages again. ``watch`` is called at each contact.
    """

    def __init__(
        self,
        consortium: Consortium,
        members: Sequence[str],
        patience: float,
        watch: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        self._consortium = consortium
        self._members = dict(enumerate(members, start=FIRST_NODE))
        self._patience = patience
        self._watch = watch
        self._connection: Connection | None = None
        self._online: dict[str, str] = {}
        self._misnamed: set[tuple[str, str | None]] = set()
        self._unanswered: dict[str, Message] = {}
        self._at_hub: set[str] = set()
        self._replies: dict[str, Message] = {}

    @contextmanager
    def running(self) -> Iterator[Self]:
        """Connect to the hub. When the block ends, the hub drops what is left of the run."""
        path = self._consortium.path
        greeting = self._connect(min(self._patience, START_SECONDS))
        try:
            if greeting is None:
                raise SetupError(
                    f"Nothing serves {path} on this machine. Start: flower-cl serve {path}"
                )
            if greeting.fingerprint != Consortium.read(path).fingerprint():
                raise SetupError(f"{path} has changed since flower-cl serve started. Restart that.")
            with task_identity(RUN_ID):
                yield self
        finally:
            self._hang_up()

    def get_node_ids(self) -> list[int]:
        """The members that are connected."""
        self._sync()
        present = {name for name, _ in self._online.items() - self._misnamed}
        return [node for node, name in self._members.items() if name in present]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """Send messages, and return their ids."""
        pushed = {give_id(message): message for message in messages}
        self._unanswered |= pushed
        self._sync()
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """The replies that have come to these messages."""
        self._sync()
        return self._take(message_ids)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """The replies that come in time. The other messages are withdrawn."""
        give_up = math.inf
        if timeout is not None:
            give_up = time.monotonic() + timeout
        sent = self.push_messages(messages)
        while self._unanswered.keys() & sent and time.monotonic() < give_up:
            self._sync(linger=min(LINGER_SECONDS, give_up - time.monotonic()))
        for key in sent:
            self._unanswered.pop(key, None)
        return self._take(sent)

    def _take(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def _sync(self, linger: float = 0.0) -> None:
        """Tell the hub what is wanted, and take what it has, across any restart of the hub."""
        self._watch()
        while True:
            if self._connection is None and self._connect(self._patience) is None:
                raise RunError(
                    f"flower-cl serve stopped, and was not back after {self._patience:g} s."
                )
            assert self._connection is not None
            try:
                self._exchange(self._connection, linger)
            except channel.BROKEN:
                self._hang_up()
            else:
                return

    def _exchange(self, connection: Connection, linger: float) -> None:
        new = {key: x for key, x in self._unanswered.items() if key not in self._at_hub}
        order = channel.Order(
            send={key: self._members[x.metadata.dst_node_id] for key, x in new.items()},
            forget=list(self._at_hub - self._unanswered.keys()),
            linger=linger,
        )
        channel.send(connection, order, [message_to_bytes(message) for message in new.values()])
        report = channel.receive(connection, channel.Report)
        self._online = report.online
        for key in report.answered:
            self._settle(key, message_from_bytes(connection.recv_bytes()))
        for key in report.lost:
            self._settle(key, None)
        self._at_hub = set(self._unanswered)

    def _settle(self, key: str, reply: Message | None) -> None:
        """Make the reply anew, so that nothing which says who sent it is the sender's own word."""
        message = self._unanswered.pop(key)
        member = self._members[message.metadata.dst_node_id]
        answer: RecordDict | Error = Error(ErrorCode.NODE_UNAVAILABLE, "The site is not connected.")
        if reply is not None and reply.has_error():
            answer = reply.error
        elif reply is not None and self._is_own_name(member, sender(reply.content)):
            answer = reply.content
        self._replies[key] = Message(answer, reply_to=message)

    def _is_own_name(self, member: str, name: str) -> bool:
        """A site that gives another name counts as away, until it joins again."""
        if name in {member, ""}:
            return True
        self._misnamed.add((member, self._online.get(member)))
        warnings.warn(
            f"Refused the site with the key of {member!r}, which calls itself {name!r:.60}.",
            stacklevel=2,
        )
        return False

    def _connect(self, seconds: float) -> channel.Greeting | None:
        give_up = time.monotonic() + seconds
        while True:
            try:
                self._connection = channel.connect(hub_folder(self._consortium))
                return channel.receive(self._connection, channel.Greeting)
            except channel.BROKEN:
                self._hang_up()
            if time.monotonic() >= give_up:
                return None
            self._watch()
            time.sleep(RETRY_SECONDS)

    def _hang_up(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None
        self._at_hub = set()
