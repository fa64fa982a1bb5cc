"""Gives each class one spelling, and a position in every row of probabilities."""

import math
import re
import string
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.limits import MAX_CLASSES
from flower_cl.data.codes import merged_as_numbers
from flower_cl.data.records import have_values, names_of
from flower_cl.errors import SetupError, listing

Label: TypeAlias = bool | int | float | str
Key: TypeAlias = str | float

UNLABELED = -1
"""The label that scikit-learn gives a row that has none."""

# A longer run of digits is text: no float holds it, and int() may refuse it.
_LONGEST_NUMBER = 200
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]\d\d)?")
# Three words or, for scripts that have no spaces, many letters or a final punctuation mark.
_SENTENCE = re.compile(r"\S\s+\S+\s+\S|[^\0-\x7f]{12}|[\u3002\uff01\uff1f]$")
# The wide Latin letters of East Asian keyboards. NFKC would also join classes such as m² and m2.
_FULL_WIDTH = {ord(letter) + 0xFEE0: letter for letter in string.ascii_lowercase}
_FEW_CLASSES = 20
_UNREPEATED_SHARE = 0.8


def as_label(value: Any) -> Label:
    """Convert a label to a plain Python value, which JSON can carry."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, Label) or (isinstance(value, float) and not math.isfinite(value)):
        raise SetupError(f"A label must be text, a number or a boolean, not {value!r:.60}.")
    return value


def as_array(classes: Sequence[Label]) -> NDArray[Any]:
    """Put classes in an array, from which positions pick the user's own labels.

    >>> as_array([0, 1, "unsure"])[[1, 0]].tolist()
    [1, 0]
    """
    if _mixes_text_and_numbers(classes):
        return np.array(classes, object)  # NumPy would turn the numbers into text
    return np.array(classes)


def label_values(given: Any) -> NDArray[Any]:
    """Put labels in an array without changing any, even where some are missing.

    NumPy would turn a NaN among text into "nan", and pandas would round long numbers beside it.

    >>> label_values([10**18 + 1, None]), label_values([1, None])
    (array([1000000000000000001, None], dtype=object), array([ 1., nan]))
    """
    values = np.asarray(pd.Series(given) if isinstance(given, list | tuple) else given)
    if values.dtype.kind == "f" and (np.abs(values) >= 2**53).any():
        exact = np.asarray(given.astype(object) if isinstance(given, pd.Series) else given, object)
        if pd.api.types.infer_dtype(exact.ravel()) in {"integer", "integer-na"}:
            return exact
    return values


def are_labels(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Say for each row whether it has a label. Among words, -1 means that it has none."""
    if names_of(values):
        return have_values(values)
    known: NDArray[np.bool_] = ~pd.isna(values)
    if values.dtype.kind not in "OU":
        return known
    codes, spellings = pd.factorize(np.array([str(value) for value in values[known]], object))
    markers = np.array([label_key(spelling) == UNLABELED for spelling in spellings], bool)
    if markers.any() and are_words(spellings[~markers]):
        marked = markers[codes]
        warnings.warn(
            f"{marked.sum()} rows have -1 among text labels, and count as unlabeled. "
            "If -1 is a class, give it another name.",
            stacklevel=2,
        )
        known[known.copy()] = ~marked
    return known


def are_words(labels: Iterable[Label]) -> bool:
    """Whether there are labels, and none of them is a number, however it is written."""
    keys = [label_key(label) for label in labels]
    return bool(keys) and all(isinstance(key, str | bool) for key in keys)


def means_no_label(label: Label, others: Iterable[Label]) -> bool:
    """Whether a label is -1 where all the others are words, and so means "no label".

    >>> means_no_label(-1, ["clay", "sand"]), means_no_label(-1, [0, 1])
    (True, False)
    """
    return label_key(label) == UNLABELED and are_words(others)


def label_key(label: Label) -> Key:
    """Reduce a label so that case, padding, a final full stop and number format don't count.

    >>> label_key(" Yes.") == label_key("yes"), label_key("1.0") == label_key(1)
    (True, True)
    """
    if not isinstance(label, str):
        return label
    composed = unicodedata.normalize("NFC", label)  # é is one character, or e and an accent
    text = " ".join(composed.split()).casefold().translate(_FULL_WIDTH)
    if len(text) <= _LONGEST_NUMBER and _NUMBER.fullmatch(text):
        if text.lstrip("+-").isdigit():
            return int(text)
        return float(text)
    text = text.removesuffix(".").rstrip() or text
    return {"true": True, "false": False}.get(text, text)


