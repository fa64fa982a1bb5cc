"""A net's head: what its outputs mean in each task, and the loss by which they are trained.

A head is replaced, and never changed, so that copies of a learner can share one.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from flower_cl.core.arrays import Floats, Ints
from flower_cl.errors import SetupError, listing
from flower_cl.learners.nets import losses
from flower_cl.learners.nets.losses import Loss
from flower_cl.learners.nets.outputs import (
    Ending,
    centre_and_spread,
    check_width,
    could_be_probabilities,
    ending_of,
    last_operation,
    logits_of,
    name_of,
    read,
    widened,
    widths_for,
)
from flower_cl.learners.survival.hazards import Intervals, baseline_hazards
from flower_cl.learners.survival.link import LARGE_HAZARD, PROPORTIONAL_WITHIN, shares_passed
from flower_cl.tasks import Task
from flower_cl.tasks.survival import Survival

FORGETTING = 0.01
"""At each step, a survival net's baseline forgets this share of the earlier batches."""
STEEPEST_LOG_HAZARD = 2.0
"""Above this, the loss grows linearly, so that one row can't throw the net off."""


@dataclass(frozen=True)
class Head:
    """The head of a classifier, and the interface of the others.

    Attributes
    ----------
    places : the positions of the net's outputs among the task's, if it was trained on others.
    state : what it has learned from the targets, as plain lists. It is saved with the weights.
    """

    lacking: ClassVar[float] = 0.0
    """What it predicts for those of the task's columns that the net has no output for."""

    task: Task
    places: Ints | None = None
    state: Any = None

    @property
    def size(self) -> int:
        """How many classes, columns or times the net was built for. Regression has none."""
        return len(self.task.classes if self.places is None else self.places)

    @property
    def widths(self) -> list[int]:
        """The numbers of outputs that the net may have."""
        return widths_for(self.size)

    def moved_to(self, task: Task, places: Ints) -> Self:
        """This head for a task that has the present one's outputs at ``places``."""
        if self.places is not None:
            places = places[self.places]
        is_same = places.tolist() == list(range(len(task.classes)))
        return replace(self, task=task, places=None if is_same else places)

    def check(self, module: nn.Module, width: int, loss: Loss | None) -> None:
        """Refuse a net with so many outputs, or its loss, if that doesn't suit the task."""
        check_width(module, width, self.size)

    def ending(self, answers: Tensor, loss: Loss | None) -> Ending:
        """Tell the net's ending from some outputs and their graph."""
        stated = losses.takes_probabilities(loss)
        return ending_of(answers, self.size, loss_takes_probabilities=stated)

    def before_learning(self, targets: Floats, ending: Ending) -> Self:
        """This head, ready for training on all these targets."""
        return self

    def before_step(self, targets: Floats, ending: Ending) -> Self:
        """This head, ready for a step on a batch of targets."""
        return self

    def after_step(self, answers: Tensor, targets: Floats, weights: Floats, ending: Ending) -> Self:
        """This head, after the net has given these outputs for a batch."""
        return self

    def losses(self, loss: Loss | None, answers: Tensor, targets: Floats, ending: Ending) -> Tensor:
        """Each row's loss, or one number if ``loss`` reduces them."""
        wanted = like(answers, self._own(targets))
        return losses.losses_of(loss, answers, wanted, self.size, ending)

    def read(self, answers: Tensor, ending: Ending) -> Tensor:
        """The predictions, in the task's columns. An export traces this."""
        return self._in_columns_of_task(read(answers, self.size, ending))

    def _own(self, targets: Floats) -> Floats:
        return targets if self.places is None else targets[:, self.places]

    def _in_columns_of_task(self, outputs: Tensor) -> Tensor:
        if self.places is None:
            return outputs
        sources = np.full(self.task.outputs, self.size)
        sources[self.places] = np.arange(self.size)
        padded = torch.cat([outputs, torch.full_like(outputs[:, :1], self.lacking)], dim=1)
        return padded[:, sources.tolist()]


class Number(Head):
    """Regression. Its state is the centre and the spread that give the user's units."""

    def before_learning(self, targets: Floats, ending: Ending) -> Self:
        return replace(self, state=self.state or centre_and_spread(targets, ending))

    def losses(self, loss: Loss | None, answers: Tensor, targets: Floats, ending: Ending) -> Tensor:
        if self.state:
            centre, spread = self.state
            targets = (targets - centre) / spread
        return super().losses(loss, answers, targets, ending)

    def read(self, answers: Tensor, ending: Ending) -> Tensor:
        if not self.state:
            return widened(answers)
        centre, spread = self.state
        outputs: Tensor = widened(answers) * spread + centre
        return outputs


