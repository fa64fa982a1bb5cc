"""Open exchange: the coordinator reads every voice, and works out each party's targets."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from flower_cl.methods.predictions.heard import Heard, hear
from flower_cl.protocol.messages import Lesson, Predictions
from flower_cl.protocol.packing import pack
from flower_cl.protocol.voices import check_scores, read_said
from flower_cl.serverapp.run.predictions.state import PredictionRun


class _Taught(NamedTuple):
    lesson: Lesson
    says: list[dict[str, float]]


class OpenPredictionRun(PredictionRun):
    """Each reply is ``Predictions``."""

    def lessons(self, behind: list[int], ahead: list[int], *, test: bool) -> dict[str, Lesson]:
        blank = Lesson(spans=[], targets=None, ahead=ahead, test=test)
        lessons = dict.fromkeys(self.names, blank)
        if behind[0] == behind[1]:
            return lessons

        stretches = self._stretches(behind)
        by_hearing: dict[Hashable, _Taught] = {}
        for name in self.names:
            hearing = self._hearing_of(name, stretches)
            if hearing not in by_hearing:
                by_hearing[hearing] = self._teach(name, stretches, blank)
            lessons[name], says = by_hearing[hearing]
            for say in says:
                self.listening.add(name, say)
        return lessons

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if not isinstance(reply, Predictions):
            return
        check_scores(self.terms.metric, reply.score, validation=True)
        check_scores(self.terms.metric, reply.test)
        rows = len(self.timetable.rows(*request.ahead))
        if rows and not reply.is_silent:
            read_said(reply, rows, self.terms)

    def _hearing_of(self, name: str, stretches: list[Any]) -> Hashable:
        """Equal for listeners that must get the same targets, which are then worked out once."""
        *_, voices = stretches[0]
        is_echo = name in voices and voices[name].origin == "taught"
        if self.teaching.minds_the_listener or is_echo:
            return name
        return tuple(frozenset(graph[name].items()) for _, graph, _ in stretches)

    def _teach(self, name: str, stretches: list[Any], blank: Lesson) -> _Taught:
        spans = []
        heard: list[Heard] = []
        for span, graph, voices in stretches:
            about_span = hear(name, self.made_in, graph[name], voices, self.terms.metric)
            if about_span:
                spans.append(span)
                heard.append(about_span)
        if not heard:
            return _Taught(blank, [])
        recipe = self.teaching.recipe
        targets, parts = recipe.teach(heard, self.teaching.rule)
        packed = pack(targets, self.terms.precision_of(recipe))
        lesson = Lesson(spans=spans, targets=packed, ahead=blank.ahead, test=blank.test)
        return _Taught(lesson, [part.say for part in parts])

    def _stretches(self, block: list[int]) -> list[Any]:
        """Each span of the block in which the graph is fixed, that graph, and the span's voices."""
        rows = self.timetable.rows(*block)
        voices = {
            name: read_said(reply, len(rows), self.terms)
            for name, reply in self.said.items()
            if not reply.is_silent
        }
        self.listening.compare({name: said.predictions for name, said in voices.items()})
        stretches = []
        for first, last, graph in self.peers.spans(*block):
            positions = np.searchsorted(rows, self.timetable.rows(first, last))
            about_span = {name: said.at(positions) for name, said in voices.items()}
            stretches.append(([first, last], graph, about_span))
        return stretches
