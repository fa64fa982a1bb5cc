"""Masks under which integers can be added up by someone who can read neither them nor their sum.

Of each pair of parties one adds their common mask, and the other takes it away, modulo 2^64. The
first party also adds a pad that all the parties know. Masks and pad are ChaCha20 keystreams, keyed
by the transcript: the hash of every request so far. So no mask covers two different contents, and
parties who were told different things add up to noise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from numpy.typing import NDArray

from flower_cl.privacy.keys import Keyring, derive
from flower_cl.protocol.refusal import Refusal

WORD = np.dtype("<u8")
SINGLE_USE = bytes(16)
"""The nonce for a key that makes one stream and no other."""


@dataclass(frozen=True)
class Masks:
    """One party's masks, for one sum."""

    keyring: Keyring
    group_secret: bytes
    transcript: str

    def cover(self, values: NDArray[np.int64]) -> NDArray[np.uint64]:
        """The party's share. It ends with a 1, by which the sum counts its parties."""
        name = self.keyring.name
        share = np.append(values, 1).astype(WORD)
        for other in self.keyring.parties:
            if other < name:
                share += self._stream(self.keyring.secret_with(other), len(share))
            if other > name:
                share -= self._stream(self.keyring.secret_with(other), len(share))
        if name == self.keyring.parties[0]:
            share += self._stream(self.group_secret, len(share))
        return share

    def uncover(self, total: NDArray[Any] | None, length: int) -> NDArray[np.int64]:
        """The sum of everyone's ``length`` values, from the sum of their shares."""
        if total is not None and total.dtype == WORD and total.shape == (length + 1,):
            pad = self._stream(self.group_secret, length + 1)
            values: NDArray[np.int64] = (total - pad).astype(np.int64)
            if values[-1] == len(self.keyring.parties):
                return values[:-1]
        raise Refusal(
            "bad-sum", "It was given a sum that isn't of every party's share for the last turn."
        )

    def _stream(self, secret: bytes, length: int) -> NDArray[np.uint64]:
        key = derive(secret, "mask", self.transcript)
        encryptor = Cipher(ChaCha20(key, SINGLE_USE), mode=None).encryptor()
        return np.frombuffer(encryptor.update(bytes(length * WORD.itemsize)), WORD)