class Columns(Head):
    """Several numbers. Its state has each one's centre and spread, or None until a row has it."""

    lacking = float("nan")
    column: ClassVar[str] = "number"

    @property
    def widths(self) -> list[int]:
        return [self.size]

    def check(self, module: nn.Module, width: int, loss: Loss | None) -> None:
        if width != self.size:
            raise SetupError(
                f"The net has {width} outputs, but needs {self.size}: one for each {self.column} "
                f"of any party, which are {listing(self.task.classes)}. To be told that number, "
                "give the party a function with the parameter n_classes."
            )
        if losses.is_for_one_class(loss):
            raise SetupError(
                f"Its loss is for one class a row, and the task is {self.task.name}. Leave it out, "
                "or use BCEWithLogitsLoss for labels and MSELoss for numbers."
            )
        weights = getattr(loss, "keywords", {}).get("pos_weight", getattr(loss, "pos_weight", None))
        if weights is not None and weights.numel() not in {1, self.size}:
            raise SetupError(
                f"Its loss's pos_weight has {weights.numel()} values. Give it one, or one for each "
                f"of the run's {self.size} labels, in the order {listing(self.task.classes)}."
            )

    def ending(self, answers: Tensor, loss: Loss | None) -> Ending:
        return ending_of(answers, 0, loss_takes_probabilities=False)

    def before_learning(self, targets: Floats, ending: Ending) -> Self:
        return self.before_step(targets, ending)

    def before_step(self, targets: Floats, ending: Ending) -> Self:
        """Take the scale of each column that no earlier row had."""
        if self.state and None not in self.state:
            return self
        scales = list(self.state or [None] * self.size)
        own = self._own(targets)
        for place in np.flatnonzero(~np.isnan(own).all(axis=0)):
            values = own[:, place]
            scales[place] = scales[place] or self._scale_of(values[~np.isnan(values)], ending)
        return replace(self, state=scales)

    def losses(self, loss: Loss | None, answers: Tensor, targets: Floats, ending: Ending) -> Tensor:
        """A gap is given the net's own prediction and no gradient, so any loss passes over it."""
        centres, spreads = self._scales((0, 1))
        wanted = like(answers, (self._own(targets) - centres) / spreads)
        is_gap = wanted.isnan()
        wanted = torch.where(is_gap, self._unscaled(answers, ending).detach(), wanted)
        masked = torch.where(is_gap, answers.detach(), answers)
        return self._losses(loss, masked, wanted, ending)

    def read(self, answers: Tensor, ending: Ending) -> Tensor:
        centres, spreads = (like(answers, values) for values in self._scales((np.nan, 1)))
        return self._in_columns_of_task(self._unscaled(answers, ending) * spreads + centres)

    def _scales(self, unknown: tuple[float, float]) -> Floats:
        return np.array([scale or unknown for scale in self.state or [None] * self.size], float).T

    def _scale_of(self, values: Floats, ending: Ending) -> tuple[float, float]:
        if ending == "free" and values.min() == values.max():  # only its size shows its scale
            return float(values[0]), abs(float(values[0])) or 1.0
        return centre_and_spread(values, ending)

    def _unscaled(self, answers: Tensor, ending: Ending) -> Tensor:
        return widened(answers)

    def _losses(self, loss: Loss | None, answers: Tensor, wanted: Tensor, ending: Ending) -> Tensor:
        by_value = losses.losses_of(loss, answers, wanted, 0, ending)
        return by_value.mean(dim=1) if loss is None else by_value


class Labels(Columns):
    """Several labels, each with a logit or a probability of its own."""

    column = "label"

    def ending(self, answers: Tensor, loss: Loss | None) -> Ending:
        return _ending_of_chances(answers, loss)

    def _scale_of(self, values: Floats, ending: Ending) -> tuple[float, float]:
        return 0.0, 1.0

    def _unscaled(self, answers: Tensor, ending: Ending) -> Tensor:
        return widened(answers) if ending == "probabilities" else widened(answers).sigmoid()

    def _losses(self, loss: Loss | None, answers: Tensor, wanted: Tensor, ending: Ending) -> Tensor:
        return losses.label_losses(loss, answers, _logits(answers, ending), wanted)


