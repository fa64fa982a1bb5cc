"""Open exchange: the coordinator can read the predictions that it passes on.

It works out targets only by a rule of the user's own, which the parties don't have.
"""

from typing import Any

import numpy as np

from flower_cl.methods.graph import Voices
from flower_cl.methods.predictions.heard import Heard, hear
from flower_cl.protocol.messages import Forwarded, Lesson, OpenLesson, Predictions, PredictionTerms
from flower_cl.protocol.packing import pack
from flower_cl.protocol.voices import check_scores, read_said
from flower_cl.serverapp.run.predictions.state import PredictionRun, block_bytes
from flower_cl.serverapp.run.state import Opening


class OpenPredictionRun(PredictionRun):
    """Each reply is ``Predictions``."""

    def message_sizes(
        self, opening: Opening, terms: PredictionTerms, block: int
    ) -> tuple[int, int]:
        reply, _ = super().message_sizes(opening, terms, block)
        most_heard = max(map(len, opening.peers.at(0).values())) if terms.recipe else 1
        return reply, block_bytes(terms, block) * most_heard

    def lessons(
        self, behind: list[int], ahead: list[int], *, test: bool
    ) -> dict[str, Lesson | OpenLesson]:
        stretches = self._stretches(behind)
        lessons: dict[str, Lesson | OpenLesson] = {}
        for name in self.names:
            hearings = [
                Forwarded(
                    span=span,
                    edges=graph[name],
                    voices={peer: voices[peer] for peer in graph[name] if peer in voices},
                )
                for span, graph, voices in stretches
            ]
            lesson = OpenLesson(hearings=hearings, made_in=self.made_in, ahead=ahead, test=test)
            lessons[name] = lesson if self.teaching.rule is None else self._taught(name, lesson)
        return lessons

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if not isinstance(reply, Predictions):
            return
        check_scores(self.terms.metric, reply.score, validation=True)
        check_scores(self.terms.metric, reply.test)
        rows = len(self.timetable.rows(*request.ahead))
        if rows and not reply.is_silent:
            read_said(reply, rows, self.terms)

    def _taught(self, name: str, lesson: OpenLesson) -> Lesson:
        spans = []
        heard: list[Heard] = []
        for hearing in lesson.hearings:
            rows = len(self.timetable.rows(*hearing.span))
            voices = {peer: read_said(x, rows, self.terms) for peer, x in hearing.voices.items()}
            about_span = hear(name, self.made_in, hearing.edges, voices, self.terms.metric)
            if about_span:
                spans.append(hearing.span)
                heard.append(about_span)
        packed = None
        if heard:
            recipe = self.teaching.recipe
            targets, parts = recipe.teach(heard, self.teaching.rule)
            packed = pack(targets, self.terms.precision_of(recipe))
            for part in parts:
                self.listening.add(name, part.say)
        return Lesson(spans=spans, targets=packed, ahead=lesson.ahead, test=lesson.test)

    def _stretches(
        self, block: list[int]
    ) -> list[tuple[list[int], Voices, dict[str, Predictions]]]:
        """Each span of the block in which the graph is fixed, that graph, and the span's voices."""
        if block[0] == block[1]:
            return []
        rows = self.timetable.rows(*block)
        said = {name: reply for name, reply in self.said.items() if not reply.is_silent}
        self.listening.compare(
            {name: read_said(x, len(rows), self.terms).predictions for name, x in said.items()}
        )
        stretches = []
        for first, last, graph in self.peers.spans(*block):
            positions = np.searchsorted(rows, self.timetable.rows(first, last))
            about_span = {
                name: x.model_copy(update={"predictions": x.predictions[positions], "test": None})
                for name, x in said.items()
            }
            stretches.append(([first, last], graph, about_span))
        return stretches
