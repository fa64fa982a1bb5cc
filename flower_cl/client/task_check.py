"""Which task a party has: classes, numbers, several of either, or survival. It decides that itself.

A party lists its classes, so one that took a coordinator's word for it would list its targets.
Numbers are listed only where its own ``task``, model or loss says that they are classes.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.client.pretrained import offered, own_classes, trained_model
from flower_cl.core.limits import MAX_CLASSES
from flower_cl.core.seeds import repeatable
from flower_cl.data.features import Features, columns_then_and_now
from flower_cl.data.labels import Key, Label, check_not_sentences, label_key
from flower_cl.data.records import names_of
from flower_cl.data.tables.schema import LIKE_NUMBER
from flower_cl.errors import SetupError
from flower_cl.learners.inputs import inputs_for
from flower_cl.learners.introspection import estimator_kind
from flower_cl.learners.model import assembled
from flower_cl.learners.pretrained import module_of
from flower_cl.learners.sklearn.arguments import FitContext
from flower_cl.learners.sources import asks_for_classes, instantiate, needs_sizes, task_of
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.replies import Refusal
from flower_cl.tasks import DEFAULT_TASK, TASKS, Task, goes_with, task_for
from flower_cl.tasks.base import Labels, TaskKind

FEW_CODES = 20
"""So many words or small whole numbers may be classes, even if each has a single row."""
FEW_NUMBERS = 5
"""So many fractions or large numbers may be classes, even if each has a single row."""


def check_task(party: Party, asked: str) -> None:
    """Refuse a run of another task, and one for which it would list measured values."""
    own = own_task(party)
    if not goes_with(own, asked):
        raise Refusal("task", f"It is set up for {own}, but the run is for {asked}.")
    if party.task or not TASKS[asked].has_classes:
        return
    labels = _labels(party)
    check_not_sentences(labels)
    keys = {label_key(str(label)) for label in pd.unique(labels)}
    doubt = None
    if len(keys) > max(len(labels) / 2, FEW_CODES if _are_codes(keys) else FEW_NUMBERS):
        doubt = "Its labels seldom repeat"
    elif own is None and any(map(_is_number, keys)) and (why := _doubt_of_model(party, keys)):
        doubt = f"Its labels are numbers, and {why}"
    if doubt:
        raise Refusal(
            "task",
            f"{doubt}, so it won't list them as classes. Run the strategy with "
            'task = "regression" or, if they are classes, give it task = "classification".',
        )


def own_task(party: Party) -> str | None:
    """Its task by its settings, its model and the form of its labels, if those tell."""
    return task_for(_label_sets(party), party.task or task_of_model(party))


def _label_sets(party: Party) -> list[Labels]:
    return [x.labels for x in holdings_of(party).labeled.values() if x is not None]


def named_task(party: Party) -> str | None:
    """Its own task if that is one with named outputs, which a coordinator needn't state.

    It raises nothing, since a party with bad rows says so at another step.
    """
    try:
        sets = _label_sets(party)
        are_plain = bool(sets) and not any(map(names_of, sets))
        task = party.task if are_plain else own_task(party)  # which would build its model
    except SetupError:
        return None
    return task if task is not None and TASKS[task].names_outputs else None


def offered_outputs(party: Party, kind: TaskKind) -> list[Label]:
    """The label columns, or the time, that it lists for a task with named outputs.

    Test rows are only for reporting, and so have no say.
    """
    held = holdings_of(party)
    labeled = held.train or held.validation
    return [] if labeled is None else kind.offered(labeled.labels)


def task_of_model(party: Party) -> str | None:
    """The task that its estimator is for. This reads no row, and a net says nothing here."""
    try:
        if party.model is None or needs_sizes(party.model):
            return None
        return task_of(instantiate(party.model, 0))
    except Exception:
        return None  # building the model will say what is wrong with it


def _labels(party: Party) -> Any:
    """Gather the labels whose classes the party might list. With no model, only the train rows'."""
    held = holdings_of(party)
    sets = [held.train] if party.model is None else [held.train, held.validation]
    labels = [labeled.labels.astype(object) for labeled in sets if labeled is not None]
    return np.concatenate([np.empty(0, object), *labels])


def _is_number(key: Key) -> bool:
    """Whether a label is a number, also as people type one: 1,5 or $3."""
    if isinstance(key, str):
        return bool(LIKE_NUMBER.fullmatch(key))
    return not isinstance(key, bool)


