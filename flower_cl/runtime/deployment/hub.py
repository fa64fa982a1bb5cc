"""The hub: a public port for the members, a private one for runs, and a relay between them."""

import logging
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from multiprocessing.connection import Connection
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding
from filelock import FileLock, Timeout
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from flower_cl.errors import SetupError, listing
from flower_cl.runtime.deployment import channel, news, timeouts
from flower_cl.runtime.deployment.auth import AuthMiddleware
from flower_cl.runtime.deployment.certificates import certify, hub_folder, hub_number
from flower_cl.runtime.deployment.hub_status import HubStatus, Monitor
from flower_cl.runtime.deployment.port import Port
from flower_cl.runtime.deployment.relay import Relay
from flower_cl.runtime.deployment.superlink import SuperLink
from flower_cl.scenario.consortium import Address, Consortium
from flower_cl.scenario.members import MemberChange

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
        # Flower logs every request, and logs as an error whatever it refuses.
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        _allow_more_files()
        Hub(Consortium.read(path), certificate, port, log).run_until_stopped()


class Hub:
    """Serves a consortium, and follows the members in its file. The address and certificate stay.

    ``certificate`` is the file with the hub's own key and certificate.
    """

    def __init__(
        self,
        consortium: Consortium,
        certificate: Path,
        listener: socket.socket,
        log: Callable[[str], None],
    ) -> None:
        self._authority = consortium.certificate()
        pem = self._authority.public_bytes(Encoding.PEM).decode()
        self._served = replace(consortium, certificate_source=pem)
        self._list_hash = news.list_hash(consortium.lines)
        self._sites_hashes: dict[str, str] = {}
        self._problem: str | None = None
        self._reading = threading.Lock()
        self._log = log
        self._number = hub_number(self._authority)
        self._monitor = Monitor(hub_folder(consortium), log)
        self._link = SuperLink(consortium.members, on_join=lambda _: self._note_online())
        self._fleet = self._link.app()
        self._port = Port(listener, certificate, AuthMiddleware(self._app, self._identify))
        self._rejoin_deadline = time.monotonic() + timeouts.REJOIN

    def run_until_stopped(self) -> None:
        """Serve both ports until a signal comes."""
        stopped = threading.Event()
        channel.listen(hub_folder(self._served), self._serve_command)
        threading.Thread(target=self._sweep, args=[stopped], daemon=True).start()
        self._log(f"The consortium's fingerprint is {self._served.fingerprint()}")
        self._log(f"Serving {listing(self._served.members)} at {self._served.address}.")
        try:
            self._port.run_until_stopped()
        finally:
            stopped.set()
            self._monitor.save(self._served.members)

    def _sweep(self, stopped: threading.Event) -> None:
        while not stopped.wait(timeouts.SWEEP):
            self._follow_file()
            self._note_online()
            self._monitor.end_abandoned_runs()
            self._monitor.save_if_due(self._served.members)

    def _note_online(self) -> None:
        self._monitor.note_online(self._link.online)

    def _serve_command(self, connection: Connection) -> None:
        """Greet a command with the status. If it goes on to send a request, it is a run."""
        self._follow_file()
        self._note_online()
        channel.send(connection, self._status(), [])
        first = channel.receive(connection, channel.RunRequest, patience=None)
        Relay(self._link, self._monitor, self._rejoin_deadline).serve_run(connection, first)

    def _status(self) -> HubStatus:
        status = self._monitor.status(self._served.members)
        for name, member in status.members.items():
            if name in self._sites_hashes:
                member.same_list = self._sites_hashes[name] == self._list_hash
        status.serving = True
        status.fingerprint = self._served.fingerprint()
        status.problem = self._problem
        return status

    def _follow_file(self) -> None:
        """Take up the file's members, and log each new problem with the file once."""
        with self._reading:
            problem = self._read_file()
            if problem is not None and problem != self._problem:
                self._log(problem)
            self._problem = problem

    def _read_file(self) -> str | None:
        """Serve the file's members, and return why the hub still differs from the file, if so."""
        path = self._served.path
        try:
            written = Consortium.read(path)
            authority = written.certificate()
        except Exception as error:  # no edit, and no lack of open files, may stop the hub
            return f"{error}\nUntil that is put right, the hub keeps its members."
        self._take_members(written)
        if (written.address, authority) == (self._served.address, self._authority):
            return None
        return (
            f"The address or certificate in {path} has changed since flower-cl serve started. "
            "Restart that, and send every site the file."
        )

    def _take_members(self, written: Consortium) -> None:
        if written.lines == self._served.lines:
            return
        change = MemberChange.between(self._served.lines, written.lines)
        self._link.set_members(written.members)
        self._served = replace(self._served, members=written.members)
        self._list_hash = news.list_hash(written.lines)
        for name in [*change.removed, *change.replaced]:
            self._port.drop_member(name)
        self._log(
            f"The new member list {change}. "
            f"The consortium's fingerprint is now {self._served.fingerprint()}"
        )

    def _identify(self, headers: Headers) -> str:
        member = self._link.identify(self._number, headers)
        self._monitor.seen(member)
        return member

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer a member's request, with the header by which it sees whether there is news."""
        member = scope["user"]

        async def send_with_header(message: Message) -> None:
            if message["type"] == "http.response.start":
                value = f"{self._list_hash[:16]}-{self._monitor.changes_for(member)}"
                message["headers"] = [*message["headers"], (news.HEADER.encode(), value.encode())]
            await send(message)

        app = self._fleet
        if scope["path"] == news.PATH:
            app = await self._news(Request(scope, receive))
        await app(scope, receive, send_with_header)

    async def _news(self, request: Request) -> Response:
        try:
            query = news.Query.model_validate_json(await request.body())
        except (ValidationError, ClientDisconnect):
            return Response(status_code=HTTPStatus.BAD_REQUEST)
        self._sites_hashes[request.user] = query.members
        answer = news.News.model_construct(
            members=None if query.members == self._list_hash else self._served.lines,
            runs=self._monitor.states_for(request.user, query.runs),
        )
        return Response(answer.model_dump_json(), media_type="application/json")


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
