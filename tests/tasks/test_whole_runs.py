"""Several labels, several numbers and survival, from the parties' greeting to their models."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.tree import SurvivalTree
from sksurv.util import Surv
from xgboost import XGBRegressor

from flower_cl import (
    LabelSharing,
    Party,
    PredictionSharing,
    PrivateSharing,
    RunError,
    SetupError,
    load,
    simulate,
)
from flower_cl.core.settings import amended
from flower_cl.protocol.requests import RunConfig
from tests.client.owners import Owned, shown
from tests.helpers import Wire, same_scores
from tests.server.test_devices import Comings, last_comes_in

pytestmark = pytest.mark.usefixtures("no_reports", "one_process")

ABC = list("abc")
_rng = np.random.RandomState(0)
X = _rng.normal(size=(700, 4))
TAGS = pd.DataFrame(X[:, :3] + 0.3 * _rng.normal(size=(700, 3)) > 0, columns=["z", "y", "x"]) * 1
NUMBERS = pd.DataFrame(X[:, :3] * [1, 100, 0.01] + [0, 500, 0], columns=["z", "y", "x"])
_ends, _follow_up = 100 * _rng.exponential(np.exp(-1.5 * X[:, 0])), _rng.uniform(0, 400, 700)
OBSERVED = Surv.from_arrays(_ends < _follow_up, np.minimum(_ends, _follow_up), "died", "days")
CASES = {
    "multi-label": (TAGS, [LogisticRegression(), ExtraTreesClassifier(10), GaussianNB()]),
    "multi-output": (NUMBERS, [Ridge(), DecisionTreeRegressor(), KNeighborsRegressor()]),
    "survival": (
        OBSERVED,
        [
            CoxPHSurvivalAnalysis(),
            SurvivalTree(min_samples_leaf=10),
            XGBRegressor(objective="survival:aft", n_estimators=10),
        ],
    ),
}


def parties(task, **shared):
    """Where there are columns, each party lacks one."""
    labels, models = CASES[task]
    shared = {"pool": X[200:400], "test": (X[400:], labels[400:])} | shared
    made = []
    for place, (name, model) in enumerate(zip(ABC, models, strict=True)):
        rows = slice(60 * place, 60 * place + 60)
        own = labels[rows]
        if task != "survival":
            own = own.drop(columns=own.columns[2 - place])
        made.append(Party(name, model, (X[rows], own), **shared))
    return made


def brief(**options):
    return PredictionSharing(**{"rounds": 2, "block": 4} | options)


@pytest.mark.parametrize("exchange", ["sealed", "summed"])
@pytest.mark.parametrize("task", CASES)
def test_sites_tell_their_task_and_resume_to_a_simulations_numbers(task, exchange):
    def stop(record):
        if record["round"] == 1:
            raise KeyboardInterrupt

    settings = {"parties": ABC, "out": "run", "exchange": exchange}
    with pytest.raises(KeyboardInterrupt):
        Wire(parties(task), folder="run/parties").start(brief(trackers=[stop], **settings))
    Wire(parties(task), folder="run/parties").start(brief(resume=True, **settings))
    result = load("run")
    assert result.summary["task"] == task
    same_scores(result, simulate(brief(exchange=exchange), parties(task)))
    assert result.scores["together"].min() > 0.7
    if task != "survival":
        assert list(result.models["c"].classes_) == ["z", "y", "x"]
        assert np.isfinite(result.models["c"].predict(X[:5])).all()


@pytest.mark.parametrize("task", CASES)
def test_a_run_starts_from_another_and_takes_a_synthetic_pool(task):
    first = simulate(brief(rounds=1), parties(task, pool="synthetic"), out="first")
    second = simulate(brief(rounds=1, start_from="first"), parties(task, pool="synthetic"))
    assert second.summary["classes"] == first.summary["classes"]
    assert second.summary["started_from"]["afresh"] == []
    assert second.scores["together"].min() > 0.65


@pytest.mark.parametrize("task", CASES)
def test_a_late_party_joins(task):
    wire = Comings(parties(task), last_comes_in(1, node=102))
    wire.start(brief(parties=ABC, out="run", quorum=2, wait=0))
    assert load("run").summary["parties"]["c"]["rounds_left_out"] == 1


def test_a_late_party_with_a_label_that_the_run_lacks_is_dismissed():
    *others, c = parties("multi-label")
    c = amended(c, train=(c.train[0], c.train[1].rename(columns={"x": "w"})))
    with pytest.warns(UserWarning, match=r"began without \('w'\)"):
        Comings([*others, c], last_comes_in(1, node=102)).start(
            brief(parties=ABC, out="run", quorum=2, wait=0)
        )


def test_an_owner_approves_the_task_that_the_site_has():
    grid = Owned(parties("survival"))
    grid.run_approved(brief(parties=ABC, wait=0, rounds=1))
    assert 'task="survival"' in shown()


def test_a_party_with_one_label_column_goes_along_in_a_simulation():
    *others, c = parties("multi-label")
    c = amended(c, train=(c.train[0], c.train[1]["x"]))
    result = simulate(brief(rounds=1), [*others, c], out="run")
    assert result.models["c"].predict_proba(X[:2]).shape == (2, 3)
    simulate(brief(rounds=1), [*others, c], out="run", resume=True)
    with pytest.raises(
        SetupError, match=r"task of 'c' is classification.*give it task = \"multi-l"
    ):
        Wire([*others, amended(c, test=None)]).start(brief(parties=ABC))


def test_single_label_columns_of_different_names_get_a_warning_unless_the_task_is_stated():
    singles = [
        amended(x, train=(x.train[0], x.train[1].iloc[:, -1]), test=None)
        for x in parties("multi-label")
    ]
    with pytest.warns(UserWarning, match="called 'y', 'x', and are taken for one"):
        simulate(brief(rounds=0), singles)
    result = simulate(brief(rounds=1, task="multi-label"), singles)
    assert list(result.models["a"].classes_) == ["y", "x"]


@pytest.mark.parametrize("engine", [simulate, lambda x, y: Wire(y).start(amended(x, parties=ABC))])
def test_a_stated_task_that_the_labels_are_not_is_refused(engine):
    with pytest.raises(
        SetupError, match=r"strategy's task is regression, but that of .* is survival"
    ):
        engine(brief(task="regression"), parties("survival"))


@pytest.mark.parametrize("task", CASES)
@pytest.mark.parametrize(
    "strategy",
    [
        LabelSharing(parties=ABC, oracle=lambda ids: [0] * len(ids), budget=4),
        PrivateSharing(parties=ABC, classes=[0, 1]),
    ],
    ids=["labels", "private"],
)
def test_label_and_private_sharing_refuse_before_training(task, strategy):
    with pytest.raises(SetupError, match=f"is {task}, but .* is for classification only"):
        simulate(strategy, parties(task))
    wire = Wire(parties(task))
    with pytest.raises(RunError, match="has labels of another task"):
        wire.start(strategy)
    assert not wire.exchanged(RunConfig)


@pytest.mark.flower
def test_a_rehearsal_gives_the_same_numbers():
    rehearsed = simulate(brief(rounds=1), parties("multi-label"), engine="rehearsal")
    same_scores(rehearsed, simulate(brief(rounds=1), parties("multi-label")))
