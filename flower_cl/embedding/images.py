"""Recognises rows that are images, and encodes them by their likeness to the pool's patches.

The filters are k-means centres of whitened patches, after Coates, Lee and Ng (2011).
"""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from flower_cl.core.arrays import Floats
from flower_cl.data.media.reading import Media, kind_to_prepare
from flower_cl.data.rows import Rows
from flower_cl.embedding.axes import Axes, array_numbers

# These were chosen on Fashion-MNIST's training images.
PATCH = 5
FILTERS = 48
CELLS = 5
CELL_OVERLAP = 1.4
WHITENING_FLOOR = 0.01

SMALLEST_SIDE = 12
"""In a smaller image a patch is most of the picture, and the plain pixels do better."""
LARGEST_SIDE = 32
"""A larger image is shrunk, by averaging squares of pixels."""
MOST_CHANNELS = 4
LEAST_CORRELATION = 0.25
SAMPLE_IMAGES = 200
SAMPLE_VALUES = 2_000_000
SAMPLE_PATCHES = 8000
WHITE = 255
FILTER_STEPS = 750
"""The most that a filter's absolute values add up to. Sums then stay exact in 32 bits."""
BATCH_IMAGES = 4
"""So few that their responses stay in the processor's cache."""

Reader: TypeAlias = Callable[[Rows, Collection[int] | None], Floats]


class Layout(NamedTuple):
    """How a row's numbers make an image."""

    channels: int
    height: int
    width: int
    channels_last: bool = False

    def images(self, numbers: Floats) -> Floats:
        """Reshape flat rows to (rows, channels, height, width)."""
        if self.channels_last:
            return numbers.reshape(-1, self.height, self.width, self.channels).transpose(0, 3, 1, 2)
        return numbers.reshape(-1, self.channels, self.height, self.width)


