"""Parties with their own columns about the same rows share one labelling budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import SkipValidation

from flower_cl.core.settings import Count, Natural, Share
from flower_cl.errors import SetupError
from flower_cl.methods.label_sharing.labeling.first_labels import open_ledger
from flower_cl.methods.label_sharing.labeling.ledger import Ledger
from flower_cl.methods.label_sharing.labeling.oracles import Function, Person, as_oracle
from flower_cl.methods.label_sharing.messages import LabelConfig
from flower_cl.methods.label_sharing.queries import Sampling, SamplingName
from flower_cl.methods.label_sharing.server import Buying, LabelRun
from flower_cl.protocol.replies import Profile
from flower_cl.protocol.requests import Hello
from flower_cl.server.classes import classes_of
from flower_cl.server.matching import common_ids
from flower_cl.server.run import RunContext
from flower_cl.server.strategy import FREE_ON_RESUME, Collaboration


@dataclass(kw_only=True, eq=False)
class LabelSharing(Collaboration):
    """Parties share one labeling budget. Each round buys a batch that they choose together.

    Every party refits two small models to the labels, and shares their out-of-fold predictions.
    Each then stacks all that it hears, starting from the plain average.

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

    oracle: Annotated[Any, SkipValidation] = None
    known_labels: Annotated[Any, SkipValidation] = None
    budget: Natural = 100
    batch_size: Count = 10
    sampling: SamplingName | Sampling = "balanced"
    explore: Share | None = None
    calibrate: bool = True
    answers: Sequence[str | PathLike[str]] | str | PathLike[str] = ()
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
            metric=context.metric(self.metric or "auc", classes),
            calibrate=self.calibrate,
            level_two=self._level_two,
            rounds=rounds,
            test_rows=test_rows > 0,
            sampling="own" if callable(self.sampling) else self.sampling,
            batch_size=min(self.batch_size, len(ids)),
        )
        return LabelRun(context, config, self._buying(context, config, ledger), ids, test_rows)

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

    def _oracle(self, ledger: Ledger) -> Function | Person:
        has_all_its_labels = bool(ledger.queries) and ledger.spent(until=0) == self.budget
        if self.oracle is None and has_all_its_labels:
            return list  # never called
        return as_oracle(self.oracle)

    def _share_of_chance(self) -> float:
        if self.explore is not None:
            return self.explore
        if self.sampling == "balanced":
            return 0.0  # it draws its rows already
        return 0.5

    def _buying(self, context: RunContext, config: LabelConfig, ledger: Ledger) -> Buying:
        oracle = self._oracle(ledger)
        classes = list(self.classes or ())
        if context.origin is not None:
            classes += context.origin.kept_classes([*config.classes, *classes])
        if isinstance(oracle, Person):
            first = {query.label for query in ledger.having("labeled", until=0)}
            if len({*config.classes, *classes, *first}) < 2:
                raise SetupError("To check a person's answers, the strategy needs classes = [...].")
            if self.out is None:
                raise SetupError("A person's labels take time, so the run needs a folder, out.")
        assert not isinstance(self.answers, str | PathLike)
        answers = [Path(file) for file in self.answers]
        return Buying(
            ledger,
            oracle,
            self.budget,
            self.batch_size,
            self.sampling,
            self._share_of_chance(),
            classes,
            answers,
        )


# C2AL, by Z.-K. Chong, H. Ohsaki and B. Ng, arXiv:2403.18436.
#
# Their paper is "Collaborative Active Learning in Conditional Trust Environment".


@dataclass(kw_only=True, eq=False)
class C2AL(LabelSharing):
    """The paper's protocol, in one exchange a round.

    Level 1 is the frozen base models' predictions. From its round ``ensemble_from`` on, each party
    fits its own ``ensemble`` to its columns and level 1; until then its level 1 stands in.
    """

    sampling: SamplingName | Sampling = "least-confidence"
    explore: Share = 0.0
    calibrate: bool = False

    _level_two = "ensemble"
