"""Labels that also hold what release 0.2.0 read in their place, for the runs that it began."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMER_NOTE = "flower_cl.former"
"""The key in ``attrs`` under which a Series of labels has the list of their former readings."""


class Reread(np.ndarray):
    """An array of labels. Choosing rows keeps what it holds besides, and nothing else does.

    Attributes
    ----------
    former : each label as release 0.2.0 read it.
    declared : a data set's name for each label's number, or None, whatever its other labels are.
    name : that of the Series that it stands for.
    """

    former: NDArray[Any] | None = None
    declared: NDArray[Any] | None = None
    name: Any = None

    def __getitem__(self, rows: Any) -> Any:
        chosen = super().__getitem__(rows)
        if isinstance(chosen, Reread) and self.former is not None:
            chosen.former = self.former[rows]
            chosen.declared = None if self.declared is None else self.declared[rows]
        return chosen

    def __reduce__(self) -> Any:
        return with_former, (np.asarray(self), self.former, self.declared, self.name)


def with_former(
    labels: NDArray[Any],
    former: NDArray[Any] | None,
    declared: NDArray[Any] | None = None,
    name: Any = None,
) -> NDArray[Any]:
    """The labels, with their ``former`` reading.

    >>> former_of(with_former(np.array(["2.50", "7"]), np.array([2.5, 7]))[:1])
    array([2.5])
    """
    reread = labels.view(Reread)
    reread.former, reread.declared, reread.name = former, declared, name
    return reread


def former_of(labels: Any) -> NDArray[Any] | None:
    """What release 0.2.0 read in place of these labels. None if it read the same."""
    return labels.former if isinstance(labels, Reread) else None
