"""What a request may cost a site."""

from dataclasses import dataclass

from flower_cl.base.settings import Count, Natural, check_fields


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A site refuses, before it does the work, whatever would pass one of these.

    Parameters
    ----------
    steps : training steps in a run. Those of reviews count, and so does shuffling a tiny pool.
    batch : rows in one step, and rows nominated in one round.
    classes : classes in a run that its own labels lack.
    memory_mb : for the arrays that one request brings or asks for. Its rows and model come on top.
    disk_mb : all that it keeps under its name in its folder. Once past it, it takes no new turn.
    """

    steps: Count = 1_000_000
    batch: Count = 65_536
    classes: Natural = 250
    memory_mb: Count = 2_000
    disk_mb: Count = 20_000

    def __post_init__(self) -> None:
        check_fields(self, "limits")
