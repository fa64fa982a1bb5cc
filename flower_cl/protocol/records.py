"""Converts messages to and from Flower's records: a header, a JSON body, and its arrays."""

import io
import json
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from numpy.typing import NDArray
from pydantic import Field, ValidationError

from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.core.settings import Natural
from flower_cl.migrations.checkpoints import upgraded_payload
from flower_cl.protocol.base import Body, Malformed, RunId, body_class, tag_of
from flower_cl.protocol.replies import Declined
from flower_cl.protocol.requests import MethodName
from flower_cl.storage.files import Files, content_hash, pack_arrays

VERSION = 6
ACTION = "flower_cl"
TEXT = "flower_cl"
ARRAYS = "flower_cl.arrays"
LONG_TEXT = "flower_cl.long"
LONG_TEXT_BYTES = 4 * 1024**2
"""A longer body travels as an array, which Flower cuts into pieces. Other records go whole."""

PADDING_BYTES = 512
MAGIC = np.lib.format.magic(1, 0)
LENGTH_BYTES = 2

B = TypeVar("B", bound=Body)


class Header(Body):
    """Where a message stands in a run. Every version of the protocol keeps the first two fields.

    Attributes
    ----------
    party : the sender of a reply.
    run : our own id, which outlasts Flower's when a run is resumed.
    stage : the method that answers, if it is one that runs before or after the run itself.
    sequence : counts the requests that the coordinator has made of the parties.
    control : how many of those only passed keys or sums.
    last : whether only ``Finish`` is to follow.
    after : the last sequence number that this party is known to have answered.
    settled : the sequence number of the coordinator's checkpoint. Earlier states can be forgotten.
    saved : whether the sender's state would now outlast its process.
    """

    version: int = VERSION
    party: Annotated[str, Field(max_length=100)] = ""
    run: RunId = "0" * 12
    stage: MethodName | None = None
    sequence: Natural = 0
    control: Natural = 0
    last: bool = False
    after: Natural = 0
    settled: Natural = 0
    saved: bool = True


class Packer:
    """Packs an array once, however many messages cite it, so that they all share its bytes."""

    def __init__(self) -> None:
        self._packed: dict[int, tuple[Any, Array]] = {}

    def __call__(self, values: Any) -> Array:
        """Return an array for one record, which a mod may change without changing the others."""
        if id(values) not in self._packed:  # the values are kept, so that no other gets their id
            self._packed[id(values)] = (values, Array(values))
        _, packed = self._packed[id(values)]
        return Array(packed.dtype, packed.shape, packed.stype, packed.data)


def to_records(header: Header, body: Body, pack: Callable[[Any], Array] = Array) -> RecordDict:
    """Encode a header and a body as a message's content."""
    text, arrays = _write(body)
    # Flower can't count the bytes of an empty string.
    fields = {key: value for key, value in header.model_dump().items() if value not in ("", None)}
    record = ConfigRecord({**fields, "kind": tag_of(body)})
    cited = ArrayRecord({key: pack(array) for key, array in arrays.items()})
    content = RecordDict({TEXT: record, ARRAYS: cited})
    if len(text) > LONG_TEXT_BYTES:
        encoded = text.encode()
        content[LONG_TEXT] = ArrayRecord({"body": Array("uint8", (len(encoded),), "json", encoded)})
    else:
        record["body"] = text
    return content


def from_records(content: RecordDict, limit: int = MAX_MESSAGE_BYTES) -> tuple[Header, Body]:
    """Decode a message, or raise ``Malformed``. A mod's own records are ignored."""
    fields: dict[str, Any] = dict(content.config_records.get(TEXT, {}))
    _check_version(fields.get("version"))
    if size(content) > limit:
        raise Malformed(f"a message past the limit of {limit:,} bytes")
    kind = fields.pop("kind", None)
    fields.pop("body", None)
    text = _text(content)
    if not text:
        raise Malformed("a message with no body")
    try:
        header = Header.model_validate(fields)
    except ValidationError as error:
        raise Malformed("an invalid header") from error

    arrays = dict(content.array_records.get(ARRAYS, {}))
    body = _read(
        lambda: body_class(kind), text, lambda key: read_npy(io.BytesIO(arrays.pop(key).data))
    )
    if arrays:
        raise Malformed("arrays that were not asked for")
    return header, body


def sender(content: RecordDict) -> str:
    """The name on a reply, even one that can't be read."""
    name = content.config_records.get(TEXT, ConfigRecord()).get("party")
    return name if isinstance(name, str) else ""


