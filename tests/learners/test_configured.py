"""Estimators as people configure them, with the real libraries."""

from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import ClassVar

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor, SGDClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from flower_cl import (
    LabelSharing,
    Party,
    PredictionSharing,
    SetupError,
    load,
    load_scenario,
    simulate,
)
from flower_cl.client.fitting import guide_of, trained_on
from flower_cl.core.seeds import repeatable
from flower_cl.data.holdings import weights_of
from flower_cl.learners.base import Task
from flower_cl.learners.boosters import booster_of
from flower_cl.learners.inputs import wants_its_columns
from flower_cl.learners.model import Model, learn_own
from flower_cl.party import holdings_of
from tests.helpers import Wire, same_scores

pytestmark = pytest.mark.usefixtures("no_reports")

SOILS = ("clay", "loam", "sand")
_rng = np.random.RandomState(0)
CODES = _rng.randint(3, size=300)
LABELS = np.array(SOILS)[CODES]
TABLE = pd.DataFrame(
    {
        "plot": np.array(["east", "west", "north"])[CODES],
        "soil ph": np.abs(2 * CODES + 1 + _rng.normal(0, 0.4, 300)),
        "zone": _rng.randint(3, size=300),
    }
)
GAPPY = TABLE.assign(plot=TABLE["plot"].mask(_rng.rand(300) < 0.05))
NUMBERS = TABLE[["soil ph", "zone"]]
OWN = np.flatnonzero(CODES[:60] > 0)
"""The party has no clay."""
POOL, LATER = slice(100, 200), slice(200, 300)


def xgboost(**settings):
    from xgboost import XGBClassifier

    return XGBClassifier(**{"n_estimators": 6} | settings)


def lightgbm(**settings):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(**{"n_estimators": 8, "min_child_samples": 3} | settings)


def catboost(**settings):
    from catboost import CatBoostClassifier

    return CatBoostClassifier(iterations=6, depth=2, learning_rate=0.5, **settings)


def histogram(**settings):
    return HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=3, **settings)


def encoded(model):
    words = make_column_transformer((OneHotEncoder(), ["plot"]), remainder=StandardScaler())
    return make_pipeline(words, model)


def party(model, table=TABLE, **options):
    return Party("north", model, (table.iloc[OWN], LABELS[OWN]), pool=table[POOL], **options)


def taught(model, table=TABLE, targets=None, threads=1, **options):
    """Trained alone, and then refitted to its own rows and the pool's, as in a round."""
    north = party(model, table, **options)
    held = holdings_of(north)
    own = held.train

    def build(prepare):
        task = Task(SOILS, seed=0)
        return Model.build(model, task, held.pool, own.rows, None, prepare, guide_of(north))

    with repeatable(0, threads):
        student = trained_on(own, build, None)
        if targets is None:
            targets = 0.55 * student.targets(LABELS[POOL]) + 0.15
        rows = student.features(pd.concat([table.iloc[OWN], table[POOL]]))
        weights = np.concatenate([weights_of(own), np.full(100, 0.9, np.float32)])
        targets = np.concatenate([student.targets(own.labels), targets])
        learn_own(student, rows, targets, weights, np.arange(len(OWN)))
    return student


def by_name():
    from lightgbm import early_stopping

    return {
        "categorical_feature": ["plot", "zone"],
        "callbacks": [early_stopping(2, verbose=False)],
    }


class Picky(ClassifierMixin, BaseEstimator):
    """It can't be cloned, picks a column by name, and takes only whole weights."""

    def __init__(self, **options):
        self.options = options

    def fit(self, X, y, sample_weight=None):
        if sample_weight is not None and sample_weight.dtype.kind != "i":
            raise ValueError("weights are counts")
        self.inner_ = GaussianNB().fit(X[[self.options["column"]]], y, sample_weight)
        return self

    def predict_proba(self, X):
        return self.inner_.predict_proba(X[[self.options["column"]]])


