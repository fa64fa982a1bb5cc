"""Metrics for several labels, several numbers and survival, against the libraries' own."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics
from sksurv import metrics as theirs
from sksurv.nonparametric import kaplan_meier_estimator

from flower_cl import SetupError
from flower_cl.data.records import observations_of, records_of
from flower_cl.metrics.bootstrap import PairedBootstrap
from flower_cl.metrics.builtin import bounds, has_units, merits
from flower_cl.metrics.censored import kaplan_meier
from flower_cl.metrics.scoring import Metric, PartyMetrics, as_metric
from flower_cl.tasks.columns import MultiLabel, MultiOutput
from flower_cl.tasks.survival import Survival

SURVIVAL = Survival([0.25, 2, 4, 8, 16, 1000])


def tags(rows=200, columns=3, seed=0, gaps=0.3):
    """Labels with gaps, their task, and two models. The columns share much of their noise."""
    rng = np.random.RandomState(seed)
    truth = (rng.randn(rows, 1) + 0.5 * rng.randn(rows, columns) > 0.4).astype(float)
    noises = [rng.randn(rows, 1) + 0.3 * rng.randn(rows, columns) for _ in range(2)]
    models = [special.expit(k * (truth - 0.5) + x) for k, x in zip((1, 2), noises, strict=True)]
    truth[rng.rand(rows, columns) < gaps] = np.nan
    names = [f"tag{place}" for place in range(columns)]
    return records_of(dict(zip(names, truth.T, strict=True))), MultiLabel(names), models


def patients(rows=200, seed=0):
    """Whole-numbered times, so that events and censorings are tied, and two models' curves."""
    rng = np.random.RandomState(seed)
    risks = rng.randn(rows)
    ends, leaves = np.ceil(rng.exponential(8 * np.exp(-risks))), np.ceil(rng.exponential(12, rows))
    guesses = [(risks + noise * rng.randn(rows)).round(1) for noise in (1.5, 0.5)]
    curves = [np.exp(-np.exp(x)[:, None] * SURVIVAL.times / 8) for x in guesses]
    return observations_of(ends <= leaves, np.minimum(ends, leaves)), SURVIVAL, curves


def my_ranking(y_true, y_score):
    return metrics.roc_auc_score(y_true, y_score)


def my_concordance(labels, risks):
    return theirs.concordance_index_censored(labels["event"], labels["time"], risks)[0]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("auc", metrics.roc_auc_score),
        ("log-loss", metrics.log_loss),
        ("recall", lambda true, risks: metrics.recall_score(true, risks > 0.5)),
        (metrics.matthews_corrcoef, lambda x, risks: metrics.matthews_corrcoef(x, risks > 0.5)),
        (my_ranking, metrics.roc_auc_score),
    ],
)
def test_a_metric_is_the_mean_over_each_labels_own_rows(given, expected):
    labels, kind, (outputs, _) = tags()
    scores = []
    for name, risks in zip(kind.classes, outputs.T, strict=True):
        known = ~np.isnan(labels[name])
        scores.append(expected(labels[name][known], risks[known]))
    assert as_metric(given, kind)(labels, outputs, kind) == pytest.approx(np.mean(scores))


def test_a_label_with_no_answer_is_skipped_and_one_that_the_model_lacks_is_the_baseline():
    labels = records_of({"a": [0, 1, 1], "b": [0, 1, 0], "same": [1, 1, 1], "none": [None] * 3})
    kind = MultiLabel(["a", "b", "same", "none"])
    outputs = np.array([[0.1, np.nan, 0.5, 0.5], [0.8, np.nan, 0.5, 0.5], [0.9, np.nan, 0.5, 0.5]])
    assert Metric("auc")(labels, outputs, kind) == 0.75
    assert Metric("auc")(labels[:1], outputs[:1], kind) is None


def test_several_numbers_are_scored_each_on_its_own_scale():
    labels = records_of({"small": [1, 2, 3, None], "large": [1000, 3000, None, 2000]})
    kind = MultiOutput(["small", "large"])
    outputs = np.array([[1, np.nan], [2, np.nan], [3, np.nan], [9, np.nan]])
    assert Metric("r2")(labels, outputs, kind) == 0.5
    loss = as_metric(lambda true, said: np.abs(true - said).max(), kind)
    assert (loss.is_loss, loss(labels, outputs, kind)) == (True, 500)
    assert loss.shortfall(500, labels, kind) == 500
    assert loss.skill(500.5, labels, kind) == 0


@pytest.mark.parametrize("seed", range(3))
def test_survival_metrics_are_scikit_survivals(seed):
    labels, kind, (curves, _) = patients(seed=seed)
    harrells = my_concordance(labels, kind.answers(curves))
    assert Metric("c-index")(labels, curves, kind) == pytest.approx(harrells)
    brier = theirs.integrated_brier_score(labels, labels, curves[:, 1:-1], kind.times[1:-1])
    assert Metric("integrated-brier")(labels, curves, kind) == pytest.approx(brier)
    times, curve = kaplan_meier_estimator(labels["event"], labels["time"])
    np.testing.assert_allclose(kaplan_meier(labels, times), curve)


def test_a_short_follow_up_is_scored_at_the_times_that_it_spans():
    labels = observations_of([True, False, False], [1, 3, 3])
    curves = np.full((3, 6), 0.75)
    brier = Metric("integrated-brier")
    assert brier(labels, curves, SURVIVAL) == pytest.approx((0.75**2 + 2 * 0.25**2) / 3)
    assert brier(labels[1:], curves[1:], SURVIVAL) is None
    assert Metric("c-index")(labels[1:], curves[1:], SURVIVAL) is None


@pytest.mark.parametrize("name", Survival.metrics)
def test_the_bootstraps_sums_give_the_survival_metrics(name):
    labels, kind, (curves, _) = patients(600)
    as_they_are = PairedBootstrap(labels, kind)._measure(name)(curves)[0]
    assert as_they_are == pytest.approx(Metric(name)(labels, curves, kind))


def test_the_integrated_brier_score_is_a_loss_without_units():
    labels, kind, _ = patients()
    metric = PartyMetrics.of("integrated-brier", None, kind).run
    assert metric.is_loss
    assert not has_units(metric.name)
    assert merits(metric.name, np.array([0.25])).tolist() == [0.75]
    assert bounds("c-index") == (0, 1)
    constant = metric(labels, np.tile(kind.baseline(labels), (len(labels), 1)), kind)
    assert metric.skill(constant, labels, kind) == 0


@pytest.mark.parametrize("known", [SURVIVAL, Survival()])
def test_a_users_function_gets_events_times_and_risks(known):
    labels, kind, (curves, _) = patients()
    metric = as_metric(my_concordance, known)
    assert (metric.name, metric.is_share, metric.tried) == ("custom", True, True)
    assert metric(labels, curves, kind) == pytest.approx(Metric("c-index")(labels, curves, kind))


@pytest.mark.parametrize(
    "given",
    [
        "auc",
        "neg_median_absolute_error",
        metrics.r2_score,
        theirs.concordance_index_censored,
        lambda y, risks: theirs.concordance_index_censored(y["event"], y["time"], risks),
    ],
)
def test_a_metric_that_cannot_score_survival_is_refused(given):
    with pytest.raises(SetupError, match="doesn't fit survival"):
        as_metric(given, SURVIVAL)
