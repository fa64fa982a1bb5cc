"""Level 2: how a party turns the level-1 voices that it hears into one prediction."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, Self, TypeAlias

import numpy as np

from flower_cl.base.arrays import Floats, Ints, normalise, one_hot
from flower_cl.data.labels import Label, widen
from flower_cl.data.rows import Array, Rows
from flower_cl.methods.labels.stacking import Stack, evidence
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

Key: TypeAlias = tuple[str, str]
"""A voice's party and view."""
Spoken: TypeAlias = dict[Key, tuple[list[Label], Floats]]
"""Each voice's classes, and its probabilities for some rows."""

# A base model starts with as much say as its party's two views together.
PRIOR_SAY = {"base": 2, "trees": 1, "linear": 1}
CHUNK_VALUES = 2**20
"""A stack takes about this many logits at a time, whatever the pool's size."""


class Ensemble(Protocol):
    """What level 2 needs of a party's own model."""

    def learn(self, rows: Rows, targets: Floats) -> object:
        """Fit to rows of class probabilities."""

    def outputs(self, rows: Rows) -> Floats:
        """Each row's class probabilities."""

    def dump(self) -> Files:
        """All that it has learned."""


@dataclass(frozen=True)
class Inputs:
    """A party's own columns of some rows, and what each voice says about those rows."""

    rows: Rows
    voices: Spoken

    @classmethod
    def without_columns(cls, rows: int, voices: Spoken) -> Self:
        """For a level 2 that needs only the voices."""
        return cls(Array(np.empty((rows, 0))), voices)

    def at(self, positions: Ints | slice) -> "Inputs":
        """Only these rows."""
        voices = {key: (known, said[positions]) for key, (known, said) in self.voices.items()}
        return Inputs(self.rows.take(positions), voices)

    def only(self, party: str) -> "Inputs":
        """Only one party's voices."""
        voices = {
            (speaker, view): said
            for (speaker, view), said in self.voices.items()
            if speaker == party
        }
        return Inputs(self.rows, voices)


@dataclass(frozen=True)
class Combiner:
    """A stack over the voices, or the party's own ensemble over its columns and the voices.

    With neither, its one voice stands in; with no voice, it knows nothing.
    """

    classes: list[Label]
    keys: list[Key]
    stack: Stack | None = None
    ensemble: Ensemble | None = None

    @classmethod
    def stacked(
        cls, labeled: Inputs, codes: Ints, classes: list[Label], edges: Mapping[str, float]
    ) -> Self:
        """Fit a stack, which starts from the weights of the graph's ``edges``."""
        keys = sorted(labeled.voices)
        if not keys:
            return cls(classes, keys)
        prior = normalise(np.array([edges[party] * PRIOR_SAY[view] for party, view in keys]))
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
        """Fit the ensemble that ``build`` makes for the pool's columns and voices."""
        keys = sorted(labeled.voices)
        ensemble = build(_side_by_side(pool, keys))
        ensemble.learn(_side_by_side(labeled, keys), one_hot(codes, len(classes)))
        return cls(list(classes), keys, ensemble=ensemble)

    def predict(self, inputs: Inputs, positions: Ints | None = None) -> Floats:
        """The probabilities of each row, or of these rows, in the order of ``classes``."""
        if self.stack is not None:
            chunks = in_chunks(inputs, self.keys, self.classes, positions)
            return np.concatenate([self.stack.predict(logits) for logits in chunks])
        if positions is not None:
            inputs = inputs.at(positions)
        if self.ensemble is not None:
            return self.ensemble.outputs(_side_by_side(inputs, self.keys))
        if self.keys:
            known, said = inputs.voices[self.keys[0]]
            return widen(said, known, self.classes)
        return normalise(np.ones((len(inputs.rows), len(self.classes)), np.float32))

    def dump(self) -> Files:
        """The stack's weights or the ensemble, with the voices that they take."""
        stack = None
        if self.stack is not None:
            stack = [self.stack.weights.tolist(), self.stack.bias.tolist()]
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
    inputs: Inputs, keys: list[Key], classes: list[Label], positions: Ints | None = None
) -> Iterator[Floats]:
    """The ``(voices, rows, classes)`` logits of all rows or of these, some thousands at a time."""
    if positions is None:
        positions = np.arange(len(inputs.rows))
    size = max(CHUNK_VALUES // (len(keys) * len(classes)), 2000)
    voices = [inputs.voices[key] for key in keys]
    for start in range(0, max(len(positions), 1), size):
        chunk = positions[start : start + size]
        yield np.stack([evidence(said.take(chunk, 0), known, classes) for known, said in voices])


def _logits(inputs: Inputs, keys: list[Key], classes: list[Label]) -> Floats:
    voices = [inputs.voices[key] for key in keys]
    return np.stack([evidence(said, known, classes) for known, said in voices])


def _side_by_side(inputs: Inputs, keys: list[Key]) -> Rows:
    """Own columns, then the voices."""
    added = {}
    for party, view in keys:
        known, said = inputs.voices[party, view]
        columns = list(zip(known, said.T, strict=True))
        if len(known) == 2:
            del columns[0]  # of two classes, one probability says it all
        for label, column in columns:
            added[f"{party} says {label}"] = column
    return inputs.rows.beside(added)
