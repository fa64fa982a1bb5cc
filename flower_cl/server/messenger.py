"""Sends numbered requests to parties that may be slow, wrong or away, and checks their replies."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from flwr.app import Message

from flower_cl.errors import PartiesFailed
from flower_cl.exchange.server import Router
from flower_cl.protocol.base import Malformed, WithTag
from flower_cl.protocol.records import ACTION, Header, Packer, from_records, size, to_records
from flower_cl.protocol.replies import Envelope
from flower_cl.protocol.requests import Config, Delivery, Request, Save
from flower_cl.server.failures import (
    GONE,
    LATE,
    Failure,
    Unusable,
    blaming,
    read_reply,
    send,
    sentences,
)
from flower_cl.server.nodes import (
    GRACE_SECONDS,
    POLL_SECONDS,
    FaultTolerance,
    Nodes,
)
from flower_cl.storage.state import Saved

Check: TypeAlias = Callable[[str, Any, Any], None]
"""``check(party, request, reply)`` raises ``Malformed`` for a reply that can't be right."""


@dataclass(frozen=True)
class SentConfig:
    """A config with the numbers under which it was sent, so that a late party can get the same."""

    config: WithTag[Config]
    sequence: int
    control: int


@dataclass
class Progress(Saved):
    """The count of the run's requests, and the last one that each party answered.

    Attributes
    ----------
    sequence : the number of the latest request.
    answered : the latest that each party answered.
    control : how many of them only passed keys or sums, and trained nothing.
    configs : the run's config and any renewal. A party has joined once it has answered them all.
    """

    file = "progress.json"

    sequence: int = 0
    answered: dict[str, int] = field(default_factory=dict)
    control: int = 0
    configs: list[SentConfig] = field(default_factory=list)

    def has_joined(self, name: str) -> bool:
        """Whether the party holds the run's config."""
        return not self.configs or self.answered.get(name, 0) >= self.configs[-1].sequence


@dataclass(frozen=True)
class _Step:
    """The requests of one sequence number. ``excused`` more parties count against the quorum."""

    requests: Mapping[str, Request] = field(default_factory=dict)
    sequence: int = 0
    control: int = 0
    last: bool = False
    excused: int = 0


