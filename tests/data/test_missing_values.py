"""One table gives one answer, from its file, from pandas, from a saved model and by predict."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from flower_cl import Model, Task, load, load_scenario
from tests.helpers import ROOT, cli

pytestmark = pytest.mark.usefixtures("no_reports")

CARE = ["clinic", "home", "ward"]
SCENARIO = """
[strategy]
rounds = 0
validation_share = 0
{strategy}
[data]
pool = "rows.csv"
target = "care"
{data}
[[party]]
name = "north"
train = "rows.csv"
model = "sklearn.linear_model:LogisticRegression"
"""


def write(symptoms, labels=CARE, ages=("30", "30", "30"), data="", strategy=""):
    lines = [",".join(cells) for cells in zip(ages, symptoms, labels, strict=True)]
    Path("rows.csv").write_text("\n".join(["age,symptom,care", *lines * 4]) + "\n")
    Path("scenario.toml").write_text(SCENARIO.format(data=data, strategy=strategy))


def routes():
    """The rows of rows.csv as a scenario reads them, and as pandas does in its usual ways."""
    as_typed = {"keep_default_na": False}
    frames = {
        "pandas": pd.read_csv("rows.csv"),
        "pandas, as typed": pd.read_csv("rows.csv", **as_typed),
        "pandas, nullable": pd.read_csv("rows.csv", **as_typed).convert_dtypes(),
    }
    frames = {route: frame.drop(columns="care") for route, frame in frames.items()}
    return {"file": load_scenario("scenario.toml").parties[0].pool, **frames}


def saved(rows, source=None):
    model = Model.build(source or LogisticRegression(), Task(tuple(CARE), 0), rows, rows)
    return Model.restore(model.learn(rows, model.targets(CARE * 4)).dump())


def pipeline():
    encoder = make_column_transformer((OneHotEncoder(), ["symptom"]))
    return make_pipeline(encoder, LogisticRegression())


def predicted(*words):
    done = cli("predict", *words)
    return pd.read_csv(io.StringIO(done.stdout), keep_default_na=False)


@pytest.mark.parametrize("word", ["none", "None", "Nat", "NA", "null", "?", "-", ""])
def test_every_route_in_and_every_route_out_give_one_answer(word):
    write([word, "mild", "severe"])
    tables = routes()
    expected = saved(tables["file"]).predict_proba(tables["file"])
    assert expected.argmax(axis=1).tolist() == [0, 1, 2] * 4
    for trained_on, rows in tables.items():
        model = saved(rows)
        for route, given in tables.items():
            said = model.predict_proba(given)
            np.testing.assert_allclose(said, expected, atol=1e-4, err_msg=f"{trained_on}, {route}")


@pytest.mark.parametrize("word", ["none", "None", "NA", "?"])
def test_a_pipeline_trained_from_a_file_reads_pandas_alike(word):
    write([word, "mild", "severe"])
    tables = routes()
    model = saved(tables["file"], pipeline())
    for given in tables.values():
        assert model.predict(given).tolist() == CARE * 4


def test_a_pipeline_that_never_met_a_missing_value_is_given_none():
    rows = pd.DataFrame({"said": ["a cough", "fine", "a fever"] * 4})
    words = make_column_transformer((CountVectorizer(), "said"))
    model = saved(rows, make_pipeline(words, LogisticRegression()))
    assert len(model.predict(pd.DataFrame({"said": ["?", "n/a", ""]}))) == 3


@pytest.mark.parametrize(("word", "data"), [("none", ""), ("NA", 'not_missing = ["NA"]')])
def test_a_value_is_told_from_a_missing_one(word, data):
    write([word, "", "severe"], data=data)
    tables = routes()
    model = saved(tables["file"])
    assert model.predict(tables["file"]).tolist() == CARE * 4
    assert model.predict(tables["pandas, as typed"]).tolist() == CARE * 4


def test_the_categories_of_a_categorical_are_values():
    rows = pd.DataFrame({"country": pd.Categorical(["NA", None, "ZA"] * 4)})
    assert saved(rows).predict(rows.astype(object)).tolist() == CARE * 4


@pytest.mark.parametrize("marker", ["?", "none"])
def test_a_marker_among_numbers_is_missing_by_every_route(marker):
    write(["mild"] * 3, ages=[marker, "20", "70"])
    tables = routes()
    assert tables["file"]["age"].isna().tolist() == [True, False, False] * 4
    expected = saved(tables["file"]).predict_proba(tables["file"])
    for rows in tables.values():
        np.testing.assert_allclose(saved(rows).predict_proba(rows), expected, atol=1e-6)


def test_the_users_own_markers_reach_the_saved_model_and_predict():
    write(
        ["unsure", "none", "none"], ages=["20", "-999", "70"], data='missing = ["Unsure", "-999"]'
    )
    cli("run", "scenario.toml", "--out", "run")
    said = predicted("run", "rows.csv", "--party", "north")
    assert said["prediction"].tolist() == CARE * 4
    model = load("run").models["north"]
    for rows in routes().values():
        np.testing.assert_allclose(model.predict_proba(rows), said.iloc[:, 1:], atol=1e-6)


def test_a_scenarios_rows_can_still_be_saved_by_pandas():
    write(["none", "mild", "severe"])
    routes()["file"].to_parquet("pool.parquet")
    assert pd.read_parquet("pool.parquet")["symptom"][0] == "none"


@pytest.mark.parametrize(
    "naming",
    [
        {"strategy": 'classes = ["NA"]'},
        {"strategy": "class_mix = { NA = 1, EU = 1, AS = 1 }"},
        {"data": 'not_missing = ["NA"]'},
    ],
    ids=str,
)
def test_a_class_that_the_scenario_names_is_a_label(naming):
    write(["a", "b", "c"], ["EU", "NA", "AS"], **naming)
    assert load_scenario("scenario.toml").parties[0].train[1].tolist() == ["EU", "NA", "AS"] * 4


def test_a_class_that_nothing_names_is_left_out_with_the_remedy():
    write(["a", "b", "c"], ["EU", "NA", "AS"])
    with pytest.warns(UserWarning, match="left out 4 of 12 rows.*If 'NA' is a class, name it"):
        load_scenario("scenario.toml")


@pytest.mark.parametrize("columns", ["care,case", "case,care"])
def test_an_oracles_file_has_the_named_class_too(columns):
    Path("known.csv").write_text(
        pd.DataFrame({"case": [0, 1], "care": ["NA", "EU"]})[columns.split(",")].to_csv(index=False)
    )
    write(["a", "b", "c"], strategy='name = "c2al"\nclasses = ["NA"]\noracle = "known.csv"')
    text = Path("scenario.toml").read_text().replace("rounds = 0\nvalidation_share = 0\n", "")
    Path("scenario.toml").write_text(text)
    assert load_scenario("scenario.toml").strategy.oracle.to_dict() == {"0": "NA", "1": "EU"}


@pytest.fixture
def first_release():
    """Runs of 0.1.0, which read a file's "none" as missing and a DataFrame's as a category."""
    shutil.copytree(ROOT / "tests/fixtures/none-in-0.1.0", ".", dirs_exist_ok=True)


@pytest.mark.usefixtures("first_release")
@pytest.mark.parametrize(
    ("run", "party"), [("from-files", "north"), ("from-files", "south"), ("from-frames", "north")]
)
def test_a_stored_model_keeps_its_reading_by_every_route(run, party):
    expected = pd.read_csv(f"predicted/{run}-{party}.csv").filter(like="p(")
    said = predicted(run, "test.csv", "--party", party).filter(like="p(")
    np.testing.assert_allclose(said, expected, atol=1e-6)
    model = load(run).models[party]
    for copy in (model, Model.restore(model.dump())):
        np.testing.assert_allclose(copy.predict_proba(pd.read_csv("test.csv")), expected, atol=1e-6)


@pytest.mark.usefixtures("first_release")
@pytest.mark.parametrize("family", ["predictions", "labels"])
def test_a_stopped_run_resumes_to_its_unbroken_numbers(family):
    done = cli("run", f"{family}.toml", "--out", f"stopped-{family}", "--resume")
    assert done.exit_code == 0, done.stderr
    result = load(f"stopped-{family}")
    expected = pd.read_csv(f"predicted/unbroken-{family}.csv")
    np.testing.assert_allclose(result.history["test"], expected["test"])
    test = pd.read_csv("test.csv")
    assert result.predict(test, "south").tolist() == test["care"].tolist()
