"""A run of prediction sharing: each round's lessons, from the last round's predictions."""

import math
import secrets
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from flwr.app import Message

from flower_cl.core.graph import SenderWeights
from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.core.memory import Need, collect_needs, shortage
from flower_cl.errors import SetupError
from flower_cl.exchange.keys import FEWEST_TO_SUM
from flower_cl.exchange.server import (
    ENVELOPE_BYTES,
    add_shares,
    check_parcels,
    check_share,
    delivery,
    listeners_of,
    report_dropped,
)
from flower_cl.methods.prediction_sharing.aggregation import Recipe
from flower_cl.methods.prediction_sharing.heard import Heard, Rule, hear
from flower_cl.methods.prediction_sharing.summed import Standing, obstacle
from flower_cl.methods.synthetic_pool.server import Survey, wants_synthetic
from flower_cl.metrics.peers import PeerStatistics
from flower_cl.protocol.messages import (
    Forwarded,
    Lesson,
    OpenLesson,
    PredictionRenewal,
    Predictions,
    PredictionTerms,
    Request,
)
from flower_cl.protocol.packing import pack
from flower_cl.protocol.private import (
    Audience,
    Hearing,
    Introductions,
    Masked,
    RunKey,
    SealedLesson,
    SealedRepeat,
    SummedLesson,
    Vote,
)
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.protocol.voices import check_scores, read_said
from flower_cl.server.run import Opening, Run, introduce_group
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
        self.listening = PeerStatistics()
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
        with collect_needs() as needs:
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
        self.listening = PeerStatistics(**saved)


def block_bytes(terms: PredictionTerms, steps: int) -> int:
    """The most that float32 predictions for so many steps take."""
    return min(steps * terms.batch_size, terms.rows) * terms.width * 4


# Open exchange: the coordinator can read the predictions that it passes on.
#
# It works out targets only by a rule of the user's own, which the parties don't have.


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
    ) -> list[tuple[list[int], SenderWeights, dict[str, Predictions]]]:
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


# Sealed exchange: the coordinator carries each voice along the graph's edges, and reads none.

KEY_BYTES = 600
"""A listener's name and wrapped key, at their longest."""
COUNTS_BYTES = 2**14
"""What a parcel holds beside its predictions, for the most classes."""


class SealedPredictionRun(PredictionRun):
    """Each reply is ``Sealed``, with a parcel for each span of the block ahead."""

    def message_sizes(
        self, opening: Opening, terms: PredictionTerms, block: int
    ) -> tuple[int, int]:
        spans = opening.peers.most_spans(block)
        predictions = min(block * terms.batch_size, spans * terms.rows) * terms.width * 4
        envelopes = spans * len(terms.parties) * KEY_BYTES + spans * COUNTS_BYTES + ENVELOPE_BYTES
        most_heard = max(map(len, opening.peers.at(0).values()))
        return predictions + envelopes, predictions * most_heard

    def lessons(
        self, behind: list[int], ahead: list[int], *, test: bool
    ) -> dict[str, SealedLesson]:
        past = self._spans(behind)
        coming = [(span, listeners_of(graph, self.parties)) for span, graph in self._spans(ahead)]
        return {
            name: SealedLesson(
                hearings=[self._hearing(name, place, *each) for place, each in enumerate(past)],
                made_in=self.made_in,
                ahead=ahead,
                audiences=[
                    Audience(span=span, listeners=listeners.get(name, []))
                    for span, listeners in coming
                ],
                test=test,
            )
            for name in self.names
        }

    def seal_what_is_held(self) -> None:
        played = self.history.round
        ahead = self.block(played)
        lessons = self.lessons([ahead[0], ahead[0]], ahead, test=False)
        repeats = {name: SealedRepeat(**dict(lesson)) for name, lesson in lessons.items()}
        requests = self.exchanges.address(repeats, last=not self.goes_on_after(played))
        self.said = self.exchanges.read(self.exchanges.deliver(requests))

    def take_predictions(self, server_round: int, replies: Iterable[Message]) -> None:
        super().take_predictions(server_round, replies)
        report_dropped(self.said)

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, SealedLesson):
            check_scores(self.terms.metric, reply.score, validation=True)
            check_scores(self.terms.metric, reply.test)
            audiences = [audience.listeners for audience in request.audiences]
            check_parcels(reply, audiences, block_bytes(self.terms, self.teaching.block))

    def _spans(self, block: list[int]) -> list[tuple[list[int], SenderWeights]]:
        if block[0] == block[1]:
            return []
        return [([first, last], graph) for first, last, graph in self.peers.spans(*block)]

    def _hearing(self, name: str, place: int, span: list[int], graph: SenderWeights) -> Hearing:
        turn = self.exchanges.turns.turn
        parcels = {
            speaker: self.said[speaker].parcels[place]
            for speaker in graph[name]
            if speaker in self.said
        }
        deliveries = [
            delivery(parcel, speaker, name, turn)
            for speaker, parcel in parcels.items()
            if name in parcel.keys
        ]
        return Hearing(span=span, edges=graph[name], deliveries=deliveries)


