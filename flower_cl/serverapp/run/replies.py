"""Reading what a node sent back. Every reason given here is our own text, never the node's."""

from flwr.app import Message
from flwr.common.constant import ErrorCode

from flower_cl.base.limits import MAX_MESSAGE_BYTES
from flower_cl.protocol.messages import Body, Declined, Request
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.records import Header, from_records

GONE, LATE = "is not connected", "missed the deadline"
CRASHED = "has a ClientApp that failed, or that lacks add_handlers"
NO_PARTY = "holds no party"
DECLINED = {
    "bad-request": "could not read the request",
    "changed": "has other rows or another model than when the run began",
    "error": "raised an error, which is in its own log",
    "missing-ids": "has rows with no id: {count}",
    "no-party": NO_PARTY,
    "repeated-ids": "has rows with a repeated id: {count}",
    "row-cap": "was asked about more rows than it answers for",
    "setup": "is set up wrongly, as its own log explains",
    "state-lost": "has lost its saved state",
    "too-few-nodes": "found too few nodes: add --federation-config num-supernodes={count}",
}


class Unusable(Exception):
    """A reply that counts as none. The text completes a sentence about its sender."""


def read_reply(
    message: Message, request: Request, limit: int = MAX_MESSAGE_BYTES
) -> tuple[Header, Body]:
    if message.has_error():
        raised = {ErrorCode.LOAD_CLIENT_APP_EXCEPTION, ErrorCode.CLIENT_APP_RAISED_EXCEPTION}
        raise Unusable(CRASHED if message.error.code in raised else GONE)
    try:
        header, body = from_records(message.content, limit)
    except Malformed as fault:
        raise Unusable(f"sent {fault}") from None
    if isinstance(body, Declined):
        raise Unusable(DECLINED[body.code].format(count=body.count))
    if not isinstance(body, request.reply):
        raise Unusable("sent the wrong kind of reply")
    return header, body
