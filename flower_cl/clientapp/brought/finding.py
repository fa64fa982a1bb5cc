"""Whether a party's model is trained already and, if so, that model as its owner has it."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from flower_cl.base.seeds import repeatable
from flower_cl.clientapp.brought.naming import names_among
from flower_cl.data.choosing import Choice, columns_to_learn
from flower_cl.data.features import Features, for_a_brought_model
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import Label
from flower_cl.errors import SetupError
from flower_cl.learners.adapters import as_learner, instantiate, needs_sizes
from flower_cl.learners.adoption import adopt_net, module_of, under
from flower_cl.learners.base import Learner, Task
from flower_cl.learners.blueprint import Blueprint
from flower_cl.learners.fitting.columns import columns_fitted_on
from flower_cl.learners.fitting.parts import estimator_kind, is_fitted
from flower_cl.learners.model import Model
from flower_cl.learners.nets.pretrained import is_hugging_face
from flower_cl.learners.preparing import for_media
from flower_cl.party import Party, holdings_of

TRIED_ROWS = 2000
LEAST_SKILL = {"trained": 0.1, "unclear": 0.5}
"""What a net must show on its owner's rows, by how its weights look. A draw can be lucky."""


def brought_model(party: Party, task: Task) -> Model | None:
    """The party's trained model under the run's classes, or None if it is yet to be trained."""
    model = trained_model(party, task.classes, regression=task.regression)
    if model is None:
        return None
    return _under_the_run(model, party, task)


def trained_model(
    party: Party, classes: Sequence[Label] | None, *, regression: bool
) -> Model | None:
    """The party's trained model, with its own classes.

    Until the run's ``classes`` are agreed they are None, and some nets can't be told.
    """
    if party.model is None or party.trained is False:
        return None
    if needs_sizes(party.model):
        if not (party.trained or _has_file(party)) or classes is None:
            return None
        return _net(party, None, classes, regression=regression)

    made = instantiate(party.model, seed=0)
    if module_of(made) is not None:
        return _net(party, made, classes, regression=regression)
    if isinstance(made, Learner):
        return _learner(party, made, classes)
    if is_fitted(made):
        return fitted_model(party, made, _columns(party, made), regression=regression)
    if party.trained:
        raise SetupError("It has trained = true, but its estimator is not fitted.")
    return None


def is_known_as_trained(party: Party) -> bool:
    """Whether the model or its owner says so. Unlike ``trained_model``, this reads no row."""
    if party.trained or _has_file(party):
        return True
    return not needs_sizes(party.model) and is_fitted(instantiate(party.model, seed=0))


def fitted_model(party: Party, fitted: Any, columns: Choice, *, regression: bool) -> Model:
    """A fitted estimator or a run's ``Model``, tried on two rows of the pool."""
    if regression and estimator_kind(fitted) == "classifier":
        raise SetupError("It is a classifier, and the task is regression.")
    if not regression and not len(getattr(fitted, "classes_", ())):
        raise SetupError('It is a regressor. To predict numbers, set task = "regression".')
    pool = holdings_of(party).pool
    try:
        model = fitted
        if not isinstance(fitted, Model):
            model = Model.adopt(fitted, pool, columns, party.model)
        model.outputs(pool.take(slice(2)))
    except (ValueError, TypeError, KeyError, SetupError) as error:
        raise SetupError(
            "Its fitted model can't take the pool's rows as they are. Put its preprocessing in a "
            f"Pipeline with it or, to train it anew, give an unfitted one. It said: {_line(error)}"
        ) from error
    assert isinstance(model, Model)
    return model


def _line(error: Exception) -> str:
    """``flower-cl check`` counts each line as a problem."""
    return " ".join(str(error).split())


def _under_the_run(model: Model, party: Party, task: Task) -> Model:
    return under(model, task, names_among(model, holdings_of(party), task.classes))


def _columns(party: Party, made: Any = None) -> Choice:
    held = holdings_of(party)
    names_its_own = isinstance(made, Model) or columns_fitted_on(made, []) is not None
    if held.train is None or names_its_own:
        return party.columns
    return columns_to_learn(party.name, party.columns, held.pool, held.train.rows)


