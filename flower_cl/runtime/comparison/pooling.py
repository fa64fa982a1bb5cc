"""Pooling every party's train rows, and training a party's own kind of model on them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from flower_cl.client.fitting import trained_on
from flower_cl.client.pretrained import trained_model
from flower_cl.core.seeds import derive_seed, repeatable
from flower_cl.data.features import Choice, columns_to_learn
from flower_cl.data.groups import Grouping
from flower_cl.data.holdings import Labeled, Owned, groups_of, weights_of
from flower_cl.data.labels import encode
from flower_cl.data.records import records_of
from flower_cl.data.rows import Rows
from flower_cl.learners.blueprint import Blueprint
from flower_cl.learners.model import Model
from flower_cl.learners.sklearn.arguments import FitContext
from flower_cl.metrics.scoring import PartyMetrics
from flower_cl.party import Party, holdings_of, identity
from flower_cl.tasks import TASKS, Task
from flower_cl.tasks.base import Labels
from flower_cl.tasks.columns import ByColumn


class NotApplicable(Exception):
    """A baseline can't be had for these parties. The message is a clause that says why."""


class Pooling:
    """The parties of a finished run, as seen by someone who holds all their rows.

    ``summary`` is the run's, and gives the classes, the metric and the seed. Parties whose models
    are set up alike share one fit.
    """

    def __init__(self, parties: Sequence[Party], summary: dict[str, Any]) -> None:
        self.parties = parties
        self.seed: int = summary["seed"]
        self.kind = TASKS[summary["task"]](summary["classes"])
        self._metric: str = summary["metric"]
        self._fitted: list[tuple[Party, Model]] = []
        self._pooled: dict[tuple[Any, ...], Labeled] = {}

    def own_rows(self, party: Party) -> Labeled | None:
        """A party's train rows, without any of a class that the run left out."""
        train = holdings_of(party).train
        if train is None or not self.kind.has_classes:
            return train
        known = np.flatnonzero(encode(train.labels, self.kind.classes) >= 0)
        return train.at(known) if len(known) else None

    def seen_by(self, party: Party, owner: Party) -> Labeled | None:
        """The train rows of ``owner``, in the columns of the party's model."""
        train = self.own_rows(owner)
        if train is None:
            return None
        pool, other_pool = holdings_of(party).pool, holdings_of(owner).pool
        if not (pool.names or self._have_one_pool(party, owner)):
            raise NotApplicable(f"the columns of {owner.name!r} are not those of {party.name!r}")
        rows = train.rows
        if pool.names and not rows.names and rows.shape == other_pool.shape:
            rows = rows.named(other_pool.names)
        columns = self.columns(party)
        like = pool if columns is None else pool.pick(pool.locate(columns, "The pool"))
        if like.schema is not None and rows.schema is not None:
            try:
                rows = rows.pick(rows.locate(list(like.schema), "train"))
            except ValueError:
                raise NotApplicable(
                    f"the rows of {owner.name!r} lack columns that {party.name!r} uses"
                ) from None
        elif columns is not None and rows.shape == pool.shape:
            rows = rows.pick(pool.locate(columns, "The pool"))
        if list((rows.schema or {}).items()) != list((like.schema or {}).items()):
            rows = rows.conformed(like.schema, f"The rows of {owner.name!r}")
        return _owned(rows, train.labels, weights_of(train), groups_of(train))

    def columns(self, party: Party) -> Choice:
        """The columns of the party's model, or None for all of them."""
        held = holdings_of(party)
        if held.train is None:
            return party.columns
        return columns_to_learn(party.name, party.columns, held.pool, held.train.rows)

    def untrained(self, party: Party) -> Model:
        """Build the party's model, with an encoding that suits everyone's rows."""
        return self._build(party, self.everyones_rows(party), party.prepare)

    def fitted(self, party: Party) -> Model:
        """Train the party's model on everyone's rows, as the party trains it alone on its own."""
        for other, model in self._fitted:
            if self._are_alike(party, other):
                return model
        rows = self.everyones_rows(party)
        with repeatable(derive_seed(self.seed, party.name, "alone"), party.threads):
            model = trained_on(rows, partial(self._build, party, rows), party.prepare)
        self._fitted.append((party, model))
        return model

    def everyones_rows(self, party: Party) -> Labeled:
        """All the train rows, in the party's columns. A set that several hold is taken once."""
        columns = self.columns(party)
        key = holdings_of(party).fingerprint, None if columns is None else tuple(columns)
        if key not in self._pooled:
            self._pooled[key] = self._joined(party)
        return self._pooled[key]

    def _joined(self, party: Party) -> Labeled:
        owners = {str(identity(owner)["train"]): owner for owner in self.parties}
        parts = [part for owner in owners.values() if (part := self.seen_by(party, owner))]
        if not parts:
            raise NotApplicable("no party has train rows")
        labels = [self._in_runs_columns(part.labels) for part in parts]
        if len({own.dtype for own in labels}) > 1 and self.kind.has_classes:
            labels = [own.astype(object) for own in labels]
        groups = [groups_of(part) * len(parts) + place for place, part in enumerate(parts)]
        return _owned(
            parts[0].rows.followed_by(*(part.rows for part in parts[1:])),
            np.concatenate(labels),
            np.concatenate([weights_of(part) for part in parts]),
            np.concatenate(groups),
        )

    def _in_runs_columns(self, labels: Labels) -> Labels:
        """Give several labels a row all of the run's columns, with a gap where they lack one."""
        if not isinstance(self.kind, ByColumn):
            return np.asarray(labels)
        names = map(str, self.kind.classes)
        return records_of(dict(zip(names, self.kind.truth(labels).T, strict=True)))

    def score(self, party: Party, model: Model) -> float | None:
        """Score a model as the run scores the party's own: on its test rows, or its validation."""
        held = holdings_of(party)
        truth = held.test or held.validation
        assert truth is not None
        metrics = PartyMetrics.of(self._metric, party.metric, self.kind)
        metric = metrics.reported if held.test is None else metrics.run
        with repeatable(self.seed, party.threads):
            return metric(truth.labels, model.outputs(truth.rows), self.kind)

    def _build(self, party: Party, rows: Labeled, prepare: bool | None) -> Model:
        if trained_model(party, self.kind, self.kind.classes) is not None:
            # The rows that it has learned from are not here to be pooled.
            raise NotApplicable(f"the model of {party.name!r} is trained already")
        held = holdings_of(party)
        task = Task.of(self.kind, derive_seed(self.seed, party.name, "model"))
        context = FitContext(party.fit_params or {}, rows, held.validation, held.pool)
        columns = self.columns(party)
        return Model.build(party.model, task, held.pool, rows.rows, columns, prepare, context)

    def _are_alike(self, one: Party, other: Party) -> bool:
        is_named_alike = isinstance(one.model, Blueprint) and one.model == other.model
        keys = ("prepare", "fit_params", "validation", "trained")
        return (
            (one.model is other.model or is_named_alike)
            and self._have_one_pool(one, other)
            and self.columns(one) == self.columns(other)
            and all(identity(one).get(key) == identity(other).get(key) for key in keys)
        )

    @staticmethod
    def _have_one_pool(one: Party, other: Party) -> bool:
        return holdings_of(one).fingerprint == holdings_of(other).fingerprint


def _owned(rows: Rows, labels: Any, weights: Any, groups: Any) -> Owned:
    grouping = Grouping(rows, labels, groups)
    return Owned.of(Labeled(rows, labels), weights, grouping, np.arange(len(labels)))
