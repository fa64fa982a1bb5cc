"""Which rows are worth a label. Numbers here are positions in the pool, never ids."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle, islice
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import entr

from flower_cl.base.arrays import Floats, Ints
from flower_cl.errors import SetupError

SamplingName: TypeAlias = Literal["least-confidence", "margin", "entropy", "committee", "random"]
Sampling: TypeAlias = Callable[[Floats], Floats]
"""From a party's (rows, classes) probabilities to a score for each row. The highest is asked."""


def least_confidence(probabilities: Floats) -> Floats:
    """The chance that the most likely class is wrong."""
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
    """Each row's entropy, in nats."""
    nats: Floats = entr(probabilities).sum(axis=-1)
    return nats


def disagreement(committee: Sequence[Floats], entropies: Sequence[Floats]) -> Floats:
    """The members' mean divergence from their consensus, given each one's own entropy."""
    size = len(committee)
    consensus = sum(committee[1:], committee[0]) / size
    return entropy(consensus) - sum(entropies) / size


UNCERTAINTY: dict[str, Sampling] = {
    "least-confidence": least_confidence,
    "margin": margin,
    "entropy": entropy,
}


class _Committees:
    """Works out each party's entropy, and each distinct committee's disagreement, only once."""

    def __init__(self, level_two: Mapping[str, Floats]) -> None:
        self._level_two = level_two
        self._entropies: dict[str, Floats] = {}
        self._disagreements: dict[tuple[str, ...], Floats] = {}

    def disagreement_among(self, names: Iterable[str]) -> Floats:
        members = tuple(name for name in names if name in self._level_two)
        if members not in self._disagreements:
            votes = [self._level_two[name] for name in members]
            doubts = [self._entropy_of(name) for name in members]
            self._disagreements[members] = disagreement(votes, doubts)
        return self._disagreements[members]

    def _entropy_of(self, name: str) -> Floats:
        if name not in self._entropies:
            self._entropies[name] = entropy(self._level_two[name])
        return self._entropies[name]


def rank(
    level_two: Mapping[str, Floats],
    sampling: SamplingName | Sampling,
    hears: Mapping[str, Iterable[str]],
    count: int,
    rng: np.random.RandomState,
) -> dict[str, Ints]:
    """Each party's ``count`` best rows. Its committee is everyone whom it hears."""
    committees = _Committees(level_two)
    rankings = {}
    for name, said in level_two.items():
        if sampling == "random" or said.shape[1] < 2:
            rankings[name] = draw(len(said), count, rng)
            continue
        if callable(sampling):
            scores = np.asarray(sampling(said))
        elif sampling == "committee":
            scores = committees.disagreement_among(hears[name])
        else:
            scores = UNCERTAINTY[sampling](said)
        if scores.shape != (len(said),) or np.isnan(scores).any():
            raise SetupError(
                f"The sampling function must give one number for each of {len(said)} rows."
            )
        rankings[name] = best(scores.astype(float), count, rng)
    return rankings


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
    lucky = tied[draw(len(tied), count - len(above), rng)]
    chosen = rng.permutation(np.append(above, lucky))
    return chosen[np.argsort(-scores[chosen], kind="stable")]


def draw(size: int, count: int, rng: np.random.RandomState) -> Ints:
    """Distinct positions at random, in time that doesn't grow with ``size``."""
    seed = int(rng.randint(2**31))
    return np.array(random.Random(seed).sample(range(size), min(count, size)), np.intp)


def take_turns(rankings: Mapping[str, Ints], count: int, first: int = 0) -> dict[int, str]:
    """Each party in turn names its best row that is not yet chosen (section II-B of C2AL).

    >>> take_turns({"a": np.array([7, 8, 9]), "b": np.array([7, 8, 9])}, count=3)
    {7: 'a', 8: 'b', 9: 'a'}
    """
    chosen: dict[int, str] = {}
    if not rankings:
        return chosen
    queues = {name: iter(ranking.tolist()) for name, ranking in rankings.items()}
    passes_in_a_row = 0
    for name in islice(cycle(queues), first % len(queues), None):
        if len(chosen) >= count or passes_in_a_row == len(queues):
            break
        row = next((row for row in queues[name] if row not in chosen), None)
        if row is None:
            passes_in_a_row += 1
        else:
            passes_in_a_row = 0
            chosen[row] = name
    return chosen
