"""What sealed and summed exchange share: a key for the run, and the others' keys."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from flower_cl.client.base import Participant
from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.links.open import Link, Occasion
from flower_cl.protocol.messages import Body, Request
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import Delivery, Introductions, Sealed
from flower_cl.storage.files import Files

P = TypeVar("P", bound=Participant[Any])
V = TypeVar("V")


class KeyedLink(Link[P]):
    """No open request reaches its participant from outside."""

    def __init__(self, participant: P, keyring: Keyring) -> None:
        super().__init__(participant)
        self.keyring = keyring

    def accept(self, occasion: Occasion) -> Body:
        return self.keyring.offer(occasion.membership())

    def answer(self, request: Request, occasion: Occasion) -> Body:
        if not isinstance(request, Introductions):
            exchange = self.participant.terms.exchange
            raise Malformed(f"a request that has no place in {exchange} exchange, or not now")
        self.keyring.accept(request.keys, occasion.membership())
        return Sealed()

    def dump(self) -> Files:
        return super().dump() | self.keyring.dump()


class SealedLink(KeyedLink[P]):
    """A party that opens its peers' predictions itself."""

    def open_all(
        self,
        deliveries: Iterable[Delivery],
        read: Callable[[Delivery], V],
        occasion: Occasion,
        dropped: set[str],
    ) -> dict[str, V]:
        """The voices that can be ``read``, by sender. The others' senders join ``dropped``.

        A listener can't tell a bad sender from a bad coordinator, so it goes on without the voice.
        """
        voices = {}
        for delivery in deliveries:
            sender = delivery.sender
            self.keyring.check_listeners([sender])
            try:
                voices[sender] = read(delivery)
            except Malformed as fault:
                if sender not in dropped:
                    occasion.complain(f"It dropped the voice of {sender!r}: it got {fault}.")
                dropped.add(sender)
        return voices
