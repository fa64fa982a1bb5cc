"""Reading a TOML file into its sections, and gathering every problem on the way."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from flower_cl.base.settings import reason
from flower_cl.data.tables.cells import check_file
from flower_cl.errors import SetupError, suggestion

S = TypeVar("S", bound=BaseModel)


class Problems:
    def __init__(self) -> None:
        self.lines: dict[str, None] = {}

    @contextmanager
    def noting(self, owner: str = "") -> Iterator[None]:
        """Keep a ``SetupError`` for later, and go on after the block."""
        try:
            yield
        except SetupError as error:
            for line in str(error).splitlines():
                self.add(f"{owner}: {line}" if owner and not line.startswith(owner) else line)

    def add(self, line: str) -> None:
        self.lines[line] = None

    def raise_if_any(self) -> None:
        if self.lines:
            raise SetupError("\n".join(self.lines))


def read_toml(path: Path) -> dict[str, Any]:
    check_file(path)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise SetupError(f"{path} is not valid TOML in UTF-8: {error}.") from error


def parse_value(text: str) -> Any:
    """A value from the command line, where text needs no quotes.

    >>> parse_value("3"), parse_value("[1, 2]"), parse_value("ring")
    (3, [1, 2], 'ring')
    """
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def full_key(key: str) -> str:
    """A lone key is the strategy's."""
    sections = {"seed", "python_path", "strategy", "data", "party"}
    return key if key.partition(".")[0] in sections else f"strategy.{key}"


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
            table[last] = value


def _inside(table: Any, part: str, key: str) -> list[Any]:
    if not isinstance(table, list):
        return [table.setdefault(part, {}) if isinstance(table, dict) else table]
    named = {item.get("name"): item for item in table if isinstance(item, dict)}
    if part not in named and part != "*":
        raise SetupError(f"{key}: there is no party {part!r}. {suggestion(part, named)}")
    return [named[part]] if part in named else table


def validate(kind: type[S], document: dict[str, Any], problems: Problems) -> S:
    """The document as ``kind``. Wrong keys are noted and left out, so that checking can go on."""
    while True:
        try:
            return kind.model_validate(document)
        except ValidationError as error:
            found = {}
            for problem in error.errors():
                table, key, where, known = _locate(kind, document, problem["loc"])
                found[where, key] = table, problem, known
        for (where, key), (table, problem, known) in found.items():
            if problem["type"] == "extra_forbidden":
                problems.add(f"{where}unknown key {key!r}. {suggestion(key, known)}")
            elif problem["type"] == "missing":
                problems.add(f"{where}{problem['loc'][-1]} is missing.")
            else:
                problems.add(f"{where}{key} = {table[key]!r:.60} is wrong: {reason(problem)}")
        if any(
            problem["type"] == "missing" or key == "name"
            for (_, key), (_, problem, _) in found.items()
        ):
            problems.raise_if_any()
        for (_, key), (table, _, _) in found.items():
            table.pop(key, None)


def _locate(
    kind: type[BaseModel], document: dict[str, Any], location: tuple[int | str, ...]
) -> tuple[dict[str, Any], str, str, list[str]]:
    """The table and key that pydantic means, words for that place, and the keys allowed there."""
    table, where, (key, *rest) = document, "", location
    while rest and (inner := _section_of(kind, str(key))):
        value, label = table[str(key)], f"{key}: "
        if isinstance(value, list) and isinstance(rest[0], int):
            number = int(rest.pop(0))
            value = value[number]
            label = f"Party {value.get('name', number + 1)!r}: " if isinstance(value, dict) else ""
        rest = [part for part in rest if part != inner.__name__]
        if not (
            isinstance(value, dict) and rest and (rest[0] in value or rest[0] in inner.model_fields)
        ):
            break
        kind, table, where, (key, *rest) = inner, value, where + label, rest
    return table, str(key), where, list(kind.model_fields)


def _section_of(kind: type[BaseModel], key: str) -> type[BaseModel] | None:
    annotation = kind.model_fields[key].annotation
    options = (annotation, *get_args(annotation))
    return next((x for x in options if isinstance(x, type) and issubclass(x, BaseModel)), None)
