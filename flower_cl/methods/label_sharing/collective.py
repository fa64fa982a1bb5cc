"""A party's part of the collective model, with which the parties score new rows together."""

import zlib
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.seeds import stream
from flower_cl.data.holdings import Holdings, Labeled
from flower_cl.data.rows import Rows
from flower_cl.data.scaled import Scaled
from flower_cl.errors import SetupError, listing
from flower_cl.learners.model import Model
from flower_cl.methods.label_sharing.combiners import Combiner, Inputs, Spoken, without_tails
from flower_cl.methods.label_sharing.messages import LabelConfig
from flower_cl.methods.label_sharing.relevance import Mask
from flower_cl.methods.label_sharing.views import FOLDS, Views
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.privacy.gate import Gate
from flower_cl.protocol.packing import Precision, unpack
from flower_cl.protocol.replies import LevelOnePredictions, ViewPredictions
from flower_cl.storage.files import (
    Files,
    from_json,
    nest,
    pack_arrays,
    to_json,
    unnest,
    unpack_arrays,
)

_in_this_process = WeakValueDictionary[tuple[str, str, int], Floats]()


def held_once(spoken: Spoken) -> Spoken:
    """The same voices, read-only, in the arrays of any party of this process that has them too."""
    shared: Spoken = {}
    for key, (classes, said) in spoken.items():
        glimpse = zlib.crc32(said[:: len(said) // 100 + 1].tobytes())
        held = _in_this_process.get((*key, glimpse))
        if held is None or not np.array_equal(held, said):
            held = said
            held.flags.writeable = False
            _in_this_process[*key, glimpse] = held
        shared[key] = (classes, held)
    return shared


def as_voices(spoken: Spoken) -> LevelOnePredictions:
    """What a party says, as a reply."""
    voices = []
    for (party, view), (classes, predictions) in spoken.items():
        fields = {"party": party, "view": view, "classes": classes, "predictions": predictions}
        voices.append(ViewPredictions.model_validate(fields))
    return LevelOnePredictions(views=voices)


def as_spoken(voices: list[ViewPredictions], rows: int) -> Spoken:
    """What a party hears, checked to be probabilities for that many rows."""
    spoken: Spoken = {}
    for voice in voices:
        predictions = unpack(voice.predictions, rows, len(voice.classes))
        spoken[voice.party, voice.view] = (voice.classes, predictions)
    return spoken


def dump_spoken(spoken: Spoken) -> tuple[list[Any], Files]:
    """Each voice's party, view and classes, and its predictions as a file."""
    speakers = []
    arrays = {}
    for place, (key, (classes, predictions)) in enumerate(spoken.items()):
        speakers.append([*key, classes])
        arrays[str(place)] = predictions
    return speakers, pack_arrays(arrays)


def restore_spoken(speakers: list[Any], files: Files) -> Spoken:
    """What ``dump_spoken`` was given."""
    arrays = unpack_arrays(files)
    spoken: Spoken = {
        (name, view): (classes, arrays[str(place)])
        for place, (name, view, classes) in enumerate(speakers)
    }
    return held_once(spoken)


@dataclass
class CollectivePart:
    """Level 1 is the ``base`` model and the ``views``, and level 2 is the ``combiner``.

    The others' combiners know the views that it last ``released``, which may be older, or none.
    They were fitted to its voices as its ``disclosure`` and the run's ``precision`` left them.
    ``mask`` hides the columns that the others may not see through its base model.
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
        """Whether its newest views are for itself alone."""
        return self.released is not self.views

    def speak(self, rows: Any) -> Spoken:
        """Level 1 for rows outside the pool, before it passes the gate."""
        spoken: Spoken = {}
        if self.base is not None:
            spoken[self.name, "base"] = (list(self.base.task.classes), self.masked_base(rows))
        if self.released is not None:
            said = self._through(self.released, self.scaled.features.match(rows))
            spoken |= cut_short(said, self.disclosure)
        return spoken

    def masked_base(self, rows: Any) -> Floats:
        """Its base model's outputs, with the hidden columns held constant."""
        assert self.base is not None
        if not self.mask.constants:
            return self.base.outputs(rows)
        return self.base_of_matched(self.mask(self.base.features.match(rows)))

    def base_of_matched(self, matched: Rows) -> Floats:
        """Its base model's outputs, for rows that have that model's columns in its order."""
        assert self.base is not None
        positions = self.base.features.positions or []
        if not matched.names and len(positions) == self.base.features.width:
            matched = matched.pick(np.argsort(positions).tolist())  # it would reorder them again
        return self.base.outputs(matched)

    def as_heard(self, rows: Rows) -> Spoken:
        """What ``speak`` gives, as the others heard such voices in the run."""
        gate = Gate(self.disclosure, precision=self.precision)
        return as_spoken(gate.as_received(as_voices(self.speak(rows))).views, len(rows))

    def view(self, matched: Rows) -> Spoken:
        """What its newest views say, about rows that have the party's own columns."""
        if self.views is None:
            return {}
        return self._through(self.views, matched)

    def decide(self, rows: Any, voices: Spoken) -> Floats:
        """Level 2, from its own columns of the rows and everyone's level 1."""
        assert self.combiner is not None
        matched = self.scaled.features.match(rows)
        if self.withholds:
            voices = voices | self.view(matched)
        if self.base is not None and self.mask.constants:
            own = (list(self.base.task.classes), self.base.outputs(rows))
            voices = voices | {(self.name, "base"): own}
        silent = {party for party, view in self.combiner.keys if (party, view) not in voices}
        if silent:
            raise SetupError(f"{self.name!r} needs the predictions of {listing(sorted(silent))}.")
        return self.combiner.predict(Inputs(matched, voices))

    def dump(self) -> Files:
        """Each part that it has, in a folder of its own."""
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
        about = from_json(files["member.json"])
        part = cls(about["name"], Scaled.restore(unnest("scaled", files)))
        part.disclosure = Disclosure(**about.get("blur", {"predictions": "full"}))  # as in format 1
        part.mask = Mask(dict(about.get("mask", ())))
        part.precision = precision_in(files)
        base = unnest("base", files)
        if base:
            part.base = Model.restore(base, model)
        views = unnest("views", files)
        if views:
            part.views = Views.restore(views)
        released = unnest("released", files)
        if released:
            part.released = Views.restore(released)
        elif not about.get("withholds"):
            part.released = part.views
        combiner = unnest("level2", files)
        if combiner:
            part.combiner = Combiner.restore(combiner, partial(Model.restore, source=ensemble))
        return part

    def _through(self, views: Views, matched: Rows) -> Spoken:
        values = self.scaled.encode(matched)
        return {
            (self.name, view): (views.classes, views.predict(view, values)) for view in views.models
        }


def cut_short(views: Spoken, disclosure: Disclosure) -> Spoken:
    """Views without their tails, which would show far-out rows exactly and teach nobody."""
    if disclosure.is_exact:
        return views
    return {key: (classes, without_tails(said)) for key, (classes, said) in views.items()}


def precision_in(files: Files) -> Precision:
    """The run's, from a part's dump, without opening its models."""
    precision: Precision = from_json(files["member.json"]).get("precision", "float32")
    return precision


# The rows that all parties speak about, as one party has them.


class CommonRows:
    """In the order of their ids: first the pool's ``size``, then the ``test`` set's.

    It keeps no copy of the pool, of which a simulation would then hold one for each party.
    """

    def __init__(self, held: Holdings, config: LabelConfig) -> None:
        self.size = len(held.pool)
        self.test: Labeled | None = None
        if config.test_rows and held.test is not None and held.test_ids is not None:
            self.test = held.test.at(held.test_ids.order)
        self._held = held
        self._seed = config.seed

    def __len__(self) -> int:
        if self.test is None:
            return self.size
        return self.size + len(self.test.rows)

    def pool(self, positions: Ints | slice = slice(None)) -> Rows:
        """A copy of the pool, or of these rows of it."""
        return self._held.pool.take(self._held.pool_ids.order[positions])

    def with_test(self, positions: Ints | slice = slice(None)) -> list[Rows]:
        """Those rows of the pool and, if there is one, the test set."""
        if self.test is None:
            return [self.pool(positions)]
        return [self.pool(positions), self.test.rows]

    @cached_property
    def folds(self) -> Ints:
        """Of the pool's rows. All parties draw the same."""
        folds = stream(self._seed, "folds").permutation(self.size) % FOLDS
        return folds.astype(np.int8)
