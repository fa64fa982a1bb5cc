import pytest

from flower_cl.evaluation.concerns import concerns
from flower_cl.evaluation.scores import standings
from flower_cl.evaluation.verdict import Verdict
from flower_cl.metrics.assessment import Assessment, Reliability, Score, Target

ABOUT = {"family": "", "exchange": "", "task": "classification", "rows": {}}
GAIN = Score(metric="auc", alone=0.7, together=0.8, baseline=0.5, low=0.05, high=0.15)


def rates(true, predicted, party="a", error=0.001):
    targets = [
        Target(label=str(place), true=x, spread=0.3, predicted={"together": y}, error=error)
        for place, (x, y) in enumerate(zip(true, predicted, strict=True))
    ]
    watched = Reliability(label="0" if len(true) == 2 else None)
    return Assessment(party=party, **ABOUT, scores=[GAIN], targets=targets, reliability=watched)


@pytest.mark.parametrize(
    ("true", "predicted", "error", "is_raised"),
    [
        ([0.151, 0.849], [0.064, 0.936], 0.01, True),
        ([0.151, 0.849], [0.064, 0.936], 0.05, False),
        ([0.151, 0.849], [0.14, 0.86], 0.001, False),
        ([0.02, 0.49, 0.49], [0.004, 0.498, 0.498], 0.001, True),
        ([0.1] * 10, [0.16, 0.07, 0.07] + [0.1] * 7, 0.001, False),
        ([0.01] * 100, [0.025, 0.005, 0] + [0.01] * 97, 0.001, False),
        ([0.01] * 100, [0.05] + [0] * 4 + [0.01] * 95, 0.001, True),
    ],
)
def test_a_mean_risk_is_off_by_much_and_by_more_than_chance(true, predicted, error, is_raised):
    assert bool(concerns(rates(true, predicted, error=error))) == is_raised


@pytest.mark.parametrize(
    ("together", "margin", "said"),
    [
        (0.51, 0.2, []),
        (0.6, 0.2, ["'a' may be worse together in log loss (0.500 to 0.600)."]),
        (0.6, 0.05, ["'a' is clearly worse together in log loss (0.500 to 0.600)."]),
    ],
)
def test_a_gain_comes_with_any_large_rise_in_log_loss(together, margin, said):
    ends = {"low": 0.5 - together - margin, "high": 0.5 - together + margin}
    loss = Score(metric="log-loss", alone=0.5, together=together, **ends)
    own = Assessment(party="a", **ABOUT, scores=[GAIN, loss])
    assert [concern.text for concern in concerns(own)] == said


def test_of_many_parties_the_worst_are_named_first():
    risks = {f"p{number}": 0.3 + number / 100 for number in range(9)}
    assessments = {x: rates([0.1, 0.9], [risk, 1 - risk], x) for x, risk in risks.items()}
    scores = {"alone": 0.7, "together": 0.8, "standalone": None, "scored_on": "test"}
    usual = scores | {"kept_own": False, "rounds_left_out": 0}
    summary = {"metric": "auc", "parties": dict.fromkeys(risks, usual)}
    alarms = Verdict.of(standings([summary], assessments), summary, assessments).alarms
    assert alarms[0].startswith("'p8' predicts")
    assert alarms[-1].endswith("'p1', 'p0' too.")
