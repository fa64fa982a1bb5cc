"""Pretrained models, parties that only send predictions, and parties that have no labels."""

import copy
import json
import re
from pathlib import Path

import joblib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch import nn
from xgboost import XGBClassifier

from flower_cl import (
    C2AL,
    CollectiveLearning,
    Disclosure,
    FedCT,
    LabelSharing,
    Party,
    PredictionSharing,
    RunError,
    SetupError,
    load,
    simulate,
)
from flower_cl.learners.nets.weights import weight_state
from flower_cl.methods.prediction_sharing.heard import PRESUMED_ROWS, SenderPredictions, build_heard
from flower_cl.protocol.replies import Sent
from flower_cl.server.strategy import Collaboration
from flower_cl.tasks.classification import Classification
from tests.helpers import EXACT, POOL, TEST, Consortium, Wire, X, Y, cli, net, own, quick
from tests.methods.prediction_sharing.helpers import sent_by

pytestmark = pytest.mark.usefixtures("no_reports")

OLD = (X[800:1400], Y[800:1400])
WORDS = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
STRONG = KNeighborsClassifier(3).fit(*OLD)


def short(**options):
    return PredictionSharing(**{"rounds": 2, "block": 6, **options})


def weak(count=2, labels=lambda y: y):
    rows = [own(number, size=30) for number in range(count)]
    model = GaussianNB(var_smoothing=0.1)
    return [Party(f"weak-{n}", model, (x, labels(y))) for n, (x, y) in enumerate(rows)]


def run(*parties, strategy=None, pool=POOL, test=TEST, **options):
    return simulate(strategy or short(), parties, pool, test=test, **options)


def table(rows):
    """In units that our scaling would change."""
    return pd.DataFrame(rows * 3 + 1).add_prefix("pixel ")


def trained_net(rows, labels, outputs=10):
    module = net(outputs, dropout=0)
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    for _ in range(150):
        optimizer.zero_grad()
        logits = module(torch.tensor(np.asarray(rows)))
        nn.functional.cross_entropy(logits, torch.tensor(labels)).backward()
        optimizer.step()
    return module


def outputs_of(module, rows):
    return module.eval()(torch.tensor(np.asarray(rows))).softmax(dim=1).detach().numpy()


def stop_halfway(*parties, **options):
    def interrupt(record):
        if record["round"] == 1:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Collaboration, "_checkpoint_seconds", 0)
        with pytest.raises(KeyboardInterrupt):
            run(*parties, strategy=short(trackers=[interrupt]), **options)


@pytest.fixture(scope="module")
def unaided(no_reports):
    return run(*weak()).scores["together"]


@pytest.mark.parametrize("exchange", ["open", "sealed", "summed"])
def test_one_party_only_sends_and_another_only_learns(exchange, unaided):
    parties = [Party("teacher", STRONG), Party("learner", LogisticRegression()), *weak()]
    result = run(*parties, strategy=short(exchange=exchange))
    right = {name: model.score(*TEST) for name, model in result.models.items()}
    np.testing.assert_allclose(result.models["teacher"].outputs(X), STRONG.predict_proba(X))
    assert right["learner"] > 0.85
    assert all(right[name] > unaided[name] + 0.015 for name in unaided.index)
    if exchange != "summed":
        assert result.scores.loc["teacher"].tolist() == pytest.approx([STRONG.score(*TEST)] * 2)
        assert np.isnan(result.scores.loc["learner", "alone"])


@pytest.mark.parametrize("strategy", [short(), FedCT(rounds=2, block=6), short(exchange="summed")])
def test_a_party_with_no_labels_changes_nothing_for_the_others(strategy):
    stump = Party("stump", DecisionTreeClassifier(max_depth=1))
    without, beside = (
        run(*weak(3), *more, strategy=strategy, pool=POOL[:40], test=None).models
        for more in ([], [stump])
    )
    for name in without:
        np.testing.assert_array_equal(without[name].outputs(X), beside[name].outputs(X))


