"""The embedded Grid on several cores, once a run has shown itself heavy enough to need them."""

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from flwr.app import Message, MessageType

from flower_cl.party import Party
from flower_cl.protocol.records import TEXT
from flower_cl.runtime.embedded.briefing import Briefing
from flower_cl.runtime.embedded.crew import Crew, Errand, all_done
from flower_cl.runtime.embedded.staffed import StaffedGrid
from flower_cl.runtime.embedded.worker import Answer, Crashed, Killed, gpu_in_use

HEAVY_MESSAGE_SECONDS = 0.25
"""Below this, passing a party's state through its folder costs more than a second core saves."""
HEAVY_RUN_SECONDS = 3.0
"""About what a worker takes to start."""
SLOWER = "The numbers are the same, but the run is slower."


class ParallelGrid(StaffedGrid):
    """Answers in this process, and in up to ``workers - 1`` others when that is faster.

    With ``heavy``, workers start when training does, and don't wait for it to prove slow.
    """

    def __init__(
        self, parties: Sequence[Party], folder: Path, workers: int, *, heavy: bool = False
    ) -> None:
        super().__init__(parties, folder, Crew(replacing=False))
        self._vacancies = min(workers, len(parties)) - 1
        self._heavy = heavy
        self._last_seconds = defaultdict[tuple[int, str], float](lambda: math.inf)
        self._light_seconds = 0.0
        self._heavy_seconds = 0.0

    def call_all(self, messages: list[Message]) -> list[tuple[Message, float]]:
        """Share the messages out, unless all of their kinds were quick the last time."""
        if not messages:
            return []
        if self._heavy and messages[0].metadata.message_type.startswith(MessageType.TRAIN):
            self._hire()
        slowest = max(self._expected_seconds(message) for message in messages)
        if self._crew.hired and (slowest <= HEAVY_MESSAGE_SECONDS or not self._crew.working):
            self._handler.keep_live()
            answers = super().call_all(messages)
        else:
            answers = self._share(messages)
        for message, (_, seconds) in zip(messages, answers, strict=True):
            self._last_seconds[_kind(message)] = seconds
        for trouble in self._crew.troubles():
            warnings.warn(f"{trouble}, so the run goes on without it. {SLOWER}", stacklevel=2)
        return answers

    def _expected_seconds(self, message: Message) -> float:
        return self._last_seconds[_kind(message)]

    def _share(self, messages: list[Message]) -> list[tuple[Message, float]]:
        """The slowest first, each to whichever process is free."""
        if self._crew.hired:
            self._handler.write_through()
        errands = [Errand(message) for message in messages]
        for errand in sorted(errands, key=lambda errand: -self._expected_seconds(errand.message)):
            self._crew.offer(errand)
        # A worker that finds itself dead hands its errand back, so look more than once.
        while True:
            for errand in self._crew.unclaimed():
                reply, seconds = self._call_here(errand.message)
                errand.outcome.set_result(Answer(reply, seconds, warned=[], used_gpu=False))
            if all_done(errands):
                return [self._collect(errand) for errand in errands]

    def _collect(self, errand: Errand) -> tuple[Message, float]:
        try:
            return self._pass_on(errand.outcome.result())
        except Crashed as loss:
            return self._crash_reply(errand.message, loss), 0.0
        except Killed as loss:
            name = self._party_of(errand.message).name
            warnings.warn(
                f"A worker {loss} while it ran party {name!r}, perhaps for lack of memory. "
                f"This process takes over its work. {SLOWER}",
                stacklevel=2,
            )
            return self.call(errand.message)

    def _call_here(self, message: Message) -> tuple[Message, float]:
        start = time.thread_time()
        answer = self.call(message)
        spent = time.thread_time() - start
        if spent > HEAVY_MESSAGE_SECONDS:
            self._heavy_seconds += spent
        else:
            self._light_seconds += spent
        if self._heavy_seconds > max(HEAVY_RUN_SECONDS, self._light_seconds):
            self._hire()
        return answer

    def _hire(self) -> None:
        """Fill all vacancies. It is tried only once."""
        vacancies = self._vacancies
        self._vacancies = 0
        if vacancies < 1:
            return
        if gpu_in_use():
            warnings.warn(
                "A model is on the GPU, where each worker would need memory of its own, so all "
                "parties stay in this process. With workers=1 this isn't tried.",
                stacklevel=2,
            )
            return
        try:
            self._crew.brief(Briefing.from_this_process(self._parties, self._folder))
        except Exception as error:  # pickling runs the user's code
            warnings.warn(
                f"The parties can't be copied to workers ({type(error).__name__}: {error}), so all "
                f"stay in this process. {SLOWER} With workers=1 it isn't tried.",
                stacklevel=2,
            )
            return
        self._handler.write_through()
        self._crew.hire(vacancies)


def _kind(message: Message) -> tuple[int, str]:
    """The node and the class of the request, since one round has both heavy and light ones."""
    request = message.content.config_records[TEXT]["kind"]
    return message.metadata.dst_node_id, str(request)
