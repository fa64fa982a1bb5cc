"""Messages to and from Flower's records: a header, a JSON body, and the arrays that it cites."""

import json
from typing import Annotated, Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import Field, ValidationError

from flower_cl.base.limits import MAX_MESSAGE_BYTES
from flower_cl.base.settings import Natural
from flower_cl.protocol import messages
from flower_cl.protocol.messages import VERSION, Body
from flower_cl.protocol.packing import Malformed
from flower_cl.storage.files import Files, unpack_arrays

ACTION = "flower_cl"
TEXT, ARRAYS = "flower_cl", "flower_cl.arrays"
KINDS = {
    name: kind
    for name, kind in vars(messages).items()
    if isinstance(kind, type) and issubclass(kind, Body)
}


class Header(Body):
    """Where a message stands in a run. Every version of the protocol keeps the first two fields.

    Attributes
    ----------
    party : the sender of a reply.
    run : our own id, which outlasts Flower's when a run is resumed.
    turn : counts the exchanges.
    aside : how many of them only passed keys or sums. Seeds skip those.
    last : whether only the finishing is to follow.
    after : the last turn that this party is known to have answered.
    settled : the turn of the coordinator's checkpoint. Earlier states can be forgotten.
    saved : whether the sender's state would now outlast its process.
    """

    version: int = VERSION
    party: Annotated[str, Field(max_length=100)] = ""
    run: Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")] = "0" * 12
    turn: Natural = 0
    aside: Natural = 0
    last: bool = False
    after: Natural = 0
    settled: Natural = 0
    saved: bool = True


def to_records(header: Header, body: Body) -> RecordDict:
    arrays: dict[str, Array] = {}

    def cite(array: Any) -> dict[str, str]:
        arrays[key := str(len(arrays))] = Array(array)
        return {"array": key}

    text = json.dumps(body.model_dump(), default=cite, separators=(",", ":"))
    # Flower can't count the bytes of an empty string.
    fields = {key: value for key, value in header.model_dump().items() if value != ""}
    record = ConfigRecord({**fields, "kind": type(body).__name__, "body": text})
    return RecordDict({TEXT: record, ARRAYS: ArrayRecord(arrays)})


def from_records(content: RecordDict, limit: int = MAX_MESSAGE_BYTES) -> tuple[Header, Body]:
    """A valid message, or ``Malformed``. Records that aren't ours, as from a mod, are ignored."""
    fields: dict[str, Any] = dict(content.config_records.get(TEXT, {}))
    if (version := fields.get("version")) != VERSION:
        spoken = f"protocol version {version}" if type(version) is int else "another protocol"
        raise Malformed(f"a message in {spoken}, not version {VERSION}")
    if size(content) > limit:
        raise Malformed(f"a message past the limit of {limit:,} bytes")
    arrays = dict(content.array_records.get(ARRAYS, {}))

    def cited(item: dict[str, Any]) -> Any:
        if item.keys() != {"array"} or not isinstance(item["array"], str):
            return item
        return arrays.pop(item["array"]).numpy()

    try:
        kind, text = KINDS[fields.pop("kind")], fields.pop("body")
        header = Header.model_validate(fields)
        with np.errstate(all="ignore"):
            body = kind.model_validate(json.loads(text, object_hook=cited))
    except ValidationError as error:
        where = error.errors()[0]["loc"][:1]
        field = where[0] if where and where[0] in kind.model_fields else "field"
        raise Malformed(f"an invalid {field}") from error
    except Exception as error:  # bad JSON and bad .npy files raise many kinds
        raise Malformed("an unreadable message") from error
    if arrays:
        raise Malformed("arrays that were not asked for")
    return header, body


def sender(content: RecordDict) -> str:
    """The name on a reply, even one that can't be read."""
    name = content.config_records.get(TEXT, ConfigRecord()).get("party")
    return name if isinstance(name, str) else ""


def size(content: RecordDict) -> int:
    """The bytes of a message's body and arrays."""
    body = content.config_records.get(TEXT, ConfigRecord()).get("body")
    arrays = content.array_records.get(ARRAYS, ArrayRecord()).values()
    return (len(body) if isinstance(body, str) else 0) + sum(len(array.data) for array in arrays)


def to_files(content: RecordDict) -> Files:
    """A message's kind, body and arrays as files, without its header."""
    text = content.config_records[TEXT]
    arrays = {f"{key}.npy": array.data for key, array in content.array_records[ARRAYS].items()}
    return {"kind": str(text["kind"]).encode(), "body.json": str(text["body"]).encode(), **arrays}


def dump_body(body: Body) -> Files:
    return to_files(to_records(Header(), body))


def restore_body(files: Files) -> Any:
    text: dict[str, Any] = {
        "version": VERSION,
        "kind": files["kind"].decode(),
        "body": files["body.json"].decode(),
    }
    arrays = {key: Array(array) for key, array in unpack_arrays(files).items()}
    return from_records(RecordDict({TEXT: ConfigRecord(text), ARRAYS: ArrayRecord(arrays)}))[1]
