"""The hub: a public port for the members, a private one for runs, and a relay between them."""

import logging
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from filelock import FileLock, Timeout
from flwr.app import Message

from flower_cl.errors import SetupError, listing
from flower_cl.runtime.deployment import channel, timeouts
from flower_cl.runtime.deployment.auth import AuthMiddleware
from flower_cl.runtime.deployment.certificates import certify, hub_folder, hub_number
from flower_cl.runtime.deployment.port import Port
from flower_cl.runtime.deployment.superlink import SuperLink, Unanswerable
from flower_cl.runtime.flower.internals import message_from_bytes, message_to_bytes
from flower_cl.scenario.consortium import Address, Consortium

POLL_SECONDS = 0.01
KEEP_ALIVE_SECONDS = 10.0
MOST_POSTINGS = 5
"""How often a message is sent to a site that keeps restarting, since it may be the cause."""
BACKLOG = 2048


def serve(path: Path, interface: str | None, log: Callable[[str], None]) -> None:
    """Serve the consortium of this file until a signal stops the process."""
    consortium = Consortium.read(path)
    folder = hub_folder(consortium)
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(0o700)
    try:
        held = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise SetupError(f"{path} is being served already.") from None
    bound = Address(interface or _default_interface(consortium.address), consortium.address.port)
    with held, _bind(bound) as port:
        is_new = not consortium.has_certificate
        certificate = certify(consortium, bound.host)
        if is_new:
            log(f"Wrote the certificate to {consortium.certificate_source or path}. Sites need it.")
        _run(Consortium.read(path), certificate, port, log)


def _run(
    consortium: Consortium, certificate: Path, port: socket.socket, log: Callable[[str], None]
) -> None:
    # Flower logs every request, and logs as an error whatever it refuses.
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    _allow_more_files()
    link = SuperLink(consortium.members, on_join=lambda name: log(f"{name!r} has joined."))
    greeting = channel.Greeting(fingerprint=consortium.fingerprint())
    rejoin_deadline = time.monotonic() + timeouts.REJOIN

    def serve_run(connection: Connection) -> None:
        channel.send(connection, greeting, [])
        Relay(link, rejoin_deadline).serve_run(connection)

    auth = AuthMiddleware(link.app(), partial(link.identify, hub_number(consortium.certificate())))
    channel.listen(hub_folder(consortium), serve_run)
    log(f"The consortium's fingerprint is {greeting.fingerprint}")
    log(f"Serving {listing(consortium.members)} at {consortium.address}.")
    Port(port, certificate, auth).run_until_stopped()


def _allow_more_files() -> None:
    """Raise the limit on open files as far as a process may. The usual one fits 200 members."""
    if sys.platform != "win32":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _default_interface(address: Address) -> str:
    if address.host == "localhost":
        return "127.0.0.1"
    if address.is_loopback:
        return address.host
    if ":" in address.host:
        return "::"
    return "0.0.0.0"


def _bind(address: Address) -> socket.socket:
    family = socket.AF_INET
    if ":" in address.host:
        family = socket.AF_INET6
    both = address.host == "::" and socket.has_dualstack_ipv6()
    try:
        port = socket.create_server(
            (address.host, address.port), family=family, backlog=BACKLOG, dualstack_ipv6=both
        )
    except OSError as error:
        raise SetupError(
            f"Can't listen at {address}: {error.strerror}. Free the port, change the "
            "consortium's address, or name one of this machine's interfaces with --host."
        ) from None
    port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return port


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

    def __init__(self, link: SuperLink, rejoin_deadline: float) -> None:
        self._link = link
        self._rejoin_deadline = rejoin_deadline
        self._run = link.begin_run()
        self._pending: dict[str, PendingMessage] = {}

    def serve_run(self, connection: Connection) -> None:
        """Handle the run's requests until it disconnects."""
        try:
            while self._link.keep_alive(self._run):
                if connection.poll(KEEP_ALIVE_SECONDS):
                    self._handle_request(connection)
        finally:
            self._link.end_run(self._run)

    def _handle_request(self, connection: Connection) -> None:
        request = channel.receive(connection, channel.RunRequest)
        for key, member in request.send.items():
            self._pending[key] = PendingMessage(member, message_from_bytes(connection.recv_bytes()))
        for key in request.forget:
            self._close(key)
        give_up = time.monotonic() + request.wait
        while True:
            online = self._link.online()
            replies, lost = self._gather(online)
            if replies or lost or time.monotonic() >= give_up:
                break
            time.sleep(POLL_SECONDS)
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
