"""What is particular to each boosting library, with the real libraries."""

import subprocess
import sys
from itertools import cycle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin

from flower_cl import (
    load_scenario,
    simulate,
)
from flower_cl.learners.boosters import BOOSTERS, booster_of
from flower_cl.learners.boosters.base import Booster
from flower_cl.learners.inputs import wants_its_columns
from flower_cl.learners.model import Model
from flower_cl.tasks import Task
from tests.learners.soils import (
    CODES,
    INCOMPLETE,
    LABELS,
    LATER,
    NUMBERS,
    POOL,
    TABLE,
    catboost,
    histogram,
    lightgbm,
    refitted,
    xgboost,
)
from tests.sources import ROOT

pytestmark = pytest.mark.usefixtures("no_reports")


def by_name():
    from lightgbm import early_stopping

    return {
        "categorical_feature": ["plot", "zone"],
        "callbacks": [early_stopping(2, verbose=False)],
    }


NATIVE = {
    "xgboost": lambda: refitted(
        xgboost(
            enable_categorical=True,
            early_stopping_rounds=2,
            interaction_constraints=[["plot", "soil ph"]],
        ),
        INCOMPLETE.astype({"plot": "category"}),
    ),
    "lightgbm": lambda: refitted(
        lightgbm(monotone_constraints={"soil ph": 1}), INCOMPLETE, fit_params=by_name()
    ),
    "catboost": lambda: refitted(catboost(cat_features=["plot"], use_best_model=True), INCOMPLETE),
    "histogram": lambda: refitted(
        histogram(categorical_features=["plot"], early_stopping=True), INCOMPLETE
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NATIVE)
def test_native_categories_read_alike_when_stored_and_exported(name):
    model = NATIVE[name]()
    assert model.features.encoder is None
    assert model.score(INCOMPLETE[LATER], LABELS[LATER]) > 0.85
    later = pd.concat([INCOMPLETE[LATER], INCOMPLETE[:1].assign(plot="unheard of")])
    predicted = model.predict_proba(later)
    shuffled = later.astype({"plot": pd.CategoricalDtype(["west", "unheard of", "north", "east"])})
    np.testing.assert_array_equal(Model.restore(model.dump()).predict_proba(shuffled), predicted)
    model.export("out")
    np.testing.assert_allclose(
        joblib.load("out/model.joblib").predict_proba(later), predicted, 1e-4
    )


@pytest.mark.parametrize("library", [xgboost, lightgbm])
def test_a_named_constraint_holds_on_that_column(library):
    def risks(**settings):
        model = Model.build(library(n_jobs=1, **settings), Task((False, True), seed=0), TABLE)
        model.learn(TABLE, model.targets(CODES == 1))
        rising = TABLE.iloc[[0] * 30].assign(**{"soil ph": np.linspace(0, 6, 30)})
        return np.diff(model.predict_proba(rising)[:, 1])

    assert (risks(monotone_constraints={"soil ph": -1}) <= 0).all()
    assert (risks(monotone_constraints={"Soil pH": 1}) >= 0).all()


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_a_pretrained_booster_reads_its_categories_from_a_file(library):
    order = pd.CategoricalDtype(["west", "north", "east"])
    typed = TABLE[["zone", "soil ph", "plot"]].astype({"plot": order, "zone": "category"})
    if library == "catboost":
        fitted = catboost(verbose=0, allow_writing_files=False, thread_count=1)
        fitted.fit(typed[:60], CODES[:60], cat_features=["zone", "plot"])
    else:
        fitted = xgboost(enable_categorical=True) if library == "xgboost" else lightgbm(verbose=-1)
        fitted.set_params(n_jobs=1).fit(typed[:60], CODES[:60])
    TABLE.to_csv("pool.csv", index=False)
    pool = pd.read_csv("pool.csv")
    model = Model.adopt(fitted, pool, None, None)
    np.testing.assert_allclose(model.predict_proba(pool), fitted.predict_proba(typed), 1e-5)


def test_a_scenario_gives_arguments_and_categories_from_files():
    INCOMPLETE[POOL].to_csv("pool.csv", index=False)
    INCOMPLETE[:60].assign(soil=LABELS[:60]).to_csv("own.csv", index=False)
    typed = INCOMPLETE.astype({"plot": "category"})
    xgboost(enable_categorical=True, n_jobs=1).fit(typed[:20], CODES[:20]).save_model(
        "booster.json"
    )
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
        model = refitted(lightgbm(**{name: {"soil ph": 1}}))
        assert model.learner.fitted.get_params()[name] == [0, 1, 0]
    for name in lightgbms_names("categorical_feature"):
        fitted = refitted(lightgbm(**{name: ["zone"]})).learner.fitted
        assert booster_of(fitted).fitted_categories() == [0, 2]
    for name in lightgbms_names("feature_contri"):
        assert wants_its_columns(lightgbm(**{name: [1, 1, 0.5]}), {})


def test_lightgbms_seed_and_threads_count_under_any_of_its_names():
    for seed, threads in zip(cycle(lightgbms_names("seed")), lightgbms_names("num_threads")):
        used = refitted(lightgbm(**{seed: 7, threads: 8})).learner.fitted.booster_.params
        assert {used.get(name) for name in lightgbms_names("seed")} - {None} == {7}
        assert used["num_threads"] == 1


def test_importing_the_adapters_imports_no_boosting_library():
    program = "import sys, flower_cl.learners.boosters; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "flower_cl.learners.boosters.catboost" in loaded
    assert not {"xgboost", "lightgbm", "catboost"} & set(loaded)


class Newcomer(ClassifierMixin, BaseEstimator):
    """An estimator from a library that has its own names for everything."""

    def __init__(self, factors=None, patience=0, cores=0):
        self.factors, self.patience, self.cores = factors, patience, cores

    def fit(self, X, y, watch=None):
        self.types_ = X.dtypes.astype(str).tolist()
        self.watched_ = watch
        self.classes_ = np.unique(y)
        return self


class NewcomerAdapter(Booster):
    module = Newcomer.__module__
    thread_settings = ("cores",)
    category_setting = "factors"
    validation_keywords = ("watch",)
    stopping_settings = ("patience",)

    def validation_arguments(self, validation):
        return {"watch": validation.rows}

    def rounds_taken(self):
        return None


def test_a_new_booster_needs_only_an_adapter_in_the_table(request):
    BOOSTERS.append(NewcomerAdapter)
    request.addfinalizer(BOOSTERS.pop)
    validation = (TABLE[LATER], LABELS[LATER])
    fitted = refitted(Newcomer(factors=["zone"], patience=2), validation=validation).learner.fitted
    assert fitted.types_ == ["category", "float64", "category"]
    assert fitted.factors == (0, 2)
    assert fitted.watched_["soil ph"].tolist() == TABLE["soil ph"][LATER].tolist()
    assert fitted.cores == 1
