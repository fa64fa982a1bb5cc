"""What a trial on a few rows shows of a net. It is saved, so a stored model reads as it did."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from flower_cl.learners.nets.autograd import weights_behind
from flower_cl.learners.nets.endings import Ending
from flower_cl.learners.nets.feeding import Lookup
from flower_cl.learners.nets.modes import frozen_layers, noting_calls


@dataclass(frozen=True)
class Traits:
    """How it takes whole numbers, what its answers mean, and the names of its frozen layers."""

    lookup: Lookup = "never"
    ending: Ending = "free"
    frozen: tuple[str, ...] = ()

    @classmethod
    def on_sight(cls, module: nn.Module) -> Self:
        """As far as its layers show, before it has run."""
        looks_up = any(isinstance(x, nn.Embedding | nn.EmbeddingBag) for x in module.modules())
        learning = {id(weight) for weight in module.parameters() if weight.requires_grad}
        return cls("integers" if looks_up else "never", frozen=frozen_layers(module, learning))

    @classmethod
    def restore(cls, saved: dict[str, Any] | None, module: nn.Module) -> Self:
        """A net that was saved without any gave logits, and none of its statistics were frozen."""
        if saved is None:
            return cls(cls.on_sight(module).lookup)
        return cls(saved["lookup"], saved["ending"], tuple(saved["frozen"]))


def traced(module: nn.Module, answer: Callable[[], Tensor]) -> tuple[Tensor, set[int]]:
    """Answers with their graph, and the ids of weights that ran but would get no gradient.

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
    """A net that is wholly frozen records none."""
    weights = [weight for weight in module.parameters() if weight.is_floating_point()]
    with ExitStack() as undo:
        if not any(weight.requires_grad for weight in weights):
            for weight in weights:
                undo.callback(weight.requires_grad_, False)
                weight.requires_grad_()
        yield
