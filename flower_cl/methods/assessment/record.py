"""assessment.zip: totals and means about one party in one run. It holds no row."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from flower_cl.errors import Damaged
from flower_cl.methods.metrics import is_loss
from flower_cl.methods.predictions.peers import Fault
from flower_cl.storage.files import RESTORE, Files, from_json, source_of, to_json


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Score(_Record):
    """One metric.

    Attributes
    ----------
    baseline : that of always answering the commonest class or, in regression, the mean.
    low, high : the ends of the gain's 95% interval.
    """

    metric: str
    alone: float | None = None
    together: float | None = None
    standalone: float | None = None
    baseline: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def gain(self) -> float | None:
        """Positive for an improvement, whichever way the metric runs."""
        if self.alone is None or self.together is None:
            return None
        if is_loss(self.metric):
            return self.alone - self.together
        return self.together - self.alone


class Target(_Record):
    """One class or, with no ``label``, the number that a regression predicts.

    Attributes
    ----------
    train : the party's own rows of this class.
    true : its share of the scored rows, or their mean.
    spread : the standard deviation behind ``true``.
    predicted, recall : by model.
    error : the standard error of the prediction together, less ``true``.
    """

    label: str | None = None
    train: int | None = None
    true: float | None = None
    spread: float | None = None
    predicted: dict[str, float] = {}
    recall: dict[str, float] = {}
    error: float | None = None


class Reliability(_Record):
    """For each model, rows in bins by prediction: a bin's mean prediction and its mean outcome.

    The prediction is the risk of the class ``label``. With none it is the confidence in the
    likeliest class or, in regression, the number.
    """

    label: str | None = None
    points: dict[str, list[tuple[float, float]]] = {}


class Decision(_Record):
    """Which model a party left with and why, and the peers that it ``left_out``, with their faults.

    With "no clear change" it left with the taught model, perhaps ``averaged`` with its own.
    """

    verdict: Literal["gained", "no clear change", "kept its own"]
    why: str
    left_out: dict[str, Fault] = {}
    averaged: bool = False


class Assessment(_Record):
    """All that a party's part of a report shows.

    Attributes
    ----------
    rows : how many it has for "train", "validation", "test" and "pool".
    scores : first that which the party reports, and then the others.
    unlike_pool : a phrase for each column in which its rows don't resemble the pool.
    disclosure : its settings when the run ended.
    """

    party: str
    family: str
    exchange: str
    regression: bool
    rows: dict[str, int]
    scored_on: Literal["test", "validation", "estimate"] | None = None
    scored_rows: int = 0
    kept_own: bool = False
    decision: Decision | None = None
    scores: list[Score] = []
    targets: list[Target] = []
    reliability: Reliability | None = None
    unlike_pool: list[str] = []
    disclosure: dict[str, Any] = {}

    @property
    def commonest(self) -> str | None:
        """The class that most of the scored rows have."""
        if not self.scores or not self.targets:
            return None
        return max(self.targets, key=lambda target: target.true or 0).label

    def dump(self) -> Files:
        """As an archive's files."""
        return {"assessment.json": to_json(self.model_dump())}

    @classmethod
    def restore(cls, files: Files) -> Self:
        """Open a dump."""
        source = source_of(files)
        try:
            return cls.model_validate(from_json(files["assessment.json"], source))
        except ValidationError as error:
            raise Damaged(f"{source} is damaged. {RESTORE}") from error
