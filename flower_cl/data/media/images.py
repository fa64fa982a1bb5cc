"""Reads image files from a list or a folder. Each is opened only when its row is needed."""

import hashlib
import io
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Ints
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.media.pixels import in_rgb
from flower_cl.data.media.sources import Source, is_missing
from flower_cl.data.tables.labelling import parse_labels
from flower_cl.errors import SetupError, listing, require

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
"""The formats that are read. Pillow knows more, and would start another program for some."""
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"),
)


def image_files(paths: Any, folder: str | PathLike[str] = ".") -> Any:
    """Make rows of image files, which are read a batch at a time. Use them wherever rows go.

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
    """Make rows of the files that a list names, all of which must exist."""
    folder = folder.expanduser().absolute()
    names = [_found(folder, "" if is_missing(path) else str(path)) for path in paths]
    absent = [name or "(blank)" for name in names if not (folder / name).is_file()]
    if absent:
        raise SetupError(
            f"{source}: {len(absent):,} of {len(names):,} images are not there: "
            f"{listing(absent, most=3)}. Relative paths start from {folder}. With "
            "image_column they start from the table's own folder, and with image_files from any."
        )
    return Lazy(ImageFiles(folder, names, ids))


def is_image_name(name: object) -> bool:
    """Whether a name ends as an image file's does, in any case."""
    return isinstance(name, str | PathLike) and str(name).lower().endswith(SUFFIXES)


class ImageFiles(Source):
    """A source of image files. Each is read upright and in RGB, at its own size."""

    def __init__(self, folder: Path, names: list[str], ids: "pd.Index[Any] | None") -> None:
        require("images", "Reading images", "PIL")
        super().__init__("images", len(names), ids)
        self._folder = folder
        self._names = names

    def read(self, positions: list[int]) -> list[Any]:
        """Read the files at these positions as Pillow images."""
        images = []
        for position in positions:
            with self._opening(position) as content:
                images.append(_decoded(content))
        return images

    def hashed(self, positions: list[int]) -> bytes:
        """Hash the files' bytes, since decoders round differently. A broken file is an error."""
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
                f"{path} can't be read as an image: {why}. Repair it or remove it."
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
    """Resolve a file's name, which has backslashes in a table that was made on Windows."""
    name = os.path.expanduser(name)  # noqa: PTH111
    if "\\" in name and not (folder / name).exists():
        return name.replace("\\", "/")
    return name


SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}
"""Files that file managers leave behind. Like hidden files, they are skipped silently."""
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "pool"}


def images_in(folder: Path) -> Lazy:
    """Find every image at any depth. Its path in the folder is its id, and gives the order."""
    return _rows(folder, _image_names(folder))


def images_by_class(folder: Path) -> tuple[Lazy, NDArray[Any]]:
    """Find the images in each subfolder, whose name is their label."""
    names = _image_names(folder)
    loose = [name for name in names if "/" not in name]
    if len(loose) == len(names):
        raise SetupError(
            f"{folder} has no folder for each class, so its images have no labels. Sort them into "
            "folders, or list them with their labels in a table."
        )
    if loose:
        _warn(folder, loose, "in no class's folder")
    names = [name for name in names if "/" in name]
    classes = pd.Series([_spelling(name.partition("/")[0]) for name in names], dtype=object)
    _check_classes(folder, classes.unique().tolist(), names)
    return _rows(folder, names), parse_labels(classes)


def _rows(folder: Path, names: list[str]) -> Lazy:
    ids = pd.Index([_spelling(name) for name in names], dtype=object)
    return Lazy(ImageFiles(folder.absolute(), names, ids))


def _spelling(name: str) -> str:
    """Normalise a file's name, since a Mac stores an accent apart from its letter."""
    return normalize("NFC", name)


def _image_names(folder: Path) -> list[str]:
    names: list[str] = []
    others: list[str] = []
    for start, files in _walk(folder):
        for file in filter(_is_users, files):
            found = names if is_image_name(file) else others
            found.append(start + file)
    if not names:
        only = f" It has only {listing(sorted(others), most=3)}." if others else ""
        raise SetupError(f"{folder} is a folder with no images in it.{only}")
    if others:
        _warn(folder, sorted(others), "not images of a known kind")
    return sorted(names, key=_spelling)


def _walk(folder: Path) -> list[tuple[str, list[str]]]:
    """List each folder's files with the path that leads there. Links are followed, but no loops."""
    found = []
    seen = set()
    for root, inner, files in os.walk(folder, onerror=_refuse, followlinks=True):
        here = Path(root)
        inner[:] = sorted(filter(_is_users, inner))
        if here.resolve() in seen:
            inner.clear()
            continue
        seen.add(here.resolve())
        start = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        found.append((start, files))
    return found


def _refuse(error: OSError) -> None:
    raise SetupError(f"{error.filename} can't be listed: {error.strerror}.") from error


def _is_users(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in SYSTEM_FILES


def _check_classes(folder: Path, classes: list[str], names: list[str]) -> None:
    """Refuse a folder one level too high, whose splits or wrapper would be taken for classes."""
    are_splits = len(classes) > 1 and {name.lower() for name in classes} <= SPLITS
    inner = {name.split("/")[1] for name in names if name.count("/") > 1}
    only_wraps = len(classes) == 1 and len(inner) > 1 and all(x.count("/") > 1 for x in names)
    if are_splits or only_wraps:
        raise SetupError(
            f"{folder} holds {listing(classes)}, and not a folder for each class. Name the folder "
            f"that the classes are in, such as {folder / classes[0]}."
        )


def _warn(folder: Path, names: list[str], why: str) -> None:
    warnings.warn(
        f"{folder}: left out {len(names):,} files that are {why}: {listing(names, most=3)}.",
        stacklevel=2,
    )
