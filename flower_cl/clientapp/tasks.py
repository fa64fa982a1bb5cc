"""Whether a party predicts classes or numbers. It decides that itself.

A party lists its classes, so one that took a coordinator's word for it would list its targets.
"""

from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from flower_cl.base.limits import MAX_CLASSES
from flower_cl.learners.adapters import instantiate, needs_sizes
from flower_cl.learners.fitting.parts import estimator_kind
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.refusal import Refusal

TaskName: TypeAlias = Literal["classification", "regression"]

FEW_CODES = 20
"""So many words or small whole numbers are classes, even if each has a single row."""
FEW_NUMBERS = 5
"""So many fractions or large numbers may be classes."""
_TASK_OF_KIND: dict[str | None, TaskName] = {
    "classifier": "classification",
    "regressor": "regression",
}


def check_task(party: Party, *, regression: bool) -> None:
    """Refuse a run of the other task."""
    asked = "regression" if regression else "classification"
    own = party.task or task_of_model(party)
    if own not in {None, asked}:
        raise Refusal("task", f"It is set up for {own}, but the run is for {asked}.")
    if regression or party.task:
        return
    if _look_measured(party, has_classifier=own is not None):
        raise Refusal(
            "task",
            "Its labels look like measurements, so it won't list them as classes. Run the strategy "
            'with task = "regression" or, if they are classes, give it task = "classification".',
        )


def task_of_model(party: Party) -> TaskName | None:
    """What its model says of itself. A net says nothing."""
    try:
        if party.model is None or needs_sizes(party.model):
            return None
        return _TASK_OF_KIND.get(estimator_kind(instantiate(party.model, 0)))
    except Exception:
        return None  # building the model will say what is wrong with it


def _look_measured(party: Party, *, has_classifier: bool) -> bool:
    held = holdings_of(party)
    sets = [labeled.labels for labeled in (held.train, held.validation) if labeled is not None]
    if not sets:
        return False
    labels = pd.Series(np.concatenate([labels.astype(object) for labels in sets]))
    values = labels.drop_duplicates()
    numbers = pd.to_numeric(values, errors="coerce").dropna().astype(float)
    seldom_repeat = len(values) > len(labels) / 2
    are_codes = bool(((numbers % 1 == 0) & (numbers.abs() <= MAX_CLASSES)).all())
    if are_codes:
        return seldom_repeat and len(values) > FEW_CODES
    if has_classifier:
        return seldom_repeat and len(values) > FEW_NUMBERS
    return seldom_repeat or len(values) > FEW_NUMBERS
