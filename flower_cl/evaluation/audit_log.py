"""Reads a site's audit.jsonl in one pass, in any format, and notes whatever is wrong with it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from flower_cl.migrations.checkpoints import upgraded_reply
from flower_cl.privacy.in_force import InForce
from flower_cl.protocol.base import RunId

LOG = "audit.jsonl"
LINE_START = b'{"format": '
ArrayFile = Annotated[str, Field(pattern=r"^audit/[0-9a-f]{24}\.npy$")]


@dataclass(frozen=True)
class Stated:
    """One field that a reply filled in, with the ``files`` of its arrays."""

    kind: str
    name: str
    value: Any
    files: list[str]


@dataclass(frozen=True)
class Reply:
    """One line of the log, with today's names.

    Attributes
    ----------
    fields : those that say something, inside open envelopes too.
    sealed : for each encrypted envelope, its receivers and its ciphertext's files.
    """

    format: int
    time: datetime
    party: str
    run: str
    kind: str
    in_force: InForce
    fields: list[Stated]
    sealed: list[tuple[list[str], list[str]]]


class _Line(BaseModel):
    model_config = ConfigDict(extra="ignore")

    format: int
    time: AwareDatetime
    party: str
    run: RunId
    kind: str
    body: dict[str, Any]
    arrays: dict[str, ArrayFile]
    in_force: InForce = InForce()

    def as_reply(self) -> Reply:
        kind, body = upgraded_reply(self.kind, self.body)
        fields = self._stated(kind, {x: value for x, value in body.items() if x != "envelopes"})
        sealed = []
        for envelope in body.get("envelopes", ()):
            payload = envelope.get("payload")
            if payload is None:
                sealed.append((list(envelope["keys"]), list(self._cited(envelope["ciphertext"]))))
            else:
                inner = "LevelOnePredictions" if "views" in payload else "Predictions"
                fields += self._stated(inner, payload)
        head = (self.format, self.time, self.party, self.run)
        return Reply(*head, kind, self.in_force, fields, sealed)

    def _stated(self, kind: str, body: dict[str, Any]) -> list[Stated]:
        """The fields that were filled in. A score of 0.0 was, but a count of 0 is a default."""
        return [
            Stated(kind, name, value, list(self._cited(value)))
            for name, value in body.items()
            if isinstance(value, float | bool) or value
        ]

    def _cited(self, value: object) -> Iterator[str]:
        """The paths of the files that hold the arrays in a field."""
        if isinstance(value, dict) and value.keys() == {"array"} and value["array"] in self.arrays:
            yield self.arrays[value["array"]]
        elif isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from self._cited(inner)


@dataclass
class AuditLog:
    """The log in a site's ``home``. The other attributes are complete once ``replies`` has ended.

    Attributes
    ----------
    lines, size, sha256 : of the part that was read, since a running site may be adding to it.
    unreadable : the numbers of the lines that are cut short or damaged.
    """

    home: Path
    lines: int = 0
    size: int = 0
    sha256: str = ""
    unreadable: list[int] = field(default_factory=list)

    @property
    def exists(self) -> bool:
        """Whether there is a log. A simulated party keeps none."""
        return (self.home / LOG).is_file()

    def replies(self) -> Iterator[Reply]:
        """Each reply that can be read, in the order in which they left."""
        if not self.exists:
            return
        digest = hashlib.sha256()
        with (self.home / LOG).open("rb") as log:
            for line in log:
                digest.update(line)
                self.lines += 1
                self.size += len(line)
                reply = _parsed(line)
                if reply is None:
                    self.unreadable.append(self.lines)
                    # Format 2 wrote the next line straight after one that was cut short.
                    reply = _parsed(line[line.rfind(LINE_START) :])
                if reply is not None:
                    yield reply
        self.sha256 = digest.hexdigest()

    def size_of(self, file: str) -> int | None:
        """The bytes in an array's file, or None if it is missing."""
        with suppress(OSError):
            return (self.home / file).stat().st_size
        return None

    def is_intact(self, file: str) -> bool:
        """Whether an array's file is there, and still has the hash for which it is named."""
        path = self.home / file
        with suppress(OSError), path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest().startswith(path.stem)
        return False


def _parsed(line: bytes) -> Reply | None:
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return _Line.model_validate(json.loads(line)).as_reply()
    return None
