"""Ranks the pool's rows by how much a label is worth. Rows are positions here, never ids."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import entr

from flower_cl.core.arrays import Floats, Ints
from flower_cl.errors import SetupError

SamplingName: TypeAlias = Literal[
    "balanced", "least-confidence", "margin", "entropy", "committee", "random"
]
Sampling: TypeAlias = Callable[[Floats], Floats]
"""From a party's (rows, classes) probabilities to a score for each row. The highest is asked."""

LEAST_DOUBT = 1e-3
"""A floor on doubt, which gives every row a chance even where predictions travel as labels."""
RAREST_SHARE = 0.01
"""A class that is predicted less than this part of an even share counts as no rarer."""


def least_confidence(probabilities: Floats) -> Floats:
    """How far the most likely class is from certain."""
    doubt: Floats = 1 - probabilities.max(axis=1)
    return doubt


def margin(probabilities: Floats) -> Floats:
    """How near the second most likely class comes to the first.

    >>> margin(np.array([[0.5, 0.5, 0.0], [0.75, 0.25, 0.0]])).tolist()
    [0.0, -0.5]
    """
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    closeness: Floats = second - first
    return closeness


def entropy(probabilities: Floats) -> Floats:
    """How evenly the probability is spread over the classes, in nats."""
    nats: Floats = entr(probabilities).sum(axis=-1)
    return nats


def disagreement(committee: Sequence[Floats], entropies: Sequence[Floats]) -> Floats:
    """The members' mean divergence from their consensus, given each one's own entropy."""
    size = len(committee)
    return entropy(sum(committee[1:], committee[0]) / size) - sum(entropies) / size


def balanced_chances(probabilities: Floats) -> Floats:
    """Each row's chance to be drawn: by the square of its doubt times its classes' rarity.

    The most doubtful rows alone lie where the parties' evidence cancels out, and a view, which
    sees one party's columns, learns little there. Drawn rows are spread more widely. Rarity is
    measured against the mean prediction, and brings the labels nearer to even shares.

    >>> balanced_chances(np.array([[0.5, 0.5], [0.9, 0.1], [0.1, 0.9]])).round(2).tolist()
    [0.79, 0.1, 0.1]
    """
    probabilities = probabilities.astype(np.float64)
    doubt = 1 - np.einsum("rc,rc->r", probabilities, probabilities)
    shares = np.maximum(probabilities.mean(axis=0), RAREST_SHARE / probabilities.shape[1])
    rarity = np.einsum("rc,c->r", probabilities, 1 / shares)
    weights: Floats = (np.maximum(doubt, LEAST_DOUBT) * rarity) ** 2
    return weights / float(weights.sum())


UNCERTAINTY: dict[str, Sampling] = {
    "least-confidence": least_confidence,
    "margin": margin,
    "entropy": entropy,
}


def rank(
    level_two: Mapping[str, Floats],
    sampling: SamplingName | Sampling,
    senders: Mapping[str, Iterable[str]],
    count: int,
    rng: np.random.RandomState,
    only: str | None = None,
) -> dict[str, Ints]:
    """Return the ``count`` best rows of each party, or of ``only`` one.

    A party's committee is its ``senders``. All parties break ties with ``rng``, one after another.
    One that is away, or isn't asked for, still uses up its draws, so that a party that ranks by
    itself gets the same rows as the coordinator would.
    """
    if not level_two:
        return {}
    rows, classes = next(iter(level_two.values())).shape
    scorer = _Scorer(level_two, sampling)
    rankings = {}
    for name in sorted(senders):
        wanted = name in level_two and only in {None, name}
        if sampling == "random" or classes < 2:
            ranking = draw(rows, count, rng)
        elif sampling == "balanced":
            ranking = _draw_balanced(level_two[name] if wanted else None, count, rng)
        elif wanted:
            ranking = best(scorer.scores(name, senders[name]), count, rng)
        else:
            ranking = best(np.zeros(min(rows, count)), count, rng)
        if wanted:
            rankings[name] = ranking
    return rankings


def _draw_balanced(probabilities: Floats | None, count: int, rng: np.random.RandomState) -> Ints:
    """Draw rows by their balanced chances. It uses one number of ``rng``, even with no rows."""
    seed = rng.randint(2**31)
    if probabilities is None or not len(probabilities):
        return np.empty(0, np.intp)
    rows = len(probabilities)
    chances = balanced_chances(probabilities)
    return np.random.RandomState(seed).choice(rows, min(count, rows), replace=False, p=chances)


class _Scorer:
    """Scores the rows for each party. Parties with the same committee share one computation."""

    def __init__(self, level_two: Mapping[str, Floats], sampling: SamplingName | Sampling) -> None:
        self._level_two = level_two
        self._sampling = sampling
        self._entropies: dict[str, Floats] = {}
        self._committees: dict[tuple[str, ...], Floats] = {}

    def scores(self, name: str, senders: Iterable[str]) -> Floats:
        """How much the party wants each row's label."""
        probabilities = self._level_two[name]
        if callable(self._sampling):
            scores = np.asarray(self._sampling(probabilities))
        elif self._sampling == "committee":
            scores = self._disagreement(tuple(x for x in senders if x in self._level_two))
        else:
            scores = UNCERTAINTY[self._sampling](probabilities)
        if scores.shape != (len(probabilities),) or np.isnan(scores).any():
            raise SetupError(
                f"The sampling function must give one number for each of {len(probabilities)} rows."
            )
        return scores.astype(float)

    def _disagreement(self, members: tuple[str, ...]) -> Floats:
        for member in set(members) - self._entropies.keys():
            self._entropies[member] = entropy(self._level_two[member])
        if members not in self._committees:
            votes = [self._level_two[member] for member in members]
            entropies = [self._entropies[member] for member in members]
            self._committees[members] = disagreement(votes, entropies)
        return self._committees[members]


def best(scores: Floats, count: int, rng: np.random.RandomState) -> Ints:
    """The positions of the highest scores, best first, without sorting them all.

    Ties are drawn at random: a pool is often sorted, and trees give many equal scores.
    """
    count = min(count, len(scores))
    if count == 0:
        return np.empty(0, np.intp)
    threshold = np.partition(scores, -count)[-count]
    above = np.flatnonzero(scores > threshold)
    tied = np.flatnonzero(scores == threshold)
    drawn = tied[draw(len(tied), count - len(above), rng)]
    chosen = rng.permutation(np.append(above, drawn))
    return chosen[np.argsort(-scores[chosen], kind="stable")]


def draw(size: int, count: int, rng: np.random.RandomState) -> Ints:
    """Draw distinct positions at random, in time that doesn't grow with ``size``."""
    seed = int(rng.randint(2**31))
    return np.array(random.Random(seed).sample(range(size), min(count, size)), np.intp)


def round_robin(rankings: Mapping[str, Ints], count: int, first: int = 0) -> dict[int, str]:
    """Let one party after another name its best row that is not yet chosen (C2AL, II-B).

    >>> round_robin({"a": np.array([7, 8, 9]), "b": np.array([7, 8, 9])}, count=3)
    {7: 'a', 8: 'b', 9: 'a'}
    """
    chosen: dict[int, str] = {}
    queues: list[tuple[str, Iterator[int]]] = [(n, iter(r.tolist())) for n, r in rankings.items()]
    passes = 0
    for name, queue in islice(cycle(queues), first % max(len(queues), 1), None):
        if len(chosen) >= count or passes == len(queues):
            break
        row = next((row for row in queue if row not in chosen), None)
        if row is None:
            passes += 1
        else:
            passes = 0
            chosen[row] = name
    return chosen
