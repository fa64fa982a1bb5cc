"""How much a party's level 2 relies on each of its own columns, and on each party."""

import numpy as np

from flower_cl.base.arrays import Floats
from flower_cl.clientapp.labels.collective import CollectivePart
from flower_cl.data.rows import Rows
from flower_cl.methods.labels.combiners import Inputs, Spoken

MOST_VARIABLES = 100


def importances(part: CollectivePart, sample: Inputs) -> dict[str, dict[str, float]]:
    """How far level 2 moves when one input is shuffled, as shares of all such movement.

    The inputs are the party's own "columns", and the voices of the "parties". This needs no labels.
    """
    sample = Inputs(sample.rows, sample.voices | part.view(sample.rows))
    before = _predict(part, sample.rows, sample.voices)
    shuffled = sample.at(np.random.permutation(len(sample.rows)))
    parties = _moved_by_parties(part, sample, shuffled, before)
    columns = _moved_by_columns(part, sample, shuffled, before)
    total = sum(columns.values()) + sum(parties.values())
    return {"columns": _shares(columns, total), "parties": _shares(parties, total)}


def _moved_by_parties(
    part: CollectivePart, sample: Inputs, shuffled: Inputs, before: Floats
) -> dict[str, float]:
    assert part.combiner is not None
    moved = {}
    for party in sorted({party for party, _ in part.combiner.keys}):
        theirs = shuffled.only(party).voices
        if party == part.name:
            # Its own views count through the columns that they are made from.
            theirs = {key: said for key, said in theirs.items() if key == (party, "base")}
        after = _predict(part, sample.rows, sample.voices | theirs)
        moved[party] = float(np.abs(after - before).mean())
    return moved


def _moved_by_columns(
    part: CollectivePart, sample: Inputs, shuffled: Inputs, before: Floats
) -> dict[str, float]:
    """The variants of the sample are predicted in one go, below each other."""
    variants = _with_each_column_from(part, sample.rows, shuffled.rows)
    first, *later = variants.values()
    rows = first.followed_by(*later)
    repeated = sample.at(np.tile(np.arange(len(sample.rows)), len(variants)))
    after = _predict(part, rows, repeated.voices | part.view(rows))
    by_variant = after.reshape(len(variants), *before.shape)
    moved = np.abs(by_variant - before).mean(axis=(1, 2))
    return dict(zip(variants, moved.tolist(), strict=True))


def _with_each_column_from(part: CollectivePart, rows: Rows, other: Rows) -> dict[str, Rows]:
    if len(rows.shape) != 1 or rows.shape[0] > MOST_VARIABLES:
        return {"all own columns": other}
    if rows.schema is None:
        positions = part.scaled.features.positions or range(rows.shape[0])
        names = [f"column {position}" for position in positions]
    else:
        names = [str(name) for name in rows.schema]
    return {name: rows.with_column_of(other, place) for place, name in enumerate(names)}


def _predict(part: CollectivePart, rows: Rows, voices: Spoken) -> Floats:
    assert part.combiner is not None
    return part.combiner.predict(Inputs(rows, voices))


def _shares(moved: dict[str, float], total: float) -> dict[str, float]:
    return {name: round(amount / (total or 1.0), 4) for name, amount in moved.items()}
