"""Level 1 at a party: it fits its own models, and holds their predictions and its peers'."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from flower_cl.core.arrays import Ints
from flower_cl.core.seeds import derive_seed
from flower_cl.data.rows import Rows
from flower_cl.methods.label_sharing.base_model import build_base
from flower_cl.methods.label_sharing.collective import CollectivePart, trim_views
from flower_cl.methods.label_sharing.inputs import CommonRows, Inputs, ModelPredictions, held_once
from flower_cl.methods.label_sharing.masking import Masking
from flower_cl.methods.label_sharing.messages import Bought, LabelConfig, RefitRequest
from flower_cl.methods.label_sharing.relevance import Mask
from flower_cl.methods.label_sharing.views import FOLDS, Views
from flower_cl.party import Party
from flower_cl.storage.files import (
    Files,
    from_json,
    nest,
    pack_arrays,
    to_json,
    unnest,
    unpack_arrays,
)


class LevelOne:
    """Fits a party's base model and views, and holds level 1 for all the common rows.

    It holds the party's own predictions as they were sent, masked and rounded, and the base model's
    also in full. Of the views it holds only the last release. The views that the party uses itself
    predict on demand, which in most rounds is only for the labeled rows and the test set. With no
    test set they aren't even fitted until they are needed, and meanwhile it ``is_behind``.
    """

    def __init__(
        self, party: Party, config: LabelConfig, rows: CommonRows, part: CollectivePart
    ) -> None:
        self._party = party
        self._config = config
        self._rows = rows
        self._part = part
        self._held: ModelPredictions = {}  # its base model's in full, and the peers'
        self._masking = Masking(party, rows, part)
        self._shown_base: ModelPredictions = {}
        self._released: ModelPredictions = {}
        self._releases = 0
        self._base_tried = False
        self.is_behind = False

    def prepare_base(self) -> None:
        """Train or adopt the base model, once, and predict every row with it."""
        if self._base_tried:
            return
        name = self._party.name
        seed = derive_seed(self._config.seed, name, "base")
        base = build_base(self._party, self._config.classes, seed, train=True)
        if base is not None:
            probabilities = np.concatenate([base.outputs(rows) for rows in self._rows.with_test()])
            self._held |= held_once({(name, "base"): (list(base.task.classes), probabilities)})
        self._part.base = base
        self._base_tried = True

    def refit(self, request: RefitRequest) -> ModelPredictions:
        """Refit the views to the labels, and return the predictions that the peers may receive."""
        shared: ModelPredictions = {}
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
            views = self._predicted_by(released, slice(None), self._matched())
            self._released = self._blurred(trim_views(views, self._party.disclosure))
            self._part.released = released
            self._releases += 1
        return shared | self._released

    def catch_up(self, bought: Bought) -> None:
        """Fit the views, if that has been put off."""
        if self.is_behind and len(set(bought.codes)) > 1:
            self._part.views = self._fit_views(bought, [Mask()] * FOLDS)
        self.is_behind = False

    def widths_kept(self) -> list[int]:
        """The number of classes of each model whose predictions outlast the round."""
        widths = [len(classes) for classes, _ in self._kept().values()]
        views = self._part.views
        if views is not None:
            widths += [len(views.classes)] * len(views.models)
        return widths

    def receive(self, others: ModelPredictions) -> None:
        """Take in the peers' level 1. Base predictions are kept, and views last for one round."""
        self._held = held_once(others) | self._kept()

    def as_released(
        self, senders: Collection[str], bought: Bought, *, with_columns: bool
    ) -> Inputs:
        """Level 2's input for all rows, with only what the party has sent and no hidden column."""
        predictions = self._from(senders) | self._base_as_shown() | self._released
        if with_columns:
            return Inputs(self._mask(bought)(self._matched()), predictions)
        return Inputs.without_columns(len(self._rows), predictions)

    def with_newest_views(
        self, senders: Collection[str], pool_rows: Ints | slice = slice(None)
    ) -> Inputs:
        """Level 2's input for these pool rows and the test set, with all that the party knows."""
        matched = self._matched(pool_rows)
        predictions = self._from(senders) | self._released
        if isinstance(pool_rows, np.ndarray):
            positions = np.append(pool_rows, np.arange(self._rows.size, len(self._rows)))
            predictions = {
                key: (known, probabilities[positions])
                for key, (known, probabilities) in predictions.items()
            }
        if self._part.withholds:
            assert self._part.views is not None
            predictions |= self._predicted_by(self._part.views, pool_rows, matched)
        return Inputs(matched, predictions)

    def dump(self) -> Files:
        """Save the predictions that it holds, each group in a folder, and its progress."""
        about: dict[str, Any] = {
            "releases": self._releases,
            "base_tried": self._base_tried,
            "behind": self.is_behind,
        }
        files: Files = {}
        # The folders' names are stored, in partner.json too.
        groups = {"voices": self._held, "released": self._released, "shown": self._shown_base}
        for folder, group in groups.items():
            about[folder] = [[*key, classes] for key, (classes, _) in group.items()]
            arrays = {str(place): array for place, (_, array) in enumerate(group.values())}
            files |= nest(folder, pack_arrays(arrays))
        return files | {"partner.json": to_json(about)}

    def restore(self, files: Files) -> None:
        """Carry on from a dump."""
        about = from_json(files["partner.json"])

        def read(folder: str) -> ModelPredictions:
            arrays = unpack_arrays(unnest(folder, files))
            group: ModelPredictions = {
                (party, view): (classes, arrays[str(place)])
                for place, (party, view, classes) in enumerate(about[folder])
            }
            return held_once(group)

        self._held = read("voices")
        self._released = read("released")
        self._shown_base = read("shown")
        self._releases = about["releases"]
        self._base_tried = about["base_tried"]
        self.is_behind = about["behind"]

    def _kept(self) -> ModelPredictions:
        return {(party, view): x for (party, view), x in self._held.items() if view == "base"}

    def _from(self, senders: Collection[str]) -> ModelPredictions:
        return {(party, view): x for (party, view), x in self._held.items() if party in senders}

    def _may_release(self, planned_round: int) -> bool:
        """Whether a release is due. They are spread evenly, with the last in the last round."""
        cap = self._party.disclosure.views_within(self._config.views)
        rounds = max(self._config.rounds, 1)
        due = cap * min(planned_round, rounds) // rounds
        return self._releases < due

    def _base_as_shown(self) -> ModelPredictions:
        part = self._part
        if part.base is not None and not self._shown_base:
            key = (self._party.name, "base")
            classes, probabilities = self._held[key]
            part.mask = self._masking.of_base()
            if part.mask.constants:
                probabilities = np.concatenate(
                    [part.masked_base(rows) for rows in self._rows.with_test()]
                )
            self._shown_base = self._blurred({key: (classes, probabilities)})
        return self._shown_base

    def _blurred(self, predictions: ModelPredictions) -> ModelPredictions:
        """Round predictions as the gate does, so that a level 2 of them shows nothing more."""
        blur = self._party.disclosure.blur
        return held_once(
            {
                key: (known, blur(probabilities, self._config.kind))
                for key, (known, probabilities) in predictions.items()
            }
        )

    def _mask(self, bought: Bought, among: Ints | slice = slice(None)) -> Mask:
        positions = np.array(bought.positions, np.intp)[among]
        codes = np.array(bought.codes, np.intp)[among]
        return self._masking.after_labels(positions, codes, len(bought.classes))

    def _views_to_release(self, bought: Bought) -> Views:
        """The views with unrelated columns hidden, each fold's by the other folds' labels."""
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

    def _predicted_by(
        self, views: Views, pool_rows: Ints | slice, matched: Rows
    ) -> ModelPredictions:
        folds = self._rows.folds[pool_rows]
        values = self._part.scaled.encode(matched)
        pool = values[: len(folds)]
        test = values[len(folds) :]
        predictions: ModelPredictions = {}
        for view in views.models:
            probabilities = np.concatenate(
                [views.out_of_fold(view, pool, folds), views.predict(view, test)]
            )
            predictions[self._party.name, view] = (views.classes, probabilities)
        return predictions

    def _matched(self, pool_rows: Ints | slice = slice(None)) -> Rows:
        features = self._part.scaled.features
        pool, *test = (features.match(rows) for rows in self._rows.with_test(pool_rows))
        return pool.followed_by(*test)
