"""Who listened to whom, and who agreed with whom, gathered for the report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flower_cl.base.arrays import Floats

MOST_PARTIES = 50
MOST_ROWS = 5000


@dataclass
class Listening:
    """Each listener's total weight on each voice, and the first and latest agreement."""

    weights: dict[str, dict[str, float]] = field(default_factory=dict)
    agreement: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, listener: str, say: Mapping[str, float]) -> None:
        """Count the say that each voice had with one listener."""
        heard = self.weights.setdefault(listener, {})
        for voice, weight in say.items():
            heard[voice] = heard.get(voice, 0.0) + weight

    def compare(self, predictions: Mapping[str, Floats]) -> None:
        """Keep the first and the latest share of rows on which each pair gives the same label."""
        names = list(predictions)[:MOST_PARTIES]
        if len(names) < 2 or min(predictions[names[0]].shape) < 2:
            return
        labels = np.stack([predictions[name][:MOST_ROWS].argmax(axis=1) for name in names])
        shares = [(labels == one).mean(axis=1).round(3).tolist() for one in labels]
        self.agreement["last"] = {"parties": names, "shares": shares}
        self.agreement.setdefault("first", self.agreement["last"])

    def findings(self) -> dict[str, Any]:
        """Its part of summary.json."""
        shares = {}
        for listener, heard in list(self.weights.items())[:MOST_PARTIES]:
            total = sum(heard.values())
            if total:
                shares[listener] = {voice: round(x / total, 4) for voice, x in heard.items()}
        return {"listening": shares, "agreement": self.agreement}
