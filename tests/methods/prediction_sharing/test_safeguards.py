"""Joining leaves no party worse off on its own people, and each is told what it left with."""

from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification, make_regression
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from xgboost import XGBClassifier, XGBRegressor

from flower_cl import (
    CollectiveLearning,
    Disclosure,
    LabelSharing,
    Model,
    Party,
    PredictionSharing,
    PrivateSharing,
    SetupError,
    Task,
    TorchLearner,
    load,
    load_scenario,
    simulate,
)
from flower_cl.client.selection import Comparison
from flower_cl.data.folds import Folds
from flower_cl.data.holdings import groups_of
from flower_cl.learners.model import averaged
from flower_cl.learners.preferences import class_weights
from flower_cl.learners.sklearn.examples import Examples
from flower_cl.learners.sklearn.stopping import held_out
from flower_cl.metrics.assessment import Decision
from flower_cl.party import holdings_of
from flower_cl.runtime.job import Job
from tests.helpers import POOL, TEST, X, Y, cli, own, same_scores, trio

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("no_reports")]

ROWS, LABELS = make_classification(
    9000, 6, n_informative=4, n_clusters_per_class=1, class_sep=0.5, flip_y=0.02, random_state=0
)
HERE, LATER = slice(0, 600), slice(6000, None)
NUMBERS, AMOUNTS = make_regression(4000, 4, noise=40, random_state=0)


def part(number, size=200):
    rows = slice(600 + number * size, 600 + (number + 1) * size)
    return ROWS[rows], LABELS[rows]


def at_rate(rate, size, start):
    yes, no = (np.flatnonzero(label == LABELS)[start:] for label in (1, 0))
    chosen = np.concatenate([yes[: round(rate * size)], no[: size - round(rate * size)]])
    return ROWS[chosen], LABELS[chosen]


def amounts(number, size=100):
    rows = slice(number * size, (number + 1) * size)
    return NUMBERS[rows], AMOUNTS[rows]


def run(parties, pool=ROWS[HERE], **settings):
    return simulate(
        PredictionSharing(**{"rounds": 2, "block": 20} | settings), parties, pool, workers=1
    )


def auc(model):
    return roc_auc_score(LABELS[LATER], model.predict_proba(ROWS[LATER])[:, 1])


def with_a_reversed_partner():
    rows, labels = part(1, 1500)
    return [
        Party("me", LogisticRegression(), part(0)),
        Party("peer", LogisticRegression(), part(1)),
        Party("large", LogisticRegression(), (rows, 1 - labels)),
    ]


# Rating peers


def test_a_reversed_partner_is_left_out_and_named_alike_in_open_and_sealed_exchange():
    parties = with_a_reversed_partner()
    result, sealed = (run(parties, exchange=exchange) for exchange in ("open", "sealed"))
    same_scores(result, sealed)
    pd.testing.assert_frame_equal(result.verdicts, sealed.verdicts)

    assert result.verdicts.loc["me", "left_out"] == {"large": "reversed"}
    assert "large" not in result.summary["listening"]["me"]
    assert "It left out 'large', whose predictions run against its labels" in str(result)
    assert "'large' kept its own model: it could use no peer's predictions" in str(result)
    assert auc(result.models["me"]) > auc(LogisticRegression().fit(*part(0))) - 0.01


@pytest.mark.parametrize(
    "strategy",
    [PredictionSharing(rounds=2, block=20, exchange="summed"), PrivateSharing(classes=[0, 1])],
)
@pytest.mark.parametrize("serves", ["own", "pool"])
def test_a_total_that_is_reversed_is_rejected_whole(strategy, serves):
    parties = [replace(party, serves=serves) for party in with_a_reversed_partner()]
    result = simulate(strategy, parties, ROWS[HERE], workers=1)
    assert result.verdicts.loc["me", "verdict"] == "kept its own"
    assert auc(result.models["me"]) == pytest.approx(auc(LogisticRegression().fit(*part(0))), 1e-4)


def test_what_a_peer_claims_buys_it_no_weight():
    def weight(**boasting):
        parties = trio()
        parties[1] = replace(parties[1], **boasting)
        result = run(parties, POOL, keep_own=False, calibrate=False, teacher=False)
        return result.summary["listening"]["a"]["b"]

    rows, labels = (np.repeat(values, 30, axis=0) for values in own(1))
    boastful = weight(train=(rows, labels), metric=lambda *_: 1.0)
    assert boastful < min(1.5 * weight(), 1 / 3)