def _features(party: Party, made: Any = None) -> Features:
    """The rows as they are, unless the owner says that it was trained on prepared ones."""
    held = holdings_of(party)
    pool = for_a_brought_model(held.pool)
    raw = Features.of(pool, _columns(party))
    if not party.prepare:
        return raw
    own = None if held.train is None else held.train.rows
    if raw.holds_media(pool):
        return for_media(made, raw, pool, own, prepare=True)
    return Features.learn(pool, own, _columns(party), encode=True)


def _has_file(party: Party) -> bool:
    return isinstance(party.model, Blueprint) and party.model.file is not None


def _learner(party: Party, learner: Learner, classes: Sequence[Label] | None) -> Model | None:
    """A user's own Learner is trained if its owner says so, and then in the run's classes."""
    if not party.trained or classes is None:
        return None
    task = Task(tuple(classes), seed=0)
    learner.setup(task)
    return Model(learner, _features(party), task, party.model)


# Nets


def _net(
    party: Party, made: Any, classes: Sequence[Label] | None, *, regression: bool
) -> Model | None:
    """``made`` is None for a net that must first be told its sizes."""
    if party.trained:
        return _adopted_net(party, made, classes, regression=regression)
    wear = _wear(party, made)
    if wear == "fresh":
        return None
    train = holdings_of(party).train
    if train is None and wear == "unclear":
        raise SetupError(
            "It has no train rows, and its net's weights don't show whether they are trained. "
            "Set trained = true for it to teach, or trained = false for it to learn."
        )
    if train is None:
        return _adopted_net(party, made, classes, regression=regression)
    if classes is None:
        return None

    try:
        model = _adopted_net(party, made, classes, regression=regression)
        skill = _skill(_under_the_run(model, party, Task(tuple(classes), seed=0)), train)
    except SetupError:
        skill = None
    if skill is not None and (_has_file(party) or skill > LEAST_SKILL[wear]):
        return model
    if wear == "trained":
        warnings.warn(
            f"{party.name}'s net looks trained, but not on rows like its own, so it is first "
            "trained on those. To have it speak as it is, set trained = true.",
            stacklevel=2,
        )
    return None


def _wear(party: Party, made: Any) -> str:
    from flower_cl.learners.weights import wear

    if made is None:
        return "trained"  # it has a file
    shown = wear(module_of(made))
    if _has_file(party) and (shown == "unclear" or holdings_of(party).train is None):
        return "trained"
    if is_hugging_face(module_of(made)) and not _has_file(party):
        # It is loaded to be fine-tuned, whatever its head knows, unless its owner says otherwise.
        return "unclear" if shown != "fresh" and holdings_of(party).train is None else "fresh"
    if shown != "fresh" and _is_drawn_anew(party, made):
        return "fresh"
    return shown


def _is_drawn_anew(party: Party, made: Any) -> bool:
    """Whether a factory gives other weights under another seed."""
    other = module_of(instantiate(party.model, seed=1))
    pairs = zip(module_of(made).parameters(), other.parameters(), strict=True)
    return not all(one.equal(another) for one, another in pairs)


def _adopted_net(
    party: Party, made: Any, classes: Sequence[Label] | None, *, regression: bool
) -> Model:
    features = _features(party, made)
    pool = holdings_of(party).pool
    try:
        if made is None:
            outputs = len(classes or ()) or 1
            made = instantiate(party.model, 0, n_features=features.size, n_classes=outputs)
        if module_of(made) is None:
            return fitted_model(party, made, _columns(party, made), regression=regression)
        with repeatable(0, party.threads):
            return adopt_net(as_learner(made), features, pool, party.model, regression=regression)
    except (RuntimeError, TypeError, ValueError, SetupError) as error:
        raise SetupError(
            "Its trained net can't take the pool's rows as they are. Give it the rows in the form "
            "that it was trained on or, to train it as new, set trained = false. "
            f"It said: {_line(error)}"
        ) from error


def _skill(model: Model, train: Labeled) -> float:
    """The share of a blind guess's squared error that the model removes, on its owner's rows."""
    size = len(train.labels)
    tried = train.at(np.linspace(0, size - 1, min(size, TRIED_ROWS)).astype(np.intp))
    truth = model.targets(tried.labels)
    guess = truth.mean(axis=0)
    if not model.task.regression:
        guess = np.full(model.task.outputs, 1 / model.task.outputs)
    blind = np.square(truth - guess).sum()
    missed = np.square(truth - model.outputs(tried.rows)).sum()
    return float(1 - missed / blind) if blind else 0.0
