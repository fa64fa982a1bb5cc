"""A party leaves with probabilities that fit what happens, whatever its kind of model."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from flower_cl import CollectiveLearning, LabelSharing, Party, PredictionSharing, load, simulate
from flower_cl.client.calibration import Trial, calibrate, calibrate_to, column_distance
from flower_cl.core.arrays import one_hot
from tests.helpers import EXACT, POOL, TEST, Consortium, net, own, quick, trio

pytestmark = pytest.mark.usefixtures("no_reports")

RANDOM = np.random.RandomState(0)


def customers(count, rng=RANDOM):
    """About one in nine leaves. The third column repeats the first, which misleads naive Bayes."""
    rows = rng.normal(size=(count, 2)).astype(np.float32)
    leaves = rng.rand(count) < expit(rows @ [1.2, 0.6] - 2.6)
    return np.column_stack([rows, rows[:, 0]]), leaves.astype(int)


def as_outputs(risks):
    return np.column_stack([1 - risks, risks])


UNSEEN, LEAVES = customers(6000)


@pytest.fixture(scope="module")
def banks():
    """Each kind of model's risks: alone, with its peers, and with its peers and calibrated."""
    models = {
        "logistic": LogisticRegression(),
        "tree": DecisionTreeClassifier(),
        "margins": LinearSVC(),
        "no weights": KNeighborsClassifier(),
        "bayes": GaussianNB(),
        "net": quick(nn.Sequential(nn.LazyLinear(8), nn.ReLU(), nn.LazyLinear(2)), epochs=5),
    }
    rng = np.random.RandomState(1)
    parties = [Party(name, model, customers(1000, rng)) for name, model in models.items()]
    pool, _ = customers(1500, rng)

    def risks(**settings):
        strategy = PredictionSharing(**{"rounds": 3, "block": 25, "keep_own": False, **settings})
        trained = simulate(strategy, parties, pool, workers=1).models
        return {name: model.predict_proba(UNSEEN)[:, 1] for name, model in trained.items()}

    return risks(rounds=0), risks(calibrate=False), risks()


def test_every_kind_of_model_gives_a_rare_outcome_its_true_share(banks):
    _, _, together = banks
    for name, risks in together.items():
        # Three standard errors of the share in the party's own thousand rows.
        assert risks.mean() == pytest.approx(LEAVES.mean(), abs=0.031), name
    assert np.mean(list(together.values())) == pytest.approx(LEAVES.mean(), rel=0.1)


def test_every_kind_of_model_has_a_lower_log_loss(banks):
    alone, uncalibrated, together = banks
    for name, risks in together.items():
        assert log_loss(LEAVES, risks) < log_loss(LEAVES, alone[name]) + 0.01, name
        # A net is well calibrated already, and a fit to a thousand rows adds a little noise.
        assert log_loss(LEAVES, risks) < log_loss(LEAVES, uncalibrated[name]) + 0.006, name


def test_the_gain_in_ranking_is_kept(banks):
    alone, uncalibrated, together = (
        np.mean([roc_auc_score(LEAVES, risks) for risks in stage.values()]) for stage in banks
    )
    assert together > alone
    assert together > uncalibrated - 0.005


def test_with_many_classes_the_log_loss_falls_and_the_accuracy_does_not():
    parties = [*trio(), Party("net", quick(net()), own(3))]
    rows, digits = TEST

    def models(**settings):
        strategy = PredictionSharing(rounds=2, block=40, keep_own=False, **settings)
        return simulate(strategy, parties, POOL, workers=1).models

    before = models(calibrate=False)
    after = models()
    losses = [
        np.mean([log_loss(digits, model.predict_proba(rows)) for model in run.values()])
        for run in (before, after)
    ]
    assert losses[1] < 0.7 * losses[0]
    for name in after:
        assert after[name].score(*TEST) > before[name].score(*TEST) - 0.01


