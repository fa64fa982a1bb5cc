"""What left a site in one run, read from its own audit log."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from flower_cl.migrations.checkpoints import upgraded_reply
from flower_cl.protocol.base import RUN_ID
from flower_cl.protocol.replies import Outcome, Profile

LOG = "audit.jsonl"

POOL = "The size and fingerprint of its pool"
TEST_SET = "The size of its test set, and a hash of its ids"
KEY = "Its public key for the run"
DECLINED = "A short code for a request that it declined"
LEVEL_ONE = "The predictions of its base model, and of the models fitted on its own columns"
ENCRYPTED = "Encrypted messages for other parties"
FINAL_SCORES = "Its final scores"
IN_WORDS = {
    "Profile.classes": "The names of its classes",
    "Profile.numbered": "How many classes its pretrained model has",
    "Profile.lacks_classes": "That its test rows have more classes than it has listed",
    "Profile.id_columns": "Hashes of columns that look like ids, under a key only the parties hold",
    "Profile.start": "Whether it starts from its model of an earlier run",
    "Profile.rows": POOL,
    "Profile.fingerprint": POOL,
    "Profile.max_rows": "How many pool rows it will predict at most",
    "Profile.ids": "The ids of the pool's rows",
    "Profile.digests": "A hash of each of its ids, under a key only the parties hold",
    "Profile.voucher": "A proof for its peers that it has the same ids",
    "Profile.outline": "A hash of its pool's columns, and a hash of its pool's rows in any order",
    "Profile.test_rows": TEST_SET,
    "Profile.test_fingerprint": TEST_SET,
    "RunKey.public": KEY,
    "RunKey.signature": KEY,
    "Predictions.predictions": "Predictions for pool rows",
    "Predictions.class_counts": "How many train rows it has of each class",
    "Predictions.source": "That its model was pretrained, or that it has no labels",
    "Predictions.ceiling": "Its pretrained model's score on its own rows",
    "LevelOnePredictions.views": LEVEL_ONE,
    "ViewPredictions.party": LEVEL_ONE,
    "ViewPredictions.view": LEVEL_ONE,
    "ViewPredictions.classes": LEVEL_ONE,
    "ViewPredictions.predictions": LEVEL_ONE,
    "Ciphertext.ciphertext": ENCRYPTED,
    "Ciphertext.keys": ENCRYPTED,
    "Masked.share": "Masked shares of a sum, which can't be read one by one",
    "Landmarks.positions": "The pool rows that it chose for the parties to vote on",
    "Votes.share": "Its rows' votes, with noise",
    "Nominations.places": "The pool rows that it nominated for labeling",
    "Declined.code": DECLINED,
    "Declined.count": DECLINED,
    "Outcome.scored_on": "Which kind of rows it was scored on",
    "Outcome.kept_own": "Whether it kept the model trained alone",
    "Outcome.alone": FINAL_SCORES,
    "Outcome.together": FINAL_SCORES,
    "Outcome.standalone": FINAL_SCORES,
    "Outcome.base": FINAL_SCORES,
    "score": "Its validation score",
    "test": "Its test score",
    "alone": "The test score of its model trained alone",
    "passed": "Whether it skipped a round's training, having nothing new to learn",
    "dropped": "Which peers sent messages that it could not use",
}
"""A plain phrase for every field that the gate lets out, by message and field or by field alone."""


@dataclass
class Amount:
    """How many replies carried one kind of information, and the total size of its arrays."""

    replies: int = 0
    bytes: int = 0


@dataclass
class Disclosed:
    """A summary of one run's part of the audit log.

    Attributes
    ----------
    unreadable : how many lines are damaged, of any run.
    scores : the final ones, as they left.
    finished : whether the site answered the run's last request.
    """

    replies: int = 0
    unreadable: int = 0
    finished: bool = False
    sent: dict[str, Amount] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)

    @classmethod
    def read(cls, home: Path, run: str) -> Self | None:
        """Read the log in a party's folder. A simulated party has none, which gives None."""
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
        tag, body = upgraded_reply(entry["kind"], entry["body"])
        sizes: dict[str, int] = {}
        for kind, name, value in _stated(tag, body):
            files = (home / file for file in _cited(value, entry["arrays"]))
            what = in_words(kind, name) or f"The field {name!r} of a message {kind!r}"
            sizes[what] = sizes.get(what, 0) + sum(map(_size, files))
        for what, size in sizes.items():
            sent = self.sent.setdefault(what, Amount())
            sent.replies += 1
            sent.bytes += size
        if tag == Outcome.tag:
            self.finished = True
            self.scores = {name: value for name, value in body.items() if isinstance(value, float)}
        self.replies += 1


def latest_run(home: Path) -> str | None:
    """The id of the last run that a site sent its profile to, as it does on a start or a resume."""
    if not (home / LOG).is_file():
        return None
    latest = None
    for entry in _entries(home):
        if entry.get("kind") == Profile.tag and re.fullmatch(RUN_ID, str(entry.get("run"))):
            latest = entry["run"]
    return latest


def _entries(home: Path) -> Iterator[dict[str, Any]]:
    """The log's lines, decoded. One that a crash cut short gives an empty entry."""
    with (home / LOG).open("rb") as log:
        for line in log:
            try:
                yield dict(json.loads(line))
            except (ValueError, TypeError):
                yield {}


def _stated(kind: str, body: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The kind, name and value of each field that says something, inside envelopes too."""
    for name, value in body.items():
        if name != "envelopes" and _says_something(value):
            yield kind, name, value
    for envelope in body.get("envelopes", ()):
        payload = envelope.get("payload")
        if payload is None:
            yield from _stated("Ciphertext", envelope)
        else:
            yield from _stated(
                "LevelOnePredictions" if "views" in payload else "Predictions", payload
            )


def _says_something(value: object) -> bool:
    """Whether a field was filled in. A score of 0.0 was, but a count of 0 is only a default."""
    return isinstance(value, float | bool) or bool(value)


def in_words(kind: str, name: str) -> str | None:
    """The phrase for a field of a kind of message, or None if the field is unknown."""
    return IN_WORDS.get(f"{kind}.{name}") or IN_WORDS.get(name)


def _cited(value: object, arrays: dict[str, str]) -> Iterator[str]:
    """The paths of the files that hold the arrays in a field of a message."""
    if isinstance(value, dict) and value.keys() == {"array"} and value["array"] in arrays:
        yield arrays[value["array"]]
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _cited(inner, arrays)


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
