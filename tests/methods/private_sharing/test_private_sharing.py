"""PrivateSharing as its users meet it. Its noise is never seeded, so the margins are wide."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from flower_cl import Disclosure, Party, PrivateSharing, SetupError, simulate
from flower_cl.methods.private_sharing.messages import VoteRequest, VoteTotal
from tests.helpers import POOL, TEST, Wire, X, Y, net, own, quick, trio

pytestmark = pytest.mark.usefixtures("no_reports")

CLASSES = list(range(10))


def run(parties, pool=POOL, test=TEST, **settings):
    strategy = PrivateSharing(**{"classes": CLASSES, "epsilon": 20} | settings)
    return simulate(strategy, parties, pool, test=test, workers=1)


def gains(result):
    return result.scores["together"] - result.scores["alone"]


@pytest.mark.filterwarnings("ignore:.*only gives its votes")
@pytest.mark.parametrize("exchange", ["open", "summed"])
def test_models_of_every_kind_gain(exchange):
    learner = Party("learner", LogisticRegression())
    parties = [*trio(), Party("net", quick(net()), own(3)), learner]
    if exchange == "open":  # training is the same in both, so here these two only vote
        for place in (2, 3):
            parties[place] = Party(parties[place].name, train=own(place))
    result = run(parties, exchange=exchange)
    trained = [party.name for party in parties[:4] if party.model is not None]
    assert (gains(result)[trained] > 0.02).all()
    assert result.scores.loc["learner", "together"] > 0.8
    assert "epsilon 20 and delta 1e-05" in str(result)
    assert result.models["b"].score(*TEST) == result.scores.loc["b", "together"]


def test_under_drowning_noise_parties_mostly_keep_their_own_models():
    """Noise passes for votes in 6% of runs, so chance fails this about once in 50,000."""
    pairs = [(rows, digits % 2) for rows, digits in map(own, range(5))]
    *trains, validation, test = pairs
    parties = [
        Party(name, GaussianNB(var_smoothing=0.1), train, validation=validation)
        for name, train in zip("abc", trains, strict=True)
    ]
    results = [run(parties, POOL[:60], test, classes=[0, 1], epsilon=0.001) for _ in range(16)]
    unchanged = [(gains(result) == 0).all() for result in results]
    assert sum(unchanged) >= 10


def test_parties_learn_the_classes_that_they_lack_on_a_table_with_missing_values():
    rng = np.random.RandomState(0)
    soil = rng.choice(["clay", "sand", "loam"], 700)
    rows = pd.DataFrame({
        "colour": pd.Series(soil).map({"clay": "red", "sand": "pale", "loam": "dark"}),
        "depth": np.where(rng.rand(700) < 0.1, np.nan, rng.randn(700)),
        "day": pd.date_range("2020", periods=700)[rng.permutation(700)],
    })  # fmt: skip
    parties = []
    for name, lacked in {"a": "clay", "b": "sand"}.items():
        mine = np.flatnonzero(soil[:300] != lacked)[name == "b" :: 2]
        parties.append(Party(name, DecisionTreeClassifier(), (rows.iloc[mine], soil[mine])))
    result = run(parties, rows[300:500], (rows[500:], soil[500:]), classes=["clay", "sand", "loam"])
    assert (result.scores["alone"] < 0.75).all()
    assert (result.scores["together"] > 0.9).all()


def test_a_strong_pretrained_model_is_kept_and_a_party_with_no_model_only_votes():
    strong = LogisticRegression(max_iter=300).fit(X[800:1400], Y[800:1400])
    parties = [Party("a", strong, own(0)), Party("b", train=own(1, 200)), trio()[2]]
    with pytest.warns(UserWarning, match="'b' has no model, so it only gives its votes"):
        result = run(parties)
    assert gains(result)["a"] == 0
    assert gains(result)["c"] > 0.05


def test_rows_of_other_classes_are_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="classes don't include '9'"):
        result = run(trio()[:2], POOL[:60], classes=CLASSES[:9])
    assert list(result.models["a"].classes_) == CLASSES[:9]


def test_in_the_open_votes_follow_the_graph_and_a_quorum_is_enough():
    def lose_the_votes_of_d(name, request, reply):
        return False if (name, type(request)) == ("d", VoteRequest) else None

    graph = nx.DiGraph([("a", "b"), ("b", "c"), ("d", "c"), ("c", "d"), ("c", "a")])
    shared = {"pool": POOL[:60], "disclosure": Disclosure(exchanges=["open"]), "validation": own(5)}
    parties = [*trio(**shared), Party("d", LogisticRegression(), own(3), **shared)]
    wire = Wire(parties, lose_the_votes_of_d)
    settings = {"classes": CLASSES, "exchange": "open", "quorum": 3, "graph": graph}
    wire.start(PrivateSharing(parties=list("abcd"), **settings))
    for sender, receiver in ["ab", "bc"]:
        shares = [wire.exchanged(VoteRequest, name)[0][1].share for name in (sender, receiver)]
        ((received, _),) = wire.exchanged(VoteTotal, receiver)
        np.testing.assert_array_equal(received.total, sum(shares))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"classes": None}, "needs its classes"),
        ({"epsilon": 0}, "epsilon = 0 is wrong"),
        ({"epsilon": float("nan")}, "epsilon = nan is wrong"),
        ({"delta": 1}, "delta = 1 is wrong"),
        ({"exchange": "sealed"}, '"sealed" can\'t be used'),
        ({"start_from": "runs/first"}, "has no start_from"),
        ({"quorum": 2}, "can't have a quorum"),
        ({"graph": nx.path_graph("abc")}, "can't follow a graph"),
    ],
)
def test_wrong_settings_are_refused(settings, words):
    usual = {"parties": list("abc"), "classes": CLASSES}
    with pytest.raises(SetupError, match=words):
        Wire(trio(pool=POOL)).start(PrivateSharing(**usual | settings))


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (
            Party("d", LinearRegression(), own(3), task="regression"),
            "private sharing is for classes",
        ),
        (Party("d", LogisticRegression(C=-1), own(3)), "'C' parameter"),
        (Party("d", LogisticRegression(), (X[:50, :9], Y[:50])), "train has rows of shape"),
        (Party("d", LogisticRegression(), own(3), pool=POOL[::-1]), "The pool of 'd'"),
    ],
)
def test_a_party_that_is_set_up_wrongly_stops_the_run_before_any_budget_is_spent(odd, words):
    with pytest.raises(SetupError, match=words):
        simulate(PrivateSharing(classes=CLASSES), [*trio(), odd], POOL, out="run", workers=1)
    assert not list(Path("run").rglob("budget.zip"))


def test_text_is_refused_with_the_remedy():
    parties = [Party(name, train=(["a b", "c d"], [0, 1])) for name in "ab"]
    with pytest.raises(SetupError, match="into embeddings first"):
        run(parties, ["a", "b c", "d"], test=None)


@pytest.mark.flower
def test_it_runs_on_flowers_engine(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # one Ray actor, since each is slow to start
    strategy = PrivateSharing(classes=CLASSES, epsilon=20)
    assert gains(simulate(strategy, trio(), POOL, test=TEST, engine="flower")).min() > 0
