"""A run of prediction sharing: each round's lessons, from the last round's predictions."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from flwr.app import Message

from flower_cl.base.limits import MAX_MESSAGE_BYTES
from flower_cl.errors import SetupError
from flower_cl.methods.predictions.heard import Said, hear
from flower_cl.methods.predictions.recipe import OwnSteps, Recipe
from flower_cl.methods.predictions.timetable import Timetable
from flower_cl.protocol.messages import Lesson, Predictions, PredictionTerms
from flower_cl.protocol.packing import pack
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.protocol.voices import read_said
from flower_cl.serverapp.run.listening import Listening
from flower_cl.serverapp.run.state import Opening, Run
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

CURVE_POINTS = 20
ENVELOPE_BYTES = 2**20


class PredictionRun(Run[PredictionTerms]):
    """In open exchange: the coordinator reads every voice, and works out each party's targets.

    Attributes
    ----------
    said : each party's latest reply.
    """

    def __init__(
        self,
        opening: Opening,
        terms: PredictionTerms,
        recipe: Recipe,
        own: OwnSteps,
        *,
        block: int,
        test_every: int | None,
    ) -> None:
        rounds = math.ceil(terms.steps / block)
        self.block_rows = min(block * terms.batch_size, terms.rows)
        reply_bytes = self.largest_reply(opening, terms, block)
        if reply_bytes > MAX_MESSAGE_BYTES:
            limit = f"{MAX_MESSAGE_BYTES:,} bytes"
            raise SetupError(f"A block's predictions pass {limit}. Lower block.")
        opening.peers.check(terms.steps)
        super().__init__(opening, terms, rounds, reply_bytes)

        self.history.rows = terms.rows
        self.recipe = recipe
        self.timetable = Timetable(terms.seed, terms.rows, terms.batch_size)
        self.said: dict[str, Predictions] = {}
        self.listening = Listening()
        self._own = own
        self._block = block
        self._test_every = test_every or math.ceil(rounds / CURVE_POINTS) or 1
        if opening.saved:
            self._restore(unnest("method", opening.saved))

    def largest_reply(self, opening: Opening, terms: PredictionTerms, block: int) -> int:
        """The bytes past which a reply counts as none."""
        return self.block_rows * terms.width * 4 + ENVELOPE_BYTES

    def block(self, number: int) -> list[int]:
        """The first step of a block, and the first after it. Outside the run, it is empty."""
        first = min(max(number * self._block, 0), self.terms.steps)
        last = min(max((number + 1) * self._block, 0), self.terms.steps)
        return [first, last]

    def address_lessons(self, server_round: int) -> list[Message]:
        """Ask each party to learn its targets for the last block, and to predict the next."""
        is_last = server_round == self.rounds
        test = is_last or server_round % self._test_every == 0
        blank = Lesson(spans=[], targets=None, ahead=self.block(server_round), test=test)
        lessons = self.lessons(self.block(server_round - 1), blank)
        return self.exchanges.address(lessons, last=is_last)

    def lessons(self, behind: list[int], blank: Lesson) -> dict[str, Lesson]:
        """Each party's lesson: ``blank``, with what it is to learn about the steps ``behind``."""
        lessons = dict.fromkeys(self.names, blank)
        if behind[0] == behind[1]:
            return lessons
        rows = len(self.timetable.rows(*behind))
        voices = {name: read_said(reply, rows, self.terms) for name, reply in self.said.items()}
        self.listening.compare({name: said.predictions for name, said in voices.items()})

        stretches = []
        for first, last, graph in self.peers.spans(*behind):
            positions = self.timetable.within(behind, [first, last])
            stretches.append(([first, last], graph, _at(voices, positions)))
        for name in self.names:
            spans = []
            heard = []
            for span, graph, span_voices in stretches:
                hearing = hear(name, self.history.round, graph[name], span_voices)
                if hearing:
                    spans.append(span)
                    heard.append(hearing)
            if heard:
                targets, parts = self.recipe.teach(heard, self._own)
                for part in parts:
                    self.listening.add(name, part.say)
                packed = pack(targets, self.terms.precision_of(self.recipe))
                lessons[name] = blank.model_copy(update={"spans": spans, "targets": packed})
        return lessons

    def take_predictions(self, server_round: int, replies: Iterable[Message]) -> None:
        """Keep the replies for the next round, and their scores for this one's record."""
        self.said = self.exchanges.read(replies)
        steps = self.block(server_round)[0]
        for name, said in self.said.items():
            self.notes[name] = {"steps": steps, "validation": said.score, "test": said.test}

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        """A voice must have the rows and classes that were asked for."""
        if not isinstance(reply, Predictions):
            return
        self.check_scores(reply.score, reply.test)
        rows = len(self.timetable.rows(*request.ahead))
        if rows:
            read_said(reply, rows, self.terms)

    def dump(self) -> Files:
        """The latest replies, and who has listened to whom."""
        files = {"said.json": to_json({"names": list(self.said), **asdict(self.listening)})}
        for place, said in enumerate(self.said.values()):
            files |= nest(str(place), dump_body(said))
        return files

    def findings(self) -> dict[str, Any]:
        """The classes, and who listened to whom."""
        facts = {"family": "prediction-sharing", "classes": self.terms.classes}
        return facts | self.listening.findings()

    def _restore(self, files: Files) -> None:
        saved = from_json(files["said.json"])
        for place, name in enumerate(saved.pop("names")):
            self.said[name] = restore_body(unnest(str(place), files))
        self.listening = Listening(**saved)


def _at(voices: dict[str, Said], positions: Any) -> dict[str, Said]:
    return {name: said.at(positions) for name, said in voices.items()}
