"""Loads Fashion-MNIST, by H. Xiao, K. Rasul and R. Vollgraf (MIT licence)."""

import gzip
import hashlib
import math
import os
import struct
import urllib.request
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.errors import SetupError
from flower_cl.storage.files import write_atomically

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
HOME_PAGE = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
LARGEST_BYTES = 50_000_000
SHA256 = {  # of the unpacked files, which every mirror has in common
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}


def load(folder: Path | None = None) -> tuple[tuple[Floats, Ints], tuple[Floats, Ints]]:
    """Load the training and test sets, as rows of 784 pixels in [0, 1] and labels from 0 to 9.

    Without a ``folder``, takes Debian's package if it is installed, and otherwise downloads once.
    """
    if folder is None:
        folder = DEBIAN_FOLDER if DEBIAN_FOLDER.is_dir() else download(cache_folder())
    return _part(folder, "train"), _part(folder, "t10k")


def cache_folder() -> Path:
    """The folder in which a download is kept."""
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root, "flower-cl", "fashion-mnist")


def download(folder: Path, url: str = HOME_PAGE, checksums: Mapping[str, str] = SHA256) -> Path:
    """Fetch the files that ``folder`` lacks, or holds damaged."""
    for name, expected in checksums.items():
        path = folder / name
        if path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == expected:
            continue
        try:
            with urllib.request.urlopen(f"{url}/{name}.gz", timeout=60) as response:
                content = gzip.GzipFile(fileobj=response).read(LARGEST_BYTES)
        except (OSError, EOFError, zlib.error) as error:
            raise SetupError(
                f"Can't download {url}/{name}.gz: {error}. Install Debian's dataset-fashion-mnist, "
                'or put the four files in a folder and set folder = "..." under [data].'
            ) from error
        if hashlib.sha256(content).hexdigest() != expected:
            raise SetupError(f"{url}/{name}.gz has the wrong checksum, and was not kept.")
        write_atomically(path, content)
    return folder


def _part(folder: Path, part: str) -> tuple[Floats, Ints]:
    images = _read_idx(folder / f"{part}-images-idx3-ubyte")
    labels = _read_idx(folder / f"{part}-labels-idx1-ubyte")
    if len(images) != len(labels):
        raise SetupError(f"{folder}: {part} has {len(images)} images but {len(labels)} labels.")
    return images.reshape(len(images), -1) / np.float32(255), labels.astype(np.int64)


def _read_idx(plain: Path) -> NDArray[Any]:
    packed = plain.with_suffix(".gz")
    try:
        content = plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes())
        kind, axes = struct.unpack_from(">xxBB", content)
        shape = struct.unpack_from(f">{axes}I", content, 4)
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * axes)
        if kind != 0x08 or len(values) != math.prod(shape):
            raise ValueError("its size doesn't match its header")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise SetupError(f"{packed} can't be read as an IDX file: {error}.") from error
    return values.reshape(shape)
