"""Dealing one labeled data set out to the parties, the pool and the test set."""

import numpy as np

from flower_cl.core.arrays import Floats, Ints, normalise
from flower_cl.errors import SetupError


def deal(
    codes: Ints, hands: int, size: int, rng: np.random.RandomState, alpha: float | None = None
) -> tuple[list[Ints], Ints]:
    """Deal ``size`` row positions to each of ``hands`` parties. Also returns those left over.

    With ``alpha``, each party's classes follow the data's shares times a Dirichlet(alpha) draw:
    the smaller, the more skewed. A class that runs out is made up from the others.

    >>> dealt, rest = deal(np.arange(10) % 2, hands=2, size=3, rng=np.random.RandomState(0))
    >>> [len(hand) for hand in dealt], len(rest)
    ([3, 3], 4)
    """
    if hands * size > len(codes):
        raise SetupError(
            f"{hands} parties with {size:,} rows each need {hands * size:,}, "
            f"but the data set has only {len(codes):,} to give. Lower train_rows."
        )
    order = rng.permutation(len(codes))
    if alpha is None:
        return list(order[: hands * size].reshape(hands, size)), order[hands * size :]
    piles = [order[codes[order] == code] for code in np.unique(codes)]
    shares = normalise(np.array([len(pile) for pile in piles], float))
    dealt = []
    for _ in range(hands):
        taste = shares * rng.dirichlet(np.full(len(piles), alpha)) + 1e-12
        counts = _draw_counts(size, taste, np.array([len(pile) for pile in piles]), rng)
        hand = np.concatenate([pile[:count] for pile, count in zip(piles, counts, strict=True)])
        piles = [pile[count:] for pile, count in zip(piles, counts, strict=True)]
        dealt.append(rng.permutation(hand))
    return dealt, rng.permutation(np.concatenate(piles))


def _draw_counts(size: int, taste: Floats, left: Ints, rng: np.random.RandomState) -> Ints:
    """How many rows of each class a party gets, drawn again for the classes that run out."""
    counts = np.zeros(len(left), int)
    while counts.sum() < size:
        chances = normalise(taste * (counts < left))
        drawn = rng.multinomial(size - counts.sum(), chances)
        counts = np.minimum(counts + drawn, left)
    return counts
