"""Hashing ids under a secret that the parties share and the coordinator lacks, by HMAC-SHA256.

The coordinator can tell which digests are equal. It can't test a guess against one.
"""

import hashlib
import hmac
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.data.ids import Ids
from flower_cl.privacy.keys import derive, statement

Role: TypeAlias = Literal["pool", "test", "batch"]


@dataclass(frozen=True)
class IdKey:
    """Makes all that may leave a party about ids that a partner might lack.

    Each role has its own digests, so nothing shows that a test row is also in a pool.
    """

    secret: bytes = field(repr=False)

    def digests(self, ids: Ids, role: Role) -> NDArray[np.uint64]:
        """One for each id, in the order of ``ids.values``."""
        return ids.digests_under(derive(self.secret, "each id", role))

    def fingerprint(self, ids: Ids, role: Role) -> str:
        """A hash that is equal for equal sets of ids."""
        return self._mac("set of ids", role, ids.fingerprint)

    def of_texts(self, texts: Sequence[str], purpose: str) -> str:
        """A hash that is equal for the same texts in the same order."""
        return self._mac("texts", purpose, hashlib.sha256(json.dumps(texts).encode()).hexdigest())

    def voucher(self, name: str, ids: Ids) -> str:
        """Proof that the party of this name has exactly these pool ids."""
        return self._mac("voucher", name, ids.fingerprint)

    def confirms(self, voucher: str, name: str, ids: Ids) -> bool:
        """Whether that party has vouched for these ids."""
        return hmac.compare_digest(voucher, self.voucher(name, ids))

    def _mac(self, purpose: str, *facts: str) -> str:
        key = derive(self.secret, purpose)
        return hmac.digest(key, statement(purpose, *facts), "sha256").hex()
