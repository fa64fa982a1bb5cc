"""The hub's public port: HTTP over TLS, with limits that hold from the moment of connecting.

uvicorn alone sees a connection only after its handshake, and limits neither the number of
connections nor the time that a request takes to arrive.
"""

import asyncio
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

import uvicorn
from starlette.types import Scope
from uvicorn.protocols.http.h11_impl import H11Protocol

from flower_cl.runtime.deployment import timeouts
from flower_cl.runtime.deployment.auth import AuthMiddleware, Refused
from flower_cl.runtime.deployment.connections import Connections

MOST_ANONYMOUS = 128
"""The limit on connections that have not authenticated. Each can fill 0.6 MB of TLS buffers."""

HEAD_BYTES = 8 * 1024
"""The limit on a request's line and headers. A site's take under 1 KiB."""


class Port(uvicorn.Server):
    """Serves the app behind ``auth`` on a listening socket."""

    def __init__(self, listener: socket.socket, certificate: Path, auth: AuthMiddleware) -> None:
        config = uvicorn.Config(
            auth,
            ssl_certfile=certificate,
            lifespan="off",
            ws="none",
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            h11_max_incomplete_event_size=HEAD_BYTES - 1,
            timeout_keep_alive=timeouts.IDLE,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)
        self._listener = listener
        self._auth = auth
        self._connections = Connections(MOST_ANONYMOUS)

    def run_until_stopped(self) -> None:
        """Serve until a signal comes. uvicorn gets no socket, since ``main_loop`` accepts."""
        self.run(sockets=[])

    def drop_member(self, member: str) -> None:
        """Close a member's connections, even those in the middle of a request."""
        self._connections.drop_member(member)

    async def main_loop(self) -> None:
        """Accept connections for as long as uvicorn runs."""
        async with asyncio.TaskGroup() as tasks:
            own = [tasks.create_task(self._accept()), tasks.create_task(self._drop_late())]
            await super().main_loop()
            for task in own:
                task.cancel()

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        self._listener.setblocking(False)
        handshakes: set[asyncio.Task[None]] = set()  # the loop keeps no task alive
        while True:
            try:
                connection, peer = await loop.sock_accept(self._listener)
            except OSError:  # as when no more files can be opened
                await asyncio.sleep(timeouts.ACCEPT_RETRY)
                continue
            self._connections.arrive(connection, peer[0])
            handshake = loop.create_task(self._handshake(connection))
            handshakes.add(handshake)
            handshake.add_done_callback(handshakes.discard)
            await asyncio.sleep(0)  # serve the open connections between any two new ones

    async def _handshake(self, connection: socket.socket) -> None:
        def on_data(member: str) -> None:
            self._connections.renew(connection, member)

        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: _Protocol(self, self._auth, on_data),
                connection,
                ssl=self.config.ssl,
                # A slow link may still be taking a response when its connection counts as idle.
                ssl_shutdown_timeout=timeouts.STALLED,
            )
        except OSError as error:
            # Without uvloop, a cycle through these frames would keep the buffers until collected.
            traceback.clear_frames(error.__traceback__)

    async def _drop_late(self) -> None:
        while True:
            await asyncio.sleep(timeouts.SWEEP)
            self._connections.drop_late()


class _Protocol(H11Protocol):
    """Parses only ``HEAD_BYTES`` of a connection, unless its first request authenticates.

    ``on_data`` is called with the member's name whenever a member sends something.
    """

    def __init__(
        self, server: uvicorn.Server, auth: AuthMiddleware, on_data: Callable[[str], None]
    ) -> None:
        super().__init__(server.config, server.server_state, app_state={})
        self._auth = auth
        self._on_data = on_data
        self._member: str | None = None
        self._unparsed = HEAD_BYTES

    def data_received(self, data: bytes) -> None:
        if self._unparsed:
            head, data = data[: self._unparsed], data[self._unparsed :]
            self._unparsed -= len(head)
            super().data_received(head)
            if self.scope is not None:
                self._unparsed = 0
                with suppress(Refused):  # the middleware responds, and closes the connection
                    self._member = self._auth.admit(cast(Scope, self.scope))
        if self._member is not None:
            self._on_data(self._member)
            if data:
                super().data_received(data)
