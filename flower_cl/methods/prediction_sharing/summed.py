"""The arithmetic of aggregating in summed exchange, where a party sees only sums.

It works because the weights factor. Each party works out its own weight for each class. Once it
knows their sum, it adds its share of equation 4's weighted sum. Both are whole numbers, so that
masks cancel exactly. The coordinator uses this module too, to check sizes and settings.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from flower_cl.core.arrays import Floats, Whole
from flower_cl.errors import listing
from flower_cl.methods.prediction_sharing import weights as class_wise
from flower_cl.methods.prediction_sharing.aggregation import Aggregator, Consensus
from flower_cl.methods.prediction_sharing.by_task import MATHS
from flower_cl.methods.prediction_sharing.class_mix import (
    PASSES,
    SMALLEST_SHARE,
    Prior,
    purity_of,
    shown_mix,
    under_mix,
)
from flower_cl.methods.prediction_sharing.heard import Heard
from flower_cl.methods.prediction_sharing.paper import log_accent
from flower_cl.tasks.base import TaskKind
from flower_cl.tasks.columns import ByColumn

RULES = ("class-wise", "score", "even")
LARGEST_GAMMA = 20
CORRECTION_POWER = 0.75
"""How much of Bayes' correction a sum gets.

The correction hardly moves a sender that is sure, but it moves a sum of such senders that disagree.
With this power, the targets are most nearly as accurate as in open exchange.
"""

WEIGHT_UNITS = 2.0**40
COUNT_UNITS = 2.0**10
VOTE_BITS = 36
LARGEST_VOTE = 2.0**62


def obstacle(aggregator: Aggregator) -> str | None:
    """Say why an aggregator can't be summed, or return None if it can."""
    if aggregator.consensus not in RULES:
        return (
            "its rule must see each party's predictions. Choose a consensus that is a weighted "
            f"sum: {listing(RULES)}"
        )
    if aggregator.consensus != "even" and aggregator.gamma > LARGEST_GAMMA:
        return (
            f"at gamma = {aggregator.gamma:g} the sum is little more than the best party's own "
            f"predictions. Set gamma to at most {LARGEST_GAMMA}"
        )
    return None


class Layout(NamedTuple):
    """A round's sums hold so many ``parts`` side by side, each a plain task of that ``width``.

    With several labels or numbers each column is a part, with its own weights and units.
    """

    parts: int
    width: int

    @classmethod
    def of(cls, kind: TaskKind) -> Self:
        """The layout for a run's task."""
        if isinstance(kind, ByColumn):
            return cls(kind.outputs, kind.single.outputs)
        return cls(1, kind.outputs)

    @property
    def weights(self) -> int:
        """The length of the first sum."""
        return self.parts * Weighting.length(self.width)

    @property
    def votes(self) -> int:
        """The values for each row in the second sum."""
        return self.parts * self.width

    def split(self, total: Whole) -> "list[Weighting]":
        """Split the first sum into its parts."""
        return [Weighting.from_flat(part, self.width) for part in np.split(total, self.parts)]


