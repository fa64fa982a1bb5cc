"""A party's end of an exchange, through which a method reaches the other parties.

There are two operations, and a method's client needs to know nothing of keys or masks:

- ``send`` a payload to some receivers, which ``receive`` it. Open and sealed exchange do this.
- ``add`` whole numbers to a sum, and ``read_sum`` in the next request. Summed exchange does this
  securely, and open exchange in the clear.

``exchange/server.py`` is the coordinator's end.
"""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Whole
from flower_cl.exchange.keys import Keyring, statement
from flower_cl.exchange.masking import Masks
from flower_cl.exchange.members import Membership
from flower_cl.exchange.sealing import offer_secret, seal, take_secret, unseal
from flower_cl.methods import ExchangeName
from flower_cl.party import Party
from flower_cl.privacy.budget import Budget, Charge
from flower_cl.privacy.gate import Gate
from flower_cl.privacy.noise import share_of
from flower_cl.privacy.tally import Tally
from flower_cl.protocol.base import Body, Malformed
from flower_cl.protocol.records import Header, from_bytes, to_bytes
from flower_cl.protocol.replies import Envelope, Payload, Plaintext, Ready, Refusal, RunKey, Sent
from flower_cl.protocol.requests import Config, Delivery, GroupSecret, PeerKeys, Request
from flower_cl.storage.files import content_hash
from flower_cl.storage.state import Saved
from flower_cl.storage.stores import Store

P = TypeVar("P", bound=Body)
V = TypeVar("V")

GROUP_SECRET = "group secret"


@dataclass(frozen=True)
class RequestContext:
    """What a party has at hand for one request.

    Attributes
    ----------
    digest : the request's hash.
    store_of : gives the party's own files of a run, by its id.
    membership : reads the party's own key and its copy of the members, if it has them.
    log_error : writes to the party's own log.
    simulated : whether all the parties have one owner, who needs no proof of who they are.
    late_keys : the peers' keys that came with the request.
    """

    party: Party
    header: Header
    digest: str
    store_of: Callable[[str], Store]
    tally: Tally
    budget: Budget
    membership: Callable[[], Membership | None]
    log_error: Callable[[str], None]
    simulated: bool = False
    late_keys: Mapping[str, RunKey] = field(default_factory=dict)

    @cached_property
    def store(self) -> Store:
        """The party's files of this run."""
        return self.store_of(self.header.run)


@dataclass
class ExchangeState(Saved):
    """What a party remembers of an exchange from one request to the next.

    Attributes
    ----------
    keyring : its keys, unless the exchange is open.
    sequence : the number of the last request that it answered.
    transcript : a hash of every request so far, equal for parties that were told the same.
    group_secret : in hex. With it the parties can read a sum, and the coordinator can't.
    masked_under : the transcript from which the masks of its latest share came.
    """

    file = "exchange.json"

    name: ExchangeName
    keyring: Keyring | None = None
    sequence: int = 0
    transcript: str = ""
    group_secret: str = field(default="", repr=False)
    masked_under: str = ""

    @classmethod
    def begin(cls, config: Config, context: RequestContext) -> Self:
        """Start the exchange that a config asks for, with a fresh key unless it is open."""
        header = context.header
        keyring = None
        if not config.coordinator_reads:
            keyring = Keyring.agree(context.party.name, header.run, config, context.membership())
        transcript = content_hash(statement("votes", header.run, context.digest))
        return cls(config.exchange, keyring, header.sequence, transcript)

    @property
    def peer_keys(self) -> dict[str, str]:
        """Everyone's public key, once those have been passed round."""
        return {} if self.keyring is None else self.keyring.publics


