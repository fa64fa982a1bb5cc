"""Classes: one spelling for each, and a position in every row of probabilities."""

import math
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.base.arrays import Floats, Ints
from flower_cl.base.limits import MAX_CLASSES
from flower_cl.errors import SetupError, listing

Label: TypeAlias = bool | int | float | str

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]\d\d)?")


def as_label(value: Any) -> Label:
    """A label as a plain Python value, which JSON can carry."""
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, Label) or (isinstance(value, float) and not math.isfinite(value)):
        raise SetupError(f"A label must be text, a number or a boolean, not {value!r:.60}.")
    return value


def as_array(classes: Sequence[Label]) -> NDArray[Any]:
    """Classes as an array, from which positions pick the user's own labels."""
    return np.array(classes)


def are_labels(values: NDArray[Any]) -> NDArray[np.bool_]:
    """For each row, whether it has a label."""
    known: NDArray[np.bool_] = ~pd.isna(values)
    return known


def label_key(label: Label) -> str | float:
    """What is left of a label without its case, padding, final full stop or number format.

    >>> label_key(" Yes.") == label_key("yes"), label_key("1.0") == label_key(1)
    (True, True)
    """
    if not isinstance(label, str):
        return label
    text = " ".join(label.split()).casefold()
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    text = text.removesuffix(".").rstrip() or text
    return {"true": True, "false": False}.get(text, text)


def distinct(labels: NDArray[Any]) -> list[Label]:
    """The spellings that occur, refused if there are too many to be classes."""
    found = pd.unique(labels)
    if len(found) > MAX_CLASSES:
        raise SetupError(
            f"The target has {len(found):,} distinct values, and at most {MAX_CLASSES:,} classes "
            'are allowed. If it is a quantity, set task = "regression".'
        )
    return [as_label(value) for value in found]


def agree_on_classes(spellings: Iterable[Label]) -> list[Label]:
    """Sorted classes, each in its first spelling. Warns where it joins different texts.

    >>> agree_on_classes([3, 1, 1.0])
    [1, 3]
    """
    groups: dict[str | float, list[Label]] = {}
    for label in spellings:
        groups.setdefault(label_key(label), []).append(label)
    for group in groups.values():
        if len(texts := {str(label) for label in group}) > 1 and str in map(type, group):
            warnings.warn(f"{listing(sorted(texts))} count as one class.", stacklevel=2)
    if len(groups) > MAX_CLASSES:
        raise SetupError(f"There are {len(groups):,} classes, past the limit of {MAX_CLASSES:,}.")
    classes: list[Any] = [group[0] for group in groups.values()]
    if any(isinstance(label, str) for label in classes):
        classes = [str(label) for label in classes]
    return sorted(classes)


def encode(labels: Sequence[Label] | NDArray[Any], classes: Sequence[Label]) -> Ints:
    """Each label's position among ``classes``, or -1 for one that isn't there.

    >>> encode(["b", "A", "z"], ["a", "b"]).tolist()
    [1, 0, -1]
    """
    positions = {label_key(label): position for position, label in enumerate(classes)}
    codes, found = pd.factorize(np.asarray(labels, dtype=object))
    return np.array([positions.get(label_key(as_label(x)), -1) for x in found], np.intp)[codes]


def widen(probabilities: Floats, known: Sequence[Label], classes: Sequence[Label]) -> Floats:
    """Move the columns of the ``known`` classes to their places, with zeros for the others."""
    wide = np.zeros((*probabilities.shape[:-1], len(classes)), probabilities.dtype)
    for column, place in enumerate(encode(known, classes)):
        wide[..., place] += probabilities[..., column]
    return wide
