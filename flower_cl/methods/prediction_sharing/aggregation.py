"""Aggregates the predictions that one party receives into its pseudo-labels.

``Aggregator.aggregate`` weighs the senders, blends their predictions, and then sharpens and
balances the result. It is a pure function, which a party or the coordinator can apply.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from numbers import Real
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import softmax

from flower_cl.core.arrays import Floats, normalise, one_hot
from flower_cl.core.settings import Section, Share
from flower_cl.data.labels import Label, encode
from flower_cl.errors import SetupError, listing
from flower_cl.methods.prediction_sharing.by_task import MATHS
from flower_cl.methods.prediction_sharing.by_task.base import Blend, BlendName
from flower_cl.methods.prediction_sharing.class_mix import class_mix, under_mix
from flower_cl.methods.prediction_sharing.heard import Heard, Probe, Rule, column_of
from flower_cl.methods.prediction_sharing.paper import label
from flower_cl.methods.prediction_sharing.peers import Rating, rate
from flower_cl.methods.prediction_sharing.settings import AggregationSettings
from flower_cl.methods.prediction_sharing.weights import WEIGHTS, RuleName, credible, evenly
from flower_cl.tasks import TASKS, TaskName
from flower_cl.tasks.base import TaskKind
from flower_cl.tasks.columns import ByColumn

SharpeningName: TypeAlias = Literal["power", "softmax"]
Probes: TypeAlias = Mapping[int, Probe]
"""A party's probe for each column that its labels can test. A plain task has one, at place 0."""
BALANCING_PASSES = 10


def sharpen(targets: Floats, temperature: float) -> Floats:
    """Move each row towards its most likely class, for a temperature below 1.

    >>> sharpen(np.array([[0.75, 0.25]]), temperature=0.5).round(2).tolist()
    [[0.9, 0.1]]
    """
    if temperature == 1:
        return targets
    relative = targets / targets.max(axis=1, keepdims=True)
    return normalise(relative ** (1 / temperature))


def reduce_entropy(targets: Floats, temperature: float) -> Floats:
    """Sharpen as DS-FL does: put the probabilities themselves through a softmax."""
    return np.asarray(softmax(targets / temperature, axis=1))


SHARPENINGS: dict[SharpeningName, Callable[[Floats, float], Floats]] = {
    "power": sharpen,
    "softmax": reduce_entropy,
}


def balance(targets: Floats, mix: Floats) -> Floats:
    """Rescale columns, then rows, until the classes take the shares in ``mix``.

    >>> balance(np.array([[0.9, 0.1], [0.6, 0.4]]), np.array([0.5, 0.5])).round(2).tolist()
    [[0.71, 0.29], [0.29, 0.71]]
    """
    for _ in range(BALANCING_PASSES):
        shares = targets.mean(axis=0)
        targets = normalise(targets * (mix / np.maximum(shares, 1e-12)))
    return targets


def stated_mix(shares: Mapping[Label, float] | str, classes: Sequence[Label]) -> Floats:
    """Check the user's class mix, and return its shares in the order of ``classes``.

    >>> stated_mix({"yes": 1, "no": 3}, ["no", "yes"]).tolist()
    [0.75, 0.25]
    """
    if not isinstance(shares, Mapping):
        if not (isinstance(shares, str) and shares == "even"):
            raise SetupError(f'class_mix must be "even" or a share for each class, not {shares!r}.')
        return normalise(np.ones(len(classes)))
    places = encode(list(shares), classes)
    if sorted(places) != list(range(len(classes))):
        raise SetupError(
            f"class_mix names {listing(shares)}, but the classes are {listing(classes)}."
        )
    if not all(isinstance(share, Real) and 0 < float(share) < np.inf for share in shares.values()):
        raise SetupError("class_mix: each share must be a number above 0.")
    return normalise(np.array(list(shares.values()), float)[np.argsort(places)])


class Consensus(NamedTuple):
    """The blended predictions for a span, each sender's weight in them, and the class mix.

    The targets are still to be balanced to that ``mix``. Only the default rule gives ``ratings``.
    With several labels or numbers, ``own_shares`` has the receiver's share of each column's weight.
    """

    targets: Floats
    weights: dict[str, float]
    mix: Floats | None
    ratings: Mapping[str, Rating] = {}
    own_shares: list[float] | None = None


