"""The scores that a party remembers of itself."""

from dataclasses import dataclass


@dataclass
class Marks:
    """``score`` is the latest validation score. The others were taken after training alone.

    Attributes
    ----------
    signature : what a brought model says of a few pool rows. The rest are for such a model too.
    ceiling : its score on rows that it may know by heart, if it has no other.
    class_counts : the rows behind it, by class, where those are known.
    is_refit : whether it knows no more than a fit to the party's train rows does.
    learns : whether a copy of it is being taught.
    is_ahead : whether that copy last validated better.
    """

    score: float | None = None
    alone_validation: float | None = None
    alone_test: float | None = None
    signature: list[float] | None = None
    ceiling: float | None = None
    class_counts: list[int] | None = None
    is_refit: bool = False
    learns: bool = True
    is_ahead: bool = False
