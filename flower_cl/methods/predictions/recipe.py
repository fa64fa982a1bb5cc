"""From what one party hears to its targets: the whole of it, for the coordinator or the party."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

import numpy as np

from flower_cl.base.arrays import Floats, are_probabilities, normalise, one_hot
from flower_cl.base.settings import NonNegative, Positive, Section, Share
from flower_cl.errors import SetupError
from flower_cl.methods.predictions.blends import Blend, BlendName, blend_for
from flower_cl.methods.predictions.heard import Heard, Rule, among
from flower_cl.methods.predictions.mix import class_mix, under_mix
from flower_cl.methods.predictions.paper import label
from flower_cl.methods.predictions.peers import Probe, Rating, rate
from flower_cl.methods.predictions.robust import credible
from flower_cl.methods.predictions.rules import WEIGHTS, RuleName, evenly
from flower_cl.methods.predictions.shaping import SHARPENINGS, SharpeningName, balance

WILD_RATIO = 1e6
"""A number this many times the usual voice's largest is no prediction, and would ruin a model."""
LARGEST_NUMBER = 1e18
"""Past this, a square no longer fits in 32 bits, and any model that learned it would fail."""


class Consensus(NamedTuple):
    """The voices as one, the say that each had in it, and the class mix that it should follow.

    Only the default rule gives ``ratings``.
    """

    targets: Floats
    say: dict[str, float]
    mix: Floats | None
    ratings: Mapping[str, Rating] = {}


class Recipe(Section):
    """Plain data, with the meanings of ``PredictionSharing``'s settings.

    A ``consensus`` of "own" stands for a rule of the user's, whose targets are used as they are.
    """

    consensus: RuleName | Literal["own"]
    gamma: NonNegative
    blending: BlendName
    sharpening: SharpeningName
    temperature: Positive
    balance: bool
    class_mix: list[Share] | None
    hard: bool
    regression: bool
    seed: int
    sharpen_once: bool = False

    @property
    def blend(self) -> Blend:
        """How weighted voices become one."""
        return blend_for(self.blending, regression=self.regression)

    @property
    def balances(self) -> bool:
        """Whether targets are made to follow a class mix."""
        return self.balance and not self.regression and self.consensus != "own"

    @property
    def rates_peers(self) -> bool:
        """Whether a party that receives each peer's predictions judges them by its own labels."""
        return self.consensus == "class-wise"

    def teach(
        self,
        spans: Sequence[Heard],
        rule: Rule | None = None,
        probes: Sequence[Probe | None] = (),
        ratings: Mapping[str, Rating] | None = None,
    ) -> tuple[Floats, list[Consensus]]:
        """A listener's targets for a block, in which the graph is fixed for each of ``spans``.

        Parameters
        ----------
        rule : the user's function, for a ``consensus`` of "own". It never travels.
        probes : for each span, the listener's own labels by which to judge its peers.
        ratings : what it has made of them so far.
        """
        parts = []
        known = dict(ratings or {})
        for heard, probe in zip_longest(spans, probes):
            parts.append(self._consensus(heard, rule, probe, known))
            known |= parts[-1].ratings
        return self.shape(parts, spans[0].round), parts

    def shape(self, parts: Sequence[Consensus], made_in: int) -> Floats:
        """Sharpen and balance a whole block as one and, for hard targets, take its labels."""
        targets = np.concatenate([part.targets for part in parts])
        if self.regression:
            return _within_range(targets)
        if self.consensus != "own" and not (self.sharpen_once and made_in > 0):
            targets = SHARPENINGS[self.sharpening](targets, self.temperature)
        if self.balances:
            mixes = np.array([part.mix for part in parts])
            sizes = [len(part.targets) for part in parts]
            targets = balance(targets, np.average(mixes, axis=0, weights=sizes))
        targets = _as_probabilities(targets)
        if self.hard:
            targets = one_hot(label(targets), targets.shape[1])
        return targets

    def _consensus(
        self, heard: Heard, rule: Rule | None, probe: Probe | None, so_far: Mapping[str, Rating]
    ) -> Consensus:
        if self.regression and probe is None:
            heard = _without_wild_voices(heard)
        if self.consensus == "own":
            say = _say(heard, evenly(heard, self.gamma))
            return Consensus(self._by_own_rule(rule, heard), say, None)
        if self.consensus == "robust":
            heard = credible(heard)

        ratings: dict[str, Rating] = {}
        if self.consensus == "class-wise":
            heard, weights, ratings = rate(heard, self.gamma, probe, so_far)
        else:
            weights = WEIGHTS[self.consensus](heard, self.gamma)
        mix = None
        if self.balances:
            mix = self._mix(heard, weights)
            heard = under_mix(heard, mix)
        return Consensus(self.blend(heard, weights, self.seed), _say(heard, weights), mix, ratings)

    def _mix(self, heard: Heard, weights: Floats) -> Floats:
        if self.class_mix is not None:
            return np.array(self.class_mix)
        return class_mix(heard, weights)

    def _by_own_rule(self, rule: Rule | None, heard: Heard) -> Floats:
        assert rule is not None
        targets = np.asarray(rule(heard), float)
        shape = heard.predictions.shape[1:]
        if targets.shape != shape:
            raise SetupError(f"The consensus rule returned shape {targets.shape}, not {shape}.")
        if np.isfinite(targets).all():
            if self.regression:
                return targets
            shares = normalise(targets)
            if are_probabilities(shares):
                return shares
        raise SetupError("The consensus rule returned NaN, infinite or negative targets.")


def _as_probabilities(targets: Floats) -> Floats:
    """Extreme settings overflow on some rows. To fail on those would tell a coordinator which."""
    if are_probabilities(targets):
        return targets
    return normalise(np.nan_to_num(targets).clip(0, 1))


def _within_range(targets: Floats) -> Floats:
    return np.asarray(np.nan_to_num(targets).clip(-LARGEST_NUMBER, LARGEST_NUMBER))


def _say(heard: Heard, weights: Floats) -> dict[str, float]:
    rows = heard.predictions.shape[1]
    return dict(zip(heard.names, (weights.mean(axis=1) * rows).tolist(), strict=True))


def _without_wild_voices(heard: Heard) -> Heard:
    largest = np.abs(heard.predictions).max(axis=(1, 2)).astype(np.float64)
    usual = np.median(largest)
    tame = largest <= WILD_RATIO * usual
    if usual == 0 or tame.all():
        return heard
    return among(heard, tame)