def test_a_stored_model_keeps_its_calibration_and_gives_the_reported_score():
    strategy = PredictionSharing(rounds=1, metric="log-loss", keep_own=False)
    result = simulate(strategy, trio(), POOL, test=TEST, out="run", workers=1)
    stored = load("run").models["c"]
    assert stored.calibration.slope < 0.7
    score = log_loss(TEST[1], stored.predict_proba(TEST[0]))
    assert score == pytest.approx(result.scores.loc["c", "together"], abs=1e-4)


def test_test_labels_do_not_affect_the_calibration():
    def calibrations(labels):
        strategy = PredictionSharing(rounds=1, block=5)
        result = simulate(strategy, trio(), POOL[:100], test=(TEST[0], labels), workers=1)
        return [model.calibration for model in result.models.values()]

    honest = calibrations(TEST[1])
    assert any(honest)
    assert calibrations(TEST[1][::-1]) == honest


def test_a_papers_method_is_left_as_published():
    result = simulate(CollectiveLearning(rounds=1, block=20), trio(), POOL, workers=1)
    assert [model.calibration for model in result.models.values()] == [None] * 3


def test_a_standalone_model_that_has_only_margins_is_calibrated_to_the_collective():
    consortium = Consortium(pool=600)
    rows, labels = consortium.test

    def loss(**settings):
        strategy = LabelSharing(oracle=consortium.oracle, budget=40, batch_size=40, **settings)
        parties = consortium.parties(trained=False, ensemble=LinearSVC(C=1e-4), disclosure=EXACT)
        models = simulate(strategy, parties, workers=1).models.values()
        return np.mean([log_loss(labels, model.predict_proba(rows)) for model in models])

    assert loss() < loss(calibrate=False) - 0.03


def test_a_fit_undoes_a_known_distortion():
    rng = np.random.RandomState(0)
    risks = expit(rng.normal(-2, 1.5, 20_000))
    truth = one_hot((rng.rand(len(risks)) < risks).astype(int), 2)
    distorted = as_outputs(expit(3 * logit(risks) - 1))
    mended = calibrate_to(distorted, truth)(distorted)[:, 1]
    assert np.abs(mended - risks).mean() < 0.01


def trial_of(own_risks, own_labels, pool_risks, peers_share, distance):
    mix = np.array([1 - peers_share, peers_share])
    return Trial(
        as_outputs(own_risks), one_hot(own_labels, 2), as_outputs(pool_risks), mix, distance
    )


def test_rows_that_were_picked_by_class_calibrate_to_the_pseudo_labels_mix():
    rng = np.random.RandomState(0)
    pool = expit(rng.normal(-1.6, 1.5, 4000))
    others = expit(rng.normal(-1.6, 1.5, 4000))
    labels = (rng.rand(4000) < others).astype(int)
    picked = np.concatenate([np.flatnonzero(labels)[:320], np.flatnonzero(1 - labels)[:80]])
    trial = trial_of(others[picked], labels[picked], pool, peers_share=0.25, distance=0.1)
    assert calibrate(trial)(trial.on_pool)[:, 1].mean() == pytest.approx(0.25, abs=0.01)


def test_a_party_with_other_people_than_the_pools_calibrates_for_its_own():
    rng = np.random.RandomState(0)
    young = expit(rng.normal(-2, 1, 2000))
    labels = (rng.rand(2000) < young / 4).astype(int)
    trial = trial_of(young, labels, expit(rng.normal(-1, 1, 2000)), peers_share=0.3, distance=0.7)
    assert calibrate(trial)(trial.outputs)[:, 1].mean() == pytest.approx(labels.mean(), rel=0.1)


def test_picking_by_class_is_not_taken_for_another_population():
    rows, leaves = customers(4000, np.random.RandomState(0))
    only_leavers = rows[2000:][leaves[2000:] == 1]
    assert 0 < column_distance(only_leavers, rows[:2000]) < 1 - leaves.mean()
    assert column_distance(rows[2000:2100], rows[:2000]) < 0
