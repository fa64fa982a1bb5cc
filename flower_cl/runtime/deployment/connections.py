"""The connections that one of the hub's ports holds open, and when each must go.

A connection is a stranger's until it proves who it is. When strangers hold too many, one of
theirs is dropped and the newcomer stays: refusing the newcomer would let them keep members out.
"""

import socket
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv6Address, IPv6Network, ip_address

from flower_cl.runtime.deployment import pace

MOST_PER_MEMBER = 16
"""A site has about five at once."""

FILES_PER_STRANGER = 8
"""So that strangers, on both ports together, never hold half of the files that may be open."""


@dataclass(frozen=True)
class _Lease:
    holder: str
    ends: float


class Connections:
    """Drops a connection that is late, or one too many. Any thread may call it.

    To drop one is to shut its socket down. Whatever reads the socket then sees its end and
    closes it, in a TLS handshake as in a request.
    """

    def __init__(self, most_strangers: int) -> None:
        self._most_strangers = most_strangers
        if sys.platform != "win32":
            import resource

            files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            if files != resource.RLIM_INFINITY:
                self._most_strangers = min(most_strangers, files // FILES_PER_STRANGER)
        self._strangers: dict[socket.socket, _Lease] = {}
        self._members: dict[str, dict[socket.socket, _Lease]] = {}
        self._lock = threading.Lock()

    def arrive(self, connection: socket.socket, host: str) -> None:
        """Note a stranger's connection. For room, the source with the most loses its oldest."""
        with self._lock:
            _prune(self._strangers)
            if len(self._strangers) >= self._most_strangers:
                held = Counter(lease.holder for lease in self._strangers.values())
                crowd = max(held, key=held.__getitem__)
                oldest = next(x for x, lease in self._strangers.items() if lease.holder == crowd)
                _drop(self._strangers, oldest)
            self._strangers[connection] = _Lease(source(host), time.monotonic() + pace.PROOF)

    def renew(self, connection: socket.socket, member: str) -> None:
        """Note that a member has sent something. For room, it loses its longest silent one."""
        with self._lock:
            self._strangers.pop(connection, None)
            own = self._members.setdefault(member, {})
            if own.pop(connection, None) is None:
                _prune(own)
                if len(own) >= MOST_PER_MEMBER:
                    _drop(own, next(iter(own)))
            own[connection] = _Lease(member, time.monotonic() + pace.STALLED)

    def release(self, connection: socket.socket) -> None:
        """Leave a stranger's connection alone from now on."""
        with self._lock:
            self._strangers.pop(connection, None)

    def drop_late(self) -> None:
        """Drop each connection whose time is up."""
        with self._lock:
            for leases in (self._strangers, *self._members.values()):
                _prune(leases)


def source(host: str) -> str:
    """Who an address counts as. One IPv6 machine may have a whole /64.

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