def test_a_party_with_no_labels_sends_nothing_at_first_and_then_passes_on_what_it_learned():
    shared = {"pool": POOL, "test": TEST}
    parties = [Party("a", STRONG, **shared), Party("b", quick(net()), **shared)]
    wire = Wire([*parties, Party("c", LogisticRegression(), **shared)], folder="sites")
    wire.start(short(parties=list("abc"), graph=nx.path_graph("abc"), exchange="open"))
    assert [sent.is_untrained for sent in sent_by(wire, "b")] == [True, False]
    assert wire.exchanged(Sent, "c")[-1][1].test > 0.8


def test_a_party_that_receives_nothing_leaves_with_no_model():
    with pytest.warns(UserWarning, match="received no predictions"):
        result = run(*weak(), Party("new", GaussianNB()), strategy=short(rounds=0))
    assert result.scores.loc["new"].isna().all()


def test_somebody_must_know_something():
    with pytest.raises(SetupError, match="nothing to learn"):
        run(Party("a", GaussianNB()), Party("b", GaussianNB()))


@pytest.mark.parametrize("strategy", [short(), CollectiveLearning(epochs=0.3, block=6)])
def test_a_strong_model_is_its_own_score_alone_and_is_kept(strategy):
    result = run(Party("owner", STRONG, own(5, size=30)), *weak(), strategy=strategy)
    assert result.scores.loc["owner"].tolist() == pytest.approx([STRONG.score(*TEST)] * 2)
    assert result.summary["parties"]["owner"]["kept_own"]


def test_a_model_that_has_memorised_its_rows_claims_no_score_from_them():
    forest = ExtraTreesClassifier(10, random_state=0).fit(*OLD)
    party = Party("owner", forest, (OLD[0][:40], OLD[1][:40]), pool=POOL, disclosure=EXACT)
    withheld = Disclosure(scores=False, class_counts=False)
    shy = Party("shy", forest, party.train, pool=POOL, disclosure=withheld)
    wire = Wire([party, shy])
    wire.start(short(parties=["owner", "shy"], block=20, exchange="open"))
    first = sent_by(wire, "owner")[0]
    np.testing.assert_allclose(first.predictions, forest.predict_proba(POOL), atol=1e-6)
    assert (first.score, first.ceiling) == (None, 1)
    assert sum(first.class_counts) == pytest.approx(600, abs=5)
    assert {(sent.ceiling, sent.class_counts) for sent in sent_by(wire, "shy")} == {(None, None)}


def test_an_unproven_model_counts_as_the_best_proven_one_at_most():
    predicted = np.array([[0.75, 0.25]])
    sent = {
        "a": SenderPredictions(predicted, 0.8, [10, 10]),
        "b": SenderPredictions(predicted, None, None, "pretrained", ceiling=1.0),
        "c": SenderPredictions(predicted, None, [5, 0], "pretrained", ceiling=0.6),
        "d": SenderPredictions(predicted, None, None, "pretrained"),
        "e": SenderPredictions(predicted, 0.99, None, "peers"),
    }
    heard = build_heard("a", 0, dict.fromkeys(sent, 1.0), sent, "custom", Classification([0, 1]))
    assert heard.scores.tolist() == [0.8, 0.8, 0.6, 0.8]
    assert heard.class_counts[1].tolist() == [0.75 * PRESUMED_ROWS, 0.25 * PRESUMED_ROWS]


@pytest.mark.parametrize("rows", ["the same", "validation", "others"])
def test_a_weak_model_is_given_up_for_a_better_one(rows):
    tree = DecisionTreeClassifier(random_state=0).fit(*own(0))
    given = {"train": own(0) if rows == "the same" else own(1, size=100)}
    if rows == "validation":
        given = {"train": (X[:20], Y[:20]), "validation": own(1, size=100)}
    scores = run(Party("owner", tree, **given), Party("teacher", STRONG)).scores
    assert scores.loc["owner", "alone"] == pytest.approx(tree.score(*TEST))
    assert scores.loc["owner", "together"] > tree.score(*TEST) + 0.1


