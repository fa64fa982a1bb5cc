import dataclasses

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from flower_cl import DSFL, FedCT, FedMD, Party, PredictionSharing, load, simulate
from flower_cl.protocol.replies import Predictions
from tests.helpers import POOL, TEST, Wire, X, Y, own, trio


def first_exchange(kind, parties=None, **options):
    parties = parties or trio(pool=POOL)
    wire = Wire(parties)
    names = [party.name for party in parties]
    wire.start(kind(parties=names, rounds=1, exchange="open", **options))
    said = np.stack(
        [
            reply.predictions
            for request, reply in wire.exchanged("OpenLesson")
            if not request.hearings
        ]
    )
    return said, wire.targets["a"][1]


def test_fedmd_averages_logits():
    said, targets = first_exchange(FedMD)
    np.testing.assert_allclose(
        targets, softmax(np.log(said.clip(1e-4)).mean(axis=0), axis=1), atol=1e-5
    )


def test_dsfl_sharpens_the_mean():
    said, targets = first_exchange(DSFL, temperature=0.2)
    np.testing.assert_allclose(targets, softmax(said.mean(axis=0) / 0.2, axis=1), atol=1e-5)


def test_fedct_takes_the_majority_and_draws_ties_fairly():
    (a, b, c), targets = first_exchange(FedCT)
    np.testing.assert_array_equal(targets[b == c], b[b == c])
    np.testing.assert_array_equal(targets[a == c], a[a == c])
    stubborn = [
        Party(name, LogisticRegression(), (X[:3], [label] * 3), pool=POOL)
        for label, name in enumerate("ab")
    ]
    assert first_exchange(FedCT, stubborn)[1].mean() == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("precision", "share", "cost"),
    [("float16", 0.51, 0.02), ("8-bit", 0.27, 0.02), ("labels", 0.05, 0.06)],
)
def test_compact_messages_are_small_and_nearly_as_good(precision, share, cost):
    full, small = (
        simulate(PredictionSharing(rounds=1, precision=x), trio(), X[400:1400], test=TEST)
        for x in ("float32", precision)
    )
    assert small.history["bytes_sent"].sum() < share * full.history["bytes_sent"].sum()
    assert small.scores["together"].mean() > full.scores["together"].mean() - cost


LIES = {
    "flipped": lambda said, rng: np.roll(said, 1, axis=1),
    "random": lambda said, rng: np.eye(10, dtype=np.float32)[rng.randint(10, size=len(said))],
    "colluding": lambda said, rng: np.eye(10, dtype=np.float32)[np.arange(len(said)) % 10],
}


@pytest.mark.parametrize("lie", LIES)
def test_the_default_and_the_robust_consensus_withstand_liars(lie):
    names, rng = [f"p{i}" for i in range(7)], np.random.RandomState(0)

    def tamper(name, request, reply):
        if name in names[5:] and isinstance(reply, Predictions) and reply.predictions is not None:
            return Predictions(
                predictions=LIES[lie](reply.predictions, rng), score=1.0, class_counts=[10**6] * 10
            )
        return None

    def honest_mean(consensus, among, out):
        parties = [
            Party(name, LogisticRegression(), own(i), pool=POOL, test=TEST)
            for i, name in enumerate(among)
        ]
        settings = {"rounds": 1, "consensus": consensus, "keep_own": False, "exchange": "open"}
        Wire(parties, tamper).start(PredictionSharing(parties=among, out=out, **settings))
        return load(out).scores["together"][:5].mean()

    assert honest_mean("robust", names, "robust") > honest_mean("robust", names[:5], "calm") - 0.01
    calm = load("calm").scores["together"].mean()
    assert honest_mean("class-wise", names, "default") > calm - 0.01
    assert honest_mean("score", names, "gullible") < calm - 0.1


def test_agreement_needs_no_score_and_distrusts_the_odd_one_out():
    odd = Party("odd", DecisionTreeClassifier(), (X[:50], Y[50:100]))
    strategy = PredictionSharing(rounds=1, consensus="agreement", validation_share=0)
    weights = simulate(strategy, [*trio(), odd], POOL).summary["listening"]["a"]
    assert weights["odd"] < min(weights[name] for name in "abc") / 4


def nonsense(heard):
    return np.roll(heard.predictions.mean(axis=0), 1, axis=1)


@pytest.mark.parametrize("validation", [None, own(3, 100)])
def test_a_party_that_is_clearly_hurt_keeps_its_own_model(validation):
    parties = [Party("a", DecisionTreeClassifier(), own(0, 200), validation=validation)]
    kept, hurt = (
        simulate(
            PredictionSharing(rounds=1, consensus=nonsense, keep_own=x), parties, POOL, test=TEST
        )
        for x in (True, False)
    )
    assert (
        hurt.scores.loc["a", "together"]
        < 0.5
        < kept.scores.loc["a", "together"]
        == kept.scores.loc["a", "alone"]
    )
    assert kept.summary["parties"]["a"]["kept_own"]


def test_a_party_that_validates_on_three_classes_does_not_go_back():
    few = np.flatnonzero(Y[:400] < 3)
    narrow = dataclasses.replace(
        trio()[1], train=(X[few[:40]], Y[few[:40]]), validation=(X[few[40:]], Y[few[40:]])
    )
    result = simulate(PredictionSharing(rounds=1), [trio()[0], narrow], POOL, test=TEST)
    assert result.scores.loc["b", "together"] > result.scores.loc["b", "alone"] + 0.2


def test_a_rare_class_survives_and_is_not_inflated():
    parties = [
        Party(n, LogisticRegression(), (own(i, 120)[0], own(i, 120)[1] == 4))
        for i, n in enumerate("abc")
    ]
    model = simulate(PredictionSharing(), parties, POOL).models["a"]
    assert model.predict(TEST[0]).mean() == pytest.approx((TEST[1] == 4).mean(), abs=0.04)
