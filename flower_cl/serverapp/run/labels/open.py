"""Open exchange: the coordinator reads every voice, and ranks the rows for each party."""

from collections.abc import Mapping
from typing import Any

from flower_cl.base.arrays import Ints
from flower_cl.base.seeds import stream
from flower_cl.methods.labels.queries import rank
from flower_cl.protocol.messages import Combine, Refit, Verdict, Voices
from flower_cl.protocol.packing import unpack
from flower_cl.protocol.voices import check_scores, check_voices
from flower_cl.serverapp.run.labels.state import LabelRun, Passing


class OpenLabelRun(LabelRun):
    """Level 1 is held as ``Voices``."""

    def refits(self, server_round: int, names: list[str]) -> dict[str, Refit]:
        frozen = self.memory.frozen
        planned = self.planned_round(server_round)
        return {
            name: Refit(bought=self.bought, base=name not in frozen, round=planned)
            for name in names
        }

    def split(self, reply: Voices) -> tuple[Voices, Voices]:
        base = [voice for voice in reply.voices if voice.view == "base"]
        views = [voice for voice in reply.voices if voice.view != "base"]
        return Voices(voices=base), Voices(voices=views)

    def combines(self, server_round: int, passing: Mapping[str, Passing]) -> dict[str, Combine]:
        requests = {}
        for name, (hears, bases, views) in passing.items():
            voices = [voice for said in [*bases.values(), *views.values()] for voice in said.voices]
            requests[name] = Combine(
                round=self.overall(server_round), bought=self.bought, hears=hears, voices=voices
            )
        return requests

    def rank(self, server_round: int, verdicts: dict[str, Verdict], free: Ints) -> dict[str, Ints]:
        level_two = {
            name: unpack(verdict.predictions, self.unlabeled, len(self.bought.classes))[free]
            for name, verdict in verdicts.items()
            if verdict.predictions is not None
        }
        self.memory.listening.compare(level_two)
        graph = self.peers.at(server_round)
        ties = stream(self.terms.seed, self.overall(server_round))
        return rank(level_two, self.buying.sampling, graph, self.buying.batch_size, ties)

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(reply, Voices):
            check_voices(name, reply, self.rows, request.bought.classes)
        elif isinstance(reply, Verdict):
            check_scores(self.terms.metric, reply.test, reply.alone)
            if reply.predictions is not None:
                unpack(reply.predictions, self.unlabeled, len(self.bought.classes))
