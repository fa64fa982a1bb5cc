"""What a party adds to a survey's sums: the columns that its model sees, in its train rows."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from flower_cl.base.arrays import Ints
from flower_cl.clientapp.pool_check import is_prepared
from flower_cl.data.labels import Label, encode
from flower_cl.data.rows import Rows
from flower_cl.methods.synthetic.own import FEWEST_ROWS, OwnColumn, check_readable, read_columns
from flower_cl.methods.synthetic.survey import Holder
from flower_cl.party import Party, holdings_of

MOST_ROWS = 20_000
MOST_CELLS = 5_000_000

_read = WeakKeyDictionary[Party, list[OwnColumn]]()
"""Every sum needs them again."""


def columns_of(party: Party) -> list[OwnColumn]:
    """Those of its train rows or, with none, of the rows that stand in for them."""
    if party not in _read:
        rows = holdings_of(party).stand_in
        check_readable(rows)
        sample = rows.take(_sampled(rows))
        _read[party] = read_columns(sample, party.columns, prepared=is_prepared(party))
    return _read[party]


def as_holder(party: Party, classes: list[Label]) -> Holder:
    """A party with too few train rows adds zeros."""
    train = holdings_of(party).train
    if train is None or len(train.labels) < FEWEST_ROWS:
        return Holder.empty()
    labels = train.labels[_sampled(train.rows)]
    codes = np.full(len(labels), -1)
    if classes and party.disclosure.class_counts:
        codes = encode(labels, classes)
    return Holder.of(columns_of(party), codes + 1)


def _sampled(rows: Rows) -> Ints:
    most = min(MOST_ROWS, MOST_CELLS // math.prod(rows.shape))
    return np.arange(len(rows)) if len(rows) <= most else np.arange(most) * len(rows) // most
