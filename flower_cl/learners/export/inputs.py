"""The first steps of an export: from the user's rows to the columns that the model reads."""

import operator
import re
from collections.abc import Hashable
from functools import partial, reduce
from operator import attrgetter, itemgetter, methodcaller

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from flower_cl.data.features import Features
from flower_cl.data.tables.columns import name_key
from flower_cl.data.tables.schema import Schema
from flower_cl.learners.export.cells import conforming, plain
from flower_cl.learners.export.steps import UNCHANGED, Step, branch, chain, fork, transformer


def reading(features: Features) -> Pipeline:
    """What ``Features`` gives its encoder or, if it has none, its model."""
    if features.schema is None:
        return transformer(*_as_stored(features), *_picking(features))
    columns: dict[Hashable, Step] = {}
    for position, (name, column) in enumerate(features.schema.items()):
        cells = chain(itemgetter(position), conforming(column))
        if features.encoder is None:
            columns[name] = cells
            continue
        for suffix, part in plain(column.kind).items():
            columns[f"{position}{suffix}"] = chain(cells, part)
    joined = partial(pd.concat, axis="columns", keys=list(columns))
    finding: list[Step] = [*_as_pandas(), pd.DataFrame, *_finding(features.schema)]
    return transformer(*finding, fork(*columns.values()), joined)


def given_shape(features: Features) -> tuple[int, ...]:
    """The shape of one row of an array, with the columns that the model doesn't see."""
    if features.width is None:
        return features.shape
    return (features.width, *features.shape[1:])


def _as_pandas() -> list[Step]:
    """From polars or Arrow, whose columns' names ``pd.DataFrame`` would lose."""
    return [
        branch(chain(type, dir, methodcaller("__contains__", method)), methodcaller(method))
        for method in ("collect", "to_pandas")
    ]


def _as_stored(features: Features) -> list[Step]:
    """Sparse or dense, as the pool was."""
    if not features.sparse:
        return [*_as_pandas(), branch(sparse.issparse, methodcaller("toarray"), np.asarray)]
    # The larger of a matrix and itself stores no zeros, which XGBoost would tell from absent ones.
    larger: list[Step] = [fork(attrgetter("maximum"), UNCHANGED), partial(reduce, operator.call)]
    return [*_as_pandas(), sparse.csr_matrix, *larger]


def _picking(features: Features) -> list[Step]:
    if features.positions is None:
        return []
    if len(features.shape) > 1:
        return [methodcaller("take", features.positions, axis=1)]
    # Unlike plain indexing, this refuses rows of another width.
    picker = ColumnTransformer([("own", "passthrough", features.positions)])
    zeros = sparse.csr_matrix if features.sparse else np.zeros
    return [picker.fit(zeros((1, *given_shape(features)))).transform]


def _finding(schema: Schema) -> list[Step]:
    """The schema's columns, numbered. Case and padding count only if they tell two apart."""
    spellings: list[Step] = [str]
    names = [str(name) for name in schema]
    keys = [name_key(name) for name in schema]
    if len(set(keys)) == len(keys):
        spellings += [partial(re.sub, r"\s+", " "), str.strip, str.casefold]
        names = keys
    renamings = [methodcaller("rename", columns=spelling) for spelling in spellings]
    numbered = methodcaller("set_axis", range(len(names)), axis="columns")
    return [*renamings, itemgetter(names), numbered]
