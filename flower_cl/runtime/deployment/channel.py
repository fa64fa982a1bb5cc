"""How a run talks to the hub on its machine.

The hub listens on loopback, and writes the port and a secret to its private folder. Each side
proves to the other that it knows the secret, so no other user of the machine can take either part.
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
from flower_cl.runtime.deployment import pace
from flower_cl.runtime.deployment.connections import Connections
from flower_cl.storage.files import write_atomically

HOST = "127.0.0.1"
CONTACT = "operator.json"
SILENCE_SECONDS = 60.0
MOST_STRANGERS = 64
BROKEN = (OSError, EOFError, AuthenticationError, ValidationError)


class Contact(BaseModel):
    """How to reach the hub, as its private folder has it."""

    port: int
    secret: str


class Greeting(BaseModel):
    """The hub's first word: which consortium file it started with."""

    fingerprint: str


class Order(BaseModel):
    """What a run wants. A frame follows for each message in ``send``.

    Attributes
    ----------
    send : the member for each new message, by the message's id.
    forget : the messages whose replies are no longer wanted.
    linger : the seconds for which the hub may wait for a reply to report.
    """

    send: dict[str, str] = {}
    forget: list[str] = []
    linger: float = 0.0


class Report(BaseModel):
    """What the hub has for a run. A frame follows for each reply.

    Attributes
    ----------
    online : when each connected member joined.
    answered, lost : ids of the run's messages.
    """

    online: dict[str, str]
    answered: list[str]
    lost: list[str]


Head = TypeVar("Head", bound=BaseModel)


def send(connection: Connection, head: BaseModel, frames: list[bytes]) -> None:
    """Send a head and the frames that it announces."""
    connection.send_bytes(head.model_dump_json().encode())
    for frame in frames:
        connection.send_bytes(frame)


def receive(connection: Connection, kind: type[Head]) -> Head:
    """The next head. Its frames are still to be read."""
    _await(connection)
    return kind.model_validate_json(connection.recv_bytes())


def listen(folder: Path, attend: Callable[[Connection], None]) -> None:
    """From now on, ``attend`` to each run that connects, in a thread of its own."""
    secret = secrets.token_bytes(32)
    listener = socket.create_server((HOST, 0), backlog=socket.SOMAXCONN)
    listener.settimeout(pace.SWEEP)
    connections = Connections(MOST_STRANGERS)

    def admit(accepted: socket.socket) -> None:
        with accepted, suppress(*BROKEN), Connection(accepted.dup().detach()) as connection:
            try:
                deliver_challenge(connection, secret)
                answer_challenge(connection, secret)
            finally:
                connections.release(accepted)
            attend(connection)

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
                time.sleep(pace.ACCEPT_RETRY)

    threading.Thread(target=accept, daemon=True).start()
    contact = Contact(port=listener.getsockname()[1], secret=secret.hex())
    write_atomically(folder / CONTACT, contact.model_dump_json().encode())


def connect(folder: Path) -> Connection:
    """A connection to the hub whose folder this is. Raises one of ``BROKEN`` if it isn't up."""
    try:
        contact = Contact.model_validate_json((folder / CONTACT).read_bytes())
    except PermissionError:
        raise SetupError(
            f"{folder} can't be read. Start the run as the user who runs flower-cl serve."
        ) from None
    secret = bytes.fromhex(contact.secret)
    connection = Client((HOST, contact.port))
    try:
        _await(connection)
        answer_challenge(connection, secret)
        deliver_challenge(connection, secret)
    except AssertionError as error:  # Python 3.11's word for another program on the port
        connection.close()
        raise AuthenticationError from error
    return connection


def _await(connection: Connection) -> None:
    if not connection.poll(SILENCE_SECONDS):
        raise TimeoutError
