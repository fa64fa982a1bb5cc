"""Survival curves are blended by their senders' events, fit and follow-up."""

import numpy as np
import pytest
from sksurv.linear_model import CoxPHSurvivalAnalysis

from flower_cl import Disclosure, Party, PredictionSharing, simulate
from flower_cl.data.records import observations_of
from flower_cl.methods.prediction_sharing.heard import SenderPredictions, build_heard
from flower_cl.methods.prediction_sharing.teacher import Teacher
from flower_cl.tasks.survival import Survival, concordance
from tests.cheats import AGGREGATOR

pytestmark = pytest.mark.usefixtures("no_reports")

RNG = np.random.RandomState(0)
ROWS = RNG.normal(size=(2000, 8))
RISKS = np.exp(ROWS[:, 0] - 0.5 * ROWS[:, 1])
ENDS = RNG.exponential(10 / RISKS)
POOL, TEST = ROWS[800:950], slice(1000, None)
KIND = Survival([1, 2, 4, 8, 16])


def observed(rows, follow_up=20.0):
    return observations_of(ENDS[rows] < follow_up, np.minimum(ENDS[rows], follow_up))


def party(number, size=40, follow_up=20.0, sign=1, **more):
    own = slice(100 * number, 100 * number + size)
    train = (sign * ROWS[own], observed(own, follow_up))
    return Party(f"p{number}", CoxPHSurvivalAnalysis(alpha=1.0), train, serves="pool", **more)


def run(parties, rounds=2, more=None, **settings):
    strategy = PredictionSharing(rounds=rounds, block=3, **settings)
    return simulate(strategy, parties, POOL, workers=1, **(more or {}))


def c_index(result, name):
    return concordance(observed(TEST), result.models[name].predict(ROWS[TEST]))


def curves(risks, until=np.inf):
    return np.exp(-np.outer(risks, np.minimum(KIND.times, until)) / 10).astype(np.float32)


def blended(rule, **by_name):
    senders = {x: SenderPredictions(y, 0.7, [events] * 5) for x, (y, events) in by_name.items()}
    heard = build_heard("a", 0, dict.fromkeys(senders, 1.0), senders, "c-index", KIND)
    aggregator = AGGREGATOR.model_copy(update={"task": "survival", "consensus": rule})
    targets = aggregator.aggregate([heard])[0]
    KIND.check_outputs(targets)
    return targets


@pytest.mark.parametrize("rule", ["class-wise", "score", "even", "agreement", "robust"])
def test_a_short_follow_up_or_no_event_doesn_t_raise_late_survival(rule):
    true = curves(RISKS[:200])
    short, none = curves(RISKS[:200], until=2), np.ones_like(true)
    targets = blended(rule, a=(true, 30), b=(true, 30), c=(short, 30), d=(none, 0))
    np.testing.assert_allclose(targets.mean(axis=0), true.mean(axis=0), atol=0.01)
    np.testing.assert_allclose(targets, true, atol=0.04)


def test_senders_count_by_their_events():
    right, wrong = curves(RISKS[:200]), curves(RISKS[200:400])
    targets = blended("class-wise", a=(wrong, 2), b=(right, 40))
    assert np.corrcoef(targets[:, 2], right[:, 2])[0, 1] > 0.99


def test_with_no_events_anywhere_the_curves_stay_at_one():
    flat = np.ones((20, 5), np.float32)
    np.testing.assert_allclose(blended("class-wise", a=(flat, 0), b=(flat, 0)), flat, atol=1e-6)


@pytest.mark.parametrize("exchange", ["sealed", "summed"])
def test_small_regions_learn_from_the_others(exchange):
    quiet = party(1, 100, disclosure=Disclosure(class_counts=False))
    parties = [party(0, 100), quiet, party(2, 20, follow_up=2.0), party(3, 20, 1e-3)]
    parties.append(Party("new", CoxPHSurvivalAnalysis(alpha=1.0)))
    times = list(KIND.classes)
    result = run(parties, exchange=exchange, classes=times)
    best = concordance(observed(TEST), RISKS[TEST])
    for name, model in result.models.items():
        assert c_index(result, name) > best - 0.03
        late = model.outputs(ROWS[TEST])[:, -1].mean()
        assert late == pytest.approx(np.mean(ENDS[TEST] > times[-1]), abs=0.08)


@pytest.mark.parametrize("exchange", ["sealed", "summed"])
def test_partners_whose_risks_are_reversed_do_no_harm(exchange, decisions):
    parties = [party(0, 80), party(1, 100, sign=-1), party(2, 100, sign=-1)]
    result = run(parties, exchange=exchange)
    assert decisions["p0"].verdict == "kept its own"
    assert set(decisions["p0"].left_out) == ({"p1", "p2"} if exchange == "sealed" else set())
    assert c_index(result, "p0") > 0.7


def test_a_later_run_may_have_other_times(tmp_path):
    small = party(2, 12)
    run([party(0, 100), small], classes=[2, 4, 8], more={"out": tmp_path / "first"})
    later = {"start_from": tmp_path / "first", "more": {"out": tmp_path / "later"}}
    result = run([small], rounds=1, classes=[1, 3, 9, 12], **later)
    assert result.models["p2"].classes_.tolist() == [1, 3, 9, 12]
    assert c_index(result, "p2") > c_index(run([small], rounds=0), "p2") + 0.02


@pytest.mark.parametrize("exchange", ["sealed", "summed"])
def test_a_party_may_withhold_its_number_of_events(exchange):
    train = (ROWS[:40], observed(slice(40)))
    disclosure = Disclosure(class_counts=False)
    quiet = Party("quiet", CoxPHSurvivalAnalysis(), train, disclosure=disclosure)
    result = run([quiet, party(1), party(2)], rounds=1, exchange=exchange)
    assert c_index(result, "quiet") > 0.6


def test_only_many_events_choose_the_teachers_share(monkeypatch):
    shares = []
    choose = Teacher.choose

    def watched(*arguments):
        settings = choose(*arguments)
        shares.append(settings.share)
        return settings

    monkeypatch.setattr(Teacher, "choose", watched)
    run([party(0, 30), party(1, 700)], rounds=1)
    few_events, right_model = shares
    assert few_events == 0.5
    assert right_model < 0.3
