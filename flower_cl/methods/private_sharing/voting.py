"""Turns a party's labeled rows into votes at the landmarks.

Its model has no part in that: it has seen all the rows, so one row's effect would have no bound.
Nor has its own encoder, which may have seen them too, and which its peers lack.
"""

import math
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.client.task_check import task_of_model
from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.seeds import open_rows
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import encode
from flower_cl.data.rows import Rows
from flower_cl.data.sparse import Sparse
from flower_cl.embedding import Embedding
from flower_cl.embedding.axes import plain_axes
from flower_cl.embedding.images import PatchAxes
from flower_cl.errors import SetupError
from flower_cl.methods.private_sharing.kernel import LandmarkKernel, WhitenedKernel
from flower_cl.methods.private_sharing.messages import PrivateConfig
from flower_cl.methods.private_sharing.rows import as_private_party, check_width, label_text
from flower_cl.party import Party, holdings_of
from flower_cl.privacy.noise import ONE_ROW
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import Refusal
from flower_cl.tasks.classification import Classification

FEWEST_PIXELS = 16 * 16
"""Smaller images vote by their pixels, which did better than patches on digits of 8 by 8."""


def check_classifier(party: Party) -> None:
    """Refuse a party that is set up for another task, going by its settings and not its labels."""
    task = party.task or task_of_model(party)
    if task not in {None, Classification.name}:
        raise Refusal("task", f"It is set up for {task}, and private sharing is for classes.")


def voting_pool(party: Party) -> Rows:
    """The pool without its empty columns, which tell no two rows apart."""
    pool = holdings_of(as_private_party(party)).pool
    if pool.schema is None:
        return pool
    has_values = pd.DataFrame(pool.plain).notna().any()
    if not has_values.any():
        raise SetupError("The pool has no values.")
    return pool.pick([position for position, kept in enumerate(has_values) if kept])


class Voter:
    """Works out one party's votes. A step may fail on the pool or the columns, never on a row."""

    def __init__(self, party: Party, config: PrivateConfig) -> None:
        self._party = as_private_party(party, config.classes)
        self._config = config
        self._held = holdings_of(self._party)
        if config.rows > len(self._held.pool):
            raise Refusal(
                "row-cap", f"It was asked about {config.rows:,} pool rows, and has fewer."
            )
        self.positions = open_rows(len(self._held.pool), config.rows)

    @property
    def has_images(self) -> bool:
        """Whether the rows vote as images, by their patches. The pool alone decides that."""
        return self._patches is not None

    @cached_property
    def space(self) -> Embedding:
        """The space of the pool rows that the run uses."""
        pool = self._pool.take(self.positions)
        if self.has_images:
            return Embedding(pool, self._patches)
        check_width(pool)
        return Embedding(pool, plain_axes(pool))

    def check(self) -> None:
        """Refuse a pool or columns with which it couldn't vote."""
        self.space(self._pool.take(slice(1)), self._columns)

    def kernel(self, landmarks: list[int]) -> LandmarkKernel:
        """The kernel for the landmarks that the party was sent, which must be in the pool."""
        if max(landmarks) >= self._config.rows:
            raise Malformed("landmarks outside the pool")
        kind = WhitenedKernel if self.has_images else LandmarkKernel
        return kind(self.space, landmarks)

    def votes(self, kernel: LandmarkKernel) -> NDArray[np.int64]:
        """The party's votes without noise, which must never leave it."""
        classes = len(self._config.classes)
        train = self._held.given_train
        if train is None:
            return kernel.votes(self._pool, np.empty(0, np.intp), classes)
        return kernel.votes(train.rows, self.codes(train), classes, self._columns)

    def nearness(self, kernel: LandmarkKernel, rows: Rows | None = None) -> Floats:
        """The nearness of its ``rows``, or else the run's pool rows, as vectors of length 1."""
        points = self.space.points if rows is None else self.space(rows, self._columns)
        return kernel.nearness(points) / ONE_ROW

    def codes(self, labeled: Labeled) -> Ints:
        """Each label's position among the run's classes, or -1. Each is read by itself."""
        as_typed = np.array([label_text(label) for label in labeled.labels.tolist()], object)
        return encode(as_typed, self._config.classes)

    @cached_property
    def _pool(self) -> Rows:
        return voting_pool(self._party)

    @cached_property
    def _patches(self) -> PatchAxes | None:
        pool = self._pool
        may_be_images = math.prod(pool.shape) >= FEWEST_PIXELS and not isinstance(pool, Sparse)
        if not (self._config.patches and may_be_images):
            return None
        return PatchAxes.of(pool.take(self.positions))

    @cached_property
    def _columns(self) -> list[int] | None:
        """The positions in the voting pool of the party's chosen columns, or None for all."""
        chosen = self._party.columns
        if chosen is None:
            return None
        whole = self._held.pool
        positions = whole.locate(chosen, "The pool")
        if whole.schema is None or self._pool.schema is None:
            return positions
        names = [list(whole.schema)[position] for position in positions]
        kept = list(self._pool.schema)
        return [kept.index(name) for name in names if name in kept]