@pytest.mark.parametrize("labeled", [True, False])
def test_a_peer_whose_labels_are_shuffled_is_left_out_also_by_a_party_with_no_labels(labeled):
    rows, labels = own(3, 80)
    noise = Party(
        "noise", KNeighborsClassifier(1), (rows, np.random.RandomState(0).permutation(labels))
    )
    me = Party("me", LogisticRegression(), own(4, 60) if labeled else None)
    result = run([*trio(), noise, me], X[400:1000])
    assert set(result.verdicts.loc["me", "left_out"]) == {"noise"}
    assert result.models["me"].score(*TEST) > 0.82


def test_other_units_are_named_and_another_level_is_learned_from():
    def final(change, **settings):
        parties = [Party("me", Ridge(), amounts(0, 30))]
        for number in (1, 2):
            rows, values = amounts(number)
            parties.append(Party(f"p{number}", Ridge(), (rows, change(values))))
        return run(parties, NUMBERS[1000:1600], **settings)

    assert final(lambda x: 100 * x).verdicts.loc["me", "left_out"] == {"p1": "scale", "p2": "scale"}
    misses = (
        final(lambda x: x + AMOUNTS.std(), keep_own=False).models["me"].predict(NUMBERS[2000:])
        - AMOUNTS[2000:]
    )
    assert abs(misses.mean()) < 0.2 * AMOUNTS.std()


# Whom a model is for


def test_a_party_keeps_its_base_rate_unless_it_serves_the_pool():
    def mean_risk(**mine):
        parties = [Party("me", LogisticRegression(), at_rate(0.1, 300, 400), **mine)]
        parties += [Party(f"p{i}", GaussianNB(), part(i + 10)) for i in range(2)]
        model = run(parties, keep_own=False).models["me"]
        return [model.predict_proba(at_rate(x, 1000, 3000)[0])[:, 1].mean() for x in (0.1, 0.5)]

    assert mean_risk()[0] == pytest.approx(0.1, abs=0.03)
    assert mean_risk(serves="pool")[1] == pytest.approx(0.5, abs=0.08)
    assert mean_risk(validation=at_rate(0.5, 300, 2000))[1] == pytest.approx(0.5, abs=0.05)


def test_a_party_of_few_classes_stays_good_at_them_or_learns_the_rest():
    def rows(classes, among):
        chosen = np.flatnonzero(np.isin(Y[among], classes))
        return X[among][chosen], Y[among][chosen]

    mine = rows([0, 1, 2, 3], slice(0, 150))
    peers = [Party(f"p{i}", LogisticRegression().fit(*own(i, 120))) for i in (7, 8)]
    own_people = rows([0, 1, 2, 3], slice(1100, None))
    mixed, pooled = (
        run([Party("me", LogisticRegression(), mine, serves=serves), *peers], POOL).models["me"]
        for serves in (None, "pool")
    )
    assert mixed.score(*own_people) > LogisticRegression().fit(*mine).score(*own_people) - 0.01
    assert pooled.score(*TEST) > 0.85


def test_only_a_run_with_plainly_one_population_serves_the_pool():
    def serves(parties, **shared):
        job = Job.assemble(PredictionSharing(), parties, pool=POOL, **shared)
        return [party.serves for party in job.parties]

    apart = [replace(party, test=own(i + 20)) for i, party in enumerate(trio())]
    assert serves(trio()) == serves(apart) == [None] * 3
    assert serves(trio(), test=TEST) == serves(trio(test=TEST)) == ["pool"] * 3
    assert serves(trio(serves="own"), test=TEST) == ["own"] * 3

    Path("dealt.toml").write_text(
        '[data]\ndataset = "digits"\ntest_rows = 0\n'
        '[[party]]\nname = "a"\nmodel = "sklearn.naive_bayes:GaussianNB"\n'
        '[[party]]\nname = "b"\nmodel = "sklearn.naive_bayes:GaussianNB"\nserves = "own"\n'
    )
    assert [party.serves for party in load_scenario("dealt.toml").parties] == ["pool", "own"]


# Verdicts