SAND = make_scorer(f1_score, pos_label="sand")
CONFIGURED = {
    "xgboost for two classes": lambda: taught(
        xgboost(early_stopping_rounds=2, eval_metric="logloss", scale_pos_weight=2)
    ),
    "xgboost in a search": lambda: taught(
        GridSearchCV(xgboost(early_stopping_rounds=2), {"max_depth": [2]}, cv=2)
    ),
    "lightgbm for two classes": lambda: taught(
        lightgbm(objective="binary", early_stopping_round=2, metric="binary_logloss")
    ),
    "lightgbm calibrated": lambda: taught(
        CalibratedClassifierCV(encoded(lightgbm(early_stopping_round=2)), cv=2)
    ),
    "catboost in a pipeline": lambda: taught(
        encoded(catboost(od_type="Iter", od_wait=2, class_weights=[1, 2], loss_function="Logloss"))
    ),
    "counts": lambda: taught(MultinomialNB(class_prior=[0.4, 0.6])),
    "codes": lambda: taught(CategoricalNB()),
    "a scorer": lambda: taught(GridSearchCV(LogisticRegression(), {"C": [1]}, scoring=SAND, cv=2)),
    "new categories": lambda: taught(encoded(LogisticRegression())),
    "own class": lambda: taught(Picky(column="soil ph")),
}
NATIVE = {
    "xgboost": lambda: taught(
        xgboost(
            enable_categorical=True,
            early_stopping_rounds=2,
            interaction_constraints=[["plot", "soil ph"]],
        ),
        GAPPY.astype({"plot": "category"}),
    ),
    "lightgbm": lambda: taught(
        lightgbm(monotone_constraints={"soil ph": 1}), GAPPY, fit_params=by_name()
    ),
    "catboost": lambda: taught(catboost(cat_features=["plot"], use_best_model=True), GAPPY),
    "histogram": lambda: taught(
        histogram(categorical_features=["plot"], early_stopping=True), GAPPY
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CONFIGURED)
def test_it_learns_a_class_that_it_lacked_and_leaves_no_trace(name, capfd):
    model = CONFIGURED[name]()
    assert model.score(TABLE[LATER], LABELS[LATER]) > 0.85
    assert tuple(capfd.readouterr()) == ("", "")
    assert not list(Path().iterdir())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NATIVE)
def test_native_categories_read_alike_when_stored_and_exported(name):
    model = NATIVE[name]()
    assert model.features.encoder is None
    assert model.score(GAPPY[LATER], LABELS[LATER]) > 0.85
    later = pd.concat([GAPPY[LATER], GAPPY[:1].assign(plot="unheard of")])
    said = model.predict_proba(later)
    shuffled = later.astype({"plot": pd.CategoricalDtype(["west", "unheard of", "north", "east"])})
    np.testing.assert_array_equal(Model.restore(model.dump()).predict_proba(shuffled), said)
    model.export("out")
    np.testing.assert_allclose(joblib.load("out/model.joblib").predict_proba(later), said, 1e-4)


@pytest.mark.parametrize("library", [xgboost, lightgbm])
def test_a_named_constraint_holds_on_that_column(library):
    def risks(**settings):
        model = Model.build(library(**settings), Task((False, True), seed=0), TABLE)
        model.learn(TABLE, model.targets(CODES == 1))
        rising = TABLE.iloc[[0] * 30].assign(**{"soil ph": np.linspace(0, 6, 30)})
        return np.diff(model.predict_proba(rising)[:, 1])

    assert (risks(monotone_constraints={"soil ph": -1}) <= 0).all()
    assert (risks(monotone_constraints={"Soil pH": 1}) >= 0).all()


@pytest.fixture
def fits(monkeypatch):
    """What each fit of an XGBoost model learned from, and stopped by."""
    from xgboost import XGBClassifier

    seen = []
    fit = XGBClassifier.fit

    def watched(self, X, y, *, sample_weight=None, eval_set=None, **others):
        seen.append((np.asarray(X), np.asarray(eval_set[0][0])))
        return fit(self, X, y, sample_weight=sample_weight, eval_set=eval_set, **others)

    monkeypatch.setattr(XGBClassifier, "fit", watched)
    return seen


def test_it_stops_by_own_rows_that_it_does_not_learn(fits):
    taught(xgboost(early_stopping_rounds=2, enable_categorical=True), NUMBERS)
    for learned, judged in fits:
        assert len(judged) >= 6
        assert set(judged[:, 0]) <= set(NUMBERS["soil ph"].iloc[OWN])
        assert not set(judged[:, 0]) & set(learned[:, 0])


def test_with_no_own_rows_a_row_is_held_out_with_all_its_copies(fits):
    model = Model.build(xgboost(early_stopping_rounds=2), Task(SOILS, seed=0), NUMBERS)
    model.learn(NUMBERS, 0.55 * model.targets(LABELS) + 0.15)
    [(learned, judged)] = fits
    assert len(judged) == 3 * len(set(judged[:, 0])) > 150
    assert not set(judged[:, 0]) & set(learned[:, 0])


def test_validation_rows_pass_through_the_pipeline(fits):
    model = make_pipeline(StandardScaler(), xgboost(early_stopping_rounds=2))
    student = taught(model, NUMBERS, validation=(NUMBERS[LATER], LABELS[LATER]))
    scaled = student.learner.fitted[0].transform(NUMBERS[LATER])
    np.testing.assert_array_equal(fits[1][1], scaled)
    assert len(fits[0][1]) == (CODES[LATER] > 0).sum()  # alone, it knew no clay


