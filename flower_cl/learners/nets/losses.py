"""Calling the owner's loss, with the outputs and soft targets in the form that it expects."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from flower_cl.learners.nets.outputs import (
    SMALLEST,
    Ending,
    could_be_probabilities,
    last_operation,
    logits_of,
    name_of,
    widened,
)

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]

FUNCTIONS: dict[type, Callable[..., Tensor]] = {
    nn.BCELoss: functional.binary_cross_entropy,
    nn.BCEWithLogitsLoss: functional.binary_cross_entropy_with_logits,
    nn.CrossEntropyLoss: functional.cross_entropy,
    nn.KLDivLoss: functional.kl_div,
    nn.NLLLoss: functional.nll_loss,
}
FOR_CLASSES = {
    *FUNCTIONS,
    *FUNCTIONS.values(),
    *(nn.MultiMarginLoss, functional.multi_margin_loss),
    *(nn.SoftMarginLoss, functional.soft_margin_loss),
}
FOR_NUMBERS = {
    *(nn.MSELoss, functional.mse_loss),
    *(nn.L1Loss, functional.l1_loss),
    *(nn.SmoothL1Loss, functional.smooth_l1_loss),
    *(nn.HuberLoss, functional.huber_loss),
    *(nn.PoissonNLLLoss, functional.poisson_nll_loss),
    *(nn.GaussianNLLLoss, functional.gaussian_nll_loss),
}


def is_for_classes(loss: Any) -> bool | None:
    """Whether a loss is for classes or for numbers. None unless it is or extends one of torch's.

    >>> is_for_classes(nn.NLLLoss()), is_for_classes(functional.mse_loss), is_for_classes(None)
    (True, False, None)
    """
    if isinstance(loss, partial):
        loss = loss.func
    for kind in (loss, *type(loss).__mro__):
        if any(kind is known for known in FOR_CLASSES):
            return True
        if any(kind is known for known in FOR_NUMBERS):
            return False
    return None


def is_for_one_class(loss: Loss | None) -> bool:
    """Whether the loss takes a row's outputs as rivals, of which one is right."""
    return any(_is(loss, kind) for kind in (nn.CrossEntropyLoss, nn.NLLLoss, nn.KLDivLoss))


def takes_probabilities(loss: Loss | None) -> bool:
    """Whether the loss expects probabilities, such as a sigmoid gives."""
    return _is(loss, nn.BCELoss)


def losses_of(
    loss: Loss | None, answers: Tensor, targets: Tensor, classes: int, ending: Ending
) -> Tensor:
    """Each row's loss, or one number if ``loss`` reduces them. Regression has 0 ``classes``."""
    if classes:
        squashed = ending == "probabilities" and could_be_probabilities(answers)
        logits = logits_of(answers, classes, are_probabilities=squashed)
        return _class_losses(loss, answers, logits, targets)
    if loss is None:
        return functional.mse_loss(widened(answers), targets, reduction="none")
    return loss(widened(answers), targets)


def label_losses(loss: Loss | None, answers: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
    """The losses for several labels a row, from the net's own ``answers`` or their ``logits``."""
    if loss is None:
        by_label = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return by_label.mean(dim=1)
    if _is(loss, nn.BCEWithLogitsLoss):
        return loss(logits, targets)
    if _is(loss, nn.BCELoss):
        return loss(logits.sigmoid(), targets.clamp(0, 1))
    return loss(widened(answers), targets)


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean over the rows. A loss that is already one number stays unweighted."""
    if losses.ndim == 0:
        return losses
    by_row = losses.reshape(len(weights), -1).sum(dim=1)
    return (by_row * weights).mean()


def _class_losses(loss: Loss | None, answers: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
    """The losses in classification, from the net's own ``answers`` or from their ``logits``.

    ``logits`` and ``targets`` have a column for each class.
    """
    if loss is None:
        return functional.cross_entropy(logits, targets, reduction="none")
    if _is(loss, nn.CrossEntropyLoss):
        return loss(logits, targets)
    if _is(loss, nn.NLLLoss):  # it takes no soft targets, and cross-entropy is the same loss
        return functional.cross_entropy(logits, targets, **_options(loss))
    if _is(loss, nn.KLDivLoss):
        return loss(_log_probabilities(logits), targets)

    answers = widened(answers)
    if answers.shape != logits.shape:
        targets = targets[:, 1:] / targets.sum(dim=1, keepdim=True).clamp_min(SMALLEST)
        if _is(loss, nn.BCEWithLogitsLoss):
            return loss(logits[:, 1:] - logits[:, :1], targets)
    if _is(loss, nn.BCELoss):
        shares = answers if could_be_probabilities(answers) else answers.sigmoid()
        return loss(shares, targets.clamp(0, 1))
    return _of_its_own_kind(loss, answers, targets)


def _of_its_own_kind(loss: Loss, answers: Tensor, targets: Tensor) -> Tensor:
    """Call a loss that we don't know.

    If it takes only class numbers, it gets a draw from each target, which is right on average.
    """
    try:
        return loss(answers, targets)
    except (RuntimeError, ValueError, IndexError):
        if targets.shape[1] == 1:
            raise
        drawn = torch.multinomial(targets + SMALLEST, num_samples=1)
        return loss(answers, drawn[:, 0])


def _is(loss: Any, kind: type) -> bool:
    if isinstance(loss, partial):
        loss = loss.func
    return type(loss) is kind or loss is FUNCTIONS[kind]


def _options(loss: Any) -> dict[str, Any]:
    stated = getattr(loss, "keywords", {})
    if isinstance(loss, nn.NLLLoss):
        stated = {"weight": loss.weight, "reduction": loss.reduction}
    return {name: stated[name] for name in ("weight", "reduction") if name in stated}


def _log_probabilities(logits: Tensor) -> Tensor:
    if name_of(last_operation(logits)) == "LogSoftmax":
        return logits
    return logits.log_softmax(dim=1)
