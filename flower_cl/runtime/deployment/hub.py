"""Serving a consortium: one port for its members, and a private way in for runs."""

import logging
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from filelock import FileLock, Timeout

from flower_cl.errors import SetupError, listing
from flower_cl.runtime.deployment import channel, pace
from flower_cl.runtime.deployment.authority import certify, hub_folder, hub_number
from flower_cl.runtime.deployment.door import Door
from flower_cl.runtime.deployment.port import Port
from flower_cl.runtime.deployment.relay import Relay
from flower_cl.runtime.deployment.superlink import SuperLink
from flower_cl.scenario.consortium import Address, Consortium

BACKLOG = 2048


def serve(path: Path, interface: str | None, say: Callable[[str], None]) -> None:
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
            say(f"Wrote the certificate to {consortium.certificate_source or path}. Sites need it.")
        _run(Consortium.read(path), certificate, port, say)


def _run(
    consortium: Consortium, certificate: Path, port: socket.socket, say: Callable[[str], None]
) -> None:
    # Flower logs every request, and logs as an error whatever it refuses.
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    _allow_more_files()
    link = SuperLink(consortium.members, on_join=lambda name: say(f"{name!r} has joined."))
    greeting = channel.Greeting(fingerprint=consortium.fingerprint())
    regathered = time.monotonic() + pace.REGATHERING

    def attend(connection: Connection) -> None:
        channel.send(connection, greeting, [])
        Relay(link, regathered).attend(connection)

    door = Door(link.app(), partial(link.identify, hub_number(consortium.certificate())))
    channel.listen(hub_folder(consortium), attend)
    say(f"The consortium's fingerprint is {greeting.fingerprint}")
    say(f"Serving {listing(consortium.members)} at {consortium.address}.")
    Port(port, certificate, door).run_until_stopped()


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
