"""How much a party lets out. The party enforces this itself."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from flower_cl.base.arrays import Floats, one_hot
from flower_cl.base.settings import Count, check_fields


@dataclass(frozen=True, kw_only=True)
class Disclosure:
    """
    Parameters
    ----------
    predictions : full probabilities, ones rounded to ``decimals``, or only the likeliest label.
    scores : whether validation and test scores go out.
    class_counts : whether the number of training rows in each class goes out.
    max_rows : the most pool rows that the party answers for, in all runs together.
    """

    predictions: Literal["full", "rounded", "labels"] = "full"
    decimals: Annotated[int, Field(ge=0, le=6)] = 1
    scores: bool = True
    class_counts: bool = True
    max_rows: Count | None = None

    def __post_init__(self) -> None:
        check_fields(self, "disclosure")

    def blur(self, outputs: Floats, *, regression: bool = False) -> Floats:
        """Rounding gives the spare units to the largest remainders, so that rows still sum to 1.

        >>> Disclosure(predictions="rounded").blur(np.array([[0.34, 0.33, 0.33]])).tolist()
        [[0.4, 0.3, 0.3]]
        """
        if self.predictions == "full":
            return outputs
        if regression:
            return outputs.round(self.decimals if self.predictions == "rounded" else 0)
        if self.predictions == "labels":
            return one_hot(outputs.argmax(axis=1), outputs.shape[1])
        scale = 10**self.decimals
        units, remainders = np.divmod(outputs.astype(np.float64) * scale, 1)
        ranks = np.argsort(-remainders, axis=1, kind="stable").argsort(axis=1)
        rounded: Floats = (units + (ranks < scale - units.sum(axis=1, keepdims=True))) / scale
        return rounded
