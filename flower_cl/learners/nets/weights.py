"""A net's weights: copying, redrawing and saving them, and which are frozen or trained."""

import copy
import io
import math
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from flower_cl.storage.files import Files
from flower_cl.storage.frozen import FROZEN


class _CopyingAnyTensor(TorchFunctionMode):
    """Copies the tensors that torch refuses to: lazy buffers, and ``weight_norm``'s results."""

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
    """``copy.deepcopy`` for anything that may hold a net, including those that it refuses."""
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
    """Redraw a layer that computes its weight at each use, through a plain copy of it."""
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


# Saving

WEIGHTS = "weights.pt"


def dump_weights(module: nn.Module, frozen_layers: Collection[str]) -> Files:
    """Save the state dict, with the weights that never change in a file of their own."""
    weights = module.state_dict()
    named = module.named_parameters(remove_duplicate=False)
    fixed = {name for name, weight in named if not weight.requires_grad}
    frozen = {}
    for name in list(weights):
        if name in fixed or name.rpartition(".")[0] in frozen_layers:
            frozen[name] = weights.pop(name)
    if not frozen:
        return {WEIGHTS: save(weights)}
    return {WEIGHTS: save(weights), FROZEN: save(frozen)}


def restore_weights(module: nn.Module, files: Files) -> None:
    """Put a dump's weights into the module."""
    weights = load(files[WEIGHTS])
    if FROZEN in files:
        weights.update(load(files[FROZEN]))
    module.load_state_dict(weights)


def save(state: Any) -> bytes:
    """A state as bytes. Equal tensors give equal bytes."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def load(content: bytes) -> Any:
    """A saved state, on the CPU. Only tensors and plain data are read, so no code runs."""
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


# Frozen layers, and the running statistics of normalising layers

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def frozen_layers(module: nn.Module, learning: Collection[int]) -> tuple[str, ...]:
    """The names of the layers whose weights or statistics must not change.

    ``learning`` has the ids of the weights that are trained. A layer with statistics and no weights
    is frozen if all the weights are in the smallest part around it that has some.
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
    """Switch to training or evaluation, but keep frozen normalising layers in evaluation.

    Torch would go on updating their statistics, and so change their features.
    """
    module.train(training)
    for name, layer in module.named_modules():
        if name in frozen and _keeps_statistics(layer):
            layer.eval()


@contextmanager
def taking_one_row(module: nn.Module) -> Iterator[None]:
    """Have a BatchNorm use its running statistics for a single value, which has no spread."""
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


# Telling trained weights from newly drawn ones

WeightState: TypeAlias = Literal["fresh", "unclear", "trained"]
LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
ROUNDING = 1.01


def weight_state(module: nn.Module) -> WeightState:
    """Guess from their sizes whether a net's weights are newly drawn or trained.

    Torch draws a layer's weights and biases within 1 / sqrt(its inputs), and training takes them
    beyond that. Other initialisers may draw wider weights, but they leave the biases alone or make
    them equal. The last layer decides what is fresh, since a new head may sit on a trained body.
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
