"""The embedded Grid for a run that must outlast a model that hangs or crashes."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path

from flwr.app import Message

from flower_cl.errors import listing
from flower_cl.party import Party
from flower_cl.runtime.embedded.briefing import Briefing
from flower_cl.runtime.embedded.crew import Crew, Errand, all_done
from flower_cl.runtime.embedded.grid import in_time
from flower_cl.runtime.embedded.parcel import obstacle
from flower_cl.runtime.embedded.staffed import StaffedGrid
from flower_cl.runtime.embedded.worker import Answer, Late, Lost, gpu_in_use

ALONE_SECONDS = 10.0
"""How long the first worker is left alone. A run that ends sooner would gain little from more."""
UNPROTECTED = "There the deadline can't stop a model that hangs, and a crash ends the program."


class IsolatedGrid(StaffedGrid):
    """Answers only in workers, which save every turn, and are replaced when late or dead.

    One worker starts with the first message, and up to ``workers`` run once the run proves long.
    A party that can't reach a worker answers in this process, with a warning.
    """

    def __init__(self, parties: Sequence[Party], folder: Path, workers: int) -> None:
        super().__init__(parties, folder, Crew(replacing=True))
        self._most_workers = min(workers, len(parties))
        self._began: float | None = None
        self._staying: set[str] = set()
        self._on_gpu = gpu_in_use()

    def _replies(self, messages: list[Message], timeout: float | None) -> list[Message]:
        if self._began is None:
            self._begin()
        errands = [Errand(message, timeout) for message in messages]
        staying = []
        for errand in errands:
            if self._party_of(errand.message).name in self._staying:
                staying.append(errand)
            else:
                self._crew.offer(errand)
        for errand in staying:
            self._answer_here(errand)
        self._see_through(errands)
        return in_time(self._collect(errands), timeout)

    def _begin(self) -> None:
        """Brief the crew on the parties that can be copied, and start the first worker."""
        self._began = time.monotonic()
        fault = self._brief()
        if fault is not None:
            self._keep_unpicklable_parties()
            fault = self._brief()
        if fault is not None:
            warnings.warn(
                f"The parties can't be copied to a worker ({fault}), so all answer in this "
                f"process. {UNPROTECTED}",
                stacklevel=2,
            )
            self._staying = {party.name for party in self._parties}
        if len(self._staying) < len(self._parties):
            self._crew.hire(1)

    def _brief(self) -> str | None:
        """Returns what went wrong, if anything did."""
        leaving: list[Party | None] = list(self._parties)
        for place, party in enumerate(self._parties):
            if party.name in self._staying:
                leaving[place] = None
        try:
            self._crew.brief(Briefing.from_this_process(leaving, self._folder))
        except Exception as error:  # pickling runs the user's code
            return f"{type(error).__name__}: {error}"
        return None

    def _keep_unpicklable_parties(self) -> None:
        names_by_fault: dict[str, list[str]] = {}
        for party in self._parties:
            fault = obstacle(party)
            if fault is not None:
                self._staying.add(party.name)
                names_by_fault.setdefault(fault, []).append(party.name)
        for fault, names in names_by_fault.items():
            warnings.warn(
                f"Party {listing(names)} can't be pickled ({fault}), so it answers in this "
                f"process. {UNPROTECTED}",
                stacklevel=2,
            )

    def _see_through(self, errands: list[Errand]) -> None:
        """Wait for every outcome, with more workers if they help, or with none if none starts."""
        while True:
            if not self._crew.working:
                self._do_without_workers()
            elif self._needs_more_workers():
                self._crew.hire(self._most_workers - self._crew.hired)
            if all_done(errands):
                break
        if self._crew.working:
            for trouble in self._crew.troubles():
                warnings.warn(f"{trouble}, so the run has one fewer, and is slower.", stacklevel=2)

    def _do_without_workers(self) -> None:
        if len(self._staying) < len(self._parties):
            self._staying = {party.name for party in self._parties}
            reasons = [*self._crew.troubles(), "No worker is left"]
            warnings.warn(
                f"{reasons[0]}, so all parties answer in this process. {UNPROTECTED}", stacklevel=2
            )
        for errand in self._crew.unclaimed():
            self._answer_here(errand)

    def _needs_more_workers(self) -> bool:
        assert self._began is not None
        if self._on_gpu or not self._crew.behind:
            return False
        return time.monotonic() - self._began > ALONE_SECONDS

    def _answer_here(self, errand: Errand) -> None:
        reply, seconds = self.call(errand.message)
        errand.outcome.set_result(Answer(reply, seconds, warned=[], used_gpu=False))

    def _collect(self, errands: list[Errand]) -> list[tuple[Message, float]]:
        answers = []
        for errand in errands:
            try:
                answer = errand.outcome.result()
            except Late:
                continue
            except Lost as loss:
                answers.append((self._crash_reply(errand.message, loss), 0.0))
            else:
                self._on_gpu |= answer.used_gpu
                answers.append(self._pass_on(answer))
        return answers
