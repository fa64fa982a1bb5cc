"""Survival: each row has a time, and whether an event ended it or it was censored.

Risk scores have a scale of their own in each model. So an output is a survival curve: the chance of
no event until each of the run's times, which are its ``classes``. Those times lie on a fixed
lattice, so that none is a patient's own.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.labels import Label
from flower_cl.data.records import are_observations, observations_of
from flower_cl.errors import SetupError
from flower_cl.tasks.base import BadPredictions, Blur, Labels, Outcomes, TaskKind, Words
from flower_cl.tasks.classification import LOG_LEVELS, LOG_STEP

STEPS_IN_DOUBLING = 2
DOUBLINGS = (-3, 2)
"""The run's times go from an eighth of the parties' usual time to four times that."""
FARTHEST_APART = 16
"""Parties whose usual times differ by more than this factor are taken to have other units."""
FEWEST_TIMES = 3
CLOSEST_SENT = 1.38
"""Coarse curves are the model's own only at times this factor apart, as the lattice's are."""
ROUNDING = 1e-3
FLAT = 1e-6
LEAST_SURVIVAL = 1e-12
RISK_OFF_BY = 0.25
PAIRS_AT_ONCE = 2**22


class Observed(NamedTuple):
    """Which rows of some training targets are a party's own, and those rows' events and times."""

    rows: NDArray[np.bool_]
    events: NDArray[np.bool_]
    times: Floats


class Survival(TaskKind):
    """Outputs have a column for each of the run's times, and fall from 1 towards 0.

    >>> kind = Survival([1, 2, 4])
    >>> kind.targets(observations_of([True, True], [1.5, 9])).round(2).tolist()
    [[1.0, 0.0, 0.0], [1.0, 1.0, 1.0]]
    """

    name = "survival"
    estimator_type = "survival"
    names_outputs = True
    metrics = ("c-index", "integrated-brier")
    least_lead = 0.5
    words = Words(
        baseline="everyone's survival curve",
        mean="survival to {label} with a mean probability",
        axes=("predicted survival", "observed survival"),
        wrong_estimator="It is no survival model, and the labels are events and times.",
        lists="The power of two that is nearest to its rows' median time",
        counts="How many of its train rows had the event",
    )

    @property
    def times(self) -> Floats:
        """The run's times, ascending."""
        return np.array(self.classes, np.float64)

    # Agreeing the times

    def offered(self, labels: Labels) -> list[Label]:
        """Only the power of two that is nearest to the median time."""
        times = labels["time"][labels["time"] > 0]
        return [2.0 ** round(math.log2(np.median(times)))] if len(times) else []

    def agreed(self, offers: Mapping[str, Sequence[Label]], stated: Sequence[Label]) -> list[Label]:
        """The ``stated`` times, or else a lattice around the parties' median times."""
        usual = {name: _as_times(offer)[0] for name, offer in offers.items() if offer}
        if usual:
            shortest, longest = min(usual, key=usual.__getitem__), max(usual, key=usual.__getitem__)
            if usual[longest] > FARTHEST_APART * usual[shortest] and not stated:
                raise SetupError(
                    f"The times of {shortest!r} are about {usual[shortest]:g}, and those of "
                    f"{longest!r} about {usual[longest]:g}. Give all parties one unit. If they "
                    "have one, list the times to predict for as the strategy's classes."
                )
        if stated:
            if len(set(stated)) < FEWEST_TIMES:
                raise SetupError(f"In survival, classes lists at least {FEWEST_TIMES} times.")
            return sorted(set(_as_times(stated)))
        if not usual:
            return []
        middle = round(float(np.median(np.log2(list(usual.values())))))
        first, last = ((middle + doublings) * STEPS_IN_DOUBLING for doublings in DOUBLINGS)
        return [float(f"{2 ** (step / STEPS_IN_DOUBLING):.3g}") for step in range(first, last + 1)]

    def covers(self, offer: Sequence[Label]) -> bool:
        lowest, highest = self.times[[0, -1]]
        return all(lowest / 2 <= time <= 4 * highest for time in _as_times(offer))

    def takes_over(self, earlier: Sequence[Label]) -> bool:
        return True

    def taken_over(self, outputs: Floats, earlier: Sequence[Label]) -> Floats:
        return curves_at(self.times, outputs, np.array(earlier, np.float64))

    # Labels, targets and answers

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def targets(self, labels: Sequence[Label] | Labels) -> Floats:
        """Pseudo-observations, whose mean for any kind of row is its survival despite censoring.

        So least squares and squared errors work on them as they do on any numbers. They are the
        Kaplan-Meier estimate's infinitesimal jackknife, after Andersen and Pohar Perme.
        """
        observations = np.asarray(labels)
        events, times = observations["event"], observations["time"]
        distinct, place = np.unique(times, return_inverse=True)
        ended = np.bincount(place, events, len(distinct))
        at_risk = np.bincount(place)[::-1].cumsum()[::-1]
        surviving = np.maximum(at_risk - ended, 1)
        curve = np.concatenate([[1], np.cumprod(1 - ended / at_risk)])
        expected = np.concatenate([[0], np.cumsum(ended / (at_risk * surviving))])
        passed = np.searchsorted(distinct, self.times, "right")
        own = (events / surviving[place])[:, None] * (place[:, None] < passed)
        excess = own - expected[np.minimum(place[:, None] + 1, passed)]
        pseudo = curve[passed] * (1 - len(times) * excess)
        return np.asarray(pseudo, np.float32)

    def training_targets(self, labels: Sequence[Label] | Labels) -> Floats:
        """Each row as NaN, its event and its time, by which ``observed`` tells it from a curve."""
        observations = np.asarray(labels)
        targets = np.zeros((len(observations), self.outputs), np.float32)
        targets[:, 0] = np.nan
        targets[:, 1], targets[:, 2] = observations["event"], observations["time"]
        return targets

    def observed(self, targets: Floats) -> Observed:
        """Find the party's own rows among a learner's targets. The others are survival curves."""
        rows = np.isnan(targets[:, 0])
        return Observed(rows, targets[rows, 1] > 0, targets[rows, 2].astype(np.float64))

    def answers(self, outputs: Floats) -> Labels:
        """A risk: the share of the time up to the run's last that a row is expected to lose."""
        widths = np.diff(self.times, prepend=0)
        risks: Labels = (1 - outputs.astype(np.float64)) @ widths / self.times[-1]
        return risks

    def check_labels(self, labels: Labels, role: str) -> None:
        if not are_observations(labels):
            raise SetupError(
                f"In survival, {role} needs an event and a time for each row: scikit-survival's "
                'structured array or, for a file, target = { event = "...", time = "..." }.'
            )

    def check_outputs(self, outputs: Floats) -> None:
        super().check_outputs(outputs)
        if not _are_curves(outputs):
            raise SetupError("The model's predictions are not survival curves.")

    # Describing rows

    def counts(self, targets: Floats) -> list[int]:
        """Its number of events, for every time alike. A count for each would show their times."""
        return [int(self.observed(targets).events.sum())] * self.outputs

    def shares(self, outputs: Floats) -> Floats:
        *senders, _, times = outputs.shape
        return np.full((*senders, times), 1 / times)

    def fold_strata(self, labels: Labels) -> Ints:
        return np.asarray(labels["event"], np.intp)

    def split_strata(self, labels: Labels) -> Ints:
        return self.fold_strata(labels)

    # Sending predictions

    def coarse(self, outputs: Floats, usual: Callable[[], Floats], steps: int = 4) -> Floats:
        """Round the cumulative hazard to levels that are evenly spaced in the logarithm.

        A curve steps down at its party's events, so times that lie close together would show when
        those were. Such times are interpolated between a few that lie far apart.
        """
        times = self.times
        apart = [len(times) - 1]
        for place in reversed(range(len(times))):
            if times[place] * CLOSEST_SENT <= times[apart[0]]:
                apart.insert(0, place)
        with np.errstate(divide="ignore"):
            levels = np.round(np.log(hazards_of(outputs[:, apart])) / LOG_STEP)
        hazards = np.where(levels < -LOG_LEVELS, 0, np.exp(LOG_STEP * levels))
        return curves_at(times, np.exp(-np.maximum.accumulate(hazards, axis=1)), times[apart])

    def blur(self, outputs: Floats, level: Blur, decimals: int) -> Floats:
        rounded = self.coarse(outputs, lambda: outputs)
        return rounded if level == "coarse" else rounded.round(decimals * (level == "rounded"))

    def unpack(self, packed: NDArray[Any], rows: int) -> Floats:
        outputs = super().unpack(packed, rows)
        if not _are_curves(outputs):
            raise BadPredictions("values that are no survival curves")
        return outputs

    # Scoring

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        return self.metrics

    def truth(self, labels: Labels) -> Labels:
        return labels

    def perfect(self, labels: Labels) -> Floats:
        """Survival up to each row's event, and throughout for a censored row."""
        has_ended = labels["event"][:, None] & (labels["time"][:, None] <= self.times)
        return np.asarray(~has_ended, np.float64)

    def baseline(self, labels: Labels) -> Floats:
        """The Kaplan-Meier curve."""
        return self.blind_guess(self.targets(labels))

    def blind_guess(self, targets: Floats) -> Floats:
        return np.asarray(targets.mean(axis=0, dtype=np.float64).clip(0, 1))

    def score(self, labels: Any, outputs: Floats, weights: Any = None) -> float:
        return concordance(labels, self.answers(outputs))

    def squared_errors(self, targets: Floats, outputs: Floats) -> Floats:
        weights = information(targets)
        errors: Floats = np.square(outputs - targets) @ weights
        return errors / (targets.var(axis=0) @ weights or 1.0)

    def examples(self, rows: int) -> tuple[Labels, Labels]:
        times = np.geomspace(self.times[0] / 2, self.times[-1], rows)
        return observations_of(times > 0, times), observations_of(times > 0, times[::-1])

    def outcomes(self, labels: Labels, outputs: Floats) -> Outcomes:
        """Survival to the run's time that is nearest to the rows' median."""
        place = int(np.abs(self.times - np.median(labels["time"])).argmin())
        return Outcomes(outputs[:, place], self.targets(labels)[:, place], f"{self.times[place]:g}")

    def is_off(
        self, true: float, predicted: Mapping[str, float], spread: float, error: float
    ) -> bool:
        return abs(predicted["together"] - true) > max(RISK_OFF_BY * min(true, 1 - true), 4 * error)


