"""A party's side of comparing ids with the others', so that none leaves that no partner has.

The first party makes a secret and seals it for the rest. Each then sends only hashes under that
key, and the ids themselves only for label sharing's oracle, once a partner has vouched for them.
"""

import hashlib
import hmac
import json
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from flower_cl.client import admission
from flower_cl.client.matching import as_matched
from flower_cl.data.ids import Ids
from flower_cl.data.media.images import is_image_name
from flower_cl.data.rows import Rows, Table
from flower_cl.data.tables.reader import Cells, as_text, name_key
from flower_cl.errors import Damaged
from flower_cl.exchange.client import RequestContext
from flower_cl.exchange.keys import Keyring, derive, statement
from flower_cl.exchange.sealing import offer_secret, take_secret
from flower_cl.methods import METHODS
from flower_cl.migrations.checkpoints import upgraded_matching
from flower_cl.party import Party, holdings_of
from flower_cl.privacy.gate import Gate, Released
from flower_cl.protocol.base import Body, Malformed
from flower_cl.protocol.replies import (
    MOST_ID_COLUMNS,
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

# Hashing ids under a secret that the parties share and the coordinator lacks, by HMAC-SHA256.
#
# The coordinator can tell which digests are equal. It can't test a guess against one.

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


# Finds columns that may hold ids in rows that have none, so that parties can compare them.
#
# Such rows are matched by position, and nothing else would show that two tables differ in order.

TRIED_ROWS = 1000
_NAMES_AN_ID = re.compile(r"(?i:(^|[^a-z])(id|key))$|[a-z](Id|ID)$")


def id_columns(rows: Rows, key: IdKey, role: Role) -> list[IdColumn]:
    """Hashes under the parties' key of each such column. Rows that have ids need none."""
    if not isinstance(rows, Table) or not rows.ids.equals(pd.RangeIndex(len(rows))):
        return []
    found = []
    for name, texts, is_sure in _distinct_columns(rows):
        found.append(
            IdColumn(
                name=key.of_texts([name_key(name)], f"{role} column") if is_sure else None,
                values=key.of_texts(sorted(texts), f"{role} values"),
                order=key.of_texts(texts, f"{role} order"),
            )
        )
    return sorted(found, key=lambda column: column.name is None)[:MOST_ID_COLUMNS]


def _distinct_columns(table: Table) -> Iterator[tuple[Hashable, list[str], bool]]:
    """Each column in which no value repeats, and whether it can hardly be anything but ids."""
    for name, cells in table.plain.items():
        if table.schema[name].kind == "date":
            continue
        if _may_be_ids(cells.head(TRIED_ROWS)) and _may_be_ids(cells):
            texts = [as_text(cell) for cell in cells.tolist()]
            are_codes = isinstance(cells.iloc[0], str) and all(map(_is_code, texts[:TRIED_ROWS]))
            yield name, texts, are_codes or bool(_NAMES_AN_ID.search(str(name)))


def _may_be_ids(cells: Cells) -> bool:
    """A file's whole numbers are read as floats."""
    kind = infer_dtype(cells)
    is_whole = kind == "integer" or (kind == "floating" and bool((cells % 1 == 0).all()))
    return (is_whole or kind in {"string", "categorical"}) and cells.is_unique


def _is_code(text: str) -> bool:
    """Unlike a sentence or an image's file, which may be a party's own view of the same row."""
    has_digit = any(letter.isdigit() for letter in text)
    return has_digit and len(text.split()) == 1 and not is_image_name(text)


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
        """Take one step in agreeing the key. New terms, as on a resume, begin a new key."""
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
        """Who the party is, with as much about its ids as the matching has come to."""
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
        """The terms as checkpoints hold them, with common ids that need no key to be found."""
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
        keyring.accept(request.keys, self.membership())
        return offer_secret(keyring, SEQUENCE, TOPIC)

    def _take_secret(self, record: MatchRecord, request: MatchSecret) -> Ready:
        """It checks only the first party's key, and that party has checked all the others."""
        keyring = record.keyring
        first = keyring.parties[0]
        keyring.accept_one(first, request.key, self.membership())
        record.secret = take_secret(keyring, request.delivery, SEQUENCE, TOPIC)
        self.store.write(ARCHIVE, record.dump())
        return Ready()

    def _check_shared(self, ids: Ids, vouchers: Mapping[str, str], key: IdKey) -> None:
        """The coordinator's word that a party is alone doesn't count: it could always say so."""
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