def test_every_party_has_a_verdict_in_the_printout_and_in_its_report():
    parties = [*trio(), Party("new", GaussianNB())]
    result = simulate(PredictionSharing(rounds=1, block=20), parties, POOL, out="run", workers=1)
    cli("report", "run")
    assert list(result.verdicts.index) == ["a", "b", "c", "new"]
    assert result.verdicts.loc["b", "verdict"] == "gained"
    cli("report", "run", "--party", "b", "--out", "b.html")
    for why in result.verdicts["why"]:
        assert why in str(result)
        assert why in Path("run/report.html").read_text()
    assert result.verdicts.loc["b", "why"] in Path("b.html").read_text()


@pytest.mark.parametrize("task", ["classes", "numbers"])
def test_an_unclear_lead_gives_the_mean_of_both_models_saved_and_exported_as_one(task, monkeypatch):
    monkeypatch.setattr("flower_cl.client.selection.CLEAR", 1e9)
    monkeypatch.setattr("flower_cl.client.selection.LESS_TO_AVERAGE", 1e9)
    if task == "classes":
        pool, answer = ROWS[HERE], "predict_proba"
        parties = [Party("me", GaussianNB(), part(0, 40)), Party("b", GaussianNB(), part(1))]
    else:
        pool, answer = NUMBERS[1000:1300], "predict"
        parties = [Party("me", Ridge(), amounts(0, 12)), Party("b", Ridge(), amounts(1))]
    result = run(parties, pool, out="run")
    assert "'me' saw no clear change, and took the mean of its own model and" in str(result)

    model = load("run").models["me"]
    halves = [averaged(model, None).outputs(pool), model.averaged_with.outputs(pool)]
    assert not np.allclose(*halves, atol=0.01)
    np.testing.assert_allclose(model.outputs(pool), np.mean(halves, axis=0), atol=1e-5)
    model.export("exported")
    exported = joblib.load("exported/model.joblib")
    np.testing.assert_allclose(*(getattr(x, answer)(pool) for x in (exported, model)), atol=1e-3)
    np.testing.assert_allclose(exported.predict(pool), model.predict(pool), atol=1e-3)

    carried = simulate(PredictionSharing(rounds=0, start_from="run"), parties, pool, workers=1)
    np.testing.assert_allclose(carried.models["me"].outputs(pool), model.outputs(pool), atol=1e-5)


def test_a_verdict_is_withheld_with_the_scores_and_the_papers_method_has_none():
    parties = trio()
    parties[0] = replace(parties[0], disclosure=Disclosure(scores=False))
    assert list(run(parties, POOL[:40], block=2).verdicts.index) == ["b", "c"]
    paper = simulate(CollectiveLearning(rounds=1), with_a_reversed_partner(), ROWS[HERE], workers=1)
    assert paper.verdicts.empty
    assert paper.summary["listening"]["me"]["large"] > 0


def test_in_label_sharing_a_base_model_of_many_rows_is_not_given_up_for_a_few_labels():
    parties = [
        Party("many", LogisticRegression(), at_rate(0.1, 1000, 400)),
        Party("none", ensemble=GaussianNB()),
    ]
    strategy = LabelSharing(oracle=lambda ids: 1 - LABELS[ids], budget=40, batch_size=40)
    result = simulate(strategy, parties, ROWS[HERE], workers=1)
    assert result.verdicts["verdict"].tolist() == ["kept its own", "gained"]
    assert auc(result.models["many"]) > 0.8


# Rows that belong together


def folds_of(**party):
    train = holdings_of(Party("a", pool=ROWS, **party)).train
    return Folds.of(train, train.labels, 5, np.random.RandomState(0)).fold_of_row


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, lambda x: [str(row) for row in x]])
def test_copies_of_a_row_stay_in_one_fold(form):
    rows, labels = (np.tile(values.T, 3).T for values in part(0, 40))
    by_copy = folds_of(train=(form(rows), labels)).reshape(3, -1)
    assert (by_copy == by_copy[0]).all()
    assert np.bincount(by_copy[0]).tolist() == [8] * 5


def test_rows_that_are_equal_by_chance_are_no_copies():
    rng = np.random.RandomState(0)
    train = rng.randint(2, size=(400, 4)), rng.randint(2, size=400)
    assert len(set(groups_of(holdings_of(Party("a", pool=train[0], train=train)).train))) == 400


