"""Splits one labeled data set among the parties, the pool and the test set."""

import numpy as np

from flower_cl.core.arrays import Floats, Ints, normalise
from flower_cl.errors import SetupError


def split_among_parties(
    codes: Ints, parties: int, size: int, rng: np.random.RandomState, alpha: float | None = None
) -> tuple[list[Ints], Ints]:
    """Draw ``size`` row positions for each of the parties, and return the rest too.

    With ``alpha``, each party's classes follow the data's shares times a Dirichlet(alpha) draw:
    the smaller, the more skewed. A class that runs out is made up from the others.

    >>> splits, rest = split_among_parties(np.arange(10) % 2, 2, 3, np.random.RandomState(0))
    >>> [len(rows) for rows in splits], len(rest)
    ([3, 3], 4)
    """
    if parties * size > len(codes):
        raise SetupError(
            f"{parties} parties with {size:,} rows each need {parties * size:,}, "
            f"but the data set has only {len(codes):,} to give. Lower train_rows."
        )
    order = rng.permutation(len(codes))
    if alpha is None:
        return list(order[: parties * size].reshape(parties, size)), order[parties * size :]
    by_class = [order[codes[order] == code] for code in np.unique(codes)]
    shares = normalise(np.array([len(members) for members in by_class], float))
    splits = []
    for _ in range(parties):
        preference = shares * rng.dirichlet(np.full(len(by_class), alpha)) + 1e-12
        counts = _draw_counts(
            size, preference, np.array([len(members) for members in by_class]), rng
        )
        rows = np.concatenate(
            [members[:count] for members, count in zip(by_class, counts, strict=True)]
        )
        by_class = [members[count:] for members, count in zip(by_class, counts, strict=True)]
        splits.append(rng.permutation(rows))
    return splits, rng.permutation(np.concatenate(by_class))


def _draw_counts(size: int, preference: Floats, left: Ints, rng: np.random.RandomState) -> Ints:
    """Draw how many rows of each class a party gets, and draw again for classes that run out."""
    counts = np.zeros(len(left), int)
    while counts.sum() < size:
        chances = normalise(preference * (counts < left))
        drawn = rng.multinomial(size - counts.sum(), chances)
        counts = np.minimum(counts + drawn, left)
    return counts
