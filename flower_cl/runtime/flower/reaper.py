"""Ends a sandbox's processes once its owner closes our input, as it does even when it is killed.

Flower starts some of its children in sessions of their own, so they are found by a mark in their
environment. This file runs as a script, and imports nothing of the package.
"""

import shutil
import sys
from contextlib import suppress

import psutil

MARK = "FLOWER_CL_SANDBOX"


def marked(mark: str) -> set[psutil.Process]:
    """The processes that carry the mark, and their descendants."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARK) == mark:
                found |= {process, *process.children(recursive=True)}
    return found


def reap(mark: str) -> None:
    """Kill the marked processes, and any that they start meanwhile."""
    for _ in range(10):
        processes = marked(mark)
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
