"""A party's part of the collective model, with which the parties score new rows together."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from flower_cl.base.arrays import Floats
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError, listing
from flower_cl.learners.model import Model
from flower_cl.methods.labels.combiners import Combiner, Inputs, Spoken
from flower_cl.methods.labels.views import Scaled, Views
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest


@dataclass
class CollectivePart:
    """Level 1 is the ``base`` model and the ``views``, and level 2 is the ``combiner``."""

    name: str
    scaled: Scaled
    base: Model | None = None
    views: Views | None = None
    combiner: Combiner | None = None

    def speak(self, rows: Any) -> Spoken:
        """Level 1 for rows outside the pool."""
        spoken: Spoken = {}
        if self.base is not None:
            spoken[self.name, "base"] = (list(self.base.task.classes), self.base.outputs(rows))
        if self.views is not None:
            spoken |= self.view(self.scaled.features.match(rows))
        return spoken

    def view(self, matched: Rows) -> Spoken:
        """What the views alone say, about rows that have the party's own columns."""
        if self.views is None:
            return {}
        values = self.scaled.encode(matched)
        return {
            (self.name, view): (self.views.classes, self.views.predict(view, values))
            for view in self.views.models
        }

    def decide(self, rows: Any, voices: Spoken) -> Floats:
        """Level 2, from its own columns of the rows and everyone's level 1."""
        assert self.combiner is not None
        silent = {party for party, view in self.combiner.keys if (party, view) not in voices}
        if silent:
            raise SetupError(f"{self.name!r} needs the predictions of {listing(sorted(silent))}.")
        return self.combiner.predict(Inputs(self.scaled.features.match(rows), voices))

    def dump(self) -> Files:
        """Each part that it has, in a folder of its own."""
        parts = {
            "scaled": self.scaled,
            "base": self.base,
            "views": self.views,
            "level2": self.combiner,
        }
        files = {"member.json": to_json({"name": self.name})}
        for folder, part in parts.items():
            if part is not None:
                files |= nest(folder, part.dump())
        return files

    @classmethod
    def restore(cls, files: Files, model: Any = None, ensemble: Any = None) -> Self:
        """Open a dump. ``model`` and ``ensemble`` are the party's, which a net needs."""
        name = from_json(files["member.json"])["name"]
        part = cls(name, Scaled.restore(unnest("scaled", files)))
        base = unnest("base", files)
        if base:
            part.base = Model.restore(base, model)
        views = unnest("views", files)
        if views:
            part.views = Views.restore(views)
        combiner = unnest("level2", files)
        if combiner:
            part.combiner = Combiner.restore(combiner, partial(Model.restore, source=ensemble))
        return part
