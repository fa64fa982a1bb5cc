"""Saving a net's frozen weights once, in an archive of their own that checkpoints refer to."""

from collections.abc import Iterable
from contextlib import suppress

from flower_cl.errors import Damaged
from flower_cl.storage.files import Files, content_hash, from_json, to_json
from flower_cl.storage.stores import Store

FROZEN = "frozen.pt"
"""A learner's file that is expected to stay the same. If it does change, it is saved again."""
PREFIX = "frozen-"
INDEX = "frozen.json"


def set_aside(store: Store, files: Files) -> Files:
    """Move a checkpoint's frozen files into the store, and return the rest with an index."""
    archives = {}
    for name, content in files.items():
        if name.rpartition("/")[2] == FROZEN:
            archives[name] = PREFIX + content_hash(content)[:16]
            if _content(store, archives[name]) is None:
                store.write(archives[name], {FROZEN: content})
    if not archives:
        return files
    others = {name: content for name, content in files.items() if name not in archives}
    return others | {INDEX: to_json({"archives": archives})}


def put_back(store: Store, files: Files) -> Files:
    """Undo ``set_aside``: return the checkpoint's files with the frozen ones read back."""
    whole = dict(files)
    for name, archive in _archives(files).items():
        content = _content(store, archive)
        if content is None:
            raise Damaged(f"Its file {archive}.zip is missing or damaged.")
        whole[name] = content
    return whole


def remove_unused(store: Store, checkpoints: Iterable[Files]) -> None:
    """Delete the frozen archives that no checkpoint refers to, reading as few as possible."""
    unused = {name for name in store.names() if name.startswith(PREFIX)}
    if not unused:
        return
    for files in checkpoints:
        unused -= set(_archives(files).values())
        if not unused:
            return
    for name in unused:
        store.remove(name)


def _archives(files: Files) -> dict[str, str]:
    if INDEX not in files:
        return {}
    archives: dict[str, str] = from_json(files[INDEX])["archives"]
    return archives


def _content(store: Store, archive: str) -> bytes | None:
    if archive in store.names():
        with suppress(Damaged):
            return store.read(archive)[FROZEN]
    return None
