"""Saves any dataclass of state in one way: as a JSON file, and an .npy file for each array."""

import io
import json
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from flower_cl.errors import Damaged
from flower_cl.storage.files import FORMAT, RESTORE, Files, from_json, pack_arrays, source_of


class Saved:
    """Gives a dataclass ``dump`` and ``restore``, which its annotations drive.

    ``file`` is its tag in an archive, and its fields' names are stored too. To change either, add a
    migration. A field that is added needs only a default.

    >>> from dataclasses import dataclass
    >>> @dataclass
    ... class Progress(Saved):
    ...     file = "progress.json"
    ...     done: np.ndarray
    >>> Progress.restore(Progress(np.arange(2)).dump())
    Progress(done=array([0, 1]))
    """

    file: ClassVar[str]
    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(arbitrary_types_allowed=True)

    def dump(self) -> Files:
        """The state as files, which may lie beside other states' in one archive."""
        kind: type = type(self)
        return dump_document(self.file, _adapter(kind).dump_python(self, warnings=False))

    @classmethod
    def restore(cls, files: Files) -> Self:
        """Read back what ``dump`` gave."""
        kind: type = cls
        try:
            state: Self = _adapter(kind).validate_python(read_document(files, cls.file))
        except ValidationError as error:
            problem = f"{source_of(files)} is damaged: {cls.file} doesn't hold what it should."
            raise Damaged(f"{problem} {RESTORE}") from error
        return state

    @classmethod
    def find(cls, files: Files) -> Self | None:
        """Read back the state, or return None if the files don't hold it."""
        return cls.restore(files) if cls.file in files else None


def dump_document(name: str, document: Mapping[str, Any]) -> Files:
    """Plain data as a JSON file of that name, and a file for each array in it."""
    arrays: dict[str, Any] = {}

    def cite(array: Any) -> dict[str, str]:
        key = f"{name.removesuffix('.json')}-{len(arrays)}"
        arrays[key] = array
        return {"array": f"{key}.npy"}

    text = json.dumps({"format": FORMAT, **document}, default=cite, allow_nan=False)
    return {name: text.encode(), **pack_arrays(arrays)}


def read_document(files: Files, name: str) -> dict[str, Any]:
    """Read back what ``dump_document`` was given."""

    def load_cited(item: dict[str, Any]) -> Any:
        cited = item.get("array")
        if len(item) == 1 and isinstance(cited, str) and cited in files:
            return np.load(io.BytesIO(files[cited]))
        return item

    return from_json(files[name], source_of(files), object_hook=load_cited)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
