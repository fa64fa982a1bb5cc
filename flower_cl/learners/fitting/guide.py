"""What a party has that helps to fit its estimator, beside the rows of each fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from flower_cl.core.arrays import PlainRows
from flower_cl.data.holdings import Labeled
from flower_cl.data.rows import Rows


@dataclass(frozen=True)
class Guide:
    """It is the party's to supply, and no part of a saved model.

    Attributes
    ----------
    arguments : the party's ``fit_params``.
    train : all its labeled rows, for whose classes its settings were written.
    validation : the rows by which a fit stops early.
    read : turns any of these rows into what the estimator takes.
    """

    arguments: Mapping[str, Any] = field(default_factory=dict)
    train: Labeled | None = None
    validation: Labeled | None = None
    pool: Rows | None = None
    read: Callable[[Rows], PlainRows] = field(default=attrgetter("plain"))
