"""What a net's answers mean: how its ``forward`` ends, and the logits that follow from that."""

from typing import Literal, TypeAlias

import torch
from torch import Tensor

from flower_cl.core.arrays import Floats
from flower_cl.errors import SetupError
from flower_cl.learners.nets.autograd import last_step, name_of

Ending: TypeAlias = Literal["free", "probabilities", "positive", "bounded"]
"""Logits, log-probabilities and plain numbers are "free". The last two are for regression."""

HALVES = (torch.float16, torch.bfloat16)
UNSQUASHED = {"Addmm", "Mm", "Convolution", "NativeBatchNorm", "LogSoftmax"}
IN_REGRESSION: dict[str, Ending] = {
    **dict.fromkeys(("Relu", "Softplus", "Exp", "Abs"), "positive"),
    **dict.fromkeys(("Sigmoid", "Tanh"), "bounded"),
}
SMALLEST = 1e-30
SMALLEST_IN_FLOAT16 = 1e-4
"""The gradient of a logarithm is 1 / p, which the net's own type must be able to hold."""


def ending_of(answers: Tensor, classes: int, *, loss_takes_probabilities: bool) -> Ending:
    """Told from a few rows' answers, with their graph. Regression has no ``classes``."""
    step = name_of(last_step(answers))
    if not classes:
        return IN_REGRESSION.get(step, "free")
    if step in {"Softmax", "LogSoftmax"} and classes > 1:
        _check_softmax(answers)
    if not could_be_probabilities(answers):
        return "free"
    if step in {"Softmax", "Sigmoid"} or loss_takes_probabilities:
        return "probabilities"
    if answers.shape[1] > 1 and _sum_to_one(answers, dim=1):
        return "probabilities"
    return "free"


def could_be_probabilities(answers: Tensor) -> bool:
    """A net that gives probabilities in use may give logits while it trains."""
    if name_of(last_step(answers)) in UNSQUASHED:
        return False
    return bool(((answers >= 0) & (answers <= 1)).all())


def logits_of(answers: Tensor, classes: int, *, are_probabilities: bool) -> Tensor:
    """A column for each class. A single output speaks of the second of two classes.

    >>> logits_of(torch.tensor([[0.75]]), 2, are_probabilities=True).softmax(dim=1)
    tensor([[0.2500, 0.7500]])
    """
    smallest = SMALLEST_IN_FLOAT16 if answers.dtype == torch.float16 else SMALLEST
    answers = widened(answers)
    if answers.shape[1] == 1 and classes == 2:
        first = 1 - answers if are_probabilities else torch.zeros_like(answers)
        answers = torch.cat([first, answers], dim=1)
    if are_probabilities:
        return answers.clamp_min(smallest).log()
    return answers


def read(answers: Tensor, classes: int, ending: Ending) -> Tensor:
    """A probability for each class or, with no ``classes``, the numbers themselves."""
    if not classes:
        return widened(answers)
    logits = logits_of(answers, classes, are_probabilities=ending == "probabilities")
    return logits.softmax(dim=1)


def centre_and_spread(targets: Floats, ending: Ending) -> tuple[float, float]:
    """How regression's targets are scaled for a net, within the range that it can reach."""
    if ending == "bounded":
        return 0.0, 1.0
    if ending == "positive":
        return 0.0, float(abs(targets).mean()) or 1.0
    return float(targets.mean()), float(targets.std()) or 1.0


def widened(values: Tensor) -> Tensor:
    """In at least 32 bits. Probabilities and losses are too coarse in half precision."""
    if values.dtype in HALVES:
        return values.float()
    return values


def _check_softmax(answers: Tensor) -> None:
    shares = answers.exp() if name_of(last_step(answers)) == "LogSoftmax" else answers
    if answers.shape[1] > 1 and _sum_to_one(shares, dim=0) and not _sum_to_one(shares, dim=1):
        raise SetupError("The net's softmax runs over the rows. Give it dim=1, for the classes.")
    if answers.shape[1] == 1 and bool((shares == 1).all()):
        raise SetupError(
            "The net ends in a softmax over its one output, which is always 1. End it in a "
            "sigmoid, or in the logit."
        )


def _sum_to_one(shares: Tensor, dim: int) -> bool:
    rounding = 0.02 if shares.dtype in HALVES else 1e-4
    return bool(((shares.float().sum(dim) - 1).abs() < rounding).all())
