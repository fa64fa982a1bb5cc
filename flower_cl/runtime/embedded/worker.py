"""Another process that answers the embedded engine's messages, and that can be killed."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flwr.app import Message

from flower_cl.runtime.embedded import guard

START_SECONDS = 600.0
PROGRAM = "flower_cl.runtime.embedded.serving"


@dataclass(frozen=True)
class Answer:
    """A worker's reply to one message, with what it noticed meanwhile."""

    reply: Message
    seconds: float
    warned: list[Warning]
    used_gpu: bool


class Lost(Exception):
    """The worker is gone. The text completes a sentence about it."""


class Late(Lost):
    """The worker was killed for taking too long."""


class Killed(Lost):
    """Someone else ended the worker, as the system does when memory runs out."""


class Crashed(Lost):
    """The worker ended by what it ran, so that code is not safe in any other process either."""


class Worker:
    """A new interpreter that answers for the parties packed in ``folder``.

    It is never a fork, which can hang once the caller has used OpenMP or threads.
    """

    def __init__(self, folder: Path) -> None:
        import_path = os.pathsep.join(str(entry) or "." for entry in sys.path)
        # In sessions of their own, so that Ctrl-C comes to the caller alone.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", PROGRAM, str(folder)],
            env={**os.environ, "PYTHONPATH": import_path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, str(self._process.pid), str(folder)],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError:
            with self._process:
                self.kill()
            raise
        self._overdue = threading.Event()
        self._undertaker = threading.Thread(target=self._clear_up, daemon=True)
        self._undertaker.start()

    @property
    def alive(self) -> bool:
        """Whether the process is still there."""
        return self._undertaker.is_alive()

    def wait_until_ready(self) -> None:
        """Return once it has loaded the parties, or raise ``Lost``."""
        fault = self._converse(None, START_SECONDS)
        if fault is not None:
            raise Lost(f"met {fault}")

    def call(self, message: Message, timeout: float | None) -> Answer:
        """Its answer, or ``Lost``. After ``timeout`` seconds it is killed."""
        answer: Answer = self._converse(message, timeout)
        return answer

    def kill(self) -> None:
        """End it at once, from any thread."""
        if self._process.returncode is None:
            guard.kill_group(self._process.pid)

    def close(self) -> None:
        """End it, and wait until nothing of it is left."""
        self.kill()
        self._undertaker.join()
        with suppress(OSError), self._process:
            pass  # leaving the block closes the pipes

    def _converse(self, message: Message | None, timeout: float | None) -> Any:
        seconds = threading.TIMEOUT_MAX
        if timeout is not None:
            seconds = min(timeout, seconds)
        alarm = threading.Timer(seconds, self._time_out)
        alarm.daemon = True
        alarm.start()
        try:
            return self._write_and_read(message)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._undertaker.join()
            raise self._loss(seconds) from None
        finally:
            alarm.cancel()
            alarm.join()
            if self._overdue.is_set():
                self._undertaker.join()  # it may have answered at the last moment

    def _write_and_read(self, message: Message | None) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        if message is not None:
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def _time_out(self) -> None:
        self._overdue.set()
        self.kill()

    def _clear_up(self) -> None:
        self._process.wait()
        # A process that a model forked would keep the pipe open, and so hide a crash.
        guard.kill_group(self._process.pid)
        with self._guard:
            self._guard.kill()

    def _loss(self, seconds: float) -> Lost:
        if self._overdue.is_set():
            return Late(f"took more than {seconds:g} s")
        status = self._process.returncode
        if status >= 0:
            return Crashed(f"ended with status {status}")
        text = f"died of signal {-status} ({signal.strsignal(-status)})"
        if -status in {signal.SIGKILL, signal.SIGTERM}:
            return Killed(text)
        return Crashed(text)


def gpu_in_use() -> bool:
    """Whether this process holds GPU memory, of which each further one would need its own."""
    if "torch" not in sys.modules:
        return False
    return bool(sys.modules["torch"].cuda.is_initialized())
