"""A script that kills a worker, and deletes its copy of the parties' rows, when the caller dies.

The caller holds the script's standard input open, and the system closes it however the caller
ends. A worker can't watch for that itself, since a hung model may never let another of its threads
run. The script imports nothing of the package, so that it starts at once.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress


def kill_group(leader: int) -> None:
    """Kill a worker together with the processes that its models started."""
    with suppress(OSError):  # all have ended already
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    sys.stdin.read()
    kill_group(int(sys.argv[1]))
    shutil.rmtree(sys.argv[2], ignore_errors=True)
