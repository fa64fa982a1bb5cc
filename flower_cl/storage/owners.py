"""Replaces a file that belongs to another user, as when root changes a service's settings."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from flower_cl.storage.files import sync_folder


def write_like(path: Path, content: bytes, model: os.stat_result) -> None:
    """Write a file atomically, with the owner, group and permissions of ``model``.

    It has them before it has its name, so whoever reads it is never locked out, and nobody else
    is let in.
    """
    descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", suffix=".part", dir=path.parent)
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            own = os.fstat(descriptor)
            if sys.platform != "win32" and (own.st_uid, own.st_gid) != (model.st_uid, model.st_gid):
                os.fchown(descriptor, model.st_uid, model.st_gid)
            partial.chmod(stat.S_IMODE(model.st_mode))
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # not every system can sync a folder
        sync_folder(path.parent)
