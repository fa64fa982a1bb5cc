"""Trying a net on a few rows before it is trained, to learn how it is written."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from flower_cl.core.seeds import allowed_threads, repeatable
from flower_cl.errors import SetupError
from flower_cl.learners.nets.inputs import Lookup
from flower_cl.learners.nets.outputs import Ending, name_of
from flower_cl.learners.nets.weights import frozen_layers


@dataclass(frozen=True)
class Traits:
    """What the trial showed. It is saved with the weights, so a stored model predicts as it did.

    Attributes
    ----------
    lookup : which rows reach the net as integers.
    ending : what its outputs mean.
    frozen : the names of the layers that training doesn't change.
    """

    lookup: Lookup = "never"
    ending: Ending = "free"
    frozen: tuple[str, ...] = ()

    @classmethod
    def from_layers(cls, module: nn.Module) -> Self:
        """The traits as far as the net's layers show them, before it has run."""
        looks_up = any(isinstance(x, nn.Embedding | nn.EmbeddingBag) for x in module.modules())
        learning = {id(weight) for weight in module.parameters() if weight.requires_grad}
        return cls("integers" if looks_up else "never", frozen=frozen_layers(module, learning))


def traced(module: nn.Module, answer: Callable[[], Tensor]) -> tuple[Tensor, set[int]]:
    """The net's outputs with their graph, and the ids of weights that ran but get no gradient.

    No random number is used up.
    """
    gpus = {weight.device.index for weight in module.parameters() if weight.is_cuda}
    with torch.random.fork_rng(gpus), ExitStack() as undo:
        undo.enter_context(torch.enable_grad())
        undo.enter_context(_with_a_graph(module))
        called: set[nn.Module] = set()
        if not any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
            called = undo.enter_context(noting_calls(module))
        answers = answer()
        reached = weights_behind(answers)
        if reached is None or not answers.requires_grad:
            return answers, set()
        ran = {id(weight) for layer in called for weight in layer.parameters(recurse=False)}
        return answers, ran - reached


@contextmanager
def _with_a_graph(module: nn.Module) -> Iterator[None]:
    """Have a wholly frozen net record its graph, which it otherwise would not."""
    weights = [weight for weight in module.parameters() if weight.is_floating_point()]
    with ExitStack() as undo:
        if not any(weight.requires_grad for weight in weights):
            for weight in weights:
                undo.callback(weight.requires_grad_, False)
                weight.requires_grad_()
        yield


def weights_behind(tensor: Tensor) -> set[int] | None:
    """The ids of the weights that a tensor's gradient reaches. None if the graph hides some."""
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


@contextmanager
def noting_calls(module: nn.Module) -> Iterator[set[nn.Module]]:
    """Collect the layers that run within the block."""
    called: set[nn.Module] = set()

    def note(layer: nn.Module, _: Any) -> None:
        called.add(layer)

    with ExitStack() as undo:
        for layer in module.modules():
            undo.enter_context(layer.register_forward_pre_hook(note))
        yield called


REPEATS_IF_RANDOM = 32
"""A low rate of dropout may spare a small net's units several times in a row."""
SMALLEST_CHANGE = 1e-4
"""A smaller share of the largest output is no change. A GPU's sums vary by less than this."""


def check_repeats(answer: Callable[[], Tensor], device: torch.device) -> None:
    """Refuse a net that gives different outputs each time for the same rows.

    Its predictions would depend on chance, and a peer that asked again could average away their
    rounding. ``answer`` is called twice, or more often if it draws random numbers, of which none is
    used up.
    """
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
