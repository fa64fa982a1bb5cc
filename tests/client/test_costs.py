"""Few large calls, small run folders, and runs that would not fit in memory."""

from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neural_network import MLPClassifier

from flower_cl import Party, PredictionSharing, SetupError, simulate
from flower_cl.core.arrays import along_rows, row_softmax
from flower_cl.learners.sklearn.learner import SAMPLE_ROWS, need_of, takes_many_steps
from flower_cl.server.strategy import as_begun
from flower_cl.storage.files import read_archive
from tests.helpers import POOL, TEST, Wire, own, same_scores

pytestmark = pytest.mark.usefixtures("no_reports")

brief = partial(PredictionSharing, rounds=2, block=20, calibrate=False, validation_share=0)


class Counted(MultinomialNB):
    calls: ClassVar = []

    def partial_fit(self, X, y, classes=None, sample_weight=None):
        self.calls.append(len(X) if sample_weight is None else sample_weight.sum())
        return super().partial_fit(X, y, classes, sample_weight)


def run(model, strategy, **options):
    parties = [Party("a", model, own(0, 80)), Party("b", GaussianNB(var_smoothing=0.1), own(1, 80))]
    return simulate(strategy, parties, POOL, test=TEST, workers=1, **options)


@pytest.mark.parametrize(
    ("settings", "calls"), [({}, 2), ({"review_every": 15}, 6), ({"score_every": 15}, 4)]
)
def test_merged_steps_count_the_same_rows_in_few_calls(settings, calls):
    outcomes = []
    for merge_steps in (True, False):
        Counted.calls.clear()
        strategy = brief(merge_steps=merge_steps, own_batch_size=0, keep_own=False, **settings)
        said = run(Counted(), strategy).models["a"].predict_proba(POOL)
        outcomes.append((len(Counted.calls), sum(Counted.calls), said))
    (few, weight, merged), (many, same_weight, stepped) = outcomes
    assert few == calls
    assert many >= 40
    assert weight == pytest.approx(same_weight, rel=0.01)
    np.testing.assert_allclose(merged, stepped, atol=0.02)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_an_mlp_makes_an_update_for_each_merged_step():
    mlp = MLPClassifier((8,), max_iter=3)
    fitted = run(mlp, brief(rounds=1, targets="hard")).models["a"].learner.fitted
    assert fitted._optimizer.t == 3 + 20
    assert fitted.batch_size == "auto"


def test_only_models_that_walk_through_their_rows_merge():
    class OneUpdateACall(LogisticRegression):
        def partial_fit(self, X, y): ...

    assert takes_many_steps(SGDClassifier())
    assert not takes_many_steps(OneUpdateACall())


def test_a_resumed_run_merges_steps_unless_it_has_on_record_that_it_does_not():
    strategy = PredictionSharing(parties=["a", "b"])
    stored = strategy.settings() | {"merge_steps": False}
    assert not as_begun(strategy, stored).merge_steps
    del stored["merge_steps"]
    assert as_begun(strategy, stored).merge_steps


@pytest.mark.parametrize("columns", [1, 2, 7, 8, 30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_quick_reductions_change_no_bit(columns, dtype):
    values = np.random.RandomState(0).randn(200, columns).astype(dtype)
    np.testing.assert_array_equal(along_rows(np.add, values)[:, 0], values.sum(axis=1))
    np.testing.assert_array_equal(row_softmax(values), softmax(values, axis=1))


# Run folders


def copies_of_the_model(folder):
    archives = [read_archive(path) for path in Path(folder).glob("parties/a/run-*/*.zip")]
    return sum(name.endswith("learner/estimator.pkl") for files in archives for name in files)


def test_a_finished_party_keeps_its_model_twice_and_compressed():
    forest = RandomForestClassifier(5)
    first = run(forest, brief(), out="run")
    assert copies_of_the_model("run") <= 2
    [path] = Path("run").glob("parties/a/run-*/model.zip")
    assert path.stat().st_size < sum(map(len, read_archive(path).values())) / 3

    path.unlink()
    Path("run/summary.json").unlink()
    same_scores(first, run(forest, brief(), out="run", resume=True))


def test_a_site_keeps_it_twice_too_and_can_repeat_its_last_reply():
    parties = [Party(name, GaussianNB(), own(i), pool=POOL) for i, name in enumerate("ab")]
    settings = {"parties": ["a", "b"], "out": "run", "keep_own": False}  # no mean of two models
    Wire(parties, folder="run/parties").start(brief(**settings))
    assert copies_of_the_model("run") == 2
    Path("run/summary.json").unlink()
    Wire(parties, folder="run/parties").start(brief(**settings, resume=True))
    assert Path("run/summary.json").exists()


# Memory


def test_soft_targets_and_classes_raise_the_estimate():
    sample = np.zeros((SAMPLE_ROWS, 1000), np.float32)
    one_copy = need_of(LogisticRegression(), sample, 10_000, classes=1).passing
    assert need_of(LogisticRegression(), sample, 10_000, classes=10).passing > 2 * one_copy
    few, many = (need_of(RandomForestClassifier(), sample, 10_000, n).kept for n in (2, 100))
    assert many > 10 * few


def test_a_model_that_would_not_fit_is_refused_before_training(monkeypatch):
    monkeypatch.setattr("flower_cl.core.memory.spare_memory", lambda: 10**9)
    monkeypatch.setattr(RandomForestClassifier, "fit", lambda *_: pytest.fail("It was trained."))
    with pytest.raises(SetupError, match=r"'a'.* needs about 8,6\d\d MB .* 1,000 MB is free"):
        run(RandomForestClassifier(100_000), brief())


def test_parties_that_fit_alone_but_not_together_are_refused(monkeypatch):
    monkeypatch.setattr("flower_cl.core.memory.spare_memory", lambda: 10**9)
    parties = [Party(name, RandomForestClassifier(10_000), own(0)) for name in "abc"]
    with pytest.raises(SetupError, match="The run of 3 parties needs about 1,4"):
        simulate(brief(), parties, POOL, workers=1)
