"""What left a site in each run, who could read it, and how the run ended, by its own audit log."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from flower_cl.evaluation.audit_log import AuditLog, Reply, Stated
from flower_cl.exchange.keys import KEY_BYTES
from flower_cl.methods import METHODS
from flower_cl.protocol.replies import Declined, Outcome, Profile, RunKey
from flower_cl.protocol.requests import MatchConfig, MatchKeys, PeerKeys
from flower_cl.tasks import DEFAULT_TASK, TASKS

POOL = "The size and fingerprint of its pool"
TEST_SET = "The size of its test set, and a hash of its ids"
KEY = "Its public key for the run"
DECLINED = "A short code for a request that it declined"
LEVEL_ONE = "The predictions of its base model, and of the models fitted on its own columns"
ENCRYPTED = "Encrypted messages, which carry its predictions to other parties"
SECRET = "An encrypted random secret for the other parties, which says nothing of its rows"
PLAIN_DIGESTS = "A hash of each of its ids, under no key"
FINAL_SCORES = "Its final scores"
INTERVAL = "The 95% interval of its gain"
IN_WORDS = {
    "Profile.classes": "The names of its classes",
    "Profile.task": "That its task is several labels, several numbers or survival",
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
    "Predictions.quantiles": "Which quantile its model predicts",
    "Predictions.second_hand": "Which label columns it has learned only from its peers",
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
    "Outcome.low": INTERVAL,
    "Outcome.high": INTERVAL,
    "Outcome.helped_by": "How much each peer helped it",
    "score": "Its validation score",
    "test": "Its test score",
    "alone": "The test score of its model trained alone",
    "passed": "Whether it skipped a round's training, having nothing new to learn",
    "dropped": "Which peers sent messages that it could not use",
}
"""A plain phrase for every field that the gate lets out, by message and field or by field alone."""

EXPOSED_BY_FIELD = {
    "Profile.rows": "profile",
    "Profile.ids": "ids",
    "Profile.digests": "digests",
    "Profile.voucher": "digests",
    "Profile.id_columns": "digests",
    "Nominations.places": "nominations",
    "Outcome.low": "interval",
    "Outcome.helped_by": "help",
    **dict.fromkeys(("Sent.score", "Sent.test", "Sent.alone", "Sent.passed"), "scores"),
    **dict.fromkeys(("Masked.passed", "Outcome.together", "Outcome.kept_own"), "scores"),
}
"""The keys of ``EXPOSURES`` that follow from a field alone."""

LAST_UNKEYED_FORMAT = 2
SECRET_FILE_BYTES = 128 + KEY_BYTES + 16
"""A sealed secret, with the array's header and the cipher's tag. Any payload is longer."""


@dataclass
class Amount:
    """The replies of one kind: their count, their arrays' size, their times and their ``peers``."""

    first: datetime
    last: datetime
    replies: int = 0
    bytes: int = 0
    peers: set[str] = field(default_factory=set)

    def add(self, other: Self) -> None:
        """Count those replies too."""
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.replies += other.replies
        self.bytes += other.bytes
        self.peers |= other.peers


def add_to(totals: dict[str, Amount], key: str, amount: Amount) -> None:
    """Add an amount to the total under this key."""
    totals.setdefault(key, Amount(amount.first, amount.last)).add(amount)


@dataclass
class Began:
    """What a run's own folder says of it, for the lines of a log that don't.

    ``has_synthetic_pool`` is None if the folder doesn't tell.
    """

    method: str | None = None
    exchange: str | None = None
    parties: list[str] = field(default_factory=list)
    has_synthetic_pool: bool | None = None


