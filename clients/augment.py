"""Random changes to rows of 784 pixels that leave a garment what it is."""

import torch
from torch import Tensor, nn

from clients.nets import SIDE


def garments(
    rows: Tensor, shift: int = 2, flip: float = 0.0, hole: int = 0, light: float = 0.0
) -> Tensor:
    """Move each image by up to ``shift`` pixels, mirror a share ``flip`` of them, blank a square
    of side ``hole``, and raise the pixels to a power within a factor ``e ** light`` of one."""
    count, device = len(rows), rows.device
    line = torch.arange(SIDE, device=device)
    images = nn.functional.pad(rows.view(count, SIDE, SIDE), [shift] * 4)
    down, across = line + torch.randint(2 * shift + 1, (2, count, 1), device=device)
    across = torch.where(torch.rand(count, 1, device=device) < flip, across.flip(1), across)
    places = down[:, :, None] * (SIDE + 2 * shift) + across[:, None, :]
    rows = images.flatten(1).gather(1, places.flatten(1))
    if hole:
        high, wide = (line - torch.rand(2, count, 1, device=device) * SIDE).abs() < hole / 2
        rows = rows * ~(high[:, :, None] & wide[:, None, :]).flatten(1)
    if light:
        rows = rows ** torch.exp(light * (2 * torch.rand(count, 1, device=device) - 1))
    return rows
