"""A party's part of the collective model, with which the parties score new rows together."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from flower_cl.core.arrays import Floats
from flower_cl.data.rows import Rows
from flower_cl.data.scaled import Scaled
from flower_cl.errors import SetupError, listing
from flower_cl.learners.model import Model
from flower_cl.methods.label_sharing.combiners import Combiner, without_tails
from flower_cl.methods.label_sharing.inputs import (
    Inputs,
    ModelPredictions,
    from_views,
    to_payload,
)
from flower_cl.methods.label_sharing.relevance import Mask
from flower_cl.methods.label_sharing.views import Views
from flower_cl.migrations.label_sharing import member_record
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.privacy.gate import Gate
from flower_cl.storage.files import (
    Files,
    nest,
    to_json,
    unnest,
)
from flower_cl.tasks.base import Precision

MOST_VARIABLES = 100
"""A party with more columns gets one importance for them all."""


@dataclass
class CollectivePart:
    """One party's models. Level 1 is its ``base`` and ``views``, and level 2 its ``combiner``.

    The peers' combiners know the views that it last ``released``, which may be older ones, or none.
    They were fitted to its predictions as rounded by its ``disclosure`` and the run's
    ``precision``. ``mask`` hides the columns that the peers may not see through its base model.
    """

    name: str
    scaled: Scaled
    base: Model | None = None
    views: Views | None = None
    combiner: Combiner | None = None
    released: Views | None = None
    disclosure: Disclosure = field(default_factory=Disclosure)
    precision: Precision = "float32"
    mask: Mask = field(default_factory=Mask)

    @property
    def withholds(self) -> bool:
        """Whether the party has newer or more exact views than those that it released."""
        return self.released is not self.views

    def level_one(self, rows: Any) -> ModelPredictions:
        """Predict level 1 for rows outside the pool. The result has yet to pass the gate."""
        predictions: ModelPredictions = {}
        if self.base is not None:
            predictions[self.name, "base"] = (list(self.base.task.classes), self.masked_base(rows))
        if self.released is not None:
            views = self._predicted_by(self.released, self.scaled.features.match(rows))
            predictions |= trim_views(views, self.disclosure)
        return predictions

    def masked_base(self, rows: Any) -> Floats:
        """Predict with the base model, holding the hidden columns constant."""
        assert self.base is not None
        if not self.mask.constants:
            return self.base.outputs(rows)
        return self.base_of_matched(self.mask(self.base.features.match(rows)))

    def base_of_matched(self, matched: Rows) -> Floats:
        """Predict with the base model, for rows that have its columns in its order."""
        assert self.base is not None
        positions = self.base.features.positions or []
        if not matched.names and len(positions) == self.base.features.width:
            matched = matched.pick(np.argsort(positions).tolist())  # it would reorder them again
        return self.base.outputs(matched)

    def level_one_as_received(self, rows: Rows) -> ModelPredictions:
        """Predict level 1, and round it as it was rounded for the peers in the run."""
        gate = Gate(self.disclosure, precision=self.precision)
        return from_views(gate.as_received(to_payload(self.level_one(rows))).views, len(rows))

    def predict_views(self, matched: Rows) -> ModelPredictions:
        """Predict with the newest views, for rows that have the party's own columns."""
        if self.views is None:
            return {}
        return self._predicted_by(self.views, matched)

    def level_two(self, rows: Any, predictions: ModelPredictions) -> Floats:
        """Predict level 2, from the party's own columns of the rows and everyone's level 1."""
        assert self.combiner is not None
        matched = self.scaled.features.match(rows)
        if self.withholds:
            predictions = predictions | self.predict_views(matched)
        if self.base is not None and self.mask.constants:
            own = (list(self.base.task.classes), self.base.outputs(rows))
            predictions = predictions | {(self.name, "base"): own}
        missing = {party for party, view in self.combiner.keys if (party, view) not in predictions}
        if missing:
            raise SetupError(f"{self.name!r} needs the predictions of {listing(sorted(missing))}.")
        return self.combiner.predict(Inputs(matched, predictions))

    def dump(self) -> Files:
        """Save each model in a folder of its own, and the settings in member.json."""
        parts = {
            "scaled": self.scaled,
            "base": self.base,
            "views": self.views,
            "released": self.released if self.withholds else None,
            "level2": self.combiner,
        }
        blur = {"predictions": self.disclosure.predictions, "decimals": self.disclosure.decimals}
        about = {
            "name": self.name,
            "withholds": self.withholds,
            "blur": blur,
            "precision": self.precision,
            "mask": list(self.mask.constants.items()),
        }
        files = {"member.json": to_json(about)}
        for folder, part in parts.items():
            if part is not None:
                files |= nest(folder, part.dump())
        return files

    @classmethod
    def restore(cls, files: Files, model: Any = None, ensemble: Any = None) -> Self:
        """Open a dump. ``model`` and ``ensemble`` are the party's, which a net needs."""
        about = member_record(files)
        part = cls(about["name"], Scaled.restore(unnest("scaled", files)))
        part.disclosure = Disclosure(**about["blur"])
        part.mask = Mask(dict(about["mask"]))
        part.precision = about["precision"]
        base = unnest("base", files)
        if base:
            part.base = Model.restore(base, model)
        views = unnest("views", files)
        if views:
            part.views = Views.restore(views)
        released = unnest("released", files)
        if released:
            part.released = Views.restore(released)
        elif not about["withholds"]:
            part.released = part.views
        combiner = unnest("level2", files)
        if combiner:
            part.combiner = Combiner.restore(combiner, partial(Model.restore, source=ensemble))
        return part

    def _predicted_by(self, views: Views, matched: Rows) -> ModelPredictions:
        values = self.scaled.encode(matched)
        return {
            (self.name, view): (views.classes, views.predict(view, values)) for view in views.models
        }


