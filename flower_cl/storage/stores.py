"""Where a party keeps its archives."""

import os
import re
import tempfile
import threading
import weakref
from collections.abc import Collection, Hashable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock

from flower_cl.errors import Damaged
from flower_cl.storage.files import (
    RESTORE,
    Files,
    content_hash,
    make_folder,
    read_archive,
    read_json,
    read_stored,
    write_archive,
    write_atomically,
    write_json,
)

# Files that many simulated parties hold alike, kept once for all of them.
#
# On a complete graph every party saves every voice, which would take the square of their number.

FOLDER = ".commons"


class BlobStore:
    """Contents by their hash, each for as long as some holder has a claim on it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def claim(self, holder: str, contents: Iterable[bytes]) -> list[str]:
        """Keep the contents, beside what the holder has already. Returns their hashes."""
        hashed = [(content_hash(content), content) for content in contents]
        hashes = [name for name, _ in hashed]
        with self._locked():
            path = self._claim_file(holder)
            write_json(path, {"holds": sorted({*hashes, *_claims_in(path)})})
            for name, content in hashed:
                if not self._has(name, content):
                    write_atomically(self._folder / name, content)
        return hashes

    def read(self, name: str) -> bytes:
        """The content with that hash, or ``Damaged``."""
        path = self._folder / name
        if _is_hash(name):
            content = read_stored(path)
            if content_hash(content) == name:
                return content
        raise Damaged(f"{path} is damaged. {RESTORE}")

    def release(self, holder: str, keeping: Collection[str] = ()) -> None:
        """Give up the holder's other claims, and delete what then has none."""
        path = self._claim_file(holder)
        released = _claims_in(path) - set(keeping)
        if not released:
            return
        with self._locked():
            if keeping:
                write_json(path, {"holds": sorted(keeping)})
            else:
                path.unlink()
            try:
                for claim_file in self._folder.glob("*.json"):
                    released -= set(read_json(claim_file, needs=["holds"])["holds"])
                    if not released:
                        return
            except Damaged:
                return  # anything may still be needed
            for name in filter(_is_hash, released):
                (self._folder / name).unlink(missing_ok=True)

    def _has(self, name: str, content: bytes) -> bool:
        """A damaged copy doesn't count, or starting the run again would never mend it."""
        with suppress(FileNotFoundError):
            return (self._folder / name).read_bytes() == content
        return False

    def _claim_file(self, holder: str) -> Path:
        return self._folder / f"{content_hash(holder.encode())[:32]}.json"

    def _locked(self) -> AbstractContextManager[object]:
        self._folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self._folder / ".lock")


def _claims_in(path: Path) -> set[str]:
    with suppress(Damaged):
        return set(read_json(path, needs=["holds"])["holds"])
    return set()


def _is_hash(name: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{64}", name) is not None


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
        self._commons = BlobStore(folder.parent.parent / FOLDER)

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
        for member, digest in zip(common, hashes, strict=True):
            del own[member]
            own[member + IN_COMMONS] = digest.encode()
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


# Archives that outlast their folder, without all being in memory.

MOST_IN_MEMORY = 2**26


class Spool:
    """Past a size, they go to a nameless file, which the system deletes when this is gone."""

    def __init__(self, archives: Iterable[tuple[Hashable, Files]] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(MOST_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._places: dict[Hashable, tuple[int, dict[str, int]]] = {}
        for key, files in archives:
            start = self._file.tell()
            lengths = {name: self._file.write(content) for name, content in files.items()}
            self._places[key] = (start, lengths)

    def get(self, key: Hashable) -> Files:
        """The archive, which is empty if the shelf has none under that key."""
        start, lengths = self._places.get(key, (0, {}))
        with self._lock:
            self._file.seek(start)
            return {name: self._file.read(length) for name, length in lengths.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, ([(key, self.get(key)) for key in self._places],)
