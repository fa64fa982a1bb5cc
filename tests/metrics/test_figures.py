"""An assessment's figures by column and by risk group."""

import numpy as np
import pytest
from scipy import stats
from sksurv.nonparametric import kaplan_meier_estimator

from flower_cl.data.records import observations_of, records_of
from flower_cl.metrics.assessment import ScoredRows
from flower_cl.metrics.figures import figures_of
from flower_cl.metrics.scoring import Metric, as_metric
from flower_cl.tasks.columns import MultiOutput
from tests.metrics.test_tasks import SURVIVAL, patients, tags


def figures(labels, kind, models, metric, train=None):
    outputs = dict(zip(("alone", "together"), models, strict=True))
    return figures_of(ScoredRows(labels, kind, outputs), as_metric(metric, kind), train)


@pytest.mark.parametrize(
    ("case", "metric"),
    [
        (tags(500, columns=6), "auc"),
        (tags(120), lambda true, said: np.mean(true == said)),
        (patients(450), "c-index"),
        (patients(150), "integrated-brier"),
    ],
    ids=["auc", "function", "c-index", "integrated-brier"],
)
def test_the_interval_is_scipys(case, metric):
    labels, kind, (alone, together) = case
    score = figures(*case, metric)["scores"][0]
    metric = as_metric(metric, kind)

    def gain(drawn):
        before, after = (metric(labels[drawn], x[drawn], kind) for x in (alone, together))
        return before - after if metric.is_loss else after - before

    options = {"n_resamples": 200, "method": "percentile", "random_state": 0}
    low, high = stats.bootstrap([np.arange(len(labels))], gain, **options).confidence_interval
    assert score.gain == pytest.approx(gain(np.arange(len(labels))))
    assert (score.low, score.high) == pytest.approx((low, high), abs=0.2 * (high - low))


def test_own_and_new_labels_are_scored_apart():
    labels, kind, (alone, together) = tags()
    alone[:, 1:] = together[:, 2] = np.nan
    found = figures(labels, kind, (alone, together), "auc", records_of({"tag0": [0, 1, None]}))
    own, learned, unknown = found["columns"]
    assert [(x.had, x.train) for x in found["columns"]] == [(True, 2), (False, 0), (False, 0)]
    assert own.rows == np.isfinite(labels["tag0"]).sum()
    assert own.true == pytest.approx(np.nanmean(labels["tag0"]))
    assert found["own_score"] == own.score
    assert (learned.score.alone, list(learned.predicted)) == (0.5, ["together"])
    assert (unknown.score.together, unknown.predicted) == (0.5, {})
    assert found["new_score"].together == pytest.approx((learned.score.together + 0.5) / 2)
    assert found["scores"][0].together == pytest.approx(Metric("auc")(labels, together, kind))


def test_a_column_of_a_few_rows_leaves_the_mean_an_interval():
    rng = np.random.RandomState(0)
    values = rng.randn(100, 2) + 0.1
    models = [values + noise * rng.randn(100, 2) for noise in (0.5, 0.1)]
    values[4:, 1] = np.nan
    labels = records_of({"full": values[:, 0], "sparse": values[:, 1]})
    found = figures(labels, MultiOutput(["full", "sparse"]), models, "r2")
    assert [column.score.low is None for column in found["columns"]] == [False, True]
    assert found["scores"][0].high - found["scores"][0].low < 1e4


def test_risk_groups_are_kaplan_meiers_at_the_runs_times():
    labels, kind, (_, curves) = patients(90)
    constant = np.tile(kind.baseline(labels), (90, 1))
    found = figures(labels, kind, (constant, curves), "c-index")["curves"]
    assert [(x.risk, x.rows) for x in found.groups["alone"]] == [("middle", 90)]
    low, middle, high = found.groups["together"]
    assert low.rows + middle.rows + high.rows == 90
    highest = np.argsort(kind.answers(curves))[-high.rows :]
    times, curve = kaplan_meier_estimator(labels["event"][highest], labels["time"][highest])
    assert high.observed[:3] == pytest.approx([1, curve[times <= 2][-1], curve[times <= 4][-1]])
    assert high.predicted == pytest.approx(curves[highest].mean(axis=0))
    assert len(low.observed) < len(found.times)  # nobody was followed to time 1000


def test_a_handful_of_rows_have_no_curves():
    labels, kind, models = patients(9)
    assert figures(labels, kind, models, "c-index")["curves"] is None


def test_rows_with_no_event_have_no_c_index():
    _, _, models = patients(30)
    labels = observations_of(np.zeros(30), np.arange(1, 31))
    ranking, brier = figures(labels, SURVIVAL, models, "c-index")["scores"]
    assert (ranking.together, brier.together is None) == (None, False)
