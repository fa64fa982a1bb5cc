"""Whole runs of ``PredictionSharing``: what is learned, what is sent, and what is refused."""

import copy
import dataclasses
import json
import random
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier

from flower_cl import CollectiveLearning, Party, PredictionSharing, SetupError, load, simulate
from tests.helpers import POOL, TEST, Wire, X, Y, net, own, quick, same_numbers, trio

pytestmark = pytest.mark.usefixtures("no_reports")


def mixed(**shared):
    models = {
        "net": quick(net(), epochs=3),
        "sgd": SGDClassifier(),
        "forest": RandomForestClassifier(2),
        "xgb": XGBClassifier(n_estimators=1, max_depth=2, subsample=0.7),
    }
    return [Party(name, model, own(i), **shared) for i, (name, model) in enumerate(models.items())]


@pytest.fixture(scope="module")
def sealed(no_reports):
    return simulate(short(exchange="sealed"), mixed(), POOL[:50], test=TEST, seed=3)


def short(**options):
    return PredictionSharing(**{"rounds": 2, "block": 6, **options})


def unjudged(**options):
    """A short run without the final choice of a model, for a test that is not about it."""
    return short(keep_own=False, calibrate=False, **options)


def test_weak_parties_gain():
    scores = simulate(short(), trio(), POOL, test=TEST).scores
    assert list(scores.columns) == ["alone", "together"]
    assert scores.loc["b", "together"] > scores.loc["b", "alone"] + 0.15
    assert (scores["together"] > scores["alone"] - 0.02).all()


def test_a_printed_result_says_why_it_has_no_scores():
    printed = str(simulate(unjudged(rounds=1), trio(), POOL[:40]))
    assert "Give the run test rows" in printed
    assert "NaN" not in printed


@pytest.mark.parametrize("kind", [PredictionSharing, CollectiveLearning])
def test_alone_is_the_model_fitted_to_all_its_rows(kind):
    expected = LogisticRegression().fit(*own(0)).score(*TEST)
    for rounds, score in [(1, "alone"), (0, "together")]:
        result = simulate(kind(rounds=rounds, block=2), trio()[:2], POOL[:40], test=TEST)
        assert result.scores.loc["a", score] == expected


@pytest.mark.parametrize("shuffle", [None, 1])
def test_fresh_clients_with_shuffled_replies_and_node_ids_get_the_same_numbers(shuffle, sealed):
    names = list(sealed.scores.index)
    Wire(mixed(pool=POOL[:50], test=TEST), shuffle=shuffle, folder="run/parties").start(
        short(parties=names, seed=3, out="run")
    )
    found = load("run", models={"net": net()})
    same_numbers(found, sealed)
    for name in names:
        np.testing.assert_array_equal(found.models[name].outputs(X), sealed.models[name].outputs(X))


def test_state_that_is_read_anew_for_each_message_carries_on_too(sealed):
    wire = Wire(mixed(pool=POOL[:50], test=TEST))
    wire.start(short(parties=list(sealed.scores.index), seed=3, out="run"))
    same_numbers(load("run"), sealed)
    # Two checkpoints, the model, its assessment, and its weights for its peers.
    assert max(len(list(run.iterdir())) for run in Path(wire.folder).glob("*/run-*")) <= 5


def test_the_seed_decides_and_the_callers_world_is_untouched():
    parties = mixed()
    weights = copy.deepcopy(parties[0].model.module.state_dict())

    def world():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    before = world()
    one, other = (
        simulate(short(rounds=1), parties, POOL[:50], test=TEST, seed=seed) for seed in (0, 1)
    )
    assert world() == before
    assert not one.scores.equals(other.scores)
    assert not hasattr(parties[2].model, "classes_")
    torch.testing.assert_close(parties[0].model.module.state_dict(), weights, atol=0, rtol=0)


def test_test_labels_change_nothing_that_is_learned():
    honest, scrambled = (
        simulate(short(), trio()[:2], POOL[:60], test=(TEST[0], y))
        for y in (TEST[1], TEST[1][::-1] + 1)
    )
    np.testing.assert_array_equal(honest.models["a"].outputs(X), scrambled.models["a"].outputs(X))


@pytest.mark.filterwarnings("ignore:The peer graph")
def test_nothing_reaches_a_party_except_along_edges():
    def outputs(rows_of_c):
        parties = [*trio()[:2], dataclasses.replace(trio()[2], train=rows_of_c)]
        models = simulate(short(graph=nx.DiGraph(["ab", "ba", "bc"])), parties, POOL[:40]).models
        return [models[name].outputs(X) for name in "abc"]

    same = map(np.array_equal, outputs(own(2)), outputs(own(3, size=90)))
    assert list(same) == [True, True, False]


