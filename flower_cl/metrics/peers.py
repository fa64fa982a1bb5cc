"""Who listened to whom, and who agreed with whom, gathered for the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from flower_cl.core.arrays import Floats, Ints
from flower_cl.storage.files import Files, from_json, to_json

MOST_PARTIES = 50
MOST_ROWS = 5000
LOG = "listening.json"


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
        shown = list(predictions)[:MOST_PARTIES]
        self._compare({name: _labels_of(predictions[name]) for name in shown})

    @classmethod
    def gathered(cls, logs: Mapping[str, "PartyLog"]) -> Self:
        """From the parties' own logs, which a simulation's folder holds."""
        listening = cls({name: log.weights for name, log in logs.items()})
        shown = list(logs)[:MOST_PARTIES]
        for when, extreme in (("first", min), ("last", max)):
            sent = {name: logs[name].labels[when] for name in shown if logs[name].labels}
            turn = extreme((turn for turn, _ in sent.values()), default=None)
            listening._compare({name: x for name, (made, x) in sent.items() if made == turn})
        return listening

    def _compare(self, by_party: Mapping[str, Sequence[int] | Ints]) -> None:
        labels = np.array(list(by_party.values()))
        if len(labels) < 2 or labels.shape[1] < 2:
            return
        shares = [(labels == one).mean(axis=1).round(3).tolist() for one in labels]
        self.agreement["last"] = {"parties": list(by_party), "shares": shares}
        self.agreement.setdefault("first", self.agreement["last"])

    def findings(self) -> dict[str, Any]:
        """Its part of summary.json."""
        shares = {}
        for listener, heard in list(self.weights.items())[:MOST_PARTIES]:
            total = sum(heard.values())
            if total:
                shares[listener] = {voice: round(x / total, 4) for voice, x in heard.items()}
        return {"listening": shares, "agreement": self.agreement}


@dataclass
class PartyLog:
    """One party's part of a ``Listening``, which only that party knows.

    Attributes
    ----------
    weights : its total weight on each party's predictions.
    labels : of its "first" and "last" predictions, the turn and the likeliest classes.
    """

    weights: dict[str, float] = field(default_factory=dict)
    labels: dict[str, tuple[int, list[int]]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.weights or self.labels)

    def received(self, say: Mapping[str, float]) -> None:
        """Count the weight that each party had in one set of targets."""
        for sender, weight in say.items():
            self.weights[sender] = self.weights.get(sender, 0.0) + weight

    def sent(self, turn: int, predictions: Floats) -> None:
        """Note its predictions in one turn."""
        self.labels["last"] = (turn, _labels_of(predictions).tolist())
        self.labels.setdefault("first", self.labels["last"])

    def dump(self) -> Files:
        """As a file, for a checkpoint or an archive of its own."""
        return {LOG: to_json(vars(self))}

    @classmethod
    def restore(cls, files: Files) -> Self:
        """Read back a dump. Files with none give an empty log."""
        return cls(**from_json(files[LOG])) if LOG in files else cls()


def _labels_of(predictions: Floats) -> Ints:
    """Numbers have none."""
    rows = MOST_ROWS if predictions.shape[1] > 1 else 0
    return np.asarray(predictions[:rows].argmax(axis=1))
