"""A party's side of comparing ids with the others', so that none leaves that no partner has.

The first party makes a secret and seals it for the rest. Each then sends only hashes under that
key, and the ids themselves only for label sharing's oracle, once a partner has vouched for them.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.client import admission
from flower_cl.client.matching import as_matched
from flower_cl.data.ids import Ids
from flower_cl.errors import Damaged
from flower_cl.exchange.client import RequestContext
from flower_cl.exchange.id_key import IdKey, Role, id_columns
from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.sealing import offer_secret, take_secret
from flower_cl.methods import METHODS
from flower_cl.migrations.checkpoints import upgraded_matching
from flower_cl.party import Party, holdings_of
from flower_cl.privacy.gate import Gate, Released
from flower_cl.protocol.base import Body, Malformed
from flower_cl.protocol.replies import (
    IdColumn,
    KeyedDigests,
    Profile,
    Ready,
    Refusal,
    Sent,
)
from flower_cl.protocol.requests import (
    Digests,
    Hello,
    MatchConfig,
    MatchKeys,
    MatchSecret,
    RunConfig,
)
from flower_cl.storage.state import Saved

MatchRequest: TypeAlias = MatchConfig | MatchKeys | MatchSecret

ARCHIVE = "matching"
TOPIC = "secret for ids"
SEQUENCE = 0
"""The keys are made for this one envelope, so it needs no number to tell it from others."""


@dataclass
class MatchRecord(Saved):
    """What a party keeps of a run's latest matching, in matching.zip.

    Attributes
    ----------
    secret : the parties' secret in hex, once it has come.
    vouched : the fingerprint of the ids that a partner has vouched for in this run, if any.
    """

    file = "matching.json"

    keyring: Keyring
    secret: str = ""
    vouched: str = ""


class IdMatcher:
    """Answers one request about a party's ids."""

    def __init__(self, context: RequestContext) -> None:
        self.context = context
        self.party = context.party
        self.store = context.store
        self.membership = context.membership

    def answer(self, request: MatchRequest) -> Released:
        """Take one step in agreeing the key. A new config, as on a resume, begins a new key."""
        record = self._record()
        reply: Body
        if isinstance(request, MatchConfig):
            reply = self._offer_key(request, vouched=record.vouched if record else "")
        elif record is None:
            raise Refusal("state-lost", f"Its file {ARCHIVE}.zip is missing or damaged.")
        elif isinstance(request, MatchKeys):
            reply = self._offer_secret(record.keyring, request)
        else:
            reply = self._take_secret(record, request)
        return Gate(self.party.disclosure, "sealed").release(reply)

    def key(self, hello: Hello) -> IdKey | None:
        """The parties' key, if the hello calls for it and this party has it."""
        return self._key() if hello.keyed and hello.is_by_id else None

    def profile(self, party: Party, hello: Hello, began: RunConfig | None) -> Profile:
        """Describe the party, with what this stage of the matching needs to know of its ids."""
        key = self.key(hello)
        hello = self._as_kept(hello, key, began)
        profile = admission.profile(hello, self.context, party, began)
        if key is None:
            return profile

        held = holdings_of(as_matched(party, hello))
        pool = held.pool_ids
        test = held.test_ids if profile.test_rows else None
        told: dict[str, Any] = {"fingerprint": key.fingerprint(pool, "pool")}
        if test is not None:
            told["test_fingerprint"] = key.fingerprint(test, "test")
        if party.pool_ids is None:
            told["id_columns"] = _id_columns(party, key, with_test=test is not None) or None
        if hello.asks_for_digests:  # sorted by digest, since the ids' own order would tell of them
            told["digests"] = KeyedDigests(
                pool=np.sort(key.digests(pool, "pool")),
                test=None if test is None else np.sort(key.digests(test, "test")),
            )
        elif METHODS[hello.method].sends_ids:
            told["voucher"] = key.voucher(party.name, pool)
            if hello.vouchers is not None:
                self._check_shared(pool, hello.vouchers, key)
                told["ids"] = pool.values
        return profile.model_copy(update=told)

    def as_kept(self, config: RunConfig) -> RunConfig:
        """Convert a config to its saved form, whose common ids need no key to be found."""
        if config.common is None:
            return config
        return config.model_copy(update={"common": self._kept(config.common, self._key())})

    def _as_kept(self, hello: Hello, key: IdKey | None, began: RunConfig | None) -> Hello:
        if hello.common is not None:
            return hello.model_copy(update={"common": self._kept(hello.common, key)})
        if not (hello.resumed and hello.match == "common-ids"):
            return hello
        if began is None or began.common is None:
            raise Refusal("state-lost", "Its folder has no checkpoint with the run's common ids.")
        return hello.model_copy(update={"common": began.common})

    def _kept(self, common: KeyedDigests | Digests, key: IdKey | None) -> Digests:
        if not isinstance(common, KeyedDigests):  # whether it had them would confirm a guess
            raise Malformed("digests of ids under no key")
        if key is None:
            raise Refusal("state-lost", f"It has no sound {ARCHIVE}.zip with the key for its ids.")
        held = holdings_of(self.party)
        test = None
        has_common_test_rows = self.party.disclosure.family == "label-sharing"
        if common.test is not None and has_common_test_rows and held.test_ids is not None:
            test = _unkeyed(common.test, held.test_ids, key, "test")
        return Digests(pool=_unkeyed(common.pool, held.pool_ids, key, "pool"), test=test)

    def _record(self) -> MatchRecord | None:
        if ARCHIVE in self.store.names():
            with suppress(Damaged):
                return MatchRecord.restore(upgraded_matching(self.store.read(ARCHIVE)))
        return None

    def _key(self) -> IdKey | None:
        record = self._record()
        if record is None or not record.secret:
            return None
        record.keyring.check_members(self.membership())
        return IdKey(bytes.fromhex(record.secret))

    def _offer_key(self, config: MatchConfig, vouched: str) -> Body:
        admission.check_method(self.party, config.method)
        if METHODS[config.method].private:
            raise Malformed("a request to compare ids in a private method")
        membership = self.membership()
        keyring = Keyring.agree(self.party.name, self.context.header.run, config, membership)
        self.store.write(ARCHIVE, MatchRecord(keyring, vouched=vouched).dump())
        return keyring.offer(membership)

    def _offer_secret(self, keyring: Keyring, request: MatchKeys) -> Sent:
        keyring.accept_all(request.keys, self.membership())
        return offer_secret(keyring, SEQUENCE, TOPIC)

    def _take_secret(self, record: MatchRecord, request: MatchSecret) -> Ready:
        """Open the secret. It checks only the first party's key: that party checked the rest."""
        keyring = record.keyring
        first = keyring.parties[0]
        membership = self.membership()
        keyring.check_members(membership)
        keyring.accept({first: request.key}, membership)
        record.secret = take_secret(keyring, request.delivery, SEQUENCE, TOPIC)
        self.store.write(ARCHIVE, record.dump())
        return Ready()

    def _check_shared(self, ids: Ids, vouchers: Mapping[str, str], key: IdKey) -> None:
        """Refuse to send ids that no partner has vouched for.

        The coordinator's word that a party is alone doesn't count, since it could always say so.
        """
        record = self._record()
        assert record is not None
        if record.vouched == ids.fingerprint:  # so a run can resume while its partners are away
            return
        partners = vouchers.keys() - {self.party.name}
        if any(key.confirms(vouchers[name], name, ids) for name in partners):
            record.vouched = ids.fingerprint
            self.store.write(ARCHIVE, record.dump())
            return
        membership = self.membership()
        is_only_member = membership is not None and len(membership.members) == 1
        if not (self.context.simulated or is_only_member):
            raise Refusal(
                "no-partner",
                "It was asked for its pool's ids, and no other party has vouched for the same. "
                "To label alone, use simulate, or a consortium file that lists only this site.",
            )


def _id_columns(party: Party, key: IdKey, *, with_test: bool) -> list[IdColumn]:
    held = holdings_of(party)
    columns = id_columns(held.pool, key, "pool")
    if with_test and held.test is not None:
        columns += id_columns(held.test.rows, key, "test")
    return columns


def _unkeyed(common: NDArray[np.uint64], ids: Ids, key: IdKey, role: Role) -> list[int]:
    """The party's own digests of the ids that have these keyed ones."""
    places = np.flatnonzero(np.isin(key.digests(ids, role), common))
    if len(places) != len(common):
        raise Malformed("common ids that its rows don't have")
    return [ids.digests[place] for place in places]
