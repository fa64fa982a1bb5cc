"""Runs a strategy among a consortium's sites. It runs in this process, and the hub only relays."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, Self

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp.strategy import Result

from flower_cl.errors import Paused, RunError, SetupError, listing
from flower_cl.protocol.records import sender
from flower_cl.runtime.deployment import channel
from flower_cl.runtime.deployment.certificates import hub_folder
from flower_cl.runtime.deployment.hub_status import HubStatus
from flower_cl.runtime.deployment.news import RunState
from flower_cl.runtime.flower.internals import (
    FIRST_NODE,
    RUN_ID,
    StandaloneGrid,
    give_id,
    message_from_bytes,
    message_to_bytes,
    quiet_flower,
    task_identity,
)
from flower_cl.scenario.consortium import Consortium
from flower_cl.server.status import RunStatus

LONG_POLL_SECONDS = 0.5
RETRY_SECONDS = 0.2
START_SECONDS = 10.0
"""How long a run waits for a hub that may have been started with it."""
LONGEST_ERROR = 2000


class ConsortiumGrid(StandaloneGrid):
    """A Grid whose nodes are a consortium's members, reached through its hub.

    Use it inside ``with grid.running()``, on the hub's machine. Each of ``members`` keeps one node
    id across restarts, and can reply only under the name that the consortium file gives its key. A
    hub that stops has ``patience`` seconds to come back, and then gets the unanswered messages
    again. ``watch`` is called at each contact with the hub.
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
        self._status: RunStatus | None = None
        self._status_at_hub: RunStatus | None = None

    @contextmanager
    def running(self) -> Iterator[Self]:
        """Connect to the hub. When the block ends, the hub drops what is left of the run.

        The hub learns whether the run finished or failed. Any other end, it counts as a stop.
        """
        path = self._consortium.path
        greeting = self._connect(min(self._patience, START_SECONDS))
        try:
            if greeting is None:
                raise SetupError(
                    f"Nothing serves {path} on this machine. Start: flower-cl serve {path}"
                )
            if greeting.fingerprint != Consortium.read(path).fingerprint():
                raise SetupError(greeting.problem or f"{path} has just changed. Try again.")
            with task_identity(RUN_ID):
                yield self
        except Exception as error:
            if not isinstance(error, Paused):
                self._end("failed", str(error)[:LONGEST_ERROR] or type(error).__name__)
            raise
        else:
            self._end("finished")
        finally:
            self._disconnect()

    def show_status(self, status: RunStatus) -> None:
        """Pass the run's status to the hub, for ``flower-cl status`` and for the run's sites."""
        self._status = status.model_copy(deep=True)
        if self._connection is not None and self._status != self._status_at_hub:
            try:
                self._exchange(self._connection, wait=0.0)
            except channel.CONNECTION_ERRORS:  # the next request for messages reconnects
                self._disconnect()

    def get_node_ids(self) -> list[int]:
        """Return the node ids of the members that are connected."""
        self._sync()
        present = {name for name, _ in self._online.items() - self._misnamed}
        return [node for node, name in self._members.items() if name in present]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """Send messages, and return their ids."""
        pushed = {give_id(message): message for message in messages}
        if self._status is not None and self._status.round is not None:
            for message in pushed.values():  # as in Flower, the group is the round
                message.metadata.group_id = message.metadata.group_id or str(self._status.round)
        self._unanswered |= pushed
        self._sync()
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Return the replies that have come to these messages."""
        self._sync()
        return self._take(message_ids)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """Send messages, and return the replies that come in time. The rest are withdrawn."""
        give_up = math.inf
        if timeout is not None:
            give_up = time.monotonic() + timeout
        sent = self.push_messages(messages)
        while self._unanswered.keys() & sent and time.monotonic() < give_up:
            self._sync(wait=min(LONG_POLL_SECONDS, give_up - time.monotonic()))
        for key in sent:
            self._unanswered.pop(key, None)
        return self._take(sent)

    def _end(self, state: RunState, error: str | None = None) -> None:
        """Tell the hub how the run ended, on a new connection if the hub has just restarted."""
        if self._status is None:
            return
        last = channel.RunRequest(status=self._status, state=state, error=error)
        for seconds in (0.0, min(self._patience, START_SECONDS)):
            if self._connection is not None or self._connect(seconds, watched=False):
                assert self._connection is not None
                with suppress(*channel.CONNECTION_ERRORS):
                    channel.send(self._connection, last, [])
                    channel.receive(self._connection, channel.HubResponse)
                    return
                self._disconnect()
            elif state == "failed":  # perhaps for want of the hub
                return

    def _take(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def _sync(self, wait: float = 0.0) -> None:
        """Send the hub any new messages and fetch its replies, reconnecting if it has restarted."""
        self._watch()
        while True:
            if self._connection is None and self._connect(self._patience) is None:
                raise RunError(
                    f"flower-cl serve stopped, and was not back after {self._patience:g} s."
                )
            assert self._connection is not None
            try:
                self._exchange(self._connection, wait)
            except channel.CONNECTION_ERRORS:
                self._disconnect()
            else:
                return

    def _exchange(self, connection: Connection, wait: float) -> None:
        new = {key: x for key, x in self._unanswered.items() if key not in self._at_hub}
        request = channel.RunRequest(
            send={key: self._members[x.metadata.dst_node_id] for key, x in new.items()},
            forget=list(self._at_hub - self._unanswered.keys()),
            wait=wait,
            status=None if self._status is self._status_at_hub else self._status,
        )
        channel.send(connection, request, [message_to_bytes(message) for message in new.values()])
        response = channel.receive(connection, channel.HubResponse)
        self._online = response.online
        self._status_at_hub = self._status
        for key in response.answered:
            self._record_reply(key, message_from_bytes(connection.recv_bytes()))
        for key in response.lost:
            self._record_reply(key, None)
        self._at_hub = set(self._unanswered)

    def _record_reply(self, key: str, reply: Message | None) -> None:
        """Rebuild a reply from its request, so that a site can't forge who sent it."""
        message = self._unanswered.pop(key)
        member = self._members[message.metadata.dst_node_id]
        answer: RecordDict | Error = Error(ErrorCode.NODE_UNAVAILABLE, "The site is not connected.")
        if reply is not None and reply.has_error():
            answer = reply.error
        elif reply is not None and self._is_own_name(member, sender(reply.content)):
            answer = reply.content
        self._replies[key] = Message(answer, reply_to=message)

    def _is_own_name(self, member: str, name: str) -> bool:
        """Check the name in a member's reply. With a wrong one it is offline until it rejoins."""
        if name in {member, ""}:
            return True
        self._misnamed.add((member, self._online.get(member)))
        warnings.warn(
            f"Refused the site with the key of {member!r}, which calls itself {name!r:.60}.",
            stacklevel=2,
        )
        return False

    def _connect(self, seconds: float, *, watched: bool = True) -> HubStatus | None:
        give_up = time.monotonic() + seconds
        while True:
            try:
                self._connection = channel.connect(hub_folder(self._consortium))
                return channel.receive(self._connection, HubStatus)
            except channel.CONNECTION_ERRORS:
                self._disconnect()
            if time.monotonic() >= give_up:
                return None
            if watched:
                self._watch()
            time.sleep(RETRY_SECONDS)

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None
        self._at_hub = set()
        self._status_at_hub = None


def run_on(
    consortium: Consortium, strategy: Any, watch: Callable[[], None] = lambda: None
) -> Result:
    """Run a strategy to its end among the members that it names, or else among all of them.

    ``watch`` is called again and again meanwhile, and may raise to stop the run.
    """
    names = list(getattr(strategy, "parties", None) or consortium.members)
    unknown = [name for name in names if name not in consortium.members]
    if unknown:
        raise SetupError(
            f"{consortium.path} has no member {listing(unknown)}. "
            f"Its members are {listing(consortium.members)}."
        )
    grid = ConsortiumGrid(consortium, names, strategy.wait, watch)
    with quiet_flower(), grid.running():
        result: Result = strategy.start(grid)
    return result
