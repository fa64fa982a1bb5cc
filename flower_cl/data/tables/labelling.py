"""Parses labels that were typed as text, in a file's cells or in the names of folders."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.data.codes import has_leading_zero, merged_as_numbers
from flower_cl.data.labels import label_key
from flower_cl.data.tables.reader import Cells, as_text
from flower_cl.migrations.labels import with_former_parsing

_SCIENTIFIC = re.compile(r"-?\d\.\d+[eE][-+]\d\d")
"""Matches a number in the form that ``np.savetxt`` writes."""


def parse_labels(cells: Cells, *, as_typed: bool = False) -> NDArray[Any]:
    """Read labels as numbers if all are numbers and none is a code, and otherwise as text.

    1 and 1.0 are one label, unless the labels are to stay ``as_typed``.

    >>> [parse_labels(pd.Series(texts)).tolist() for texts in (["1.0", "2"], ["1.1", "1.10"])]
    [[1, 2], ['1.1', '1.10']]
    """
    codes, values = pd.factorize(cells)
    texts = [as_text(value) for value in values]
    typed = np.array(texts, object)
    numbers = as_quantities(typed)
    is_padded = any(map(has_leading_zero, texts))
    if as_typed or is_padded or merged_as_numbers(texts):
        labels = typed
    elif numbers.dtype == int or (numbers.dtype == float and all(map(_is_plain_number, texts))):
        labels = numbers
    else:
        whole = {f"{text}.0": text for text in texts if text.removeprefix("-").isdecimal()}
        labels = np.array([whole.get(text, text) for text in texts], object)
    return with_former_parsing(labels, typed, numbers, is_padded=is_padded)[codes]


def as_quantities(labels: NDArray[Any]) -> NDArray[Any]:
    """Read labels as numbers, however they are spelt. If one is no number, none changes.

    >>> as_quantities(np.array(["2.50", "07"], object))
    array([2.5, 7. ])
    """
    if labels.dtype != object:
        return labels
    codes, values = pd.factorize(np.asarray(labels), use_na_sentinel=False)
    keys: list[Any] = [label_key(label) for label in values]
    if any(type(key) not in {int, float} for key in keys):
        return labels
    if all(float(key).is_integer() and abs(float(key)) < 2**63 for key in keys):
        return np.array(keys, int)[codes]
    return np.array(keys, float)[codes]


def labels_by_cell(texts: Iterable[str], *, as_typed: bool) -> NDArray[Any]:
    """Read labels so that none changes how another is spelt, as private sharing needs.

    They become numbers only if that keeps every spelling.

    1.0 is spelt as 1, unless the labels are to stay ``as_typed``.

    >>> labels_by_cell(["1.0", "2"], as_typed=False), labels_by_cell(["1.0", "2"], as_typed=True)
    (array([1, 2]), array(['1.0', '2'], dtype=object))
    """
    spelt = [text if as_typed else _respelt(text) for text in texts]
    labels = parse_labels(pd.Series(spelt, dtype=object))
    if list(map(as_text, labels.tolist())) == spelt:
        return labels
    return np.array(spelt, object)


def _respelt(text: str) -> str:
    return as_text(label_key(text)) if _is_plain_number(text) else text


def _is_plain_number(text: str) -> bool:
    """Whether a text is a number as programs write it, so that its spelling can be dropped."""
    key = label_key(text)
    if isinstance(key, str | bool):
        return False
    number = float(key)
    is_shortest = text.removeprefix("+").lower() in {repr(number), as_text(number)}
    return is_shortest or bool(_SCIENTIFIC.fullmatch(text))
