"""Sparse matrices as rows. They become dense only for a model whose own pool is."""

import hashlib
from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
from scipy import sparse

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.errors import SetupError


class Sparse(Rows):
    """A CSR matrix in canonical form: sorted, with no zero stored and no entry twice."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix

    @classmethod
    def wrap(cls, given: Any) -> Rows | None:
        """Wrap a SciPy matrix or array of any format."""
        if not sparse.issparse(given):
            return None
        if given.ndim != 2:
            raise SetupError(f"Sparse rows need two dimensions, not the shape {given.shape}.")
        return cls.of(given)

    @classmethod
    def of(cls, values: Any) -> Self:
        """Make sparse rows from dense or sparse values, without changing those."""
        rows = sparse.csr_matrix(values)
        # Built anew, it has 32-bit indices where they suffice, as many estimators demand.
        matrix = sparse.csr_matrix((rows.data, rows.indices, rows.indptr), rows.shape)
        if not (matrix.has_canonical_format and matrix.data.all()):
            matrix = matrix.copy()
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        return cls(matrix)

    def __len__(self) -> int:
        return int(self._matrix.shape[0])

    def take(self, positions: Ints | slice) -> Self:
        """Take the rows at these positions, in this order."""
        return type(self)(self._matrix[positions])

    def fingerprint(self) -> str:
        """Hash the stored values as float32, with their positions. Dense rows hash differently."""
        matrix = self._matrix
        digest = hashlib.sha256(f"sparse {len(self)} {self.shape[0]}".encode())
        for places in (matrix.indptr, matrix.indices):
            digest.update(np.ascontiguousarray(places, np.int64).data)
        digest.update(np.ascontiguousarray(matrix.data, np.float32).data)
        return digest.hexdigest()

    @property
    def plain(self) -> Any:
        """The matrix itself."""
        return self._matrix

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of columns."""
        return (int(self._matrix.shape[1]),)

    @property
    def stored_values(self) -> int:
        """The number of values that are not zero."""
        return int(self._matrix.nnz)

    def fullest_columns(self, count: int) -> list[int]:
        """Find the positions of the ``count`` columns that store the most values."""
        positions: list[int] = np.argsort(-self._matrix.getnnz(axis=0), kind="stable").tolist()
        return positions[:count]

    def dense(self) -> Array:
        """Convert the rows to an array, for a model whose pool is dense."""
        return Array(self._matrix.toarray())

    def followed_by(self, *others: Rows) -> Self:
        """Append other sparse rows."""
        later = [other.plain for other in others]
        return type(self)(sparse.vstack([self._matrix, *later], "csr"))

    def pick(self, positions: list[int]) -> Self:
        """Keep only the columns at these positions."""
        return self.of(self._matrix[:, positions])

    def named(self, names: list[Hashable]) -> Table:
        """Convert the rows to a table with these names, for a model whose pool is a table."""
        return self.dense().named(names)

    def beside(self, added: Mapping[str, Floats]) -> Self:
        """Add columns of numbers at each row's end."""
        if not added:
            return self
        more = sparse.csr_matrix(np.column_stack(list(added.values())))
        return self.of(sparse.hstack([self._matrix, more], "csr"))

    def with_column_of(self, other: Rows, position: int) -> Self:
        """Copy the rows, with one column taken from the other rows."""
        width = self.shape[0]
        chosen = np.arange(width)
        chosen[position] += width
        return self.of(sparse.hstack([self._matrix, other.plain], "csr")[:, chosen])


def stored_as(rows: Rows, source: str, *, sparsely: bool) -> Rows:
    """Make rows sparse or dense, as a model's pool is. XGBoost reads an absent zero as missing."""
    if isinstance(rows, Sparse):
        return rows if sparsely else rows.dense()
    if not sparsely:
        return rows
    try:
        return Sparse.of(np.asarray(rows.plain, np.float64))
    except (TypeError, ValueError) as error:
        raise SetupError(f"{source} must be numbers, as the sparse pool is: {error}") from error
