"""Where a run stands, for a Grid that can show that to the coordinator."""

from typing import Protocol, runtime_checkable

from pydantic import BaseModel


class RunStatus(BaseModel):
    """A run's progress.

    Attributes
    ----------
    round, rounds : the round that is under way and the planned number, or None before the first.
    missing : the parties that the run lacks now, each with words that complete a sentence about it.
    awaiting_approval : those of them whose owners have yet to approve the run.
    """

    run: str
    parties: list[str]
    round: int | None = None
    rounds: int | None = None
    missing: dict[str, str] = {}
    awaiting_approval: list[str] = []


@runtime_checkable
class ShowsStatus(Protocol):
    """A Grid that wants a run's status whenever that changes."""

    def show_status(self, status: RunStatus) -> None:
        """Take the run's latest status."""
