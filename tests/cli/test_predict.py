import csv
import io
import os
import shutil
from contextlib import suppress
from pathlib import Path

import joblib
import pandas as pd
import pytest
import tomli_w

from flower_cl import PredictionSharing
from flower_cl.scenario.site import Site
from tests.helpers import Wire, cli

DATA = {"pool": "rows.csv", "target": "sign"}
MODEL = "sklearn.tree:DecisionTreeClassifier"


def write_site(classes):
    with Path("rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("size", "sign"), *enumerate(classes)])
    site = {"name": "north", "state": "state", "model": MODEL, "train": "rows.csv", "data": DATA}
    Path("site.toml").write_text(tomli_w.dumps(site))


def train(classes, tamper=None):
    """One run at the site, after all its earlier ones. Returns that run's folder."""
    earlier = set(Path("state").glob("north/run-*"))
    for path in Path("state").rglob("*.zip"):
        os.utime(path, (0, path.stat().st_mtime - 60))
    write_site(classes)
    grid = Wire([Site.read(Path("site.toml")).party()], tamper, folder=Path("state"))
    with suppress(KeyboardInterrupt):
        grid.start(PredictionSharing(parties=["north"], rounds=1, block=1))
    (run,) = set(Path("state").glob("north/run-*")) - earlier
    return run


def interrupt(name, request, reply):
    if request.category == "train":
        raise KeyboardInterrupt


def predict(source="site.toml", *options):
    done = cli("predict", source, "rows.csv", *options)
    return [row["prediction"] for row in csv.DictReader(io.StringIO(done.stdout))], done.stderr


@pytest.mark.parametrize(
    ("classes", "printed"),
    [
        (["+", "-", "+/-"], ["+", "-", "+/-"]),
        (["-1", "-20", "3"], ["-1", "-20", "3"]),
        (["-2", "unsure", "+"], ["-2", "unsure", "+"]),
        (["=1+1", "@SUM(A1)", "-A1", "+cmd|x"], ["'=1+1", "'@SUM(A1)", "'-A1", "'+cmd|x"]),
    ],
    ids=["signs", "numbers", "mixed", "formulas"],
)
def test_classes_are_printed_as_they_are_and_formulas_as_text(classes, printed):
    train(classes)
    assert predict()[0] == printed


@pytest.mark.parametrize("source", ["site.toml", "state", "state/north"])
def test_a_site_uses_its_newest_run_and_names_it(source):
    older = train(["a", "b"])
    newest = train(["c", "d"])
    (older / "scores-of-a-later-batch.csv").touch()
    said, notes = predict(source)
    assert said == ["c", "d"]
    assert newest.name in notes
    assert older.name not in notes


@pytest.mark.parametrize("source", ["site.toml", "state"])
def test_a_site_exports_its_model(source):
    train(["a", "b"])
    assert cli("export", source, "--out", "out").exit_code == 0
    assert joblib.load("out/model.joblib").predict(pd.read_csv("rows.csv")).tolist() == ["a", "b"]


def test_a_site_that_missed_the_last_exchange_finishes_from_its_checkpoint():
    train(["a", "b"])
    newest = train(["c", "d"])
    (newest / "model.zip").unlink()
    said, notes = predict()
    assert said == ["c", "d"]
    assert "finished it from its checkpoint" in notes
    assert (newest / "model.zip").exists()


@pytest.mark.parametrize(
    ("source", "rows", "why"),
    [
        ("site.toml", ["c", "d"], "rounds were still to come"),
        ("site.toml", ["d", "c"], "has changed since the run began"),
        ("state", ["c", "d"], "give the site's file"),
    ],
    ids=["unfinished", "changed rows", "no site file"],
)
def test_an_older_run_is_used_only_with_the_reason(source, rows, why):
    older = train(["a", "b"])
    newest = train(["c", "d"], interrupt)
    write_site(rows)
    said, notes = predict(source)
    assert said == ["a", "b"]
    warning, used = notes.splitlines()[-2:]
    assert newest.name in warning
    assert why in warning
    assert older.name in used


def test_an_only_run_that_is_unfinished_has_no_model_until_the_site_finishes_it():
    train(["a", "b"], interrupt)
    done = cli("predict", "state", "rows.csv")
    assert done.exit_code == 1
    assert "holds no trained model" in done.stderr
    said, notes = predict()
    assert said == ["a", "b"]
    assert "finished it from its checkpoint" in notes


def test_a_state_folder_of_two_parties_asks_which():
    run = train(["a", "b"])
    shutil.copytree(run.parent, "state/south")
    assert "--party: 'north', 'south'" in predict("state")[1]
    assert predict("state", "--party", "south")[0] == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "options", "empty"),
    [
        ("size,note\n,\n0,a\n\n,\n1,b\n,\n", [], [0, 2, 4]),
        ("size\n0\n\n1\n\n", [], [1]),
        ('size\n0\n1\n""\n', [], [2]),
        ("size,note\n-,-\n0,a\n1,b\n", [], [0]),
        ("size,key\n0,a\n,\n1,b\n", ["--set", "id=key"], []),
    ],
    ids=["separators", "one column", "quoted", "dashes", "ids"],
)
def test_without_ids_a_row_of_missing_values_gets_an_answer(content, options, empty):
    train(["a", "b"])
    Path("rows.csv").write_text(content)
    said, _ = predict("state", *options)
    assert len(said) == 2 + len(empty)
    assert [label for place, label in enumerate(said) if place not in empty] == ["a", "b"]


