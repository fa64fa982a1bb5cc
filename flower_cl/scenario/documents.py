"""Reading a TOML file into its sections, and collecting every problem on the way."""

import copy
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from flower_cl.core.settings import reason
from flower_cl.errors import SetupError, suggestion
from flower_cl.storage.files import check_file

S = TypeVar("S", bound=BaseModel)


class Problems:
    """Collects error messages in the order found, each once, so that one error can list them."""

    def __init__(self) -> None:
        self.lines: dict[str, None] = {}

    @contextmanager
    def noting(self, owner: str = "") -> Iterator[None]:
        """Record a ``SetupError`` from the block, and continue after it."""
        try:
            yield
        except SetupError as error:
            for line in str(error).splitlines():
                if not line.startswith(owner):
                    line = f"{owner}: {line}"
                self.add(line)

    def add(self, line: str) -> None:
        """Note one problem."""
        self.lines[line] = None

    def raise_if_any(self) -> None:
        """Raise one ``SetupError``, with a line for each problem."""
        if self.lines:
            raise SetupError("\n".join(self.lines))


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file. A byte-order mark is allowed."""
    check_file(path)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise SetupError(f"{path} is not valid TOML in UTF-8: {error}.") from error


def parse_value(text: str) -> Any:
    """Parse a TOML value from the command line, where text needs no quotes.

    >>> parse_value("3"), parse_value("[1, 2]"), parse_value("ring")
    (3, [1, 2], 'ring')
    """
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def full_key(key: str) -> str:
    """Put "strategy." before a key that names no section."""
    sections = {"seed", "python_path", "strategy", "data", "party"}
    if key.partition(".")[0] in sections:
        return key
    return f"strategy.{key}"


def override(document: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Set dotted keys. A party is picked by its name, and all of them by a star.

    >>> document = {"party": [{"name": "a"}]}
    >>> override(document, {"party.a.threads": 2, "rounds": 3})
    >>> document
    {'party': [{'name': 'a', 'threads': 2}], 'strategy': {'rounds': 3}}
    """
    for key, value in changes.items():
        *path, last = full_key(key).split(".")
        tables: list[Any] = [document]
        for part in path:
            tables = [inner for table in tables for inner in _inside(table, part, key)]
        for table in tables:
            if not isinstance(table, dict):
                raise SetupError(f"{key} can't be set: {'.'.join(path)} is not a table.")
            table[last] = copy.copy(value)  # a later key may change what is inside it


def _inside(table: Any, part: str, key: str) -> list[Any]:
    """The tables that one part of a dotted key selects inside ``table``."""
    if isinstance(table, dict):
        return [table.setdefault(part, {})]
    if not isinstance(table, list):
        return [table]  # no table, which the caller reports
    named = {item.get("name"): item for item in table if isinstance(item, dict)}
    if part in named:
        return [named[part]]
    if part == "*":
        return table
    raise SetupError(f"{key}: there is no party {part!r}. {suggestion(part, named)}")


@dataclass(frozen=True)
class _Fault:
    """A ``key`` of a ``table`` that pydantic refused. ``known`` are the keys allowed there."""

    table: dict[str, Any]
    key: str
    where: str
    known: list[str]
    details: ErrorDetails

    @property
    def message(self) -> str:
        if self.details["type"] == "extra_forbidden":
            return f"{self.where}unknown key {self.key!r}. {suggestion(self.key, self.known)}"
        if self.details["type"] == "missing":
            return f"{self.where}{self.details['loc'][-1]} is missing."
        given = self.table[self.key]
        return f"{self.where}{self.key} = {given!r:.60} is wrong: {reason(self.details)}"

    @property
    def is_fatal(self) -> bool:
        """Whether the key is required, so that checking can't continue without it."""
        return self.details["type"] == "missing" or self.key == "name"


def validate(kind: type[S], document: dict[str, Any], problems: Problems) -> S:
    """Parse a document as ``kind``. Wrong keys are noted and dropped, so that checking goes on."""
    while True:
        try:
            return kind.model_validate(document)
        except ValidationError as error:
            located = [_locate(kind, document, details) for details in error.errors()]
        # A key that may have several types fails once for each.
        faults = {(fault.where, fault.key): fault for fault in located}.values()
        for fault in faults:
            problems.add(fault.message)
        if any(fault.is_fatal for fault in faults):
            problems.raise_if_any()
        for fault in located:
            fault.table.pop(fault.key, None)


def _locate(kind: type[BaseModel], document: dict[str, Any], details: ErrorDetails) -> _Fault:
    """Follow pydantic's location down through the sections, as far as the document has tables."""
    table = document
    where = ""
    key, *rest = details["loc"]
    while rest:
        inner = _section_of(kind, str(key), named=rest[0])
        if inner is None:
            break
        value = table[str(key)]
        label = f"{key}: "
        if isinstance(value, list) and isinstance(rest[0], int):
            number = int(rest.pop(0))
            value = value[number]
            if isinstance(value, dict):
                label = f"Party {value.get('name', number + 1)!r}: "
        rest = [part for part in rest if part != inner.__name__]  # a union names its member
        if not (isinstance(value, dict) and rest):
            break
        if rest[0] not in value and rest[0] not in inner.model_fields:
            break
        kind = inner
        table = value
        where += label
        key, *rest = rest
    return _Fault(table, str(key), where, list(kind.model_fields), details)


def _section_of(kind: type[BaseModel], key: str, named: object) -> type[BaseModel] | None:
    """The section that a key holds, alone or in a list. Of several, the ``named`` or the first."""
    sections = {x.__name__: x for x in _sections_in(kind.model_fields[key].annotation)}
    return sections.get(str(named), next(iter(sections.values()), None))


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _sections_in(inner)
