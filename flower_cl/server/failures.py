"""Reads what a node sent back, and says why a reply can't be used.

Every reason given here is our own text, never the node's.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, Self, TypeAlias

from flwr.app import Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.errors import PartiesFailed, PartiesUnfit
from flower_cl.protocol.base import Body, Malformed
from flower_cl.protocol.records import Header, from_records
from flower_cl.protocol.replies import Code, Declined
from flower_cl.protocol.requests import Request

Cause: TypeAlias = Code | Literal["gone", "late", "crashed", "malformed"]
NAMELESS = "A node"
START_AGAIN = "delete checkpoint.zip and resume, to start again"

DECLINED: dict[Code, str] = {
    "approval": "waits for its owner to approve the run, with flower-cl approve",
    "bad-key": (
        "refused a key that its member list doesn't have: if a key was replaced, its owner must "
        "accept that with flower-cl members"
    ),
    "bad-request": "could not read the request",
    "bad-sum": f"refused the sum, which any one party or the relay may have spoiled: {START_AGAIN}",
    "bad-predictions": "was given predictions that it couldn't use, and its own log says whose",
    "budget": "has too little left of its privacy budget, or can't keep count of it",
    "changed": "has other rows or another model than when the run began",
    "disk-full": "has used up the disk space that it allows itself",
    "error": "raised an error, which is in its own log",
    "exchange": "doesn't allow this exchange: set the strategy's exchange to one that it does",
    "family": "takes part only in the other family",
    "few-parties": "refused to go on with fewer parties than it requires",
    "ids": "keeps its pool's ids to itself, and this run needs them",
    "few-rows": "found too few parties with enough train rows, and the same columns, to hide one",
    "missing-ids": "has rows with no id: {count}",
    "no-partner": "names its pool's ids only once another party has shown that it has the same",
    "no-party": "holds no party",
    "other-rows": "has a pool with no ids, and with other rows than in the earlier run",
    "pool": "has the wrong kind of pool for this run, real or synthetic, as its own log explains",
    "private-only": "has a privacy budget, and so takes part only in private sharing",
    "refused": "won't take part, since its owner has refused the run, or approved other settings",
    "repeated-ids": "has rows with a repeated id: {count}",
    "rewound": f"refused to answer a request a second time: {START_AGAIN}",
    "row-cap": "was asked about more rows than it answers for",
    "setup": "is set up wrongly, as its own log explains",
    "state-lost": f"has lost its saved state: {START_AGAIN}",
    "stranger": (
        "refused to send to someone who is no party to the run, or not on its member list: if the "
        "members have changed, its owner must accept that with flower-cl members"
    ),
    "task": "has labels of another task than the run's: set the strategy's task, or its own",
    "too-costly": "refused a request past its limits, as its own log explains",
    "too-few-nodes": "found too few nodes: add --federation-config num-supernodes={count}",
    "view-cap": "was asked for more refitted views than it releases",
}


class Failure(str):
    """Why a reply can't be used. The text completes a sentence about its sender."""

    cause: Cause
    number: int | None

    def __new__(cls, text: str, cause: Cause = "malformed", number: int | None = None) -> Self:
        """Make a failure with a text for people, and a cause for code to test."""
        failure = super().__new__(cls, text)
        failure.cause = cause
        failure.number = number
        return failure

    @property
    def declined(self) -> bool:
        """Whether the party itself said no. Its own log then has the details."""
        return self.cause in DECLINED

    @property
    def may_pass(self) -> bool:
        """Whether the party may well answer the same request later, and so is not dismissed."""
        return self.cause in {"gone", "late", "crashed", "error", "approval", "stranger"}


