"""One party's part of a page."""

from dataclasses import dataclass
from typing import Self

from flower_cl.evaluation.changes import Change, change_of
from flower_cl.evaluation.concerns import concerns, is_off
from flower_cl.evaluation.decisions import in_words
from flower_cl.evaluation.report.diagrams import ReliabilityDiagram
from flower_cl.metrics.assessment import Assessment, Target

SCORED_ROWS = {
    "test": "test rows",
    "validation": "validation rows",
    "estimate": "bought labels, by cross-validation",
}


@dataclass(frozen=True)
class Card:
    """``targets`` are the classes that are shown, and ``off`` the labels of those far off."""

    own: Assessment
    change: Change | None
    rows: str
    concerns: list[str]
    diagram: ReliabilityDiagram | None
    targets: list[Target]
    off: set[str | None]

    @classmethod
    def of(cls, own: Assessment, most_classes: int) -> Self:
        """Of more classes than that, it shows those whose recall together is lowest."""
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
        """Which model it left with, and why."""
        own = self.own
        return None if own.decision is None else in_words(own.party, own.decision)

    @property
    def train_total(self) -> int:
        """Its train rows, if their class mix is to be shown."""
        return sum(target.train or 0 for target in self.own.targets)

    @property
    def models(self) -> list[str]:
        """Of "alone" and "together", those that were scored."""
        if self.diagram is None:
            return []
        return list(self.diagram.lines)

    @property
    def has_standalone(self) -> bool:
        """As in label sharing with test rows."""
        return any(score.standalone is not None for score in self.own.scores)


def _strength(target: Target) -> tuple[float, int]:
    """A class with no scored rows comes last, and among those the party's commonest first."""
    return target.recall.get("together", 2), -(target.train or 0)


def _rows(own: Assessment) -> str:
    sizes = [f"{count:,} {role}" for role, count in own.rows.items()]
    text = f"Its rows: {', '.join(sizes)}."
    if own.scored_on is not None:
        text += f" Scored on {own.scored_rows:,} {SCORED_ROWS[own.scored_on]}."
    elif not own.rows.keys() & {"test", "validation"}:
        text += " With no test or validation rows, it has no score."
    if own.scored_on == "validation":
        text += " Those may also have chosen and calibrated its model, which flatters a gain."
    if own.kept_own and own.decision is None:
        text += " It kept the model trained alone, since no better one was found."
    return text
