"""Which of a net's layers learn, and the normalising layers that must not while the others do."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def frozen_layers(module: nn.Module, learning: Collection[int]) -> tuple[str, ...]:
    """The layers with weights or statistics, none of which change. ``learning`` has weights' ids.

    A layer with no weights is frozen if all are in the smallest part around it that has some.
    """
    frozen = []
    for name, layer in module.named_modules():
        weights = list(layer.parameters(recurse=False))
        if not weights and _keeps_statistics(layer):
            weights = _weights_around(module, name)
        if weights and not any(id(weight) in learning for weight in weights):
            frozen.append(name)
    return tuple(frozen)


def set_mode(module: nn.Module, frozen: Collection[str], *, training: bool) -> None:
    """Torch would go on updating a frozen layer's statistics, and so change its features."""
    module.train(training)
    for name, layer in module.named_modules():
        if name in frozen and _keeps_statistics(layer):
            layer.eval()


@contextmanager
def noting_calls(module: nn.Module) -> Iterator[set[nn.Module]]:
    """Gives the layers that run within the block."""
    called: set[nn.Module] = set()

    def note(layer: nn.Module, _: Any) -> None:
        called.add(layer)

    with ExitStack() as undo:
        for layer in module.modules():
            undo.enter_context(layer.register_forward_pre_hook(note))
        yield called


@contextmanager
def taking_one_row(module: nn.Module) -> Iterator[None]:
    """A single value has no spread, so a BatchNorm that gets one uses its running statistics."""
    with ExitStack() as undo:

        def rest(layer: nn.Module, arguments: Any) -> None:
            if layer.training and arguments[0].numel() == arguments[0].shape[1]:
                undo.callback(layer.train)
                layer.eval()

        for layer in module.modules():
            if isinstance(layer, BATCH_NORMS):
                undo.enter_context(layer.register_forward_pre_hook(rest))
        yield


def _keeps_statistics(layer: nn.Module) -> bool:
    return getattr(layer, "running_mean", None) is not None


def _weights_around(module: nn.Module, name: str) -> list[nn.Parameter]:
    layers = dict(module.named_modules())
    weights: list[nn.Parameter] = []
    while name and not weights:
        name = name.rpartition(".")[0]
        weights = list(layers[name].parameters())
    return weights
