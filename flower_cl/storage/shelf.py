"""Archives that outlast their folder, without all being in memory."""

import tempfile
import threading
import weakref
from collections.abc import Hashable, Iterable
from typing import Any

from flower_cl.storage.files import Files

MOST_IN_MEMORY = 2**26


class Shelf:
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
        return Shelf, ([(key, self.get(key)) for key in self._places],)
