"""The scores that a party remembers of itself."""

from dataclasses import dataclass


@dataclass
class Marks:
    """``score`` is the latest validation score. The others were taken after training alone.

    ``alone_own`` is by the party's own metric, where that is not the one that it tells.
    """

    score: float | None = None
    alone_validation: float | None = None
    alone_test: float | None = None
    alone_own: float | None = None
