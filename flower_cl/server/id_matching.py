"""Has the parties compare their ids, under a key that the coordinator lacks."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from flower_cl.errors import PartiesUnfit
from flower_cl.exchange.server import exchange_fields, secret_deliveries
from flower_cl.methods import METHODS
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import KeyedDigests, Profile
from flower_cl.protocol.requests import Hello, MatchConfig, MatchKeys, MatchSecret, Request
from flower_cl.server.failures import Failure, blaming, sentences
from flower_cl.server.messenger import Messenger
from flower_cl.server.nodes import FaultTolerance, Nodes

ASKED_FOR_IDS = 3
"""All have the same ids by then, and three lists are enough to tell which one is false."""
OTHER_IDS = Failure("sent other ids than its partners did")


class IdMatching:
    """The coordinator's side of one comparison of ids, among some ``names`` or all who are met.

    Each must answer. It numbers its own requests, so the run's seeds are as without it.

    Attributes
    ----------
    hello : what greets a party once the key is agreed, with any common ids.
    """

    def __init__(
        self, nodes: Nodes, tolerance: FaultTolerance, names: Collection[str] = ()
    ) -> None:
        self.hello = nodes.hello.model_copy(update={"keyed": True})
        self._nodes = nodes
        self._parties = sorted(names or nodes.profiles)
        sealed = exchange_fields("sealed", self._parties)
        self._config = MatchConfig(**sealed, method=self.hello.method)
        self._messenger = Messenger(nodes, tolerance, self._config, self._check)

    def agree_key(self) -> None:
        """Have the first party seal a secret for all. Only it needs the others' public keys."""
        parties = self._parties
        first = parties[0]
        keys = self._ask(dict.fromkeys(parties, self._config))
        try:
            offers = self._ask({first: MatchKeys(keys=keys)})
        except PartiesUnfit as refusal:
            failure = refusal.failures.get(first)
            if not (isinstance(failure, Failure) and failure.cause == "bad-key"):
                raise
            # One party's word can't tell whose key or file is wrong, so all check the keys.
            offers = self._ask(dict.fromkeys(parties, MatchKeys(keys=keys)))
        sealed = secret_deliveries(offers, parties)
        self._ask({name: MatchSecret(key=keys[first], delivery=x) for name, x in sealed.items()})

    def ask_profiles(self, common: KeyedDigests | None = None) -> dict[str, Profile]:
        """Ask each party for keyed hashes of its ids: all of them, or only the ``common`` ones.

        The choice holds for later greetings too.
        """
        self.hello = self.hello.model_copy(update={"common": common})
        return self._ask(dict.fromkeys(self._parties, self.hello))

    def with_ids(self, profiles: Mapping[str, Profile]) -> dict[str, Profile]:
        """Add the pool's ids to the profiles of parties that have the same pool.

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
            with blaming(self._parties):
                return self._messenger.ask(requests, everyone=True)
        finally:
            self._nodes.profile_bytes.update(self._messenger.bytes_sent)
            self._messenger.bytes_sent.clear()

    def _check(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, Hello):
            _check_profile(request, reply)


def _check_profile(hello: Hello, profile: Profile) -> None:
    if profile.fingerprint is None:
        raise Malformed("no hash of its ids")
    if hello.asks_for_digests:
        if profile.digests is None:
            raise Malformed("no digests of its pool's ids")
    elif METHODS[hello.method].sends_ids and profile.voucher is None:
        raise Malformed("no voucher for its pool's ids")
    if hello.vouchers is not None and len(profile.ids or ()) != profile.rows:
        raise Malformed("ids that don't match its pool")
