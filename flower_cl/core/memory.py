"""How much more memory this process may take."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def spare_memory() -> int | None:
    """In bytes, by the machine, its container and ``ulimit``. None where the system won't say."""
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
    """The bytes on each line such as ``VmRSS: 1024 kB``, in one of Linux's files."""
    sizes = {}
    with suppress(OSError):
        for line in Path(path).read_text(encoding="ascii", errors="replace").splitlines():
            name, _, size = line.partition(":")
            if size.endswith(" kB"):
                sizes[name] = int(size.removesuffix(" kB")) * 1024
    return sizes


# Adding up the memory that the parties in this process expect to need.

MEGABYTE = 10**6


class Need(NamedTuple):
    """Bytes that are ``kept`` through a run, and more that are taken in ``passing``."""

    kept: int
    passing: int


_declared: ContextVar[list[Need] | None] = ContextVar("needs", default=None)


@contextmanager
def collect_needs() -> Iterator[list[Need]]:
    """All that are declared meanwhile. A party in another process is not among them."""
    needs: list[Need] = []
    token = _declared.set(needs)
    try:
        yield needs
    finally:
        _declared.reset(token)


def declare_need(need: Need) -> None:
    """Tell whoever is gathering."""
    needs = _declared.get()
    if needs is not None:
        needs.append(need)


def shortage(*needs: Need) -> str | None:
    """The figures, if there is too little for these, which take turns."""
    needed = sum(need.kept for need in needs) + max(need.passing for need in needs)
    spare = spare_memory()
    if spare is None or needed <= spare:
        return None
    return f"about {needed / MEGABYTE:,.0f} MB of memory, and {spare / MEGABYTE:,.0f} MB is free"
