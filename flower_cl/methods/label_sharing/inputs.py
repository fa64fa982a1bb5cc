"""What a party's models take as input: the common rows, and level-1 predictions for them."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.seeds import stream
from flower_cl.data.holdings import Holdings, Labeled
from flower_cl.data.labels import Label
from flower_cl.data.rows import Array, Rows
from flower_cl.methods.label_sharing.messages import LabelConfig
from flower_cl.methods.label_sharing.views import FOLDS
from flower_cl.protocol.packing import unpack
from flower_cl.protocol.replies import LevelOnePredictions, ViewPredictions
from flower_cl.tasks.classification import Classification

ModelKey: TypeAlias = tuple[str, str]
"""Names a level-1 model by its party and its view."""
ModelPredictions: TypeAlias = dict[ModelKey, tuple[list[Label], Floats]]
"""Each level-1 model's classes, and its probabilities for some rows."""


@dataclass(frozen=True)
class Inputs:
    """The input of level 2: a party's own columns of some rows, and level 1 for those rows."""

    rows: Rows
    predictions: ModelPredictions

    @classmethod
    def without_columns(cls, rows: int, predictions: ModelPredictions) -> Self:
        """Make the input of a level 2 that needs only the predictions."""
        return cls(Array(np.empty((rows, 0))), predictions)

    def at(self, positions: Ints | slice) -> "Inputs":
        """Select these rows."""
        predictions = {
            key: (known, probabilities[positions])
            for key, (known, probabilities) in self.predictions.items()
        }
        return Inputs(self.rows.take(positions), predictions)

    def only(self, party: str) -> "Inputs":
        """Select one party's predictions."""
        predictions = {key: x for key, x in self.predictions.items() if key[0] == party}
        return Inputs(self.rows, predictions)


_in_this_process = WeakValueDictionary[tuple[str, str, int], Floats]()


def held_once(predictions: ModelPredictions) -> ModelPredictions:
    """Make the arrays read-only, and share them with any party of this process that has them too.

    A simulation would otherwise hold each party's predictions once for every receiver.
    """
    shared: ModelPredictions = {}
    for key, (classes, probabilities) in predictions.items():
        sample_hash = zlib.crc32(probabilities[:: len(probabilities) // 100 + 1].tobytes())
        held = _in_this_process.get((*key, sample_hash))
        if held is None or not np.array_equal(held, probabilities):
            held = probabilities
            held.flags.writeable = False
            _in_this_process[*key, sample_hash] = held
        shared[key] = (classes, held)
    return shared


def to_payload(predictions: ModelPredictions) -> LevelOnePredictions:
    """Put a party's own level 1 in the form in which it is sent."""
    views = []
    for (party, view), (classes, probabilities) in predictions.items():
        fields = {"party": party, "view": view, "classes": classes, "predictions": probabilities}
        views.append(ViewPredictions.model_validate(fields))
    return LevelOnePredictions(views=views)


def from_views(views: list[ViewPredictions], rows: int) -> ModelPredictions:
    """Unpack received level 1, and check that it has probabilities for that many rows."""
    return {
        (x.party, x.view): (x.classes, unpack(x.predictions, rows, Classification(x.classes)))
        for x in views
    }


class CommonRows:
    """The rows that all parties predict, with one party's columns.

    They are in the order of their ids: first the ``size`` rows of the pool, then the ``test`` set.
    The pool is not copied here, since a simulation would then hold one copy for each party.
    """

    def __init__(self, held: Holdings, config: LabelConfig) -> None:
        self.size = len(held.pool)
        self.test: Labeled | None = None
        if config.test_rows and held.test is not None and held.test_ids is not None:
            self.test = held.test.at(held.test_ids.order)
        self._held = held
        self._seed = config.seed

    def __len__(self) -> int:
        if self.test is None:
            return self.size
        return self.size + len(self.test.rows)

    def pool(self, positions: Ints | slice = slice(None)) -> Rows:
        """A copy of the pool, or of these rows of it."""
        return self._held.pool.take(self._held.pool_ids.order[positions])

    def with_test(self, positions: Ints | slice = slice(None)) -> list[Rows]:
        """These rows of the pool and, if there is one, the test set."""
        if self.test is None:
            return [self.pool(positions)]
        return [self.pool(positions), self.test.rows]

    @cached_property
    def folds(self) -> Ints:
        """The fold of each pool row. All parties draw the same folds."""
        folds = stream(self._seed, "folds").permutation(self.size) % FOLDS
        return folds.astype(np.int8)