def test_test_rows_do_not_affect_what_is_kept():
    tree = DecisionTreeClassifier(random_state=0).fit(*own(0))
    parties = [Party("owner", tree, own(1, size=100)), Party("teacher", STRONG)]
    tests = [TEST, (TEST[0], tree.predict(TEST[0]))]
    one, other = (run(*parties, test=test).models["owner"].outputs(X) for test in tests)
    np.testing.assert_array_equal(one, other)


def test_a_model_that_knows_fewer_classes_learns_the_rest():
    few = np.isin(OLD[1], [1, 4, 7])
    rows, labels = OLD[0][few], OLD[1][few]
    model = LogisticRegression().fit(rows, labels)
    result = run(Party("owner", model, (rows[:30], labels[:30])), Party("teacher", STRONG))
    assert result.scores.loc["owner", "alone"] == pytest.approx(model.score(*TEST))
    assert result.scores.loc["owner", "together"] > 0.8


@pytest.mark.parametrize("rows", [0, 8, 100])
def test_numbered_classes_stand_for_the_others_words_in_sorted_order(rows):
    names, codes = np.unique(WORDS[OLD[1]], return_inverse=True)
    stopped = XGBClassifier(n_estimators=4, max_depth=2, early_stopping_rounds=1)
    stopped.fit(OLD[0], codes, eval_set=[(OLD[0], codes)], verbose=False)
    train = (X[:rows], WORDS[Y[:rows]]) if rows else None
    others = [Party("other", GaussianNB(var_smoothing=0.1), (OLD[0], WORDS[OLD[1]]))]
    test = (TEST[0], WORDS[TEST[1]])
    result = run(
        Party("owner", stopped, train), *others, strategy=short(rounds=1), pool=POOL[:60], test=test
    )
    assert result.classes_.tolist() == names.tolist()
    expected = np.mean(names[stopped.predict(TEST[0])] == test[1])
    assert result.scores.loc["owner", "alone"] == pytest.approx(expected)


def test_numbers_that_can_t_be_matched_to_words_are_refused():
    three = LogisticRegression().fit(OLD[0], OLD[1] % 3)
    with pytest.raises(SetupError, match="numbers 3 classes from 0"):
        run(Party("owner", three), *weak(labels=WORDS.__getitem__), test=None)


def test_a_stepper_carries_on_in_its_owner_s_labels_and_columns():
    rows, labels = table(X), WORDS[Y]
    model = GaussianNB(var_smoothing=0.1).fit(rows[:25].iloc[:, ::-1], labels[:25])
    before = copy.deepcopy(model)
    teacher = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows[800:], labels[800:])
    given = {"train": (rows[25:60], labels[25:60]), "validation": (rows[60:200], labels[60:200])}
    parties = [Party("owner", model, **given), Party("teacher", teacher)]
    test = (rows[200:400], labels[200:400])
    scores = simulate(short(), parties, table(POOL), test=test).scores
    assert scores["alone"].tolist() == pytest.approx(
        [model.score(test[0].iloc[:, ::-1], test[1]), teacher.score(*test)]
    )
    assert scores.loc["owner", "together"] > scores.loc["owner", "alone"] + 0.1
    np.testing.assert_array_equal(model.theta_, before.theta_)


def test_a_frozen_estimator_is_never_trained():
    frozen = FrozenEstimator(DecisionTreeClassifier(random_state=0).fit(*own(0)))
    result = run(Party("owner", frozen, own(1, size=100)), Party("teacher", STRONG))
    np.testing.assert_allclose(result.models["owner"].outputs(X), frozen.predict_proba(X))


def test_a_model_that_was_fitted_on_other_columns_is_refused():
    with pytest.raises(SetupError, match="can't take the pool's rows as they are"):
        run(Party("owner", GaussianNB().fit(X[:50, :9], Y[:50]), own(0)), *weak())


