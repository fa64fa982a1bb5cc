"""Finding out whether a party's model is already trained, and what its classes are called."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.core.seeds import repeatable
from flower_cl.data.features import Choice, Features, columns_to_learn, for_a_pretrained_model
from flower_cl.data.holdings import Holdings, Labeled
from flower_cl.data.labels import Label, agree_on_classes, are_words, distinct, encode, label_key
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError, listing
from flower_cl.learners.base import Learner
from flower_cl.learners.blueprint import Blueprint
from flower_cl.learners.boosters import adapter_of
from flower_cl.learners.inputs import for_media
from flower_cl.learners.introspection import estimator_kind, is_fitted
from flower_cl.learners.model import Model
from flower_cl.learners.nets.huggingface import class_names, is_hugging_face
from flower_cl.learners.pretrained import adopt_net, mapped_to_task, module_of
from flower_cl.learners.sources import as_learner, instantiate, needs_sizes
from flower_cl.party import Party, holdings_of
from flower_cl.tasks import Task
from flower_cl.tasks.base import TaskKind

TRIED_ROWS = 2000


# The classes of a pretrained model


def own_classes(held: Holdings) -> list[Label]:
    """The classes in the party's train and validation labels. Test labels are only for reports."""
    classes: set[Label] = set()
    for labeled in (held.train, held.validation):
        if labeled is not None:
            classes.update(distinct(labeled.labels))
    return sorted(classes, key=str)


def lacks_classes(held: Holdings, classes: Sequence[Label]) -> bool:
    """Whether ``classes`` look complete, although the party's test rows have more.

    They look complete if there are two, or if they count up from 0 or 1.
    """
    count = len(classes)
    counts_up = set(map(label_key, classes)) in (set(range(count)), set(range(1, count + 1)))
    if held.test is None or not (count == 2 or counts_up):
        return False
    return len(pd.unique(held.test.labels)) > count


def is_numbered(model: Model) -> bool:
    """Whether a model's classes are 0, 1 and so on, which may stand for others in sorted order."""
    classes = list(model.task.classes)
    if not classes or isinstance(classes[0], bool):
        return False
    return classes == list(range(len(classes)))


def offered(model: Model, held: Holdings) -> tuple[list[Label], int | None]:
    """What a party reports of its model's classes, before the run's are agreed.

    That is the classes that the model surely has, and their count if they are only numbers that may
    stand for others.
    """
    classes = list(model.task.classes)
    if not is_numbered(model):
        return classes, None
    best = _best_naming(model, held, [classes, *_possible(model, _own_in_order(held))])
    if best is not classes:
        return best, None
    if _must_number(model):
        return [], len(classes)
    return classes, len(classes)


def names_among(model: Model, held: Holdings, classes: Sequence[Label]) -> list[Label]:
    """The run's name for each of the model's classes."""
    own = list(model.task.classes)
    if not is_numbered(model):
        return own
    stated: list[Label] = [*class_names(module_of(model.learner))]
    namings = [*_possible(model, stated), own]
    namings += _possible(model, _own_in_order(held), list(classes))
    namings = [names for names in namings if (encode(names, classes) >= 0).all()]
    if not namings:
        raise SetupError(
            f"Its model numbers {len(own)} classes from 0, and nothing shows which of "
            f"{listing(classes)} they are. Give it train or validation rows of just those classes."
        )
    return _best_naming(model, held, namings)


def _possible(model: Model, *namings: list[Label]) -> list[list[Label]]:
    """The lists of names for which a model's numbered classes could stand.

    Numbers stand for other numbers only in a model that had to count from 0.
    """
    return [
        names
        for names in namings
        if len(names) == len(model.task.classes) and (are_words(names) or _must_number(model))
    ]


def _must_number(model: Model) -> bool:
    """Whether the model had to number its classes from 0, as a net and some boosters do."""
    fitted = getattr(model.learner, "fitted", None)
    if fitted is None:
        return True
    if hasattr(fitted, "steps"):
        fitted = fitted[-1]
    return adapter_of(fitted).needs_numbered_classes


def _own_in_order(held: Holdings) -> list[Label]:
    """The party's classes, in the order in which scikit-learn's LabelEncoder numbers them."""
    own = own_classes(held)
    return agree_on_classes(own, own)