def test_only_predictions_labels_and_declared_numbers_cross_the_wire():
    wire = Wire(mixed(pool=POOL[:60], test=TEST))
    wire.start(short(parties=["net", "sgd", "forest", "xgb"], exchange="open"))
    allowed = {
        "Profile": {"classes", "rows", "fingerprint", "test_rows"},
        "Ready": set(),
        "Sent": {"envelopes", "dropped", "score", "test"},
        "Outcome": {"scored_on", "alone", "together", "kept_own"},
    }
    kinds = set()
    in_envelopes = set()
    for message in wire.raw:
        assert set(message.content) == {"flower_cl", "flower_cl.arrays"}
        text = message.content["flower_cl"]
        assert set(text) <= {
            "version",
            "party",
            "run",
            "sequence",
            "after",
            "control",
            "last",
            "settled",
            "saved",
            "kind",
            "body",
        }
        relayed = text["body"].count('"payload"') if "party" not in text else 0
        assert len(text["body"]) < (600 if "party" in text else 1000 + 100 * relayed)
        for array in message.content["flower_cl.arrays"].values():
            assert array.shape[0] <= 60
            np.testing.assert_allclose(array.numpy() @ np.ones(10), 1, atol=1e-5)
        if "party" in text:
            kinds.add(text["kind"])
            given = {key: x for key, x in json.loads(text["body"]).items() if x is not None}
            assert set(given) <= allowed[text["kind"]]
            assert {x for x in given.values() if isinstance(x, str)} <= {
                "test",
                given.get("fingerprint"),
            }
            for envelope in given.get("envelopes", []):
                assert set(envelope) == {"payload"}
                payload = {key: x for key, x in envelope["payload"].items() if x is not None}
                assert not any(isinstance(x, str) for x in payload.values())
                in_envelopes |= set(payload)
    assert kinds == set(allowed)
    assert in_envelopes == {"predictions", "score", "class_counts"}


def test_the_default_needs_at_most_20_exchanges():
    wire = Wire(trio(pool=POOL[:40])[1:])
    wire.start(PredictionSharing(parties=list("bc")))
    assert 0 < len([name for name, _, _ in wire.log if name == "b"]) <= 20


def test_an_xgboost_party_with_three_of_six_classes_learns_the_rest():
    rows, labels = X[Y < 6], Y[Y < 6]
    few = np.flatnonzero(np.isin(labels[:120], [0, 2, 5]))
    parties = [
        Party("few", XGBClassifier(n_estimators=10), (rows[few], labels[few])),
        Party("all", LogisticRegression(), (rows[120:200], labels[120:200])),
    ]
    result = simulate(short(), parties, rows[200:700], test=(rows[700:], labels[700:]))
    assert result.scores.loc["few", "alone"] < 0.55 < 0.8 < result.scores.loc["few", "together"]
    assert set(result.models["few"].predict(rows)) == set(range(6))


@pytest.mark.parametrize(
    "names", [list(range(3, 10)), ["cat", "dog", "ünï"], [-1, 1], [False, True], [0.5, 1.5]]
)
def test_any_labels_give_what_numbered_ones_do(names):
    def outputs(labels):
        def rows(number):
            return own(number)[0], labels[own(number)[1] % len(names)]

        models = {
            "x": XGBClassifier(n_estimators=1, max_depth=2),
            "n": quick(net(len(names)), epochs=1),
            "l": LogisticRegression(),
        }
        parties = [
            Party(n, m, rows(i), validation=rows(3)) for i, (n, m) in enumerate(models.items())
        ]
        return simulate(short(rounds=1, block=1), parties, POOL[:30]).models

    named, numbered = outputs(np.array(names)), outputs(np.arange(len(names)))
    for name, model in named.items():
        assert model.classes_.tolist() == names
        assert model.predict(X).tolist() == [names[code] for code in numbered[name].predict(X)]


@pytest.mark.parametrize("kind", [PredictionSharing, CollectiveLearning])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        XGBClassifier(n_estimators=3, max_depth=4),
        KNeighborsClassifier(1),
        quick(net(), epochs=3, optimizer=partial(torch.optim.Adam, lr=0.01)),
    ],
    ids=type,
)
@pytest.mark.parametrize(
    "rows", [np.flatnonzero(Y == 3)[:20], np.arange(300, 303)], ids=["one class", "three rows"]
)
def test_a_party_with_almost_nothing_learns_and_does_no_harm(kind, model, rows):
    parties = [
        Party("poor", model, (X[rows], Y[rows])),
        Party("rich", LogisticRegression(tol=0.001), own(0, 150), validation=own(7, 100)),
    ]
    scores = simulate(kind(rounds=2, block=25), parties, POOL[:250], test=TEST).scores
    assert scores.loc["poor", "together"] > scores.loc["poor", "alone"] + 0.2
    assert scores.loc["rich", "together"] > scores.loc["rich", "alone"] - 0.06


