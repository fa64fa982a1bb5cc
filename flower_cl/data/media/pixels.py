"""Images of any size and mode as arrays of one shape."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from flower_cl.base.arrays import Floats
from flower_cl.errors import SetupError


@dataclass(frozen=True)
class Pixels:
    """The shape that each image is stretched to. Its values then run from 0 to 1."""

    channels: int
    height: int
    width: int

    @classmethod
    def typical(cls, seen: Sequence[tuple[int, int, int]], longest_side: int) -> Self:
        """The commonest size among these shapes, shrunk to fit, and in colour if any has colour.

        >>> Pixels.typical([(1, 40, 80), (1, 40, 80), (3, 9, 9)], longest_side=32)
        Pixels(channels=3, height=16, width=32)
        """
        sizes = Counter((height, width) for _, height, width in seen)
        ((height, width), _), *_ = sizes.most_common()
        scale = min(longest_side / max(height, width), 1)
        channels = max(channels for channels, _, _ in seen)
        return cls(channels, max(round(height * scale), 1), max(round(width * scale), 1))

    @property
    def shape(self) -> tuple[int, int, int]:
        """Channels first, as torch has them."""
        return (self.channels, self.height, self.width)

    def __call__(self, images: Sequence[Any]) -> Floats:
        """An array with a row for each image."""
        from PIL.Image import Resampling

        mode = "L" if self.channels == 1 else "RGB"
        pixels = np.empty((len(images), self.height, self.width, self.channels), np.float32)
        for place, image in enumerate(images):
            sized = in_rgb(image).resize((self.width, self.height), Resampling.BILINEAR)
            pixels[place] = np.atleast_3d(np.asarray(sized.convert(mode)))
        return pixels.transpose(0, 3, 1, 2) / np.float32(255)


def shape_of(image: Any) -> tuple[int, int, int]:
    """Its channels, height and width. It has one channel if it is gray, whatever its mode."""
    red, green, blue = (band.tobytes() for band in in_rgb(image).split())
    return (1 if red == green == blue else 3, image.height, image.width)


def in_rgb(image: Any) -> Any:
    """As a viewer shows it. Pillow alone would clip 16 bits to 8, and uncover what is clear."""
    from PIL import Image

    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
            raise SetupError("its pixels have 32 bits, and no known range. Save it with 8 or 16")
        image = Image.fromarray((values / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode == "RGB":
        return image
    return image.convert("RGB")
