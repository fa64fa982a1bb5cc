"""Whether a torch module's weights are still as they were drawn."""

import math
from typing import Any, Literal, TypeAlias

from torch import nn

Wear: TypeAlias = Literal["fresh", "unclear", "trained"]
LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
ROUNDING = 1.01


def wear(module: nn.Module) -> Wear:
    """Torch draws a layer's weights and biases within 1 / sqrt(its inputs). Training leaves that.

    Other ways to begin may draw wider weights, but they leave the biases alone or make them equal.
    The last layer decides what is fresh, since a new head may sit on a trained body.
    """
    if any(nn.parameter.is_lazy(weight) for weight in module.parameters()):
        return "fresh"
    layers = [layer for layer in module.modules() if isinstance(layer, LAYERS)]
    if not layers:
        return "unclear"
    last = layers[-1]
    if _has_even_biases(last) or not (_strays(last, last.weight) or _strays(last, last.bias)):
        return "fresh"
    if any(_strays(layer, layer.bias) and not _has_even_biases(layer) for layer in layers):
        return "trained"
    if any(getattr(layer, "num_batches_tracked", None) for layer in module.modules()):
        return "trained"
    return "unclear"


def _strays(layer: Any, values: Any) -> bool:
    if values is None:
        return False
    bound = 1 / math.sqrt(layer.weight[0].numel())
    return bool(values.detach().abs().max() > bound * ROUNDING)


def _has_even_biases(layer: Any) -> bool:
    if layer.bias is None:
        return False
    if layer.bias.numel() == 1:
        return bool(layer.bias == 0)
    return bool((layer.bias == layer.bias[0]).all())