@dataclass(frozen=True)
class Weighting:
    """What a round's first sum adds up: one party's part, or everyone's total.

    Attributes
    ----------
    weights : by class.
    counts : training rows by class. They are needed, and summed, only in round 0.
    sizes : 1 and the binary exponent of the largest prediction, unless that is 0 or a probability.
    purity : 1 and the purity of those rows, if there are any.
    """

    weights: Whole
    counts: Whole
    sizes: Whole
    purity: Whole

    @classmethod
    def of(cls, own: Heard, aggregator: Aggregator) -> Self:
        """Work out a party's part, from its own predictions alone."""
        counts = class_wise.class_counts(own)
        weights = np.ceil(_weights(own, counts, aggregator) * WEIGHT_UNITS)
        counted = np.zeros(counts.shape[1])
        if own.round == 0 and aggregator.balances and aggregator.class_mix is None:
            counted = np.round(counts[0] * COUNT_UNITS)
        sizes = [0, 0]
        largest = np.abs(own.predictions).max()
        if not aggregator.kind.has_probabilities and largest > 0:
            sizes = [1, np.frexp(largest)[1]]
        purity = [counted.any(), np.round(purity_of(counted))]
        return cls(*(np.array(part, np.int64) for part in (weights, counted, sizes, purity)))

    @staticmethod
    def length(classes: int) -> int:
        """The length of the vector that ``flat`` gives."""
        return 2 * classes + 4

    def flat(self) -> Whole:
        """Join the parts into one vector."""
        return np.concatenate([self.weights, self.counts, self.sizes, self.purity])

    @classmethod
    def from_flat(cls, values: Whole, classes: int) -> Self:
        """Split a vector from ``flat``, or the sum of several."""
        return cls(*np.split(values, np.cumsum([classes, classes, 2])))

    @property
    def vote_units(self) -> float:
        """The whole number that stands for 1 in the second sum.

        In regression it suits the usual magnitude of the parties' predictions.
        """
        parties, exponents = self.sizes.tolist()
        usual = round(exponents / parties) if parties > 0 else 0
        return 2.0 ** (VOTE_BITS - min(max(usual, -150), 150))


def weighted_share(
    own: Heard, weights: Whole, everyone: Weighting, aggregator: Aggregator
) -> Whole:
    """Return a party's share of the weighted sum, by row and class, given its own ``weights``."""
    share = np.minimum(weights / np.maximum(everyone.weights, 1), 1)
    if aggregator.balances:
        own = under_mix(own, _prior(everyone, aggregator).mix)
    summands = aggregator.blend.summands(own.predictions)[0].astype(np.float64)
    units = np.clip(summands * everyone.vote_units, -LARGEST_VOTE, LARGEST_VOTE)
    return np.asarray(np.round(units * share), np.int64)


def targets_from(votes: Whole, own: Heard, everyone: Weighting, aggregator: Aggregator) -> Floats:
    """Make a party's pseudo-labels from the sum of all the shares."""
    total: Floats = votes / everyone.vote_units
    mix = None
    if aggregator.balances:
        prior = _prior(everyone, aggregator)
        mix = prior.mix
        if aggregator.class_mix is None and own.round > 0:
            mix = shown_mix(total)
        elif aggregator.class_mix is None:
            total, mix = _settle_mix(total, prior)
    blended = aggregator.blend.to_targets(total, own, aggregator.seed)
    return aggregator.shape([Consensus(blended, {}, mix)], own.round)


def _weights(own: Heard, counts: Floats, aggregator: Aggregator) -> Floats:
    """A party's weight for each class, before it is divided by the sum.

    A party can't see the others' scores, so a missing score counts as 0.
    """
    by_class = np.ones(counts.shape[1])
    maths = MATHS[aggregator.task]
    if aggregator.consensus == "even":
        return np.asarray(by_class * maths.answers_for(own)[0])
    score, gamma = own.scores, aggregator.gamma
    if aggregator.consensus == "class-wise":
        score = score - class_wise.ease(counts)
        by_class = class_wise.on_each_class(maths.breadth(counts), counts)[0]
        gamma *= maths.score_weight
    below_perfect = np.clip(np.nan_to_num(score), -1, 1) - 1
    return np.asarray(
        np.exp(log_accent(below_perfect, gamma)) * by_class * maths.answers_for(own)[0]
    )


def _prior(everyone: Weighting, aggregator: Aggregator) -> Prior:
    if aggregator.class_mix is not None:
        return Prior(np.array(aggregator.class_mix))
    return Prior.allowing_for_skew(everyone.counts.astype(float), *everyone.purity.tolist())


def _settle_mix(total: Floats, prior: Prior) -> tuple[Floats, Floats]:
    """Estimate the class mix in round 0, by passes over the one sum, and correct that sum.

    A new sum for each pass would let the senders' predictions be told apart.
    """
    mix = prior.mix
    corrected = total
    for _ in range(PASSES):
        mix = prior.next_mix(corrected)
        ratios = (mix + SMALLEST_SHARE) / (prior.mix + SMALLEST_SHARE)
        corrected = total * ratios**CORRECTION_POWER
    return corrected, mix