def _are_codes(keys: Collection[Key]) -> bool:
    numbers = [key for key in keys if not isinstance(key, str)]
    return all(number % 1 == 0 and abs(number) <= MAX_CLASSES for number in numbers)


def _doubt_of_model(party: Party, keys: set[Key]) -> str | None:
    """Say why the party's model doesn't show that its labels are classes, or None if it does."""
    if party.model is None:
        return "it has no model to show that they are classes"
    task = Task(tuple(range(max(len(keys), 2))), seed=0)
    width = Features.of(holdings_of(party).pool, party.columns).size
    made = instantiate(party.model, 0, n_features=width, n_classes=task.outputs)
    if module_of(made) is not None:
        return _doubt_of_net(party, keys, task, getattr(made, "loss", None))
    kind = estimator_kind(made)
    if kind == "regressor":
        return "its model is a regressor"
    shows_classes = hasattr(made, "predict_proba") or len(getattr(made, "classes_", ())) > 0
    if kind == "classifier" or shows_classes or keys <= {0, 1}:
        return None
    return "its model doesn't say that they are classes"


def _doubt_of_net(party: Party, keys: set[Key], task: Task, loss: Any) -> str | None:
    from flower_cl.learners.nets.losses import is_for_classes

    for_classes = is_for_classes(loss)
    if for_classes is False:
        return "its net's loss is for regression"
    if keys <= {0, 1}:
        return None
    outputs, has_softmax = _last_layer(party, task)
    if len(keys) > max(outputs, 2) or (outputs == 1 and not for_classes):
        return f"its net has {outputs:,} output{'s' * (outputs > 1)} for {len(keys):,} of them"
    # A function of n_classes fits its net to any labels, and in regression is given 1.
    counts_up = keys in (set(range(len(keys))), set(range(1, len(keys) + 1)))
    if asks_for_classes(party.model) and not (for_classes or has_softmax or counts_up):
        return "its net states no loss, and could be built for regression as well"
    return None


def _last_layer(party: Party, task: Task) -> tuple[int, bool]:
    """How many outputs its net has, and whether they come from a softmax."""
    from flower_cl.learners.pytorch import TorchLearner, ends_in_softmax, width_of

    held = holdings_of(party)
    own, columns = None, party.columns
    if held.train is not None:
        own = held.train.rows
        columns = columns_then_and_now(columns, held.pool, own)
    errors = []
    # A net that was trained before may take the rows only as they are.
    for prepare in dict.fromkeys([party.prepare, bool(party.prepare)]):
        try:
            net, features = assembled(
                party.model, task, held.pool, own, columns, prepare, FitContext()
            )
            assert isinstance(net, TorchLearner)
            sample = inputs_for(net, features(held.pool.take(slice(2))))
            with repeatable(0, party.threads):
                net.setup(task)
                return width_of(net, sample), ends_in_softmax(net, sample)
        except (RuntimeError, TypeError, ValueError, SetupError) as error:
            errors.append(error)
    raise SetupError(f"Its net can't be tried on the pool's rows: {errors[0]}") from errors[0]


def known_classes(party: Party) -> list[Label]:
    """The classes of the party's labels, and of its model if that is trained."""
    if party.model is None:  # a refusal that counted them would confirm a guess at its labels
        return []
    classes, numbered = offered_classes(party)
    return list(dict.fromkeys([*classes, *range(numbered or 0)]))


def offered_classes(party: Party) -> tuple[list[Label], int | None]:
    """The classes of its labels and its trained model, and how many that model only numbers."""
    held = holdings_of(party)
    own = own_classes(held)
    try:
        model = trained_model(party, TASKS[DEFAULT_TASK](), None)
    except Exception:  # it runs the user's code
        if held.train is None:
            raise
        return own, None  # the config will show what is wrong, unless the run began by refitting
    if model is None:
        return own, None
    classes, numbered = offered(model, held)
    return list(dict.fromkeys([*own, *classes])), numbered


def check_labels(party: Party, kind: TaskKind) -> None:
    """Refuse a party whose train, validation or test labels can't be of this task."""
    for role, labeled in holdings_of(party).labeled.items():
        if labeled is not None:
            kind.check_labels(labeled.labels, role)
