"""A party's part of the collective model, with which the parties score new rows together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from flower_cl.base.arrays import Floats, Rows, stack
from flower_cl.data.labels import Label
from flower_cl.errors import SetupError, listing
from flower_cl.learners.model import Model
from flower_cl.methods.labels.combiners import Combiner, Inputs, Key
from flower_cl.methods.labels.views import Scaled, Views
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

Spoken = dict[Key, tuple[list[Label], Floats]]
MOST_VARIABLES = 100


@dataclass
class CollectivePart:
    name: str
    scaled: Scaled
    base: Model | None = None
    views: Views | None = None
    combiner: Combiner | None = None

    def speak(self, rows: Any) -> Spoken:
        """Level 1 for rows outside the pool."""
        base = (
            {(self.name, "base"): (list(self.base.task.classes), self.base.outputs(rows))}
            if self.base
            else {}
        )
        return base | self._viewed(rows)

    def decide(self, rows: Any, voices: Mapping[Key, tuple[list[Label], Floats]]) -> Floats:
        """Level 2, from its own columns of the rows and everyone's level 1."""
        assert self.combiner is not None
        if silent := {party for party, view in self.combiner.keys if (party, view) not in voices}:
            raise SetupError(f"{self.name!r} needs the predictions of {listing(sorted(silent))}.")
        return self.combiner.predict(Inputs(self.scaled.features.match(rows), voices))

    def importances(self, sample: Inputs) -> dict[str, dict[str, float]]:
        """How far level 2 moves when one input is shuffled, as shares of all such movement.

        The inputs are its own columns, and each party's voices. This needs no labels.
        """
        assert self.combiner is not None
        predict, size = self.combiner.predict, len(sample.rows)
        sample = Inputs(sample.rows, {**sample.voices, **self._viewed(sample.rows, matched=True)})
        before, order = predict(sample), np.random.permutation(size)
        shuffled = sample.at(order)
        moved: dict[str, dict[str, float]] = {"columns": {}, "parties": {}}
        for party in sorted({party for party, _ in self.combiner.keys}):
            theirs = shuffled.only(party).voices
            # Its own views are counted below, through the columns that they are made from.
            theirs = {k: x for k, x in theirs.items() if party != self.name or k[1] == "base"}
            after = predict(Inputs(sample.rows, {**sample.voices, **theirs}))
            moved["parties"][party] = float(np.abs(after - before).mean())
        variants = self._with_each_column_from(sample.rows, shuffled.rows)
        rows = stack(*variants.values())
        repeated = sample.at(np.tile(np.arange(size), len(variants))).voices
        after = predict(Inputs(rows, {**repeated, **self._viewed(rows, matched=True)}))
        changes = np.abs(after.reshape(len(variants), *before.shape) - before).mean(axis=(1, 2))
        moved["columns"] = dict(zip(variants, changes.tolist(), strict=True))
        total = sum(sum(group.values()) for group in moved.values()) or 1.0
        return {
            kind: {k: round(x / total, 4) for k, x in group.items()}
            for kind, group in moved.items()
        }

    def dump(self) -> Files:
        parts = {
            "scaled": self.scaled,
            "base": self.base,
            "views": self.views,
            "level2": self.combiner,
        }
        files = {"member.json": to_json({"name": self.name})}
        for folder, part in parts.items():
            files |= nest(folder, part.dump()) if part else {}
        return files

    @classmethod
    def restore(cls, files: Files, model: Any = None, ensemble: Any = None) -> Self:
        base, views, combiner = (unnest(folder, files) for folder in ("base", "views", "level2"))
        return cls(
            from_json(files["member.json"])["name"],
            Scaled.restore(unnest("scaled", files)),
            Model.restore(base, model) if base else None,
            Views.restore(views) if views else None,
            Combiner.restore(combiner, ensemble) if combiner else None,
        )

    def _viewed(self, rows: Any, *, matched: bool = False) -> Spoken:
        if self.views is None:
            return {}
        values = self.scaled.encode(rows if matched else self.scaled.features.match(rows))
        return {
            (self.name, view): (self.views.classes, self.views.predict(view, values))
            for view in self.views.models
        }

    def _with_each_column_from(self, rows: Rows, other: Rows) -> dict[str, Rows]:
        if rows.ndim != 2 or rows.shape[1] > MOST_VARIABLES:
            return {"all own columns": other}
        variants: dict[str, Rows] = {}
        for place in range(rows.shape[1]):
            changed = rows.copy()
            if isinstance(changed, pd.DataFrame):
                changed.isetitem(place, pd.DataFrame(other).iloc[:, place].array)
                variants[str(changed.columns[place])] = changed
            else:
                changed[:, place] = np.asarray(other)[:, place]
                positions = self.scaled.features.positions
                variants[f"column {positions[place] if positions else place}"] = changed
        return variants
