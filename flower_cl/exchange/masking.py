"""Masks under which integers can be added up by someone who can neither read nor alter them.

Of each pair of parties one adds their common mask, and the other takes it away, modulo 2^64. The
first party also adds a pad that all the parties know. Masks and pad are ChaCha20 keystreams, keyed
by the transcript: the hash of every request so far, and of the secret that the parties share. So no
mask covers two different contents, and parties who were told different things add up to noise.

Each share ends with a linear tag, as in SPDZ: the values times factors that only the parties know,
modulo a prime. Tags add up as the values do. Without them a coordinator could shift a sum, and
read it from how the parties react.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from numpy.typing import NDArray

from flower_cl.exchange.keys import Keyring, derive
from flower_cl.protocol.replies import Refusal

WORD = np.dtype("<u8")
SINGLE_USE = bytes(16)
"""The nonce for a key that makes one stream and no other."""
PRIME = 2**89 - 1
"""Above 2^64, so that no change to a word is a multiple of it."""
TAG_WORDS = 3
PIECE_BITS = 32
"""The bits of the tag in each of its words: few enough that everyone's can be added up."""


@dataclass(frozen=True)
class Masks:
    """One party's masks, for one sum."""

    keyring: Keyring
    group_secret: bytes
    transcript: str

    def cover(self, values: NDArray[np.int64]) -> NDArray[np.uint64]:
        """Mask the party's values and their tag, which gives its share."""
        name = self.keyring.name
        tag = self._tag(values)
        pieces = [(tag >> PIECE_BITS * place) % 2**PIECE_BITS for place in range(TAG_WORDS)]
        share = np.append(values, pieces).astype(WORD)
        for other in self.keyring.parties:
            if other < name:
                share += self._stream(self.keyring.secret_with(other), "mask", len(share))
            if other > name:
                share -= self._stream(self.keyring.secret_with(other), "mask", len(share))
        if name == self.keyring.parties[0]:
            share += self._stream(self.group_secret, "pad", len(share))
        return share

    def uncover(self, total: NDArray[Any] | None, length: int) -> NDArray[np.int64]:
        """Check the total of the shares, and return the sum of everyone's ``length`` values."""
        if total is None or total.dtype != WORD or total.shape != (length + TAG_WORDS,):
            raise _bad_sum()
        words = total - self._stream(self.group_secret, "pad", len(total))
        values: NDArray[np.int64] = words[:length].astype(np.int64)
        pieces = enumerate(words[length:].tolist())
        tags = sum(piece << PIECE_BITS * place for place, piece in pieces)
        if tags % PRIME != self._tag(values):
            raise _bad_sum()
        return values

    def _tag(self, values: NDArray[np.int64]) -> int:
        factors = self._stream(self.group_secret, "tag", len(values))
        return int(factors.astype(object) @ values.astype(object)) % PRIME

    def _stream(self, secret: bytes, purpose: str, length: int) -> NDArray[np.uint64]:
        key = derive(secret, purpose, self.transcript)
        encryptor = Cipher(ChaCha20(key, SINGLE_USE), mode=None).encryptor()
        return np.frombuffer(encryptor.update(bytes(length * WORD.itemsize)), WORD)


def _bad_sum() -> Refusal:
    return Refusal(
        "bad-sum", "It was given a sum that isn't of every party's share for the last request."
    )
