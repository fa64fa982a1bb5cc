"""Where a party keeps its archives."""

import os
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from flower_cl.storage.files import Files, read_archive, write_archive


class Store(Protocol):
    """Archives by name, each written whole or not at all."""

    def names(self) -> list[str]:
        """The archives that it has."""

    def read(self, name: str) -> Files:
        """What was last written under that name."""

    def write(self, name: str, files: Files) -> None:
        """Replace an archive, or add one."""

    def remove(self, name: str) -> None:
        """Forget an archive."""

    def size(self, without: Collection[str] = ()) -> int:
        """Its bytes, with those of any store within it, but ``without`` the files so named."""

    def locked(self) -> AbstractContextManager[object]:
        """Keep other processes out, between a read and the write that depends on it."""


class FolderStore(Store):
    """Each archive is a zip file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        return [path.stem for path in self.folder.glob("*.zip")]

    def read(self, name: str) -> Files:
        return read_archive(self.folder / f"{name}.zip")

    def write(self, name: str, files: Files) -> None:
        write_archive(self.folder / f"{name}.zip", files)

    def remove(self, name: str) -> None:
        drafts = self.folder.glob(f".{name}.zip.*.part")
        for path in (self.folder / f"{name}.zip", *drafts):
            path.unlink(missing_ok=True)

    def size(self, without: Collection[str] = ()) -> int:
        paths = (Path(folder, name) for folder, _, names in os.walk(self.folder) for name in names)
        return sum(path.stat().st_size for path in paths if path.stem not in without)

    def locked(self) -> AbstractContextManager[object]:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")
