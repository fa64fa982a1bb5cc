"""How much weight each party gave to each peer, and how often the parties agreed.

A peer's *help* is its part in what a party learned from, as a multiple of an even share. So 1 is
usual, however many peers the party had, and in however many rounds it received from that one.
"""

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
HELP = "help.json"
"""The member of a party's assessment.zip that has its peers' help."""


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
    """One party's own record of what ``PeerStatistics`` and its peers' help need.

    Attributes
    ----------
    weights : the total weight that the party gave to each sender's predictions.
    labels : the sequence number and the predicted classes of its "first" and "last" predictions.
    even : the total weight that each would have had by the graph's edges alone. It is None in a
        run that began without counting that.
    """

    weights: dict[str, float] = field(default_factory=dict)
    labels: dict[str, tuple[int, list[int]]] = field(default_factory=dict)
    even: dict[str, float] | None = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.weights or self.labels)

    def received(self, weights: Mapping[str, float]) -> None:
        """Add the weight that each sender had in one set of targets."""
        _accumulate(self.weights, weights)

    def offered(self, edges: Mapping[str, float], rows: int) -> None:
        """Add an even share of so many rows for each sender, by the weight of its edge."""
        total = sum(edges.values())
        if self.even is not None and total:
            _accumulate(self.even, {name: rows * edge / total for name, edge in edges.items()})

    def help_by_sender(self) -> dict[str, float]:
        """Each sender's weight over all the rounds in which it sent, against its even share."""
        shares = (self.even or {}).items()
        return {name: self.weights.get(name, 0.0) / even for name, even in shares if even}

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
        if LOG not in files:
            return cls()
        stored = from_json(files[LOG])
        if stored["weights"]:
            stored.setdefault("even", None)
        return cls(**stored)


def help_by_influence(receiver: str, shares: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """In label sharing, each sender's share of the influence on a receiver, against an even one.

    >>> help_by_influence("a", {"columns": {"age": 0.25}, "parties": {"b": 0.75, "c": 0.0}})
    {'b': 2.25, 'c': 0.0}
    """
    senders = shares["parties"]
    among = len(senders.keys() | {receiver})
    return {name: share * among for name, share in senders.items()}


def _accumulate(totals: dict[str, float], weights: Mapping[str, float]) -> None:
    for sender, weight in weights.items():
        totals[sender] = totals.get(sender, 0.0) + weight


def _labels_of(predictions: Floats) -> Ints:
    """The predicted class of each of the first rows, or none if there is only one class."""
    rows = MOST_ROWS if predictions.shape[1] > 1 else 0
    return np.asarray(predictions[:rows].argmax(axis=1))