def test_a_users_rule_is_one_function():
    def always_seven(heard):
        assert heard.names == ("a", "b", "c")
        return np.eye(10)[np.full(heard.predictions.shape[1], 7)]

    assert (
        simulate(unjudged(consensus=always_seven), trio(), POOL).models["b"].predict(POOL) == 7
    ).mean() > 0.95


def test_a_stated_class_mix_is_followed():
    wire = Wire(trio(pool=POOL))
    mix = {n: 3 if n == 4 else 1 for n in range(10)}
    wire.start(unjudged(parties=list("abc"), rounds=1, class_mix=mix, exchange="open"))
    shares = wire.targets["a"][1].mean(axis=0)
    np.testing.assert_allclose(shares, np.where(np.arange(10) == 4, 3, 1) / 12, atol=0.02)


def test_a_target_column_in_the_pool_is_never_a_feature():
    table = pd.DataFrame(X[:, 20:30]).add_prefix("p").assign(digit=Y)
    parties = [
        Party(n, DecisionTreeClassifier(), (table[i:100:2], table["digit"][i:100:2]))
        for i, n in enumerate("ab")
    ]
    with pytest.warns(UserWarning, match="'digit' is the target"):
        model = simulate(unjudged(rounds=1), parties, table[400:440]).models["a"]
    assert "digit" not in model.features.schema


def test_regressors_are_recognised_and_scored_by_r2():
    amount = 1000 + 50 * X[:, 20:28].sum(axis=1)
    models = {"ridge": Ridge(0.1), "tree": DecisionTreeRegressor(), "net": quick(net(1, dropout=0))}
    parties = [
        Party(n, m, (X[i:150:3], amount[i:150:3])) for i, (n, m) in enumerate(models.items())
    ]
    result = simulate(short(block=50), parties, POOL, test=(X[1400:], amount[1400:]))
    assert result.summary["metric"] == "r2"
    assert result.scores.loc["tree", "together"] > result.scores.loc["tree", "alone"] + 0.1
    assert np.abs(result.models["net"].predict(X) - amount).mean() < 30


def changed(**changes):
    return [dataclasses.replace(trio()[0], **changes), *trio()[1:]]


@pytest.mark.parametrize(
    ("strategy", "parties", "pool", "cause"),
    [
        (short(graph=nx.Graph(["az"])), trio(), POOL, "graph names 'z'"),
        (
            short(),
            changed(model=net(7)),
            POOL,
            "Party 'a': The net has 7 outputs, but there are 10 classes",
        ),
        (short(), changed(model=LogisticRegression(C=-1)), POOL, "Party 'a'.*'C' parameter"),
        (short(), changed(model="svm"), POOL, "'svm' is not a model"),
        (short(), changed(model=None), POOL, "Party 'a'.*needs a model"),
        (short(), changed(train=(X[:9], Y[:8])), POOL, "Party 'a': train has 9 rows"),
        (
            short(),
            changed(train=(X[:9, :5], Y[:9])),
            POOL,
            r"Party 'a': train has rows of shape \(5,\)",
        ),
        (short(), changed(pool=POOL[::-1]), POOL, "pool of 'a' .* differs"),
        (short(), changed(name="B"), POOL, "its own name"),
        (short(), trio(), POOL[:0], "pool is empty"),
        (
            short(),
            changed(train=(X, np.arange(len(X)) / 7)),
            POOL,
            "1,797 distinct values.*regression",
        ),
        (short(class_mix={1: 1}), trio(), POOL, "class_mix names '1'"),
    ],
)
def test_a_wrong_setting_is_named_before_training(
    strategy, parties, pool, cause, monkeypatch, tmp_path
):
    monkeypatch.setattr("flower_cl.Model.learn", lambda *_: pytest.fail("It began to train."))
    with pytest.raises(SetupError, match=cause):
        simulate(strategy, parties, pool, out="run")
    assert not (tmp_path / "run/run.json").exists()


@pytest.mark.parametrize(
    "setting", [{"rounds": -1}, {"gamma": "big"}, {"consensus": "scor"}, {"block": 0.5}]
)
def test_a_wrong_value_is_refused_at_once(setting):
    with pytest.raises(SetupError, match=f"{next(iter(setting))} = "):
        PredictionSharing(**setting)
