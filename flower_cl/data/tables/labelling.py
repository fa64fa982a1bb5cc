"""Labels that were typed as text, in a file's cells or in the names of folders."""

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
    if all(float(key).is_integer() for key in keys):
        return np.array(keys, int)[codes]
    return np.array(keys, float)[codes]


def _has_leading_zero(number: str) -> bool:
    return number.startswith("0") and number[1:2].isdigit()
