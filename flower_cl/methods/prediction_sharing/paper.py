"""Equations 3 to 7 of F. Farina, "Collective Learning", arXiv:1912.02580. Every run calls these."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax

from flower_cl.core.arrays import Floats, Ints


def predict(f: Callable[[Any], Floats], x: Any) -> Floats:
    """Equation 3, z = f(theta; x): a party's model predicts some pool rows."""
    return f(x)


def weighted_sum(z: Floats, w: Floats) -> Floats:
    """Equation 4, inside its brackets. ``w`` has a row for each sender, and may vary by class."""
    senders, _, classes = z.shape
    total: Floats = np.einsum("vrc,vc->rc", z, np.broadcast_to(w, (senders, classes)))
    return total


def label(total: Floats) -> Ints:
    """Equation 4's lbl: the most likely class of each row."""
    codes: Ints = total.argmax(axis=1)
    return codes


def update(u: Callable[..., None], x: Any, y: Floats, weights: Floats, rate_scale: float) -> None:
    """Equation 5, theta = U(theta; x, y): the party's own rule takes one step towards y."""
    u(x, y, weights, rate_scale)


def log_accent(a: Floats, gamma: float) -> Floats:
    """Equation 6, the accent exp(gamma * a), as its logarithm, which can't overflow."""
    return gamma * a


def score_weights(a: Floats, edge_weights: Floats, gamma: float) -> Floats:
    """Equation 7: each sender's share of the accents that one party receives, by scores ``a``.

    >>> score_weights(np.array([0.9, 0.9, 0.2]), np.ones(3), gamma=1000).round(3).tolist()
    [0.5, 0.5, 0.0]
    """
    w: Floats = softmax(log_accent(a, gamma) + np.log(edge_weights))
    return w
