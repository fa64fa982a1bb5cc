"""Parties with the same columns teach each other through their predictions on the pool."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from pydantic import SkipValidation

from flower_cl.base.arrays import Floats, are_probabilities, normalise
from flower_cl.base.limits import MAX_MESSAGE_BYTES
from flower_cl.base.settings import Count, Natural, NonNegative, Positive, Share
from flower_cl.data.labels import Label
from flower_cl.errors import SetupError, listing
from flower_cl.methods.predictions.agreement import credible
from flower_cl.methods.predictions.class_wise import class_mix, under_mix
from flower_cl.methods.predictions.heard import Heard, Rule
from flower_cl.methods.predictions.paper import weighted_average
from flower_cl.methods.predictions.rules import WEIGHTS, RuleName
from flower_cl.methods.predictions.shaping import balance, sharpen, stated_mix
from flower_cl.methods.predictions.timetable import Timetable
from flower_cl.protocol.messages import Hello, Lesson, Predictions, PredictionTerms, Profile
from flower_cl.protocol.packing import Malformed, pack, unpack
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.serverapp.run.listening import Listening
from flower_cl.serverapp.strategies.collaboration import Collaboration, mean_metrics
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

CURVE_POINTS = 20


@dataclass(kw_only=True, eq=False)
class PredictionSharing(Collaboration):
    """The best recipe that we know. Each round is one exchange, and one block of steps.

    Parameters
    ----------
    rounds, epochs : the run's length, in blocks or in passes over the pool. By default 12 rounds.
    block : training steps between two exchanges.
    batch_size, own_batch_size : pool rows, and a party's own rows, in each step.
    consensus : the name of a way to weigh voices, or a function from ``Heard`` to targets.
        A function's targets are not balanced or sharpened.
    gamma : how strongly a better score raises a voice's weight.
    targets : "soft" probabilities or "hard" labels.
    temperature : below 1, sharpens the targets.
    balance : whether to rescale the targets until their classes follow the class mix.
    class_mix : the pool's share of each class, or "even". By default each party's is estimated.
    confidence : whether a pool row counts by its target's largest probability.
    anneal : the learning rate starts at this multiple of a party's own, and falls to zero.
    score_every : steps between validation scores. By default, each round.
    review_every : steps between passes over a party's own rows. Zero means never.
    validation_share : of its rows, what a party with no validation set scores itself on.
    refits, refit_rows : how often at most a model that can't step is refitted, and on how many
        pool rows. None is every round.
    keep_own : whether a party that was clearly hurt goes back to the model it trained alone.
    test_every : rounds between test scores. By default there are about 20.
    task : "classification" or "regression". ``simulate`` can tell from scikit-learn's models.

    For the others, see ``Collaboration``.
    """

    rounds: Natural | None = None
    epochs: NonNegative | None = None
    block: Count = 100
    batch_size: Count = 64
    own_batch_size: Natural = 32
    consensus: RuleName | Rule = "class-wise"
    gamma: NonNegative = 10.0
    targets: Literal["soft", "hard"] = "soft"
    temperature: Positive = 0.5
    balance: bool = True
    class_mix: Annotated[Mapping[Label, float] | Literal["even"] | None, SkipValidation] = None
    confidence: bool = True
    anneal: Positive | None = 2.0
    score_every: Natural | None = None
    review_every: Natural = 0
    validation_share: Share = 0.2
    refits: Count | None = None
    refit_rows: Count = 20_000
    keep_own: bool = True
    test_every: Count | None = None
    task: Literal["classification", "regression"] | None = None

    _default_length: ClassVar[tuple[int | None, float | None]] = (12, None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rounds is not None and self.epochs is not None:
            raise SetupError("Give the run's length as rounds or as epochs, not both.")
        if self.validation_share > 0.5:
            raise SetupError(f"validation_share = {self.validation_share} is more than half.")

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask each party to learn its targets for the last block, and to predict the next."""
        start, stop = self._block(server_round - 1)
        taught = self._teach(start, stop)
        every = self.test_every or math.ceil(self._rounds / CURVE_POINTS) or 1
        test = server_round % every == 0 or server_round == self._rounds
        ahead = list(self._block(server_round))
        lessons = {}
        for name in self._names:
            spans, targets = taught.get(name, ([], None))
            lessons[name] = Lesson(spans=spans, targets=targets, ahead=ahead, test=test)
        return self._roster.address(lessons)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        self._said: dict[str, Predictions] = self._roster.read(replies)
        steps = self._block(server_round)[0]
        for name, said in self._said.items():
            self._notes[name] = {"steps": steps, "validation": said.score, "test": said.test}
        return None, mean_metrics(self._notes.values(), "steps", "validation", "test")

    def combine(self, heard: Heard, weights: Floats) -> Floats:
        """One listener's voices as one. A method that combines them otherwise overrides this."""
        return weighted_average(heard.predictions, weights)

    def sharpen(self, targets: Floats) -> Floats:
        return targets if self.temperature == 1 else sharpen(targets, self.temperature)

    def _teach(self, start: int, stop: int) -> dict[str, tuple[list[list[int]], Any]]:
        """Equation 4 for every party: its spans of steps, and its targets for their rows."""
        if start == stop:
            return {}
        rows = self._timetable.rows(start, stop)
        predictions = {name: self._unpack(said, len(rows)) for name, said in self._said.items()}
        self._listening.compare(predictions)
        spans = [
            ([first, last], np.searchsorted(rows, self._timetable.rows(first, last)), voices)
            for first, last, voices in self._peers.spans(start, stop)
        ]
        taught = {}
        for name in self._names:
            heard = [
                (span, self._heard(name, present, predictions, at))
                for span, at, voices in spans
                if (
                    present := {a: weight for a, weight in voices[name].items() if a in predictions}
                )
            ]
            if heard:
                targets = self._targets([voices for _, voices in heard])
                hard = self.targets == "hard" and not self._regression
                precision = "labels" if hard else self.precision
                taught[name] = [span for span, _ in heard], pack(targets, precision)
        return taught

    def _heard(
        self, listener: str, edges: dict[str, float], predictions: dict[str, Floats], at: Any
    ) -> Heard:
        said, withheld = [self._said[name] for name in edges], [None] * self._width
        return Heard(
            listener=listener,
            round=self._history.round,
            names=tuple(edges),
            predictions=np.stack([predictions[name][at] for name in edges]),
            edge_weights=np.array(list(edges.values())),
            scores=np.array([one.score for one in said], float),
            class_counts=np.array([one.class_counts or withheld for one in said], float),
        )

    def _targets(self, spans: list[Heard]) -> Floats:
        """A listener's targets for a whole block, which is balanced as one."""
        parts, mixes = zip(*map(self._consensus, spans), strict=True)
        targets = np.concatenate(parts)
        if self._regression or callable(self.consensus):
            return targets
        targets = self.sharpen(targets)
        sizes = [len(part) for part in parts]
        return balance(targets, np.average(mixes, 0, sizes)) if self.balance else targets

    def _consensus(self, heard: Heard) -> tuple[Floats, Any]:
        """The voices as one and, if targets are balanced, the class mix."""
        heard, mix = credible(heard) if self.consensus == "robust" else heard, self._stated_mix
        weights = WEIGHTS["even" if callable(self.consensus) else self.consensus](heard, self.gamma)
        self._listening.add(
            heard.listener, heard.names, weights.mean(axis=1) * len(heard.predictions[0])
        )
        if callable(self.consensus):
            return self._by_own_rule(self.consensus, heard), None
        if self.balance and not self._regression:
            mix = class_mix(heard, weights) if mix is None else mix
            heard = under_mix(heard, mix)
        return self.combine(heard, weights), mix

    def _by_own_rule(self, rule: Rule, heard: Heard) -> Floats:
        targets, shape = np.asarray(rule(heard), float), heard.predictions.shape[1:]
        if targets.shape != shape:
            raise SetupError(f"The consensus rule returned shape {targets.shape}, not {shape}.")
        scaled = targets if self._regression else normalise(targets)
        if not (np.isfinite(targets).all() and (self._regression or are_probabilities(scaled))):
            raise SetupError("The consensus rule returned NaN, infinite or negative targets.")
        return scaled

    def _hello(self) -> Hello:
        return Hello(family="prediction-sharing", regression=self._regression)

    def _agree(self, profiles: dict[str, Profile]) -> PredictionTerms:
        classes = [] if self._regression else self._classes(profiles)
        if len(classes) == 1:
            raise SetupError(f"The parties have only one class between them, {classes[0]!r}.")
        metric = self._metric_name("r2" if self._regression else "accuracy")
        if metric != "custom" and (metric == "r2") != self._regression:
            raise SetupError(f"metric = {metric!r} doesn't fit {self.task or 'classification'}.")
        if self._regression and self.precision in {"8-bit", "labels"}:
            raise SetupError(f"precision = {self.precision!r} is for classes, not regression.")
        self._width = len(classes) or 1
        self._stated_mix = None if self.class_mix is None else stated_mix(self.class_mix, classes)
        rows = self._history.rows = self._history.rows or _common_rows(profiles)
        self._timetable = Timetable(self.seed, rows, self.batch_size)
        self._steps = self._length(rows)
        if self._largest_reply() > MAX_MESSAGE_BYTES:
            raise SetupError(
                f"A block's predictions pass {MAX_MESSAGE_BYTES:,} bytes. Lower block."
            )
        self._peers.check(self._steps)
        self._said, self._listening = {}, Listening()
        return PredictionTerms(
            **{name: getattr(self, name) for name in _PASSED_ON},
            classes=classes,
            metric=metric,
            rows=rows,
            steps=self._steps,
            class_counts=self.consensus not in ("score", "even", "agreement") or self.balance,
        )

    def _largest_reply(self) -> int:
        rows = min(self.block * self.batch_size, self._timetable.pool_size)
        return rows * self._width * 4 + 2**20

    def _length(self, rows: int) -> int:
        rounds, epochs = self.rounds, self.epochs
        if self._num_rounds is not None:
            rounds = self._num_rounds
        elif rounds is None and epochs is None:
            rounds, epochs = self._default_length
        if rounds is not None:
            return rounds * self.block
        return math.ceil((epochs or 0) * rows / self.batch_size)

    @property
    def _rounds(self) -> int:
        return math.ceil(self._steps / self.block)

    @property
    def _regression(self) -> bool:
        return self.task == "regression"

    def _block(self, number: int) -> tuple[int, int]:
        first, last = (min(max(n * self.block, 0), self._steps) for n in (number, number + 1))
        return first, last

    def _unpack(self, said: Predictions, rows: int) -> Floats:
        return unpack(said.predictions, rows, self._width, regression=self._regression)

    def _check_reply(self, name: str, request: Any, reply: Any) -> None:
        if not isinstance(reply, Predictions):
            return
        self._check_scores(reply.score, reply.test)
        if reply.class_counts is not None and len(reply.class_counts) != self._width:
            raise Malformed("the wrong number of class counts")
        if rows := len(self._timetable.rows(*request.ahead)):
            self._unpack(reply, rows)

    def _dump(self) -> Files:
        files = {"said.json": to_json({"names": list(self._said), **asdict(self._listening)})}
        for place, said in enumerate(self._said.values()):
            files |= nest(str(place), dump_body(said))
        return files

    def _restore(self, files: Files) -> None:
        saved = from_json(files["said.json"])
        names = enumerate(saved.pop("names"))
        self._said = {name: restore_body(unnest(str(place), files)) for place, name in names}
        self._listening = Listening(**saved)

    def _findings(self) -> dict[str, Any]:
        facts = {"family": "prediction-sharing", "classes": self._terms.classes}
        return facts | self._listening.findings()


_PASSED_ON = (
    *("seed", "precision", "batch_size", "own_batch_size", "score_every", "review_every"),
    *("anneal", "confidence", "validation_share", "refits", "refit_rows", "keep_own"),
)


def _common_rows(profiles: dict[str, Profile]) -> int:
    """How many pool rows everyone answers for, once it is sure that they have the same pool."""
    usual = Counter(profile.fingerprint for profile in profiles.values()).most_common(1)[0][0]
    same = [name for name, profile in profiles.items() if profile.fingerprint == usual]
    rows = profiles[same[0]].rows
    if odd := [name for name in profiles if profiles[name].fingerprint != usual]:
        raise SetupError(
            f"The pool of {listing(odd)} ({profiles[odd[0]].rows:,} rows) differs from that of "
            f"{listing(same)} ({rows:,} rows). All need the same rows, in the same order."
        )
    strictest = min(profiles, key=lambda name: profiles[name].max_rows or rows)
    if (cap := profiles[strictest].max_rows or rows) < rows:
        warnings.warn(
            f"Using {cap:,} of {rows:,} pool rows: {strictest!r} caps them.", stacklevel=2
        )
    return min(cap, rows)
