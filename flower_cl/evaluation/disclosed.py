"""What left a site in one run, read from its own audit log."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from flower_cl.protocol.messages import RUN_ID, Outcome, Profile

LOG = "audit.jsonl"
IN_WORDS = {
    "Profile.classes": "The names of its classes",
    "Profile.numbered": "How many classes its trained model has",
    "Profile.lacks_classes": "That its test rows have more classes than it has listed",
    "Profile.id_columns": "Hashes of columns that look like ids, under a key only the parties hold",
    "Profile.start": "Whether it carries on from an earlier run",
    "Profile.rows": "The size and fingerprint of its pool",
    "Profile.fingerprint": "The size and fingerprint of its pool",
    "Profile.max_rows": "How many pool rows it will speak about",
    "Profile.ids": "The ids of the pool's rows",
    "Profile.digests": "A digest of each of its ids, under a key that only the parties hold",
    "Profile.voucher": "A proof for its partners that it has the same ids",
    "Profile.outline": "A hash of its pool's columns, and one of its rows in any order",
    "Profile.test_rows": "The size of its test set, and a hash of the ids",
    "Profile.test_fingerprint": "The size of its test set, and a hash of the ids",
    "RunKey.public": "Its public key for the run",
    "RunKey.signature": "Its public key for the run",
    "Predictions.predictions": "Predictions for pool rows",
    "Predictions.class_counts": "How many train rows it has of each class",
    "Predictions.origin": "That it brought a trained model, or has no labels",
    "Predictions.ceiling": "Its trained model's score on its own rows",
    "Voices.voices": "Predictions of its base model and its views",
    "Verdict.predictions": "Combined predictions for pool rows",
    "Sealed.parcels": "Parcels, encrypted for the other parties",
    "Masked.share": "Masked shares of a sum",
    "Landmarks.positions": "The pool rows that it chose as landmarks",
    "Votes.share": "Its rows' votes, with noise",
    "Nominations.places": "The pool rows that it nominated",
    "Declined.code": "A code for a request that it declined",
    "Declined.count": "A code for a request that it declined",
    "score": "Its validation score",
    "test": "Its test score",
    "alone": "Its test score alone",
    "passed": "Whether it has stopped learning",
    "dropped": "Whose voices it dropped",
    "Outcome.scored_on": "Which kind of rows it scored on",
    "Outcome.kept_own": "Whether it kept the model trained alone",
    "Outcome": "Its final scores",
}
"""By message and field, or by either. Whatever else was sent is listed under its own name."""


@dataclass
class Sent:
    """One kind of fact: in how many replies it left, and the size of its arrays."""

    replies: int = 0
    bytes: int = 0


@dataclass
class Disclosed:
    """One run's part of the log.

    Attributes
    ----------
    unreadable : how many lines are damaged, of any run.
    scores : the final ones, as they left.
    finished : whether the site answered the run's last request.
    """

    replies: int = 0
    unreadable: int = 0
    finished: bool = False
    sent: dict[str, Sent] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)

    @classmethod
    def read(cls, home: Path, run: str) -> Self | None:
        """From a party's folder. None if it keeps no audit log, as in a simulation."""
        if not (home / LOG).is_file():
            return None
        disclosed = cls()
        for entry in _entries(home):
            try:
                if entry["run"] == run:
                    disclosed._add(entry, home)
            except (KeyError, TypeError, AttributeError):
                disclosed.unreadable += 1
        return disclosed

    def _add(self, entry: dict[str, Any], home: Path) -> None:
        kind = entry["kind"]
        said = {name: value for name, value in entry["body"].items() if _says_something(value)}
        sizes: dict[str, int] = {}
        for name, value in said.items():
            files = (home / file for file in _cited(value, entry["arrays"]))
            what = _in_words(kind, name)
            sizes[what] = sizes.get(what, 0) + sum(map(_size, files))
        for what, size in sizes.items():
            sent = self.sent.setdefault(what, Sent())
            sent.replies += 1
            sent.bytes += size
        if kind == Outcome.__name__:
            self.finished = True
            self.scores = {name: value for name, value in said.items() if isinstance(value, float)}
        self.replies += 1


def latest_run(home: Path) -> str | None:
    """The run to which a site last said who it is, as it does whenever one begins or resumes."""
    if not (home / LOG).is_file():
        return None
    latest = None
    for entry in _entries(home):
        if entry.get("kind") == Profile.__name__ and re.fullmatch(RUN_ID, str(entry.get("run"))):
            latest = entry["run"]
    return latest


def _entries(home: Path) -> Iterator[dict[str, Any]]:
    """The log's lines. One that a crash has torn comes as an empty entry."""
    with (home / LOG).open("rb") as log:
        for line in log:
            try:
                yield dict(json.loads(line))
            except (ValueError, TypeError):
                yield {}


def _says_something(value: object) -> bool:
    """A score of 0.0 does, and a count of 0 is a field that was left as it comes."""
    return isinstance(value, float | bool) or bool(value)


def _in_words(kind: str, name: str) -> str:
    for key in (f"{kind}.{name}", kind, name):
        if key in IN_WORDS:
            return IN_WORDS[key]
    return f"{kind}: {name}"


def _cited(value: object, arrays: dict[str, str]) -> Iterator[str]:
    """The files of the arrays in a field of a message."""
    if isinstance(value, dict) and value.keys() == {"array"} and value["array"] in arrays:
        yield arrays[value["array"]]
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _cited(inner, arrays)


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
