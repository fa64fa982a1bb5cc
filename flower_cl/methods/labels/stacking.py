"""Combining models' probabilities when there are few labels to learn the combination from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from flower_cl.base.arrays import Floats, Ints, normalise, one_hot
from flower_cl.data.labels import Label, widen

SMALLEST_PROBABILITY = 0.05
SHRINKAGE = 25.0
BIAS_SHRINKAGE = 1.0


def evidence(probabilities: Floats, known: Sequence[Label], classes: Sequence[Label]) -> Floats:
    """Clipped, centred logits. A model says nothing about a class that it has never met."""
    logits = np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))
    logits -= _row_means(logits)[:, None]
    if list(known) == list(classes):
        return logits
    return widen(logits, known, classes)


def without_tails(probabilities: Floats) -> Floats:
    """With zero for each class that is too unlikely to count in a stack.

    >>> without_tails(np.array([[0.8, 0.2, 0.0], [0.98, 0.01, 0.01]])).tolist()
    [[0.8, 0.2, 0.0], [1.0, 0.0, 0.0]]
    """
    least = np.minimum(probabilities.max(axis=1, keepdims=True), SMALLEST_PROBABILITY)
    return normalise(np.where(probabilities < least, 0, probabilities))


def _row_means(values: Floats) -> Floats:
    """NumPy is slow along short rows. Under 8 columns, it adds them in this same order."""
    columns = values.T
    if len(columns) >= 8:
        return np.asarray(values.mean(axis=1))
    return np.asarray(sum(columns[1:], columns[0]) / len(columns))


@dataclass(frozen=True)
class Stack:
    """A logistic regression with one weight per voice, and one bias per class."""

    weights: Floats
    bias: Floats

    @classmethod
    def fit(cls, logits: Floats, codes: Ints, prior: Floats) -> Self:
        """Fit to ``(voices, rows, classes)`` logits.

        Weights can't be negative, and are pulled towards ``prior``, where they start: with no
        labels this is the plain average, and few labels can't make it much worse.

        >>> Stack.fit(np.empty((2, 0, 3)), np.empty(0, int), np.array([0.5, 0.5])).weights.tolist()
        [0.5, 0.5]
        """
        voices, _, n_classes = logits.shape
        truth = one_hot(codes, n_classes)
        logits = logits.astype(np.float64)
        centre = np.append(prior, np.zeros(n_classes))
        pull = np.repeat([SHRINKAGE, BIAS_SHRINKAGE], [voices, n_classes])

        def loss(values: Floats) -> tuple[float, Floats]:
            """The penalised cross-entropy and its gradient, at the weights and then the biases."""
            scores = np.tensordot(values[:voices], logits, 1) + values[voices:]
            logs = log_softmax(scores, axis=1)
            offset = values - centre
            penalty = pull @ offset**2 / 2
            cross_entropy = -(truth * logs).sum()
            error = np.exp(logs) - truth
            slope = np.append(np.tensordot(logits, error, 2), error.sum(axis=0))
            return float(penalty + cross_entropy), slope + pull * offset

        bounds = [(0, None)] * voices + [(None, None)] * n_classes
        values = minimize(loss, centre, jac=True, bounds=bounds, method="L-BFGS-B").x
        return cls(values[:voices], values[voices:])

    def predict(self, logits: Floats) -> Floats:
        """From ``(voices, rows, classes)`` logits to ``(rows, classes)`` probabilities."""
        shares: Floats = softmax(np.tensordot(self.weights, logits, 1) + self.bias, axis=1)
        return shares.astype(np.float32)
