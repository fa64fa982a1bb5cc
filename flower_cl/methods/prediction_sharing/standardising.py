"""Rows as standardised numbers, for the parts of prediction sharing that compare rows."""

from collections.abc import Callable

from sklearn.decomposition import TruncatedSVD
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from flower_cl.core.arrays import Floats
from flower_cl.data.rows import Rows
from flower_cl.data.scaled import Scaled

SPARSE_DIMENSIONS = 50


class Standardiser:
    """Standardises the columns that ``select`` takes from any rows, usually a model's columns.

    Its rules come from a sample of the ``pool`` alone. A model's own rules won't do, since they
    have seen the party's train rows.
    """

    def __init__(self, select: Callable[[Rows], Rows], pool: Rows) -> None:
        self._select = select
        self._scaled = Scaled.learn(select(pool), columns=None)

    def __call__(self, rows: Rows) -> Floats:
        """Return a vector for each row."""
        return self._scaled.encode(self._scaled.features.match(self._select(rows)))

    @property
    def words(self) -> int:
        """How many words the vocabularies of the text columns have in all."""
        encoder = self._scaled.features.encoder
        return 0 if encoder is None else sum(len(x.vocabulary_) for x in encoder.words.values())


class SparseStandardiser:
    """Does the same for sparse rows, which it first projects on the pool's main directions."""

    def __init__(self, select: Callable[[Rows], Rows], pool: Rows) -> None:
        self._select = select
        sample = select(pool)
        directions = TruncatedSVD(min(SPARSE_DIMENSIONS, *sample.shape), random_state=0)
        self._steps = make_pipeline(Normalizer(), directions, StandardScaler()).fit(sample.plain)

    def __call__(self, rows: Rows) -> Floats:
        """Return a dense vector for each row."""
        vectors: Floats = self._steps.transform(self._select(rows).plain)
        return vectors