def test_a_model_that_splits_its_own_rows_gets_none_twice():
    class Counting(SGDClassifier):
        sizes: ClassVar = []

        def fit(self, X, y, sample_weight=None):
            self.sizes.append(len(X))
            return super().fit(X, y, sample_weight=sample_weight)

    taught(Counting(early_stopping=True))
    assert Counting.sizes == [len(OWN), len(OWN) + 100]


def test_priors_and_weights_stay_with_their_classes():
    priors = taught(GaussianNB(priors=[0.2, 0.8])).learner.fitted.class_prior_
    assert priors[2] == pytest.approx(4 * priors[1])
    assert 0.1 < priors[0] < 0.4
    weighed = taught(catboost(class_weights={"sand": 3, "loam": 2})).learner.fitted
    assert weighed.get_all_params()["class_weights"] == [1, 2, 3]


def test_a_class_of_one_pool_row_breaks_nothing():
    codes = np.maximum(CODES[POOL], 1)
    codes[0] = 0
    targets = np.eye(3, dtype=np.float32)[codes]
    wrapped = taught(CalibratedClassifierCV(LogisticRegression(), cv=3), targets=targets)
    with pytest.warns(UserWarning, match="rows that it has of 'clay'"):
        quadratic = taught(QuadraticDiscriminantAnalysis(), NUMBERS, targets)
    assert wrapped.learner.known.tolist() == quadratic.learner.known.tolist() == [1, 2]


def test_a_model_of_counts_takes_targets_below_zero():
    north = Party("north", PoissonRegressor(), (NUMBERS[:50], CODES[:50]), pool=NUMBERS)
    model = Model.build(north.model, Task((), seed=0), NUMBERS, context=guide_of(north))
    model.learn(NUMBERS, model.targets(CODES - 0.2))
    assert model.score(NUMBERS, CODES) > 0.3


def test_metadata_routing_changes_nothing():
    weights = {"sample_weight": np.arange(1, len(OWN) + 1)}
    off = taught(encoded(LogisticRegression()), fit_params=weights).predict_proba(TABLE)
    with config_context(enable_metadata_routing=True):
        on = taught(encoded(LogisticRegression()), fit_params=weights).predict_proba(TABLE)
    np.testing.assert_array_equal(on, off)


def test_threads_are_the_partys():
    settings = [
        (lightgbm(), "n_jobs", 2),
        (xgboost(n_jobs=1), "n_jobs", 1),
        (catboost(thread_count=8), "thread_count", 2),
        (RandomForestClassifier(2, n_jobs=-1), "n_jobs", 2),
    ]
    for model, name, count in settings:
        assert taught(model, NUMBERS, threads=2).learner.fitted.get_params()[name] == count


@pytest.mark.parametrize(
    ("model", "arguments", "remedy"),
    [
        (xgboost, {"eval_set": []}, "as the party's validation"),
        (xgboost, {"early_stopping_rounds": 3}, "to the model itself"),
        (xgboost, {"base_margin": np.zeros(len(OWN))}, "a value for each row"),
        (GaussianNB, {"sample_weight": [1, 2]}, "sample_weight has shape"),
        (lambda: encoded(GaussianNB()), {"gaussian__x": 1}, "Did you mean 'gaussiannb'"),
        (lambda: catboost(cat_features=["plots"]), None, "Did you mean 'plot'"),
        (lambda: histogram(monotonic_cst={"zone": 1}), None, "use XGBoost or LightGBM"),
        (lambda: LogisticRegression(solver="liblinear"), None, "OneVsRestClassifier"),
        (lambda: GaussianNB(priors=[1.0]), None, "one for each class"),
        (lambda: SVC(kernel="precomputed"), None, "as a function"),
        (lambda: GridSearchCV(SVC(), {}, cv=GroupKFold(2)), None, "a number of folds"),
    ],
)
def test_what_cannot_work_is_refused_before_any_fit(model, arguments, remedy):
    north = party(model(), fit_params=arguments)
    with pytest.raises(SetupError, match=remedy):
        Model.build(north.model, Task(SOILS, seed=0), TABLE, context=guide_of(north))


# Whole runs


def test_a_party_that_is_rebuilt_for_every_message_gives_the_same_numbers():
    model = lightgbm(early_stopping_round=2)
    arguments = {"categorical_feature": ["plot"], "sample_weight": np.arange(len(OWN))}
    test = (GAPPY[LATER], LABELS[LATER])
    validation = (GAPPY[80:100], LABELS[80:100])
    parties = [
        party(model, GAPPY, fit_params=arguments, validation=validation, test=test),
        Party("south", xgboost(), (GAPPY[60:80], LABELS[60:80]), pool=GAPPY[POOL], test=test),
    ]
    strategy = PredictionSharing(rounds=2, block=2, validation_share=0, parties=["north", "south"])
    at_once = simulate(strategy, parties, workers=1)
    Wire(parties).start(replace(strategy, out="rebuilt"))
    same_scores(at_once, load("rebuilt"))
    assert at_once.scores.loc["north", "together"] > at_once.scores.loc["north", "alone"]


