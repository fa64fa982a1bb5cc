"""Chooses and calibrates a party's final model for each of several labels or numbers."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np

from flower_cl.client.selection import kept
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model, by_column
from flower_cl.methods.prediction_sharing.by_task.base import Mask
from flower_cl.methods.prediction_sharing.receiving import Receiver
from flower_cl.methods.prediction_sharing.selection import Choice
from flower_cl.metrics.assessment import Decision

NO_USABLE_PEER = "it could use no peer's predictions"


class ColumnChoices:
    """Makes a party's ``choice`` once for each column, by its held-out rows that have that one."""

    def __init__(self, choice: Choice, receiver: Receiver) -> None:
        self._trained = choice.trainer.model
        self._alone = choice.alone
        self._trial = choice.trial
        self._receiver = receiver
        self._choices = [replace(choice, column=x) for x in range(self._trained.task.outputs)]
        self._names = [str(name) for name in self._trained.task.classes]

    def decide(self) -> Decision:
        """Decide for each column. The party has "kept its own" only if it did so in all."""
        columns = {}
        for place, name in enumerate(self._names):
            left_out, trusts_nobody = self._receiver.left_out_of(place)
            decision = self._decide(place, trusts_nobody=trusts_nobody)
            columns[name] = decision.model_copy(update={"left_out": left_out})
        return self._overall(columns)

    def final(self, decision: Decision | None, *, unseen_validation: bool = False) -> Model:
        """The model that the ``decision`` gives. Without one, it is the trained model, calibrated.

        With ``unseen_validation`` no part of it has learned the rows that the party held back.
        """
        shares = [0.0] * len(self._names)
        calibrations: list[Calibration | None] = [None] * len(shares)
        of_alone = list(calibrations)
        for place, (name, choice) in enumerate(zip(self._names, self._choices, strict=True)):
            column = None if decision is None else decision.columns.get(name)
            if column is not None and column.verdict == "kept its own":
                shares[place] = 1.0
            elif self._has_learned[place]:
                calibrations[place] = choice.calibration
                if column is not None and column.averaged:
                    shares[place], of_alone[place] = 0.5, choice.calibration_of_alone()
        alone = None
        if any(shares):
            alone = self._alone.before_peers() if unseen_validation else self._alone.final_model
        return by_column(self._trained, alone, shares, calibrations, of_alone)

    def _decide(self, place: int, *, trusts_nobody: bool) -> Decision:
        if not self._has_learned[place]:
            return kept("it received no predictions of this column")
        if not self._knew_alone[place]:
            return Decision(verdict="gained", why="it learned this column from its peers alone")
        return kept(NO_USABLE_PEER) if trusts_nobody else self._choices[place].decide()

    def _overall(self, columns: dict[str, Decision]) -> Decision:
        is_new = self._has_learned & ~self._knew_alone
        own = Counter(
            x.verdict for x, knew in zip(columns.values(), self._knew_alone, strict=True) if knew
        )
        counts = {
            "learned {} that it never had": int(is_new.sum()),
            "gained in {} of its own": own["gained"],
            "saw no clear change in {}": own["no clear change"],
            "kept its own model for {}": own["kept its own"],
            "has no model for {}": int((~self._has_learned & ~self._knew_alone).sum()),
        }
        *others, last = [text.format(count) for text, count in counts.items() if count]
        told = f"{', '.join(others)} and {last}" if others else last
        verdicts = {decision.verdict for decision in columns.values()}
        best = next(x for x in ("gained", "no clear change", "kept its own") if x in verdicts)
        why = f"of {len(columns):,} columns, it {told}"
        return Decision.model_validate({"verdict": best, "why": why, "columns": columns})

    @cached_property
    def _has_learned(self) -> Mask:
        return np.asarray(~np.isnan(self._trial.on_pool[0]))

    @cached_property
    def _knew_alone(self) -> Mask:
        return np.asarray(~np.isnan(self._alone.final_model.outputs(self._trial.pool)[0]))
