"""A folder of images. If they are labeled, each class has a folder of its own in it."""

import os
import warnings
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd
from numpy.typing import NDArray

from flower_cl.data.media.images import ImageFiles, is_image_name
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.tables.labelling import parse_labels
from flower_cl.errors import SetupError, listing

LITTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}
"""What file managers leave behind. Like hidden files, it goes without a word."""
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "pool"}


def images_in(folder: Path) -> Lazy:
    """Every image at any depth. Its id is its path in the folder, and that gives the order too."""
    return _rows(folder, _image_names(folder))


def images_by_class(folder: Path) -> tuple[Lazy, NDArray[Any]]:
    """The images in each of its folders, whose name is their label."""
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
    """A Mac stores an accent apart from its letter."""
    return normalize("NFC", name)


def _image_names(folder: Path) -> list[str]:
    names: list[str] = []
    others: list[str] = []
    for start, files in _walk(folder):
        for file in filter(_is_meant, files):
            found = names if is_image_name(file) else others
            found.append(start + file)
    if not names:
        only = f" It has only {listing(sorted(others), most=3)}." if others else ""
        raise SetupError(f"{folder} is a folder with no images in it.{only}")
    if others:
        _warn(folder, sorted(others), "not images of a known kind")
    return sorted(names, key=_spelling)


def _walk(folder: Path) -> list[tuple[str, list[str]]]:
    """Each folder's files, after the path that leads there. Links are followed, but not round."""
    found = []
    seen = set()
    for root, inner, files in os.walk(folder, onerror=_refuse, followlinks=True):
        here = Path(root)
        inner[:] = sorted(filter(_is_meant, inner))
        if here.resolve() in seen:
            inner.clear()
            continue
        seen.add(here.resolve())
        start = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        found.append((start, files))
    return found


def _refuse(error: OSError) -> None:
    raise SetupError(f"{error.filename} can't be listed: {error.strerror}.") from error


def _is_meant(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in LITTER


def _check_classes(folder: Path, classes: list[str], names: list[str]) -> None:
    """One level too high, the splits or a single wrapping folder would be taken for classes."""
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
