"""An export answers as its model does, in a process that can't import flower_cl."""

import ast
import inspect
import io
import json
import pickle
import shutil
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from clients.centroids import Centroids
from flower_cl import Model, SetupError, Task, TorchLearner, load
from flower_cl.data.rows import Table
from flower_cl.data.tables.reader import NO_TEXT, NO_VALUE, Column
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.export.portable import ReadArray, portable_source
from flower_cl.learners.export.portable_tables import ReadTable
from flower_cl.learners.model import with_calibration
from tests.helpers import ROOT, cli, run

FIXTURES = ROOT / "tests/fixtures"
SOILS = ("clay", "loam", "sand")
RANDOM = np.random.default_rng(0)
GRID = RANDOM.normal(size=(90, 4))
IMAGES = RANDOM.normal(size=(90, 1, 4, 4)).astype(np.float32)
TOKENS = RANDOM.integers(0, 9, (90, 5))
CODES = np.arange(90) % 3
FILE = pd.DataFrame(
    {
        "Depth": RANDOM.choice(["1.5", "20", " 3", "?", "-999", "none", "\N{MINUS SIGN}4"], 90),
        "ph": RANDOM.choice(["6.1", "7", "", "-999"], 90),
        "crop": RANDOM.choice(["Rye", "rye.", " oats", "-", "", "Stra\xdfe", "\ufb01g"], 90),
        "zone": RANDOM.choice(["7", "12", "2.5", ""], 90),
        "wet": RANDOM.choice(["True", "False"], 90),
        "rust": RANDOM.choice(["None", "mild"], 90),
        "sampled": RANDOM.choice(["01/02/2024", "25/03/2024 14:30", "2024-07-09", "?"], 90),
        "note": [f"plot {number} looks {SOILS[number % 3]}" for number in range(90)],
    }
).to_csv(index=False)
SCHEMA = {
    "Depth": Column("number", missing=NO_VALUE | {"-999"}),
    "ph": Column("number", missing=NO_VALUE | {"-999"}),
    **dict.fromkeys(["crop", "zone", "wet", "rust", "note"], Column("text", missing=NO_TEXT)),
    "sampled": Column("date", dayfirst=True),
}


def read(**options):
    return pd.read_csv(io.StringIO(FILE), **options)


TABLE = Table.of(read(keep_default_na=False)).conformed(SCHEMA, "The file")
AS_USERS_HAVE_IT = [
    read(),
    read(dtype=str, keep_default_na=False),
    read().convert_dtypes(),
    read().iloc[::-1, ::-1].rename(columns=lambda name: f" {name.upper()}").assign(id=1),
    read().assign(sampled=pd.Timestamp("2024-05-06 23:00", tz="America/Lima")),
    read()[:1].assign(**dict.fromkeys(SCHEMA, np.nan)),
]


def trained(source, rows, classes=SOILS, codes=CODES, **options):
    model = Model.build(source, Task(classes, seed=0), rows, rows, **options)
    labels = [classes[code] for code in codes] if classes else 100 + 10.0 * codes
    return model.learn(rows, model.targets(labels))


def calibrated(model):
    shift = [0.4, -1.0, 0.2][: len(model.classes_)]
    mix = [0.2, 0.7, 0.1] if len(shift) == 3 else [0.3, 0.7]
    return with_calibration(model, Calibration(slope=0.3, shift=shift, doubt=0.1, mix=mix))


def net(*layers):
    return TorchLearner(nn.Sequential(*layers), epochs=1)


def encoding_by_itself():
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["crop", "zone"]))
    return make_pipeline(encoder, LogisticRegression())


def adopted():
    frame = pd.DataFrame(GRID, columns=list("abcd"))
    fitted = LogisticRegression().fit(frame[["d", "a"]], np.array(SOILS)[CODES])
    return Model.adopt(fitted, frame, None, fitted), [frame]


def stored(folder, party):
    rows = pd.read_csv((FIXTURES / folder).parent / "test.csv")
    return load(FIXTURES / folder).models[party], [rows]


def numeric_table():
    return pd.DataFrame(np.where(GRID > 1.5, np.nan, 50 * GRID + 1e9), columns=list("abcd"))


