"""A party's own model in one run: how it is scored, and the assessment that the party keeps."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from flower_cl.client.pool_check import differences_from_pool, warn_if_unlike_pool
from flower_cl.core.arrays import Floats
from flower_cl.core.seeds import derive_seed
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import Label
from flower_cl.metrics.assessment import Assessment, Decision, ScoredRows
from flower_cl.metrics.figures import figures_of, unscored_figures
from flower_cl.metrics.peers import HELP
from flower_cl.metrics.scoring import PartyMetrics
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.replies import MOST_HELP, Outcome
from flower_cl.protocol.requests import RunConfig
from flower_cl.storage.files import Files, to_json
from flower_cl.storage.state import dump_document, read_document
from flower_cl.tasks import Task
from flower_cl.tasks.base import TaskKind

EVIDENCE = "evidence.json"
Role: TypeAlias = Literal["alone", "together", "standalone"]


class Evidence:
    """Keeps the outputs behind a party's final scores, so its assessment runs no model again."""

    def __init__(self) -> None:
        self.truth: Labeled | None = None
        self.classes: list[Label] = []
        self.outputs: dict[str, Floats] = {}

    def note(self, role: Role, truth: Labeled, outputs: Floats, classes: Sequence[Label]) -> None:
        """Keep a model's outputs, in place of any earlier ones in that role."""
        self.truth = truth
        self.classes = list(classes)
        self.outputs[role] = outputs

    def dump(self) -> Files:
        """Save the outputs of the model trained alone. The others are all noted at the finish."""
        return dump_document(
            EVIDENCE, {x: self.outputs[x] for x in self.outputs.keys() & {"alone"}}
        )

    def restore(self, files: Files) -> None:
        """Carry on from a dump."""
        self.outputs = read_document(files, EVIDENCE)


T = TypeVar("T", bound=RunConfig)


class LocalModel(Generic[T]):
    """What every method needs to build and score a party's models. It sends nothing.

    A method subclasses it with its training, and sets ``decision`` when it chooses the final model.
    """

    def __init__(self, party: Party, config: T) -> None:
        self.party = party
        self.config = config
        self.held = holdings_of(party)
        self.evidence = Evidence()
        self.decision: Decision | None = None
        self._metrics: dict[tuple[Label, ...], PartyMetrics] = {}

    def check(self) -> None:
        """Refuse metrics that don't fit the task, and say what of the party's won't be used."""
        self.metrics(self.config.classes).check_direction(self.config.metric)
        self.check_unlabeled_rows()
        self.check_embed()

    def check_embed(self) -> None:
        """Warn before the run if the party's encoder won't be used."""
        self.leave_embed()

    def leave_embed(self) -> None:
        """Warn the party's owner that its encoder, if it has one, is not used."""
        if self.party.embed is not None:
            warnings.warn(
                f"{self.party.name}'s embed is not used: it has no auxiliary teacher in this run.",
                stacklevel=2,
            )

    def warn_if_unlike_pool(self) -> None:
        """Tell the party's owner if its rows don't resemble the pool."""
        warn_if_unlike_pool(self.party.name, self.unlike_pool)

    def check_unlabeled_rows(self) -> None:
        """Warn before the run if the party's unlabeled rows won't be used."""
        self.leave_unlabeled_rows("this method doesn't learn from them")

    def leave_unlabeled_rows(self, reason: str) -> None:
        """Warn the party's owner that its unlabeled rows, if it has any, are not used."""
        if self.party.unlabeled is not None:
            name = self.party.name
            warnings.warn(f"{name}'s unlabeled rows are not used: {reason}.", stacklevel=2)

    @property
    def serves_pool(self) -> bool:
        """Whether its model is for rows like the pool's, and not like its own."""
        has_labels = self.held.train is not None or self.held.validation is not None
        return self.party.serves == "pool" or not has_labels

    @cached_property
    def unlike_pool(self) -> list[str]:
        """A phrase for each column in which its rows don't resemble the pool."""
        return differences_from_pool(self.party)

    def kind(self, classes: Sequence[Label]) -> TaskKind:
        """The run's task with these classes, since bought labels may add to the config's."""
        return replace(self.config.kind, classes=classes)

    def task(self, classes: Sequence[Label], purpose: str) -> Task:
        """The task for one of the party's models, with a seed of that model's own."""
        seed = derive_seed(self.config.seed, self.party.name, purpose)
        return Task.of(self.kind(classes), seed, keeps_rare=self.config.calibrate)

    def score(
        self, truth: Labeled, outputs: Floats, classes: Sequence[Label], role: Role | None = None
    ) -> float | None:
        """Score by the run's metric. With a ``role``, the outputs are kept for the assessment."""
        if role is not None:
            self.evidence.note(role, truth, outputs, classes)
        return self.metrics(classes).run(truth.labels, outputs, self.kind(classes))

    def metrics(self, classes: Sequence[Label]) -> PartyMetrics:
        """The run's metric and the party's own, for these classes. Labels may add a class."""
        key = tuple(classes)
        if key not in self._metrics:
            self._metrics[key] = PartyMetrics.of(
                self.config.metric, self.party.metric, self.kind(classes)
            )
        return self._metrics[key]


