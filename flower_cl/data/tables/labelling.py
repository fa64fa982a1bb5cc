"""Labels that were typed as text, in a file's cells or in the names of folders."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.data.labels import label_key
from flower_cl.data.tables.columns import as_text
from flower_cl.data.tables.schema import Cells


def parse_labels(cells: Cells) -> NDArray[Any]:
    """Labels as numbers if all of them are numbers, and otherwise as text."""
    codes, values = pd.factorize(cells)
    texts = [as_text(value) for value in values]
    keys = [label_key(text) for text in texts]
    has_words = any(isinstance(key, str | bool) for key in keys)
    if has_words or any(_has_leading_zero(text) for text in texts):
        return np.array(texts, object)[codes]
    if all(float(key).is_integer() and abs(float(key)) < 2**63 for key in keys):
        return np.array(keys, int)[codes]
    return np.array(keys, float)[codes]


def labels_by_cell(texts: Iterable[str], *, as_typed: bool) -> NDArray[Any]:
    """Labels whose spelling doesn't depend on each other. They are numbers only if that keeps it.

    A number is spelt as Python spells it, unless the labels are to stay ``as_typed``.

    >>> labels_by_cell(["1.0", "2"], as_typed=False), labels_by_cell(["1.0", "2"], as_typed=True)
    (array([1, 2]), array(['1.0', '2'], dtype=object))
    """
    spelt = [text if as_typed else _respelt(text) for text in texts]
    labels = parse_labels(pd.Series(spelt, dtype=object))
    if list(map(as_text, labels.tolist())) == spelt:
        return labels
    return np.array(spelt, object)


def _respelt(text: str) -> str:
    key = label_key(text)
    if isinstance(key, str | bool) or _has_leading_zero(text):
        return text
    return as_text(key)


def _has_leading_zero(number: str) -> bool:
    return number.startswith("0") and number[1:2].isdigit()