def test_a_group_stays_in_one_fold_and_out_of_the_rows_to_stop_by():
    patients = np.arange(200) // 4
    assert (
        pd.Series(folds_of(train=part(0), groups=patients)).groupby(patients).nunique().max() == 1
    )
    examples = Examples(np.arange(300), LABELS[:300], np.ones(300))
    is_held = held_out(examples, patients, seed=0, by_class=True)
    assert is_held.any()
    assert not is_held[200:].any()
    assert pd.Series(is_held[:200]).groupby(patients).nunique().max() == 1


def test_with_groups_a_model_that_memorises_people_gets_an_honest_score():
    rng = np.random.RandomState(0)
    rows = np.repeat(ROWS[600:660], 4, axis=0) + rng.normal(0, 0.01, (240, 6))
    visits = pd.DataFrame(rows).add_prefix("x").assign(patient=np.arange(240) // 4)
    labels = np.repeat(rng.randint(2, size=60), 4)

    def score(train, **named):
        party = Party("a", KNeighborsClassifier(1), (train, labels), **named)
        result = simulate(
            PredictionSharing(rounds=0), [party], pd.DataFrame(ROWS[:99]).add_prefix("x")
        )
        return result.history["validation"].iloc[0]

    assert score(visits.drop(columns="patient")) > 0.95
    assert score(visits, groups="patient") < 0.7
    with pytest.raises(SetupError, match=r"groups: train.*'person'"):
        score(visits, groups="person")
    with pytest.raises(SetupError, match="one value for each of the 240 train rows"):
        score(visits, groups=[1, 2])


@pytest.mark.parametrize("place", ["data", "party"])
def test_a_file_names_its_group_column_which_is_no_feature(place):
    table = pd.DataFrame(ROWS[:40]).add_prefix("x").assign(Patient=["007", "7", "", "b"] * 10)
    table.assign(y=LABELS[:40]).to_csv("a.csv", index=False)
    table.to_csv("pool.csv", index=False)
    keys = {"data": "", "party": "", place: 'group = "patient"\n'}
    text = (
        f'[data]\npool = "pool.csv"\ntarget = "y"\n{keys["data"]}[[party]]\nname = "a"\n'
        f'model = "sklearn.naive_bayes:GaussianNB"\ntrain = "a.csv"\n{keys["party"]}'
    )
    Path("s.toml").write_text(text)
    held = holdings_of(load_scenario("s.toml").parties[0])
    assert "Patient" not in held.pool.names + held.train.rows.names
    assert sorted(np.bincount(groups_of(held.train))) == [1] * 10 + [10] * 3

    Path("s.toml").write_text(text.replace('"patient"', '"person"'))
    table.drop(columns="Patient").to_csv("pool.csv", index=False)
    with pytest.raises(SetupError, match="has no group column 'person'"):
        load_scenario("s.toml")


# What the owner configured

RARE = at_rate(0.1, 500, 400)


@pytest.mark.parametrize(
    ("model", "fit_params"),
    [
        (LogisticRegression(class_weight="balanced"), None),
        (LogisticRegression(class_weight={0: 1, 1: 9}), None),
        (LogisticRegression(), {"sample_weight": 1 + 8 * RARE[1]}),
        (GaussianNB(priors=[0.5, 0.5]), None),
        (XGBClassifier(n_estimators=10, max_depth=2, scale_pos_weight=9, n_jobs=1), None),
    ],
)
def test_class_weights_still_move_the_decisions_of_a_model_trained_with_peers(model, fit_params):
    parties = [
        Party("me", model, RARE, fit_params=fit_params),
        Party("plain", LogisticRegression(), at_rate(0.1, 500, 1000)),
    ]
    result = run(parties, at_rate(0.1, 800, 2000)[0], keep_own=False)
    rows, labels = at_rate(0.1, 1500, 3000)
    found = {name: recall_score(labels, x.predict(rows)) for name, x in result.models.items()}
    alone = recall_score(labels, model.fit(*RARE, **fit_params or {}).predict(rows))
    assert found["me"] > max(alone - 0.07, found["plain"] + 0.15)


@pytest.mark.parametrize("weighted", ["model", "ensemble"])
def test_class_weights_move_a_standalone_model_too(weighted, monkeypatch):
    monkeypatch.setattr(
        Comparison, "decide", lambda *_, **__: Decision(verdict="gained", why="told to")
    )
    pool, truth = at_rate(0.1, 800, 2000)
    plain = {"model": LogisticRegression(), "ensemble": LogisticRegression(), "train": RARE}
    parties = [
        Party("me", **plain | {weighted: LogisticRegression(class_weight="balanced")}),
        Party("plain", **plain),
    ]
    strategy = LabelSharing(oracle=truth.__getitem__, budget=100, batch_size=100)
    models = simulate(strategy, parties, pool, workers=1).models
    rows, labels = at_rate(0.1, 1500, 3000)
    found = {name: recall_score(labels, model.predict(rows)) for name, model in models.items()}
    assert found["me"] > found["plain"] + 0.1


def test_a_nets_loss_and_lightgbms_aliases_show_their_class_weights():
    def weights(model):
        built = Model.build(model, Task((0, 1), seed=0), ROWS[HERE])
        return class_weights(built.learn(RARE[0], built.targets(RARE[1])), np.array([0.9, 0.1]))

    losses = [
        nn.CrossEntropyLoss(weight=torch.tensor([1.0, 9.0])),
        nn.BCEWithLogitsLoss(pos_weight=torch.tensor(9.0)),
    ]
    nets = [TorchLearner(nn.Linear(6, 2 - i), loss=x, epochs=1) for i, x in enumerate(losses)]
    boosters = [LGBMClassifier(n_estimators=2, unbalance=True, verbose=-1, n_jobs=1)]
    for model in [*nets, *boosters]:
        np.testing.assert_allclose(weights(model), [1, 9])
    np.testing.assert_allclose(weights(LogisticRegression()), [1, 1])


@pytest.mark.parametrize("threshold", [0.1, 0.8])
def test_a_threshold_still_decides(threshold):
    model = FixedThresholdClassifier(LogisticRegression(), threshold=threshold)
    result = run([Party("me", model, part(0)), Party("peer", GaussianNB(), part(1))])
    predicted = result.models["me"].predict(ROWS[LATER])
    assert np.mean(predicted == model.fit(*part(0)).predict(ROWS[LATER])) > 0.999


class Upper(Ridge):
    def predict(self, X):
        return super().predict(X) + 50


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingRegressor(loss="quantile", alpha=0.9, n_estimators=10, random_state=0),
        QuantileRegressor(quantile=0.1, alpha=0),
        XGBRegressor(objective="reg:quantileerror", quantile_alpha=0.8, n_estimators=5, n_jobs=1),
        Upper(),
    ],
)
def test_a_quantile_model_is_left_as_it_was(model):
    parties = [Party("me", model, amounts(0)), Party("peer", Ridge(), amounts(1))]
    result = run(parties, NUMBERS[1000:1300])
    assert "predicts a quantile" in result.verdicts.loc["me", "why"]
    expected = model.fit(*amounts(0)).predict(NUMBERS[2000:2100])
    np.testing.assert_allclose(result.models["me"].predict(NUMBERS[2000:2100]), expected, atol=0.01)


