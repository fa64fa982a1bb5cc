"""The model that a party brings to label sharing, frozen from then on."""

from collections.abc import Sequence
from typing import Any

from flower_cl.data.choosing import columns_then_and_now
from flower_cl.data.labels import Label, agree_on_classes, as_label, distinct
from flower_cl.errors import SetupError
from flower_cl.learners.adapters import instantiate, is_fitted, is_module, needs_sizes
from flower_cl.learners.base import Task
from flower_cl.learners.model import Model
from flower_cl.party import Party, holdings_of


def base_classes(party: Party) -> list[Label]:
    """The classes that its fitted model knows, or else those of its old rows."""
    fitted = _fitted(party)
    if fitted is not None:
        return [as_label(label) for label in fitted.classes_]
    train = holdings_of(party).train
    if train is None:
        return []
    return sorted(distinct(train.labels), key=str)


def build_base(party: Party, classes: Sequence[Label], seed: int, *, train: bool) -> Model | None:
    """Adopt a fitted model, or build one and, if asked, train it on the party's old rows."""
    held = holdings_of(party)
    old = held.train
    if party.model is None:
        if old is not None:
            raise SetupError("It has train rows, but no model to fit to them.")
        return None
    fitted = _fitted(party)
    if fitted is not None:
        return _adopted(party, fitted)
    if old is None:
        return _pretrained_net(party, classes, seed)
    columns = columns_then_and_now(party.columns, held.pool, old.rows)
    task = Task(tuple(agree_on_classes(distinct(old.labels), classes)), seed)
    model = Model.build(party.model, task, held.pool, old.rows, columns, party.prepare)
    if train:
        model.learn(old.rows, model.targets(old.labels))
    return model


def _fitted(party: Party) -> Any:
    """A copy of the party's model if that is fitted already, or else None."""
    if party.model is None or needs_sizes(party.model):
        return None
    made = instantiate(party.model, seed=0)
    return made if is_fitted(made) else None


def _adopted(party: Party, fitted: Any) -> Model:
    """The fitted model, tried on two rows of the pool."""
    pool = holdings_of(party).pool
    if isinstance(fitted, Model):
        model = fitted
    else:
        model = Model.adopt(fitted, pool, party.columns, party.model)
    model.outputs(pool.take(slice(2)))
    return model


def _pretrained_net(party: Party, classes: Sequence[Label], seed: int) -> Model:
    """A net can't show whether it is trained, so one with no rows is taken as it comes."""
    made = instantiate(party.model, seed, n_features=1, n_classes=len(classes))
    if hasattr(made, "fit") and not is_module(made):
        raise SetupError(
            "Its base model is not fitted. Fit it, give it train rows, or pass it as ensemble."
        )
    if not classes:
        raise SetupError("Its base net has no labels of its own. Give the strategy classes.")
    task = Task(tuple(classes), seed)
    pool = holdings_of(party).pool
    return Model.build(party.model, task, pool, None, party.columns, bool(party.prepare))