@dataclass
class Disclosed:
    """A summary of one run's part of the audit log. A resumed run, and its joint scoring, is one.

    Attributes
    ----------
    sent, exposed : by the phrase for what left, and by the key of ``EXPOSURES``.
    asked : each method and exchange that the site was asked for.
    disclosures : each that was in force for some reply. None stands for one that isn't recorded.
    scores : the final ones, as they left.
    finished : whether the site answered the run's last request.
    declined : the code of its latest reply, if that was a refusal or a failure.
    files : those of its arrays.
    """

    began: Began = field(default_factory=Began)
    all: Amount | None = None
    sent: dict[str, Amount] = field(default_factory=dict)
    exposed: dict[str, Amount] = field(default_factory=dict)
    asked: list[tuple[str, str]] = field(default_factory=list)
    disclosures: list[dict[str, Any] | None] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    finished: bool = False
    declined: str | None = None
    files: set[str] = field(default_factory=set)
    _parties: dict[str, set[str]] = field(default_factory=dict)
    _task: str = DEFAULT_TASK
    _has_key: bool = False
    _was_open: bool = False
    _compares_ids: bool = False

    @classmethod
    def read(cls, log: AuditLog, run: str) -> Self:
        """Sum up one run of a log."""
        disclosed = cls()
        for reply in log.replies():
            if reply.run == run:
                disclosed.add(reply, log)
        return disclosed

    @property
    def replies(self) -> int:
        """How many the site sent in this run."""
        return 0 if self.all is None else self.all.replies

    @property
    def peers(self) -> set[str]:
        """The other parties that could read something of its own, alone or in a sum."""
        return {name for amount in self.exposed.values() for name in amount.peers}

    def add(self, reply: Reply, log: AuditLog) -> None:
        """Count the run's next reply."""
        self._follow(reply)
        once = Amount(reply.time, reply.time, replies=1)
        self.all = self.all or Amount(reply.time, reply.time)
        self.all.add(once)

        files: dict[str, list[str]] = {}
        readers: dict[str, set[str]] = {"traffic": set()}
        for stated in reply.fields:
            files.setdefault(self._phrase(stated, reply), []).extend(stated.files)
            readers |= dict(self._exposed_by(stated, reply))
        for receivers, ciphertext in reply.sealed:
            is_secret = _is_secret(reply, ciphertext, log)
            files.setdefault(SECRET if is_secret else ENCRYPTED, []).extend(ciphertext)
            others = set(receivers) - {reply.party}
            if others and not is_secret:
                readers.setdefault("sealed", set()).update(others)
        readers |= {key: set() for key in self._implied(readers.keys(), reply)}

        for what, paths in files.items():
            self.files.update(paths)
            size = sum(log.size_of(path) or 0 for path in paths)
            add_to(self.sent, what, Amount(reply.time, reply.time, 1, size))
        for key, peers in readers.items():
            add_to(self.exposed, key, Amount(reply.time, reply.time, 1, 0, peers - {reply.party}))

    def _follow(self, reply: Reply) -> None:
        """Keep track of the run's settings, and of how far it has come."""
        told = reply.in_force
        values = {stated.name: stated.value for stated in reply.fields}
        self.declined = str(values.get("code")) if reply.kind == Declined.tag else None
        self._has_key |= reply.kind == RunKey.tag
        if reply.kind == Profile.tag:
            self._task = next((x for x in TASKS if x == values.get("task")), DEFAULT_TASK)
        if reply.kind == Outcome.tag:
            self.finished = True
            models = ("alone", "together", "standalone", "base")
            self.scores = {x: values[x] for x in models if isinstance(values.get(x), float)}
        if told.method and told.exchange and (told.method, told.exchange) not in self.asked:
            self.asked.append((told.method, told.exchange))
        if self.declined:
            return
        self._compares_ids |= told.request == MatchConfig.tag
        if told.disclosure not in self.disclosures:
            self.disclosures.append(told.disclosure)
        # A coordinator may send several configs, and go back to any. So all of them count.
        if told.method and told.parties is not None:
            self._parties.setdefault(told.method, set()).update(told.parties)
            self._was_open |= told.exchange == "open"

    def _phrase(self, stated: Stated, reply: Reply) -> str:
        if stated.name == "digests" and reply.format <= LAST_UNKEYED_FORMAT:
            return PLAIN_DIGESTS
        words = TASKS[self._task].words
        by_task = {"Profile.classes": words.lists, "Predictions.class_counts": words.counts}
        unknown = f"The field {stated.name!r:.60} of a message {stated.kind!r:.60}"
        usual = in_words(stated.kind, stated.name) or unknown
        return by_task.get(f"{stated.kind}.{stated.name}", usual)

    def _method(self, reply: Reply) -> str | None:
        return reply.in_force.method if reply.in_force.request else self.began.method

    def _exposed_by(self, stated: Stated, reply: Reply) -> Iterator[tuple[str, set[str]]]:
        """The keys of ``EXPOSURES`` that a field gives rise to, with the parties in any sum."""
        name = f"{stated.kind}.{stated.name}"
        in_sum = self._parties.get(self._method(reply) or "") or set(self.began.parties)
        if in_words(stated.kind, stated.name) is None:
            yield "unknown", set()
        elif self._phrase(stated, reply) == PLAIN_DIGESTS:
            yield "plain-digests", set()
        elif name in EXPOSED_BY_FIELD:
            yield EXPOSED_BY_FIELD[name], set()
        elif name in {"Predictions.predictions", "LevelOnePredictions.views"}:
            yield "open", set()
        elif name == "Masked.share":
            yield from ((key, in_sum) for key in self._summed_for(reply))
        elif name == "Votes.share":
            if self._has_key:
                yield "votes-summed", in_sum
            if self._was_open or not self._has_key:
                yield "votes-open", set()

    def _summed_for(self, reply: Reply) -> list[str]:
        """What a masked share was part of. An older line doesn't say, but its run's folder may."""
        if reply.in_force.method is not None:
            return ["synthetic" if reply.in_force.method == "synthetic-pool" else "summed"]
        began = self.began
        if began.has_synthetic_pool is None:
            return ["shares"]
        found = {"summed": began.exchange == "summed", "synthetic": began.has_synthetic_pool}
        return [key for key, applies in found.items() if applies] or ["shares"]

    def _implied(self, exposed: Iterable[str], reply: Reply) -> Iterator[str]:
        """The keys of ``EXPOSURES`` that follow from the rules in force for a reply."""
        told = reply.in_force
        if reply.format <= LAST_UNKEYED_FORMAT:
            yield "earlier"
        names = {stated.name for stated in reply.fields}
        if reply.kind == RunKey.tag and "signature" not in names:
            yield "on-trust"
        if reply.kind == Profile.tag and self._compares_ids:
            yield "digests"
        routes = {"open", "sealed", "summed"}.intersection(exposed)
        if not routes:
            return
        method = METHODS.get(self._method(reply) or "")
        family = None if method is None else method.family
        if family == "label-sharing" or "views" in names:
            yield "columns"
        if told.disclosure is None:
            yield "unrecorded"
            return
        yield "exact" if told.disclosure.get("predictions") == "full" else "coarse"
        if family == "prediction-sharing" and routes != {"summed"}:
            beside = {"counts": "class_counts", "validation": "scores"}
            yield from (key for key, setting in beside.items() if told.disclosure.get(setting))


def latest_run(home: Path) -> str | None:
    """The id of the last run that a site sent its profile to, as it does on a start or a resume."""
    latest = None
    for reply in AuditLog(home).replies():
        if reply.kind == Profile.tag:
            latest = reply.run
    return latest


def in_words(kind: str, name: str) -> str | None:
    """The phrase for a field of a kind of message, or None if the field is unknown."""
    return IN_WORDS.get(f"{kind}.{name}") or IN_WORDS.get(name)


def _is_secret(reply: Reply, files: list[str], log: AuditLog) -> bool:
    """Whether an envelope holds the parties' secret. An older line shows that only by its size."""
    if reply.in_force.request is not None:
        return reply.in_force.request in {PeerKeys.tag, MatchKeys.tag}
    return list(map(log.size_of, files)) == [SECRET_FILE_BYTES]