class Exchange(ABC):
    """One party's end of the exchange, for one request. ``exchange_for`` makes the right one.

    Attributes
    ----------
    dropped : the senders whose envelopes it couldn't use, and the receivers whose keys it lacks.
    """

    def __init__(self, state: ExchangeState, context: RequestContext, gate: Gate) -> None:
        self.state = state
        self.context = context
        self.gate = gate
        self.dropped: list[str] = []

    @abstractmethod
    def accept(self) -> Body:
        """The reply to the config."""

    def answer(
        self, request: Request, method: Callable[[Any, "Exchange"], Body], *, rewound: bool = False
    ) -> Body:
        """Answer a request of the handshake, and give any other to the ``method``.

        ``rewound`` says that the party has answered another request with this sequence number.
        """
        state = self.state
        self._check(request, rewound=rewound)
        digest = self.context.digest
        if isinstance(request, GroupSecret):  # all get the same ciphertext, each with its own key
            envelope = request.delivery.envelope
            digest = content_hash(getattr(envelope, "ciphertext", np.empty(0)).tobytes())
        before = state.transcript
        state.transcript = content_hash(
            statement("transcript", before, self.context.header.control, digest)
        )
        try:
            reply = self._handshake(request) or method(request, self)
        except BaseException:
            state.transcript = before
            raise
        state.sequence = self.context.header.sequence
        return reply

    def send(self, payload: Payload, receivers: Sequence[str], topic: str) -> Envelope:
        """Put a payload in an envelope for these receivers, who must expect that ``topic``."""
        raise Malformed(f"a request to send in {self.state.name} exchange")

    def receive(
        self,
        deliveries: Iterable[Delivery],
        kind: type[P],
        topic: str,
        read: Callable[[str, P], V],
        *,
        of_any_age: bool = False,
    ) -> dict[str, V]:
        """Open the payloads that were sent in the request before, and ``read`` each, by sender.

        ``read`` raises ``Malformed`` for a payload that can't be right. A receiver can't tell a bad
        sender from a bad coordinator, so it goes on without that payload, and notes the sender.
        """
        received = {}
        for delivery in deliveries:
            sender = delivery.sender
            sequence = delivery.sequence if of_any_age else self.context.header.sequence - 1
            try:
                received[sender] = read(sender, self._open(delivery, kind, sequence, topic))
            except Malformed as fault:
                self._drop(sender, f"It dropped the predictions of {sender!r}: it got {fault}.")
        return received

    def add(self, values: Whole) -> NDArray[Any]:
        """Add these values to a sum over the parties, and return the share that the party sends."""
        raise Malformed(f"a request to sum in {self.state.name} exchange")

    def read_sum(self, total: NDArray[Any] | None, length: int) -> Whole:
        """Recover from the shares' total the sum to which it last added ``length`` values."""
        raise Malformed(f"a request to sum in {self.state.name} exchange")

    def add_with_noise(
        self, values: Whole, scale: int, question: Sequence[object]
    ) -> tuple[Whole, NDArray[Any]]:
        """Charge the privacy budget, add noise, and return the noisy values and their share.

        The budget keeps the noisy values for each ``question``, so a request that is answered anew
        costs nothing more. In a secure sum the parties share the noise out, if they know each
        other: with no consortium file, the others could be the coordinator, and add none.
        """
        context = self.context
        keys = self.state.peer_keys
        shares_noise = bool(keys) and (context.membership() is not None or context.simulated)
        asked = statement("question", context.header.run, *question, scale, sorted(keys))
        charge = Charge(
            context.header.run,
            self.state.transcript,
            scale,
            question=content_hash(asked),
            share=share_of(scale, len(keys)) if shares_noise else None,
            keys=keys if shares_noise else {},
        )
        noisy = self.gate.with_noise(values, charge)
        return noisy, self.add(noisy)

    def _drop(self, peer: str, why: str) -> None:
        if peer not in self.dropped:
            bisect.insort(self.dropped, peer)
            self.context.log_error(why)

    def _check(self, request: Request, *, rewound: bool) -> None:
        if self.state.name not in request.exchanges:
            raise Malformed(f"a request that has no place in {self.state.name} exchange")

    def _handshake(self, request: Request) -> Body | None:
        return None

    def _open(self, delivery: Delivery, kind: type[P], sequence: int, topic: str) -> P:
        raise Malformed(f"an envelope in {self.state.name} exchange")


class OpenExchange(Exchange):
    """Payloads and shares travel in the clear, so the coordinator reads them."""

    def accept(self) -> Body:
        return Ready()

    def send(self, payload: Payload, receivers: Sequence[str], topic: str) -> Envelope:
        return Plaintext(payload=payload)  # which passes the gate along with the reply

    def add(self, values: Whole) -> NDArray[Any]:
        return values

    def read_sum(self, total: NDArray[Any] | None, length: int) -> Whole:
        if total is None or total.dtype != np.int64 or total.shape != (length,):
            raise Malformed("a sum of the wrong shape")
        return total

    def _open(self, delivery: Delivery, kind: type[P], sequence: int, topic: str) -> P:
        payload = getattr(delivery.envelope, "payload", None)
        if not isinstance(payload, kind):
            raise Malformed("the wrong kind of envelope")
        return payload


class _KeyedExchange(Exchange):
    """What sealed and summed exchange share: a key for the run, and the others' keys."""

    @property
    def _keyring(self) -> Keyring:
        assert self.state.keyring is not None
        return self.state.keyring

    def accept(self) -> Body:
        return self._keyring.offer(self.context.membership())

    def _check(self, request: Request, *, rewound: bool) -> None:
        super()._check(request, rewound=rewound)
        if not (self._keyring.publics or isinstance(request, PeerKeys)):
            raise Malformed("a request before the keys have been passed round")


