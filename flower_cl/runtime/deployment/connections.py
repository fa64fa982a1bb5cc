"""Limits how many connections one of the hub's ports holds open, and for how long.

A connection is anonymous until it authenticates. When too many are, an old one is dropped and the
new one stays, since refusing new ones would let anyone keep the members out.
"""

import socket
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv6Address, IPv6Network, ip_address

from flower_cl.runtime.deployment import timeouts

MOST_PER_MEMBER = 16
"""A site has about five at once."""

FILES_PER_ANONYMOUS = 8
"""Keeps anonymous connections, on both ports together, under half of the limit on open files."""


@dataclass(frozen=True)
class _Lease:
    holder: str
    ends: float


class Connections:
    """Tracks a port's connections, and drops those that time out or exceed a limit.

    Any thread may call it. To drop a connection is to shut its socket down. Whatever reads the
    socket then sees its end and closes it, in a TLS handshake as in a request.
    """

    def __init__(self, most_anonymous: int) -> None:
        self._most_anonymous = most_anonymous
        if sys.platform != "win32":
            import resource

            files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            if files != resource.RLIM_INFINITY:
                self._most_anonymous = min(most_anonymous, files // FILES_PER_ANONYMOUS)
        self._anonymous: dict[socket.socket, _Lease] = {}
        self._members: dict[str, dict[socket.socket, _Lease]] = {}
        self._lock = threading.Lock()

    def arrive(self, connection: socket.socket, host: str) -> None:
        """Add an anonymous connection. At the limit, the source with the most loses its oldest."""
        with self._lock:
            _prune(self._anonymous)
            if len(self._anonymous) >= self._most_anonymous:
                held = Counter(lease.holder for lease in self._anonymous.values())
                busiest = max(held, key=held.__getitem__)
                oldest = next(x for x, lease in self._anonymous.items() if lease.holder == busiest)
                _drop(self._anonymous, oldest)
            self._anonymous[connection] = _Lease(
                source(host), time.monotonic() + timeouts.AUTHENTICATION
            )

    def renew(self, connection: socket.socket, member: str) -> None:
        """Record that a member sent data. At the limit, it loses its longest idle connection."""
        with self._lock:
            self._anonymous.pop(connection, None)
            own = self._members.setdefault(member, {})
            if own.pop(connection, None) is None:
                _prune(own)
                if len(own) >= MOST_PER_MEMBER:
                    _drop(own, next(iter(own)))
            own[connection] = _Lease(member, time.monotonic() + timeouts.STALLED)

    def release(self, connection: socket.socket) -> None:
        """Stop tracking an anonymous connection, so that it is never dropped."""
        with self._lock:
            self._anonymous.pop(connection, None)

    def drop_member(self, member: str) -> None:
        """Drop all of a member's connections."""
        with self._lock:
            leases = self._members.pop(member, {})
            for connection in list(leases):
                _drop(leases, connection)

    def drop_late(self) -> None:
        """Drop each connection whose time is up."""
        with self._lock:
            for leases in (self._anonymous, *self._members.values()):
                _prune(leases)


def source(host: str) -> str:
    """Return the source that an address counts as. One IPv6 machine may have a whole /64.

    >>> source("2001:db8::7"), source("::ffff:192.0.2.7")
    ('2001:db8::/64', '192.0.2.7')
    """
    address = ip_address(host)
    if isinstance(address, IPv6Address):
        return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return host


def _prune(leases: dict[socket.socket, _Lease]) -> None:
    now = time.monotonic()
    for connection in [x for x, lease in leases.items() if x.fileno() < 0 or lease.ends <= now]:
        _drop(leases, connection)


def _drop(leases: dict[socket.socket, _Lease], connection: socket.socket) -> None:
    del leases[connection]
    with suppress(OSError):  # it is closed already
        connection.shutdown(socket.SHUT_RDWR)
