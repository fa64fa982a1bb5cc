"""From a folder, a data set or a list of texts to rows, and to their labels if it has them."""

from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from flower_cl.data.media.datasets import OpenDataset, is_dataset, is_saved_dataset, load_saved
from flower_cl.data.media.folders import images_by_class, images_in
from flower_cl.data.media.images import is_image_name, listed_images
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError


def is_collection(given: Any) -> bool:
    """Whether it is a path or a data set, either of which may hold its own labels."""
    return isinstance(given, str | PathLike) or is_dataset(given)


def open_rows(given: Any, source: str, **fields: Any) -> Rows | None:
    """Its rows, or None if it is none of these. ``fields`` are for ``OpenDataset``."""
    if not is_collection(given):
        return Lazy.wrap(given)
    if is_image_name(given) and not Path(given).is_dir():
        return listed_images([given], Path(), None, source)
    found = _located(given, source)
    if isinstance(found, Path):
        return images_in(found)
    return OpenDataset(found, source, **fields).rows()


def open_labeled(given: Any, source: str, **fields: Any) -> tuple[Rows, NDArray[Any]]:
    """The rows and labels of a collection."""
    found = _located(given, source)
    if isinstance(found, Path):
        return images_by_class(found)
    dataset = OpenDataset(found, source, **fields)
    return dataset.rows(), dataset.labels()


def _located(given: Any, source: str) -> Any:
    """A data set, or the path of a folder of images."""
    if is_dataset(given):
        return given
    folder = Path(given).expanduser()
    if not _is_folder(folder):
        raise SetupError(
            f"{source}: there is no folder {str(given)!r:.80}. Rows are an array, a table, a list "
            "of texts, a folder of images or a data set."
        )
    return load_saved(folder) if is_saved_dataset(folder) else folder


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:  # a text, and too long for a name
        return False
