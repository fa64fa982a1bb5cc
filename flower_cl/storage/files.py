"""Atomic, versioned files. A crash leaves the old content or the new, never a mixture."""

import csv
import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from flower_cl.errors import SetupError

FORMAT = 1

Files: TypeAlias = dict[str, bytes]
"""Contents by file name: how every piece of state is saved, on disk or in a Flower context."""


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def to_json(document: Mapping[str, Any]) -> bytes:
    stamped = {"format": FORMAT, **document}
    return json.dumps(stamped, indent=1, ensure_ascii=False, allow_nan=False).encode()


def from_json(content: bytes, source: object = "A saved file") -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(content)
        found = document.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SetupError(f"{source} is damaged, or was not written by flower-cl.") from error
    if found != FORMAT:
        raise SetupError(
            f"{source} has format {found}, and this flower-cl reads format {FORMAT}. Upgrade it."
        )
    return document


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    write_atomically(path, to_json(document))


def read_json(path: Path) -> dict[str, Any]:
    return from_json(path.read_bytes(), path)


def write_archive(path: Path, files: Files) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    write_atomically(path, buffer.getvalue())


def read_archive(path: Path) -> Files:
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except zipfile.BadZipFile as error:
        raise SetupError(f"{path} is damaged: {error}.") from error


def content_hash(*contents: bytes) -> str:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content)
    return digest.hexdigest()


def nest(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": content for name, content in files.items()}


def unnest(folder: str, files: Files) -> Files:
    prefix = f"{folder}/"
    return {
        name.removeprefix(prefix): content
        for name, content in files.items()
        if name.startswith(prefix)
    }


def pack_arrays(arrays: Mapping[str, NDArray[Any]]) -> Files:
    files = {}
    for name, array in arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        files[f"{name}.npy"] = buffer.getvalue()
    return files


def unpack_arrays(files: Files) -> dict[str, NDArray[Any]]:
    return {
        name.removesuffix(".npy"): np.load(io.BytesIO(content))
        for name, content in files.items()
        if name.endswith(".npy")
    }


def folder_name(name: str) -> str:
    """A party's name as one harmless component of a path.

    >>> folder_name("St Mary's"), folder_name("../a")
    ("St Mary's", '%2E.%2Fa')
    """
    safe = "".join(char if char.isalnum() else quote(char, safe=" '&(),+") for char in name)
    return f"%2E{safe[1:]}" if safe.startswith(".") else safe


def party_run_folder(parties: Path, name: str, run: str) -> Path:
    """Where a party keeps one run, so that no run touches another's files."""
    return parties / folder_name(name) / f"run-{run}"


def as_cell(value: object) -> object:
    """Keep text from becoming a formula in a spreadsheet.

    >>> as_cell("=1+1"), as_cell(-1)
    ("'=1+1", -1)
    """
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def to_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([as_cell(value) for value in row] for row in rows)
    return text.getvalue()
