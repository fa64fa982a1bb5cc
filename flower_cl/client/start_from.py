"""What a party takes over from its own earlier run, when a coordinator names one.

The coordinator chooses the run, so the party takes over nothing that its owner would not offer
today: no model of the other family, none made from rows or from a model that it no longer has,
and none from a closed exchange into an open one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from flower_cl.client.checkpoints import Checkpoints
from flower_cl.client.pretrained import are_alike, pretrained_model, signature_of
from flower_cl.data.features import Features
from flower_cl.data.holdings import Holdings, Labeled
from flower_cl.data.identity import describe
from flower_cl.data.records import names_of
from flower_cl.data.rows import Rows
from flower_cl.data.tables.labelling import as_quantities
from flower_cl.errors import SetupError
from flower_cl.exchange.client import RequestContext
from flower_cl.methods import ExchangeName, Family
from flower_cl.migrations.settings import carried_on, differences
from flower_cl.party import Party, holdings_of, identity
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import Outcome, Refusal, Start
from flower_cl.storage.files import Files, from_json, to_json, unnest
from flower_cl.storage.provenance import BEFORE_SELF_TRAINING, Provenance
from flower_cl.storage.stores import Store
from flower_cl.tasks import Task

LANDMARKS = 16
MAKE_A_MODEL = ("model", "columns", "prepare", "fit_params")


@dataclass(frozen=True)
class Inheritance:
    """What a party may take over from an earlier run.

    ``model`` is that run's model.zip. With no ``provenance``, there is nothing to take over.
    """

    party: Party
    model: Files
    provenance: Provenance | None

    @classmethod
    def find(cls, context: RequestContext, run: str, family: Family) -> Self:
        """Read what the party's own files of that run hold, if it finished one of this family."""
        if run == context.header.run:
            raise Malformed("a run that starts from itself")
        party, store = context.party, context.store_of(run)
        if "model" not in store.names():
            return cls(party, {}, None)
        model = store.read("model")
        provenance = Provenance.find(model) or _from_checkpoint(store)
        if provenance is None or provenance.family != family:
            return cls(party, {}, None)
        # What it goes on to say must not depend on its unlabeled rows.
        return cls(party, unnest(BEFORE_SELF_TRAINING, model) or model, provenance)

    def start(self, exchange: ExchangeName) -> Start:
        """Whether the party carries on from the model, in a run with this exchange."""
        if self.provenance is None:
            return "no-model"
        if self._has_changed(self.provenance):
            return "changed"
        if exchange == "open" and self.provenance.exchange != "open":
            raise Refusal(
                "exchange",
                f"Its model is from a {self.provenance.exchange} run, and this one is open.",
            )
        return "carries-on"

    def taken_over(self, exchange: ExchangeName) -> Files:
        """Make the new run's start.zip, with the model only if the party carries on from it."""
        start = self.start(exchange)
        files = {"start.json": to_json({"start": start})}
        if start != "carries-on":
            return files
        assert self.provenance is not None
        return files | self.model | self.provenance.dump()

    def check_pool(self) -> None:
        """Refuse labels that are tied to positions, if other rows are now in those."""
        if self.provenance is not None and self._has_other_rows(self.provenance):
            raise Refusal(
                "other-rows",
                "Its pool has no ids, so the earlier labels are known by position, and those "
                "positions now hold other rows. Keep the earlier rows first, in their order.",
            )

    def _has_changed(self, provenance: Provenance) -> bool:
        """Whether anything that made the model has changed. Rows may have been added."""
        then = provenance.party
        now = identity(carried_on(self.party, then))
        if any(any(differences(then.get(name), now.get(name))) for name in MAKE_A_MODEL):
            return True
        if not _begins_with(holdings_of(self.party).train, then.get("train")):
            return True
        return provenance.signature is not None and not self._has_same_pretrained(
            provenance.signature
        )

    def _has_same_pretrained(self, signature: list[float]) -> bool:
        """Whether the party's pretrained model still predicts as it did in the earlier run."""
        about = from_json(self.model["model.json"])
        task = Task(tuple(about["classes"]), seed=0, name=about.get("name", ""))
        try:
            pretrained = pretrained_model(self.party, task)
        except SetupError:
            return False
        train = holdings_of(self.party).train
        if pretrained is None or train is None:
            return False
        return are_alike(
            signature, signature_of(pretrained, train.rows.take(slice(len(signature))))
        )

    def _has_other_rows(self, provenance: Provenance) -> bool:
        held = holdings_of(self.party)
        if provenance.landmarks is None:
            has_changed = not held.fingerprint.startswith(provenance.party["pool"])
            return has_changed and not held.has_ids
        try:
            now = _landmarks(held.pool, self.model, list(provenance.landmarks))
        except SetupError:
            return False  # it has none of its columns of then to tell by
        moved = [key for key, mark in now.items() if mark != provenance.landmarks[key]]
        return 2 * len(moved) > len(now)  # a few corrected cells make no other pool


def pool_landmarks(held: Holdings, model: Files) -> dict[str, str]:
    """The fingerprints of a few pool rows, by which a pool with no ids is known again."""
    positions = np.linspace(0, len(held.pool) - 1, LANDMARKS).astype(int)
    return _landmarks(held.pool, model, [str(place) for place in positions])


def _from_checkpoint(store: Store) -> Provenance | None:
    """The provenance of a model that was saved without one, from the checkpoint that saved it."""
    checkpoints = Checkpoints(store)
    last = checkpoints.record(max(checkpoints.sequences(), default=0))
    if last is None or not isinstance(last.reply.body, Outcome):
        return None
    return Provenance(last.config.family, last.config.exchange, last.party)


def _begins_with(train: Labeled | None, described: list[str] | None) -> bool:
    """Whether the rows and labels that were ``described`` then are still its first."""
    if described is None or train is None:
        return described is None
    count = int(described[0].partition(" ")[0])
    if count > len(train.labels):
        return False
    first = train.at(np.arange(count))
    if names_of(first.labels):
        return bool(described == describe(first))
    # Release 0.2.0 read a label such as 2.50 as a number, which is the same class.
    return described in (describe(first), describe((first.rows, as_quantities(first.labels))))


def _landmarks(pool: Rows, model: Files, keys: list[str]) -> dict[str, str]:
    """The fingerprints of the rows with these ids, in the columns that the model reads."""
    features = Features.restore(model)
    positions = pool.ids.astype(str).get_indexer(pd.Index(keys))
    return {
        key: features.match(pool.take(slice(position, position + 1))).fingerprint()[:12]
        for key, position in zip(keys, positions, strict=True)
        if position >= 0
    }