def layout_of(shape: tuple[int, ...], sample: Floats) -> Layout | None:
    """Find how rows of this shape make images, or None if they don't.

    Rows with a height and a width are images, unless neighbouring values go together in only one
    direction, as in a window of sensors. Flat rows of a square size are images if they go together
    in both, which a table's columns don't.
    """
    layouts = [Layout(*x) for x in _possible_layouts(shape) if min(x[1:3]) >= SMALLEST_SIDE]
    if len(shape) == 3 or not layouts:
        return next(iter(layouts), None)
    centred = sample - sample.mean(axis=0)
    images = {layout: layout.images(centred) for layout in layouts}
    both_ways = {x: (_correlation(images[x], 1, 0), _correlation(images[x], 0, 1)) for x in layouts}
    best = max(layouts, key=lambda layout: min(both_ways[layout]))
    down, across = both_ways[best]
    if len(shape) == 2:
        return None if min(down, across) < LEAST_CORRELATION <= max(down, across) else best
    is_one_signal = down < _correlation(images[best], 0, best.width // 2)
    return None if is_one_signal or min(down, across) < LEAST_CORRELATION else best


def _possible_layouts(shape: tuple[int, ...]) -> list[tuple[int, int, int, bool]]:
    if len(shape) == 3:
        both = [(*shape, False), (shape[2], shape[0], shape[1], True)]
        return [layout for layout in both if layout[0] <= MOST_CHANNELS]
    if len(shape) == 2:
        return [(1, *shape, False)]
    size = shape[0] if len(shape) == 1 else 0
    gray, colour = math.isqrt(size), math.isqrt(size // 3)
    squares = [(1, gray, gray, False), (3, colour, colour, False), (3, colour, colour, True)]
    return [layout for layout in squares if math.prod(layout[:3]) == size]


def _correlation(centred: Floats, down: int, across: int) -> float:
    """The correlation between pixels that are so far apart."""
    _, _, height, width = centred.shape
    products = centred[..., down:, across:] * centred[..., : height - down, : width - across]
    return float(products.mean() / (np.square(centred).mean() or 1.0))


class PatchAxes(Axes):
    """Encodes images, with an axis for each filter's response in each of a grid of cells."""

    dimensions = 128
    whitening = 0.5

    def __init__(self, read: Reader, layout: Layout, sample: Floats) -> None:
        self._read = read
        self._layout = layout
        self._black, white = np.quantile(sample, [0.001, 0.999])
        self._step = (white - self._black) / WHITE or 1.0
        pixels = self._pixels(sample)
        self._filters = _filters(_patches(pixels))
        self._down, self._across = map(_cells, pixels.shape[2:])
        self._unit = float(self._responses(pixels).std()) or 1.0

    @classmethod
    def of(cls, pool: Rows) -> Self | None:
        """Fit the axes to a pool, if it holds images: as files, or as an array."""
        some = pool.take(slice(None, None, math.ceil(len(pool) / _images_at_once(pool))))
        if kind_to_prepare(pool) == "images":
            media = Media.prepared(pool, side=LARGEST_SIDE)
            assert media is not None

            def from_files(rows: Rows, columns: Collection[int] | None) -> Floats:
                return media.encode(media.match(rows, "The input")).plain.reshape(len(rows), -1)

            channels, height, width = media.shape
            return cls(from_files, Layout(channels, height, width), from_files(some, None))
        shape = pool.shape
        if pool.schema is not None or not _possible_layouts(shape):
            return None

        def from_array(rows: Rows, columns: Collection[int] | None) -> Floats:
            return array_numbers(rows, shape, columns)

        sample = np.nan_to_num(from_array(some, None))
        layout = layout_of(shape, sample)
        return layout and cls(from_array, layout, sample)

    def deviations(self, rows: Rows, columns: Collection[int] | None) -> Floats:
        parts = rows.batches(_images_at_once(rows))
        responses = [self._responses(self._pixels(self._read(part, columns))) for part in parts]
        return np.concatenate(responses) / self._unit

    def _pixels(self, numbers: Floats) -> Floats:
        """Images of whole numbers from 0 to ``WHITE``, no larger than ``LARGEST_SIDE``."""
        with np.errstate(all="ignore"):
            levels = np.rint(np.fmax((numbers - self._black) / self._step, 0).clip(max=WHITE))
        images = self._layout.images(levels.astype(np.float32))
        for axis in (2, 3):
            step = math.ceil(images.shape[axis] / LARGEST_SIDE)
            if step > 1:
                starts = np.arange(0, images.shape[axis], step)
                images = np.add.reduceat(images, starts, axis) // step
        return images

    def _responses(self, pixels: Floats) -> Floats:
        """For each image, the root of each filter's summed positive response in each cell."""
        _, _, height, width = pixels.shape
        padded = _padded(pixels)
        sums = np.empty((len(pixels), len(self._filters), CELLS, CELLS), np.float32)
        for start in range(0, len(pixels), BATCH_IMAGES):
            batch = slice(start, start + BATCH_IMAGES)
            active = self._filters @ _windows(padded[batch])
            np.maximum(active, np.zeros(active.shape[1], np.float32), out=active)
            across = (active.reshape(-1, width) @ self._across.T).reshape(-1, height, CELLS)
            by_filter = (self._down @ across).reshape(len(self._filters), -1, CELLS, CELLS)
            sums[batch] = by_filter.swapaxes(0, 1)
        return np.asarray(np.sqrt(sums.reshape(len(pixels), -1)))


def _images_at_once(rows: Rows) -> int:
    return min(SAMPLE_IMAGES, max(SAMPLE_VALUES // math.prod(rows.shape), 8))


def _padded(pixels: Floats) -> Floats:
    margin = (PATCH // 2,) * 2
    return np.pad(pixels, ((0, 0), (0, 0), margin, margin), mode="edge")


def _windows(padded: Floats) -> Floats:
    """The patch around each pixel of padded images, as a column."""
    windows = np.lib.stride_tricks.sliding_window_view(padded, (PATCH, PATCH), (2, 3))
    return np.asarray(windows.transpose(1, 4, 5, 0, 2, 3).reshape(padded.shape[1] * PATCH**2, -1))


def _patches(pixels: Floats) -> Floats:
    """A sample of the patches that aren't flat, as rows, each without its mean."""
    windows = _windows(_padded(pixels)).T
    order = np.random.RandomState(0).permutation(len(windows))[: 4 * SAMPLE_PATCHES]
    patches = windows[order].astype(np.float64)
    patches -= patches.mean(axis=1, keepdims=True)
    varied: Floats = patches[np.linalg.norm(patches, axis=1) > WHITE / 10]
    return varied[:SAMPLE_PATCHES]


def _filters(patches: Floats) -> Floats:
    """Cluster whitened patches, and return a filter of whole numbers for each centre."""
    from sklearn.cluster import KMeans  # which a site with tables never needs

    count = min(FILTERS, len(np.unique(patches, axis=0)))
    if not count:
        return np.zeros((1, patches.shape[1]), np.float32)
    variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
    scales = (variances + WHITENING_FLOOR * variances.max()) ** -0.5
    whiten = (directions * scales) @ directions.T
    whitened = _of_length_one(patches @ whiten)
    start = whitened[np.sort(np.unique(patches, axis=0, return_index=True)[1])[:count]]
    centres = KMeans(count, init=start, max_iter=10).fit(whitened).cluster_centers_
    filters = _of_length_one(centres) @ whiten
    steps = FILTER_STEPS / np.abs(filters).sum(axis=1).max()
    return np.asarray(np.rint(filters * steps), np.float32)


def _of_length_one(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))


def _cells(side: int) -> Floats:
    """For each of the overlapping cells along a side, 1 at the pixels that it covers."""
    centres = (np.arange(CELLS)[:, None] + 0.5) * side / CELLS
    reach = CELL_OVERLAP * side / CELLS / 2
    return np.asarray(np.abs(np.arange(side) + 0.5 - centres) <= reach, np.float32)
