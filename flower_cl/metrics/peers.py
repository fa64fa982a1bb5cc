"""How much weight each party gave to each peer, and how often the parties agreed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from flower_cl.core.arrays import Floats, Ints
from flower_cl.storage.files import Files, from_json, to_json

Fault: TypeAlias = Literal["reversed", "unrelated", "weak", "scale", "omits", "outvoted"]
"""Why a party left a peer's predictions out of its training targets."""

MOST_PARTIES = 50
MOST_ROWS = 5000
LOG = "listening.json"


@dataclass
class PeerStatistics:
    """The weights and the agreement between all parties, for the report.

    Attributes
    ----------
    weights : for each receiver, the total weight that it gave to each sender's predictions.
    agreement : for the "first" and the "last" predictions, the share of rows on which each pair
        of parties gives the same label.
    """

    weights: dict[str, dict[str, float]] = field(default_factory=dict)
    agreement: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def from_logs(cls, logs: Mapping[str, "PartyLog"]) -> Self:
        """Combine the parties' own logs, which only a simulation's folder holds."""
        statistics = cls({name: log.weights for name, log in logs.items()})
        shown = list(logs)[:MOST_PARTIES]
        for when, extreme in (("first", min), ("last", max)):
            sent = {name: logs[name].labels[when] for name in shown if logs[name].labels}
            wanted = extreme((sequence for sequence, _ in sent.values()), default=None)
            statistics._compare(
                {name: labels for name, (sequence, labels) in sent.items() if sequence == wanted}
            )
        return statistics

    def add(self, receiver: str, weights: Mapping[str, float]) -> None:
        """Add the weights that one receiver gave to its senders in one set of targets."""
        _accumulate(self.weights.setdefault(receiver, {}), weights)

    def compare(self, predictions: Mapping[str, Floats]) -> None:
        """Record how often each pair of parties agrees in these predictions."""
        shown = list(predictions)[:MOST_PARTIES]
        self._compare({name: _labels_of(predictions[name]) for name in shown})

    def findings(self) -> dict[str, Any]:
        """The entries for summary.json, with each receiver's weights scaled to sum to one."""
        shares = {}
        for receiver, weights in list(self.weights.items())[:MOST_PARTIES]:
            total = sum(weights.values())
            if total:
                shares[receiver] = {sender: round(x / total, 4) for sender, x in weights.items()}
        return {"listening": shares, "agreement": self.agreement}

    def _compare(self, by_party: Mapping[str, Sequence[int] | Ints]) -> None:
        labels = np.array(list(by_party.values()))
        if len(labels) < 2 or labels.shape[1] < 2:
            return
        shares = [(labels == one).mean(axis=1).round(3).tolist() for one in labels]
        self.agreement["last"] = {"parties": list(by_party), "shares": shares}
        self.agreement.setdefault("first", self.agreement["last"])


@dataclass
class PartyLog:
    """One party's own record of what ``PeerStatistics`` needs. It stays with the party.

    Attributes
    ----------
    weights : the total weight that the party gave to each sender's predictions.
    labels : the sequence number and the predicted classes of its "first" and "last" predictions.
    """

    weights: dict[str, float] = field(default_factory=dict)
    labels: dict[str, tuple[int, list[int]]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.weights or self.labels)

    def received(self, weights: Mapping[str, float]) -> None:
        """Add the weight that each sender had in one set of targets."""
        _accumulate(self.weights, weights)

    def sent(self, sequence: int, predictions: Floats) -> None:
        """Record the predictions that the party sent in reply to this request."""
        self.labels["last"] = (sequence, _labels_of(predictions).tolist())
        self.labels.setdefault("first", self.labels["last"])

    def dump(self) -> Files:
        """The log as a file, for a checkpoint or an archive of its own."""
        return {LOG: to_json(vars(self))}

    @classmethod
    def restore(cls, files: Files) -> Self:
        """Read what ``dump`` wrote. Files that hold no log give an empty one."""
        return cls(**from_json(files[LOG])) if LOG in files else cls()


def _accumulate(totals: dict[str, float], weights: Mapping[str, float]) -> None:
    for sender, weight in weights.items():
        totals[sender] = totals.get(sender, 0.0) + weight


def _labels_of(predictions: Floats) -> Ints:
    """The predicted class of each of the first rows, or none if there is only one class."""
    rows = MOST_ROWS if predictions.shape[1] > 1 else 0
    return np.asarray(predictions[:rows].argmax(axis=1))
