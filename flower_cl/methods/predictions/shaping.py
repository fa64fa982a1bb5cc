"""What is done to averaged predictions before a party learns them."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import softmax

from flower_cl.base.arrays import Floats, normalise
from flower_cl.data.labels import Label, encode
from flower_cl.errors import SetupError, listing

SharpeningName: TypeAlias = Literal["power", "softmax"]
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
    """DS-FL's way: the probabilities themselves go through a softmax."""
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
    """The user's class mix, in the order of ``classes``.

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
