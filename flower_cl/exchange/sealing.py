"""Encrypts a payload once, and its key for each receiver. Both use AES-256-GCM.

A key is wrapped under the secret of its sender and its receiver, and bound to the run, its config,
the sequence number, both names, the topic and the ciphertext's hash. So it opens for nobody else
and nowhere else, and one receiver can't forge the sender's payload for another.
"""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flower_cl.exchange.keys import KEY_BYTES, Keyring, statement
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import Ciphertext, Envelope, Sent
from flower_cl.protocol.requests import Delivery

PURPOSE = "parcel"
"""The tag under which a key is bound. Stopped runs hold ciphertexts that need it."""
NONCE_BYTES = 12
SINGLE_USE = bytes(NONCE_BYTES)
"""The nonce for a key that encrypts one message and no other."""


def seal(
    keyring: Keyring, content: bytes, receivers: Sequence[str], sequence: int, topic: str
) -> Ciphertext:
    """Encrypt the content so that only the ``receivers`` can open it."""
    keyring.check_receivers(receivers)
    key = secrets.token_bytes(KEY_BYTES)
    ciphertext = AESGCM(key).encrypt(SINGLE_USE, content, None)
    digest = hashlib.sha256(ciphertext).hexdigest()
    keys = {}
    for receiver in receivers:
        nonce = secrets.token_bytes(NONCE_BYTES)
        binding = statement(PURPOSE, sequence, keyring.name, receiver, topic, digest)
        wrapped = _wrapper(keyring, receiver).encrypt(nonce, key, binding)
        keys[receiver] = (nonce + wrapped).hex()
    return Ciphertext(ciphertext=np.frombuffer(ciphertext, np.uint8), keys=keys)


def unseal(keyring: Keyring, sender: str, envelope: Envelope, sequence: int, topic: str) -> bytes:
    """Decrypt what the sender sealed for this party, sequence number and topic.

    Raises ``Malformed`` for anything else.
    """
    wrapper = _wrapper(keyring, sender)
    if isinstance(envelope, Ciphertext) and keyring.name in envelope.keys:
        ciphertext = envelope.ciphertext.tobytes()
        digest = hashlib.sha256(ciphertext).hexdigest()
        binding = statement(PURPOSE, sequence, sender, keyring.name, topic, digest)
        wrapped = bytes.fromhex(envelope.keys[keyring.name])
        with suppress(InvalidTag, ValueError):
            key = wrapper.decrypt(wrapped[:NONCE_BYTES], wrapped[NONCE_BYTES:], binding)
            return AESGCM(key).decrypt(SINGLE_USE, ciphertext, None)
    raise Malformed("an envelope that it didn't seal for this receiver, request and topic")


def offer_secret(keyring: Keyring, sequence: int, topic: str) -> Sent:
    """At the first party, make a secret and seal it for everyone. The others send nothing."""
    if keyring.name != keyring.parties[0]:
        return Sent()
    secret = secrets.token_bytes(KEY_BYTES)
    return Sent(envelopes=[seal(keyring, secret, keyring.parties, sequence, topic)])


def take_secret(keyring: Keyring, delivery: Delivery, sequence: int, topic: str) -> str:
    """Open what the first party offered, and return it in hex."""
    return unseal(keyring, keyring.parties[0], delivery.envelope, sequence, topic).hex()


def _wrapper(keyring: Keyring, other: str) -> AESGCM:
    """The cipher that wraps a payload's key between this party and the ``other``.

    Their secret is already bound to the run and its config.
    """
    return AESGCM(keyring.key_with(other, "wrapping"))
