"""Files that many simulated parties hold alike, kept once for all of them.

On a complete graph every party saves every voice, which would take the square of their number.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from filelock import FileLock

from flower_cl.errors import Damaged
from flower_cl.storage.files import (
    RESTORE,
    content_hash,
    read_json,
    read_stored,
    write_atomically,
    write_json,
)

FOLDER = ".commons"


class Commons:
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
