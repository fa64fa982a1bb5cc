"""Refusing a net that answers the same rows differently each time it is asked.

Its predictions would depend on chance, and a peer that asked again could average away their
rounding.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from flower_cl.core.seeds import allowed_threads, repeatable
from flower_cl.errors import SetupError

REPEATS_IF_RANDOM = 32
"""A low rate of dropout may spare a small net's units several times in a row."""
SMALLEST_CHANGE = 1e-4
"""Of the largest answer. A GPU's sums differ by less from call to call."""


def check_repeats(answer: Callable[[], Tensor], device: torch.device) -> None:
    """Call ``answer`` twice, or more often if it draws random numbers. None is used up."""
    with repeatable(0, allowed_threads() or 1), torch.no_grad():
        before = _random_state(device)
        first = answer().clone()
        draws = not torch.equal(before, _random_state(device))
        if any(_differ(first, answer()) for _ in range(REPEATS_IF_RANDOM if draws else 1)):
            raise SetupError(
                "The net gives different answers each time for the same rows, even in eval mode. "
                "If it calls functional.dropout, pass training=self.training. Add other noise "
                "only while self.training is set, and change rows at random in augment, not in "
                "inputs."
            )


def _random_state(device: torch.device) -> Tensor:
    if device.type == "cuda":
        return torch.cuda.get_rng_state(device)
    return torch.get_rng_state()


def _differ(first: Tensor, again: Tensor) -> bool:
    share = SMALLEST_CHANGE
    if first.is_floating_point():
        share = max(share, 4 * torch.finfo(first.dtype).eps)
    size = first.nan_to_num(0, 0, 0).abs().max()
    return bool(((first - again).abs() > share * size).any())
