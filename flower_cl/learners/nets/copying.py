"""Copies of nets that torch can't copy, and copies that have forgotten their training."""

import copy
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode


class _CopyingAnyTensor(TorchFunctionMode):
    """Torch refuses a lazy layer's buffer, and a computed tensor, as ``weight_norm`` keeps."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__:
            tensor = args[0]
            if isinstance(tensor, nn.UninitializedBuffer):
                kind: Any = nn.UninitializedBuffer  # its arguments are typed as a Buffer's
                return kind(device=tensor.device, dtype=tensor.dtype)
            if not tensor.is_leaf:
                return tensor.detach().clone()
        return func(*args, **kwargs or {})


def deep_copy(value: Any) -> Any:
    """``copy.deepcopy``, for anything that may hold a net."""
    parts: dict[int, Any] = {}
    with _CopyingAnyTensor():
        copied = copy.deepcopy(value, parts)
    for part in parts.values():
        if isinstance(part, torch.jit.ScriptModule):
            for weight in part.parameters():
                if not weight.is_leaf:  # its gradient would go to the original
                    weight.detach_().requires_grad_()
    return copied


def redraw(module: nn.Module, frozen: Collection[str]) -> None:
    """Draw anew the weights that training changes."""
    for name, layer in module.named_modules():
        if name in frozen or not hasattr(layer, "reset_parameters"):
            continue
        is_computed = parametrize.is_parametrized(layer)
        if not any(weight.requires_grad for weight in layer.parameters(recurse=is_computed)):
            continue
        with torch.no_grad():
            if is_computed:
                _redraw_parametrized(layer)
            else:
                _redraw_plain(layer)


def plainly_weighted(module: nn.Module) -> nn.Module:
    """A copy without the older ``weight_norm``, which sets an attribute at each call."""
    plain: nn.Module = deep_copy(module)
    for layer in plain.modules():
        for name in _normed(layer):
            nn.utils.remove_weight_norm(layer, name)
    return plain


def _redraw_plain(layer: Any) -> None:
    layer.reset_parameters()
    for name in _normed(layer):
        drawn = getattr(layer, name)
        lengths = getattr(layer, f"{name}_g")
        lengths.copy_(drawn.square().sum_to_size(lengths.shape).sqrt())
        getattr(layer, f"{name}_v").copy_(drawn)


def _redraw_parametrized(layer: Any) -> None:
    """Such a layer computes its weight at each use, so a twin without that does the drawing."""
    twin: Any = object.__new__(parametrize.type_before_parametrizations(layer))
    drawn = {name: getattr(layer, name).clone() for name in layer.parametrizations}
    vars(twin).update(vars(layer) | drawn)
    twin.reset_parameters()
    for name, values in drawn.items():
        setattr(layer, name, values)


def _normed(layer: nn.Module) -> list[str]:
    """The weights that the older ``weight_norm`` has split into a length and a direction."""
    names = {name for name, _ in layer.named_parameters(recurse=False)}
    stems = (name.removesuffix("_g") for name in sorted(names) if name.endswith("_g"))
    return [stem for stem in stems if f"{stem}_v" in names and stem in vars(layer)]
