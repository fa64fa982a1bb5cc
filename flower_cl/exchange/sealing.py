"""Encrypting a voice once, and its key for each listener. Both use AES-256-GCM.

A key is wrapped under the secret of its sender and its listener, and bound to the run, the terms,
the turn, both names, the topic and the ciphertext's hash. So it opens for nobody else and nowhere
else, and one listener can't forge the sender's voice for another.
"""

import hashlib
import secrets
from collections.abc import Sequence

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flower_cl.exchange.keys import KEY_BYTES, Keyring, statement
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import Delivery, Parcel

NONCE_BYTES = 12
SINGLE_USE = bytes(NONCE_BYTES)
"""The nonce for a key that encrypts one message and no other."""


def seal(
    keyring: Keyring, content: bytes, listeners: Sequence[str], turn: int, topic: str
) -> Parcel:
    """A parcel that only the ``listeners`` can open."""
    keyring.check_listeners(listeners)
    key = secrets.token_bytes(KEY_BYTES)
    ciphertext = AESGCM(key).encrypt(SINGLE_USE, content, None)
    digest = hashlib.sha256(ciphertext).hexdigest()
    keys = {}
    for listener in listeners:
        nonce = secrets.token_bytes(NONCE_BYTES)
        binding = statement("parcel", turn, keyring.name, listener, topic, digest)
        wrapped = _wrapper(keyring, listener).encrypt(nonce, key, binding)
        keys[listener] = (nonce + wrapped).hex()
    return Parcel(ciphertext=np.frombuffer(ciphertext, np.uint8), keys=keys)


def unseal(keyring: Keyring, delivery: Delivery, turn: int, topic: str) -> bytes:
    """What its sender sealed for this party, in that turn and on that topic, or ``Malformed``."""
    ciphertext = delivery.ciphertext.tobytes()
    digest = hashlib.sha256(ciphertext).hexdigest()
    binding = statement("parcel", turn, delivery.sender, keyring.name, topic, digest)
    wrapped = bytes.fromhex(delivery.key)
    wrapper = _wrapper(keyring, delivery.sender)
    try:
        key = wrapper.decrypt(wrapped[:NONCE_BYTES], wrapped[NONCE_BYTES:], binding)
        return AESGCM(key).decrypt(SINGLE_USE, ciphertext, None)
    except (InvalidTag, ValueError):
        raise Malformed("a parcel that it didn't seal for this listener, turn and topic") from None


def _wrapper(keyring: Keyring, other: str) -> AESGCM:
    """The pair's secret is already bound to the run and its terms."""
    return AESGCM(keyring.key_with(other, "wrapping"))
