"""Which classes a brought model means. XGBoost and nets can only number theirs from 0."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from flower_cl.data.holdings import Holdings
from flower_cl.data.labels import Label, agree_on_classes, are_words, distinct, encode, label_key
from flower_cl.errors import SetupError, listing
from flower_cl.learners.adoption import module_of
from flower_cl.learners.model import Model
from flower_cl.learners.nets.pretrained import class_names

TRIED_ROWS = 2000


def own_classes(held: Holdings) -> list[Label]:
    """Those of the party's labels. Test labels add no class: they are only for reporting."""
    classes: set[Label] = set()
    for labeled in (held.train, held.validation):
        if labeled is not None:
            classes.update(distinct(labeled.labels))
    return sorted(classes, key=str)


def lacks_classes(held: Holdings, classes: Sequence[Label]) -> bool:
    """Whether these could be taken for all the classes, and its test rows show that they aren't.

    That is for two classes, and for classes that count up from 0 or 1.
    """
    count = len(classes)
    counts_up = set(map(label_key, classes)) in (set(range(count)), set(range(1, count + 1)))
    if held.test is None or not (count == 2 or counts_up):
        return False
    return len(pd.unique(held.test.labels)) > count


def is_numbered(model: Model) -> bool:
    """Whether its classes are 0, 1 and so on, which may stand for others in sorted order."""
    classes = list(model.task.classes)
    if not classes or isinstance(classes[0], bool):
        return False
    return classes == list(range(len(classes)))


def offered(model: Model, held: Holdings) -> tuple[list[Label], int | None]:
    """The classes that the model surely has, and how many it numbers if that may mean others."""
    classes = list(model.task.classes)
    if not is_numbered(model):
        return classes, None
    best = _best_reading(model, held, [classes, *_possible(model, _own_in_order(held))])
    if best is not classes:
        return best, None
    if _must_number(model):
        return [], len(classes)
    return classes, len(classes)


def names_among(model: Model, held: Holdings, classes: Sequence[Label]) -> list[Label]:
    """What the run calls each of the model's classes."""
    own = list(model.task.classes)
    if not is_numbered(model):
        return own
    stated: list[Label] = [*class_names(module_of(model.learner))]
    readings = [*_possible(model, stated), own]
    readings += _possible(model, _own_in_order(held), list(classes))
    readings = [names for names in readings if (encode(names, classes) >= 0).all()]
    if not readings:
        raise SetupError(
            f"Its model numbers {len(own)} classes from 0, and nothing shows which of "
            f"{listing(classes)} they are. Give it train or validation rows of just those classes."
        )
    return _best_reading(model, held, readings)


def _possible(model: Model, *readings: list[Label]) -> list[list[Label]]:
    """A model that could have been fitted on any numbers means those that it has."""
    return [
        names
        for names in readings
        if len(names) == len(model.task.classes) and (are_words(names) or _must_number(model))
    ]


def _must_number(model: Model) -> bool:
    fitted = getattr(model.learner, "fitted", None)
    if fitted is None:
        return True
    if hasattr(fitted, "steps"):
        fitted = fitted[-1]
    return hasattr(fitted, "get_booster")


def _own_in_order(held: Holdings) -> list[Label]:
    """As scikit-learn's LabelEncoder numbers them."""
    own = own_classes(held)
    return agree_on_classes(own, own)


def _best_reading(model: Model, held: Holdings, readings: list[list[Label]]) -> list[Label]:
    """That under which the model is most often right. With no labels, or in a tie, the first."""
    labeled = held.train or held.validation
    if labeled is None or all(names == readings[0] for names in readings):
        return readings[0]
    tried = labeled.at(np.linspace(0, len(labeled.labels) - 1, TRIED_ROWS).astype(np.intp))
    said = model.outputs(tried.rows).argmax(axis=1)
    return max(readings, key=lambda names: np.sum(encode(tried.labels, names) == said))