def hazards_of(curves: Floats) -> Floats:
    """The cumulative hazards of survival curves. They are finite even where a curve reaches 0."""
    return np.asarray(np.abs(np.log(curves.astype(np.float64).clip(LEAST_SURVIVAL, 1))))


def curves_at(times: Floats, curves: Floats, known: Floats) -> Floats:
    """Interpolate curves from their ``known`` times, with a constant hazard between any two.

    Past the last of those, a row's hazard is its mean until then.

    >>> curves_at(np.array([1, 2, 4]), np.array([[0.25]]), np.array([2])).tolist()
    [[0.5, 0.25, 0.0625]]
    """
    hazards = np.pad(hazards_of(curves), [(0, 0), (1, 0)])
    places = np.interp(times, [0, *known], np.arange(len(known) + 1))
    before = np.minimum(places.astype(np.intp), len(known) - 1)
    between = hazards[:, before] + (places - before) * np.diff(hazards, axis=1)[:, before]
    return np.asarray(np.exp(-between * np.maximum(times / known[-1], 1)), np.float32)


def followed(curves: Floats) -> NDArray[np.bool_]:
    """The times up to the last at which some row's curve, or pseudo-observation, still changes.

    After its last event a party's curves stay flat, whether or not it followed anyone that long.
    Leading axes are kept.

    >>> followed(np.array([[1, 0.9, 0.9, 0.5, 0.5]])).tolist()
    [True, True, True, True, False]
    """
    changes = (np.abs(np.diff(curves, axis=-1, prepend=1)) > FLAT).any(axis=-2)
    return np.asarray(np.flip(np.flip(changes, -1).cumsum(axis=-1), -1) > 0)


