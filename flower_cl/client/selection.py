"""Whether a party leaves with the taught model or with its own. Test rows have no say.

Both are tried on the same labeled rows, which neither has learned from. The mean of two leads
decides, each in its standard errors. One is in the party's metric. The other is in squared error,
once both models are calibrated, which sees small changes that accuracy would lose among its noise.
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

# These were chosen on the untidy benchmark, with seeds from 1000 on.
LEAST_LEAD = 0.5
LEAST_LEAD_IN_NUMBERS = 1.25
"""There the two leads are much the same, so their mean is no surer than one."""
LEAST_LEAD_IN_ONE_POPULATION = -1.0
"""There teaching seldom hurts, and a party's own rows may be a poor sample."""
LESS_TO_AVERAGE = 0.5
CLEAR = 2.0
FEWEST_UNSEEN = 0.05
"""Classes that the party's rows lack count once they are this share of the pool."""
MOST_REWEIGHTING = 10.0
TILTS = (0.25, 0.4, 0.55, 0.7, 0.85, 1.0)
"""The powers of the owner's class weights that are tried."""


@dataclass(frozen=True)
class Contest:
    """What the two models say of the ``judges``.

    Attributes
    ----------
    model : one of the party's, for its classes and its class weights.
    taught : before the ``calibration``.
    pool_mix : for a party that serves the pool, the classes' shares there.
    rows : what the judges are called in a verdict.
    """

    model: Model
    judges: Labeled
    alone: Floats
    taught: Floats
    calibration: Calibration | None
    pool_mix: Floats | None = None
    rows: str = "held-out rows"

    def decide(
        self, metric: Metric, *, must_be_clear: bool = False, can_average: bool = False
    ) -> Decision:
        """A brought model is given up only for one that is clearly better by the ``metric``.

        Where the lead isn't clear, the mean of the two models has most of any gain, and little of
        any loss. So a party that serves its own rows takes that, if it can.
        """
        pairs, unseen = self._pairs()
        final = self.final_calibration()
        lead = pairs.lead(metric, self.alone, final(self.taught) if final else self.taught)
        in_error = pairs.lead_in_squared_error(*self._calibrated(pairs.truth), unseen)
        errors = (lead.errors + in_error) / 2
        if unseen or lead.old is None:  # the metric knows nothing of classes that the rows lack
            errors = in_error
        elif must_be_clear:
            errors = lead.errors
        least = LEAST_LEAD_IN_NUMBERS if self.model.task.regression else LEAST_LEAD
        averages = can_average and self.pool_mix is None
        if averages:
            least -= LESS_TO_AVERAGE
        elif self.pool_mix is not None:
            least = LEAST_LEAD_IN_ONE_POPULATION

        why = self._in_words(metric, lead, unseen)
        if must_be_clear and errors < CLEAR:
            return kept(f"{why}, and a brought model is given up only for a clearly better one")
        is_worse = in_error < min(least, LEAST_LEAD) - 1 or (lead.errors < -CLEAR and not unseen)
        if not must_be_clear and (is_worse or errors < least):
            if lead.errors < 0:
                return kept(why)
            doubt = "the squared error is larger" if in_error < 0 else "that may well be chance"
            return kept(f"{why}, but {doubt}")
        is_clear = errors >= CLEAR and (lead.errors > 0 or unseen or lead.old is None)
        if is_clear:
            return Decision(verdict="gained", why=why)
        return Decision(verdict="no clear change", why=why, averaged=averages)

    def final_calibration(self) -> Calibration | None:
        """With the owner's class weights put back, as far as they moved its own decisions.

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
        for power in TILTS:
            final = reweighted(calibration, weights**power)
            if logs[final(self.taught).argmax(axis=1)].mean() >= wanted:
                break
        return final

    def alone_to_average(self, alone: Model) -> Model:
        """Calibrated and tilted as the taught model is. One that is too sure would outweigh it."""
        final = self.final_calibration()
        if final is None or self.calibration is None:
            return alone
        own = calibrate_for_own(self.alone, self.model.targets(self.judges.labels), self.alone)
        tilt = np.exp(np.subtract(final.shift, self.calibration.shift))
        return with_calibration(alone, reweighted(own, tilt))

    def _class_weights(self) -> Floats:
        """By its model's settings, and by its rows' weights."""
        truth = self.model.targets(self.judges.labels)
        counts = truth.sum(axis=0)
        mix = normalise(counts) if self.pool_mix is None else self.pool_mix
        by_rows = weights_of(self.judges) @ truth / counts.clip(1)
        by_rows = np.where(by_rows > 0, by_rows, by_rows[by_rows > 0].min(initial=1))
        return np.asarray(class_weights(self.model, mix) * by_rows)

    def _pairs(self) -> tuple[PairedTest, float]:
        """The rows, weighted as the population is, and the share of that in classes they lack."""
        judges = self.judges
        task = self.model.task
        truth = self.model.targets(judges.labels)
        weights = np.ones(len(truth))
        unseen = 0.0
        if self.pool_mix is not None and not task.regression:
            own = truth.mean(axis=0)
            ratios = self.pool_mix / own.clip(1e-9)
            weights = truth @ ratios.clip(1 / MOST_REWEIGHTING, MOST_REWEIGHTING) + 1e-9
            unseen = float(self.pool_mix[own == 0].sum())
        pairs = PairedTest(judges.labels, truth, task.classes, groups_of(judges), weights)
        return pairs, unseen if unseen > FEWEST_UNSEEN else 0.0

    def _calibrated(self, truth: Floats) -> tuple[Floats, Floats]:
        """Else a model that is only too sure, as a tree is, would lose to any other."""
        if self.model.task.regression:
            return self.alone, self.taught
        both = []
        for said, calibration in ((self.alone, None), (self.taught, self.calibration)):
            if calibration is not None:
                both.append(calibration(said))
            elif self.pool_mix is not None:
                both.append(sureness_only(said, truth, self.pool_mix.clip(1e-6))(said))
            else:
                both.append(calibrate_for_own(said, truth, said)(said))
        return both[0], both[1]

    def _in_words(self, metric: Metric, lead: Lead, unseen: float) -> str:
        rows = f"on {len(self.judges.labels):,} {self.rows}"
        if lead.old is None or lead.new is None:
            return f"{rows} the metric has no answer, so it went by the squared error"
        text = f"{rows}, {title(metric.name)} is {lead.old:#.3g} alone and {lead.new:#.3g} taught"
        if unseen:
            return f"{text}, and about {unseen:.0%} of the pool is of classes that they lack"
        return text


def kept(why: str) -> Decision:
    """The decision to leave with its own model."""
    return Decision(verdict="kept its own", why=why)
