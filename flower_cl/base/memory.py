"""How much more memory this process may take."""

import os
import sys
from contextlib import suppress
from pathlib import Path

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
