"""Another process that answers the embedded engine's messages. It ends when its input does."""

import os
import pickle
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

SHARED_BYTES = 2**20


def pack(value: Any, folder: Path) -> None:
    """Large arrays get files of their own, which every worker maps instead of copying."""
    shared = 0

    def stays_inline(buffer: pickle.PickleBuffer) -> bool:
        nonlocal shared
        if buffer.raw().nbytes < SHARED_BYTES:
            return True
        (folder / f"{shared:06}.array").write_bytes(buffer.raw())
        shared += 1
        return False

    (folder / "value.pkl").write_bytes(cloudpickle.dumps(value, 5, buffer_callback=stays_inline))


def unpack(folder: Path) -> Any:
    arrays = [np.memmap(path, mode="c") for path in sorted(folder.glob("*.array"))]
    return pickle.loads((folder / "value.pkl").read_bytes(), buffers=arrays)


class Worker:
    """Calls the function that was packed into ``folder``."""

    def __init__(self, folder: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(folder)],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # so that Ctrl-C comes to us alone
        )

    def receive(self) -> Any:
        """First a sign that it is ready, and then each call's result with its warnings."""
        assert self._process.stdout
        return pickle.load(self._process.stdout)

    def call(self, argument: Any) -> tuple[Any, list[str]]:
        assert self._process.stdin
        pickle.dump(argument, self._process.stdin)
        self._process.stdin.flush()
        result, warned = self.receive()
        return result, warned

    def stop(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def _serve(folder: Path) -> None:
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a model prints must not mix with the results
    function, result = unpack(folder), None
    while True:
        pickle.dump(result, results)
        results.flush()
        argument = pickle.load(sys.stdin.buffer)
        with warnings.catch_warnings(record=True) as warned:
            result = function(argument), [str(warning.message) for warning in warned]


if __name__ == "__main__":
    with suppress(Exception):  # its owner then does the work, and meets any error itself
        _serve(Path(sys.argv[1]))