def test_base_models_stop_early_and_take_their_own_weights():
    weights = np.where(LABELS[OWN] == "sand", 9.0, 1.0)
    parties = [
        party(catboost(cat_features=["plot"], early_stopping_rounds=2), ensemble=GaussianNB()),
        Party(
            "south",
            GaussianNB(),
            (TABLE.iloc[OWN], LABELS[OWN]),
            fit_params={"sample_weight": weights},
            ensemble=xgboost(early_stopping_rounds=2),
        ),
    ]
    oracle = pd.Series(LABELS)
    strategy = LabelSharing(oracle=oracle, budget=20, batch_size=20)
    result = simulate(strategy, parties, TABLE[POOL], test=(TABLE[LATER], LABELS[LATER]), workers=1)
    assert (result.scores["together"] > 0.9).all()


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_a_brought_booster_reads_its_categories_from_a_file(library):
    order = pd.CategoricalDtype(["west", "north", "east"])
    typed = TABLE[["zone", "soil ph", "plot"]].astype({"plot": order, "zone": "category"})
    if library == "catboost":
        fitted = catboost(verbose=0, allow_writing_files=False)
        fitted.fit(typed[:60], CODES[:60], cat_features=["zone", "plot"])
    else:
        fitted = xgboost(enable_categorical=True) if library == "xgboost" else lightgbm(verbose=-1)
        fitted.fit(typed[:60], CODES[:60])
    TABLE.to_csv("pool.csv", index=False)
    pool = pd.read_csv("pool.csv")
    model = Model.adopt(fitted, pool, None, None)
    np.testing.assert_allclose(model.predict_proba(pool), fitted.predict_proba(typed), 1e-5)


def test_a_scenario_gives_arguments_and_categories_from_files():
    GAPPY[POOL].to_csv("pool.csv", index=False)
    GAPPY[:60].assign(soil=LABELS[:60]).to_csv("own.csv", index=False)
    typed = GAPPY.astype({"plot": "category"})
    xgboost(enable_categorical=True).fit(typed[:20], CODES[:20]).save_model("booster.json")
    Path("scenario.toml").write_text("""
        strategy = { rounds = 1, block = 2, validation_share = 0, calibrate = false }
        data = { pool = "pool.csv", test = "own.csv", target = "soil" }
        [[party]]
        name = "north"
        train = "own.csv"
        model = "catboost:CatBoostClassifier"
        params = { iterations = 6, depth = 2, class_weights = { sand = 2 } }
        fit_params = { cat_features = ["zone"], early_stopping_rounds = 2 }
        [[party]]
        name = "south"
        train = "own.csv"
        model = "xgboost:XGBClassifier"
        model_file = "booster.json"
    """)
    scenario = load_scenario("scenario.toml")
    result = simulate(scenario.strategy, scenario.parties, workers=1)
    assert (result.scores["together"] > 0.8).all()
    assert result.models["north"].learner.fitted.get_cat_feature_indices() == [0, 2]


def lightgbms_names(setting):
    from lightgbm.basic import _ConfigAliases

    return _ConfigAliases.get_sorted(setting)


def test_lightgbm_stops_after_the_rounds_that_were_found_under_any_of_its_names():
    names = lightgbms_names("num_iterations")
    assert len(names) >= 11
    for name, patience in zip(names, cycle(lightgbms_names("early_stopping_round"))):
        booster = lightgbm(verbose=-1, n_jobs=1, **{name: 9, patience: 2})
        assert booster_of(booster).wants_validation({})
        booster_of(booster).stop_after(3, {})
        assert booster.fit(NUMBERS, CODES > 0).booster_.num_trees() == 3


@pytest.mark.filterwarnings("error")
def test_lightgbms_settings_by_column_count_under_any_of_its_names():
    for name in lightgbms_names("monotone_constraints"):
        model = taught(lightgbm(**{name: {"soil ph": 1}}))
        assert model.learner.fitted.get_params()[name] == [0, 1, 0]
    for name in lightgbms_names("categorical_feature"):
        fitted = taught(lightgbm(**{name: ["zone"]})).learner.fitted
        assert booster_of(fitted).fitted_categories() == [0, 2]
    for name in lightgbms_names("feature_contri"):
        assert wants_its_columns(lightgbm(**{name: [1, 1, 0.5]}), {})


def test_lightgbms_seed_and_threads_count_under_any_of_its_names():
    for seed, threads in zip(cycle(lightgbms_names("seed")), lightgbms_names("num_threads")):
        used = taught(lightgbm(**{seed: 7, threads: 8})).learner.fitted.booster_.params
        assert {used.get(name) for name in lightgbms_names("seed")} - {None} == {7}
        assert used["num_threads"] == 1
