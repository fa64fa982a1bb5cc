"""Summed prediction sharing: a party adds its voice to a sum, and hears only that sum."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from flower_cl.errors import SetupError
from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.links.group import (
    offer_secret,
    take_secret,
    transcript_after,
    transcript_with_secret,
)
from flower_cl.exchange.links.keyed import KeyedLink
from flower_cl.exchange.links.open import Occasion
from flower_cl.exchange.masking import Masks
from flower_cl.methods.prediction_sharing import summed
from flower_cl.methods.prediction_sharing.aggregation import Recipe
from flower_cl.methods.prediction_sharing.client import PredictionParticipant
from flower_cl.methods.prediction_sharing.heard import Heard, Said, hear
from flower_cl.methods.prediction_sharing.summed import Standing
from flower_cl.protocol.messages import Body, Lesson, Outcome, Predictions, Ready, Request
from flower_cl.protocol.packing import Malformed, pack
from flower_cl.protocol.private import (
    GroupSecret,
    Introductions,
    Masked,
    SummedLesson,
    Vote,
)
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.protocol.refusal import Refusal
from flower_cl.protocol.voices import read_said
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest
from flower_cl.storage.run_folder import dump_own_scores

PRESUMED_MERIT = 0.9
"""For a brought model with no honest score, since in a sum it can't be given the others' best."""


@dataclass
class Progress:
    """How far the sums have come.

    Attributes
    ----------
    turn : the last that the party took. The terms are turn 1.
    awaited : the kind of request that must come next.
    transcript : the hash of every request so far, and of the group's secret.
    group_secret : in hex.
    block : the steps that the party last spoke about.
    standing : everyone's weights for them, summed.
    scores : the party's own, round by round. They never leave it.
    """

    turn: int = 1
    awaited: str = Introductions.__name__
    transcript: str = ""
    group_secret: str = ""
    block: list[int] = field(default_factory=list)
    standing: list[int] = field(default_factory=list)
    scores: list[dict[str, Any]] = field(default_factory=list)


class SummedLessons(KeyedLink[PredictionParticipant]):
    """A round is two sums: a ``SummedLesson`` gathers the weights, and a ``Vote`` the votes."""

    def __init__(self, participant: PredictionParticipant, keyring: Keyring) -> None:
        super().__init__(participant, keyring)
        self.progress = Progress()
        self._voice = Predictions()

    @property
    def recipe(self) -> Recipe:
        """That of the terms."""
        recipe = self.participant.terms.recipe
        if recipe is None or summed.obstacle(recipe):
            raise Malformed("terms with a recipe that can't be summed")
        return recipe

    def begin(self, occasion: Occasion) -> Body:
        _ = self.recipe  # so that a wrong one is refused now
        return super().begin(occasion)

    def answer(self, request: Request, occasion: Occasion) -> Body:
        progress = self.progress
        if occasion.rewound or occasion.header.turn != progress.turn + 1:
            raise Refusal(
                "rewound",
                f"It was asked to take turn {occasion.header.turn} anew, or out of order. "
                "A second sum for one turn could give a voice away.",
            )
        if type(request).__name__ != progress.awaited:
            raise Malformed("a request that has no place in summed exchange, or not now")

        self.keyring.check_members(occasion.membership())

        transcript = transcript_after(progress.transcript, request, occasion)
        reply = self._answer(request, occasion, self._masks(transcript))
        if isinstance(request, GroupSecret):
            transcript = transcript_with_secret(transcript, progress.group_secret)
        progress.turn += 1
        progress.transcript = transcript
        return reply

    def own_scores(self, sent: Outcome, own: Outcome) -> dict[str, Files]:
        disclosed = self.participant.party.disclosure.scores
        return {"scores": dump_own_scores(own.model_dump(), self.progress.scores, disclosed)}

    def dump(self) -> Files:
        own = {"sums.json": to_json(asdict(self.progress))}
        return super().dump() | own | nest("voice", dump_body(self._voice))

    def restore(self, files: Files) -> None:
        self.progress = Progress(**from_json(files["sums.json"]))
        self._voice = restore_body(unnest("voice", files))
        if self.progress.standing:  # format 2 could leave the purity out, and zeros mean no skew
            lacking = Standing.length(self.participant.terms.width) - len(self.progress.standing)
            self.progress.standing += [0] * lacking

    def _answer(self, request: Request, occasion: Occasion, masks: Masks) -> Body:
        if isinstance(request, SummedLesson):
            return self._learn(request, occasion, masks)
        if isinstance(request, Vote):
            return self._vote(request, masks)
        if isinstance(request, GroupSecret):
            self.progress.group_secret = take_secret(self.keyring, request, occasion)
            self.progress.awaited = SummedLesson.__name__
            return Ready()
        super().answer(request, occasion)
        self.progress.awaited = GroupSecret.__name__
        return offer_secret(self.keyring, occasion)

    def _learn(self, request: SummedLesson, occasion: Occasion, masks: Masks) -> Masked:
        progress = self.progress
        spans = []
        targets = None
        if progress.block:
            if request.ahead[0] != progress.block[1]:
                raise Refusal("rewound", "It was asked for a block that doesn't follow the last.")
            spans = [progress.block]
            targets = self._targets(request.total)
        lesson = Lesson(spans=spans, targets=targets, ahead=request.ahead, test=request.test)
        said = self.work(lesson, occasion)
        progress.scores.append({"validation": said.score, "test": said.test})

        self._voice = occasion.gate.as_heard(said)
        if request.ahead[0] == request.ahead[1]:
            progress.awaited = "nothing"
            return Masked()
        progress.block = request.ahead
        progress.awaited = Vote.__name__
        standing = Standing.of(self._own(), self.recipe).flat()
        return Masked(share=masks.cover(self._unless_taught(standing)), passed=said.passed)

    def _vote(self, request: Vote, masks: Masks) -> Masked:
        progress = self.progress
        width = self.participant.terms.width
        length = Standing.length(width)
        total = self._masks(progress.transcript).uncover(request.total, length)
        everyone = Standing.from_flat(total, width)
        if self._voice.origin == "taught" and not everyone.weights.any():
            raise SetupError(
                "No party has labels or a trained model, so there is nothing to learn."
            )
        votes = self._unless_taught(summed.cast(self._own(), everyone, self.recipe))
        progress.standing = total.tolist()
        own_weight = Standing.of(self._own(), self.recipe).weights.sum(dtype=float)
        all_weight = max(everyone.weights.sum(dtype=float), own_weight, 1)
        self.participant.aggregator.own_share = float(own_weight / all_weight)
        progress.awaited = SummedLesson.__name__
        return Masked(share=masks.cover(votes.ravel()))

    def _targets(self, total: Any) -> Any:
        own = self._own()
        _, rows, width = own.predictions.shape
        votes = self._masks(self.progress.transcript).uncover(total, rows * width)
        everyone = Standing.from_flat(np.array(self.progress.standing, np.int64), width)
        with np.errstate(all="ignore"):
            targets = summed.targets_from(votes.reshape(rows, width), own, everyone, self.recipe)
            return pack(targets, self.participant.terms.precision_of(self.recipe))

    def _own(self) -> Heard:
        """Its latest voice, as a listener would have heard it."""
        name = self.keyring.name
        rows = len(self.participant.timetable.rows(*self.progress.block))
        terms = self.participant.terms
        if self._voice.origin == "taught":
            said = Said(np.full((rows, terms.width), 1 / terms.width), None, None)  # for its shape
        else:
            said = read_said(self._voice, rows, terms)
            said = said._replace(score=self._merit(said))
        made_in = terms.rounds_before + len(self.progress.scores) - 1
        own = hear(name, made_in, {name: 1.0}, {name: said})
        assert own is not None
        return own

    def _merit(self, said: Said) -> float | None:
        if said.origin != "brought" or said.score is not None:
            return self.participant.merit(said.score)
        ceiling = self.participant.merit(said.ceiling)
        return PRESUMED_MERIT if ceiling is None else min(ceiling, PRESUMED_MERIT)

    def _unless_taught(self, share: summed.Whole) -> summed.Whole:
        """A party with no labels could only echo the sum, so it adds zeros to it."""
        return np.zeros_like(share) if self._voice.origin == "taught" else share

    def _masks(self, transcript: str) -> Masks:
        return Masks(self.keyring, bytes.fromhex(self.progress.group_secret), transcript)
