"""Where a party keeps one run's files: in its own folder, or in its Flower context."""

from pathlib import Path
from typing import Protocol

from flwr.app import ConfigRecord, Context

from flower_cl.storage.files import Files, read_archive, write_archive


class Store(Protocol):
    def names(self) -> list[str]: ...
    def read(self, name: str) -> Files: ...
    def write(self, name: str, files: Files) -> None: ...
    def remove(self, name: str) -> None: ...


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        return [path.stem for path in self.folder.glob("*.zip")]

    def read(self, name: str) -> Files:
        return read_archive(self.folder / f"{name}.zip")

    def write(self, name: str, files: Files) -> None:
        write_archive(self.folder / f"{name}.zip", files)

    def remove(self, name: str) -> None:
        for path in (self.folder / f"{name}.zip", *self.folder.glob(f".{name}.zip.*.part")):
            path.unlink(missing_ok=True)


class ContextStore:
    """Flower keeps a context on the node, in memory, until its run ends."""

    def __init__(self, context: Context, run: str) -> None:
        self._state, self._prefix = context.state, f"flower_cl.{run}."

    def names(self) -> list[str]:
        ours = (key for key in self._state if key.startswith(self._prefix))
        return [key.removeprefix(self._prefix) for key in ours]

    def read(self, name: str) -> Files:
        record = self._state.config_records[self._prefix + name]
        return {key: value for key, value in record.items() if isinstance(value, bytes)}

    def write(self, name: str, files: Files) -> None:
        self._state[self._prefix + name] = ConfigRecord({**files})

    def remove(self, name: str) -> None:
        del self._state[self._prefix + name]
