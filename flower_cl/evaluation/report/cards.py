"""One party's part of a report: its figures, and the coordinates of its small diagrams.

The templates draw these as SVG, so that a site needs no matplotlib.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self, TypeAlias

from flower_cl.evaluation.changes import Change, change_of
from flower_cl.evaluation.concerns import concerns, is_off
from flower_cl.evaluation.verdict import decision_in_words
from flower_cl.metrics.assessment import Assessment, Target

MOST_BARS = 12
MOST_STEPS = 5
COMPARED: tuple[str, ...] = ("alone", "together")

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

    ``targets`` are the classes that are shown, and ``off`` has the labels of those whose mean
    prediction is far from their true rate.
    """

    own: Assessment
    change: Change | None
    rows: str
    concerns: list[str]
    diagram: ReliabilityDiagram | None
    targets: list[Target]
    off: set[str | None]

    @classmethod
    def of(cls, own: Assessment, most_classes: int) -> Self:
        """Build a party's card. Of too many classes, it keeps those with the lowest recall."""
        weakest = sorted(own.targets, key=_strength)[:most_classes]
        labels = {target.label for target in weakest}
        targets = [target for target in own.targets if target.label in labels]
        return cls(
            own,
            change=change_of(own.scores[0]) if own.scores else None,
            rows=_rows(own),
            concerns=[concern.text for concern in concerns(own)],
            diagram=ReliabilityDiagram.of(own),
            targets=targets,
            off={target.label for target in targets if is_off(own, target)},
        )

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
        if self.diagram is None:
            return []
        return list(self.diagram.lines)

    @property
    def has_standalone(self) -> bool:
        """Whether a standalone model was scored, as in label sharing with test rows."""
        return any(score.standalone is not None for score in self.own.scores)


def _strength(target: Target) -> tuple[float, int]:
    """A key that sorts classes by recall. Those with no scored rows come last, commonest first."""
    return target.recall.get("together", 2), -(target.train or 0)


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
