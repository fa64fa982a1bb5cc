"""The settings of ``LabelSharing`` by which the coordinator buys labels.

Each is declared here once. The strategy inherits them, and the run reads them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import SkipValidation

from flower_cl.core.settings import Count, Natural, Share
from flower_cl.methods.label_sharing.queries import Sampling, SamplingName


@dataclass(kw_only=True, eq=False)
class LabelingSettings:
    """Where labels come from, and which rows get one. ``LabelSharing`` explains each setting."""

    oracle: Annotated[Any, SkipValidation] = None
    known_labels: Annotated[Any, SkipValidation] = None
    budget: Natural = 100
    batch_size: Count = 10
    sampling: SamplingName | Sampling = "balanced"
    explore: Share | None = None
    answers: Sequence[str | PathLike[str]] | str | PathLike[str] = ()


def random_share(settings: LabelingSettings) -> float:
    """The share of rows that are drawn at random: ``explore``, or else its default."""
    if settings.explore is not None:
        return settings.explore
    if settings.sampling == "balanced":
        return 0.0  # it draws its rows already
    return 0.5


def answer_paths(settings: LabelingSettings) -> list[Path]:
    """The files in ``answers``, which the strategy has made a list."""
    assert not isinstance(settings.answers, str | PathLike)
    return [Path(file) for file in settings.answers]
