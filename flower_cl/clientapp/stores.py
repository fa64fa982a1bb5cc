"""A store in a party's Flower context, for one that has no folder."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

from flwr.app import ConfigRecord, Context

from flower_cl.storage.files import Files
from flower_cl.storage.stores import Store


class ContextStore(Store):
    """Flower keeps a context on the node, in memory, until its run ends."""

    def __init__(self, context: Context, run: str | None = None) -> None:
        self._state = context.state
        self._prefix = "flower_cl." if run is None else f"flower_cl.{run}."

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

    def size(self, without: Collection[str] = ()) -> int:
        counted = [name for name in self.names() if name.rpartition(".")[2] not in without]
        return sum(len(content) for name in counted for content in self.read(name).values())

    def locked(self) -> AbstractContextManager[object]:
        return nullcontext()
