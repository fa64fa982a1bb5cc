"""The model that a party brings to label sharing, frozen from then on."""

from collections.abc import Callable, Sequence
from functools import partial

from flower_cl.client.fitting import guide_of, trained_on
from flower_cl.client.pretrained import fitted_model, names_among, offered, trained_model
from flower_cl.data.features import columns_then_and_now
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import Label, agree_on_classes, distinct
from flower_cl.errors import SetupError
from flower_cl.learners.base import Task
from flower_cl.learners.introspection import is_fitted
from flower_cl.learners.model import Model
from flower_cl.learners.pretrained import mapped_to_task
from flower_cl.learners.sources import instantiate, is_module, needs_sizes
from flower_cl.party import Party, holdings_of


def base_classes(party: Party) -> tuple[list[Label], int | None]:
    """Those of its fitted model, and how many that numbers. Or else those of its old rows."""
    held = holdings_of(party)
    fitted = _fitted(party)
    if fitted is not None:
        return offered(fitted, held)
    if held.train is None:
        return [], None
    return sorted(distinct(held.train.labels), key=str), None


def build_base(party: Party, classes: Sequence[Label], seed: int, *, train: bool) -> Model | None:
    """Adopt a trained model, or build one and, if asked, train it on the party's old rows."""
    held = holdings_of(party)
    old = held.train
    if party.model is None:
        if old is not None:
            raise SetupError("It has train rows, but no model to fit to them.")
        return None
    brought = _trained(party, classes)
    if brought is not None:
        names = names_among(brought, held, classes)
        return mapped_to_task(brought, Task(tuple(names), brought.task.seed), names)
    if old is None:
        return _pretrained_net(party, classes, seed)
    own_classes = agree_on_classes(distinct(old.labels), classes)
    if not train:
        return _builder(party, Task(tuple(own_classes), seed))(party.prepare)
    return fitted_base(party, Task(tuple(own_classes), seed), old)


def fitted_base(party: Party, task: Task, rows: Labeled) -> Model:
    """Its untrained model, fitted to some or all of its old rows."""
    return trained_on(rows, _builder(party, task), party.prepare)


def _builder(party: Party, task: Task) -> Callable[[bool | None], Model]:
    held = holdings_of(party)
    assert held.train is not None
    old = held.train.rows
    columns = columns_then_and_now(party.columns, held.pool, old)
    return partial(Model.build, party.model, task, held.pool, old, columns, context=guide_of(party))


def came_trained(party: Party, classes: Sequence[Label]) -> bool:
    """Whether its base model was trained before the run, and may be the one that it leaves with."""
    if party.model is None or party.trained is False:
        return False
    return holdings_of(party).train is None or _trained(party, classes) is not None


def _trained(party: Party, classes: Sequence[Label]) -> Model | None:
    fitted = _fitted(party)
    if fitted is None and holdings_of(party).train is not None:
        return trained_model(party, classes, regression=False)
    return fitted


def _fitted(party: Party) -> Model | None:
    """A fitted estimator is the base model whatever ``trained`` says, as it was in format 1."""
    if party.model is None or needs_sizes(party.model):
        return None
    made = instantiate(party.model, seed=0)
    if not is_fitted(made):
        return None
    return fitted_model(party, made, party.columns, regression=False)


def _pretrained_net(party: Party, classes: Sequence[Label], seed: int) -> Model:
    """A net with no rows is taken as it comes, since nothing here could train it."""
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
