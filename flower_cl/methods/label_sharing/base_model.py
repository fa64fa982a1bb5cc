"""A party's base model: the one that it has before any label is bought, and never changes."""

from collections.abc import Callable, Sequence
from functools import partial

from flower_cl.client.fitting import fit_context_of, trained_on
from flower_cl.client.pretrained import fitted_model, names_among, offered, trained_model
from flower_cl.data.features import columns_then_and_now
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import Label, agree_on_classes, distinct
from flower_cl.errors import SetupError
from flower_cl.learners.introspection import is_fitted
from flower_cl.learners.model import Model
from flower_cl.learners.pretrained import mapped_to_task
from flower_cl.learners.sources import instantiate, is_module, needs_sizes
from flower_cl.party import Party, holdings_of
from flower_cl.tasks import Task
from flower_cl.tasks.classification import Classification


def base_classes(party: Party) -> tuple[list[Label], int | None]:
    """The base model's classes and, if it only numbers them, how many it has.

    A model that is yet to be fitted has the classes of the party's train rows.
    """
    held = holdings_of(party)
    fitted = _fitted(party)
    if fitted is not None:
        return offered(fitted, held)
    if held.train is None:
        return [], None
    return sorted(distinct(held.train.labels), key=str), None


def build_base(party: Party, classes: Sequence[Label], seed: int, *, train: bool) -> Model | None:
    """Adopt a pretrained model, or build one and, if asked, fit it to the party's train rows."""
    held = holdings_of(party)
    old = held.train
    if party.model is None:
        if old is not None:
            raise SetupError("It has train rows, but no model to fit to them.")
        return None
    pretrained = _trained(party, classes)
    if pretrained is not None:
        names = names_among(pretrained, held, classes)
        return mapped_to_task(pretrained, Task(tuple(names), pretrained.task.seed), names)
    if old is None:
        return _pretrained_net(party, classes, seed)
    task = Task(tuple(agree_on_classes(distinct(old.labels), classes)), seed)
    if not train:
        return _builder(party, task)(party.prepare)
    return fitted_base(party, task, old)


def fitted_base(party: Party, task: Task, rows: Labeled) -> Model:
    """Fit the party's untrained model to some or all of its train rows."""
    return trained_on(rows, _builder(party, task), party.prepare)


def _builder(party: Party, task: Task) -> Callable[[bool | None], Model]:
    held = holdings_of(party)
    assert held.train is not None
    old = held.train.rows
    columns = columns_then_and_now(party.columns, held.pool, old)
    return partial(
        Model.build, party.model, task, held.pool, old, columns, context=fit_context_of(party)
    )


def has_pretrained_base(party: Party, classes: Sequence[Label]) -> bool:
    """Whether the base model was trained before the run, and may be the party's final model."""
    if party.model is None or party.trained is False:
        return False
    return holdings_of(party).train is None or _trained(party, classes) is not None


def _trained(party: Party, classes: Sequence[Label]) -> Model | None:
    fitted = _fitted(party)
    if fitted is None and holdings_of(party).train is not None:
        return trained_model(party, Classification(), classes)
    return fitted


def _fitted(party: Party) -> Model | None:
    """The party's model, if it is a fitted estimator.

    Such a model is the base model whatever ``trained`` says, and stored runs rely on that.
    """
    if party.model is None or needs_sizes(party.model):
        return None
    made = instantiate(party.model, seed=0)
    if not is_fitted(made):
        return None
    return fitted_model(party, made, party.columns, Classification())


def _pretrained_net(party: Party, classes: Sequence[Label], seed: int) -> Model:
    """Adopt a net as it is, since the party has no rows on which to train it."""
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
