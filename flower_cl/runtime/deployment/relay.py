"""The hub's side of one run: its messages on their way to the members and back."""

import time
from dataclasses import dataclass
from multiprocessing.connection import Connection

from flwr.app import Message

from flower_cl.runtime.deployment import channel
from flower_cl.runtime.deployment.superlink import SuperLink, Unanswerable
from flower_cl.runtime.flower.internals import message_from_bytes, message_to_bytes

GLANCE_SECONDS = 0.01
KEEP_ALIVE_SECONDS = 10.0
MOST_POSTINGS = 5
"""A message that a site keeps restarting over may be what brings it down."""


@dataclass
class Errand:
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
    """A Flower run that lasts as long as one connection from ``flower-cl run``.

    Until the time ``regathered``, a member that has yet to join is waited for.
    """

    def __init__(self, link: SuperLink, regathered: float) -> None:
        self._link = link
        self._regathered = regathered
        self._run = link.begin_run()
        self._errands: dict[str, Errand] = {}

    def attend(self, connection: Connection) -> None:
        """Carry out the run's orders until it hangs up."""
        try:
            while self._link.keep_alive(self._run):
                if connection.poll(KEEP_ALIVE_SECONDS):
                    self._obey(connection)
        finally:
            self._link.end_run(self._run)

    def _obey(self, connection: Connection) -> None:
        order = channel.receive(connection, channel.Order)
        for key, member in order.send.items():
            self._errands[key] = Errand(member, message_from_bytes(connection.recv_bytes()))
        for key in order.forget:
            self._close(key)
        give_up = time.monotonic() + order.linger
        while True:
            online = self._link.online()
            replies, lost = self._gather(online)
            if replies or lost or time.monotonic() >= give_up:
                break
            time.sleep(GLANCE_SECONDS)
        report = channel.Report(online=online, answered=list(replies), lost=lost)
        channel.send(connection, report, list(replies.values()))

    def _gather(self, online: dict[str, str]) -> tuple[dict[str, bytes], list[str]]:
        """The replies that have come, and the messages that will get none."""
        replies = {}
        lost = []
        for key, errand in self._errands.items():
            try:
                reply = self._advance(errand, online.get(errand.member))
            except Unanswerable:
                lost.append(key)
                continue
            if reply is not None:
                replies[key] = message_to_bytes(reply)
        for key in [*replies, *lost]:
            self._close(key)
        return replies, lost

    def _advance(self, errand: Errand, joined: str | None) -> Message | None:
        if errand.posted is not None:
            reply = self._link.reply(errand.posted)
            if reply is not None:
                return reply
        if joined is None:
            if self._link.is_awaited(errand.member) and time.monotonic() < self._regathered:
                return None
            raise Unanswerable
        if joined != errand.joined:
            self._post(errand, joined)
        return None

    def _post(self, errand: Errand, joined: str) -> None:
        """A site that has been away has forgotten what it was asked, so it gets a new copy."""
        if errand.postings == MOST_POSTINGS:
            raise Unanswerable
        if errand.posted is not None:
            self._link.withdraw(errand.posted)
        errand.posted = self._link.post(self._run, errand.member, errand.message)
        errand.joined = joined
        errand.postings += 1

    def _close(self, key: str) -> None:
        errand = self._errands.pop(key, None)
        if errand is not None and errand.posted is not None:
            self._link.withdraw(errand.posted)
