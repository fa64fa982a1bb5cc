"""The strategy of private sharing: one exchange of noisy votes, under differential privacy."""

import secrets
from dataclasses import dataclass
from logging import INFO

from flwr.common.logger import log

from flower_cl.core.settings import Delta, Epsilon
from flower_cl.data.labels import agree_on_classes
from flower_cl.errors import SetupError
from flower_cl.methods import ExchangeName
from flower_cl.methods.private_sharing.messages import (
    MAX_POOL_ROWS,
    PrivateConfig,
)
from flower_cl.methods.private_sharing.server import PrivateRun
from flower_cl.protocol.requests import Hello
from flower_cl.server.journal import Journal
from flower_cl.server.matching import common_rows
from flower_cl.server.run import RunContext
from flower_cl.server.strategy import Collaboration
from flower_cl.storage.files import state_folder
from flower_cl.tasks.classification import Classification


@dataclass(kw_only=True, eq=False)
class PrivateSharing(Collaboration):
    """Learn from each other with (epsilon, delta) differential privacy for each party's rows.

    A party's labeled rows vote for their classes at landmarks in the pool. The votes leave once,
    with noise, and each party trains a model of any kind on their sum. No predictions leave.
    See docs/private-sharing.md.

    Parameters
    ----------
    epsilon, delta : the guarantee for one row, in this run. A smaller epsilon is more noise.
    classes : all of them. No party tells its own, and a row of any other class is left out.
    exchange : with "summed" the parties share out the noise. With "open" each adds all of it.

    For the others, see ``Collaboration``.
    """

    epsilon: Epsilon = 3.0
    delta: Delta = 1e-5
    exchange: ExchangeName = "summed"

    method = "private-sharing"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start_from is not None:
            raise SetupError(
                "Private sharing has no start_from. A party can bring its earlier model instead."
            )
        if self.precision != "float32":
            raise SetupError("Private sharing sends whole numbers, and has no other precision.")

    def _journal(self) -> Journal:
        """Keep the run in a folder even with no ``out``, so that a failure wastes no budget."""
        if self.out is not None or self.resume:
            return super()._journal()
        folder = state_folder().absolute() / "runs" / secrets.token_hex(6)
        log(INFO, "Until it has finished, the run is kept in %s", folder)
        return Journal(folder, temporary=True)

    def _hello(self) -> Hello:
        if len(set(self.classes or ())) < 2:
            raise SetupError(
                "Private sharing needs its classes, at least two, as in classes = [...]. "
                "No party tells its own, since a class may be that of one row."
            )
        return super()._hello()

    def _new_run(self, context: RunContext) -> PrivateRun:
        if context.num_rounds not in {None, 1}:
            raise SetupError("Private sharing has one round, so leave num_rounds out.")
        stated = list(self.classes or ())
        classes = agree_on_classes(stated, stated)
        asked_before = context.journal.about.get("ballot", {}).get("rows")
        rows = context.history.rows or asked_before or common_rows(context.profiles, "rows")
        if "rounds" not in context.journal.about:  # so no party has been asked to vote yet
            context.journal.note(patches=True)
        # With no nonce, a run that starts again sends the same config, and gets the same replies.
        config = PrivateConfig(
            exchange="open" if self.exchange == "open" else "summed",
            parties=list(context.profiles),
            seed=self.seed,
            classes=classes,
            metric=context.metric(self.metric, Classification(classes)),
            precision=self.precision,
            epsilon=self.epsilon,
            delta=self.delta,
            rows=min(rows, MAX_POOL_ROWS),
            patches=context.journal.about.get("patches", False),
        )
        return PrivateRun(context, config)
