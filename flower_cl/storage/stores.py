"""Where archives are kept: a party's folder, the blobs that parties share, and a spool."""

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

BLOB_FOLDER = ".commons"


class BlobStore:
    """Keeps each content once, under its hash, for as long as some holder has a claim on it.

    On a complete graph every simulated party saves every other's predictions. Without this store,
    the disk space would grow with the square of the number of parties.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def claim(self, holder: str, contents: Iterable[bytes]) -> list[str]:
        """Store the contents, add them to the holder's claims, and return their hashes."""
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
        """Read the content with this hash, or raise ``Damaged``."""
        path = self._folder / name
        if _is_hash(name):
            content = read_stored(path)
            if content_hash(content) == name:
                return content
        raise Damaged(f"{path} is damaged. {RESTORE}")

    def release(self, holder: str, keeping: Collection[str] = ()) -> None:
        """Drop the holder's claims, except on ``keeping``, and delete what nobody claims."""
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
        """Whether an intact copy is stored. A damaged one doesn't count, so it is replaced."""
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


BLOB_SUFFIX = ".in-commons"
"""The suffix of a member that holds only a hash. Its content is in the ``BlobStore``."""
SHAREABLE_PREFIXES = ("client/voices/", "client/released/")
LEAST_BLOB_BYTES = 2**14


class Store(Protocol):
    """A set of named archives, each of which is written whole or not at all."""

    folder: Path

    def names(self) -> list[str]:
        """The names of the archives in the store."""

    def read(self, name: str) -> Files:
        """Read the archive that was last written under this name."""

    def write(self, name: str, files: Files) -> None:
        """Replace an archive, or add one."""

    def remove(self, name: str) -> None:
        """Delete an archive."""

    def size(self, without: Collection[str] = ()) -> int:
        """The bytes in this store and any inside it, ``without`` the archives of these names."""

    def locked(self) -> AbstractContextManager[object]:
        """Keep other processes out, between a read and the write that depends on it."""


class FolderStore(Store):
    """A store in which each archive is a zip file in one folder.

    With ``shares``, as for a simulated party, large predictions go to a ``BlobStore`` beside the
    parties' folders, and the archive holds only their hashes.
    """

    def __init__(self, folder: Path, *, shares: bool = False) -> None:
        self.folder = folder
        self._shares = shares
        self._blobs = BlobStore(folder.parent.parent / BLOB_FOLDER)

    def names(self) -> list[str]:
        return [path.stem for path in self.folder.glob("*.zip")]

    def read(self, name: str) -> Files:
        files = read_archive(self.folder / f"{name}.zip")
        for member in [member for member in files if member.endswith(BLOB_SUFFIX)]:
            content = self._blobs.read(files.pop(member).decode(errors="replace"))
            files[member.removesuffix(BLOB_SUFFIX)] = content
        return files

    def write(self, name: str, files: Files) -> None:
        shared = [member for member, content in files.items() if _is_shareable(member, content)]
        if not (self._shares and shared):
            write_archive(self.folder / f"{name}.zip", files)
            return
        # The old archive's blobs are kept until the new archive has replaced it.
        hashes = self._blobs.claim(self._holder(name), (files[member] for member in shared))
        own = dict(files)
        for member, digest in zip(shared, hashes, strict=True):
            del own[member]
            own[member + BLOB_SUFFIX] = digest.encode()
        write_archive(self.folder / f"{name}.zip", own)
        self._blobs.release(self._holder(name), keeping=hashes)

    def remove(self, name: str) -> None:
        partials = self.folder.glob(f".{name}.zip.*.part")
        for path in (self.folder / f"{name}.zip", *partials):
            path.unlink(missing_ok=True)
        if self._shares:
            self._blobs.release(self._holder(name))

    def size(self, without: Collection[str] = ()) -> int:
        paths = (Path(folder, name) for folder, _, names in os.walk(self.folder) for name in names)
        return sum(path.stat().st_size for path in paths if path.stem not in without)

    def locked(self) -> AbstractContextManager[object]:
        make_folder(self.folder)
        return FileLock(self.folder / ".lock")

    def _holder(self, name: str) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}/{name}"


def _is_shareable(member: str, content: bytes) -> bool:
    return member.startswith(SHAREABLE_PREFIXES) and len(content) >= LEAST_BLOB_BYTES


MOST_IN_MEMORY = 2**26


class Spool:
    """Holds archives after their folder is deleted, without keeping them all in memory.

    Past ``MOST_IN_MEMORY`` bytes they go to a temporary file, which is deleted with the spool.
    """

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
        """The archive under this key, or an empty one if there is none."""
        start, lengths = self._places.get(key, (0, {}))
        with self._lock:
            self._file.seek(start)
            return {name: self._file.read(length) for name, length in lengths.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, ([(key, self.get(key)) for key in self._places],)