def test_a_batch_without_ids_keeps_its_empty_row():
    write_site(["a", "b"])
    Path("batch.csv").write_text("size,note\n0,a\n,\n1,b\n")
    Path("site.toml").write_text('batch = "batch.csv"\n' + Path("site.toml").read_text())
    assert Site.read(Path("site.toml")).party().batch["size"].fillna(-1).tolist() == [0, -1, 1]


def predicted(table, target, model, **strategy):
    table.to_csv("rows.csv", index=False)
    site = {"name": "north", "state": "state", "model": model, "train": "rows.csv"}
    Path("site.toml").write_text(tomli_w.dumps(site | {"data": DATA | {"target": target}}))
    grid = Wire([Site.read(Path("site.toml")).party()], folder=Path("state"))
    grid.start(PredictionSharing(parties=["north"], rounds=0, **strategy))
    return pd.read_csv(io.StringIO(cli("predict", "site.toml", "rows.csv").stdout))


def test_each_label_has_an_answer_and_a_probability_and_its_name_is_no_formula():
    size = pd.Series(range(40))
    table = pd.DataFrame({"size": size, "=big": size >= 20, "small": size < 10})
    answers = predicted(table, ["=big", "small"], MODEL, classes=["new"])
    assert list(answers) == ["new", "p(new)", "'=big", "p(=big)", "small", "p(small)"]
    assert answers["'=big"].tolist() == table["=big"].astype(int).tolist()
    assert (answers["p(small)"] > 0.5).equals(table["small"])
    assert answers[["new", "p(new)"]].isna().all(axis=None)


def test_each_number_has_a_column():
    table = pd.DataFrame({"size": range(40)}).eval("cost = 1000 * size").eval("loss = -size / 10")
    answers = predicted(table, ["cost", "loss"], "sklearn.linear_model:LinearRegression")
    pd.testing.assert_frame_equal(answers, table[["cost", "loss"]], check_dtype=False, atol=0.1)


def test_survival_has_a_risk_and_a_column_for_each_time():
    pytest.importorskip("sksurv")
    table = pd.DataFrame({"size": range(40), "died": 1}).eval("days = 90 - size - size % 3 * 20")
    target = {"event": "died", "time": "days"}
    model = "sksurv.linear_model:CoxPHSurvivalAnalysis"
    answers = predicted(table, target, model, classes=[20, 40, 62.5])
    assert list(answers) == ["risk", "survival(20)", "survival(40)", "survival(62.5)"]
    assert answers["risk"].is_monotonic_increasing
    assert answers["survival(40)"].iloc[0] > answers["survival(40)"].iloc[-1]