def trim_views(views: ModelPredictions, disclosure: Disclosure) -> ModelPredictions:
    """Zero the views' smallest probabilities, unless the party shares exact predictions.

    They would show outlying rows exactly, and are of no use to a peer's level 2.
    """
    if disclosure.is_exact:
        return views
    return {
        key: (classes, without_tails(probabilities))
        for key, (classes, probabilities) in views.items()
    }


def precision_in(files: Files) -> Precision:
    """Read the run's precision from a part's dump, without opening its models."""
    precision: Precision = member_record(files)["precision"]
    return precision


def importances(part: CollectivePart, sample: Inputs) -> dict[str, dict[str, float]]:
    """Measure how much level 2 relies on each of its own "columns", and on the "parties".

    Each input is shuffled once, and gets its share of all the change in level 2. This needs no
    labels.
    """
    sample = Inputs(sample.rows, sample.predictions | part.predict_views(sample.rows))
    before = _predict(part, sample.rows, sample.predictions)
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
        theirs = shuffled.only(party).predictions
        if party == part.name:
            # Its own views count through the columns that they are made from.
            theirs = {
                key: probabilities
                for key, probabilities in theirs.items()
                if key == (party, "base")
            }
        after = _predict(part, sample.rows, sample.predictions | theirs)
        moved[party] = float(np.abs(after - before).mean())
    return moved


def _moved_by_columns(
    part: CollectivePart, sample: Inputs, shuffled: Inputs, before: Floats
) -> dict[str, float]:
    """How far level 2 moves when each column is shuffled. One call predicts all variants."""
    variants = _with_each_column_from(part, sample.rows, shuffled.rows)
    first, *later = variants.values()
    rows = first.followed_by(*later)
    repeated = sample.at(np.tile(np.arange(len(sample.rows)), len(variants)))
    after = _predict(part, rows, repeated.predictions | part.predict_views(rows))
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


def _predict(part: CollectivePart, rows: Rows, predictions: ModelPredictions) -> Floats:
    assert part.combiner is not None
    return part.combiner.predict(Inputs(rows, predictions))


def _shares(moved: dict[str, float], total: float) -> dict[str, float]:
    return {name: round(amount / (total or 1.0), 4) for name, amount in moved.items()}
