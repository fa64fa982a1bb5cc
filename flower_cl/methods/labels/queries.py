"""Which rows are worth a label. Numbers here are positions in the pool, never ids."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
    nats: Floats = entr(probabilities).sum(axis=-1)
    return nats


def disagreement(committee: Sequence[Floats], entropies: Sequence[Floats]) -> Floats:
    """The members' mean divergence from their consensus, given each one's own entropy."""
    size = len(committee)
    return entropy(sum(committee[1:], committee[0]) / size) - sum(entropies) / size


UNCERTAINTY: dict[str, Sampling] = {
    "least-confidence": least_confidence,
    "margin": margin,
    "entropy": entropy,
}


def rank(
    level_two: Mapping[str, Floats],
    sampling: SamplingName | Sampling,
    hears: Mapping[str, Iterable[str]],
    count: int,
    rng: np.random.RandomState,
) -> dict[str, Ints]:
    """Each party's ``count`` best rows. Its committee is everyone whom it hears."""
    own = {name: entropy(said) for name, said in level_two.items() if sampling == "committee"}
    rankings, committees = {}, dict[tuple[str, ...], Floats]()
    for name, said in level_two.items():
        if sampling == "random" or said.shape[1] < 2:
            rankings[name] = draw(len(said), count, rng)
            continue
        if sampling == "committee":
            members = tuple(member for member in hears[name] if member in level_two)
            if members not in committees:
                votes, doubts = zip(*((level_two[x], own[x]) for x in members), strict=True)
                committees[members] = disagreement(votes, doubts)
            scores = committees[members]
        else:
            scores = np.asarray((sampling if callable(sampling) else UNCERTAINTY[sampling])(said))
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
    above, tied = np.flatnonzero(scores > threshold), np.flatnonzero(scores == threshold)
    chosen = rng.permutation(np.append(above, tied[draw(len(tied), count - len(above), rng)]))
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
    queues: list[tuple[str, Iterator[int]]] = [(n, iter(r.tolist())) for n, r in rankings.items()]
    passes = 0
    for name, queue in islice(cycle(queues), first % max(len(queues), 1), None):
        if len(chosen) >= count or passes == len(queues):
            break
        row = next((row for row in queue if row not in chosen), None)
        passes = passes + 1 if row is None else 0
        if row is not None:
            chosen[row] = name
    return chosen