def distinct(labels: NDArray[Any]) -> list[Label]:
    """List the spellings that occur, or refuse if there are too many to be classes."""
    found = pd.unique(labels)
    if len(found) > MAX_CLASSES:
        check_not_sentences(labels)
        raise SetupError(
            f"The target has {len(found):,} distinct values, and at most {MAX_CLASSES:,} classes "
            'are allowed. If it is a quantity, set task = "regression".'
        )
    return [as_label(value) for value in found]


def check_not_sentences(labels: NDArray[Any]) -> None:
    """Refuse targets that are free text: mostly several words long, and hardly ever repeated."""
    if names_of(labels):
        return
    found = pd.unique(labels)
    if len(found) <= max(_FEW_CLASSES, _UNREPEATED_SHARE * len(labels)):
        return
    sentences = [text for text in found if isinstance(text, str) and _SENTENCE.search(text)]
    if 2 * len(sentences) > len(found):
        raise SetupError(
            f"Its targets are free text: {len(found):,} different ones in {len(labels):,} rows, "
            f"such as {sentences[0]!r:.60}. Generated text is not a task that flower-cl takes. "
            'If these are classes, give the party task = "classification".'
        )


def codes_told_apart(labels: Iterable[Label]) -> list[Label]:
    """Find those of one source's text labels that spell the same number in different ways.

    >>> codes_told_apart(["345.1", "345.10", "379.50", "yes", "Yes"])
    ['345.1', '345.10']
    """
    texts = dict.fromkeys(label for label in labels if isinstance(label, str))
    return [
        text
        for key, group in _by_key(texts).items()
        if not isinstance(key, str | bool) and len({str(text).strip() for text in group}) > 1
        for text in group
    ]


def agree_on_classes(spellings: Iterable[Label], *stated: Sequence[Label]) -> list[Label]:
    """Make the sorted classes, each in its first spelling, and warn where texts are joined.

    ``stated`` are lists that name classes outright, as the user's own does. Texts that one such
    list tells apart stay apart. They add no class that is not among the ``spellings``.

    >>> agree_on_classes([3, 1, 1.0])
    [1, 3]
    >>> agree_on_classes(["a", "A", "b"], ["a", "A"])
    ['A', 'a', 'b']
    """
    named = {label for labels in stated for label in labels}
    kept_apart = {key for labels in stated for key in _keys_spelt_twice(labels)}
    groups: list[list[Label]] = []
    for key, group in _by_key(spellings).items():
        if key in kept_apart:
            groups += _split(group, named)
        else:
            _warn_if_joined(group)
            groups.append(group)
    if len(groups) > MAX_CLASSES:
        raise SetupError(f"There are {len(groups):,} classes, past the limit of {MAX_CLASSES:,}.")
    classes: list[Any] = _spell(groups, named)
    if _mixes_text_and_numbers(classes):
        _warn_of_strays(classes, named)
        return sorted(classes, key=str)
    _warn_of_unlabeled_marker(classes, named)
    return sorted(classes)


def encode(labels: Sequence[Label] | NDArray[Any], classes: Sequence[Label]) -> Ints:
    """Find each label's position among ``classes``, or -1 for one that isn't there.

    An exact spelling wins. Any other must fit one class only.

    >>> encode(["b", "A", "z"], ["a", "b"]).tolist()
    [1, 0, -1]
    >>> encode(["a", "A", "a."], ["A", "a"]).tolist()
    [1, 0, -1]
    """
    exact = {str(label): position for position, label in enumerate(classes)}
    alike: dict[Key, int] = {}
    for position, label in enumerate(classes):
        key = label_key(label)
        if key in alike:
            alike[key] = -1
        else:
            alike[key] = position
    codes, found = pd.factorize(np.asarray(labels, dtype=object))
    positions = []
    for label in map(as_label, found):
        nearest = alike.get(label_key(label), -1)
        positions.append(exact.get(str(label), nearest))
    positions.append(-1)  # for a missing value, whose code is -1
    return np.array(positions, np.intp)[codes]


