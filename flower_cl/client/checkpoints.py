"""Saves a party's state in one run after each request, and reads it back."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from flower_cl.client.base import Client, new_client
from flower_cl.errors import Damaged
from flower_cl.exchange.client import ExchangeState
from flower_cl.migrations.checkpoints import upgraded_checkpoint
from flower_cl.migrations.settings import carried_on, differences
from flower_cl.party import OWN_FUNCTIONS, Party, identity
from flower_cl.privacy.gate import Released
from flower_cl.protocol.base import WithTag
from flower_cl.protocol.records import Header
from flower_cl.protocol.replies import Outcome, Refusal
from flower_cl.protocol.requests import Renewal, RunConfig
from flower_cl.storage import frozen
from flower_cl.storage.files import Files, nest, unnest
from flower_cl.storage.state import Saved
from flower_cl.storage.stores import Store

CHECKPOINT = "turn-"
"""How the name of a checkpoint's archive begins. Its sequence number follows."""

START_AGAIN = (
    "Delete checkpoint.zip in the coordinator's folder and resume, which runs again from the first "
    "round, with any labels that were bought."
)


@dataclass
class Checkpoint:
    """A party's state after one request, with the reply that a repeat of the request gets again.

    Attributes
    ----------
    request : the request's hash, or None if the reply is not to be given again.
    last, control : as in the request's header.
    """

    sequence: int
    request: str | None
    reply: Released
    client: Client[Any]
    exchange: ExchangeState
    last: bool
    control: int


@dataclass
class CheckpointRecord(Saved):
    """The part of a saved ``Checkpoint`` that can be read without building its client.

    Attributes
    ----------
    party : the party's identity in the run. In a private run even a change of rows is a secret, so
        it is empty.
    same_client : whether the client's files are those of the checkpoint before, and left out here.
    """

    file = "checkpoint.json"

    request: str | None
    reply: Released
    config: WithTag[RunConfig]
    exchange: ExchangeState
    last: bool
    control: int
    party: dict[str, Any]
    same_client: bool


class Checkpoints:
    """A party's saved checkpoints. All since the coordinator's own are kept, for a resume."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def sequences(self) -> list[int]:
        """The sequence numbers of the saved checkpoints, ascending."""
        numbers = (name.removeprefix(CHECKPOINT) for name in self._store.names())
        return sorted(int(number) for number in numbers if number.isdigit())

    def record(self, sequence: int) -> CheckpointRecord | None:
        """The record of one checkpoint, or None if that is missing or damaged."""
        files = self._as_stored(sequence)
        return None if files is None else CheckpointRecord.restore(upgraded_checkpoint(files))

    def newest(self) -> CheckpointRecord | None:
        """The newest sound record, or None if the run has not begun."""
        return next(filter(None, map(self.record, reversed(self.sequences()))), None)

    def before(self, header: Header, party: Party, renewal: Renewal | None = None) -> Checkpoint:
        """Read the checkpoint from which to answer this request, with any ``renewal`` applied."""
        sequence = max((n for n in self.sequences() if n < header.sequence), default=0)
        if sequence < max(header.after, 1):
            lost = f"Its state after request {header.after} is not in its folder."
            raise Refusal("state-lost", f"{lost} {START_AGAIN}")
        return self.read(sequence, party, renewal)

    def read(self, sequence: int, party: Party, renewal: Renewal | None = None) -> Checkpoint:
        """Rebuild a checkpoint, with the party's settings as they were when the run began."""
        files = self._whole(sequence)
        saved = CheckpointRecord.restore(files)
        if saved.same_client:
            files = self._whole(sequence - 1)
        if not saved.config.is_private:
            party = self._as_it_began(party, saved)
        config = saved.config if renewal is None else renewal.applied_to(saved.config)
        client = new_client(party, config, self._store)
        client.restore(unnest("client", files))
        return Checkpoint(
            sequence, saved.request, saved.reply, client, saved.exchange, saved.last, saved.control
        )

    def save(self, checkpoint: Checkpoint, settled: int) -> None:
        """Write a checkpoint. Later ones grew from another past, and are removed."""
        client = checkpoint.client
        sequence = checkpoint.sequence
        # Finishing trains nothing, so the client needn't be written once more.
        same_client = (
            isinstance(checkpoint.reply.body, Outcome) and sequence - 1 in self.sequences()
        )
        files = CheckpointRecord(
            checkpoint.request,
            checkpoint.reply,
            client.config,
            checkpoint.exchange,
            checkpoint.last,
            checkpoint.control,
            {} if client.config.is_private else identity(client.party),
            same_client,
        ).dump()
        if not same_client:
            files |= nest("client", client.dump())
        self._forget([number for number in self.sequences() if number > sequence])
        files = frozen.set_aside(self._store, files)
        self._store.write(f"{CHECKPOINT}{sequence}", files)
        self.forget_settled(checkpoint, settled)
        others = (self._as_stored(number) or {} for number in self.sequences())
        frozen.remove_unused(self._store, chain([files], others))

    def forget_settled(self, latest: Checkpoint, settled: int) -> None:
        """Drop the checkpoints that the coordinator can no longer go back to.

        A private run keeps all, so that one which starts again gets the same replies at no cost.
        """
        if not latest.client.config.is_private:
            self._forget([number for number in self.sequences() if number <= settled][:-1])

    def _as_it_began(self, party: Party, saved: CheckpointRecord) -> Party:
        began = saved.party
        party = carried_on(party, began)
        now = identity(party)
        if saved.config.coordinator_reads:  # and so a party's own functions had no part
            began = began | {name: now[name] for name in OWN_FUNCTIONS if name in now}
        changes = list(differences(began, now))
        if changes:
            raise Refusal("changed", f"It has changed since the run began: {'; '.join(changes)}.")
        return party

    def _whole(self, sequence: int) -> Files:
        """Read a checkpoint's files, with any frozen weights from their own archive."""
        files = self._as_stored(sequence)
        if files is None:
            name = f"{CHECKPOINT}{sequence}.zip"
            raise Refusal("state-lost", f"Its file {name} is damaged. {START_AGAIN}")
        try:
            return upgraded_checkpoint(frozen.put_back(self._store, files))
        except Damaged as error:
            raise Refusal("state-lost", f"{error} {START_AGAIN}") from error

    def _as_stored(self, sequence: int) -> Files | None:
        if sequence in self.sequences():
            with suppress(Damaged):
                return self._store.read(f"{CHECKPOINT}{sequence}")
        return None

    def _forget(self, sequences: list[int]) -> None:
        for sequence in sequences:
            self._store.remove(f"{CHECKPOINT}{sequence}")
