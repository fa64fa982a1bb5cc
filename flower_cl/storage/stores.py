"""Where a party keeps its archives."""

import os
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from flower_cl.storage.commons import FOLDER, Commons
from flower_cl.storage.files import Files, make_folder, read_archive, write_archive

IN_COMMONS = ".in-commons"
"""The ending of a member that holds only the hash of its content."""
MAY_BE_COMMON = ("role/voices/", "role/released/")
LEAST_COMMON_BYTES = 2**14


class Store(Protocol):
    """Archives by name, each written whole or not at all."""

    folder: Path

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
    """Each archive is a zip file.

    A simulated party ``shares`` the large voices of its turns, in a folder beside its own.
    """

    def __init__(self, folder: Path, *, shares: bool = False) -> None:
        self.folder = folder
        self._shares = shares
        self._commons = Commons(folder.parent.parent / FOLDER)

    def names(self) -> list[str]:
        return [path.stem for path in self.folder.glob("*.zip")]

    def read(self, name: str) -> Files:
        files = read_archive(self.folder / f"{name}.zip")
        for member in [member for member in files if member.endswith(IN_COMMONS)]:
            content = self._commons.read(files.pop(member).decode(errors="replace"))
            files[member.removesuffix(IN_COMMONS)] = content
        return files

    def write(self, name: str, files: Files) -> None:
        common = [member for member, content in files.items() if _is_common(member, content)]
        if not (self._shares and common):
            write_archive(self.folder / f"{name}.zip", files)
            return
        # The old archive's claims hold until the new one is in its place.
        hashes = self._commons.claim(self._holder(name), (files[member] for member in common))
        own = dict(files)
        for member, content_hash in zip(common, hashes, strict=True):
            del own[member]
            own[member + IN_COMMONS] = content_hash.encode()
        write_archive(self.folder / f"{name}.zip", own)
        self._commons.release(self._holder(name), keeping=hashes)

    def remove(self, name: str) -> None:
        drafts = self.folder.glob(f".{name}.zip.*.part")
        for path in (self.folder / f"{name}.zip", *drafts):
            path.unlink(missing_ok=True)
        if self._shares:
            self._commons.release(self._holder(name))

    def size(self, without: Collection[str] = ()) -> int:
        paths = (Path(folder, name) for folder, _, names in os.walk(self.folder) for name in names)
        return sum(path.stat().st_size for path in paths if path.stem not in without)

    def locked(self) -> AbstractContextManager[object]:
        make_folder(self.folder)
        return FileLock(self.folder / ".lock")

    def _holder(self, name: str) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}/{name}"


def _is_common(member: str, content: bytes) -> bool:
    return member.startswith(MAY_BE_COMMON) and len(content) >= LEAST_COMMON_BYTES