def with_help(local: LocalModel[Any], outcome: Outcome, helped: Mapping[str, float]) -> Outcome:
    """Add how much each peer ``helped``, to two decimals. The gate decides whether that leaves."""
    peers = sorted(helped.keys() - {local.party.name})
    figures = {name: round(min(helped[name], MOST_HELP), 2) for name in peers}
    return outcome.model_copy(update={"helped_by": figures or None})


def interval_to_share(local: LocalModel[Any], outcome: Outcome) -> dict[str, float | None]:
    """The "low" and "high" end of the gain's interval, if the party shares them and has a gain.

    It is by the latest ``evidence``, so call it before anything that the outcome doesn't include.
    """
    has_gain = outcome.alone is not None and outcome.together is not None
    if not (local.party.disclosure.intervals and has_gain):
        return {}
    # The party's own assessment repeats this work, and warns of a failure.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        main = assess(local, outcome).scores[0]
        return {"low": main.low, "high": main.high}
    return {}


def assessment_archive(local: LocalModel[Any], outcome: Outcome) -> dict[str, Files]:
    """Return the party's assessment by its name, or only warn, so that no model is lost over it."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the party's own scoring has given them
            helped = {HELP: to_json({"helped_by": outcome.helped_by})}
            return {"assessment": assess(local, outcome).dump() | helped}
    except Exception as error:
        name = local.party.name
        warnings.warn(f"The report will have no details for {name!r}: {error!r}", stacklevel=2)
        return {}


def assess(local: LocalModel[Any], outcome: Outcome) -> Assessment:
    """Assess the run for a party that has just finished it. The result is sent to nobody."""
    config = local.config
    held = local.held
    rows = {role: len(pair.labels) for role, pair in held.labeled.items() if pair is not None}

    trial = _trial(local, outcome)
    train = None if held.train is None else held.train.labels
    if trial is None:
        figures = unscored_figures(config.kind, train)
    else:
        metrics = local.metrics(trial.kind.classes)
        lead = metrics.reported if outcome.scored_on == "validation" else metrics.run
        figures = figures_of(trial, lead, train)
        figures |= {"scored_on": outcome.scored_on, "scored_rows": len(trial.labels)}
    return Assessment(
        party=local.party.name,
        family=config.family,
        exchange=config.exchange,
        task=config.kind.name,
        rows=rows | {"pool": len(held.pool)},
        kept_own=bool(outcome.kept_own),
        decision=local.decision,
        unlike_pool=local.unlike_pool,
        disclosure=asdict(local.party.disclosure),
        **figures,
    )


def _trial(local: LocalModel[Any], outcome: Outcome) -> ScoredRows | None:
    evidence = local.evidence
    outputs = dict(evidence.outputs)
    if outcome.kept_own and outcome.scored_on == "validation":
        # The model that it kept has learned these rows, so the outcome repeats the score alone.
        outputs.pop("together", None)
        if "alone" in outputs:
            outputs["together"] = outputs["alone"]
    if evidence.truth is None or "together" not in outputs:
        return None
    return ScoredRows(evidence.truth.labels, local.kind(evidence.classes), outputs)
