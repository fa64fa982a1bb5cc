"""Converts images of any size and mode to arrays of one shape."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from flower_cl.core.arrays import Floats
from flower_cl.errors import SetupError

ORIGINAL = "original"
"""The attribute in which an image that was cut to 8 bits keeps its 16. No copy inherits it."""
NARROW = 0.5
"""Images with 8 bits are left as they are if together they use this much of their range."""
BRIGHT_PIXEL = 0.999
BRIGHT_IMAGE = 0.9
"""The quantiles that give ``white``, which a few hot pixels must not decide."""


class Shape(NamedTuple):
    """One image's size, and the values that it holds, as shares of what its bits allow."""

    channels: int
    height: int
    width: int
    is_deep: bool = False
    darkest: float = 0
    bright: float = 1
    brightest: float = 1


@dataclass(frozen=True)
class Pixels:
    """The shape that each image is stretched to, and the scale of its values.

    Attributes
    ----------
    black, white : the values that become 0 and 1, as shares of what an image's bits allow. Darker
        ones become 0 too. With no ``white``, each image counts as a viewer shows it, in 8 bits.
    """

    channels: int
    height: int
    width: int
    black: float = 0
    white: float | None = None

    @classmethod
    def typical(cls, seen: Sequence[Shape], longest_side: int) -> Self:
        """Choose the commonest of these sizes, shrunk to fit, in colour if any image has colour.

        >>> Pixels.typical([Shape(1, 40, 80), Shape(1, 40, 80), Shape(3, 9, 9)], 32).shape
        (3, 16, 32)
        """
        sizes = Counter((one.height, one.width) for one in seen)
        ((height, width), _), *_ = sizes.most_common()
        scale = min(longest_side / max(height, width), 1)
        channels = max(one.channels for one in seen)
        height, width = max(round(height * scale), 1), max(round(width * scale), 1)
        return cls(channels, height, width, *_range_of(seen))

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one image, with channels first as torch has them."""
        return (self.channels, self.height, self.width)

    def __call__(self, images: Sequence[Any]) -> Floats:
        """Convert images to an array with a row for each."""
        pixels = np.empty((len(images), self.height, self.width, self.channels), np.float32)
        for place, image in enumerate(images):
            pixels[place] = np.atleast_3d(self._resized(image))
        if self.white is not None:
            pixels = np.maximum(
                np.nan_to_num(pixels, nan=self.black, posinf=self.white), self.black
            )
            pixels = (pixels - np.float32(self.black)) / np.float32(self.white - self.black)
        return pixels.transpose(0, 3, 1, 2)

    def _resized(self, image: Any) -> Floats:
        from PIL import Image

        size = (self.width, self.height)
        deep = None if self.white is None else _deep_values(image)
        if deep is not None:
            return np.asarray(Image.fromarray(deep).resize(size, Image.Resampling.BILINEAR))
        sized = in_rgb(image).resize(size, Image.Resampling.BILINEAR)
        levels: Floats = np.asarray(sized.convert("L" if self.channels == 1 else "RGB"), np.float32)
        return levels / np.float32(255)


def shape_of(image: Any) -> Shape:
    """Measure an image's size and values. A gray image has one channel, whatever its mode."""
    deep = _deep_values(image)
    if deep is not None:
        values = deep[np.isfinite(deep)] if np.isfinite(deep).any() else np.zeros(1)
        levels = np.quantile(values, [0, BRIGHT_PIXEL, 1], method="lower").tolist()
        return Shape(1, image.height, image.width, True, *levels)
    rgb = in_rgb(image)
    red, green, blue = (band.tobytes() for band in rgb.split())
    darkest, brightest = np.min(rgb.getextrema()) / 255, np.max(rgb.getextrema()) / 255
    channels = 1 if red == green == blue else 3
    return Shape(channels, image.height, image.width, False, darkest, brightest, brightest)


def _range_of(seen: Sequence[Shape]) -> tuple[float, float | None]:
    """Find the values that should become 0 and 1.

    A camera may use 10 of its file's 16 bits, and a mask 1 of 8. Floats have any range.
    """
    black = float(min(one.darkest for one in seen))
    brightest = float(max(one.brightest for one in seen))
    if black == brightest:
        raise SetupError(
            "The images that were sampled are all blank. If they have colour in 16 bits, only the "
            "upper 8 are read: save them in gray, or scaled to their full range."
        )
    if not any(one.is_deep for one in seen):
        return (black, brightest) if brightest - black < NARROW else (0, None)
    white = float(np.quantile([one.bright for one in seen], BRIGHT_IMAGE))
    return black, white if white > black else brightest


def _deep_values(image: Any) -> Floats | None:
    """Get the values of an image with over 8 bits. Integers become shares of 16 bits' range."""
    image = getattr(image, ORIGINAL, image)
    if image.mode == "F":
        return np.asarray(image)
    if image.mode.startswith("I"):
        return np.asarray(image, np.float32) / np.float32(2**16 - 1)
    return None


def in_rgb(image: Any) -> Any:
    """Convert an image to RGB as a viewer shows it.

    Pillow alone would clip 16 bits to 8, and show the colours of transparent pixels.
    """
    from PIL import Image

    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
            raise SetupError("its pixels have 32 bits, and no known range. Save it with 8 or 16")
        shown = Image.fromarray((values / 257).round().astype(np.uint8)).convert("RGB")
        setattr(shown, ORIGINAL, image)
        return shown
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode == "RGB":
        return image
    return image.convert("RGB")
