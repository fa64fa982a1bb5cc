"""Finding a net's outputs in whatever its ``forward`` returns, and telling what they mean."""

import dataclasses
import math
import re
from collections.abc import Collection, Mapping
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from flower_cl.core.arrays import Floats
from flower_cl.errors import SetupError
from flower_cl.learners.nets.huggingface import is_hugging_face

NAME = "logits"
REMEDY = f"Have it return its logits alone, or in a mapping under {NAME!r}."


def answers_in(returned: Any, rows: int, widths: Collection[int]) -> Tensor:
    """The net's outputs, with shape ``(rows, width)``. ``widths`` is empty if any will do.

    Among several tensors they are the one called "logits", or else the first that fits.

    >>> import torch
    >>> answers_in((torch.ones(2, 8), torch.ones(2, 3)), rows=2, widths=[3]).shape
    torch.Size([2, 3])
    """
    if isinstance(returned, Tensor):
        return _by_row(returned, rows)
    parts = _parts(returned)
    if isinstance(parts.get(NAME), Tensor):
        return _by_row(parts[NAME], rows)
    found = {key: _width(part) for key, part in parts.items() if _has_rows(part, rows)}
    if not widths:
        widths = _likely_widths(found.values())
    fitting = [key for key, width in found.items() if width in widths]
    if not fitting:
        raise SetupError(
            f"The net returns {_described(returned, parts)}, in which no logits were found. "
            f"{_remedy(parts)}"
        )
    if len(fitting) > 1 and isinstance(returned, Mapping):
        raise SetupError(f"The net returns {fitting}, any of which could be its logits. {REMEDY}")
    return _by_row(parts[fitting[0]], rows)


def widths_for(classes: int) -> list[int]:
    """The numbers of outputs that a net may have. Regression has 0 ``classes``."""
    if classes == 2:
        return [2, 1]
    return [max(classes, 1)]


def check_width(module: Any, width: int, classes: int) -> None:
    """Refuse a net whose number of outputs doesn't suit the task."""
    if width in widths_for(classes):
        return
    wanted = f"there are {classes} classes" if classes else "regression needs 1"
    remedy = ""
    if is_hugging_face(module):
        remedy = f" Load it with num_labels={max(classes, 1)}."
    raise SetupError(f"The net has {width} outputs, but {wanted}.{remedy}")


def _parts(returned: Any) -> Mapping[Any, Any]:
    if isinstance(returned, Mapping):
        return returned
    if hasattr(returned, "_fields"):
        return dict(zip(returned._fields, returned, strict=True))
    if isinstance(returned, tuple | list):
        return dict(enumerate(returned))
    if dataclasses.is_dataclass(returned):
        return {part.name: getattr(returned, part.name) for part in dataclasses.fields(returned)}
    return getattr(returned, "__dict__", {})


def _has_rows(part: Any, rows: int) -> bool:
    if not (isinstance(part, Tensor) and part.is_floating_point()):
        return False
    return part.ndim > 0 and part.shape[0] == rows


def _width(part: Tensor) -> int:
    return math.prod(part.shape[1:])


def _likely_widths(found: Collection[int]) -> list[int]:
    """Guess the width of the logits: the narrowest that is more than a single number."""
    return [min((width for width in found if width > 1), default=1)]


def _by_row(answers: Tensor, rows: int) -> Tensor:
    if answers.ndim > 1 and answers.shape[0] == rows:
        return answers.flatten(start_dim=1)
    if answers.numel() % rows:
        raise SetupError(
            f"For {rows} rows the net returns shape {tuple(answers.shape)}, which is not one row "
            "of logits for each."
        )
    return answers.reshape(rows, -1)


def _described(returned: Any, parts: Mapping[Any, Any]) -> str:
    shapes = {key: tuple(part.shape) for key, part in parts.items() if isinstance(part, Tensor)}
    if not shapes:
        return f"a {type(returned).__name__}"
    return f"a {type(returned).__name__} with the shapes {shapes}"


def _remedy(parts: Mapping[Any, Any]) -> str:
    if "last_hidden_state" in parts:
        return "It has no head. Load one that has, as AutoModelForSequenceClassification does."
    return REMEDY


# The last operation of a net, which its autograd graph shows however it was written

ONLY_MOVES = {
    *("Alias", "Clamp", "Clone", "Expand", "Permute", "ReshapeAlias", "Select", "Slice"),
    *("Squeeze", "T", "ToCopy", "Transpose", "UnsafeView", "Unsqueeze", "View"),
}
"""Operations that leave the meaning of the numbers as it was."""


def last_operation(tensor: Tensor) -> Any:
    """The autograd node that gave the numbers their meaning. None if no graph was recorded."""
    node: Any = tensor.grad_fn
    while name_of(node) in ONLY_MOVES:
        node, _ = node.next_functions[0]
    return node


def name_of(node: Any) -> str:
    """The name of an autograd node's operation.

    >>> import torch
    >>> name_of(last_operation(torch.ones(2, 1, requires_grad=True).sigmoid().squeeze()))
    'Sigmoid'
    """
    return re.sub(r"Backward\d*$", "", type(node).__name__)


# What the outputs mean, which follows from how ``forward`` ends

Ending: TypeAlias = Literal["free", "probabilities", "positive", "bounded"]
"""The range of a net's outputs. Logits, log-probabilities and plain numbers are "free".

The last two are for regression.
"""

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
    """Tell a net's ending from some outputs and their graph. Regression has 0 ``classes``."""
    step = name_of(last_operation(answers))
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
    """Whether these outputs could be probabilities. A net may give logits only while it trains."""
    if name_of(last_operation(answers)) in UNSQUASHED:
        return False
    return bool(((answers >= 0) & (answers <= 1)).all())


def logits_of(answers: Tensor, classes: int, *, are_probabilities: bool) -> Tensor:
    """The logits, with a column for each class. A single output is for the second of two.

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
    """The predictions: a probability for each class or, with 0 ``classes``, the numbers."""
    if not classes:
        return widened(answers)
    logits = logits_of(answers, classes, are_probabilities=ending == "probabilities")
    return logits.softmax(dim=1)


def centre_and_spread(targets: Floats, ending: Ending) -> tuple[float, float]:
    """The centre and spread that scale regression targets into the range that a net can reach."""
    if ending == "bounded":
        return 0.0, 1.0
    if ending == "positive":
        return 0.0, float(abs(targets).mean()) or 1.0
    return float(targets.mean()), float(targets.std()) or 1.0


def widened(values: Tensor) -> Tensor:
    """The values in at least 32 bits. Probabilities and losses are too coarse in half precision."""
    if values.dtype in HALVES:
        return values.float()
    return values


def _check_softmax(answers: Tensor) -> None:
    shares = answers.exp() if name_of(last_operation(answers)) == "LogSoftmax" else answers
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
