"""The exchanges in which parties compare their ids, under a key that the coordinator lacks."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from flower_cl.errors import PartiesFailed, PartiesUnfit
from flower_cl.protocol.messages import Hello, KeyedDigests, Profile, Request
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import MatchKeys, MatchSecret, MatchTerms
from flower_cl.serverapp.run.exchanges import Exchanges, Patience, Turns
from flower_cl.serverapp.run.nodes import Nodes
from flower_cl.serverapp.run.relaying import (
    blamed,
    check_key,
    check_parcels,
    delivery,
    opener_fields,
)
from flower_cl.serverapp.run.replies import Failure, sentences

ASKED_FOR_IDS = 3
"""All have the same ids by then, and three lists are enough to tell which one is false."""
OTHER_IDS = Failure("sent other ids than its partners did")


class IdMatching:
    """One matching among the parties that are here, all of whom must answer.

    It has turns of its own, so the run's turns and seeds are as they would be without it.

    Attributes
    ----------
    hello : what greets a party once the key is agreed, with any common ids.
    """

    def __init__(self, nodes: Nodes, patience: Patience) -> None:
        self.hello = nodes.hello.model_copy(update={"keyed": True})
        self._nodes = nodes
        self._parties = sorted(nodes.profiles)
        self._exchanges = Exchanges(nodes, patience, self._check, Turns())

    def agree_key(self) -> None:
        """Have the first party seal a secret for all. Only it needs the others' public keys."""
        parties = self._parties
        first = parties[0]
        terms = MatchTerms(**opener_fields("sealed", parties), family=self.hello.family)
        keys = self._ask(dict.fromkeys(parties, terms))
        try:
            offers = self._ask({first: MatchKeys(keys=keys)})
        except PartiesUnfit as refusal:
            failure = refusal.failures.get(first)
            if not (isinstance(failure, Failure) and failure.cause == "bad-key"):
                raise
            # One party's word can't tell whose key or file is wrong, so all check the keys.
            offers = self._ask(dict.fromkeys(parties, MatchKeys(keys=keys)))
        (parcel,) = offers[first].parcels
        sealed = {name: delivery(parcel, first, name, turn=0) for name in parties}
        self._ask({name: MatchSecret(key=keys[first], delivery=x) for name, x in sealed.items()})

    def ask_profiles(self, common: KeyedDigests | None = None) -> dict[str, Profile]:
        """With hashes under the key, of all their ids or from now on of the ``common`` ones."""
        self.hello = self.hello.model_copy(update={"common": common})
        return self._ask(dict.fromkeys(self._parties, self.hello))

    def with_ids(self, profiles: Mapping[str, Profile]) -> dict[str, Profile]:
        """The profiles of parties that have the same pool, with its ids.

        Two vouchers go out, so that each party gets one that is not its own.
        """
        names = list(profiles)
        vouchers = {name: profiles[name].voucher for name in names[:2]}
        hello = self.hello.model_copy(update={"vouchers": vouchers})
        told = self._ask(dict.fromkeys(names[:ASKED_FOR_IDS], hello))

        lists = {name: hash(tuple(map(str, x.ids))) for name, x in told.items()}
        ((usual, count),) = Counter(lists.values()).most_common(1)
        has_majority = 2 * count > len(lists)
        odd = {name: OTHER_IDS for name in lists if lists[name] != usual or not has_majority}
        if odd:
            raise PartiesUnfit(sentences(odd), odd)
        ids = told[names[0]].ids
        return {name: x.model_copy(update={"ids": ids}) for name, x in profiles.items()}

    def _ask(self, requests: Mapping[str, Request]) -> dict[str, Any]:
        try:
            return self._exchanges.exchange(requests, everyone=True)
        except PartiesFailed as error:
            failures = blamed(error.failures, self._parties)
            raise PartiesUnfit(sentences(failures), failures) from None
        finally:
            self._nodes.profile_bytes.update(self._exchanges.bytes_sent)
            self._exchanges.bytes_sent.clear()

    def _check(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, MatchTerms):
            check_key(reply)
        elif isinstance(request, MatchKeys) and name == self._parties[0]:
            check_parcels(reply, [self._parties], largest=0)
        elif isinstance(request, Hello):
            _check_profile(request, reply)


def _check_profile(hello: Hello, profile: Profile) -> None:
    if profile.fingerprint is None:
        raise Malformed("no hash of its ids")
    if hello.asks_for_digests:
        if profile.digests is None:
            raise Malformed("no digests of its pool's ids")
    elif hello.family == "label-sharing" and profile.voucher is None:
        raise Malformed("no voucher for its pool's ids")
    if hello.vouchers is not None and len(profile.ids or ()) != profile.rows:
        raise Malformed("ids that don't match its pool")
