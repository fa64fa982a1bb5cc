import numpy as np
import pytest
from scipy import special, stats

from flower_cl.evaluation.assessments import over_seeds
from flower_cl.evaluation.changes import change_of
from flower_cl.metrics.assessment import Assessment, Score, ScoredRows
from flower_cl.metrics.bootstrap import PairedBootstrap, margins_of
from flower_cl.metrics.scoring import Metric, as_metric
from flower_cl.tasks.classification import Classification
from flower_cl.tasks.regression import Regression


def two_models(rows, width, seed=0, skills=(1.0, 1.6)):
    """Their errors are partly the same, which is what pairing is for."""
    rng = np.random.RandomState(seed)
    shared = rng.normal(size=(rows, width))
    noises = [shared + 0.5 * rng.normal(size=shared.shape) for _ in skills]
    if width == 1:
        labels = 100 + 3 * rng.normal(size=rows)
        return (
            labels,
            Regression(),
            [labels[:, None] + x / k for k, x in zip(skills, noises, strict=True)],
        )
    labels = rng.choice(width, rows, p=special.softmax(-np.arange(width)))
    truth = np.eye(width)[labels]
    outputs = [special.softmax(k * truth + x, axis=1) for k, x in zip(skills, noises, strict=True)]
    return labels, Classification(range(width)), [x.astype(np.float32) for x in outputs]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", [*Classification.metrics, *Regression.metrics])
def test_the_sums_give_each_metric_itself(name):
    for width in [1] if name in Regression.metrics else [2, 3]:
        labels, kind, (outputs, _) = two_models(600, width)
        as_they_are = PairedBootstrap(labels, kind)._measure(name)(outputs)[0]
        in_levels = name in {"auc", "average-precision"}
        expected = Metric(name)(labels, outputs, kind)
        assert as_they_are == pytest.approx(expected, abs=0.03 if in_levels else 1e-6)


@pytest.mark.parametrize(
    ("metric", "rows", "width"),
    [
        ("accuracy", 300, 3),
        ("log-loss", 2000, 2),
        ("average-precision", 700, 2),
        ("r2", 150, 1),
        (lambda true, said: np.abs(true - said).mean(), 6000, 1),
    ],
)
def test_the_interval_is_scipys(metric, rows, width):
    labels, kind, (alone, together) = two_models(rows, width)
    metric = as_metric(metric, kind)

    def gain(drawn):
        before, after = (metric(labels[drawn], x[drawn], kind) for x in (alone, together))
        return before - after if metric.is_loss else after - before

    options = {"n_resamples": 300, "method": "percentile", "random_state": 0}
    low, high = stats.bootstrap([np.arange(rows)], gain, **options).confidence_interval
    score = ScoredRows(labels, kind, {"alone": alone, "together": together}).scores(metric)[0]
    assert (score.low, score.high) == pytest.approx((low, high), abs=0.2 * (high - low))


def test_noise_is_seldom_called_a_change():
    called = 0
    for seed in range(200):
        labels, kind, (alone, together) = two_models(200, 2, seed, skills=(1, 1))
        metric = Metric("accuracy")
        shifts = PairedBootstrap(labels, kind).shifts(metric, alone, together)
        below, above = margins_of(metric, shifts)
        gain = metric(labels, together, kind) - metric(labels, alone, kind)
        called += gain > below + 1e-9 or gain < -above - 1e-9
    assert 0 < called <= 16


def test_two_rows_of_a_rare_class_are_no_gain_in_balanced_accuracy():
    labels = (np.arange(300) < 20).astype(int)
    alone = np.eye(2)[(np.arange(300) >= 297).astype(int)]
    together = np.eye(2)[(np.arange(300) < 2).astype(int)]
    scored = ScoredRows(labels, Classification([0, 1]), {"alone": alone, "together": together})
    assert change_of(scored.scores(Metric("balanced-accuracy"))[0]) == "no clear change"


@pytest.mark.parametrize(
    ("rows", "corrected", "change"),
    [
        (300, 0, "no clear change"),
        (300, 2, "no clear change"),
        (300, 9, "gained"),
        (12, 6, "no interval"),
    ],
)
def test_a_few_corrected_rows_are_no_gain(rows, corrected, change):
    labels = np.arange(rows) % 2
    alone = np.eye(2)[np.where(np.arange(rows) < 10, 1 - labels, labels)]
    together = np.concatenate([np.eye(2)[labels[:corrected]], alone[corrected:]])
    scored = ScoredRows(labels, Classification([0, 1]), {"alone": alone, "together": together})
    assert change_of(scored.scores(Metric("accuracy"))[0]) == change


def test_the_figures_of_a_small_case():
    labels = np.array(["no"] * 6 + ["yes"] * 2)
    risks = np.array([0.1, 0.1, 0.1, 0.1, 0.4, 0.6, 0.4, 0.6])
    scored = ScoredRows(
        labels, Classification(["no", "yes"]), {"together": np.column_stack([1 - risks, risks])}
    )
    scores = {score.metric: score for score in scored.scores(Metric("auc"))}
    assert [scores[x].baseline for x in ("auc", "accuracy", "brier")] == [0.5, 0.75, 0.1875]
    assert (scores["accuracy"].together, scores["accuracy"].gain) == (0.75, None)
    no, yes = scored.targets()
    assert (yes.true, yes.predicted["together"]) == pytest.approx((0.25, 0.3))
    assert (no.recall["together"], yes.recall["together"]) == pytest.approx((5 / 6, 0.5))
    assert scored.reliability().label == "yes"
    np.testing.assert_allclose(scored.reliability().points["together"], [(0.1, 0), (0.5, 0.5)])


@pytest.mark.parametrize(
    ("gains", "change"),
    [([0.05, 0.05, 0.06], "gained"), ([0.2, -0.1, 0.06], "no clear change")],
)
def test_seeds_that_disagree_widen_the_interval_and_none_narrow_it(gains, change):
    about = {"party": "a", "family": "", "exchange": "", "task": "classification", "rows": {}}
    scores = [
        Score(metric="accuracy", alone=0.5, together=0.5 + x, low=x - 0.03, high=x + 0.03)
        for x in gains
    ]
    (mean,) = over_seeds([Assessment(**about, scores=[score]) for score in scores]).scores
    assert mean.gain == pytest.approx(np.mean(gains))
    assert mean.high - mean.low > 0.06
    assert change_of(mean) == change