CASES = {
    "table": lambda: (trained(LogisticRegression(), TABLE), AS_USERS_HAVE_IT),
    "categories": lambda: (trained(LogisticRegression(), TABLE), [read(dtype="category")]),
    "own pipeline": lambda: (trained(encoding_by_itself(), TABLE), AS_USERS_HAVE_IT),
    "adopted": adopted,
    "regression": lambda: (trained(Ridge(), TABLE, ()), [read()]),
    "two classes": lambda: (trained(LogisticRegression(), GRID, (3, 7), CODES % 2), [GRID]),
    "margins": lambda: (trained(LinearSVC(), GRID), [GRID]),
    "one margin": lambda: (trained(LinearSVC(), GRID, (False, True), CODES % 2), [GRID]),
    "labels only": lambda: (trained(SVC(decision_function_shape="ovo"), GRID), [GRID]),
    "a class unmet": lambda: (trained(LinearSVC(), GRID, codes=CODES // 2 * 2), [GRID]),
    "one class met": lambda: (trained(SVC(), GRID, (3, 7), CODES * 0 + 1), [GRID]),
    "ties": lambda: (trained(DecisionTreeClassifier(), GRID * 0, (0, 1, "unsure")), [GRID]),
    "some columns": lambda: (trained(LogisticRegression(), GRID, columns=[3, 1]), [GRID]),
    "images": lambda: (trained(LogisticRegression(), IMAGES), [IMAGES]),
    "net on a table": lambda: (trained(net(nn.LazyLinear(3)), TABLE), [read(), read()[:1]]),
    "net on numbers": lambda: (
        trained(net(nn.LazyLinear(1)), numeric_table(), ()),
        [numeric_table(), numeric_table().to_numpy()],
    ),
    "net on images": lambda: (
        trained(
            net(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(8, 3)),
            IMAGES,
        ),
        [IMAGES, IMAGES[:1]],
    ),
    "net on tokens": lambda: (
        trained(net(nn.EmbeddingBag(9, 3)), TOKENS, columns=[4, 0]),
        [TOKENS],
    ),
    "calibrated": lambda: (calibrated(trained(LinearSVC(), GRID, (3, 7), CODES % 2)), [GRID]),
    "calibrated zeros": lambda: (
        calibrated(trained(DecisionTreeClassifier(), TABLE, codes=CODES // 2 * 2)),
        [read()],
    ),
    "calibrated net": lambda: (
        calibrated(trained(net(nn.LazyLinear(3)), numeric_table())),
        [numeric_table(), numeric_table().to_numpy()],
    ),
    "0.1.0 sklearn": lambda: stored("format-1/predictions", "sklearn"),
    "0.1.0 xgboost": lambda: stored("format-1/predictions", "xgboost"),
    "0.1.0 torch": lambda: stored("format-1/predictions", "torch"),
    "0.1.0 label sharing": lambda: stored("format-1/labels", "lab"),
    "0.1.0 none": lambda: stored("none-in-0.1.0/from-files", "north"),
}

ELSEWHERE = """
import functools, json, pickle, sys
from pathlib import Path

sys.modules.update(flower_cl=None, flwr=None, clients=None, tests=None)
import joblib, numpy as np, torch

@functools.cache
def program(folder):
    return torch.export.load(folder / "model.pt2").module()

@functools.cache
def pipeline(folder):
    # A user may save what they loaded, and that must load without flower_cl too.
    return pickle.loads(pickle.dumps(joblib.load(folder / "model.joblib")))

def answer(folder, rows):
    classes = json.loads((folder / "model.json").read_text())["classes"]
    if (folder / "model.pt2").exists() and isinstance(rows, np.ndarray):
        outputs = program(folder)(torch.tensor(rows)).numpy()
        if not classes:
            return outputs, outputs[:, 0]
        return outputs, np.array(classes)[outputs.argmax(axis=1)]
    model = pipeline(folder)
    if not classes:
        return model.predict(rows)[:, None], model.predict(rows)
    assert model.classes_.tolist() == classes
    return model.predict_proba(rows), model.predict(rows)

asked = pickle.loads(Path("asked.pkl").read_bytes())
answers = {name: [answer(Path(name), rows) for rows in asked[name]] for name in asked}
Path("answers.pkl").write_bytes(pickle.dumps(answers))
"""


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Give, by case, the model, its inputs, and its export's answers in another process."""
    folder = tmp_path_factory.mktemp("exports")
    cases = {name: make() for name, make in CASES.items()}
    for name, (model, _) in cases.items():
        model.export(folder / name)
    asked = {name: inputs for name, (_, inputs) in cases.items()}
    (folder / "asked.pkl").write_bytes(pickle.dumps(asked))
    done = run(sys.executable, "-I", "-c", ELSEWHERE, cwd=folder)
    assert done.returncode == 0, done.stderr
    answers = pickle.loads((folder / "answers.pkl").read_bytes())
    return {name: (*cases[name], answers[name]) for name in cases}


def test_every_kind_of_model_answers_alike_without_flower_cl(elsewhere):
    for name, (model, inputs, answers) in elsewhere.items():
        for number, (rows, (outputs, predicted)) in enumerate(zip(inputs, answers, strict=True)):
            case = f"{name}, input {number}"
            np.testing.assert_allclose(outputs, model.outputs(rows), 1e-6, 1e-6, err_msg=case)
            if model.task.regression:
                assert predicted.shape == (len(rows),), case
            else:
                assert predicted.tolist() == model.predict(rows).tolist(), case


def dated(dayfirst):
    rows = pd.DataFrame({"when": pd.to_datetime(["2024-01-05", "2024-09-01"] * 45)})
    return trained(LogisticRegression(), Table(rows, {"when": Column("date", dayfirst)}))


@pytest.mark.parametrize("dayfirst", [None, True, False])
def test_dates_are_read_and_refused_as_the_model_does(dayfirst):
    model = dated(dayfirst)
    reader = exported(model)[:-1]
    refused = 0
    for cells in (
        ["01/02/2024"],
        ["01/02/2024", "13/02/2024"],
        ["01/02/24", "02/13/24"],
        ["13/02/2024", "02/13/2024"],
        ["3.03.2024", "5 Mar 2024", "2024-03-05T01:00+02:00", " NaT"],
        ["2024"],
        ["31/31/2024"],
    ):
        rows = pd.DataFrame({"when": cells})
        try:
            expected = model.features(rows)
        except SetupError:
            refused += 1
            with pytest.raises(ValueError, match=r"2024|/24"):
                reader.transform(rows)
        else:
            encoded = reader.transform(rows)
            np.testing.assert_array_equal(encoded.astype(np.float32), expected)
    assert refused == 4


def exported(model):
    model.export("out")
    return joblib.load("out/model.joblib")


def test_rows_that_dont_fit_are_refused():
    pipeline = exported(trained(LogisticRegression(), TABLE))
    with pytest.raises(ValueError, match="no column 'crop'"):
        pipeline.predict(read().drop(columns="crop"))
    with pytest.raises(ValueError, match="1,5"):
        pipeline.predict(read().assign(ph="1,5"))
    with pytest.raises(ValueError, match="no column 'ph'"):
        pipeline.predict(read().rename(columns={"ph": "Ph"}).assign(PH=1))


def test_a_code_that_pandas_read_as_a_number_is_refused():
    pipeline = exported(trained(LogisticRegression(), pd.DataFrame({"zip": ["007", "94110"] * 45})))
    assert len(pipeline.predict(pd.DataFrame({"zip": [94110]}))) == 1
    with pytest.raises(ValueError, match="learned codes such as '007'"):
        pipeline.predict(pd.DataFrame({"zip": [7]}))


def test_an_export_prints_its_steps_and_not_their_source():
    printed = repr(exported(trained(LogisticRegression(), TABLE)))
    assert printed.count("Pipeline(") <= 2
    assert "ReadTable" in printed
    assert "def " not in printed


def test_an_export_refuses_to_be_fitted_and_can_be_calibrated_when_frozen():
    pipeline = exported(trained(LogisticRegression(), TABLE))
    labels = np.array(SOILS)[CODES]
    with pytest.raises(TypeError, match="FrozenEstimator"):
        pipeline.fit(read(), labels)
    calibrated = CalibratedClassifierCV(FrozenEstimator(pipeline), cv=2).fit(read(), labels)
    assert calibrated.score(read(), labels) > 0.9


def test_an_export_carries_only_the_reader_and_its_own_steps():
    def carried(module):
        tree = ast.parse(inspect.getsource(sys.modules[module]))
        origins = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
        return {module}.union(*(carried(x) for x in origins if x.startswith("flower_cl")))

    assert carried(ReadArray.__module__) == {"flower_cl.learners.export.portable"}
    assert carried(ReadTable.__module__) == {
        "flower_cl.errors",
        "flower_cl.data.tables.reader",
        "flower_cl.data.tables.plain",
        "flower_cl.learners.export.portable",
        "flower_cl.learners.export.portable_tables",
    }
    # The modules share one namespace in an export, where a name defined twice would hide the first.
    tree = ast.parse(portable_source(ReadTable.__module__))
    names = [x.name for x in tree.body if isinstance(x, ast.FunctionDef | ast.ClassDef)]
    names += [x.targets[0].id for x in tree.body if isinstance(x, ast.Assign)]
    assert len(set(names)) == len(names)


def test_a_model_of_arrays_needs_no_pandas():
    trained(LogisticRegression(), GRID).export("out")
    requires = json.loads(Path("out/model.json").read_text())["requires"]
    assert list(requires) == ["joblib", "numpy", "scipy", "sklearn"]


def test_an_array_of_another_width_is_refused():
    pipeline = exported(trained(LogisticRegression(), GRID, columns=[1, 0]))
    with pytest.raises(ValueError, match="expecting 4 features"):
        pipeline.predict(GRID[:, [1, 0]])


def test_columns_that_differ_only_by_case_stay_apart():
    rows = pd.DataFrame(GRID, columns=["a", "A", "b", "B"])
    model = trained(LogisticRegression(), rows)
    answers = exported(model).predict_proba(rows.iloc[:, ::-1])
    np.testing.assert_allclose(answers, model.predict_proba(rows), atol=1e-6)


def test_the_command_writes_a_model_that_needs_only_the_libraries():
    shutil.copytree(FIXTURES / "format-1/predictions", "run")
    done = cli("export", "run", "--party", "sklearn", "--out", "out")
    assert "model.joblib, model.json" in done.stderr
    about = json.loads(Path("out/model.json").read_text())
    expected = pd.read_csv(FIXTURES / "format-1/predicted/sklearn.csv").filter(like="p(")
    assert [f"p({label})" for label in about["classes"]] == list(expected)
    assert about["columns"]["sampled"] == "date"
    assert list(about["requires"]) == ["joblib", "numpy", "pandas", "scipy", "sklearn"]
    answers = joblib.load("out/model.joblib").predict_proba(
        pd.read_csv(FIXTURES / "format-1/test.csv")
    )
    np.testing.assert_allclose(answers, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["model.joblib", "model.pt2", "model.json"])
def test_no_file_is_replaced(name):
    Path(name).write_text("mine")
    model = trained(LogisticRegression(), GRID)
    with pytest.raises(SetupError, match=f"already has '{name}'"):
        model.export(".")
    with pytest.raises(SetupError, match="is a file"):
        model.export(name)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "mine"}


class Branching(nn.Module):
    def forward(self, rows):
        return rows if rows.sum() > 0 else -rows


class Sharpened(TorchLearner):
    def predict(self, rows):
        return torch.tensor(super().predict(rows) * 9).softmax(dim=1).numpy()


def holding_a_model():
    inner = trained(LogisticRegression(), GRID)
    return make_pipeline(FunctionTransformer(inner.predict_proba), LogisticRegression())


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (Centroids, "Centroids is a Learner with its own way"),
        (lambda: Sharpened(nn.Linear(4, 3), epochs=1), "Sharpened is a Learner with its own way"),
        (lambda: net(Branching(), nn.Linear(4, 3)), "can't trace this net"),
        (holding_a_model, "holds a part of flower_cl"),
    ],
)
def test_what_cant_be_exported_says_why_and_writes_nothing(make, why):
    model = trained(make(), GRID)
    with pytest.raises(SetupError, match=why):
        model.export("out")
    assert not Path("out").exists()


def test_a_lambda_goes_along_with_a_warning():
    source = make_pipeline(FunctionTransformer(lambda rows: rows**2), LogisticRegression())
    model = trained(source, GRID)
    with pytest.warns(UserWarning, match="this version of Python"):
        pipeline = exported(model)
    np.testing.assert_allclose(pipeline.predict_proba(GRID), model.predict_proba(GRID), atol=1e-6)