def _best_naming(model: Model, held: Holdings, namings: list[list[Label]]) -> list[Label]:
    """The naming under which the model is most often right. With no labels or a tie, the first."""
    labeled = held.train or held.validation
    if labeled is None or all(names == namings[0] for names in namings):
        return namings[0]
    tried = labeled.at(np.linspace(0, len(labeled.labels) - 1, TRIED_ROWS).astype(np.intp))
    predicted = model.outputs(tried.rows).argmax(axis=1)
    return max(namings, key=lambda names: np.sum(encode(tried.labels, names) == predicted))


# Finding the party's pretrained model

LEAST_SKILL = {"trained": 0.1, "unclear": 0.5}
"""The skill on its owner's rows from which a net counts as trained, by how its weights look.

It is above zero, since newly drawn weights can be lucky.
"""


def pretrained_model(party: Party, task: Task) -> Model | None:
    """The party's pretrained model, mapped to the run's classes. None if it is not trained."""
    model = trained_model(party, task.kind, task.classes)
    if model is None:
        return None
    return _mapped_to_run(model, party, task)


def trained_model(party: Party, kind: TaskKind, classes: Sequence[Label] | None) -> Model | None:
    """The party's pretrained model, with its own classes. None if it is not trained.

    Until the run's ``classes`` are agreed they are None, and some nets can't be judged.
    """
    if party.model is None or party.trained is False:
        return None
    if kind.names_outputs:
        _check_untrained(party, kind)
        return None
    if needs_sizes(party.model):
        if not (party.trained or _has_file(party)) or classes is None:
            return None
        return _net(party, None, kind, classes)

    made = instantiate(party.model, seed=0)
    if module_of(made) is not None:
        return _net(party, made, kind, classes)
    if isinstance(made, Learner):
        return _learner(party, made, kind, classes)
    if is_fitted(made):
        return fitted_model(party, made, _columns(party, made), kind)
    if party.trained:
        raise SetupError("It has trained = true, but its estimator is not fitted.")
    return None


def _check_untrained(party: Party, kind: TaskKind) -> None:
    """Refuse a pretrained model, of which nothing shows what its columns or times are."""
    made = None if needs_sizes(party.model) else instantiate(party.model, seed=0)
    if isinstance(made, Model):
        raise SetupError(
            f"A trained Model can't join a {kind.name} run. Give the estimator or the net that it "
            "was made from, and continue its run with start_from."
        )
    is_trained_net = module_of(made) is not None and _weight_state(party, made) == "trained"
    if is_trained_net or is_known_as_trained(party):
        raise SetupError(
            f"Its model is already trained, and a {kind.name} run takes no pretrained model. Set "
            "trained = false, and an estimator is fitted anew, and a net goes on from its weights."
        )


def is_known_as_trained(party: Party) -> bool:
    """Whether the model or its owner says that it is trained. This reads no row."""
    if party.trained or _has_file(party):
        return True
    return not needs_sizes(party.model) and is_fitted(instantiate(party.model, seed=0))


def fitted_model(party: Party, fitted: Any, columns: Choice, kind: TaskKind) -> Model:
    """A fitted estimator or an earlier run's ``Model`` as a model, tried on two pool rows."""
    if kind.has_classes:
        fits_task = len(getattr(fitted, "classes_", ())) > 0
    else:
        fits_task = estimator_kind(fitted) != "classifier"
    if not fits_task:
        raise SetupError(kind.words.wrong_estimator)
    pool = holdings_of(party).pool
    try:
        model = fitted
        if not isinstance(fitted, Model):
            model = Model.adopt(fitted, pool, columns, party.model)
        model.outputs(pool.take(slice(2)))
    except (ValueError, TypeError, KeyError, SetupError) as error:
        raise SetupError(
            "Its fitted model can't take the pool's rows as they are. Put its preprocessing in a "
            "Pipeline with it or, to train it anew, give an unfitted one. "
            f"It said: {_on_one_line(error)}"
        ) from error
    assert isinstance(model, Model)
    return model


def _on_one_line(error: Exception) -> str:
    """An error's text on one line, since ``flower-cl check`` counts each line as a problem."""
    return " ".join(str(error).split())


def _mapped_to_run(model: Model, party: Party, task: Task) -> Model:
    return mapped_to_task(model, task, names_among(model, holdings_of(party), task.classes))


def _columns(party: Party, made: Any = None) -> Choice:
    held = holdings_of(party)
    names_its_own = isinstance(made, Model) or adapter_of(made).columns_fitted_on() is not None
    if held.train is None or names_its_own:
        return party.columns
    return columns_to_learn(party.name, party.columns, held.pool, held.train.rows)


