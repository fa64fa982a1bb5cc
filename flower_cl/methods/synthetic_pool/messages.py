"""The requests of the survey from which a synthetic pool is drawn."""

from typing import Literal, Self

from pydantic import model_validator

from flower_cl.data.labels import Label
from flower_cl.protocol.base import Array, Classes
from flower_cl.protocol.replies import MaskedShare
from flower_cl.protocol.requests import Config, Request, check_classes_fit
from flower_cl.tasks import DEFAULT_TASK, TASKS, TaskName


class SurveyConfig(Config):
    """Opens the survey's sums. The run's own config will have the same ``nonce``."""

    tag = "SurveyConfig"

    exchange: Literal["summed"] = "summed"
    seed: int
    task: TaskName = DEFAULT_TASK
    classes: Classes

    @property
    def summed_by(self) -> list[Label]:
        """The classes by which rows are summed. In a task that has none, no label enters a sum."""
        return self.classes if TASKS[self.task].has_classes else []

    @model_validator(mode="after")
    def _task_fits(self) -> Self:
        check_classes_fit(self.task, self.classes)
        return self


class SurveySum(Request):
    """Carries the last sum, and asks for a share of the next. The last reply has no share."""

    tag = "SurveySum"
    reply = MaskedShare

    total: Array | None
