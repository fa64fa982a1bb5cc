"""What a tensor's autograd graph shows of the net that made it, however that was written."""

import re
from typing import Any

from torch import Tensor

ONLY_MOVES = {
    *("Alias", "Clamp", "Clone", "Expand", "Permute", "ReshapeAlias", "Select", "Slice"),
    *("Squeeze", "T", "ToCopy", "Transpose", "UnsafeView", "Unsqueeze", "View"),
}
"""Steps that leave the meaning of the numbers as it was."""


def last_step(tensor: Tensor) -> Any:
    """The node that gave the numbers their meaning, or None if no gradient was recorded."""
    node: Any = tensor.grad_fn
    while name_of(node) in ONLY_MOVES:
        node, _ = node.next_functions[0]
    return node


def name_of(node: Any) -> str:
    """A step's operation.

    >>> import torch
    >>> name_of(last_step(torch.ones(2, 1, requires_grad=True).sigmoid().squeeze()))
    'Sigmoid'
    """
    return re.sub(r"Backward\d*$", "", type(node).__name__)


def weights_behind(tensor: Tensor) -> set[int] | None:
    """The ids of the weights that its gradient would reach, or None where the graph hides some."""
    seen = set()
    weights = set()
    waiting: list[Any] = [tensor.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        if name_of(node) == "CheckpointFunction":
            return None
        seen.add(node)
        if hasattr(node, "variable"):
            weights.add(id(node.variable))
        waiting += [earlier for earlier, _ in node.next_functions]
    return weights
