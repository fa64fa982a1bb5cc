"""Which figures an assessment has: by class, by column or by risk group, as its labels suit."""

from typing import Any

from flower_cl.data.records import are_observations
from flower_cl.metrics.assessment import ScoredRows, Target
from flower_cl.metrics.by_column import figures_by_column, unscored_columns
from flower_cl.metrics.risk_groups import figures_by_risk
from flower_cl.metrics.scoring import Metric
from flower_cl.tasks.base import Labels, TaskKind
from flower_cl.tasks.columns import ByColumn


def figures_of(scored: ScoredRows, main: Metric, train: Labels | None) -> dict[str, Any]:
    """The fields of an ``Assessment`` that follow from its scored rows and its ``train`` labels."""
    kind = scored.kind
    if isinstance(kind, ByColumn):
        return figures_by_column(scored, main, unscored_columns(kind, train))
    if are_observations(scored.labels):
        return figures_by_risk(scored, main)
    return {
        "scores": scored.scores(main),
        "targets": _with_class_mix(scored.targets(), train, kind),
        "reliability": scored.reliability(),
    }


def unscored_figures(kind: TaskKind, train: Labels | None) -> dict[str, Any]:
    """The fields that a party with no scored rows still has: what its train labels hold."""
    if isinstance(kind, ByColumn):
        return {"columns": unscored_columns(kind, train)}
    targets = [Target(label=str(label)) for label in kind.classes if kind.has_classes]
    return {"targets": _with_class_mix(targets, train, kind)}


def _with_class_mix(targets: list[Target], train: Labels | None, kind: TaskKind) -> list[Target]:
    if train is None or not (kind.has_classes and kind.classes):
        return targets
    pairs = zip(targets, kind.counts(kind.targets(train)), strict=True)
    return [target.model_copy(update={"train": count}) for target, count in pairs]