def widen(probabilities: Floats, known: Sequence[Label], classes: Sequence[Label]) -> Floats:
    """Move the columns of the ``known`` classes to their places, with zeros for the others."""
    wide = np.zeros((*probabilities.shape[:-1], len(classes)), probabilities.dtype)
    for column, place in enumerate(encode(known, classes)):
        wide[..., place] += probabilities[..., column]
    return wide


def _by_key(labels: Iterable[Label]) -> dict[Key, list[Label]]:
    groups: dict[Key, list[Label]] = {}
    for label in labels:
        groups.setdefault(label_key(label), []).append(label)
    return groups


def _keys_spelt_twice(labels: Sequence[Label]) -> list[Key]:
    texts = {label for label in labels if isinstance(label, str)}
    return [key for key, group in _by_key(texts).items() if len(group) > 1]


def _split(group: list[Label], named: set[Label]) -> list[list[Label]]:
    """Make a class of each spelling, since nothing says which named class another one means."""
    texts = list(dict.fromkeys(map(str, group)))
    unnamed = [text for text in texts if text not in named]
    if unnamed:
        warnings.warn(
            f"{listing(unnamed)} could be more than one of the classes, and so counts as a class "
            "of its own. Spell it as one of them is spelt.",
            stacklevel=3,
        )
    return [[text] for text in texts]


def _warn_if_joined(group: list[Label]) -> None:
    texts = sorted({str(label) for label in group})
    if len(texts) > 1 and any(isinstance(label, str) for label in group):
        warnings.warn(
            f"{listing(texts)} count as one class. To keep them apart, name each when the run "
            f"begins: classes = {texts[:8]}.",
            stacklevel=3,
        )


def _spell(groups: list[list[Label]], named: set[Label]) -> list[Label]:
    """Choose a spelling for each class: the first, unless that would turn numbers into text.

    One word in a file makes the whole column text, which must not spread to the other parties.
    """
    firsts = [group[0] for group in groups]
    has_numbers = any(not isinstance(label, str) for group in groups for label in group)
    has_words = any(isinstance(label_key(label), str) for label in firsts)
    if not (has_numbers and (has_words or _mixes_text_and_numbers(firsts))):
        return firsts
    classes = [_as_number(group, named) for group in groups]
    if has_words or not any(map(_is_code, classes)):
        return classes
    return [label if label in named else str(label) for label in classes]


def _is_code(label: Label) -> bool:
    """Whether a label is a text such as 07, which its number would spell otherwise."""
    return isinstance(label, str) and bool(merged_as_numbers([label, str(label_key(label))]))


def _as_number(group: list[Label], named: set[Label]) -> Label:
    first = group[0]
    if first in named:
        return first
    for label in group:
        if not isinstance(label, str):
            return label
    key = label_key(first)
    if str(key) == first:  # so 07 stays text
        return key
    return first


def _mixes_text_and_numbers(labels: Sequence[Label]) -> bool:
    return len({isinstance(label, str) for label in labels}) == 2


def _warn_of_strays(classes: list[Label], named: set[Label]) -> None:
    texts: list[Label] = [label for label in classes if isinstance(label, str)]
    numbers: list[Label] = [label for label in classes if not isinstance(label, str)]
    fewer, more = sorted([texts, numbers], key=len)
    strays = [label for label in fewer if label not in named]
    if strays:
        warnings.warn(
            f"The labels mix text and numbers: {listing(strays)} counts as a class beside "
            f"{listing(more, most=4)}. If it means that a row has no label, leave that label "
            "empty. If it is a class, name it in the strategy's classes.",
            stacklevel=3,
        )


def _warn_of_unlabeled_marker(classes: list[Label], named: set[Label]) -> None:
    """Warn of a class -1 among words, as comes from a party that has no other label."""
    others = [label for label in classes if label_key(label) != UNLABELED]
    if any(means_no_label(label, others) for label in classes if label not in named):
        warnings.warn(
            f"'-1' counts as a class beside {listing(others, most=4)}. If it means that a row has "
            "no label, leave that label empty. If not, name it in the strategy's classes.",
            stacklevel=3,
        )