def is_declined(content: RecordDict) -> bool:
    """Whether one of our own replies is a refusal."""
    return bool(content.config_records[TEXT]["kind"] == Declined.tag)


def size(content: RecordDict) -> int:
    """The bytes of a message's body and arrays."""
    arrays = content.array_records.get(ARRAYS, ArrayRecord()).values()
    return len(_text(content)) + sum(len(array.data) for array in arrays)


def to_files(content: RecordDict) -> Files:
    """A message's kind, body and arrays as files, without its header."""
    arrays = content.array_records.get(ARRAYS, ArrayRecord())
    return {
        "kind": str(content.config_records[TEXT]["kind"]).encode(),
        "body.json": _text(content),
        **{f"{key}.npy": array.data for key, array in arrays.items()},
    }


def body_hash(body: Body) -> str:
    """A hash of a body, which is equal for all the parties that were sent the same."""
    text, arrays = _write(body)
    return content_hash(tag_of(body).encode(), text.encode(), *pack_arrays(arrays).values())


def to_bytes(body: Body) -> bytes:
    """Encode a body for sealing. Its text is padded, so that its length hides a count's size."""
    text, arrays = _write(body)
    padding = " " * (-len(text) % PADDING_BYTES)
    return b"".join([f"{text}{padding}\n".encode(), *pack_arrays(arrays).values()])


def from_bytes(content: bytes, kind: type[B]) -> B:
    """Decode what ``to_bytes`` gave, or raise ``Malformed``."""
    stream = io.BytesIO(content)
    body = _read(lambda: kind, stream.readline(), lambda _: read_npy(stream), upgraded_payload)
    assert isinstance(body, kind)
    return body


def _check_version(version: object) -> None:
    if version == VERSION:
        return
    if type(version) is not int:
        raise Malformed(f"a message in another protocol than version {VERSION}")
    where = "there" if version < VERSION else "here"
    raise Malformed(
        f"a message in protocol version {version}, not version {VERSION}: upgrade flower-cl {where}"
    )


def _text(content: RecordDict) -> bytes:
    """A message's JSON, whichever way it came. Empty unless it came in exactly one."""
    short = content.config_records.get(TEXT, ConfigRecord()).get("body")
    long = content.array_records.get(LONG_TEXT, ArrayRecord())
    if isinstance(short, str) and not long:
        return short.encode(errors="surrogatepass")
    if short is None and list(long) == ["body"]:
        return long["body"].data
    return b""


def _write(body: Body) -> tuple[str, dict[str, Any]]:
    arrays: dict[str, Any] = {}

    def cite(array: Any) -> dict[str, str]:
        key = str(len(arrays))
        arrays[key] = array
        return {"array": key}

    return json.dumps(body.model_dump(), default=cite, separators=(",", ":")), arrays


def _read(
    find_class: Callable[[], type[Body]],
    text: Any,
    load: Callable[[str], Any],
    upgrade: Callable[[Any], Any] = lambda document: document,
) -> Body:
    def cited(item: dict[str, Any]) -> Any:
        key = item.get("array")
        # A party may be called "array", but its wrapped key is far longer than any citation.
        if len(item) == 1 and isinstance(key, str) and len(key) < 10:
            return load(key)
        return item

    try:
        kind = find_class()
        with np.errstate(all="ignore"):
            return kind.model_validate(upgrade(json.loads(text, object_hook=cited)))
    except ValidationError as error:
        place = error.errors()[0]["loc"]
        is_ours = bool(place) and place[0] in kind.model_fields
        raise Malformed(f"an invalid {place[0] if is_ours else 'field'}") from error
    except Exception as error:  # bad JSON and bad .npy files raise many kinds
        raise Malformed("an unreadable message") from error


def read_npy(stream: io.BytesIO) -> NDArray[Any]:
    """Read the next .npy array. It is never larger than its bytes, and nothing is unpickled.

    NumPy parses a header as Python source, which takes longer than decrypting an envelope. Many
    arrays have the same header, so the parsed ones are cached.

    >>> stream = io.BytesIO()
    >>> np.save(stream, np.eye(2, 3).T)
    >>> read_npy(io.BytesIO(stream.getvalue())).tolist()
    [[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]
    """
    if stream.read(len(MAGIC)) != MAGIC:
        raise ValueError("not version 1.0 of .npy")
    length = stream.read(LENGTH_BYTES)
    shape, by_columns, dtype = _parsed(length + stream.read(int.from_bytes(length, "little")))
    values = np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype)
    return values.copy().reshape(shape, order="F" if by_columns else "C")


@lru_cache(maxsize=64)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))
