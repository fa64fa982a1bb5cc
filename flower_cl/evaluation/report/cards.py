"""One party's part of a report: its figures, and the coordinates of its small diagrams.

The templates draw these as SVG, so that a site needs no matplotlib.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

from flower_cl.evaluation.changes import Change, change_of
from flower_cl.evaluation.columns import mixes_units, model_for, units_caveat
from flower_cl.evaluation.concerns import concerns, is_off
from flower_cl.evaluation.verdict import decision_in_words
from flower_cl.metrics.assessment import Assessment, LabelColumn, Target

MANY = 30
"""A table with more rows than this is folded away, until the reader opens it."""
MOST_BARS = 12
MOST_STEPS = 5
COMPARED: tuple[str, ...] = ("alone", "together")
RISK_COLOURS = {"low": "#0969da", "middle": "#bf8700", "high": "#cf222e"}

Shares: TypeAlias = dict[str, dict[str, float]]
"""A party's reliance on each of its own "columns", and on each of the "parties"."""


@dataclass(frozen=True)
class Scale:
    """An axis that ends on round numbers."""

    low: float
    high: float
    step: float

    @classmethod
    def over(cls, values: Iterable[float]) -> Self:
        """The shortest scale that holds the values.

        >>> [label for _, label in Scale.over([0.03, 0.37]).ticks()]
        ['0.0', '0.1', '0.2', '0.3', '0.4']
        """
        ordered = sorted(values)
        span = (ordered[-1] - ordered[0]) or abs(ordered[0]) or 1
        unit = 10.0 ** math.floor(math.log10(span / MOST_STEPS))
        step = next(x * unit for x in (1, 2, 5, 10, 20) if x * unit * MOST_STEPS >= span)
        first = math.floor(round(ordered[0] / step, 4))
        last = max(math.ceil(round(ordered[-1] / step, 4)), first + 1)
        return cls(first * step, last * step, step)

    def percent(self, value: float) -> float:
        """A value's position along the axis, from 0 to 100."""
        return round(100 * (value - self.low) / (self.high - self.low), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """Each round number's place, and its text."""
        steps = round((self.high - self.low) / self.step)
        values = [self.low + number * self.step for number in range(steps + 1)]
        return [(self.percent(value), self._label(value)) for value in values]

    def _label(self, value: float) -> str:
        places = max(-math.floor(math.log10(self.step) + 1e-9), 0)
        if places > 4 or self.step >= 10_000:
            return f"{round(value / self.step) * self.step:z.4g}"
        return f"{value:z.{places}f}"


@dataclass(frozen=True)
class ReliabilityDiagram:
    """Mean predictions against outcomes. Both axes have one scale, so the diagonal is ideal."""

    across: str
    up: str
    ticks: list[tuple[float, str]]
    lines: dict[str, list[tuple[float, float]]]

    @classmethod
    def of(cls, own: Assessment) -> Self | None:
        """Lay out a party's diagram, or return None if it has no scored rows."""
        if own.reliability is None:
            return None
        points = own.reliability.points
        drawn = {model: points[model] for model in COMPARED if model in points}
        values = [value for line in drawn.values() for point in line for value in point]
        scale = Scale.over([0, *values] if own.kind.has_probabilities else values)
        lines = {
            model: [(scale.percent(predicted), scale.percent(true)) for predicted, true in line]
            for model, line in drawn.items()
        }
        return cls(*_axis_titles(own.reliability.label, own), scale.ticks(), lines)


def _axis_titles(label: str | None, own: Assessment) -> tuple[str, str]:
    if label is None:
        return own.kind.words.axes
    return f"predicted risk of {label!r:.24}", "true rate"


class DrawnGroup(NamedTuple):
    """A risk group's two curves, as points from 0 to 100."""

    risk: str
    rows: int
    colour: str
    observed: list[tuple[float, float]]
    predicted: list[tuple[float, float]]


@dataclass(frozen=True)
class SurvivalDiagram:
    """One model's risk groups, with the ticks ``across`` time and ``up`` to a survival of 1."""

    model: str
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]
    groups: list[DrawnGroup]

    @classmethod
    def each_of(cls, own: Assessment) -> list[Self]:
        """A diagram for each model. They share their axes, which end with the longest follow-up."""
        if own.curves is None:
            return []
        drawn = {x: own.curves.groups[x] for x in COMPARED if x in own.curves.groups}
        groups = [group for of_model in drawn.values() for group in of_model]
        times = own.curves.times[: max(1, *(len(group.observed) for group in groups))]
        shares = [x for group in groups for x in (*group.observed, *group.predicted[: len(times)])]
        across, up = Scale.over([0, *times]), Scale.over([min(0.9, *shares), 1])

        def line(curve: list[float]) -> list[tuple[float, float]]:
            points = zip([0, *times], [1, *curve], strict=False)
            return [(across.percent(time), up.percent(share)) for time, share in points]

        return [
            cls(
                model,
                across.ticks(),
                up.ticks(),
                [
                    DrawnGroup(
                        x.risk, x.rows, RISK_COLOURS[x.risk], line(x.observed), line(x.predicted)
                    )
                    for x in of_model
                ],
            )
            for model, of_model in drawn.items()
        ]


