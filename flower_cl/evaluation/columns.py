"""What reports say of a run with several labels or numbers a row, column by column."""

from collections.abc import Iterable, Mapping
from statistics import NormalDist
from typing import Any

import pandas as pd

from flower_cl.evaluation.changes import Change, change_of
from flower_cl.metrics.assessment import Assessment, LabelColumn, Score
from flower_cl.metrics.bootstrap import NORMAL_QUANTILE
from flower_cl.metrics.builtin import has_units, title
from flower_cl.tasks import TASKS
from flower_cl.tasks.columns import ByColumn

FIGURES = ("alone", "together", "gain", "low", "high")
BY_LABEL = ("party", "label", "had", "train_rows", "rows", *FIGURES, "change", "model")


def column_word(task: str | None) -> str:
    """What a column of this task is called: "label" or "target". Empty if it has only one."""
    return "" if task is None else TASKS[task].words.column


def mixes_units(task: str | None, metric: str) -> bool:
    """Whether a score is a mean of losses that are each in their own column's units.

    >>> mixes_units("multi-output", "mae"), mixes_units("multi-output", "r2")
    (True, False)
    """
    kind = TASKS.get(task or "")
    is_of_numbers = kind is not None and issubclass(kind, ByColumn) and not kind.single.has_classes
    return is_of_numbers and has_units(metric)


def units_caveat(metrics: Iterable[str]) -> str:
    """A warning of scores that ``mixes_units`` holds for."""
    return (
        f"A mean {' or '.join(map(title, metrics))} over targets with different scales says "
        "little, since the one with the largest numbers decides it. Go by R², or by each target."
    )


def model_for(own: Assessment, column: LabelColumn) -> str | None:
    """Which model the party has for a column: "its own", "together", "mean of both" or "none"."""
    if column.rows and "together" not in column.predicted:
        return "none"
    if own.decision is None:
        return ("its own" if own.kept_own else "together") if column.rows else None
    decision = own.decision.columns.get(column.label or "", own.decision)
    if decision.verdict == "kept its own":
        return "its own" if column.had else "none"
    return "mean of both" if decision.averaged and column.had else "together"


def strictness(columns: int) -> float:
    """By what factor to widen a 95% interval, so that chance seldom puts any of so many outside.

    >>> round(strictness(1), 2), round(strictness(1000), 2)
    (1.0, 2.07)
    """
    return NormalDist().inv_cdf(1 - 0.025 / max(columns, 1)) / NORMAL_QUANTILE


def clearly_lost(own: Assessment) -> list[LabelColumn]:
    """The columns in which a party lost, by more than chance would give among so many."""
    tested = [(x, x.score) for x in own.columns if x.score is not None and x.score.high is not None]
    factor = strictness(len(tested))
    return [
        column
        for column, score in tested
        if change_of(score) == Change.LOST
        and (score.gain or 0) + factor * ((score.high or 0) - (score.gain or 0)) < 0
    ]


def by_label(assessments: Mapping[str, Assessment]) -> pd.DataFrame:
    """Each party's figures for each column, by "party" and "label"."""
    rows = [
        (name, x.label, x.had, x.train, x.rows, *_cells(x.score), model_for(own, x))
        for name, own in assessments.items()
        for x in own.columns
    ]
    types = dict.fromkeys(FIGURES, "float64") | {"had": "bool", "train_rows": "Int64"}
    return pd.DataFrame(rows, columns=BY_LABEL).astype(types).set_index(["party", "label"])


def _cells(score: Score | None) -> tuple[Any, ...]:
    if score is None:
        return (None,) * (len(FIGURES) + 1)
    change = change_of(score)
    return (*(getattr(score, figure) for figure in FIGURES), change and change.value)


def over_parties(assessments: Mapping[str, Assessment]) -> list[dict[str, Any]]:
    """For each scored column, the mean scores of the parties that had it, and of the others."""
    table = by_label(assessments).dropna(subset="together")
    had, others = (table[x].groupby(level="label") for x in (table["had"], ~table["had"]))
    means = pd.DataFrame(index=table.index.unique("label")).assign(
        had=had.size(),
        alone=had["alone"].mean(),
        together=had["together"].mean(),
        others=others.size(),
        learned=others["together"].mean(),
    )
    means = means.fillna({"had": 0, "others": 0}).astype({"had": int, "others": int})
    return [{str(k): x for k, x in row.items()} for row in means.reset_index().to_dict("records")]
