"""A rough figure for the memory that teaching an estimator takes."""

import math
from typing import Any

import pandas as pd
from scipy import sparse

from flower_cl.core.memory import Need
from flower_cl.learners.fitting.arguments import weight_name
from flower_cl.learners.fitting.parts import library_of, parameters_of, parts_of

SAMPLE_ROWS = 10
USUAL_COPIES = 3
"""Of a row with a soft target. Each has a tenth of it or more, so there are at most ten."""
ROW_COPIES = 2
"""A fit gets the rows, and most libraries convert them."""
CLASS_BYTES = 16
"""A fit holds a score and a gradient for each example and class."""
NODES_PER_ROW = 0.5
NODE_BYTES = 64


def need_of(estimator: Any, sample: Any, rows: int, classes: int) -> Need:
    """For a fit to so many pool rows like the ``sample``, with targets of so many columns."""
    copies = 1
    if weight_name(estimator, "fit", {}) is not None:
        copies = min(classes, USUAL_COPIES)
    row_bytes = _bytes_of(sample) / SAMPLE_ROWS
    fitting = rows * row_bytes + rows * copies * (ROW_COPIES * row_bytes + classes * CLASS_BYTES)
    trees = sum(_trees(part, rows, classes) for part in parts_of(estimator).values())
    # The old model lives until the new one is fitted, and is saved through a copy.
    return Need(kept=round(trees), passing=round(fitting + 2 * trees))


def _bytes_of(rows: Any) -> int:
    if isinstance(rows, pd.DataFrame):
        return int(rows.memory_usage(index=False).sum())
    if sparse.issparse(rows):
        return int(rows.nnz * (rows.dtype.itemsize + 4))
    return int(getattr(rows, "nbytes", 0))


def _trees(part: Any, rows: int, classes: int) -> float:
    """scikit-learn's trees and forests keep a number for each class at each node."""
    settings = parameters_of(part, deep=False)
    if library_of(part) or not {"min_samples_leaf", "max_depth"} <= settings.keys():
        return 0
    if "learning_rate" in settings:
        return 0  # boosted trees are shallow, and have one number a node
    leaf = settings["min_samples_leaf"]
    leaf_rows = leaf if leaf >= 1 else leaf * rows
    nodes = min(
        NODES_PER_ROW * rows / max(leaf_rows, 1),
        2 ** (min(settings["max_depth"] or math.inf, 40) + 1),
        2 * (settings.get("max_leaf_nodes") or math.inf),
    )
    return float(settings.get("n_estimators", 1) * nodes * (NODE_BYTES + 8 * classes))