class Aggregator(Section, AggregationSettings):
    """Makes pseudo-labels of predictions. Its fields are ``PredictionSharing``'s settings.

    A ``consensus`` of "own" stands for a rule of the user's, whose targets are used as they are.
    """

    consensus: RuleName | Literal["own"]
    blending: BlendName
    sharpening: SharpeningName
    class_mix: list[Share] | None
    task: TaskName
    seed: int
    sharpen_once: bool = False

    @property
    def kind(self) -> TaskKind:
        """The task. An aggregator has no need of its classes' names."""
        return TASKS[self.task]()

    @property
    def for_one_column(self) -> "Aggregator":
        """The aggregator of each column, in a task with several labels or numbers.

        It neither balances nor sharpens by a power. Calibration undoes those, and a party can't
        calibrate a label that it never had.
        """
        kind = self.kind
        assert isinstance(kind, ByColumn)
        temperature = 1.0 if self.sharpening == "power" else self.temperature
        plain = {"balance": False, "temperature": temperature, "sharpen_once": False}
        return self.model_copy(update={"task": kind.single.name, **plain})

    @property
    def hard(self) -> bool:
        """Whether each pseudo-label is one class."""
        return self.targets == "hard" and self.kind.has_probabilities

    @property
    def blend(self) -> Blend:
        """How the weighted predictions are combined."""
        return MATHS[self.task].blend(self.blending)

    @property
    def balances(self) -> bool:
        """Whether targets are made to follow a class mix."""
        return self.balance and self.kind.has_probabilities and self.consensus != "own"

    @property
    def rates_peers(self) -> bool:
        """Whether a party that receives each peer's predictions rates them by its own labels."""
        return self.consensus == "class-wise"

    def aggregate(
        self,
        spans: Sequence[Heard],
        rule: Rule | None = None,
        probes: Sequence[Probes] = (),
        ratings: Mapping[str, Rating] | None = None,
    ) -> tuple[Floats, list[Consensus]]:
        """Return one party's pseudo-labels for a block, and the consensus for each of its spans.

        Parameters
        ----------
        spans : what the party received, for each stretch of steps in which the graph is fixed.
        rule : the user's function, for a ``consensus`` of "own". It never travels.
        probes : for each span, the party's own labels by which to rate its peers.
        ratings : its ratings of them so far.
        """
        parts = []
        known = dict(ratings or {})
        kind = self.kind
        for heard, by_place in zip_longest(spans, probes):
            if isinstance(kind, ByColumn) and self.consensus != "own":
                parts.append(self._by_column(heard, kind, by_place or {}, known))
            else:
                parts.append(self._consensus(heard, rule, (by_place or {}).get(0), known))
            known |= parts[-1].ratings
        return self.shape(parts, spans[0].round), parts

    def shape(self, parts: Sequence[Consensus], made_in: int) -> Floats:
        """Sharpen and balance a whole block as one and, for hard targets, take its labels."""
        targets = np.concatenate([part.targets for part in parts])
        is_due = self.consensus != "own" and not (self.sharpen_once and made_in > 0)
        if is_due and self.kind.has_probabilities:
            targets = SHARPENINGS[self.sharpening](targets, self.temperature)
        if self.balances:
            mixes = np.array([part.mix for part in parts])
            sizes = [len(part.targets) for part in parts]
            targets = balance(targets, np.average(mixes, axis=0, weights=sizes))
        targets = MATHS[self.task].repaired(targets)
        if self.hard:
            targets = one_hot(label(targets), targets.shape[1])
        return targets

    def _by_column(
        self, heard: Heard, kind: ByColumn, probes: Probes, so_far: Mapping[str, Rating]
    ) -> Consensus:
        """Aggregate each column as a plain task. One that no sender knows is NaN."""
        single = self.for_one_column
        _, rows, width = heard.predictions.shape
        targets = np.full((rows, width), np.nan, np.float32)
        own_shares = [0.0] * width
        weights = dict.fromkeys(heard.names, 0.0)
        ratings = {name: dict(x.columns) for name, x in so_far.items()}
        for place in range(width):
            column = column_of(heard, place, kind)
            if column is None:
                continue
            earlier = {name: x[place] for name, x in ratings.items() if place in x}
            probe = {0: probes[place]} if place in probes else {}
            shaped, (part,) = single.aggregate([column], None, [probe], earlier)
            targets[:, place] = kind.from_single(shaped)
            own_shares[place] = part.weights.get(heard.listener, 0.0) / rows
            for name, weight in part.weights.items():
                weights[name] += weight
            for name, rating in part.ratings.items():
                ratings.setdefault(name, {})[place] = rating
        known = max(int(np.count_nonzero(~np.isnan(targets[0]))), 1)
        by_sender = {name: float(weight / known) for name, weight in weights.items()}
        joined = {name: Rating.of_columns(x) for name, x in ratings.items()}
        return Consensus(targets, by_sender, None, joined, own_shares)

    def _consensus(
        self, heard: Heard, rule: Rule | None, probe: Probe | None, so_far: Mapping[str, Rating]
    ) -> Consensus:
        if probe is None:
            heard = MATHS[self.task].without_wild_senders(heard)
        if self.consensus == "own":
            by_sender = _by_sender(heard, evenly(heard, self.gamma))
            return Consensus(self._by_own_rule(rule, heard), by_sender, None)
        if self.consensus == "robust":
            heard = credible(heard)

        ratings: dict[str, Rating] = {}
        if self.consensus == "class-wise":
            heard, weights, ratings = rate(heard, self.gamma, probe, so_far)
        else:
            weights = WEIGHTS[self.consensus](heard, self.gamma)
        weights = MATHS[self.task].restricted(heard, weights)
        mix = None
        if self.balances:
            mix = self._mix(heard, weights)
            heard = under_mix(heard, mix)
        blended = self.blend(heard, weights, self.seed)
        return Consensus(blended, _by_sender(heard, weights), mix, ratings)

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
        usable = MATHS[self.task].from_own_rule(heard, targets)
        if usable is not None:
            with suppress(SetupError):
                self.kind.check_outputs(usable)
                return usable
        raise SetupError("The consensus rule returned NaN, infinite or negative targets.")


def _by_sender(heard: Heard, weights: Floats) -> dict[str, float]:
    """Each sender's weight, summed over the rows."""
    rows = heard.predictions.shape[1]
    return dict(zip(heard.names, (weights.mean(axis=1) * rows).tolist(), strict=True))