def test_among_many_parties_each_receives_from_thirty_unless_a_graph_is_stated():
    parties = [Party(f"p{i}", DecisionTreeClassifier(), part(i, 8)) for i in range(34)]

    def senders(**settings):
        strategy = PredictionSharing(rounds=1, block=1, keep_own=False, calibrate=False, **settings)
        result = simulate(strategy, parties, ROWS[:40], workers=1)
        return {len(peers) for peers in result.summary["listening"].values()}

    assert senders(consensus="even") == {31}
    assert senders(consensus="even", graph="complete") == {34}


@pytest.mark.parametrize("common_rows", [0, 1])
def test_a_party_that_has_only_the_rare_class_gets_a_model_for_the_pool(common_rows):
    rng = np.random.RandomState(0)
    rare = rng.rand(4000) < 0.2
    rows = rng.normal(size=(4000, 3)) + 0.7 * rare[:, None]
    mine = np.r_[np.flatnonzero(rare[:1000]), np.flatnonzero(~rare)[:common_rows]]
    parties = [Party("me", LogisticRegression(), (rows[mine], rare[mine]))]
    for name, part in {"a": slice(1000, 1400), "b": slice(1400, 1800)}.items():
        parties.append(Party(name, LogisticRegression(), (rows[part], rare[part])))
    test = (rows[3000:], rare[3000:])
    result = simulate(PredictionSharing(rounds=2), parties, rows[2000:3000], test=test, workers=1)
    assert result.scores.loc["me", "alone"] < 0.3
    assert result.scores.loc["me", "together"] > 0.78
