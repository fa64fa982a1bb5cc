"""The level-2 models, which combine the parties' level-1 predictions into one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from flower_cl.core.arrays import Floats, Ints, normalise, one_hot
from flower_cl.data.labels import Label, widen
from flower_cl.data.rows import Rows
from flower_cl.methods.label_sharing.inputs import Inputs, ModelKey
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

SMALLEST_PROBABILITY = 0.05
SHRINKAGE = 25.0
BIAS_SHRINKAGE = 1.0


def evidence(probabilities: Floats, known: Sequence[Label], classes: Sequence[Label]) -> Floats:
    """Turn probabilities into clipped, centred logits, with zero for classes that a model lacks."""
    logits = np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))
    logits -= _row_means(logits)[:, None]
    if list(known) == list(classes):
        return logits
    return widen(logits, known, classes)


def without_tails(probabilities: Floats) -> Floats:
    """Zero each class that is too unlikely to count in a stack.

    >>> without_tails(np.array([[0.8, 0.2, 0.0], [0.98, 0.01, 0.01]])).tolist()
    [[0.8, 0.2, 0.0], [1.0, 0.0, 0.0]]
    """
    least = np.minimum(probabilities.max(axis=1, keepdims=True), SMALLEST_PROBABILITY)
    return normalise(np.where(probabilities < least, 0, probabilities))


def _row_means(values: Floats) -> Floats:
    """Each row's mean, faster than NumPy gives it along short rows.

    Under 8 columns NumPy adds in this same order, so the numbers are equal.
    """
    columns = values.T
    if len(columns) >= 8:
        return np.asarray(values.mean(axis=1))
    return np.asarray(sum(columns[1:], columns[0]) / len(columns))


@dataclass(frozen=True)
class Stack:
    """A logistic regression with one weight per level-1 model, and one bias per class."""

    weights: Floats
    bias: Floats

    @classmethod
    def fit(cls, logits: Floats, codes: Ints, prior: Floats) -> Self:
        """Fit to ``(models, rows, classes)`` logits.

        Weights can't be negative, and are pulled towards ``prior``, where they start: with no
        labels this is the plain average, and few labels can't make it much worse.

        >>> Stack.fit(np.empty((2, 0, 3)), np.empty(0, int), np.array([0.5, 0.5])).weights.tolist()
        [0.5, 0.5]
        """
        models, _, n_classes = logits.shape
        truth = one_hot(codes, n_classes)
        logits = logits.astype(np.float64)
        centre = np.append(prior, np.zeros(n_classes))
        pull = np.repeat([SHRINKAGE, BIAS_SHRINKAGE], [models, n_classes])

        def loss(values: Floats) -> tuple[float, Floats]:
            """The penalised cross-entropy and its gradient, at the weights and then the biases."""
            scores = np.tensordot(values[:models], logits, 1) + values[models:]
            logs = log_softmax(scores, axis=1)
            offset = values - centre
            penalty = pull @ offset**2 / 2
            cross_entropy = -(truth * logs).sum()
            error = np.exp(logs) - truth
            slope = np.append(np.tensordot(logits, error, 2), error.sum(axis=0))
            return float(penalty + cross_entropy), slope + pull * offset

        bounds = [(0, None)] * models + [(None, None)] * n_classes
        values = minimize(loss, centre, jac=True, bounds=bounds, method="L-BFGS-B").x
        return cls(values[:models], values[models:])

    def predict(self, logits: Floats) -> Floats:
        """Turn ``(models, rows, classes)`` logits into ``(rows, classes)`` probabilities."""
        shares: Floats = softmax(np.tensordot(self.weights, logits, 1) + self.bias, axis=1)
        return shares.astype(np.float32)


# A base model starts with as much weight as its party's two views together.
PRIOR_WEIGHTS = {"base": 2, "trees": 1, "linear": 1}
CHUNK_VALUES = 2**20
"""A stack takes about this many logits at a time, whatever the pool's size."""


class Ensemble(Protocol):
    """What level 2 needs of a party's own model."""

    def learn(self, rows: Rows, targets: Floats) -> object:
        """Fit to rows of class probabilities."""

    def outputs(self, rows: Rows) -> Floats:
        """Predict each row's class probabilities."""

    def dump(self) -> Files:
        """Save all that it has learned."""


