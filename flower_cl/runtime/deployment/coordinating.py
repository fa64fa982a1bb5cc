"""Running a strategy on a consortium. It runs in this process, and the hub only relays."""

import logging
from collections.abc import Callable
from typing import Any

from flwr.serverapp.strategy import Result

from flower_cl.errors import SetupError, listing
from flower_cl.runtime.deployment.grid import ConsortiumGrid
from flower_cl.scenario.consortium import Consortium


def run_on(
    consortium: Consortium, strategy: Any, watch: Callable[[], None] = lambda: None
) -> Result:
    """Run a strategy to its end among the members that it names, or else among all of them.

    ``watch`` is called again and again meanwhile, and may raise to stop the run.
    """
    names = list(getattr(strategy, "parties", None) or consortium.members)
    strangers = [name for name in names if name not in consortium.members]
    if strangers:
        raise SetupError(
            f"{consortium.path} has no member {listing(strangers)}. "
            f"Its members are {listing(consortium.members)}."
        )
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with ConsortiumGrid(consortium, names, strategy.wait, watch).running() as grid:
            result: Result = strategy.start(grid)
    finally:
        logger.setLevel(level)
    return result
