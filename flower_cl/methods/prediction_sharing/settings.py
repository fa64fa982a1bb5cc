"""The settings of ``PredictionSharing`` that reach the parties as they are.

Each is declared here once. The strategy inherits them, and so do the messages that carry them.
"""

from dataclasses import dataclass, fields
from typing import Any, Literal

from flower_cl.core.settings import Count, Natural, NonNegative, Positive, Share


@dataclass(kw_only=True, eq=False)
class TrainingSettings:
    """How a party trains on its pseudo-labels. ``PredictionSharing`` explains each."""

    batch_size: Count = 64
    own_batch_size: Natural = 8
    confidence: bool = True
    anneal: Positive | None = 3.0
    score_every: Natural | None = None
    review_every: Natural = 0
    validation_share: Share = 0.2
    refits: Count | None = None
    refit_rows: Count = 20_000
    keep_own: bool = True
    merge_steps: bool = True
    smooth: bool = True
    teacher: bool = True


@dataclass(kw_only=True, eq=False)
class AggregationSettings:
    """How a party makes pseudo-labels of predictions. ``PredictionSharing`` explains each."""

    gamma: NonNegative = 10.0
    targets: Literal["soft", "hard"] = "soft"
    temperature: Positive = 0.5
    balance: bool = True


def values_of(source: object, settings: type[Any]) -> dict[str, Any]:
    """The values that an object has for one of these groups of settings."""
    return {field.name: getattr(source, field.name) for field in fields(settings)}
