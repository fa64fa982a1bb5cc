"""Direction and scale, wherever a score is used. scikit-learn gives the expected values."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import get_scorer, make_scorer

from flower_cl import (
    Disclosure,
    LabelSharing,
    Party,
    PredictionSharing,
    SetupError,
    load,
    simulate,
)
from flower_cl.cli.display import show_results
from flower_cl.evaluation.report.page import write_report
from flower_cl.evaluation.scores import standings
from flower_cl.evaluation.verdict import Verdict
from flower_cl.metrics.scoring import as_metric
from flower_cl.tasks.classification import Classification
from flower_cl.tasks.regression import Regression
from tests.evaluation.pages import Page
from tests.helpers import POOL, TEST, Consortium, Wire, Y, cli, own, trio

RNG = np.random.RandomState(0)
ROWS = RNG.randn(700, 3)
PRICES = ROWS @ [3.0, -2.0, 1.0] + 0.3 * RNG.randn(700)
RARE = (PRICES + 2 * RNG.randn(700) > 4).astype(int)


def my_error(truth, guesses):
    return np.abs(truth - guesses).mean()


def my_ranking(y_true, y_score):
    return metrics.average_precision_score(y_true, y_score)


def percent(truth, guesses):
    return 100 * np.mean(truth == guesses)


def regress(unit=1.0, out=None, **settings):
    """The party "bad" always answers its mean."""
    prices = PRICES * unit
    models = {"good": LinearRegression(), "fair": Ridge(30), "bad": DummyRegressor()}
    parties = [
        Party(name, model, (ROWS[place:150:3], prices[place:150:3]))
        for place, (name, model) in enumerate(models.items())
    ]
    strategy = PredictionSharing(**{"rounds": 1, "block": 4, **settings})
    held_out = (ROWS[300:400], prices[300:400])
    test = (ROWS[400:], prices[400:])
    return simulate(strategy, parties, ROWS[150:300], validation=held_out, test=test, out=out)


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("flower_cl.runtime.simulation.write_report_if_possible", lambda *_: None)


@pytest.mark.parametrize(
    ("given", "scorer", "name"),
    [
        ("log-loss", "neg_log_loss", "log-loss"),
        (metrics.log_loss, "neg_log_loss", "log-loss"),
        (partial(metrics.log_loss, labels=[0, 1]), "neg_log_loss", "custom-loss"),
        ("neg_brier_score", "neg_brier_score", "brier"),
        (get_scorer("neg_brier_score"), "neg_brier_score", "brier"),
        (metrics.average_precision_score, "average_precision", "average-precision"),
        (my_ranking, "average_precision", "custom"),
        (partial(metrics.roc_auc_score, average="macro"), "roc_auc", "custom"),
        ("matthews_corrcoef", "matthews_corrcoef", "matthews_corrcoef"),
        (make_scorer(metrics.recall_score), "recall", "custom"),
        ("mae", "neg_mean_absolute_error", "mae"),
        ("rmse", "neg_root_mean_squared_error", "rmse"),
        (metrics.mean_squared_error, "neg_mean_squared_error", "mse"),
        ("neg_median_absolute_error", "neg_median_absolute_error", "neg_median_absolute_error"),
        (my_error, "neg_mean_absolute_error", "custom-loss"),
        (make_scorer(my_error, greater_is_better=False), "neg_mean_absolute_error", "custom-loss"),
        (make_scorer(my_error), "neg_mean_absolute_error", "custom-loss"),
    ],
)
def test_each_way_to_give_a_metric_gives_scikit_learns_number(given, scorer, name):
    if scorer.endswith("error"):
        labels, kind = PRICES, Regression()
        model = Ridge(300).fit(ROWS, labels)
        outputs = model.predict(ROWS)[:, None]
    else:
        labels, kind = RARE, Classification([0, 1])
        model = LogisticRegression().fit(ROWS, labels)
        outputs = model.predict_proba(ROWS)
    metric = as_metric(given, kind)
    assert (metric.name, metric.is_loss) == (name, scorer.startswith("neg_"))
    expected = abs(get_scorer(scorer)(model, ROWS, labels))
    assert metric(labels, outputs, kind) == pytest.approx(expected)


def passing_on(function, **settings):
    return lambda *pair: function(*pair, **settings)


def by_hand_log_loss(t, p):
    return -np.mean(t * np.log(p) + (1 - t) * np.log(1 - p))


def by_hand_g_mean(t, p):
    return np.sqrt((t * p).sum() / t.sum() * ((1 - t) * (1 - p)).sum() / (1 - t).sum())


WORDS = np.where(RARE, "fraud", "ok")
THIRDS = np.digitize(PRICES, [-2, 2])
WEIGHTS = RNG.rand(700)


@pytest.mark.parametrize(
    ("function", "labels", "gets", "name"),
    [
        (lambda y_true, y_pred: metrics.roc_auc_score(y_true, y_pred), RARE, "second", "custom"),
        (passing_on(metrics.roc_auc_score), RARE + 1, "second", "custom"),
        (passing_on(metrics.roc_auc_score), WORDS, "second", "custom"),
        (partial(passing_on(metrics.roc_auc_score, max_fpr=0.1)), RARE, "second", "custom"),
        (passing_on(metrics.roc_auc_score, sample_weight=WEIGHTS), RARE, "second", "custom"),
        (passing_on(metrics.roc_auc_score, multi_class="ovr"), THIRDS, "columns", "custom"),
        (lambda t, p: 1 - metrics.roc_auc_score(t, p), RARE, "second", "custom-loss"),
        (lambda t, p: metrics.roc_auc_score(t == "fraud", p[:, 0]), WORDS, "columns", "custom"),
        (lambda t, y_proba: metrics.roc_auc_score(t, y_proba[:, 1]), RARE, "columns", "custom"),
        (passing_on(metrics.average_precision_score), RARE == 1, "second", "custom"),
        (passing_on(metrics.log_loss), RARE, "second", "custom-loss"),
        (passing_on(metrics.log_loss), THIRDS, "columns", "custom-loss"),
        (lambda t, p: -metrics.log_loss(t, p), RARE, "second", "custom"),
        (by_hand_log_loss, RARE, "second", "custom-loss"),
        (passing_on(metrics.brier_score_loss), RARE, "second", "custom-loss"),
        (lambda t, p: metrics.f1_score(t, p > 0.2), RARE, "second", "custom"),
        (passing_on(metrics.f1_score), RARE, "labels", "custom"),
        (passing_on(metrics.mean_absolute_error), THIRDS, "labels", "custom-loss"),
        (passing_on(metrics.mean_squared_error), RARE + 1, "labels", "custom-loss"),
        (lambda t, p: np.mean(t == np.round(p)), RARE + 1, "labels", "custom"),
        (lambda t, p: np.mean(t == p.astype(int)), RARE, "labels", "custom"),
        (lambda t, p: 2 * (t * p).sum() / (t + p).sum(), RARE, "labels", "custom"),
        (my_error, RARE, "labels", "custom-loss"),
        (percent, WORDS, "labels", "custom"),
    ],
)
def test_a_function_gets_the_input_that_it_is_written_for(function, labels, gets, name):
    model = LogisticRegression(C=0.01).fit(ROWS[:, :2], labels)
    said = model.predict_proba(ROWS[:, :2])
    forms = {"labels": model.predict(ROWS[:, :2]), "second": said[:, 1], "columns": said}
    classes = model.classes_.tolist()
    metric = as_metric(function, Classification(classes))
    assert metric(labels, said, Classification(classes)) == pytest.approx(
        function(labels, forms[gets])
    )
    assert metric.name == name


@pytest.mark.parametrize(
    ("function", "classes", "message"),
    [
        (by_hand_g_mean, [0, 1], "y_proba.*make_scorer"),
        (passing_on(metrics.average_precision_score, pos_label="a"), ["a", "b"], "that of 'a'"),
        (passing_on(metrics.brier_score_loss, pos_label="a"), ["a", "b"], "that of 'a'"),
    ],
)
def test_a_function_whose_input_is_in_doubt_is_refused(function, classes, message):
    with pytest.raises(SetupError, match=message):
        as_metric(function, Classification(classes))


def test_many_classes_and_rows_that_lack_some():
    model = LogisticRegression().fit(*own(0, 200))
    rows, labels = TEST[0][TEST[1] < 4], TEST[1][TEST[1] < 4]
    said = model.predict_proba(rows)
    classes = list(range(10))
    right = np.eye(10)[labels]
    expected = {
        "log-loss": metrics.log_loss(labels, said, labels=classes),
        "brier": np.square(said - right).sum(axis=1).mean(),
        "average-precision": metrics.average_precision_score(right[:, :4], said[:, :4]),
    }
    for name, score in expected.items():
        metric = as_metric(name, Classification(classes))
        assert metric(labels, said, Classification(classes)) == pytest.approx(score)
    with pytest.warns(UserWarning, match="no score for some rows"):
        assert (
            as_metric("roc_auc_ovr", Classification(classes))(labels, said, Classification(classes))
            is None
        )


def test_among_words_average_precision_is_that_of_the_rarer():
    words = np.where(RARE, "fraud", "ok")
    said = LogisticRegression().fit(ROWS, words).predict_proba(ROWS)
    metric = as_metric("average-precision", Classification(["fraud", "ok"]))
    expected = metrics.average_precision_score(RARE, said[:, 0])
    assert metric(words, said, Classification(["fraud", "ok"])) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("agreed", "its_own", "message"),
    [
        ("rmse", None, "doesn't fit classification"),
        ("precision", None, "doesn't fit these 10 classes"),
        (metrics.f1_score, None, "f1_score doesn't fit"),
        (metrics.hinge_loss, None, "needs margins"),
        ("logloss", None, "scorer's name, or one of .*log-loss"),
        ("accuracy", "mae", "doesn't fit classification"),
        ("custom", metrics.zero_one_loss, 'lower is better.*metric = "custom-loss"'),
        ("custom-loss", percent, "higher is better"),
    ],
)
def test_a_metric_that_cannot_work_is_refused_before_training(
    agreed, its_own, message, monkeypatch
):
    monkeypatch.setattr("flower_cl.learners.model.Model.learn", None)
    with pytest.raises(SetupError, match=message):
        simulate(PredictionSharing(metric=agreed), trio(metric=its_own), POOL, test=TEST)


def test_a_function_that_cannot_be_tried_counts_as_a_score_with_a_warning():
    weighted = partial(metrics.accuracy_score, sample_weight=np.ones(len(TEST[1])))
    strategy = PredictionSharing(metric=weighted, rounds=0)
    with pytest.warns(UserWarning, match="higher is taken to be better"):
        result = simulate(strategy, trio()[:1], POOL, test=TEST, validation=TEST)
    assert result.scores["alone"]["a"] == np.mean(result.models["a"].predict(TEST[0]) == TEST[1])


@pytest.mark.parametrize("metric", [metrics.mean_squared_error, my_error])
def test_the_lowest_loss_gets_the_weight_in_any_units(metric):
    runs = (regress(unit, metric=metric, consensus="score") for unit in (1e-4, 1e5))
    small, large = (result.summary["listening"] for result in runs)
    assert small["bad"]["good"] > 0.9 > small["bad"]["fair"] > small["bad"]["bad"]
    assert small["bad"] == pytest.approx(large["bad"], abs=1e-3)


@pytest.mark.parametrize("metric", ["log-loss", "brier"])
def test_a_loss_on_probabilities_weighs_the_better_party_more(metric):
    sharp, *_ = trio()
    vague = replace(sharp, name="vague", model=LogisticRegression(C=0.001))
    strategy = PredictionSharing(metric=metric, rounds=1, block=2, teacher=False)
    heard = simulate(strategy, [sharp, vague], POOL, validation=own(5)).summary["listening"]
    assert heard["vague"]["a"] > 0.8


def test_a_sealed_run_weighs_a_loss_as_an_open_one_does():
    in_the_open, sealed = (regress(metric="mae", exchange=x) for x in ("open", "sealed"))
    assert sealed.scores.equals(in_the_open.scores)


@pytest.mark.parametrize("metric", ["mse", lambda *pair: -metrics.mean_squared_error(*pair)])
def test_in_a_sum_a_squared_error_weighs_as_r2_does(metric):
    rows = ROWS[:20]
    by_r2, by_error = (
        regress(1e5, metric=x, exchange="summed", keep_own=False).models["fair"].predict(rows)
        for x in ("r2", metric)
    )
    assert by_error == pytest.approx(by_r2, rel=1e-4)


@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_only_a_party_whose_loss_rose_keeps_its_own(unit):
    def mislead_good(heard):
        best = heard.predictions[heard.names.index("good")]
        return -best if heard.listener == "good" else best

    parties = regress(unit, metric="rmse", consensus=mislead_good).summary["parties"]
    assert [parties[name]["kept_own"] for name in ("good", "fair")] == [True, False]


def weights_among(parties):
    strategy = PredictionSharing(rounds=1, block=2, keep_own=False, calibrate=False)
    return simulate(strategy, parties, POOL[:100], validation=own(5)).summary["listening"]


@pytest.fixture(scope="module")
def usual_weights():
    return weights_among(trio())


@pytest.mark.parametrize("its_own", [percent, "log-loss", metrics.zero_one_loss])
def test_a_partys_metric_on_another_scale_changes_no_weight(its_own, usual_weights):
    a, b, c = trio()
    assert weights_among([a, replace(b, metric=its_own), c]) == usual_weights


def test_a_partys_own_metric_decides_whether_it_was_hurt():
    def hide_zeros(heard):
        return np.eye(10)[np.where(Y[400:800] == 0, 8, Y[400:800])]

    def zeros_missed(truth, guesses):
        return np.mean(guesses[truth == 0] != 0)

    a = Party("a", LogisticRegression(), own(2, 20))
    parties = [a, replace(a, name="wary", metric=zeros_missed)]
    strategy = PredictionSharing(rounds=1, consensus=hide_zeros)
    result = simulate(strategy, parties, POOL, validation=own(1, 190))
    assert [party["kept_own"] for party in result.summary["parties"].values()] == [False, True]


@pytest.mark.parametrize("exchange", ["open", "sealed"])
def test_a_partys_kappa_below_zero_is_not_impossible(exchange):
    rows, labels = own(5)
    parties = trio(metric=metrics.cohen_kappa_score, validation=(rows, (labels + 1) % 10))
    strategy = PredictionSharing(
        rounds=1, block=2, exchange=exchange, keep_own=False, calibrate=False
    )
    result = simulate(strategy, parties, POOL[:60])
    assert result.history["validation"].min() < 0
    assert result.history["left_out"].isna().all()


def test_a_negative_loss_is_impossible():
    def boast(name, request, reply):
        if name == "b" and hasattr(reply, "score"):
            return reply.model_copy(update={"score": -1.0})
        return None

    strategy = PredictionSharing(parties=list("abc"), rounds=0, metric="log-loss")
    with pytest.raises(Exception, match="impossible score"):
        Wire(trio(pool=POOL), boast).start(strategy)


def test_a_loss_is_shown_as_the_loss_and_lower_is_a_gain(capsys):
    result = regress(1e-4, out="run", metric="neg_mean_absolute_error")
    before, after = result.scores.loc["fair"]
    guesses = result.models["fair"].predict(ROWS[400:])
    assert after == pytest.approx(my_error(PRICES[400:] * 1e-4, guesses))
    assert after < before
    show_results([result.summary], Path("run"))
    for text in (capsys.readouterr().out, Page("run/report.html").text):
        assert f"+{before - after:.6f}" in text
        assert "MAE (lower is better)" in text


def test_the_verdict_names_the_party_whose_loss_rose():
    usual = {"scored_on": "test", "kept_own": False, "rounds_left_out": 0, "alone": 0.5}
    usual["standalone"] = None
    parties = {"up": usual | {"together": 0.6}, "down": usual | {"together": 0.2}}
    summary = {"metric": "log-loss", "parties": parties}
    assert Verdict.of(standings([summary]), summary, {}).lines[:2] == [
        "1 of 2 parties scored better together, but that may be chance. "
        "Mean log loss (lower is better) went from 0.500 alone to 0.400 together.",
        "'up' scored worse together, by 0.100.",
    ]


def test_a_study_keeps_a_small_loss_and_names_it():
    for name, part in {"a": slice(40), "pool": slice(40, 140), "test": slice(140, 240)}.items():
        table = np.column_stack([ROWS[part], PRICES[part] * 1e-6])
        np.savetxt(f"{name}.csv", table, "%.12f", ",", header="u,v,w,y", comments="")
    Path("s.toml").write_text(
        '[strategy]\nmetric = "mae"\nrounds = 0\n'
        '[data]\ntarget = "y"\npool = "pool.csv"\ntest = "test.csv"\n'
        '[[party]]\nname = "a"\nmodel = "sklearn.linear_model:Ridge"\ntrain = "a.csv"\n'
    )
    Path("study.toml").write_text('scenario = "s.toml"\n')
    printed = cli("study", "study.toml", "--jobs", 1).output
    (run,) = Path("runs/studies/runs").iterdir()
    assert "MAE (lower is better)" in printed
    assert f"{load(run).scores['alone']['a']:.9f}" in printed


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    ("exchange", "disclosure"),
    [("summed", Disclosure()), ("sealed", Disclosure(scores=False))],
)
def test_a_coordinator_with_no_scores_shows_no_nan_and_no_empty_section(
    exchange, disclosure, capsys
):
    strategy = PredictionSharing(rounds=1, block=2, exchange=exchange, keep_own=False)
    simulate(strategy, trio(disclosure=disclosure), POOL[:60], test=TEST, out="run")
    shutil.rmtree("run/parties")  # as where the parties are sites
    result = load("run")
    show_results([result.summary], Path("run"))
    page = Page(write_report(Path("run"), [Path("run")]))
    for text in (capsys.readouterr().out, repr(result), page.text):
        assert "nan" not in text.lower()
        assert ("In summed exchange" in " ".join(text.split())) == (exchange == "summed")
    for absent in ("Gain", "Learning curves", "Who learned", "Agreement"):
        assert absent not in page.text


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    ("disclosure", "settings"),
    [
        (Disclosure(predictions="labels"), {}),
        (Disclosure(predictions="rounded", max_views=0), {"exchange": "sealed"}),
        (Disclosure(), {"precision": "8-bit"}),
    ],
)
def test_joint_predictions_give_the_reported_score(disclosure, settings):
    world = Consortium(pool=60)
    strategy = LabelSharing(
        oracle=world.oracle, budget=20, batch_size=20, metric="log-loss", **settings
    )
    simulate(strategy, world.parties(disclosure=disclosure)[:2], out="run")
    result = load("run")
    rows, labels = world.test
    for name, reported in result.scores["together"].items():
        loss = metrics.log_loss(labels, result.predict_proba(rows, name))
        assert loss == pytest.approx(reported, rel=1e-5)


def test_evaluate_fn_is_not_given_the_untrained_arrays_to_score():
    strategy = PredictionSharing(parties=list("abc"), rounds=0)
    with pytest.warns(UserWarning, match="evaluate_fn is not called.*no global model"):
        result = Wire(trio(pool=POOL)).start(strategy, evaluate_fn=lambda *_: 1 / 0)
    assert result.evaluate_metrics_serverapp == {}