def _features(party: Party, made: Any = None) -> Features:
    """How the model reads rows: as they are, unless its owner says that they were prepared."""
    held = holdings_of(party)
    pool = for_a_pretrained_model(held.pool)
    raw = Features.of(pool, _columns(party))
    if not party.prepare:
        return raw
    own = None if held.train is None else held.train.rows
    if raw.holds_media(pool):
        return for_media(made, raw, pool, own, prepare=True)
    return Features.learn(pool, own, _columns(party), encode=True)


def _has_file(party: Party) -> bool:
    return isinstance(party.model, Blueprint) and party.model.file is not None


def _learner(
    party: Party, learner: Learner, kind: TaskKind, classes: Sequence[Label] | None
) -> Model | None:
    """A user's own Learner as a model in the run's classes, if its owner calls it trained."""
    if not party.trained or classes is None:
        return None
    task = Task.of(replace(kind, classes=classes), seed=0)
    learner.setup(task)
    return Model(learner, _features(party), task, party.model)


# Nets


def _net(party: Party, made: Any, kind: TaskKind, classes: Sequence[Label] | None) -> Model | None:
    """The party's net, if it is trained. ``made`` is None if it must first be told its sizes."""
    if party.trained:
        return _adopted_net(party, made, kind, classes)
    state = _weight_state(party, made)
    if state == "fresh":
        return None
    train = holdings_of(party).train
    if train is None and state == "unclear":
        raise SetupError(
            "It has no train rows, and its net's weights don't show whether they are trained. "
            "Set trained = true to use it as it is, or trained = false to train it."
        )
    if train is None:
        return _adopted_net(party, made, kind, classes)
    if classes is None:
        return None

    try:
        model = _adopted_net(party, made, kind, classes)
        task = Task.of(replace(kind, classes=classes), seed=0)
        skill = _skill(_mapped_to_run(model, party, task), train)
    except SetupError:
        skill = None
    if skill is not None and (_has_file(party) or skill > LEAST_SKILL[state]):
        return model
    if state == "trained":
        warnings.warn(
            f"{party.name}'s net looks trained, but not on rows like its own, so it is first "
            "trained on those. To use it as it is, set trained = true.",
            stacklevel=2,
        )
    return None


def _weight_state(party: Party, made: Any) -> str:
    from flower_cl.learners.nets.weights import weight_state

    if made is None:
        return "trained"  # it has a file
    shown = weight_state(module_of(made))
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


def _adopted_net(party: Party, made: Any, kind: TaskKind, classes: Sequence[Label] | None) -> Model:
    features = _features(party, made)
    pool = holdings_of(party).pool
    try:
        if made is None:
            outputs = len(classes or ()) or 1
            made = instantiate(party.model, 0, n_features=features.size, n_classes=outputs)
        if module_of(made) is None:
            return fitted_model(party, made, _columns(party, made), kind)
        with repeatable(0, party.threads):
            return adopt_net(as_learner(made), features, pool, party.model, kind)
    except (RuntimeError, TypeError, ValueError, SetupError) as error:
        raise SetupError(
            "Its trained net can't take the pool's rows as they are. Give it the rows in the form "
            "that it was trained on or, to train it as new, set trained = false. "
            f"It said: {_on_one_line(error)}"
        ) from error


def _skill(model: Model, train: Labeled) -> float:
    """The share of a blind guess's squared error that the model removes, on its owner's rows."""
    size = len(train.labels)
    tried = train.at(np.linspace(0, size - 1, min(size, TRIED_ROWS)).astype(np.intp))
    truth = model.targets(tried.labels)
    blind = np.square(truth - model.task.kind.blind_guess(truth)).sum()
    missed = np.square(truth - model.outputs(tried.rows)).sum()
    return float(1 - missed / blind) if blind else 0.0


# Telling whether a pretrained model is still the same one, by its predictions for a few rows

SIGNATURE_ROWS = 100


def signature_of(model: Model, rows: Rows) -> list[float]:
    """One number for each row, which sums up the model's prediction."""
    by_row = model.outputs(rows) @ np.arange(1, model.task.outputs + 1)
    return [float(value) for value in by_row]


def are_alike(then: list[float] | None, now: list[float] | None) -> bool:
    """Whether two signatures agree, to within the rounding of another machine."""
    if then is None or now is None:
        return then is now
    return np.allclose(then, now, rtol=1e-3, atol=1e-3 * np.abs(then).max())
