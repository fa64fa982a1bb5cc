"""Image files, each opened when its row is needed."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl.core.arrays import Ints
from flower_cl.data.media.items import is_gap
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.media.pixels import in_rgb
from flower_cl.data.media.sources import Source
from flower_cl.errors import SetupError, listing, require

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
"""Pillow knows more, and would start another program to read some of them."""
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"),
)


def image_files(paths: Any, folder: str | PathLike[str] = ".") -> Any:
    """Images as rows, read a batch at a time. Give the result wherever rows go.

    Parameters
    ----------
    paths : a list of files, or a table's column of them, whose index then gives the rows' ids.
    folder : where relative paths start.
    """
    if isinstance(paths, pd.DataFrame) and paths.shape[1] == 1:
        paths = paths.iloc[:, 0]
    if isinstance(paths, str | PathLike | pd.DataFrame):
        raise SetupError("image_files takes a list of files, or one column of a table.")
    ids = paths.index if isinstance(paths, pd.Series) else None
    return listed_images(paths, Path(folder), ids, "image_files")


def listed_images(
    paths: Iterable[Any], folder: Path, ids: "pd.Index[Any] | None", source: object
) -> Lazy:
    """The files that a list names, all of which must be there."""
    folder = folder.expanduser().absolute()
    names = [_found(folder, "" if is_gap(path) else str(path)) for path in paths]
    absent = [name or "(blank)" for name in names if not (folder / name).is_file()]
    if absent:
        raise SetupError(
            f"{source}: {len(absent):,} of {len(names):,} images are not there: "
            f"{listing(absent, most=3)}. Relative paths start from {folder}. With "
            "image_column they start from the table's own folder, and with image_files from any."
        )
    return Lazy(ImageFiles(folder, names, ids))


def is_image_name(name: object) -> bool:
    """Whether it ends as an image file does, in any case."""
    return isinstance(name, str | PathLike) and str(name).lower().endswith(SUFFIXES)


class ImageFiles(Source):
    """Each is read upright and in RGB, at its own size."""

    def __init__(self, folder: Path, names: list[str], ids: "pd.Index[Any] | None") -> None:
        require("images", "Reading images", "PIL")
        super().__init__("images", len(names), ids)
        self._folder = folder
        self._names = names

    def read(self, positions: list[int]) -> list[Any]:
        """Pillow's images."""
        images = []
        for position in positions:
            with self._opening(position) as content:
                images.append(_decoded(content))
        return images

    def hashed(self, positions: list[int]) -> bytes:
        """The files' bytes, since decoders round differently. A broken file shows here."""
        digests = []
        for position in positions:
            with self._opening(position) as content:
                _decoded(content, roughly=True)
            digests.append(hashlib.sha256(content).digest())
        return b"".join(digests)

    def explain(self, error: Exception, positions: Ints) -> Exception:
        """Name all the broken files at once, since each try takes a pass over the folder."""
        broken = [self._names[x] for x in positions.tolist() if self._is_broken(x)]
        if len(broken) < 2:
            return error
        return SetupError(f"{error} In all, {len(broken):,} can't: {listing(broken, most=20)}.")

    def _is_broken(self, position: int) -> bool:
        try:
            self.hashed([position])
        except SetupError:
            return True
        return False

    @contextmanager
    def _opening(self, position: int) -> Iterator[bytes]:
        from PIL import UnidentifiedImageError

        path = self._folder / self._names[position]
        try:
            yield path.read_bytes()
        except MemoryError:
            raise
        except Exception as error:  # Pillow has no one exception for a bad file
            why = str(error).rstrip(".")
            if isinstance(error, UnidentifiedImageError):
                why = f"it is none of {', '.join(FORMATS)}"
            raise SetupError(
                f"{path} can't be read as an image: {why}. Mend it or remove it."
            ) from error


def _decoded(content: bytes, *, roughly: bool = False) -> Any:
    from PIL import Image, ImageOps

    image = Image.open(io.BytesIO(content), formats=FORMATS)
    if roughly:
        image.draft(None, (1, 1))  # a JPEG is then checked several times faster
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return in_rgb(image)


def _found(folder: Path, name: str) -> str:
    """A table that was made on Windows has backslashes."""
    name = os.path.expanduser(name)  # noqa: PTH111
    if "\\" in name and not (folder / name).exists():
        return name.replace("\\", "/")
    return name