# Summed exchange: the coordinator adds up masked shares, and can read neither them nor the sum.

EVERYONE = "everyone"


class SummedPredictionRun(PredictionRun):
    """``said`` holds one share, the sum of the votes, under the name "everyone"."""

    def __init__(self, opening: Opening, terms: PredictionTerms, teaching: Teaching) -> None:
        reason = obstacle(teaching.recipe) or _obstacle_among_parties(opening, terms.steps)
        if reason:
            raise SetupError(f'exchange = "summed" can\'t be used: {reason}, or use "sealed".')
        super().__init__(opening, terms, teaching)
        self._rows_ahead = 0

    def message_sizes(
        self, opening: Opening, terms: PredictionTerms, block: int
    ) -> tuple[int, int]:
        size = 2 * block_bytes(terms, block) + ENVELOPE_BYTES
        return size, size

    def introduce(self, keys: dict[str, RunKey]) -> None:
        introduce_group(self, keys)

    def lessons(
        self, behind: list[int], ahead: list[int], *, test: bool
    ) -> dict[str, SummedLesson]:
        self._rows_ahead = len(self.timetable.rows(*ahead))
        total = self.said.get(EVERYONE, Masked()).share
        return dict.fromkeys(self.names, SummedLesson(total=total, ahead=ahead, test=test))

    def take_predictions(self, server_round: int, replies: Iterable[Message]) -> None:
        """The replies are shares of the weights, with whose sum the parties can vote."""
        weights = self.exchanges.read(replies)
        self.end_if_all_passed(server_round, weights)
        self.said = {}
        if self._rows_ahead:
            votes = self.ask_everyone(Vote(total=add_shares(weights.values())))
            self.said = {EVERYONE: Masked(share=add_shares(votes.values()))}
        self.notes = {name: {"steps": self.block(server_round)[0]} for name in self.names}

    def check_reply(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, Introductions) and name == self.terms.parties[0]:
            check_parcels(reply, [self.terms.parties], largest=0)
        if not (isinstance(reply, Masked) and self._rows_ahead):
            return
        length = Standing.length(self.terms.width)
        if isinstance(request, Vote):
            length = self._rows_ahead * self.terms.width
        check_share(reply.share, length)


def _obstacle_among_parties(opening: Opening, steps: int) -> str | None:
    count = len(opening.nodes.names)
    if count < FEWEST_TO_SUM:
        return "of two parties, each could work out the other's voice. Add a third"
    if opening.patience.quorum < count:
        return "a sum without one party would give that party's voice away. Leave quorum out"
    for _, _, graph in opening.peers.spans(0, steps):
        if any(list(heard.values()) != [1] * count for heard in graph.values()):
            return "all hear one sum, so the graph must be complete and unweighted. Leave graph out"
    return None
