"""The four nets of "Collective Learning", section 5.1, for rows of 784 pixels."""

from itertools import pairwise

import torch
from torch import Tensor, nn

SIDE = 28
CLASSES = 10


class Images(nn.Module):
    """Rows of pixels as images, in the layout that a CPU convolves fastest."""

    def forward(self, rows: Tensor) -> Tensor:
        """From (rows, 784) to (rows, 1, 26, 26)."""
        # The CNN's second pooling drops all that the last two rows and columns feed into.
        seen = rows.reshape(-1, SIDE, SIDE, 1)[:, :-2, :-2]
        return seen.contiguous().permute(0, 3, 1, 2)


def cnn() -> nn.Module:
    """Three convolutions, and a hidden layer of 64."""
    # Pooling before ReLU gives the same values as after it, on a quarter of the numbers.
    net = nn.Sequential(
        Images(),
        *(nn.Conv2d(1, 32, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(64, 32, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(32 * 3 * 3, 64), nn.ReLU(), nn.Linear(64, CLASSES)),
    )
    return _glorot(net).to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def hl2() -> nn.Module:
    """Two hidden layers, of 500 and 300."""
    return dense([500, 300])


def hl1() -> nn.Module:
    """One hidden layer of 300."""
    return dense([300])


def shl() -> nn.Module:
    """The shallow net, with no hidden layer."""
    return dense([])


def dense(hidden: list[int], n_features: int = SIDE * SIDE, n_classes: int = CLASSES) -> nn.Module:
    """Fully connected layers of the ``hidden`` widths, with ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([n_features, *hidden, n_classes]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return _glorot(nn.Sequential(*layers[:-1]))


def _glorot(net: nn.Module) -> nn.Module:
    for layer in net.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return net
