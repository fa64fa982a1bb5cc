"""Carries one run's messages between its private connection and the hub's SuperLink."""

import time
from dataclasses import dataclass
from multiprocessing.connection import Connection

from flwr.app import Message

from flower_cl.runtime.deployment import channel
from flower_cl.runtime.deployment.hub_status import Monitor
from flower_cl.runtime.deployment.superlink import SuperLink, Unanswerable
from flower_cl.runtime.flower.internals import message_from_bytes, message_to_bytes

PAUSE_SECONDS = 0.005
"""The least time between two looks for replies, which arrive in many pieces."""
KEEP_ALIVE_SECONDS = 10.0
MOST_POSTINGS = 5
"""How often a message is sent to a site that keeps restarting, since it may be the cause."""


@dataclass
class PendingMessage:
    """A message that awaits its reply.

    Attributes
    ----------
    posted : the id of the copy that the member can fetch.
    joined : when the member that this copy is for joined.
    """

    member: str
    message: Message
    posted: str | None = None
    joined: str | None = None
    postings: int = 0


class Relay:
    """Relays the messages of one ``flower-cl run``, in a Flower run that ends with its connection.

    Until ``rejoin_deadline``, it waits for a member that has not joined since the hub started.
    """

    def __init__(self, link: SuperLink, monitor: Monitor, rejoin_deadline: float) -> None:
        self._link = link
        self._monitor = monitor
        self._rejoin_deadline = rejoin_deadline
        self._run = link.begin_run()
        self._pending: dict[str, PendingMessage] = {}

    def serve_run(self, connection: Connection, first: channel.RunRequest) -> None:
        """Handle the run's requests until it disconnects, which stops it unless it has ended."""
        try:
            self._handle(first, connection)
            while self._link.keep_alive(self._run):
                if connection.poll(KEEP_ALIVE_SECONDS):
                    self._handle(channel.receive(connection, channel.RunRequest), connection)
        finally:
            self._link.end_run(self._run)
            self._monitor.end_runs(self, "stopped")

    def _handle(self, request: channel.RunRequest, connection: Connection) -> None:
        if request.status is not None:
            self._monitor.show_run(request.status, self)
        if request.state != "running":
            for key in list(self._pending):
                self._close(key)
            self._monitor.end_runs(self, request.state, request.error)
        for key, member in request.send.items():
            self._pending[key] = PendingMessage(member, message_from_bytes(connection.recv_bytes()))
        for key in request.forget:
            self._close(key)
        give_up = time.monotonic() + request.wait
        while True:
            activity = self._link.activity
            online = self._link.online()
            replies, lost = self._gather(online)
            if replies or lost or time.monotonic() >= give_up:
                break
            time.sleep(PAUSE_SECONDS)
            self._link.wait_for_activity(activity, give_up - time.monotonic())
        response = channel.HubResponse(online=online, answered=list(replies), lost=lost)
        channel.send(connection, response, list(replies.values()))

    def _gather(self, online: dict[str, str]) -> tuple[dict[str, bytes], list[str]]:
        """Collect the replies that have come, and the ids of the messages that will get none."""
        replies = {}
        lost = []
        for key, pending in self._pending.items():
            try:
                reply = self._advance(pending, online.get(pending.member))
            except Unanswerable:
                lost.append(key)
                continue
            if reply is not None:
                replies[key] = message_to_bytes(reply)
        for key in [*replies, *lost]:
            self._close(key)
        return replies, lost

    def _advance(self, pending: PendingMessage, joined: str | None) -> Message | None:
        if pending.posted is not None:
            reply = self._link.reply(pending.posted)
            if reply is not None:
                return reply
        if joined is None:
            if self._link.is_awaited(pending.member) and time.monotonic() < self._rejoin_deadline:
                return None
            raise Unanswerable
        if joined != pending.joined:
            self._post(pending, joined)
        return None

    def _post(self, pending: PendingMessage, joined: str) -> None:
        """Post a new copy of a message, since a site that rejoins has forgotten the old one."""
        if pending.postings == MOST_POSTINGS:
            raise Unanswerable
        if pending.posted is not None:
            self._link.withdraw(pending.posted)
        pending.posted = self._link.post(self._run, pending.member, pending.message)
        pending.joined = joined
        pending.postings += 1

    def _close(self, key: str) -> None:
        pending = self._pending.pop(key, None)
        if pending is not None and pending.posted is not None:
            self._link.withdraw(pending.posted)