@dataclass(frozen=True)
class Bar:
    """An input's ``share`` of the influence, and its ``percent`` of the longest bar's."""

    label: str
    share: float
    percent: float
    is_prediction: bool


def importance_bars(shares: Mapping[str, Mapping[str, float]], own: str) -> list[Bar]:
    """The bars of the inputs on which the party ``own`` relies most."""
    inputs = [(share, column, False) for column, share in shares["columns"].items()]
    for party, share in shares["parties"].items():
        inputs.append((share, "own base model" if party == own else f"from {party}", True))
    longest = sorted((item for item in inputs if item[0] > 0), reverse=True)[:MOST_BARS]
    return [
        Bar(label, share, round(100 * share / longest[0][0], 1), is_prediction)
        for share, label, is_prediction in longest
    ]


SCORED_ROWS = {
    "test": "test rows",
    "validation": "validation rows",
    "estimate": "bought labels, by cross-validation",
}


@dataclass(frozen=True)
class Card:
    """All that a report shows of one party.

    ``targets`` and ``columns`` are the classes or the label columns that are shown, and ``off`` has
    the labels of those whose mean prediction is far from the truth.
    """

    own: Assessment
    change: Change | None
    rows: str
    concerns: list[str]
    diagram: ReliabilityDiagram | None
    curves: list[SurvivalDiagram]
    targets: list[Target]
    columns: list[LabelColumn]
    off: set[str | None]

    @classmethod
    def of(cls, own: Assessment, most_classes: int, most_columns: int | None = None) -> Self:
        """Build a party's card.

        Of too many classes it keeps those with the lowest recall. Its own columns come first or,
        among ``MANY``, those with the least gain.
        """
        columns = sorted(own.columns, key=_gain if len(own.columns) > MANY else _is_new)
        columns = columns[:most_columns]
        weakest = sorted(own.targets, key=_strength)[:most_classes]
        labels = {target.label for target in weakest}
        targets = [target for target in own.targets if target.label in labels]
        return cls(
            own,
            change=change_of(own.scores[0]) if own.scores else None,
            rows=_rows(own),
            concerns=[concern.text for concern in concerns(own)],
            diagram=ReliabilityDiagram.of(own),
            curves=SurvivalDiagram.each_of(own),
            targets=targets,
            columns=columns,
            off={target.label for target in (*targets, *columns) if is_off(own, target)},
        )

    def model_for(self, column: LabelColumn) -> str | None:
        """Which model the party has for one of its columns."""
        return model_for(self.own, column)

    @property
    def caveats(self) -> list[str]:
        """A sentence if its table has a mean over targets in different units."""
        mixed = [x.metric for x in self.own.scores if mixes_units(self.own.task, x.metric)]
        return [units_caveat(mixed)] if mixed else []

    @property
    def decision(self) -> str | None:
        """A sentence on which model the party chose, and why."""
        own = self.own
        return None if own.decision is None else decision_in_words(own.party, own.decision)

    @property
    def train_total(self) -> int:
        """The number of train rows, or 0 if the party withholds its class counts."""
        return sum(target.train or 0 for target in self.own.targets)

    @property
    def models(self) -> list[str]:
        """Which of "alone" and "together" were scored."""
        if self.diagram is not None:
            return list(self.diagram.lines)
        return [x for x in COMPARED if any(getattr(y, x) is not None for y in self.own.scores)]

    @property
    def has_standalone(self) -> bool:
        """Whether a standalone model was scored, as in label sharing with test rows."""
        return any(score.standalone is not None for score in self.own.scores)


def _strength(target: Target) -> tuple[float, int]:
    """A key that sorts classes by recall. Those with no scored rows come last, commonest first."""
    return target.recall.get("together", 2), -(target.train or 0)


def _is_new(column: LabelColumn) -> bool:
    return not column.had


def _gain(column: LabelColumn) -> tuple[float, bool]:
    """A key that sorts columns by their gain. Those with none come last, its own first."""
    gain = None if column.score is None else column.score.gain
    return math.inf if gain is None else gain, not column.had


def _rows(own: Assessment) -> str:
    sizes = [f"{count:,} {role}" for role, count in own.rows.items()]
    text = f"Its rows: {', '.join(sizes)}."
    if own.scored_on is not None:
        text += f" Scored on {own.scored_rows:,} {SCORED_ROWS[own.scored_on]}."
    elif not own.rows.keys() & {"test", "validation"}:
        text += " With no test or validation rows, it has no score."
    if own.scored_on == "validation":
        text += " Those may also have chosen and calibrated its model, which overstates a gain."
    if own.kept_own and own.decision is None:
        text += " It kept the model trained alone, since no better one was found."
    return text
