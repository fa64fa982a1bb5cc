"""The private connection between the hub and a run, or another command, on its machine.

The hub listens on loopback, and writes the port and a secret to its private folder. Each side
proves to the other that it knows the secret, so no other user of the machine can pose as either.
The hub then sends its ``HubStatus``, and answers each ``RunRequest``.
"""

import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import (
    Client,
    Connection,
    answer_challenge,
    deliver_challenge,
)
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from flower_cl.errors import SetupError
from flower_cl.runtime.deployment import timeouts
from flower_cl.runtime.deployment.connections import Connections
from flower_cl.runtime.deployment.hub_status import HubStatus
from flower_cl.runtime.deployment.news import RunState
from flower_cl.server.status import RunStatus
from flower_cl.storage.files import write_atomically

HOST = "127.0.0.1"
ENDPOINT_FILE = "operator.json"
SILENCE_SECONDS = 60.0
MOST_ANONYMOUS = 64
CONNECTION_ERRORS = (OSError, EOFError, AuthenticationError, ValidationError)


class Endpoint(BaseModel):
    """The hub's loopback port and secret, as stored in its private folder."""

    port: int
    secret: str


class RunRequest(BaseModel):
    """What a run asks of the hub. A frame follows for each message in ``send``.

    Attributes
    ----------
    send : the member for each new message, by the message's id.
    forget : the messages whose replies are no longer wanted.
    wait : the seconds for which the hub may wait for a reply to report.
    status : the run's, if the hub doesn't have it yet.
    state, error : how the run has ended, in its last request.
    """

    send: dict[str, str] = {}
    forget: list[str] = []
    wait: float = 0.0
    status: RunStatus | None = None
    state: RunState = "running"
    error: str | None = None


class HubResponse(BaseModel):
    """The hub's response to a ``RunRequest``. A frame follows for each reply.

    Attributes
    ----------
    online : when each connected member joined.
    answered, lost : ids of the run's messages.
    """

    online: dict[str, str]
    answered: list[str]
    lost: list[str]


Header = TypeVar("Header", bound=BaseModel)


def send(connection: Connection, header: BaseModel, frames: list[bytes]) -> None:
    """Send a header and the frames that it announces."""
    connection.send_bytes(header.model_dump_json().encode())
    for frame in frames:
        connection.send_bytes(frame)


def receive(
    connection: Connection, kind: type[Header], patience: float | None = SILENCE_SECONDS
) -> Header:
    """Read the next header, within ``patience`` seconds. Its frames are still to be read."""
    _await(connection, patience)
    return kind.model_validate_json(connection.recv_bytes())


def listen(folder: Path, serve_run: Callable[[Connection], None]) -> None:
    """Start listening, and call ``serve_run`` in a new thread for each run that connects."""
    secret = secrets.token_bytes(32)
    listener = socket.create_server((HOST, 0), backlog=socket.SOMAXCONN)
    listener.settimeout(timeouts.SWEEP)
    connections = Connections(MOST_ANONYMOUS)

    def admit(accepted: socket.socket) -> None:
        with (
            accepted,
            suppress(*CONNECTION_ERRORS),
            Connection(accepted.dup().detach()) as connection,
        ):
            try:
                deliver_challenge(connection, secret)
                answer_challenge(connection, secret)
            finally:
                connections.release(accepted)
            serve_run(connection)

    def accept() -> None:
        while True:
            try:
                accepted, _ = listener.accept()
                connections.arrive(accepted, HOST)
                threading.Thread(target=admit, args=[accepted], daemon=True).start()
            except TimeoutError:
                connections.drop_late()
            except (OSError, RuntimeError):  # no more files or threads, for now
                connections.drop_late()
                time.sleep(timeouts.ACCEPT_RETRY)

    threading.Thread(target=accept, daemon=True).start()
    endpoint = Endpoint(port=listener.getsockname()[1], secret=secret.hex())
    write_atomically(folder / ENDPOINT_FILE, endpoint.model_dump_json().encode())


def connect(folder: Path) -> Connection:
    """Connect to the hub that owns this folder, or raise one of ``CONNECTION_ERRORS``."""
    try:
        endpoint = Endpoint.model_validate_json((folder / ENDPOINT_FILE).read_bytes())
    except PermissionError:
        raise SetupError(
            f"{folder} can't be read. Run this as the user who runs flower-cl serve."
        ) from None
    secret = bytes.fromhex(endpoint.secret)
    connection = Client((HOST, endpoint.port))
    try:
        _await(connection)
        answer_challenge(connection, secret)
        deliver_challenge(connection, secret)
    except AssertionError as error:  # Python 3.11 raises this if another program has the port
        connection.close()
        raise AuthenticationError from error
    return connection


def ask_status(folder: Path) -> HubStatus | None:
    """The status of the hub that owns this folder, or None if it isn't running.

    The hub reads its consortium file before it answers.
    """
    try:
        with connect(folder) as connection:
            return receive(connection, HubStatus)
    except CONNECTION_ERRORS:
        return None


def _await(connection: Connection, patience: float | None = SILENCE_SECONDS) -> None:
    if not connection.poll(patience):
        raise TimeoutError