@pytest.mark.parametrize("exchange", ["open", "summed"])
def test_a_fitted_regressor_helps_its_peers_and_tells_the_task(exchange):
    numbers = X @ np.arange(64.0)
    exact = LinearRegression().fit(X[800:1400], numbers[800:1400])
    parties = [
        Party("owner", exact, (X[:20], numbers[:20])),
        Party("tree", DecisionTreeRegressor(), (X[20:50], numbers[20:50])),
        Party("new", Ridge()),
    ]
    test = (TEST[0], numbers[1400:])
    models = run(*parties, strategy=short(exchange=exchange), test=test).models
    np.testing.assert_allclose(models["owner"].predict(X), exact.predict(X), rtol=1e-5)
    assert models["new"].score(*test) > 0.9


def test_a_run_s_models_are_pretrained_models_for_the_next():
    small = Y[:100] < 6
    old = (X[:100][small], Y[:100][small])
    parties = [Party("net", quick(net(6), epochs=10), old), Party("tree", GaussianNB(), old)]
    first = run(*parties, strategy=short(validation_share=0), pool=POOL[:60])
    again = [Party(name, model, old) for name, model in first.models.items()]
    second = run(*again, Party("teacher", STRONG), pool=POOL[:60], out="second")
    assert second.scores["alone"][:2].tolist() == pytest.approx(first.scores["together"].tolist())

    widened = load("second", models=first.models).models["net"]
    assert widened.predict_proba(X).shape == (len(X), 10)
    widened.export("net")
    program = torch.export.load("net/model.pt2").module()
    np.testing.assert_allclose(program(torch.tensor(X)), widened.predict_proba(X), atol=1e-5)


@pytest.fixture(scope="module")
def table_net():
    return trained_net(table(OLD[0]), OLD[1])


@pytest.mark.parametrize("rows", [0, 30])
def test_a_trained_net_gets_its_rows_unscaled(rows, table_net):
    train = (table(X[:rows]), Y[:rows]) if rows else None
    other = Party("other", GaussianNB(var_smoothing=0.1), (table(X[50:90]), Y[50:90]))
    parties = [Party("owner", quick(table_net, epochs=2), train), other]
    model = simulate(short(), parties, table(POOL)).models["owner"]
    np.testing.assert_allclose(model.outputs(table(X)), outputs_of(table_net, table(X)), atol=1e-5)


def test_weights_show_whether_a_net_is_trained(table_net):
    wide, zeroed = net(), net()
    for module in (wide, zeroed):
        nn.init.kaiming_normal_(module[-1].weight)
    nn.init.zeros_(zeroed[-1].bias)
    new_head = nn.Sequential(table_net[:-1], nn.Linear(24, 10))
    nets = [table_net, net(), zeroed, new_head, nn.LazyLinear(10), wide]
    assert list(map(weight_state, nets)) == ["trained", *["fresh"] * 4, "unclear"]
    with pytest.raises(SetupError, match="Set trained = true to use it as it is"):
        run(Party("owner", wide), *weak())


def test_a_run_that_began_by_refitting_resumes_so():
    stop_halfway(Party("owner", STRONG, own(0), trained=False), *weak(1), pool=POOL[:40], out="run")
    about = json.loads(Path("run/run.json").read_text())
    assert "trained" not in about["settings"]["about"]["parties"]["owner"]  # as in format 1
    resumed = run(Party("owner", STRONG, own(0)), *weak(1), pool=POOL[:40], out="run", resume=True)
    unfitted = run(Party("owner", KNeighborsClassifier(3), own(0)), *weak(1), pool=POOL[:40])
    pd.testing.assert_frame_equal(resumed.scores, unfitted.scores)


def test_a_party_that_is_rebuilt_for_each_message_gives_the_same_numbers():
    shared = {"pool": POOL[:60], "test": own(7)}
    tree = DecisionTreeClassifier(random_state=0).fit(*own(0))
    parties = [
        Party("validated", GaussianNB().fit(*own(3)), own(1), validation=own(2), **shared),
        Party("learner", GaussianNB(), **shared),
        Party("refit", tree, own(0), **shared),
        Party("teacher", STRONG, **shared),
        Party("unvalidated", tree, own(1, size=100), **shared),
    ]
    wire = Wire(parties, folder="sites")
    wire.start(short(parties=[party.name for party in parties], out="rebuilt"))
    kept = simulate(short(exchange="sealed"), parties)
    assert load("rebuilt").summary["parties"] == kept.summary["parties"]
    pd.testing.assert_frame_equal(load("rebuilt").history, kept.history)


