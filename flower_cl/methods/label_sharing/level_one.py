"""The level 1 that a party holds: what its own models say, and what it has heard."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from flower_cl.core.arrays import Ints
from flower_cl.core.seeds import derive_seed
from flower_cl.data.rows import Rows
from flower_cl.methods.label_sharing.base_model import build_base
from flower_cl.methods.label_sharing.collective import (
    CollectivePart,
    CommonRows,
    cut_short,
    dump_spoken,
    held_once,
    restore_spoken,
)
from flower_cl.methods.label_sharing.combiners import Inputs, Spoken
from flower_cl.methods.label_sharing.masking import Masking
from flower_cl.methods.label_sharing.messages import Bought, LabelConfig, RefitRequest
from flower_cl.methods.label_sharing.relevance import Mask
from flower_cl.methods.label_sharing.views import FOLDS, Views
from flower_cl.party import Party
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest


class LevelOne:
    """Every voice here covers all the common rows.

    Its own it holds as they left it, masked and rounded, and its base model's also in full. Of its
    views that is only the last release. Those that it uses itself are asked when they are
    needed, which in most rounds is only about the labeled rows and the test set. With no test set
    they aren't even fitted until then, and it ``is_behind``.
    """

    def __init__(
        self, party: Party, config: LabelConfig, rows: CommonRows, part: CollectivePart
    ) -> None:
        self._party = party
        self._config = config
        self._rows = rows
        self._part = part
        self._voices: Spoken = {}  # its base model's, and the others'
        self._masking = Masking(party, rows, part)
        self._shown_base: Spoken = {}
        self._released: Spoken = {}
        self._releases = 0
        self._base_tried = False
        self.is_behind = False

    def bring_base(self) -> None:
        """Train or adopt the base model, once, and let it speak about every row."""
        if self._base_tried:
            return
        name = self._party.name
        seed = derive_seed(self._config.seed, name, "base")
        base = build_base(self._party, self._config.classes, seed, train=True)
        if base is not None:
            said = np.concatenate([base.outputs(rows) for rows in self._rows.with_test()])
            self._voices |= held_once({(name, "base"): (list(base.task.classes), said)})
        self._part.base = base
        self._base_tried = True

    def refit(self, request: RefitRequest) -> Spoken:
        """Refit the views to the labels. Returns what the others may hear."""
        shared: Spoken = {}
        if request.base_receivers is not None:
            shared |= self._base_as_shown()
        if self._config.level_two != "stack" or len(set(request.bought.codes)) < 2:
            return shared
        releases = self._may_release(request.round)
        self.is_behind = True
        if releases or self._rows.test is not None:
            self.catch_up(request.bought)
        if releases:
            released = self._views_to_release(request.bought)
            said = self._said_by(released, slice(None), self._matched())
            self._released = self._blurred(cut_short(said, self._party.disclosure))
            self._part.released = released
            self._releases += 1
        return shared | self._released

    def catch_up(self, bought: Bought) -> None:
        """Fit the views that it has put off."""
        if self.is_behind and len(set(bought.codes)) > 1:
            self._part.views = self._fit_views(bought, [Mask()] * FOLDS)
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

    def as_released(self, hears: Collection[str], bought: Bought, *, with_columns: bool) -> Inputs:
        """All the rows, with its own predictions as they left it, and no hidden column."""
        voices = self._from(hears) | self._base_as_shown() | self._released
        if with_columns:
            return Inputs(self._mask(bought)(self._matched()), voices)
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
            assert self._part.views is not None
            voices |= self._said_by(self._part.views, pool_rows, matched)
        return Inputs(matched, voices)

    def dump(self) -> Files:
        """The voices, and how far it has come."""
        speakers, said = dump_spoken(self._voices)
        released, said_before = dump_spoken(self._released)
        shown, said_by_base = dump_spoken(self._shown_base)
        about = {
            "voices": speakers,
            "released": released,
            "shown": shown,
            "releases": self._releases,
            "base_tried": self._base_tried,
            "behind": self.is_behind,
        }
        return {
            "partner.json": to_json(about),
            **nest("voices", said),
            **nest("released", said_before),
            **nest("shown", said_by_base),
        }

    def restore(self, files: Files) -> None:
        """Carry on from a dump.

        Formats 1 and 2 hold its views as they were before the gate, so those don't leave again.
        """
        about = from_json(files["partner.json"])
        voices = restore_spoken(about["voices"], unnest("voices", files))
        own_views = {(self._party.name, view) for view in ("trees", "linear")}
        self._voices = {key: said for key, said in voices.items() if key not in own_views}
        self._releases = about.get("releases", 0)
        if "shown" in about:
            self._shown_base = restore_spoken(about["shown"], unnest("shown", files))
            self._released = restore_spoken(about["released"], unnest("released", files))
        elif self._part.released is not None:
            self._part.released = replace(self._part.released)  # so that it ``withholds``
        self._base_tried = about["base_tried"]
        self.is_behind = about.get("behind", False)

    def _kept(self) -> Spoken:
        return {(party, view): x for (party, view), x in self._voices.items() if view == "base"}

    def _from(self, hears: Collection[str]) -> Spoken:
        return {(party, view): x for (party, view), x in self._voices.items() if party in hears}

    def _may_release(self, planned_round: int) -> bool:
        """A cap's releases are spread evenly, so that the last falls in the last round."""
        cap = self._party.disclosure.views_within(self._config.views)
        rounds = max(self._config.rounds, 1)
        due = cap * min(planned_round, rounds) // rounds
        return self._releases < due

    def _base_as_shown(self) -> Spoken:
        part = self._part
        if part.base is not None and not self._shown_base:
            key = (self._party.name, "base")
            classes, said = self._voices[key]
            part.mask = self._masking.of_base()
            if part.mask.constants:
                said = np.concatenate([part.masked_base(rows) for rows in self._rows.with_test()])
            self._shown_base = self._blurred({key: (classes, said)})
        return self._shown_base

    def _blurred(self, spoken: Spoken) -> Spoken:
        """As the gate lets them out, so that a level 2 made from them shows nothing more."""
        blur = self._party.disclosure.blur
        return held_once({key: (known, blur(said)) for key, (known, said) in spoken.items()})

    def _mask(self, bought: Bought, among: Ints | slice = slice(None)) -> Mask:
        positions = np.array(bought.positions, np.intp)[among]
        codes = np.array(bought.codes, np.intp)[among]
        return self._masking.after_labels(positions, codes, len(bought.classes))

    def _views_to_release(self, bought: Bought) -> Views:
        """Each fold's mask comes from the other folds' labels, as its models do."""
        views = self._part.views
        assert views is not None
        if self._party.disclosure.is_exact:
            return views
        folds = self._rows.folds[np.array(bought.positions, np.intp)]
        masks = [self._mask(bought, np.flatnonzero(folds != fold)) for fold in range(FOLDS)]
        if any(mask.constants for mask in masks):
            return self._fit_views(bought, masks)
        return replace(views)  # it still uses them unrounded itself

    def _fit_views(self, bought: Bought, masks: list[Mask]) -> Views:
        labeled = np.array(bought.positions, np.intp)
        scaled = self._part.scaled
        matched = scaled.features.match(self._rows.pool(labeled))
        whole = scaled.encode(matched)
        values = [scaled.encode(mask(matched)) if mask.constants else whole for mask in masks]
        seed = derive_seed(self._config.seed, self._party.name, len(labeled))
        folds = self._rows.folds[labeled]
        return Views.fit(values, np.array(bought.codes), folds, bought.classes, seed)

    def _said_by(self, views: Views, pool_rows: Ints | slice, matched: Rows) -> Spoken:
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
