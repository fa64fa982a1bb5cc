"""A run of prediction sharing: each round's lessons, from the last round's predictions."""

import math
import secrets
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from flwr.app import Message

from flower_cl.base.limits import MAX_MESSAGE_BYTES
from flower_cl.base.needs import Need, gathering, shortage
from flower_cl.errors import SetupError
from flower_cl.methods.listening import Listening
from flower_cl.methods.predictions.heard import Rule
from flower_cl.methods.predictions.recipe import Recipe
from flower_cl.protocol.messages import PredictionRenewal, PredictionTerms, Request
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.serverapp.run.predictions.survey import Survey, wants_synthetic
from flower_cl.serverapp.run.relaying import ENVELOPE_BYTES
from flower_cl.serverapp.run.state import Opening, Run
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

CURVE_POINTS = 20
VOICES_IN_TRANSIT = 3
"""Beside a voice as it was read: as it came, its lesson, and the next voice."""
SHARE_OF_FLOAT32 = {"float32": 1, "float16": 0.5, "8-bit": 0.25, "labels": 0}


@dataclass(frozen=True)
class Teaching:
    """How the parties are taught, with the meanings of ``PredictionSharing``'s settings.

    ``rule`` is the user's own consensus function, if there is one.
    """

    recipe: Recipe
    rule: Rule | None
    block: int
    test_every: int | None


class PredictionRun(Run[PredictionTerms]):
    """What the three exchanges share. Each has its own ``lessons``.

    Attributes
    ----------
    said : each party's latest reply.
    """

    renewal = PredictionRenewal

    def __init__(self, opening: Opening, terms: PredictionTerms, teaching: Teaching) -> None:
        rounds = math.ceil(terms.steps / teaching.block)
        opening.peers.check(terms.steps)
        reply_bytes, lesson_bytes = self.message_sizes(opening, terms, teaching.block)
        if max(reply_bytes, lesson_bytes) > MAX_MESSAGE_BYTES:
            limit = f"{MAX_MESSAGE_BYTES:,} bytes"
            raise SetupError(f"A block's predictions pass {limit}. Lower block.")
        self._survey = None
        if wants_synthetic(opening.profiles) and not opening.saved:
            terms = terms.model_copy(update={"nonce": secrets.token_hex(16)})
            self._survey = Survey(opening, terms)
        super().__init__(opening, terms, rounds, reply_bytes)

        self.history.rows = terms.rows
        self.teaching = teaching
        self.timetable = terms.timetable
        self.said: dict[str, Any] = {}
        self.listening = Listening()
        self._test_every = teaching.test_every or math.ceil(rounds / CURVE_POINTS) or 1
        if opening.saved:
            self._restore(unnest("method", opening.saved))

    @abstractmethod
    def lessons(self, behind: list[int], ahead: list[int], *, test: bool) -> Mapping[str, Request]:
        """For each party to learn about the steps ``behind``, and speak about those ``ahead``."""

    def message_sizes(
        self, opening: Opening, terms: PredictionTerms, block: int
    ) -> tuple[int, int]:
        """The bytes past which a reply counts as none, and the most that a lesson takes."""
        size = block_bytes(terms, block) + ENVELOPE_BYTES
        return size, size

    def agree(self) -> None:
        """A synthetic pool comes first, since the parties build their models on it."""
        if self._survey is not None:
            self._survey.hold()
            self.exchanges.bytes_sent.update(self._survey.exchanges.bytes_sent)
            self.exchanges.bytes_received.update(self._survey.exchanges.bytes_received)
        with gathering() as needs:
            super().agree()
        self._check_room(needs)

    @property
    def made_in(self) -> int:
        """The round of the latest voices, counted on from any earlier run's."""
        return self.terms.rounds_before + max(self.history.round, 0)

    def block(self, number: int) -> list[int]:
        """The first step of a block, and the first after it. Outside the run, it is empty."""
        first = min(max(number * self.teaching.block, 0), self.terms.steps)
        last = min(max((number + 1) * self.teaching.block, 0), self.terms.steps)
        return [first, last if number < self.rounds else first]

    def address_lessons(self, server_round: int) -> list[Message]:
        """Ask each party to learn its targets for the last block, and to predict the next."""
        is_last = server_round == self.rounds
        test = is_last or server_round % self._test_every == 0
        lessons = self.lessons(self.block(server_round - 1), self.block(server_round), test=test)
        return self.exchanges.address(lessons, last=is_last)

    def take_predictions(self, server_round: int, replies: Iterable[Message]) -> None:
        """Keep the replies for the next round, and their scores for this one's record."""
        self.said = self.exchanges.read(replies)
        self.end_if_all_passed(server_round, self.said)
        steps = self.block(server_round)[0]
        for name, said in self.said.items():
            self.notes[name] = {"steps": steps, "validation": said.score, "test": said.test}

    def end_if_all_passed(self, server_round: int, replies: Mapping[str, Any]) -> None:
        """Once a lesson had nothing new for any party, the next is the last."""
        passed = {name for name, reply in replies.items() if reply.passed}
        if self.terms.stops_early and passed.issuperset(self.parties):
            self.rounds = min(self.rounds, server_round + 1)
            self.journal.note(rounds=self.rounds)

    def dump(self) -> Files:
        """The latest replies, the run's length by now, and who has listened to whom."""
        about = {"names": list(self.said), "rounds": self.rounds, **asdict(self.listening)}
        files = {"said.json": to_json(about)}
        for place, said in enumerate(self.said.values()):
            files |= nest(str(place), dump_body(said))
        return files

    def findings(self) -> dict[str, Any]:
        """The classes and, where the coordinator can tell, who listened to whom."""
        facts = {"family": "prediction-sharing", "classes": self.terms.classes}
        return facts | self.listening.findings()

    def _check_room(self, parties_here: list[Need]) -> None:
        terms = self.terms
        voices = len(self.names) * block_bytes(terms, min(self.teaching.block, terms.steps))
        in_transit = VOICES_IN_TRANSIT * voices * SHARE_OF_FLOAT32[terms.precision]
        lacking = shortage(Need(round(voices + in_transit), passing=0), *parties_here)
        if lacking:
            raise SetupError(
                f"The run of {len(self.names):,} parties needs {lacking}. Lower block or "
                'refit_rows, or use fewer parties, smaller models, or precision = "8-bit".'
            )

    def _restore(self, files: Files) -> None:
        saved = from_json(files["said.json"])
        for place, name in enumerate(saved.pop("names")):
            self.said[name] = restore_body(unnest(str(place), files))
        self.rounds = saved.pop("rounds", self.rounds)
        self.listening = Listening(**saved)


def block_bytes(terms: PredictionTerms, steps: int) -> int:
    """The most that float32 predictions for so many steps take."""
    return min(steps * terms.batch_size, terms.rows) * terms.width * 4
