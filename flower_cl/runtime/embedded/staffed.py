"""What the two grids with workers share."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from flwr.app import Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from flower_cl.client.handlers import Handler, register
from flower_cl.party import Party
from flower_cl.runtime.embedded.crew import Crew
from flower_cl.runtime.embedded.grid import EmbeddedGrid
from flower_cl.runtime.embedded.worker import Answer, Lost
from flower_cl.runtime.flower.own_grid import FIRST_NODE
from flower_cl.runtime.job import simulated_party


class StaffedGrid(EmbeddedGrid):
    """Answers for ``parties``, here or in its crew's workers.

    A party's state passes between processes through ``folder``, so the numbers don't depend on
    which process answers.
    """

    def __init__(self, parties: Sequence[Party], folder: Path, crew: Crew) -> None:
        self._handler = Handler(partial(simulated_party, parties), folder, live={})
        super().__init__(register(ClientApp(), self._handler), len(parties))
        self._parties = parties
        self._folder = folder
        self._crew = crew

    @contextmanager
    def running(self) -> Iterator[EmbeddedGrid]:
        """As for any embedded grid, and no worker outlives the block."""
        with super().running(), closing(self._crew):
            yield self

    def _party_of(self, message: Message) -> Party:
        return self._parties[message.metadata.dst_node_id - FIRST_NODE]

    def _pass_on(self, answer: Answer) -> tuple[Message, float]:
        for warning in answer.warned:
            warnings.warn(warning, stacklevel=2)
        return answer.reply, answer.seconds

    def _crash_reply(self, message: Message, loss: Lost) -> Message:
        text = f"The process that ran party {self._party_of(message).name!r} {loss}."
        warnings.warn(text, stacklevel=2)
        return Message(Error(ErrorCode.CLIENT_APP_CRASHED, text), reply_to=message)
