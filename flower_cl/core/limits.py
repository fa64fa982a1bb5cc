"""Limits on size: the fixed ones, which are far above real use, and those that a site sets."""

from dataclasses import dataclass

from flower_cl.core.settings import Count, Natural, check_fields

MAX_FILE_BYTES = 2 * 1024**3
MAX_MESSAGE_BYTES = 1024**3
MAX_CLASSES = 1000
MAX_PARTIES = 5000


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most work that a site does for a run. It refuses a request that would pass one of these.

    Parameters
    ----------
    steps : training steps in a run. Those of reviews count, and so does shuffling a tiny pool.
    batch : rows in one step, and rows nominated in one round.
    classes : classes in a run that its own labels lack.
    memory_mb : for the arrays that one request brings or asks for. Its rows and model come on top.
    disk_mb : all that it keeps under its name in its folder. Once past it, it refuses requests.
    """

    steps: Count = 1_000_000
    batch: Count = 65_536
    classes: Natural = 250
    memory_mb: Count = 2_000
    disk_mb: Count = 20_000

    def __post_init__(self) -> None:
        check_fields(self, "limits")
