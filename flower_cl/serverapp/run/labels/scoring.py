"""A run in which the parties of a finished one score a new batch together."""

from collections.abc import Iterable
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from flower_cl.errors import SetupError, listing
from flower_cl.protocol.messages import Decide, Hello, Speak, Voices
from flower_cl.protocol.voices import check_voices
from flower_cl.serverapp.run.convening import refuse_absences
from flower_cl.serverapp.run.exchanges import Exchanges, Patience, Turns
from flower_cl.serverapp.run.nodes import Nodes
from flower_cl.storage.run_folder import RunFolder


class ScoringRun:
    """It has no folder and no checkpoint: one that breaks is simply run again."""

    def __init__(self, grid: Grid, trained: RunFolder, deadline: float, wait: float) -> None:
        self._hears: dict[str, list[str]] = trained.summary["hears"]
        names = list(self._hears)
        nodes = Nodes(grid, names, trained.id, Hello(family="joint-scoring"))
        nodes.meet(wait, deadline)
        refuse_absences(nodes, wait, allowed=0)

        first = nodes.profiles[names[0]]
        odd = [name for name in names if nodes.profiles[name].fingerprint != first.fingerprint]
        if odd:
            raise SetupError(
                f"The batch of {listing(odd)} has other ids than that of {names[0]!r}."
            )
        self.rows = first.rows
        patience = Patience(len(names), deadline, wait)
        self.exchanges = Exchanges(nodes, patience, self._check, Turns())
        self._said: dict[str, Voices] = {}

    def address_speakers(self) -> list[Message]:
        """Ask each party for its level-1 predictions."""
        return self.exchanges.address(dict.fromkeys(self._hears, Speak()))

    def take_voices(self, replies: Iterable[Message]) -> None:
        """Keep them, to pass them on."""
        self._said = self.exchanges.read(replies)

    def address_listeners(self) -> list[Message]:
        """Give each party the voices that it heard at the end of the trained run."""
        requests = {}
        for name, heard in self._hears.items():
            others = [self._said[other] for other in heard if other != name]
            requests[name] = Decide(voices=[voice for said in others for voice in said.voices])
        return self.exchanges.address(requests)

    def _check(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(reply, Voices):
            check_voices(name, reply, self.rows, classes=None)
