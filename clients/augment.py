"""Random changes to rows of 784 pixels that leave a garment what it is."""

import torch
from torch import Tensor, nn

from clients.nets import SIDE


def garments(
    rows: Tensor, shift: int = 2, flip: float = 0.0, hole: int = 0, light: float = 0.0
) -> Tensor:
    """Move each image by up to ``shift`` pixels, mirror a share ``flip`` of them, blank a square
    of side ``hole``, and raise the pixels to a power within a factor ``e ** light`` of one."""
    rows = _shifted_and_mirrored(rows, shift, flip)
    if hole:
        rows = rows * ~_squares(len(rows), hole, rows.device)
    if light:
        spread = 2 * torch.rand(len(rows), 1, device=rows.device) - 1
        rows = rows ** torch.exp(light * spread)
    return rows


def _shifted_and_mirrored(rows: Tensor, shift: int, flip: float) -> Tensor:
    """Both at once, by reading each padded image through a window of its own."""
    count = len(rows)
    padded = nn.functional.pad(rows.view(count, SIDE, SIDE), [shift] * 4)
    offsets = torch.randint(2 * shift + 1, (2, count, 1), device=rows.device)
    down, across = torch.arange(SIDE, device=rows.device) + offsets
    mirrored = torch.rand(count, 1, device=rows.device) < flip
    across = torch.where(mirrored, across.flip(1), across)
    places = down[:, :, None] * (SIDE + 2 * shift) + across[:, None, :]
    return padded.flatten(1).gather(1, places.flatten(1))


def _squares(count: int, side: int, device: torch.device) -> Tensor:
    """For each of ``count`` images, which pixels lie in a square at a random place."""
    centres = torch.rand(2, count, 1, device=device) * SIDE
    high, wide = (torch.arange(SIDE, device=device) - centres).abs() < side / 2
    inside: Tensor = high[:, :, None] & wide[:, None, :]
    return inside.flatten(1)
