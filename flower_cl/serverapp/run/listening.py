"""Who listened to whom, and who agreed with whom, gathered for the report."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flower_cl.base.arrays import Floats

MOST_PARTIES = 50


@dataclass
class Listening:
    weights: dict[str, dict[str, float]] = field(default_factory=dict)
    agreement: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, listener: str, voices: Iterable[str], weights: Iterable[float]) -> None:
        heard = self.weights.setdefault(listener, {})
        for voice, weight in zip(voices, weights, strict=True):
            heard[voice] = heard.get(voice, 0.0) + float(weight)

    def compare(self, predictions: Mapping[str, Floats]) -> None:
        """Keep the first and the latest share of rows on which each pair gives the same label."""
        names = list(predictions)[:MOST_PARTIES]
        if len(names) < 2 or min(predictions[names[0]].shape) < 2:
            return
        labels = np.stack([predictions[name][:5000].argmax(axis=1) for name in names])
        shares = [(labels == one).mean(axis=1).round(3).tolist() for one in labels]
        self.agreement["last"] = {"parties": names, "shares": shares}
        self.agreement.setdefault("first", self.agreement["last"])

    def findings(self) -> dict[str, Any]:
        shares = {
            listener: {
                voice: round(weight / sum(heard.values()), 4) for voice, weight in heard.items()
            }
            for listener, heard in list(self.weights.items())[:MOST_PARTIES]
            if any(heard.values())
        }
        return {"listening": shares, "agreement": self.agreement}