def information(targets: Floats) -> Floats:
    """How much pseudo-observations tell of each time: 1 without censoring, and 0 past follow-up."""
    survival = targets.mean(axis=0, dtype=np.float64).clip(0, 1)
    uncensored = (survival * (1 - survival) + FLAT) / (targets.var(axis=0) + FLAT)
    return np.asarray(followed(targets) * np.minimum(uncensored, 1))


def concordance(labels: Labels, risks: Floats) -> float:
    """Harrell's C-index: of the pairs whose order is known, the share that the risks put in order.

    A row that was censored at the time of an event has outlived it. Tied risks count as half.

    >>> concordance(observations_of([True, True, False], [1, 2, 2]), np.array([0.9, 0.1, 0.5]))
    0.6666666666666666
    """
    right = pairs = 0.0
    for _, outlived, credit in ordered_pairs(labels, risks):
        right += credit.sum()
        pairs += outlived.sum()
    return float(right / pairs) if pairs else math.nan


def ordered_pairs(
    labels: Labels, risks: Floats
) -> Iterator[tuple[Ints, NDArray[np.bool_], Floats]]:
    """In batches: some rows with an event, the rows that outlived each, and each pair's credit."""
    events, times = labels["event"], labels["time"]
    batches = 1 + events.sum() * len(times) // PAIRS_AT_ONCE
    for some in np.array_split(np.flatnonzero(events), batches):
        own = times[some, None]
        outlived = (times > own) | ((times == own) & ~events)
        yield some, outlived, outlived * (1 + np.sign(risks[some, None] - risks)) / 2


def _as_times(given: Sequence[Label]) -> list[float]:
    if not all(isinstance(time, int | float) and 0 < time < 1e30 for time in given):
        raise SetupError(f"In survival, classes are times above 0, not {list(given)!r:.60}.")
    return [float(time) for time in given]


def _are_curves(outputs: Floats) -> bool:
    in_range = ((outputs >= 0) & (outputs <= 1 + ROUNDING)).all()
    return bool(in_range and (np.diff(outputs, axis=1) <= ROUNDING).all())
