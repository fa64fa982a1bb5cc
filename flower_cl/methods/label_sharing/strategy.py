"""Parties with their own columns about the same rows share one labeling budget."""

import math
from dataclasses import dataclass
from os import PathLike
from typing import Any, ClassVar, Literal

from flower_cl.core.settings import Share
from flower_cl.data.labels import Label
from flower_cl.errors import SetupError
from flower_cl.methods.label_sharing.labeling.first_labels import open_ledger
from flower_cl.methods.label_sharing.labeling.ledger import Ledger
from flower_cl.methods.label_sharing.labeling.oracles import Person
from flower_cl.methods.label_sharing.labeling.purchasing import Purchasing
from flower_cl.methods.label_sharing.messages import LabelConfig
from flower_cl.methods.label_sharing.queries import Sampling, SamplingName
from flower_cl.methods.label_sharing.server import LabelRun
from flower_cl.methods.label_sharing.settings import LabelingSettings
from flower_cl.protocol.replies import Profile
from flower_cl.protocol.requests import Hello
from flower_cl.server.classes import classes_of
from flower_cl.server.matching import common_ids
from flower_cl.server.proposal import Plan
from flower_cl.server.run import RunContext
from flower_cl.server.strategy import FREE_ON_RESUME, Collaboration
from flower_cl.tasks.classification import Classification


@dataclass(kw_only=True, eq=False)
class LabelSharing(LabelingSettings, Collaboration):
    """Parties share one labeling budget. Each round buys a batch that they choose together.

    Every party refits two small models to the labels, and shares their out-of-fold predictions.
    Each then fits a stack to its own and its peers' predictions, starting from their plain average.

    Parameters
    ----------
    oracle : ``oracle(ids)`` returns their labels in order, with None to skip one. Or labels by
        id, a file of ids and labels, or ``Person()``.
    known_labels : labels to begin with, by id or as a file. They cost nothing.
    budget : how many labels to buy in all, with those of the run in ``start_from``.
    batch_size : how many in each round.
    sampling : how a party ranks the rows: a name, or a function of its probabilities.
        "balanced" draws them, and favours those in doubt and those of rare classes.
    explore : the share of rows that are drawn at random. By default half, and none with "balanced".
    calibrate : whether each standalone model's probabilities are corrected to the collective's.
    answers : on resuming, files with a person's answers, if not the sheets themselves.
    match : with "id" all pools have the same ids. "common-ids" leaves out those that some lack.

    For the others, see ``Collaboration``.
    """

    calibrate: bool = True
    match: Literal["id", "common-ids"] = "id"

    method = "label-sharing"
    _level_two: ClassVar[Literal["stack", "ensemble"]] = "stack"
    _free_on_resume: ClassVar[set[str]] = FREE_ON_RESUME | {
        "oracle",
        "known_labels",
        "answers",
        "classes",
    }

    def __post_init__(self) -> None:
        if isinstance(self.answers, str | PathLike):
            self.answers = [self.answers]
        super().__post_init__()

    @property
    def _metric(self) -> Any:
        return self.metric or "auc"

    def _plan(self, num_rounds: int | None) -> Plan:
        """Allow twice the planned rounds, since skipped rows make a run longer."""
        rounds = 2 * math.ceil(self.budget / self.batch_size)
        return Plan(
            {"level_two": self._level_two, "metric": self._metric},
            {"rounds": rounds if num_rounds is None else num_rounds, "batch_size": self.batch_size},
            labels=self.budget,
        )

    def _hello(self) -> Hello:
        if self.match == "common-ids":
            return Hello(method=self.method, exchange=self.exchange, match=self.match)
        return super()._hello()

    def _compare(self, profiles: dict[str, Profile]) -> None:
        common_ids(profiles)
        classes_of(profiles, self.classes)

    def _new_run(self, context: RunContext) -> LabelRun:
        ids, test_rows = common_ids(context.profiles)
        ledger = open_ledger(context, self.known_labels, ids)
        rounds = math.ceil(self._labels_to_buy(ledger, ids) / self.batch_size)
        if context.num_rounds is not None:
            rounds = min(rounds, context.num_rounds)
        classes = context.classes(self.classes)
        config = LabelConfig(
            **self._common_config(context, classes),
            metric=context.metric(self._metric, Classification(classes)),
            calibrate=self.calibrate,
            level_two=self._level_two,
            rounds=rounds,
            test_rows=test_rows > 0,
            sampling="own" if callable(self.sampling) else self.sampling,
            batch_size=min(self.batch_size, len(ids)),
        )
        purchasing = Purchasing(ledger, self, ids)
        stated = self._stated_classes(context, config)
        if isinstance(purchasing.oracle, Person):
            self._check_for_person(ledger, [*config.classes, *stated])
        return LabelRun(context, config, purchasing, stated, test_rows)

    def _labels_to_buy(self, ledger: Ledger, ids: list[Any]) -> int:
        spent = ledger.spent(until=0)
        if spent > self.budget:
            raise SetupError(
                f"budget = {self.budget} counts the {spent} labels that were bought before. For "
                f"{self.budget} more, set budget = {spent + self.budget}, and for none, {spent}."
            )
        settled = {str(query.id) for query in ledger.having("labeled", "skipped", until=0)}
        free = sum(str(key) not in settled for key in ids)
        return min(self.budget - spent, free)

    def _stated_classes(self, context: RunContext, config: LabelConfig) -> list[Label]:
        """The strategy's ``classes``, and any more that the run in ``start_from`` had."""
        classes = list(self.classes or ())
        if context.origin is not None:
            classes += context.origin.kept_classes([*config.classes, *classes])
        return classes

    def _check_for_person(self, ledger: Ledger, classes: list[Label]) -> None:
        first = {query.label for query in ledger.having("labeled", until=0)}
        if len({*classes, *first}) < 2:
            raise SetupError("To check a person's answers, the strategy needs classes = [...].")
        if self.out is None:
            raise SetupError("A person's labels take time, so the run needs a folder, out.")


@dataclass(kw_only=True, eq=False)
class C2AL(LabelSharing):
    """The protocol of C2AL, in which level 1 is only the frozen base models' predictions.

    From its round ``ensemble_from`` on, each party fits its own ``ensemble`` to its columns and
    level 1. Until then it uses its own level 1 as level 2.

    See Z.-K. Chong, H. Ohsaki and B. Ng, "Collaborative Active Learning in Conditional Trust
    Environment", arXiv:2403.18436.
    """

    sampling: SamplingName | Sampling = "least-confidence"
    explore: Share = 0.0
    calibrate: bool = False

    _level_two = "ensemble"
