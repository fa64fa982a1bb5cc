"""Changes to a consortium's members: what differs between two lists, and editing the file."""

import codecs
import os
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from flower_cl.errors import SetupError, listing, suggestion
from flower_cl.scenario.consortium import Consortium
from flower_cl.storage.owners import write_like


@dataclass(frozen=True)
class MemberChange:
    """The names in which a new member list differs from an old one."""

    added: list[str]
    removed: list[str]
    replaced: list[str]

    @classmethod
    def between(cls, old: Mapping[str, object], new: Mapping[str, object]) -> Self:
        """Compare two lists of keys by name.

        >>> print(MemberChange.between({"a": 1, "b": 2}, {"b": 3, "c": 4}))
        adds 'c'; removes 'a'; replaces the key of 'b'
        """
        return cls(
            added=sorted(new.keys() - old.keys()),
            removed=sorted(old.keys() - new.keys()),
            replaced=sorted(name for name in old.keys() & new.keys() if old[name] != new[name]),
        )

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.replaced)

    def __str__(self) -> str:
        return "; ".join(self.clauses(most=8))

    def clauses(self, most: int) -> list[str]:
        """Say what the new list does, with up to ``most`` names in each clause."""
        kinds = {"adds": self.added, "removes": self.removed, "replaces the key of": self.replaced}
        return [f"{verb} {listing(names, most)}" for verb, names in kinds.items() if names]


def edited(
    members: Mapping[str, str], add: Sequence[str], remove: Sequence[str], replace: Sequence[str]
) -> dict[str, str]:
    """Apply the coordinator's changes to a list. ``add`` and ``replace`` are lines from keygen."""
    lines = dict(members)

    def check_member(name: str) -> None:
        if name not in lines:
            raise SetupError(f"There is no member {name!r:.110}. {suggestion(name, lines)}")

    for name in remove:
        check_member(name)
        del lines[name]
    for name, key in map(_parse_line, replace):
        check_member(name)
        lines[name] = key
    for name, key in map(_parse_line, add):
        if lines.setdefault(name, key) != key:
            raise SetupError(f"{name!r:.110} is a member already. For a new key, use --replace.")
    return lines


def _parse_line(line: str) -> tuple[str, str]:
    try:
        entries = list(tomllib.loads(line).items())
    except tomllib.TOMLDecodeError:
        entries = []
    if len(entries) != 1 or not isinstance(entries[0][1], str):
        raise SetupError(
            f"{line!r:.60} is not a member's line. Give the whole line that flower-cl keygen "
            """prints at the site, in single quotes: 'east = "ecdsa-sha2-nistp384 AAAA..."'"""
        )
    return entries[0]


@contextmanager
def editing(path: Path) -> Iterator[Consortium]:
    """Read a consortium file, and keep other commands from changing it until the block ends."""
    Consortium.read(path)  # so that a wrong path gets the usual error
    if sys.platform == "win32":
        yield Consortium.read(path)
        return
    import fcntl

    # The file itself is replaced by each change, so the lock is on its folder.
    folder = os.open(path.resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield Consortium.read(path)
    finally:
        os.close(folder)


def write_members(consortium: Consortium, lines: Mapping[str, str]) -> Consortium:
    """Give the file these members. Its comments, other keys, owner and permissions stay."""
    import tomlkit

    path = consortium.path
    wanted = consortium.with_members(lines)
    change = MemberChange.between(consortium.members, wanted.members)
    if not change:
        return consortium
    document = tomlkit.parse(path.read_bytes().removeprefix(codecs.BOM_UTF8).decode())
    table = document["members"]
    assert isinstance(table, dict)
    for name in [*change.added, *change.replaced]:
        table[name] = lines[name]
    for name in change.removed:
        del table[name]
    content = tomlkit.dumps(document).encode()
    if Consortium.parse(path, content) != wanted:
        raise SetupError(f"{path} can't be changed as it is laid out. Give it a [members] table.")
    try:
        write_like(path.resolve(), content, path.stat())
    except PermissionError:
        raise SetupError(
            f"This user may not replace {path}. Run the command as that file's owner, or with sudo."
        ) from None
    return wanted
