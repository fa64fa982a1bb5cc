"""The sums for a synthetic pool. The coordinator adds up the shares, and can read none of it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from flower_cl.data.holdings import UNDRAWN
from flower_cl.errors import PartiesFailed, PartiesUnfit, SetupError, listing
from flower_cl.exchange.keys import FEWEST_TO_SUM
from flower_cl.exchange.masking import WORD
from flower_cl.exchange.server import add_shares, blamed, check_key, check_parcels, delivery
from flower_cl.methods.synthetic_pool.sums import MOST_SUMS
from flower_cl.protocol.messages import PredictionTerms, Profile, Request
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.private import Masked, SurveyKeys, SurveySecret, SurveySum, SurveyTerms
from flower_cl.server.failures import Failure, sentences
from flower_cl.server.messenger import Exchanges, Turns
from flower_cl.server.run import Opening

OUT_OF_STEP = Failure("sent a share of another length than the others'")


def wants_synthetic(profiles: Mapping[str, Profile], *, stated: bool = False) -> bool:
    """Whether the parties' own files ask for a synthetic pool. If it is ``stated``, they must."""
    real = [name for name, profile in profiles.items() if profile.fingerprint != UNDRAWN]
    if real and (stated or len(real) < len(profiles)):
        raise SetupError(
            f"The run's pool is synthetic, but that of {listing(real)} is real. A site takes part "
            "only if its own file says so, with pool = { synthetic = true }."
        )
    return not real


class Survey:
    """It comes before the terms, with turns of its own, and every party must answer each."""

    def __init__(self, opening: Opening, terms: PredictionTerms) -> None:
        nodes = opening.nodes
        if len(nodes.names) < FEWEST_TO_SUM:
            raise SetupError(
                f"A synthetic pool needs at least {FEWEST_TO_SUM} parties: of two, each could take "
                "its own statistics from the sums and have the other's. Add a party, or a pool."
            )
        if nodes.dismissed:
            raise SetupError(
                "A synthetic pool needs every party, whatever the quorum, since sums with and "
                f"without one would give its statistics away.\n{sentences(nodes.dismissed)}"
            )
        self._terms = SurveyTerms(
            parties=sorted(nodes.names), nonce=terms.nonce, seed=terms.seed, classes=terms.classes
        )
        self.exchanges = Exchanges(nodes, opening.patience, self._check, Turns())

    def hold(self) -> None:
        """Pass the keys round, and add up shares until the parties have no more."""
        try:
            self._introduce()
            self._add_up()
        except PartiesFailed as error:
            failures = blamed(error.failures, self._terms.parties)
            raise PartiesUnfit(sentences(failures), failures) from None

    def _introduce(self) -> None:
        parties = self._terms.parties
        keys = self._ask(self._terms)
        (parcel,) = self._ask(SurveyKeys(keys=keys))[parties[0]].parcels
        turn = self.exchanges.turns.turn
        secrets = {x: SurveySecret(delivery=delivery(parcel, parties[0], x, turn)) for x in parties}
        self.exchanges.exchange(secrets, everyone=True)

    def _add_up(self) -> None:
        total = None
        for _ in range(MOST_SUMS + 1):
            shares = self._ask(SurveySum(total=total))
            if _common_length(shares) is None:
                return
            total = add_shares(shares.values())
        raise SetupError("The parties asked for more sums than a synthetic pool needs.")

    def _ask(self, request: Request) -> dict[str, Any]:
        return self.exchanges.exchange(dict.fromkeys(self._terms.parties, request), everyone=True)

    def _check(self, name: str, request: Any, reply: Any) -> None:
        parties = self._terms.parties
        if isinstance(request, SurveyTerms):
            check_key(reply)
        if isinstance(request, SurveyKeys) and name == parties[0]:
            check_parcels(reply, [parties], largest=0)
        share = reply.share if isinstance(reply, Masked) else None
        if share is not None and (share.dtype != WORD or share.ndim != 1):
            raise Malformed("a share of the wrong shape")


def _common_length(shares: Mapping[str, Masked]) -> int | None:
    lengths = {name: None if x.share is None else len(x.share) for name, x in shares.items()}
    ((usual, _),) = Counter(lengths.values()).most_common(1)
    odd = {name: OUT_OF_STEP for name, length in lengths.items() if length != usual}
    if odd:
        raise PartiesFailed(sentences(odd), odd)
    return usual
