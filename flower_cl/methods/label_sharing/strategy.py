"""Parties with their own columns about the same rows share one labelling budget."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from pydantic import SkipValidation

from flower_cl.core.settings import Count, Natural, Share
from flower_cl.errors import SetupError
from flower_cl.exchange.server import opener_fields
from flower_cl.methods.label_sharing.labeling.first_labels import open_ledger
from flower_cl.methods.label_sharing.labeling.ledger import Ledger
from flower_cl.methods.label_sharing.labeling.oracles import Function, Person, as_oracle
from flower_cl.methods.label_sharing.queries import Sampling, SamplingName
from flower_cl.methods.label_sharing.server import (
    Buying,
    LabelRun,
    OpenLabelRun,
    SealedLabelRun,
    common_ids,
)
from flower_cl.protocol.messages import Hello, LabelTerms, Profile
from flower_cl.server.classes import classes_of
from flower_cl.server.run import Opening, mean_metrics
from flower_cl.server.strategy import FREE_ON_RESUME, Collaboration, current


@dataclass(kw_only=True, eq=False)
class LabelSharing(Collaboration):
    """The best recipe that we know. Each round buys a batch, and takes two exchanges.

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

    _method: ClassVar[Literal["stack", "ensemble"]] = "stack"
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
        if self.exchange == "summed":
            raise SetupError(
                'exchange = "summed" can\'t be used: in label sharing a party weighs each voice '
                'that it hears, so it must hear them apart. Use "sealed".'
            )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Buy the round's labels, and ask for the level-1 predictions that are new."""
        run = current(LabelRun)
        run.buy(server_round)
        return run.address_refits(server_round)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Keep the level-1 predictions, to pass them on."""
        run = current(LabelRun)
        run.take_level_one(replies)
        return None, MetricRecord({"labels": len(run.bought.codes)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Pass level 1 along the graph's edges, and ask for level 2."""
        return current(LabelRun).address_combines(server_round)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Rank the rows for the next round. The metrics are the parties' means."""
        run = current(LabelRun)
        run.take_level_two(server_round, replies)
        return mean_metrics(run.notes.values(), "labels", "test")

    def _hello(self) -> Hello:
        if self.match == "common-ids":
            return Hello(family="label-sharing", exchange=self.exchange, match=self.match)
        return Hello(family="label-sharing", exchange=self.exchange)

    def _compare(self, profiles: dict[str, Profile]) -> None:
        common_ids(profiles)
        classes_of(profiles, self.classes)

    def _build_run(self, opening: Opening) -> LabelRun:
        ids, test_rows = common_ids(opening.profiles)
        ledger = open_ledger(opening, self.known_labels, ids)
        rounds = math.ceil(self._labels_to_buy(ledger, ids) / self.batch_size)
        if opening.num_rounds is not None:
            rounds = min(rounds, opening.num_rounds)
        classes = opening.classes(self.classes)
        terms = LabelTerms(
            **opener_fields(opening.exchange, opening.profiles),
            seed=self.seed,
            classes=classes,
            metric=opening.metric(self.metric or "auc", classes),
            precision=self.precision,
            calibrate=self.calibrate,
            method=self._method,
            rounds=rounds,
            test_rows=test_rows > 0,
            sampling="own" if callable(self.sampling) else self.sampling,
            batch_size=min(self.batch_size, len(ids)),
        )
        kind = OpenLabelRun if opening.exchange == "open" else SealedLabelRun
        return kind(opening, terms, self._buying(opening, terms, ledger), ids, test_rows)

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

    def _buying(self, opening: Opening, terms: LabelTerms, ledger: Ledger) -> Buying:
        oracle = self._oracle(ledger)
        classes = list(self.classes or ())
        if opening.origin is not None:
            classes += opening.origin.kept_classes([*terms.classes, *classes])
        if isinstance(oracle, Person):
            first = {query.label for query in ledger.having("labeled", until=0)}
            if len({*terms.classes, *classes, *first}) < 2:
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

    _method = "ensemble"
