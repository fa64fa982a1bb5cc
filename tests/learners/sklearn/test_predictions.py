"""Classifiers whose ``predict`` gives probabilities, as Keras's does."""

import joblib
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from flower_cl import Model, SetupError, Task

CODES = np.arange(60) % 3
ROWS = np.eye(3)[CODES] + np.random.RandomState(0).normal(0, 0.4, (60, 3))


class LikeKeras:
    def __init__(self, method="predict_proba", columns=slice(None)):
        self.method, self.columns = method, columns

    def fit(self, rows, labels):
        self.inner = LogisticRegression().fit(rows, labels)

    def predict(self, rows):
        return getattr(self.inner, self.method)(rows)[..., self.columns]


def trained(source, labels):
    model = Model.build(source, Task(("a", "b", "c"), seed=0), ROWS)
    return model.learn(ROWS, model.targets(labels))


@pytest.mark.parametrize(
    ("columns", "words"),
    [(slice(None), "abc"), (slice(None), "acc"), (slice(1, 2), "acc"), (1, "acc")],
)
def test_they_count_as_probabilities_in_the_model_and_its_export(columns, words):
    labels = np.array(list(words))[CODES]
    expected = trained(LogisticRegression(), labels).predict_proba(ROWS)
    model = trained(LikeKeras(columns=columns), labels)
    model.export("out")
    for one in model, joblib.load("out/model.joblib"):
        np.testing.assert_allclose(one.predict_proba(ROWS), expected, atol=1e-5)


@pytest.mark.parametrize(
    "source",
    [LikeKeras("decision_function"), LikeKeras(columns=slice(2)), LikeKeras(columns=1)],
)
def test_other_numbers_are_refused_with_the_remedy(source):
    model = trained(source, np.array(list("abc"))[CODES])
    with pytest.raises(SetupError, match=r"neither labels nor probabilities of the 3.*softmax"):
        model.predict(ROWS)