class Curves(Head):
    """Survival. The outputs are log hazard ratios: one for each interval, or one for all.

    Its state has the ``times`` at which the net's intervals end, and the running ``events`` and
    ``exposures`` in each, which give the baseline hazard.
    """

    @property
    def widths(self) -> list[int]:
        return [self.size, 1]

    @property
    def size(self) -> int:
        return len(self._times)

    def moved_to(self, task: Task, places: Ints) -> Self:
        is_same = self._times.tolist() == list(task.classes)
        moved = replace(self, state=self._counted())
        return replace(moved, task=task, places=None if is_same else np.arange(self.size))

    def check(self, module: nn.Module, width: int, loss: Loss | None) -> None:
        if width not in self.widths:
            raise SetupError(
                f"The net has {width} outputs. In survival it needs 1, a risk, or {self.size}: one "
                "for each of the run's times. To be told that number, give the party a function "
                "with the parameter n_classes."
            )
        if loss is not None:
            raise SetupError(
                "In survival a net is trained by the likelihood of its hazards, which takes both "
                "censored times and its peers' curves. Leave out its loss."
            )

    def ending(self, answers: Tensor, loss: Loss | None) -> Ending:
        return _ending_of_chances(answers, loss)

    def before_step(self, targets: Floats, ending: Ending) -> Self:
        if self.state and any(self.state["exposures"]):
            return self
        return self._adding(targets, np.ones(len(targets)), 1.0)

    def after_step(self, answers: Tensor, targets: Floats, weights: Floats, ending: Ending) -> Self:
        ratios = self._log_ratios(answers.detach(), ending).exp()
        return self._adding(targets, weights, ratios.double().numpy(force=True))

    def losses(self, loss: Loss | None, answers: Tensor, targets: Floats, ending: Ending) -> Tensor:
        ended, at_risk = (like(answers, values) for values in self._intervals(targets))
        logs = self._log_ratios(answers, ending) + like(answers, np.log(self._baseline))
        gentle = logs.clamp(max=STEEPEST_LOG_HAZARD)
        return at_risk * gentle.exp() * (1 + logs - gentle) - ended * logs

    def read(self, answers: Tensor, ending: Ending) -> Tensor:
        hazards = self._log_ratios(answers, ending).exp() * like(answers, self._baseline)
        passed = like(answers, shares_passed(self._times, self.task.classes))
        return (-_damped(hazards @ passed, LARGE_HAZARD)).exp()

    @property
    def _times(self) -> Floats:
        return np.array(self.state["times"] if self.state else self.task.classes, np.float64)

    @property
    def _baseline(self) -> Floats:
        counted = self._counted()
        events, exposures = np.array(counted["events"]), np.array(counted["exposures"])
        return baseline_hazards(events, exposures, self._times)

    def _counted(self) -> dict[str, list[float]]:
        none = [0.0] * self.size
        return self.state or {"times": self._times.tolist(), "events": none, "exposures": none}

    def _intervals(self, targets: Floats) -> Intervals:
        return Intervals.of(targets, Survival(self.task.classes), self._times)

    def _adding(self, targets: Floats, weights: Floats, ratios: Floats | float) -> Self:
        ended, at_risk = self._intervals(targets)
        counted = self._counted()
        added = {"events": weights @ ended, "exposures": weights @ (at_risk * ratios)}
        sums = {x: ((1 - FORGETTING) * np.array(counted[x]) + added[x]).tolist() for x in added}
        return replace(self, state=counted | sums)

    def _log_ratios(self, answers: Tensor, ending: Ending) -> Tensor:
        return _damped(_logits(answers, ending), PROPORTIONAL_WITHIN)


HEADS: dict[str, type[Head]] = {
    "classification": Head,
    "regression": Number,
    "multi-label": Labels,
    "multi-output": Columns,
    "survival": Curves,
}


def like(answers: Tensor, values: Floats) -> Tensor:
    """The values as a tensor beside a net's outputs, in at least 32 bits."""
    dtype = widened(answers).dtype
    return torch.tensor(np.ascontiguousarray(values), dtype=dtype, device=answers.device)


def _ending_of_chances(answers: Tensor, loss: Loss | None) -> Ending:
    """The ending of a net whose outputs are each a logit or a probability of their own."""
    step = name_of(last_operation(answers))
    if step in {"Softmax", "LogSoftmax"}:
        raise SetupError(
            "The net ends in a softmax, which is for one class a row. Here each output stands by "
            "itself, so end it in a sigmoid, or in the logits."
        )
    is_squashed = step == "Sigmoid" or losses.takes_probabilities(loss)
    return "probabilities" if is_squashed and could_be_probabilities(answers) else "free"


def _logits(answers: Tensor, ending: Ending) -> Tensor:
    if ending != "probabilities":
        return widened(answers)
    logs = logits_of(answers, 0, are_probabilities=True)
    return logs - logits_of(1 - answers, 0, are_probabilities=True)


def _damped(values: Tensor, limit: float) -> Tensor:
    """Let values beyond the limit grow only as their logarithm, as a ``Link`` does."""
    near = values.clamp(-limit, limit)
    return near + values.sign() * (values - near).abs().log1p()