@dataclass(frozen=True)
class Combiner:
    """A party's level 2: a stack over level 1, or its own ensemble over its columns and level 1.

    With neither, it passes on the predictions of its one model in ``keys``. With no model at all,
    it gives every class the same probability.
    """

    classes: list[Label]
    keys: list[ModelKey]
    stack: Stack | None = None
    ensemble: Ensemble | None = None

    @classmethod
    def stacked(
        cls, labeled: Inputs, codes: Ints, classes: list[Label], edges: Mapping[str, float]
    ) -> Self:
        """Fit a stack, which starts from the weights of the graph's ``edges``."""
        keys = sorted(labeled.predictions)
        if not keys:
            return cls(classes, keys)
        prior = normalise(np.array([edges[party] * PRIOR_WEIGHTS[view] for party, view in keys]))
        return cls(classes, keys, Stack.fit(_logits(labeled, keys, classes), codes, prior))

    @classmethod
    def learned(
        cls,
        labeled: Inputs,
        codes: Ints,
        classes: list[Label],
        pool: Inputs,
        build: Callable[[Rows], Ensemble],
    ) -> Self:
        """Fit the ensemble that ``build`` makes for the pool's columns and level 1."""
        keys = sorted(labeled.predictions)
        ensemble = build(_side_by_side(pool, keys))
        ensemble.learn(_side_by_side(labeled, keys), one_hot(codes, len(classes)))
        return cls(list(classes), keys, ensemble=ensemble)

    def predict(self, inputs: Inputs, positions: Ints | None = None) -> Floats:
        """Predict every row, or these rows, with the columns in the order of ``classes``."""
        if self.stack is not None:
            chunks = in_chunks(inputs, self.keys, self.classes, positions)
            return np.concatenate([self.stack.predict(logits) for logits in chunks])
        if positions is not None:
            inputs = inputs.at(positions)
        if self.ensemble is not None:
            return self.ensemble.outputs(_side_by_side(inputs, self.keys))
        if self.keys:
            known, probabilities = inputs.predictions[self.keys[0]]
            return widen(probabilities, known, self.classes)
        return normalise(np.ones((len(inputs.rows), len(self.classes)), np.float32))

    def dump(self) -> Files:
        """Save the stack's weights or the ensemble, with the level-1 models that they take."""
        stack = None
        if self.stack is not None:
            stack = [self.stack.weights.tolist(), self.stack.bias.tolist()]
        # "voices" is the stored name for the views' keys.
        about = {"classes": self.classes, "voices": self.keys, "stack": stack}
        files = {"combiner.json": to_json(about)}
        if self.ensemble is not None:
            files |= nest("ensemble", self.ensemble.dump())
        return files

    @classmethod
    def restore(cls, files: Files, open_ensemble: Callable[[Files], Ensemble]) -> Self:
        """Open a dump. ``open_ensemble`` is called if it holds one."""
        about = from_json(files["combiner.json"])
        classes = about["classes"]
        keys = [(party, view) for party, view in about["voices"]]
        if about["stack"]:
            weights, bias = about["stack"]
            return cls(classes, keys, Stack(np.array(weights), np.array(bias)))
        ensemble = unnest("ensemble", files)
        if ensemble:
            return cls(classes, keys, ensemble=open_ensemble(ensemble))
        return cls(classes, keys)


def in_chunks(
    inputs: Inputs, keys: list[ModelKey], classes: list[Label], positions: Ints | None = None
) -> Iterator[Floats]:
    """Yield the ``(models, rows, classes)`` logits of the rows, some thousands at a time."""
    if positions is None:
        positions = np.arange(len(inputs.rows))
    size = max(CHUNK_VALUES // (len(keys) * len(classes)), 2000)
    predictions = [inputs.predictions[key] for key in keys]
    for start in range(0, max(len(positions), 1), size):
        chunk = positions[start : start + size]
        yield np.stack(
            [
                evidence(probabilities.take(chunk, 0), known, classes)
                for known, probabilities in predictions
            ]
        )


def _logits(inputs: Inputs, keys: list[ModelKey], classes: list[Label]) -> Floats:
    predictions = [inputs.predictions[key] for key in keys]
    return np.stack(
        [evidence(probabilities, known, classes) for known, probabilities in predictions]
    )


def _side_by_side(inputs: Inputs, keys: list[ModelKey]) -> Rows:
    """The ensemble's input: the party's own columns, and then the level-1 probabilities."""
    added = {}
    for party, view in keys:
        known, probabilities = inputs.predictions[party, view]
        columns = list(zip(known, probabilities.T, strict=True))
        if len(known) == 2:
            del columns[0]  # of two classes, one probability gives the other
        for label, column in columns:
            added[f"{party} says {label}"] = column  # stored ensembles know it by this name
    return inputs.rows.beside(added)
