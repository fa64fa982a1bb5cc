"""How much memory is free, and whether that is enough for the parties in this process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def spare_memory() -> int | None:
    """The bytes that this process may still take, or None where the system doesn't say.

    It is the least that the machine, its container and ``ulimit`` allow.
    """
    if sys.platform == "win32":
        return None
    import resource

    own = _sizes_in("/proc/self/status")
    machine = _sizes_in("/proc/meminfo")
    if "MemAvailable" in machine:
        spare = [machine["MemAvailable"] + machine.get("SwapFree", 0)]
    else:
        spare = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # with no limit, it says "max"
            spare.append(int(Path(path).read_bytes()) - own.get("VmRSS", 0))
    for kind, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            spare.append(limit - own.get(used, 0))
    return max(min(spare), 0)


def _sizes_in(path: str) -> dict[str, int]:
    """Read the lines such as ``VmRSS: 1024 kB`` from a file in /proc, as bytes by name."""
    sizes = {}
    with suppress(OSError):
        for line in Path(path).read_text(encoding="ascii", errors="replace").splitlines():
            name, _, size = line.partition(":")
            if size.endswith(" kB"):
                sizes[name] = int(size.removesuffix(" kB")) * 1024
    return sizes


MEGABYTE = 10**6


class Need(NamedTuple):
    """The bytes of memory that a party has ``kept`` through a run, and takes in ``passing``."""

    kept: int
    passing: int


_declared: ContextVar[list[Need] | None] = ContextVar("needs", default=None)


@contextmanager
def collect_needs() -> Iterator[list[Need]]:
    """Collect every need that is declared in this block. Other processes' are not included."""
    needs: list[Need] = []
    token = _declared.set(needs)
    try:
        yield needs
    finally:
        _declared.reset(token)


def declare_need(need: Need) -> None:
    """Add a need to the enclosing ``collect_needs`` block, if there is one."""
    needs = _declared.get()
    if needs is not None:
        needs.append(need)


def shortage(*needs: Need) -> str | None:
    """Say how much memory is needed and how much is free, or return None if there is enough.

    The parties run one at a time, so only the largest ``passing`` need counts.
    """
    needed = sum(need.kept for need in needs) + max(need.passing for need in needs)
    spare = spare_memory()
    if spare is None or needed <= spare:
        return None
    return f"about {needed / MEGABYTE:,.0f} MB of memory, and {spare / MEGABYTE:,.0f} MB is free"
