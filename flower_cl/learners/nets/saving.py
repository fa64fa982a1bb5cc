"""A net's weights as files, with those that never change in one of their own."""

import io
from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from flower_cl.storage.files import Files
from flower_cl.storage.frozen import FROZEN

WEIGHTS = "weights.pt"


def dump_weights(module: nn.Module, frozen_layers: Collection[str]) -> Files:
    """The whole state dict."""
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
    """Equal tensors give equal bytes."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def load(content: bytes) -> Any:
    """Tensors and plain data only, on the CPU."""
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
