"""The model that a party brings to label sharing, frozen from then on."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from flower_cl.base.arrays import take
from flower_cl.data.features import Features, has_names
from flower_cl.data.labels import Label, agree_on_classes, as_label, distinct
from flower_cl.data.tables.columns import find_column
from flower_cl.errors import SetupError
from flower_cl.learners.adapters import instantiate, is_fitted, is_module, needs_sizes
from flower_cl.learners.base import Task
from flower_cl.learners.model import Model
from flower_cl.party import Party, holdings_of


def base_classes(party: Party) -> list[Label]:
    if (fitted := _fitted(party)) is not None:
        return [as_label(label) for label in fitted.classes_]
    train = holdings_of(party).train
    return sorted(distinct(train.labels), key=str) if train else []


def build_base(party: Party, classes: Sequence[Label], seed: int, *, train: bool) -> Model | None:
    """Adopt a fitted model, or build one and, if asked, train it on the party's old rows."""
    held, fitted = holdings_of(party), _fitted(party)
    if fitted is not None:
        if not isinstance(fitted, Model):
            fitted = Model.adopt(fitted, held.pool, party.columns, party.model)
        fitted.outputs(take(held.pool, slice(2)))
        return fitted
    if party.model is None:
        if held.train:
            raise SetupError("It has train rows, but no model to fit to them.")
        return None
    if held.train is None:
        made = instantiate(party.model, seed, n_features=1, n_classes=len(classes))
        if hasattr(made, "fit") and not is_module(made):
            raise SetupError(
                "Its base model is not fitted. Fit it, give it train rows, or pass it as ensemble."
            )
        if not classes:
            raise SetupError("Its base net has no labels of its own. Give the strategy classes.")
        task = Task(tuple(classes), seed)
        return Model.build(party.model, task, held.pool, None, party.columns, bool(party.prepare))
    old, columns = held.train, party.columns
    if isinstance(old.rows, pd.DataFrame) and has_names(old.rows) and has_names(held.pool):
        # Old rows may have only some of the columns that the party has now.
        now = Features.learn(held.pool, columns=columns).schema or {}
        columns = [name for name in now if find_column(old.rows, name) is not None]
        if not columns:
            raise SetupError("Its train rows have none of the columns that it has in the pool.")
    task = Task(tuple(agree_on_classes(distinct(old.labels))), seed)
    model = Model.build(party.model, task, held.pool, old.rows, columns, party.prepare)
    return model.learn(old.rows, model.targets(old.labels)) if train else model


def _fitted(party: Party) -> Any:
    if party.model is None or needs_sizes(party.model):
        return None
    made = instantiate(party.model, seed=0)
    return made if is_fitted(made) else None