def test_a_model_that_was_fitted_again_since_can_t_resume():
    stop_halfway(Party("owner", STRONG), *weak(), out="run")
    another = KNeighborsClassifier(3).fit(*own(0))
    with pytest.raises(RunError, match="training has changed"):
        run(Party("owner", another), *weak(), out="run", resume=True)


def test_from_files():
    table(POOL).to_csv("pool.csv", index=False)
    table(TEST[0]).assign(digit=WORDS[TEST[1]]).to_csv("test.csv", index=False)
    fitted = GaussianNB(var_smoothing=0.1).fit(table(OLD[0]), WORDS[OLD[1]])
    joblib.dump(fitted, "old.joblib")
    Path("run.toml").write_text(
        'strategy = { rounds = 1, block = 6 }\n'
        'data = { pool = "pool.csv", test = "test.csv", target = "digit" }\n'
        '[[party]]\nname = "teacher"\nmodel_file = "old.joblib"\n'
        '[[party]]\nname = "learner"\nmodel = "sklearn.linear_model:LogisticRegression"\n'
    )  # fmt: skip
    checked = " ".join(cli("check", "run.toml").stdout.split())
    assert re.search("teacher: .* trained already. learner: .* can only learn", checked)
    assert cli("run", "run.toml", "--out", "run").exit_code == 0
    assert load("run").scores.loc["learner", "together"] > 0.8
    cli("export", "run", "--party", "teacher", "--out", "home")
    exported = joblib.load("home/model.joblib")
    np.testing.assert_array_equal(exported.predict(table(X)), fitted.predict(table(X)))


def test_a_site_s_check_tries_its_fitted_model():
    table(POOL).to_csv("pool.csv", index=False)
    joblib.dump(GaussianNB().fit(X[:50, :9], Y[:50]), "old.joblib")
    Path("site.toml").write_text(
        'name = "a"\nstate = "state"\nmodel_file = "old.joblib"\ndata = { pool = "pool.csv" }\n'
    )
    assert "has 1 problem:\n- Its fitted model can't take" in cli("check", "site.toml").stderr


def test_label_sharing_reads_numbered_classes_too():
    world = Consortium(pool=40)
    names = np.array(["no", "yes"])
    test = (world.test[0], names[world.test[1]])
    strategy = C2AL(oracle=list, budget=0, classes=["no", "yes"])
    result = simulate(strategy, world.parties(test=test)[:1])
    assert result.classes_.tolist() == ["no", "yes"]
    assert result.summary["parties"]["a"]["base"] > 0.6


def test_label_sharing_leaves_a_party_the_better_of_its_base_and_a_standalone_model(table_net):
    stump = DecisionTreeClassifier(max_depth=1).fit(table(OLD[0]), OLD[1])
    parties = [
        Party("net", table_net, (table(X[:30]), Y[:30]), ensemble=GaussianNB()),
        Party("stump", stump, ensemble=GaussianNB(var_smoothing=0.1)),
        Party("as before", table_net, trained=False, ensemble=GaussianNB()),
    ]
    strategy = LabelSharing(oracle=Y[400:800].take, budget=40, batch_size=40, metric="accuracy")
    result = simulate(strategy, parties, table(POOL[:100]), test=(table(TEST[0]), TEST[1]))
    about = result.summary["parties"]
    assert [name for name in about if about[name]["kept_own"]] == ["net"]
    assert about["stump"]["standalone"] > about["stump"]["base"] + 0.3
    kept = result.models["net"].predict_proba(table(X))
    np.testing.assert_allclose(kept, outputs_of(table_net, table(X)), atol=1e-5)
