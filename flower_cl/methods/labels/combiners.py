"""Level 2: how a party turns the level-1 voices that it hears into one prediction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from flower_cl.base.arrays import Floats, Ints, Rows, normalise, one_hot, take
from flower_cl.data.labels import Label, widen
from flower_cl.learners.base import Task
from flower_cl.learners.model import Model
from flower_cl.methods.labels.stacking import Stack, evidence
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

Key: TypeAlias = tuple[str, str]
"""A voice's party and view."""


@dataclass(frozen=True)
class Inputs:
    """A party's own columns of some rows, and each voice's classes and probabilities for them."""

    rows: Rows
    voices: Mapping[Key, tuple[list[Label], Floats]]

    def at(self, positions: Ints | slice) -> "Inputs":
        voices = {key: (known, said[positions]) for key, (known, said) in self.voices.items()}
        return Inputs(take(self.rows, positions), voices)

    def only(self, party: str) -> "Inputs":
        return Inputs(self.rows, {key: x for key, x in self.voices.items() if key[0] == party})


@dataclass(frozen=True)
class Combiner:
    """A stack over the voices, or the party's own ensemble over its columns and the voices.

    With neither, its one voice stands in; with no voice, it knows nothing.
    """

    classes: list[Label]
    keys: list[Key]
    stack: Stack | None = None
    ensemble: Model | None = None

    @classmethod
    def stacked(
        cls, labeled: Inputs, codes: Ints, classes: list[Label], edges: Mapping[str, float]
    ) -> Self:
        if not (keys := sorted(labeled.voices)):
            return cls(classes, keys)
        # A base model starts with as much say as its party's two views together.
        prior = normalise(np.array([edges[party] * (1 + (view == "base")) for party, view in keys]))
        return cls(classes, keys, Stack.fit(_logits(labeled, keys, classes), codes, prior))

    @classmethod
    def learned(
        cls,
        labeled: Inputs,
        codes: Ints,
        pool: Inputs,
        source: Any,
        task: Task,
        prepare: bool | None,
    ) -> Self:
        keys = sorted(labeled.voices)
        model = Model.build(source, task, _table(pool, keys), prepare=prepare)
        model.learn(_table(labeled, keys), one_hot(codes, task.outputs))
        return cls(list(task.classes), keys, ensemble=model)

    def predict(self, inputs: Inputs) -> Floats:
        if self.stack:
            return self.stack.predict(_logits(inputs, self.keys, self.classes))
        if self.ensemble:
            return self.ensemble.outputs(_table(inputs, self.keys))
        if self.keys:
            known, said = inputs.voices[self.keys[0]]
            return widen(said, known, self.classes)
        return normalise(np.ones((len(inputs.rows), len(self.classes)), np.float32))

    def dump(self) -> Files:
        stack = self.stack and [self.stack.weights.tolist(), self.stack.bias.tolist()]
        about = to_json({"classes": self.classes, "voices": self.keys, "stack": stack})
        return {
            "combiner.json": about,
            **(nest("ensemble", self.ensemble.dump()) if self.ensemble else {}),
        }

    @classmethod
    def restore(cls, files: Files, source: Any) -> Self:
        about, ensemble = from_json(files["combiner.json"]), unnest("ensemble", files)
        return cls(
            about["classes"],
            [(party, view) for party, view in about["voices"]],
            about["stack"] and Stack(*map(np.array, about["stack"])),
            Model.restore(ensemble, source) if ensemble else None,
        )


def _logits(inputs: Inputs, keys: list[Key], classes: list[Label]) -> Floats:
    return np.stack([evidence(inputs.voices[k][1], inputs.voices[k][0], classes) for k in keys])


def _table(inputs: Inputs, keys: list[Key]) -> Rows:
    """Own columns, then the voices. Of two classes, one probability says it all."""
    added = {
        f"{key[0]} says {label}": column
        for key in keys
        for known, said in [inputs.voices[key]]
        for label, column in list(zip(known, said.T, strict=True))[len(known) == 2 :]
    }
    rows = inputs.rows
    if isinstance(rows, pd.DataFrame):
        own = rows.reset_index(drop=True).rename(columns=str)
        return pd.concat([own, pd.DataFrame(added)], axis="columns") if added else own
    return np.column_stack([rows.reshape(len(rows), -1), *added.values()])
