import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from clients.nets import dense
from flower_cl import Model, SetupError, Task

TASK = Task(("no", "yes"), seed=0)
OWN = pd.DataFrame(
    {
        "size": [1.0, 2, np.nan, 8, 9, 7],
        "Colour": ["red", "red", None, "blue", "blue", "blue"],
        "when": pd.to_datetime(
            ["2024-01-05", None, "2024-02-01", "2024-09-01", "2024-10-01", None]
        ),
    }
)
LABELS = ["no"] * 3 + ["yes"] * 3
POOL = pd.concat([OWN, OWN.assign(Colour="green")])


def trained(source):
    model = Model.build(source, TASK, POOL, OWN)
    return model.learn(OWN, model.targets(LABELS))


@pytest.mark.parametrize(
    "source", [LogisticRegression(), lambda n_features: dense([4], n_features, 2)]
)
def test_any_model_takes_an_untidy_table(source):
    model = trained(source)
    assert model.predict(OWN).tolist() == LABELS
    renamed = OWN[["when", "Colour", "size"]].rename(columns={"Colour": " colour ", "size": "SIZE"})
    np.testing.assert_array_equal(model.predict_proba(renamed), model.predict_proba(OWN))
    np.testing.assert_array_equal(
        Model.restore(model.dump(), source).outputs(POOL), model.outputs(POOL)
    )


def test_a_rows_prediction_does_not_depend_on_the_other_rows():
    model = trained(LogisticRegression())
    alone = np.concatenate([model.outputs(POOL[i : i + 1]) for i in range(len(POOL))])
    np.testing.assert_allclose(alone, model.outputs(POOL), atol=1e-6)


def test_a_users_pipeline_gets_the_columns_untouched():
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["Colour"]))
    model = trained(make_pipeline(encoder, LogisticRegression()))
    pd.testing.assert_frame_equal(model.features(OWN), OWN)
    assert model.predict(OWN).tolist() == LABELS


def test_a_missing_column_is_named():
    with pytest.raises(SetupError, match="no column 'size'"):
        trained(LogisticRegression()).predict(OWN.drop(columns="size"))


def test_own_columns_of_an_array_are_found_in_whole_rows_and_in_their_own():
    rows = np.random.RandomState(0).normal(size=(6, 4))
    model = Model.build(LogisticRegression(), TASK, rows, columns=[3, 1])
    model.learn(rows, model.targets(LABELS))
    np.testing.assert_array_equal(model.outputs(rows), model.outputs(rows[:, [3, 1]]))


def test_an_unreadable_model_file_names_the_version_that_wrote_it():
    files = trained(LogisticRegression()).dump() | {"learner/estimator.pkl": b"from another time"}
    with pytest.raises(SetupError, match=r"written by sklearn \d"):
        Model.restore(files)
