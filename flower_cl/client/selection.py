"""Decides whether a party leaves with the model trained together or with its model alone.

Both are scored on the same labeled rows, which neither has learned from, and never on test rows.
The mean of two leads decides, each in its standard errors. One is in the party's metric. The other
is in squared error, once both models are calibrated, and shows changes too small for accuracy.
"""

from dataclasses import dataclass

import numpy as np

from flower_cl.client.calibration import calibrate_for_own, sureness_only
from flower_cl.core.arrays import Floats, normalise
from flower_cl.data.holdings import Labeled, groups_of, weights_of
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model, with_calibration
from flower_cl.learners.preferences import class_weights, reweighted
from flower_cl.metrics.assessment import Decision
from flower_cl.metrics.builtin import title
from flower_cl.metrics.comparison import Lead, PairedTest
from flower_cl.metrics.scoring import Metric
from flower_cl.tasks.base import TaskKind
from flower_cl.tasks.columns import ByColumn

# Leads are in standard errors. These were chosen on the untidy benchmark, with seeds from 1000 on.
LEAST_LEAD_IN_ONE_POPULATION = -1.0
"""For a party that serves the pool, peers seldom hurt, and its own rows may be a poor sample."""
LESS_TO_AVERAGE = 0.5
WORSE = -0.5
"""The lead in squared error rules a model out by itself only where it is under this."""
CLEAR = 2.0
FEWEST_UNSEEN = 0.05
"""The part of the pool that no weighting of the party's rows covers counts from this share."""
MOSTLY_UNSEEN = 0.5
"""Above this share the model alone is wrong on most of the pool, so any sound model is better."""
MOST_REWEIGHTING = 10.0
WEIGHT_POWERS = (0.25, 0.4, 0.55, 0.7, 0.85, 1.0)
"""The powers of the owner's class weights that are tried."""