class Messenger:
    """Asks the parties in three steps: ``address``, ``deliver`` and ``read``.

    They are apart because Flower's hooks come between them. The ``router`` carries the exchange,
    and ``stage`` names the method that answers, if that isn't the run's own.

    Attributes
    ----------
    while_waiting : is called while the run is below its quorum, and may bring in late parties.
    """

    def __init__(
        self,
        nodes: Nodes,
        tolerance: FaultTolerance,
        config: Config,
        check: Check,
        progress: Progress | None = None,
        stage: str | None = None,
        router: Router | None = None,
    ) -> None:
        self.nodes = nodes
        self.tolerance = tolerance
        self.router = router or Router(config)
        self.progress = progress = progress or Progress()
        self.settled = progress.sequence
        self.unsaved: set[str] = set()
        self.failures: dict[str, Failure] = {}
        self.bytes_sent = Counter[str]()
        self.bytes_received = Counter[str]()
        self.while_waiting: Callable[[], None] = lambda: None
        self._stage = stage
        self._check = check
        self._step = _Step()
        self._lost = set(nodes.missing)
        self._failed_to_join: dict[str, Failure] = {}

    def handshake(
        self,
        config: Config,
        names: Collection[str] = (),
        *,
        everyone: bool = True,
        last: bool = False,
    ) -> None:
        """Send the config to these parties, or to all who are met, and pass their keys round.

        Unless ``everyone`` must answer, a party whose failure may pass can join later.
        """

        def ask(requests: Mapping[str, Request]) -> dict[str, Any]:
            others = () if everyone else set(self.nodes.names) - requests.keys()
            messages = self.address(requests, without=others, last=last)
            replies = self.read(self.deliver(messages, everyone=everyone))
            failures, self.failures = self.failures, {}
            if not all(why.may_pass for why in failures.values()):
                raise PartiesFailed(sentences(failures), failures)
            return replies

        progress = self.progress
        with blaming(config.parties, self.router.holders_of):
            keys = ask(dict.fromkeys(names or self.nodes.profiles, config))
            progress.configs.append(SentConfig(config, progress.sequence, progress.control))
            self.router.take_keys(keys, progress.sequence)
            self.router.pass_keys(ask)

    def bring_in(self, names: Collection[str]) -> dict[str, Failure]:
        """Send late parties the configs that they lack, and return the failures.

        These go under their first numbers, so the rounds' numbers and seeds are as without them.
        """
        progress = self.progress
        failures: dict[str, Failure] = {}
        for sent in progress.configs:
            lacking = [x for x in names if progress.answered.get(x, 0) < sent.sequence]
            requests = {name: sent.config for name in lacking if name not in failures}
            step = _Step(requests, sent.sequence, sent.control)
            accepted, failed = self._collect(step, self._messages(step, requests), requests)
            failures |= failed
            if sent is progress.configs[-1]:
                self.router.take_keys(self.read(accepted.values()), progress.sequence)
        self._failed_to_join = failures
        return failures

    def present(self) -> set[str]:
        """The parties that are connected, after greeting any new node that may be a lost one's."""
        nodes = self.nodes
        connected = nodes.connected()
        self._lost |= nodes.ids.keys() - connected
        if not self._lost and not nodes.missing:
            return connected
        nodes.greet(self._lost, timeout=self.tolerance.greeting)
        return nodes.connected()

    def ask(self, requests: Mapping[str, Request], *, everyone: bool = False) -> dict[str, Any]:
        """Address and deliver the requests, and return the decoded replies by party."""
        return self.read(self.deliver(self.address(requests), everyone=everyone))

    def ask_everyone(self, request: Request) -> dict[str, Any]:
        """Send one request to all who have joined and been met, each of whom must answer."""
        names = filter(self.progress.has_joined, self.nodes.profiles)
        return self.ask(dict.fromkeys(names, request), everyone=True)

    def address(
        self, requests: Mapping[str, Request], without: Collection[str] = (), *, last: bool = False
    ) -> list[Message]:
        """Make the messages for the connected parties. Those ``without`` count against the quorum.

        ``last`` tells the parties that only the finishing will follow.
        """
        progress = self.progress
        requests = {name: x for name, x in requests.items() if name not in without}
        if requests:
            request = next(iter(requests.values()))
            progress.sequence += not isinstance(request, Save)
            progress.control += request.control
        self._step = _Step(requests, progress.sequence, progress.control, last, len(without))
        return self._messages(self._step, requests)

    def deliver(
        self, messages: Iterable[Message], *, everyone: bool = False, is_final: bool = False
    ) -> list[Message]:
        """Send the messages, and return the usable replies.

        Below the quorum, it waits for the parties that are away, and then gives up. A request that
        ``is_final`` is also sent again for as long as parties keep coming back.
        """
        step, self._step = self._step, _Step()
        spare = 0 if everyone else len(self.nodes.names) - self.tolerance.quorum - step.excused
        accepted, failures = self._collect(step, list(messages), step.requests)

        began = last_return = time.monotonic()
        while failures and time.monotonic() - began < self._patience(failures.values(), spare):
            self.nodes.show_status(self.failures | failures)
            if len(failures) > spare:
                again = [x for x, why in failures.items() if why.cause in {"gone", "approval"}]
                if len(failures) - len(again) > spare:
                    break
                self.while_waiting()
            else:
                again = [x for x, why in failures.items() if why.cause in {"gone", "crashed"}]
                again = list(filter(self.progress.has_joined, again))
                if not (is_final and again and time.monotonic() - last_return < GRACE_SECONDS):
                    break
            time.sleep(POLL_SECONDS)
            back, still_failing = self._collect(step, self._messages(step, again), again)
            accepted |= back
            failures = {x: why for x, why in (failures | still_failing).items() if x not in back}
            if back:
                last_return = time.monotonic()

        if len(failures) > spare:
            asked = len(step.requests)
            count = f"{len(accepted)} of {asked} parties answered, and {asked - spare} must."
            raise PartiesFailed(f"{count}\n{sentences(failures)}", failures)
        self.failures |= failures
        return [accepted[name] for name in sorted(accepted)]

    def read(self, replies: Iterable[Message]) -> dict[str, Any]:
        """Decode delivered replies, by party in the order of their names."""
        bodies = {}
        for reply in replies:
            header, body = from_records(reply.content)
            bodies[header.party] = body
        return {name: bodies[name] for name in sorted(bodies)}

    def delivery(self, sender: str, envelope: Envelope) -> Delivery:
        """Add the sender and the sequence number to an envelope from the latest replies."""
        return Delivery(sender=sender, sequence=self.progress.sequence, envelope=envelope)

    def reasons(self, names: Iterable[str]) -> dict[str, Failure]:
        """Why each of these parties can't be sent a request."""
        known = self._failed_to_join | self.nodes.missing | self.nodes.dismissed
        return {name: known.get(name, GONE) for name in names}

    def _patience(self, failures: Collection[Failure], spare: int) -> float:
        """How long to wait, which is longer if approvals alone would make up the quorum."""
        lacks_only_approval = sum(why.cause != "approval" for why in failures) <= spare
        return max(self.tolerance.wait, self.tolerance.approval_wait * lacks_only_approval)

    def _messages(self, step: _Step, names: Collection[str]) -> list[Message]:
        present = self.present() if names else set()
        ttl = self.tolerance.deadline + 60
        pack = Packer()
        messages = []
        for name in names:
            request = step.requests[name]
            if name not in present:
                continue
            if not (isinstance(request, Config) or self.progress.has_joined(name)):
                continue
            answered = self.progress.answered.get(name, 0)
            header = Header(
                run=self.nodes.run,
                stage=self._stage,
                sequence=step.sequence,
                control=step.control,
                after=answered,
                settled=self.settled,
                last=step.last,
            )
            content = to_records(header, self.router.with_keys(name, request, answered), pack)
            node = self.nodes.ids[name]
            messages.append(Message(content, node, f"{request.category}.{ACTION}", ttl=ttl))
        return messages

    def _collect(
        self, step: _Step, messages: list[Message], names: Iterable[str]
    ) -> tuple[dict[str, Message], dict[str, Failure]]:
        name_at = {node: name for name, node in self.nodes.ids.items()}
        sent = {name_at[message.metadata.dst_node_id]: message for message in messages}
        failures = self.reasons(names) | dict.fromkeys(sent, LATE)
        accepted: dict[str, Message] = {}
        if not messages:
            return accepted, failures

        for node, reply in send(self.nodes.grid, messages, self.tolerance.deadline):
            name = name_at[node]
            if name in accepted:
                continue
            try:
                self._accept(step, name, sent[name], reply)
            except Unusable as fault:
                failures[name] = fault.failure
            else:
                accepted[name] = reply
                del failures[name]
        self._lost = (self._lost | set(failures)) - set(accepted)
        return accepted, failures

    def _accept(self, step: _Step, name: str, message: Message, reply: Message) -> None:
        request = step.requests[name]
        header, body = read_reply(reply, request, self.tolerance.reply_bytes)
        if (header.run, header.sequence) != (self.nodes.run, step.sequence):
            raise Unusable(LATE)
        if header.party != name:
            raise Unusable(Failure("answered under another name"))
        try:
            self.router.check_handshake(name, request, body)
            self._check(name, request, body)
        except Malformed as fault:
            raise Unusable(Failure(f"sent {fault}")) from None

        self.unsaved.discard(name)
        if isinstance(request, Save):
            return
        if not header.saved:
            self.unsaved.add(name)
        self.progress.answered[name] = step.sequence
        self.router.note_dropped(name, body)
        self.bytes_received[name] += size(message.content)
        self.bytes_sent[name] += size(reply.content)
