"""An assessment's figures for several labels or numbers a row: by column, and as means of those."""

from collections.abc import Collection, Iterable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats
from flower_cl.metrics.assessment import LabelColumn, Score, ScoredRows, with_margins
from flower_cl.metrics.bootstrap import Among, margins_of, mean_shifts
from flower_cl.metrics.scoring import Metric
from flower_cl.tasks.columns import ByColumn, Column

MODELS = ("alone", "together", "baseline")


class _Measured(NamedTuple):
    """One column's score by one metric, and the bootstrap's ``shifts`` of its gain."""

    score: Score
    shifts: Floats | None


def unscored_columns(kind: ByColumn, train: NDArray[Any] | None) -> list[LabelColumn]:
    """Each of the run's columns, with the number of ``train`` labels that a party has in it."""
    counts = [0] * kind.outputs if train is None else kind.counts(kind.targets(train))
    pairs = zip(kind.classes, counts, strict=True)
    return [LabelColumn(label=str(name), train=count, had=count > 0) for name, count in pairs]


def figures_by_column(
    scored: ScoredRows, main: Metric, unscored: Iterable[LabelColumn]
) -> dict[str, Any]:
    """An assessment's "scores", "columns", "own_score" and "new_score".

    Only one column's draws are kept at a time, so a thousand columns need little memory.
    """
    kind = scored.kind
    assert isinstance(kind, ByColumn)
    metrics = [main, *(Metric(name) for name in kind.reported_metrics if name != main.name)]
    measured: list[dict[int, _Measured]] = [{} for _ in metrics]
    columns = list(unscored)
    for column in kind.columns(scored.labels):
        single = _as_single(scored, kind, column)
        for metric, by_place in zip(metrics, measured, strict=True):
            by_place[column.place] = _Measured(*single.score_and_shifts(metric))
        score = measured[0][column.place].score
        columns[column.place] = _described(columns[column.place], scored, single, column, score)

    first, *others = map(_mean, metrics, measured)
    had = {place for place, column in enumerate(columns) if column.had}
    return {
        "scores": [first, *(score for score in others if score.together is not None)],
        "columns": columns,
        "own_score": _mean_among(main, measured[0], had),
        "new_score": _mean_among(main, measured[0], measured[0].keys() - had),
    }


def _as_single(scored: ScoredRows, kind: ByColumn, column: Column) -> ScoredRows:
    outputs = {model: kind.single_outputs(column, x) for model, x in scored.outputs.items()}
    return ScoredRows(column.labels, kind.single, outputs, Among(column.rows, len(scored.labels)))


def _described(
    unscored: LabelColumn, scored: ScoredRows, single: ScoredRows, column: Column, score: Score
) -> LabelColumn:
    """Add a column's figures. A pretrained model may have had it, though no train row does."""
    learned = [model for model, x in scored.outputs.items() if not np.isnan(x[0, column.place])]
    target = single.targets()[-1]
    figures = target.model_dump(include={"true", "spread", "error"}) | {
        "predicted": {model: target.predicted[model] for model in learned},
        "had": unscored.had or "alone" in learned,
        "rows": len(column.rows),
        "score": score,
    }
    return unscored.model_copy(update=figures)


def _mean_among(
    metric: Metric, measured: Mapping[int, _Measured], places: Collection[int]
) -> Score | None:
    mean = _mean(metric, {place: x for place, x in measured.items() if place in places})
    return None if mean.together is None else mean


def _mean(metric: Metric, measured: Mapping[int, _Measured]) -> Score:
    """The mean score over some columns. It has an interval if any of them has rows for its own."""
    scores = [x.score for x in measured.values()]
    means = {}
    for model in MODELS:
        known = [value for score in scores if (value := getattr(score, model)) is not None]
        means[model] = fmean(known) if known else None
    mean = Score(metric=metric.name, **means)
    if all(score.low is None for score in scores):
        return mean
    shifts = [x.shifts for x in measured.values() if x.shifts is not None]
    return with_margins(mean, margins_of(metric, mean_shifts(shifts)))
