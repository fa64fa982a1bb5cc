"""Finding a net's answers in whatever its ``forward`` returns."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor

from flower_cl.errors import SetupError
from flower_cl.learners.nets.pretrained import is_hugging_face

NAME = "logits"
REMEDY = f"Have it return its logits alone, or in a mapping under {NAME!r}."


def answers_in(returned: Any, rows: int, widths: Collection[int]) -> Tensor:
    """The answers, with shape ``(rows, width)``. ``widths`` is empty while they aren't known.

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
    """How many outputs a net may have. Regression has no ``classes``."""
    if classes == 2:
        return [2, 1]
    return [max(classes, 1)]


def check_width(module: Any, width: int, classes: int) -> None:
    """Refuse a net with another number of outputs."""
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
    """Features are wider than logits, and a single number beside them is seldom the answer."""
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