GONE = Failure("is not connected", "gone")
LATE = Failure("missed the deadline", "late")
MISMATCHED = Failure("has a pool or classes that don't go with the others'")
REFUSED_KEY = Failure(
    "has a key that the others refuse: if it was replaced, each of their owners must accept that "
    "with flower-cl members"
)
_RAISED = Failure("has a ClientApp that failed, or that lacks add_handlers", "crashed")
_FLOWER_ERRORS = {
    ErrorCode.LOAD_CLIENT_APP_EXCEPTION: _RAISED,
    ErrorCode.CLIENT_APP_RAISED_EXCEPTION: _RAISED,
    ErrorCode.CLIENT_APP_CRASHED: Failure("crashed: its process died while it worked", "crashed"),
    # The Simulation Runtime keeps a dead actor, and would give it the same request again and again.
    ErrorCode.UNKNOWN: Failure(
        "lost the process that ran it, as when a Ray worker dies", "crashed"
    ),
}


class Unusable(Exception):
    """Raised for a reply that can't be used."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


def send(grid: Grid, messages: Sequence[Message], timeout: float) -> Iterator[tuple[int, Message]]:
    """Send the messages, and yield each reply with the node to which its request went.

    A sender writes its own node id on a reply, and the SuperLink answers for a dead node under
    another. So only the id of the request tells.
    """
    replies = list(grid.send_and_receive(list(messages), timeout=timeout))
    asked = {message.metadata.message_id: message.metadata.dst_node_id for message in messages}
    nodes = {message.metadata.dst_node_id for message in messages}
    has_ids = len(asked) == len(messages)
    for reply in replies:
        node = asked.get(reply.metadata.reply_to_message_id)
        if not has_ids:  # a Grid of the user's own
            node = reply.metadata.src_node_id
        if node is not None and node in nodes:
            yield node, reply


def read_reply(
    message: Message, request: Request, limit: int = MAX_MESSAGE_BYTES
) -> tuple[Header, Body]:
    """Decode the kind of reply that ``request`` asks for, or raise ``Unusable``."""
    if message.has_error():
        raise Unusable(_FLOWER_ERRORS.get(message.error.code, GONE))
    try:
        header, body = from_records(message.content, limit)
    except Malformed as fault:
        raise Unusable(Failure(f"sent {fault}")) from None
    if isinstance(body, Declined):
        text = DECLINED[body.code].format(count=body.count)
        raise Unusable(Failure(text, body.code, body.count))
    if not isinstance(body, request.reply):
        raise Unusable(Failure("sent the wrong kind of reply"))
    return header, body


def sentences(failures: Mapping[str, str], most: int = 10) -> str:
    """Describe the failures in one line for each reason.

    >>> sentences({"b": GONE, "a": GONE})
    "'a' and 'b': each is not connected."
    """
    by_reason: dict[str, list[str]] = {}
    for name, reason in sorted(failures.items()):
        shown = name if name == NAMELESS else repr(name)
        by_reason.setdefault(reason, []).append(shown)
    return "\n".join(f"{_subject(names, most)} {reason}." for reason, names in by_reason.items())


def _subject(names: list[str], most: int) -> str:
    *others, last = names
    if not others:
        return last
    if len(others) > most:
        last = f"{len(names) - most} more"
    return f"{', '.join(others[:most])} and {last}: each"


@contextmanager
def blaming(parties: Sequence[str], holders: Callable[[str], int] | None = None) -> Iterator[None]:
    """Re-raise a failure in the handshake as ``PartiesUnfit``, naming the parties at fault.

    Where most of those who were given a party's key refuse it, the failure is that party's and not
    theirs. ``holders`` counts them, if they aren't all the parties.
    """
    try:
        yield
    except PartiesFailed as error:
        failures = _blamed(error.failures, parties, holders or (lambda _: len(parties)))
        raise PartiesUnfit(sentences(failures), failures) from None


def _blamed(
    failures: Mapping[str, str], parties: Sequence[str], holders: Callable[[str], int]
) -> dict[str, str]:
    accusers = {
        name: failure.number
        for name, failure in failures.items()
        if isinstance(failure, Failure) and failure.cause == "bad-key"
    }
    for place, count in Counter(accusers.values()).items():
        if place is not None and place < len(parties) and count > holders(parties[place]) / 2:
            rest = {name: x for name, x in failures.items() if accusers.get(name) != place}
            return rest | {parties[place]: REFUSED_KEY}
    return dict(failures)
