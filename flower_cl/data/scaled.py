"""A party's columns as standardised numbers, by rules that come from the pool alone."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from flower_cl.core.arrays import Floats
from flower_cl.data.features import Choice, Features, sample_of
from flower_cl.data.rows import Rows
from flower_cl.storage.estimators import dump_estimator, restore_estimator
from flower_cl.storage.files import Files


@dataclass(frozen=True)
class Scaled:
    """Encodes and scales a party's columns. ``scaler`` is None where the encoder scales them."""

    features: Features
    scaler: Any

    @classmethod
    def learn(cls, pool: Rows, columns: Choice) -> Self:
        """Fit the encoding and the scaling to the pool, which needs no labels."""
        features = Features.learn(pool, columns=columns, encode=True)
        if features.encoder is not None:
            return cls(features, None)
        if features.sparse:  # centring would fill it, and a rare word has almost no spread
            return cls(features, MaxAbsScaler().fit(features(sample_of(pool))))
        sample = np.asarray(features(sample_of(pool)))
        scaler = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
        return cls(features, scaler.fit(sample.reshape(len(sample), -1)))

    def encode(self, matched: Rows) -> Floats:
        """Turn each row that came from ``features.match`` into a vector of numbers."""
        if self.features.sparse:
            scaled: Floats = self.scaler.transform(matched.plain).astype(np.float32)
            np.nan_to_num(scaled.data, copy=False)
            return scaled
        values = np.asarray(self.features.encode(matched)).reshape(len(matched), -1)
        if self.scaler is not None:
            values = self.scaler.transform(values)
        return np.ascontiguousarray(values, np.float32)

    def dump(self) -> Files:
        """Save the encoding and the scaler."""
        files = self.features.dump()
        if self.scaler is not None:
            files |= dump_estimator(self.scaler)
        return files

    @classmethod
    def restore(cls, files: Files) -> Self:
        """Open a dump."""
        return cls(Features.restore(files), restore_estimator(files))
