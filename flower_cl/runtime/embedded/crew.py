"""Workers that take messages from one queue."""

import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue

from flwr.app import Message

from flower_cl.runtime.embedded.briefing import Briefing
from flower_cl.runtime.embedded.parcel import pack
from flower_cl.runtime.embedded.worker import Answer, Lost, Worker

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Errand:
    """One message to answer. Its outcome raises ``Lost`` if the worker that took it is gone."""

    message: Message
    timeout: float | None = None
    outcome: Future[Answer] = field(default_factory=Future)


def all_done(errands: list[Errand]) -> bool:
    """Whether all have their outcomes, after waiting a moment for them."""
    waited = wait([errand.outcome for errand in errands], timeout=POLL_SECONDS)
    return not waited.not_done


class Crew:
    """Each worker is served by a thread, which only waits on pipes and never runs a model.

    With ``replacing``, a worker that is lost gets a successor. One that can't start gets none.
    """

    def __init__(self, *, replacing: bool) -> None:
        self._replacing = replacing
        self._parcel: tempfile.TemporaryDirectory[str] | None = None
        self._errands = SimpleQueue[Errand | None]()
        self._troubles = SimpleQueue[str]()
        self._threads: list[threading.Thread] = []
        self._workers: set[Worker] = set()
        self._closed = False
        self._roll = threading.Lock()  # guards ``_workers`` and ``_closed``

    @property
    def hired(self) -> int:
        """How many places have been opened, whatever became of their workers."""
        return len(self._threads)

    @property
    def working(self) -> bool:
        """Whether any worker is there or on its way."""
        return any(thread.is_alive() for thread in self._threads)

    @property
    def behind(self) -> bool:
        """Whether an errand waits for a worker."""
        return not self._errands.empty()

    def brief(self, briefing: Briefing) -> None:
        """Write what every worker reads when it starts. Raises whatever pickling raises."""
        if self._parcel is not None:
            self._parcel.cleanup()
        self._parcel = tempfile.TemporaryDirectory(prefix="flower-cl-workers-")
        pack(briefing, Path(self._parcel.name))

    def hire(self, workers: int) -> None:
        """Start more workers, without waiting for them."""
        for _ in range(workers):
            thread = threading.Thread(target=self._keep_place, daemon=True)
            thread.start()
            self._threads.append(thread)

    def offer(self, errand: Errand) -> None:
        """Queue an errand for the first worker that is ready and free."""
        self._errands.put(errand)

    def unclaimed(self) -> Iterator[Errand]:
        """Take back, one at a time, the errands that no worker has begun."""
        while True:
            try:
                errand = self._errands.get_nowait()
            except Empty:
                return
            assert errand is not None
            yield errand

    def troubles(self) -> Iterator[str]:
        """What became of workers outside any errand since the last call, each as a clause."""
        while not self._troubles.empty():
            yield self._troubles.get()

    def close(self) -> None:
        """Kill the workers, and wait until they and their files are gone."""
        with self._roll:
            self._closed = True
            for worker in self._workers:
                worker.kill()
        for _ in self._threads:
            self._errands.put(None)
        for thread in self._threads:
            thread.join()
        if self._parcel is not None:
            self._parcel.cleanup()

    def _keep_place(self) -> None:
        try:
            self._employ_one()
            while self._replacing and not self._closed:
                self._employ_one()
        except (Lost, OSError) as fault:
            self._troubles.put(f"A worker could not start ({fault})")

    def _employ_one(self) -> None:
        """Start a worker, and feed it until it is lost or the crew closes."""
        assert self._parcel is not None
        with self._roll:
            if self._closed:
                return
            worker = Worker(Path(self._parcel.name))
            self._workers.add(worker)
        try:
            worker.wait_until_ready()
            self._feed(worker)
        finally:
            with self._roll:
                self._workers.remove(worker)
            worker.close()

    def _feed(self, worker: Worker) -> None:
        while True:
            errand = self._errands.get()
            if errand is None or self._closed:
                return
            if not worker.alive:  # through no fault of this errand's party
                self._errands.put(errand)
                if not self._replacing:
                    self._troubles.put("A worker died while it was idle")
                return
            try:
                errand.outcome.set_result(worker.call(errand.message, errand.timeout))
            except Exception as fault:  # the caller waits for an outcome, whatever went wrong
                errand.outcome.set_exception(fault)
                return
