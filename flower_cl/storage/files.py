"""Atomic, versioned files. A crash leaves the old content or the new, never a mixture."""

import csv
import errno
import hashlib
import io
import itertools
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeAlias, TypeVar
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.limits import MAX_FILE_BYTES
from flower_cl.errors import Damaged, SetupError, listing
from flower_cl.migrations.runs import has_unshortened_name

FORMAT = 5

RESTORE = "Put back a copy from a backup, or run again in a new folder."
"""The remedy for a damaged file that has no other copy."""

LONGEST_NAME_BYTES = 255
SAMPLE_BYTES = 16_384
SAMPLES = 4
WORTH_COMPRESSING = 0.7

Files: TypeAlias = dict[str, bytes]
"""Contents by file name: how every piece of state is saved."""

_FORMULA_START = re.compile(r"[\s']*[-+=@]")
_NO_FORMULA = re.compile(r"\s*([=@]|[-+][-+/]*|[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?%?)\s*")


V = TypeVar("V")


class _MissingMember(Damaged, KeyError):
    """An archive lacks a member. It is a ``KeyError`` too, so that one can be optional."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes


class _Members(dict[str, V]):
    """The members of a stored archive. Asking for a missing one raises an error with its path."""

    def __init__(self, members: Mapping[str, V], source: str) -> None:
        super().__init__(members)
        self.source = source

    def __missing__(self, name: str) -> NoReturn:
        raise _MissingMember(f"{self.source} is damaged: it lacks {name!r}. {RESTORE}")


def source_of(files: Files) -> str:
    """The path of the archive that the files were read from, to name in a message."""
    if isinstance(files, _Members):
        return files.source
    return "A saved file"


def check_file(path: Path) -> None:
    """Refuse a file that isn't there, or that is too large, without reading it."""
    if not path.is_file():
        raise SetupError(f"{path}: there is no such file.")
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise SetupError(f"{path}: {size:,} bytes is past the limit of {MAX_FILE_BYTES:,}.")


def write_atomically(path: Path, content: bytes) -> None:
    """Write to a temporary file, sync it to the disk, and only then rename it to ``path``.

    Once this returns, a power cut loses neither the content nor the name.
    """
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def append_line(path: Path, line: bytes) -> None:
    """Append a line and sync it. If a crash cut the last line short, that is ended first."""
    make_folder(path.parent)
    with path.open("a+b") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                line = b"\n" + line
        file.write(line + b"\n")
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path.parent)


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Make a folder and its missing parents, and sync each so that it survives a power cut."""
    if folder.is_dir():
        return
    make_folder(folder.parent)
    folder.mkdir(mode, exist_ok=True)
    sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """Write a folder's list of names to the disk, which syncing a file in it doesn't do."""
    if os.name == "nt":  # which can't open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # from a file system with no such call, as on some shares
            raise
    finally:
        os.close(descriptor)


def state_folder() -> Path:
    """The user's default folder for state, such as ``~/.local/state/flower-cl``."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "flower-cl")


def read_stored(path: Path) -> bytes:
    """Read a file that should exist, and raise ``Damaged`` if it doesn't."""
    try:
        return path.read_bytes()
    except FileNotFoundError as error:
        raise Damaged(f"{path} is missing. {RESTORE}") from error


def keep_aside(path: Path) -> Path:
    """Copy a damaged file before it is replaced, under a name that no earlier copy has."""
    names = (f"{path.name}.damaged-{number}" for number in itertools.count(1))
    aside = next(path.with_name(name) for name in names if not path.with_name(name).exists())
    write_atomically(aside, path.read_bytes())
    return aside


def to_json(document: Mapping[str, Any]) -> bytes:
    """Encode a document as strict JSON, with this release's format number."""
    stamped = {"format": FORMAT, **document}
    return json.dumps(stamped, indent=1, ensure_ascii=False, allow_nan=False).encode()


def from_json(
    content: bytes,
    source: object = "A saved file",
    needs: Iterable[str] = (),
    object_hook: Callable[[dict[str, Any]], Any] | None = None,
) -> dict[str, Any]:
    """Decode a document of this format or an earlier one, which must have the keys ``needs``."""
    try:
        document = json.loads(content, object_hook=object_hook)
    except ValueError as error:
        raise Damaged(f"{source} is damaged: {error}. {RESTORE}") from error
    found = None
    if isinstance(document, dict):
        found = document.pop("format", None)
    if not isinstance(found, int) or found < 1:
        raise Damaged(f"{source} is damaged, or was not written by flower-cl. {RESTORE}")
    if found > FORMAT:
        raise SetupError(
            f"{source} has format {found}, and this flower-cl reads up to format {FORMAT}. "
            "Upgrade it. If no later flower-cl wrote the file, it is damaged: put back a copy."
        )
    absent = [key for key in needs if key not in document]
    if absent:
        raise Damaged(f"{source} is damaged: it lacks {listing(absent)}. {RESTORE}")
    return dict(document)


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    """Write a document atomically, stamped with its format."""
    write_atomically(path, to_json(document))


def read_json(path: Path, needs: Iterable[str] = ()) -> dict[str, Any]:
    """Read what ``write_json`` wrote. Raises ``Damaged`` if it is gone, invalid or lacks a key."""
    return from_json(read_stored(path), path, needs)