class SealedExchange(_KeyedExchange):
    """Each payload is encrypted for its receivers, and bound to its topic and sequence number.

    Parties may come and go. A party sends nothing to a peer whose key it lacks or refuses, and goes
    on with the others, so that one peer can't stop it.
    """

    def send(self, payload: Payload, receivers: Sequence[str], topic: str) -> Envelope:
        keyring = self._keyring
        keyring.check_receivers(receivers)  # before the gate charges for it
        for name in receivers:
            if name not in keyring.publics:
                self._drop(name, f"It sent nothing to {name!r}, for whom it has no sound key.")
        known = [name for name in receivers if name in keyring.publics]
        content = to_bytes(self.gate.release_to_peers(payload).body)
        return seal(keyring, content, known, self.context.header.sequence, topic)

    def _check(self, request: Request, *, rewound: bool) -> None:
        membership = self.context.membership()
        for name in self._keyring.forget_former(membership):
            self._drop(name, f"It dropped {name!r}, whose key has left its consortium file.")
        for name, key in self.context.late_keys.items():
            self._keyring.check_receivers([name])
            try:
                self._keyring.accept({name: key}, membership)
            except Refusal as refusal:
                self._drop(name, str(refusal))
        super()._check(request, rewound=rewound)

    def _handshake(self, request: Request) -> Body | None:
        if not isinstance(request, PeerKeys):
            return None
        self._keyring.accept(request.keys, self.context.membership())
        return Sent()

    def _open(self, delivery: Delivery, kind: type[P], sequence: int, topic: str) -> P:
        self._keyring.check_receivers([delivery.sender])
        content = unseal(self._keyring, delivery.sender, delivery.envelope, sequence, topic)
        return from_bytes(content, kind)


class SummedExchange(_KeyedExchange):
    """Each share is masked, so that only the parties can read the sum, and nobody a single share.

    A party answers each sequence number once, since two sums could differ by one party's values.
    A private run may be rewound, since the same noisy values then leave again.
    """

    def add(self, values: Whole) -> NDArray[Any]:
        state = self.state
        if not state.masked_under:
            # The ciphertext doesn't stand for the secret: AES-GCM lets the first party make one
            # that opens under two keys. Shares with different tags could then leave under one mask.
            opened = statement("opened secret", state.transcript, state.group_secret)
            state.transcript = content_hash(opened)
        if state.masked_under == state.transcript:
            raise RuntimeError("A method adds to one sum in a request: a mask is used only once.")
        state.masked_under = state.transcript
        return self._masks().cover(values)

    def read_sum(self, total: NDArray[Any] | None, length: int) -> Whole:
        return self._masks().uncover(total, length)

    def _check(self, request: Request, *, rewound: bool) -> None:
        state = self.state
        sequence = self.context.header.sequence
        if not self.gate.private and (rewound or sequence != state.sequence + 1):
            raise Refusal(
                "rewound",
                f"It was asked to answer request {sequence} anew, or out of order. "
                "A second sum for one request could give a party's values away.",
            )
        super()._check(request, rewound=rewound)
        self._keyring.check_members(self.context.membership())
        is_due = isinstance(request, PeerKeys) == (not state.peer_keys)
        if state.peer_keys:
            is_due &= isinstance(request, GroupSecret) == (not state.group_secret)
        if not is_due:
            raise Malformed("a request that has no place in summed exchange, or not now")

    def _handshake(self, request: Request) -> Body | None:
        sequence = self.context.header.sequence
        if isinstance(request, PeerKeys):
            self._keyring.accept_all(request.keys, self.context.membership())
            return offer_secret(self._keyring, sequence, GROUP_SECRET)
        if not isinstance(request, GroupSecret):
            return None
        try:
            secret = take_secret(self._keyring, request.delivery, sequence - 1, GROUP_SECRET)
        except Malformed as fault:
            raise Refusal("bad-sum", f"For the group's secret it got {fault}.") from None
        self.state.group_secret = secret
        return Ready()

    def _masks(self) -> Masks:
        return Masks(self._keyring, bytes.fromhex(self.state.group_secret), self.state.masked_under)


EXCHANGES: dict[ExchangeName, type[Exchange]] = {
    "open": OpenExchange,
    "sealed": SealedExchange,
    "summed": SummedExchange,
}


def exchange_for(state: ExchangeState, context: RequestContext, gate: Gate) -> Exchange:
    """The party's end of the exchange that is in this state, for one request."""
    return EXCHANGES[state.name](state, context, gate)
