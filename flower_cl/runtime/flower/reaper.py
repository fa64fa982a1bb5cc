"""A script that kills a sandbox's processes, and deletes its folder, when the owner is done.

The owner holds the script's standard input open, and the system closes it even if the owner is
killed. Flower starts some of its children in sessions of their own, so they are found by a tag in
their environment. The script imports nothing of the package.
"""

import shutil
import sys
from contextlib import suppress

import psutil

TAG_VARIABLE = "FLOWER_CL_SANDBOX"


def tagged(tag: str) -> set[psutil.Process]:
    """Return the processes that have the tag, and their descendants."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(TAG_VARIABLE) == tag:
                found |= {process, *process.children(recursive=True)}
    return found


def reap(tag: str) -> None:
    """Kill the tagged processes, and any that they start meanwhile."""
    for _ in range(10):
        processes = tagged(tag)
        if not processes:
            return
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(list(processes), timeout=0.2)


if __name__ == "__main__":
    sys.stdin.read()
    reap(sys.argv[1])
    shutil.rmtree(sys.argv[2], ignore_errors=True)
