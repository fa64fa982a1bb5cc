"""The masks that keep a party's unrelated columns out of what it shares in label sharing."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Ints, one_hot
from flower_cl.data.features import Features
from flower_cl.data.rows import Rows
from flower_cl.learners.pretrained import pretraining_rows
from flower_cl.methods.label_sharing.collective import CollectivePart
from flower_cl.methods.label_sharing.inputs import CommonRows
from flower_cl.methods.label_sharing.relevance import Mask, has_columns, related_columns, relied_on
from flower_cl.party import Party, holdings_of

SAMPLE_ROWS = 2000
PRESUMED_ROWS = 100
"""What a base model that kept no count is taken to have been trained on."""
ANY_SIGN = 0.01
"""How often train rows of noise alone pass for rows from which a model can learn something."""


@dataclass(frozen=True)
class Masking:
    """Chooses the columns to hide: those that no label relates to, and no base model needs."""

    party: Party
    rows: CommonRows
    part: CollectivePart

    def of_base(self) -> Mask:
        """The base model's mask. Its predictions are sent before any label is bought."""
        base = self.part.base
        if base is None or not self._applies_to(base.features):
            return Mask()
        sample = base.features.match(self._sample)
        return Mask.hiding(~self._shown_by_base, sample, len(base.task.classes))

    def after_labels(self, positions: Ints, codes: Ints, classes: int) -> Mask:
        """The mask for a model that is fitted to the labels of these pool rows."""
        features = self.part.scaled.features
        if not self._applies_to(features):
            return Mask()
        labeled = features.match(self.rows.pool(positions))
        shown = related_columns(labeled, one_hot(codes, classes), len(codes))
        base = self.part.base
        if base is not None and self._applies_to(base.features):
            by_base = dict(zip(_keys(base.features), self._shown_by_base, strict=True))
            shown |= [by_base.get(key, False) for key in _keys(features)]
        return Mask.hiding(~shown, features.match(self._sample), classes)

    def _applies_to(self, features: Features) -> bool:
        if self.party.disclosure.is_exact or features.media is not None:
            return False
        return has_columns(features.match(self.rows.pool(slice(1))))

    @cached_property
    def _sample(self) -> Rows:
        return self.rows.pool(np.random.RandomState(0).permutation(self.rows.size)[:SAMPLE_ROWS])

    @cached_property
    def _shown_by_base(self) -> NDArray[np.bool_]:
        """For each of the base model's columns, whether its predictions may depend on it.

        The labels that it learned from decide that or, without those, its predictions.
        """
        base = self.part.base
        assert base is not None
        sample = base.features.match(self._sample)
        train = holdings_of(self.party).train
        counted = pretraining_rows(base)
        if train is None or (counted or 0) > len(train.labels):
            evidence_rows = 1 / (1 / (counted or PRESUMED_ROWS) + 1 / len(sample))
            shown = related_columns(sample, base.outputs(self._sample), evidence_rows)
            return shown | relied_on(self.part.base_of_matched, sample)

        codes, classes = pd.factorize(train.labels)
        evidence = (base.features.match(train.rows), one_hot(codes, len(classes)), len(codes))
        shown = related_columns(*evidence)
        if not related_columns(*evidence, significance=ANY_SIGN / len(shown)).any():
            return shown  # whatever it relies on may be noise
        return shown | relied_on(self.part.base_of_matched, sample)


def _keys(features: Features) -> list[Hashable]:
    """What each column is called in the pool: its name, or else its position."""
    return list(features.schema or features.positions or range(features.shape[0]))