@dataclass(frozen=True)
class Comparison:
    """Compares a party's two models by their outputs for the same ``held_out`` rows.

    Attributes
    ----------
    model : either of the party's, for its task and its class weights.
    alone, together : the outputs. The ``calibration`` is still to be applied to the second.
    pool_mix : for a party that serves the pool, the classes' shares there.
    rows : what the held-out rows are called in a decision's reason.
    unknown : for a pretrained model, the pool's share in classes that it lacks. Any other model
        lacks those that the rows do.
    column : with several labels or numbers, the one that is compared. The labels and the outputs
        are then those of a plain task.
    by_metric_only : whether squared error has no say, as for a model that isn't aimed at the mean.
    """

    model: Model
    held_out: Labeled
    alone: Floats
    together: Floats
    calibration: Calibration | None
    pool_mix: Floats | None = None
    rows: str = "held-out rows"
    unknown: float | None = None
    column: int | None = None
    by_metric_only: bool = False

    @property
    def kind(self) -> TaskKind:
        """The task of the labels and the outputs."""
        kind = self.model.task.kind
        return kind.single if isinstance(kind, ByColumn) else kind

    def decide(
        self, metric: Metric, *, must_be_clear: bool = False, can_average: bool = False
    ) -> Decision:
        """Choose a model. The lead ``must_be_clear`` for a party to give up a pretrained one.

        Where the lead isn't clear, the mean of the two models has most of any gain, and little of
        any loss. So a party that serves its own rows takes that, if it can.
        """
        pairs, unseen = self._pairs()
        final = self.final_calibration()
        lead = pairs.lead(metric, self.alone, final(self.together) if final else self.together)
        in_error = pairs.lead_in_squared_error(*self._calibrated(pairs.truth), unseen)
        if self.by_metric_only:
            in_error = lead.errors
        errors = (lead.errors + in_error) / 2
        if unseen or lead.old is None:  # the metric knows nothing of classes that the rows lack
            errors = in_error
        elif must_be_clear:
            errors = lead.errors
        least = self.kind.least_lead
        averages = can_average and self.pool_mix is None
        if averages:
            least -= LESS_TO_AVERAGE
        elif self.pool_mix is not None:
            least = LEAST_LEAD_IN_ONE_POPULATION

        why = self._in_words(metric, lead, unseen)
        if unseen > MOSTLY_UNSEEN and self._beats_guessing(pairs.truth):
            return Decision(verdict="gained", why=why)
        if must_be_clear and errors < CLEAR:
            return kept(f"{why}, and a pretrained model is given up only for a clearly better one")
        is_worse = in_error < min(least - 1, WORSE) or (lead.errors < -CLEAR and not unseen)
        if self._hedges and not (must_be_clear or is_worse) and -CLEAR < errors < least:
            return Decision(verdict="no clear change", why=why, averaged=can_average)
        if not must_be_clear and (is_worse or errors < least):
            if lead.errors < 0:
                return kept(why)
            doubt = "the squared error is larger" if in_error < 0 else "that may well be chance"
            return kept(f"{why}, but {doubt}")
        is_clear = errors >= CLEAR and (lead.errors > 0 or unseen or lead.old is None)
        if is_clear:
            return Decision(verdict="gained", why=why)
        return Decision(verdict="no clear change", why=why, averaged=averages)

    @property
    def _hedges(self) -> bool:
        """Whether a model for the pool that is a little behind is averaged, and not given up.

        Some of many columns fall behind by chance, as does a model that a few events judge.
        """
        return self.model.task.kind.names_outputs and self.pool_mix is not None

    def final_calibration(self) -> Calibration | None:
        """The calibration with the owner's class weights, as far as those moved its model alone.

        A linear model follows its weights in full, and a forest hardly at all.
        """
        calibration = self.calibration
        if calibration is None:
            return None
        weights = self._class_weights()
        logs = np.log(weights)
        if np.ptp(logs) < 1e-6:
            return calibration
        wanted = logs[self.alone.argmax(axis=1)].mean()
        for power in WEIGHT_POWERS:
            final = reweighted(calibration, weights**power)
            if logs[final(self.together).argmax(axis=1)].mean() >= wanted:
                break
        return final

    def alone_to_average(self, alone: Model) -> Model:
        """Calibrate and weight the model alone like the other. One too sure would outweigh it."""
        calibration = self.calibration_of_alone()
        return alone if calibration is None else with_calibration(alone, calibration)

    def calibration_of_alone(self) -> Calibration | None:
        """The calibration with which the model alone is averaged. None if the other has none."""
        final = self.final_calibration()
        if final is None or self.calibration is None:
            return None
        own = calibrate_for_own(self.alone, self.kind.targets(self.held_out.labels), self.alone)
        weights = np.exp(np.subtract(final.shift, self.calibration.shift))
        return reweighted(own, weights)

    def _beats_guessing(self, truth: Floats) -> bool:
        """Whether the model trained together has less error than the pool's mix would have."""
        assert self.pool_mix is not None
        together = self.calibration(self.together) if self.calibration else self.together
        return bool(np.square(together - truth).mean() < np.square(self.pool_mix - truth).mean())

    def _class_weights(self) -> Floats:
        """Each class's weight, from the model's settings and from the rows' own weights."""
        truth = self.kind.targets(self.held_out.labels)
        counts = truth.sum(axis=0)
        mix = normalise(counts) if self.pool_mix is None else self.pool_mix
        by_rows = weights_of(self.held_out) @ truth / counts.clip(1)
        by_rows = np.where(by_rows > 0, by_rows, by_rows[by_rows > 0].min(initial=1))
        return np.asarray(class_weights(self.model, mix, self.column) * by_rows)

    def _pairs(self) -> tuple[PairedTest, float]:
        """A test on rows weighted as the population is, and its share in classes that they lack."""
        held_out = self.held_out
        kind = self.kind
        truth = kind.targets(held_out.labels)
        weights = np.ones(len(truth))
        unseen = 0.0
        if self.pool_mix is not None and kind.has_probabilities:
            own = truth.mean(axis=0)
            ratios = self.pool_mix / own.clip(1e-9)
            weights = truth @ ratios.clip(1 / MOST_REWEIGHTING, MOST_REWEIGHTING) + 1e-9
            unseen = float((self.pool_mix - MOST_REWEIGHTING * own).clip(0).sum())
            unseen = unseen if self.unknown is None else min(unseen, self.unknown)
        pairs = PairedTest(held_out.labels, truth, kind, groups_of(held_out), weights)
        return pairs, unseen if unseen > FEWEST_UNSEEN else 0.0

    def _calibrated(self, truth: Floats) -> tuple[Floats, Floats]:
        """Calibrate both outputs, or a model that is only too sure, as a tree is, would lose."""
        if not self.kind.has_probabilities:
            return self.alone, self.together
        both = []
        for outputs, calibration in ((self.alone, None), (self.together, self.calibration)):
            if calibration is not None:
                both.append(calibration(outputs))
            elif self.pool_mix is not None:
                both.append(sureness_only(outputs, truth, self.pool_mix.clip(1e-6))(outputs))
            else:
                both.append(calibrate_for_own(outputs, truth, outputs)(outputs))
        return both[0], both[1]

    def _in_words(self, metric: Metric, lead: Lead, unseen: float) -> str:
        rows = f"on {len(self.held_out.labels):,} {self.rows}"
        if lead.old is None or lead.new is None:
            return f"{rows} the metric has no answer, so it went by the squared error"
        text = f"{rows}, {title(metric.name)} is {lead.old:#.3g} alone and {lead.new:#.3g} together"
        if unseen:
            return f"{text}, and about {unseen:.0%} of the pool is of classes that they lack"
        rise = lead.old - lead.new if metric.is_loss else lead.new - lead.old
        if self.pool_mix is not None and rise * lead.errors < 0:
            order = "ahead" if lead.errors > 0 else "behind"
            return f"{text}, which is {order} once the rows are weighted to the pool's class mix"
        return text


def kept(why: str) -> Decision:
    """The decision that a party leaves with its model alone."""
    return Decision(verdict="kept its own", why=why)
