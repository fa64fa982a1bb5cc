"""The level 1 that a party holds: what its own models say, and what it has heard."""

from collections.abc import Collection

import numpy as np

from flower_cl.base.arrays import Ints
from flower_cl.base.seeds import derive_seed
from flower_cl.clientapp.labels.base_model import build_base
from flower_cl.clientapp.labels.collective import CollectivePart
from flower_cl.clientapp.labels.common_rows import CommonRows
from flower_cl.clientapp.labels.voices import dump_spoken, held_once, restore_spoken
from flower_cl.data.rows import Rows
from flower_cl.methods.labels.combiners import Inputs, Spoken
from flower_cl.methods.labels.views import Views
from flower_cl.party import Party
from flower_cl.protocol.messages import Bought, LabelTerms, Refit
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest


class LevelOne:
    """Every voice here covers all the common rows.

    Of its own views it holds only the last that it released. Newer ones are asked when they are
    needed, which in most rounds is only about the labeled rows and the test set. With no test set
    they aren't even fitted until then, and it ``is_behind``.
    """

    def __init__(
        self, party: Party, terms: LabelTerms, rows: CommonRows, part: CollectivePart
    ) -> None:
        self._party = party
        self._terms = terms
        self._rows = rows
        self._part = part
        self._voices: Spoken = {}  # its base model's, and the others'
        self._released: Spoken = {}
        self._releases = 0
        self._base_tried = False
        self.is_behind = False

    def bring_base(self) -> None:
        """Train or adopt the base model, once, and let it speak about every row."""
        if self._base_tried:
            return
        name = self._party.name
        seed = derive_seed(self._terms.seed, name, "base")
        base = build_base(self._party, self._terms.classes, seed, train=True)
        if base is not None:
            said = np.concatenate([base.outputs(rows) for rows in self._rows.with_test()])
            self._voices |= held_once({(name, "base"): (list(base.task.classes), said)})
        self._part.base = base
        self._base_tried = True

    def refit(self, request: Refit) -> Spoken:
        """Refit the views to the labels. Returns what the others may hear."""
        shared: Spoken = {}
        base = (self._party.name, "base")
        if request.base and base in self._voices:
            shared[base] = self._voices[base]
        if self._terms.method != "stack" or len(set(request.bought.codes)) < 2:
            return shared
        releases = self._may_release(request.round)
        self.is_behind = True
        if releases or self._rows.test is not None:
            self.catch_up(request.bought)
        if releases:
            self._released = held_once(self._newest_views(slice(None), self._matched()))
            self._part.released = self._part.views
            self._releases += 1
        return shared | self._released

    def catch_up(self, bought: Bought) -> None:
        """Fit the views that it has put off."""
        if self.is_behind and len(set(bought.codes)) > 1:
            self._part.views = self._fit_views(bought)
        self.is_behind = False

    def widths_kept(self) -> list[int]:
        """The number of classes of each voice that outlasts the round."""
        widths = [len(classes) for classes, _ in self._kept().values()]
        views = self._part.views
        if views is not None:
            widths += [len(views.classes)] * len(views.models)
        return widths

    def hear(self, others: Spoken) -> None:
        """Base voices are frozen, and come once. Others' views count only in their own round."""
        self._voices = held_once(others) | self._kept()

    def as_released(self, hears: Collection[str], *, with_columns: bool) -> Inputs:
        """All the rows, with nothing of a view that it withholds."""
        voices = self._from(hears) | self._released
        if with_columns:
            return Inputs(self._matched(), voices)
        return Inputs.without_columns(len(self._rows), voices)

    def with_newest_views(
        self, hears: Collection[str], pool_rows: Ints | slice = slice(None)
    ) -> Inputs:
        """These rows of the pool, followed by the test set, with all that the party knows."""
        matched = self._matched(pool_rows)
        voices = self._from(hears) | self._released
        if isinstance(pool_rows, np.ndarray):
            positions = np.append(pool_rows, np.arange(self._rows.size, len(self._rows)))
            voices = {key: (known, said[positions]) for key, (known, said) in voices.items()}
        if self._part.withholds:
            voices |= self._newest_views(pool_rows, matched)
        return Inputs(matched, voices)

    def dump(self) -> Files:
        """The voices, and how far it has come."""
        speakers, said = dump_spoken(self._voices)
        released, said_before = dump_spoken(self._released)
        about = {
            "voices": speakers,
            "released": released,
            "releases": self._releases,
            "base_tried": self._base_tried,
            "behind": self.is_behind,
        }
        return {
            "partner.json": to_json(about),
            **nest("voices", said),
            **nest("released", said_before),
        }

    def restore(self, files: Files) -> None:
        """Carry on from a dump. An earlier release kept its newest views among the voices."""
        about = from_json(files["partner.json"])
        self._voices = restore_spoken(about["voices"], unnest("voices", files))
        own_views = [(self._party.name, view) for view in ("trees", "linear")]
        newest = {key: self._voices.pop(key) for key in own_views if key in self._voices}
        self._released = newest  # as in format 1, which released them all
        if "released" in about:
            self._released = restore_spoken(about["released"], unnest("released", files))
            self._releases = about["releases"]
        self._base_tried = about["base_tried"]
        self.is_behind = about.get("behind", False)

    def _kept(self) -> Spoken:
        return {(party, view): x for (party, view), x in self._voices.items() if view == "base"}

    def _from(self, hears: Collection[str]) -> Spoken:
        return {(party, view): x for (party, view), x in self._voices.items() if party in hears}

    def _may_release(self, planned_round: int) -> bool:
        """A cap's releases are spread evenly, so that the last falls in the last round."""
        cap = self._party.disclosure.views_within(self._terms.views)
        if cap is None:
            return True
        rounds = max(self._terms.rounds, 1)
        due = cap * min(planned_round, rounds) // rounds
        return self._releases < due

    def _fit_views(self, bought: Bought) -> Views:
        labeled = np.array(bought.positions, np.intp)
        scaled = self._part.scaled
        values = scaled.encode(scaled.features.match(self._rows.pool(labeled)))
        seed = derive_seed(self._terms.seed, self._party.name, len(labeled))
        folds = self._rows.folds[labeled]
        return Views.fit(values, np.array(bought.codes), folds, bought.classes, seed)

    def _newest_views(self, pool_rows: Ints | slice, matched: Rows) -> Spoken:
        views = self._part.views
        assert views is not None
        folds = self._rows.folds[pool_rows]
        values = self._part.scaled.encode(matched)
        pool = values[: len(folds)]
        test = values[len(folds) :]
        spoken: Spoken = {}
        for view in views.models:
            said = np.concatenate([views.out_of_fold(view, pool, folds), views.predict(view, test)])
            spoken[self._party.name, view] = (views.classes, said)
        return spoken

    def _matched(self, pool_rows: Ints | slice = slice(None)) -> Rows:
        features = self._part.scaled.features
        pool, *test = (features.match(rows) for rows in self._rows.with_test(pool_rows))
        return pool.followed_by(*test)
