"""Worker processes that take messages from one queue, and that can be killed one at a time.

The pool is not built on joblib's loky. Loky (in joblib 1.6) can kill a hung model, but:

- one worker's crash fails the tasks of all the others in its executor;
- it doesn't notice a crash while a process that the model forked is alive, and leaves that one;
- a hung worker outlives a caller that is killed, and keeps its copy of the parties' rows.

An executor for each worker would mend only the first, and the rest is most of this file.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from flwr.app import Message

from flower_cl.runtime import pickling
from flower_cl.runtime.embedded import watchdog
from flower_cl.runtime.embedded.worker import Answer, WorkerConfig

START_SECONDS = 600.0
PROGRAM = "import sys; from flower_cl.runtime.embedded.worker import main; main(sys.argv[1])"


class WorkerLost(Exception):
    """A worker has ended. The text completes a sentence about it, as in "ended with status 1"."""


class WorkerTimedOut(WorkerLost):
    """The pool killed a worker for taking too long."""


class WorkerKilled(WorkerLost):
    """Something outside the run killed a worker, as the system does when memory runs out."""


class WorkerCrashed(WorkerLost):
    """The code that a worker ran ended it, so that code is unsafe in any other process too."""


@dataclass(frozen=True)
class WorkItem:
    """One message to answer. Its future raises ``WorkerLost`` if its worker ends meanwhile."""

    message: Message
    timeout: float | None = None
    future: Future[Answer] = field(default_factory=Future)


class WorkerPool:
    """Gives each submitted item to the first worker that is free.

    A thread serves each worker. It only waits on pipes, and never runs a model. With
    ``replace_lost``, a worker that ends is replaced, unless it ended before it was ready.
    """

    def __init__(self, *, replace_lost: bool) -> None:
        self._replace_lost = replace_lost
        self._config_folder: tempfile.TemporaryDirectory[str] | None = None
        self._queue = SimpleQueue[WorkItem | None]()
        self._problems = SimpleQueue[str]()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()  # guards the three attributes below
        self._workers: set[Worker] = set()
        self._size = 0
        self._closed = False

    @property
    def size(self) -> int:
        """How many workers are running or starting."""
        with self._lock:
            return self._size

    def configure(self, config: WorkerConfig) -> None:
        """Save what every worker loads when it starts. Raises whatever pickling raises."""
        if self._config_folder is not None:
            self._config_folder.cleanup()
        self._config_folder = tempfile.TemporaryDirectory(prefix="flower-cl-workers-")
        pickling.save(config, Path(self._config_folder.name))

    def start(self, workers: int) -> None:
        """Start more workers, without waiting for them."""
        with self._lock:
            self._size += workers
        for _ in range(workers):
            thread = threading.Thread(target=self._keep_worker, daemon=True)
            thread.start()
            self._threads.append(thread)

    def submit(self, item: WorkItem) -> None:
        """Add an item to the queue."""
        self._queue.put(item)

    def take_back(self) -> WorkItem | None:
        """Remove and return the next item that no worker has begun, if there is one."""
        try:
            return self._queue.get_nowait()
        except Empty:
            return None

    def new_problems(self) -> Iterator[str]:
        """Yield a clause about each worker that could not start, or died idle, once."""
        while not self._problems.empty():
            yield self._problems.get()

    def close(self) -> None:
        """Kill the workers, and wait until they and their files are gone."""
        with self._lock:
            self._closed = True
            for worker in self._workers:
                worker.kill()
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()
        if self._config_folder is not None:
            self._config_folder.cleanup()

    def _keep_worker(self) -> None:
        problem = None
        try:
            problem = self._run_worker()
            while self._replace_lost and not self._closed:
                problem = self._run_worker()
        except (WorkerLost, OSError) as error:
            problem = f"A worker could not start ({error})"
        finally:
            with self._lock:  # so that whoever sees the one change also sees the other
                self._size -= 1
                if problem is not None:
                    self._problems.put(problem)

    def _run_worker(self) -> str | None:
        """Start a worker and give it items until it ends. Returns a problem that no item shows."""
        assert self._config_folder is not None
        with self._lock:
            if self._closed:
                return None
            worker = Worker(Path(self._config_folder.name))
            self._workers.add(worker)
        try:
            worker.wait_until_ready()
            return self._dispatch(worker)
        finally:
            with self._lock:
                self._workers.remove(worker)
            worker.close()

    def _dispatch(self, worker: "Worker") -> str | None:
        while True:
            item = self._queue.get()
            if item is None or self._closed:
                return None
            if not worker.alive:  # which is no fault of this item's party
                self._queue.put(item)
                return "A worker died while it was idle"
            try:
                item.future.set_result(worker.call(item.message, item.timeout))
            except Exception as error:  # the caller waits for this future, whatever went wrong
                item.future.set_exception(error)
                return None


class Worker:
    """A new interpreter that answers for the parties whose config is saved in ``folder``.

    It is never a fork, which can hang once the caller has used OpenMP or threads.
    """

    def __init__(self, folder: Path) -> None:
        import_path = os.pathsep.join(str(entry) or "." for entry in sys.path)
        # Both get sessions of their own, so that Ctrl-C reaches only the caller.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", PROGRAM, str(folder)],
            env={**os.environ, "PYTHONPATH": import_path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            self._watchdog = subprocess.Popen(
                [sys.executable, "-IS", watchdog.__file__, str(self._process.pid), str(folder)],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError:
            with self._process:
                self.kill()
            raise
        self._timed_out = threading.Event()
        self._monitor = threading.Thread(target=self._clean_up_on_exit, daemon=True)
        self._monitor.start()

    @property
    def alive(self) -> bool:
        """Whether the process is still running."""
        return self._monitor.is_alive()

    def wait_until_ready(self) -> None:
        """Return once the worker has loaded the parties, or raise ``WorkerLost``."""
        error = self._request(None, START_SECONDS)
        if error is not None:
            raise WorkerLost(f"raised {error}")

    def call(self, message: Message, timeout: float | None) -> Answer:
        """Return the worker's answer, or raise ``WorkerLost``. It is killed after ``timeout`` s."""
        answer: Answer = self._request(message, timeout)
        return answer

    def kill(self) -> None:
        """End the worker at once. Any thread may call this."""
        if self._process.returncode is None:
            watchdog.kill_group(self._process.pid)

    def close(self) -> None:
        """End the worker, and wait until its processes and pipes are gone."""
        self.kill()
        self._monitor.join()
        with suppress(OSError), self._process:
            pass  # leaving the block closes the pipes

    def _request(self, message: Message | None, timeout: float | None) -> Any:
        seconds = threading.TIMEOUT_MAX
        if timeout is not None:
            seconds = min(timeout, seconds)
        timer = threading.Timer(seconds, self._time_out)
        timer.daemon = True
        timer.start()
        try:
            return self._write_and_read(message)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._monitor.join()
            raise self._why_lost(seconds) from None
        finally:
            timer.cancel()
            timer.join()
            if self._timed_out.is_set():
                self._monitor.join()  # it may have answered at the last moment

    def _write_and_read(self, message: Message | None) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        if message is not None:
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def _time_out(self) -> None:
        self._timed_out.set()
        self.kill()

    def _clean_up_on_exit(self) -> None:
        self._process.wait()
        # A process that a model forked would keep the pipe open, and so hide a crash.
        watchdog.kill_group(self._process.pid)
        with self._watchdog:
            self._watchdog.kill()

    def _why_lost(self, seconds: float) -> WorkerLost:
        if self._timed_out.is_set():
            return WorkerTimedOut(f"took more than {seconds:g} s")
        status = self._process.returncode
        if status >= 0:
            return WorkerCrashed(f"ended with status {status}")
        text = f"died of signal {-status} ({signal.strsignal(-status)})"
        if -status in {signal.SIGKILL, signal.SIGTERM}:
            return WorkerKilled(text)
        return WorkerCrashed(text)