def write_archive(path: Path, files: Files) -> None:
    """Write several files as one zip, so that they change together or not at all."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content, _compression_for(content), compresslevel=1)
    write_atomically(path, buffer.getvalue())


def _compression_for(content: bytes) -> int:
    """Compress a member only if samples of it shrink. Trees do, but weights hardly do."""
    if len(content) < SAMPLES * SAMPLE_BYTES:
        return zipfile.ZIP_STORED
    starts = range(0, len(content) - SAMPLE_BYTES, len(content) // SAMPLES)
    sample = b"".join(content[start : start + SAMPLE_BYTES] for start in starts)
    if len(zlib.compress(sample, 1)) > WORTH_COMPRESSING * len(sample):
        return zipfile.ZIP_STORED
    return zipfile.ZIP_DEFLATED


def read_archive(path: Path) -> Files:
    """Read exactly the files that ``write_archive`` was given, or raise ``Damaged``."""
    content = read_stored(path)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
    except MemoryError:
        raise
    except Exception as error:  # a wrong bit can choose any decompressor, each with its own errors
        raise Damaged(f"{path} is damaged: {error!s:.200}. {RESTORE}") from error
    # A wrong length in the directory makes zipfile pass over the later members in silence.
    if min(len(files), 0xFFFF) != _stated_members(content):
        raise Damaged(f"{path} is damaged: its list of contents is incomplete. {RESTORE}")
    return _Members(files, str(path))


def _stated_members(archive: bytes) -> int:
    """The count in a zip's closing record: two bytes, ten bytes after the record's signature."""
    start = archive.rfind(b"PK\x05\x06") + 10
    return int.from_bytes(archive[start : start + 2], "little")


def content_hash(*contents: bytes) -> str:
    """The SHA-256 of the contents, one after another."""
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content)
    return digest.hexdigest()


def nest(folder: str, files: Files) -> Files:
    """Put the files' names inside a folder, so that several owners can share one archive."""
    return {f"{folder}/{name}": content for name, content in files.items()}


def unnest(folder: str, files: Files) -> Files:
    """The files that ``nest`` put into a folder, under their own names."""
    prefix = f"{folder}/"
    inside = {
        name.removeprefix(prefix): content
        for name, content in files.items()
        if name.startswith(prefix)
    }
    return _Members(inside, source_of(files))


def pack_arrays(arrays: Mapping[str, NDArray[Any]]) -> Files:
    """Encode each array as an .npy file, with nothing pickled."""
    files = {}
    for name, array in arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        files[f"{name}.npy"] = buffer.getvalue()
    return files


def unpack_arrays(files: Files) -> dict[str, NDArray[Any]]:
    """Decode the .npy files among the files, as arrays by name."""
    source = source_of(files)
    arrays = {}
    for name, content in files.items():
        if not name.endswith(".npy"):
            continue
        try:
            arrays[name.removesuffix(".npy")] = np.load(io.BytesIO(content))
        except (ValueError, EOFError) as error:
            raise Damaged(f"{source} is damaged: {name} is no array. {RESTORE}") from error
    return _Members(arrays, source)


def folder_name(name: str) -> str:
    """Escape a party's name as one safe component of a path. No two names give the same.

    >>> folder_name("St Mary's"), folder_name("../a")
    ("St Mary's", '%2E.%2Fa')
    """
    escaped = _escaped(name)
    if len(escaped.encode()) <= LONGEST_NAME_BYTES:
        return escaped
    # In an escaped name two hex digits follow each %, so none can look like a shortened one.
    return f"{escaped[:40]}%~{content_hash(name.encode())[:32]}"


def _escaped(name: str) -> str:
    safe = re.sub(r"\W", lambda found: quote(found[0], safe=" '&(),+"), name)
    return re.sub(r"^\.", "%2E", safe)


def party_run_folder(parties: Path, name: str, run: str) -> Path:
    """The folder in which a party keeps one run, so that no run touches another's files."""
    in_full = parties / _escaped(name) / f"run-{run}"
    if has_unshortened_name(in_full):
        return in_full
    return parties / folder_name(name) / f"run-{run}"


def as_cell(value: object) -> object:
    """Quote text that a spreadsheet would run as a formula. Signs and numbers are left alone.

    Text that looks quoted already is quoted again, so that ``from_cell`` can tell them apart.

    >>> [as_cell(value) for value in ("=1+1", "'=1+1", "+", "-1", -1)]
    ["'=1+1", "''=1+1", '+', '-1', -1]
    """
    if isinstance(value, str) and _FORMULA_START.match(value) and not _NO_FORMULA.fullmatch(value):
        return f"'{value}"
    return value


def from_cell(cell: str) -> str:
    """Undo ``as_cell``, by removing a quote that stands before the start of a formula.

    >>> [from_cell(cell) for cell in ("'=1+1", "'+", "'tis")]
    ['=1+1', '+', "'tis"]
    """
    if _FORMULA_START.match(cell):
        return cell.removeprefix("'")
    return cell


def to_csv(rows: Iterable[Sequence[object]]) -> str:
    """Write rows as CSV text in which no cell is a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([as_cell(value) for value in row] for row in rows)
    return text.getvalue()
