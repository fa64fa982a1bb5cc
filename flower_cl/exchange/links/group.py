"""What every summing link needs: the secret that opens a sum, and the transcript of its masks."""

import secrets

from flower_cl.exchange.keys import KEY_BYTES, Keyring, statement
from flower_cl.exchange.links.open import Occasion
from flower_cl.exchange.sealing import seal, unseal
from flower_cl.protocol.messages import Request
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import GroupSecret, Sealed
from flower_cl.protocol.refusal import Refusal
from flower_cl.storage.files import content_hash

TOPIC = "group secret"


def offer_secret(keyring: Keyring, occasion: Occasion) -> Sealed:
    """The first party makes it, and seals it for everyone."""
    parties = keyring.parties
    if keyring.name != parties[0]:
        return Sealed()
    secret = secrets.token_bytes(KEY_BYTES)
    return Sealed(parcels=[seal(keyring, secret, parties, occasion.header.turn, TOPIC)])


def take_secret(keyring: Keyring, request: GroupSecret, occasion: Occasion) -> str:
    """What the first party offered in the turn before, in hex."""
    from_first = request.delivery.model_copy(update={"sender": keyring.parties[0]})
    try:
        return unseal(keyring, from_first, occasion.header.turn - 1, TOPIC).hex()
    except Malformed as fault:
        raise Refusal("bad-sum", f"For the group's secret it got {fault}.") from None


def transcript_after(transcript: str, request: Request, occasion: Occasion) -> str:
    """The hash of every request so far, which is equal for parties that were told the same."""
    digest = occasion.digest
    if isinstance(request, GroupSecret):  # all get the same ciphertext, each with its own key
        digest = content_hash(request.delivery.ciphertext.tobytes())
    return content_hash(statement("transcript", transcript, occasion.header.aside, digest))


def transcript_with_secret(transcript: str, group_secret: str) -> str:
    """The transcript with the opened secret, in hex, hashed into it. Masks are keyed by this.

    The ciphertext doesn't stand for the secret: AES-GCM lets the first party make one that opens
    under two keys. Shares with two different tags could then leave under one mask.
    """
    return content_hash(statement("opened secret", transcript, group_secret))
