"""The rows that all parties speak about, as one party has them."""

from functools import cached_property

import numpy as np

from flower_cl.base.arrays import Ints
from flower_cl.base.seeds import stream
from flower_cl.data.holdings import Holdings, Labeled
from flower_cl.data.rows import Rows
from flower_cl.methods.labels.views import FOLDS
from flower_cl.protocol.messages import LabelTerms


class CommonRows:
    """In the order of their ids: first the pool's ``size``, then the ``test`` set's.

    It keeps no copy of the pool, of which a simulation would then hold one for each party.
    """

    def __init__(self, held: Holdings, terms: LabelTerms) -> None:
        self.size = len(held.pool)
        self.test: Labeled | None = None
        if terms.test_rows and held.test is not None and held.test_ids is not None:
            self.test = held.test.at(held.test_ids.order)
        self._held = held
        self._seed = terms.seed

    def __len__(self) -> int:
        if self.test is None:
            return self.size
        return self.size + len(self.test.rows)

    def pool(self, positions: Ints | slice = slice(None)) -> Rows:
        """A copy of the pool, or of these rows of it."""
        return self._held.pool.take(self._held.pool_ids.order[positions])

    def with_test(self, positions: Ints | slice = slice(None)) -> list[Rows]:
        """Those rows of the pool and, if there is one, the test set."""
        if self.test is None:
            return [self.pool(positions)]
        return [self.pool(positions), self.test.rows]

    @cached_property
    def folds(self) -> Ints:
        """Of the pool's rows. All parties draw the same."""
        folds = stream(self._seed, "folds").permutation(self.size) % FOLDS
        return folds.astype(np.int8)
