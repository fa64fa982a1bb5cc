"""The coordinator's side of the survey: it adds up masked shares, and can read none of them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from flower_cl.data.holdings import UNDRAWN
from flower_cl.errors import PartiesFailed, SetupError, listing
from flower_cl.methods.synthetic_pool.messages import SurveyConfig, SurveySum
from flower_cl.methods.synthetic_pool.sums import MOST_SUMS
from flower_cl.protocol.replies import MaskedShare, Profile
from flower_cl.protocol.requests import RunConfig
from flower_cl.server.failures import Failure, blaming, sentences
from flower_cl.server.messenger import Messenger
from flower_cl.server.run import RunContext

WRONG_LENGTH = Failure("sent a share of another length than the others'")


def wants_synthetic(profiles: Mapping[str, Profile], *, stated: bool = False) -> bool:
    """Whether the parties ask for a synthetic pool. All or none must, or all if ``stated``."""
    real = [name for name, profile in profiles.items() if profile.fingerprint != UNDRAWN]
    if real and (stated or len(real) < len(profiles)):
        raise SetupError(
            f"The run's pool is synthetic, but that of {listing(real)} is real. A site takes part "
            "only if its own file says so, with pool = { synthetic = true }."
        )
    return not real


class Survey:
    """Takes the sums before a run begins. It numbers its own requests, and needs every party."""

    def __init__(self, context: RunContext, config: RunConfig) -> None:
        nodes = context.nodes
        if len(nodes.names) < SurveyConfig.fewest_to_sum:
            raise SetupError(
                f"A synthetic pool needs at least {SurveyConfig.fewest_to_sum} parties: of two, "
                "each could take its own statistics from the sums and have the other's. "
                "Add a party, or a pool."
            )
        if absent := nodes.dismissed | nodes.missing:
            raise SetupError(
                "A synthetic pool needs every party, whatever the quorum, since sums with and "
                f"without one would give its statistics away.\n{sentences(absent)}"
            )
        shared = config.model_dump(include={"nonce", "seed", "task", "classes"})
        self._config = SurveyConfig(parties=sorted(nodes.names), **shared)
        self.messenger = Messenger(
            nodes, context.tolerance, self._config, self._check, stage="synthetic-pool"
        )

    def run(self) -> None:
        """Pass the keys round, and add up shares until the parties have no more."""
        self.messenger.handshake(self._config)
        total = None
        with blaming(self._config.parties):
            for _ in range(MOST_SUMS + 1):
                shares = self.messenger.ask_everyone(SurveySum(total=total))
                if _common_length(shares) is None:
                    return
                total = self.messenger.router.total(x.share for x in shares.values())
        raise SetupError("The parties asked for more sums than a synthetic pool needs.")

    def _check(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(request, SurveySum) and reply.share is not None:
            self.messenger.router.check_share(reply.share, length=None)


def _common_length(shares: Mapping[str, MaskedShare]) -> int | None:
    lengths = {name: None if x.share is None else len(x.share) for name, x in shares.items()}
    ((usual, _),) = Counter(lengths.values()).most_common(1)
    odd = {name: WRONG_LENGTH for name, length in lengths.items() if length != usual}
    if odd:
        raise PartiesFailed(sentences(odd), odd)
    return usual
