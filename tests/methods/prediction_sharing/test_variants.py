"""The published variants, compact messages, liars, and keeping one's own model."""

import dataclasses

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from flower_cl import DSFL, FedCT, FedMD, Party, PredictionSharing, load, simulate
from flower_cl.protocol.replies import Predictions
from tests.helpers import POOL, TEST, Wire, X, Y, own, payloads, trio, with_payloads
from tests.methods.prediction_sharing.helpers import sent_by

pytestmark = pytest.mark.usefixtures("no_reports")


def first_exchange(kind, parties=None, **options):
    parties = parties or trio(pool=POOL)
    wire = Wire(parties)
    names = [party.name for party in parties]
    wire.start(kind(parties=names, rounds=1, exchange="open", **options))
    sent = np.stack([x.predictions for x in sent_by(wire)])
    return sent, wire.targets["a"][1]


def test_fedmd_averages_logits():
    sent, targets = first_exchange(FedMD)
    np.testing.assert_allclose(
        targets, softmax(np.log(sent.clip(1e-4)).mean(axis=0), axis=1), atol=1e-5
    )


def test_dsfl_sharpens_the_mean():
    sent, targets = first_exchange(DSFL, temperature=0.2)
    np.testing.assert_allclose(targets, softmax(sent.mean(axis=0) / 0.2, axis=1), atol=1e-5)


def test_fedct_takes_the_majority_and_draws_ties_fairly():
    (a, b, c), targets = first_exchange(FedCT)
    np.testing.assert_array_equal(targets[b == c], b[b == c])
    np.testing.assert_array_equal(targets[a == c], a[a == c])
    stubborn = [
        Party(name, LogisticRegression(), (X[:3], [label] * 3), pool=POOL)
        for label, name in enumerate("ab")
    ]
    assert first_exchange(FedCT, stubborn)[1].mean() == pytest.approx(0.5, abs=0.08)


def with_precision(precision):
    quick = {"keep_own": False, "calibrate": False, "block": 40}
    strategy = PredictionSharing(rounds=1, precision=precision, **quick)
    return simulate(strategy, trio(), X[400:1400], test=TEST)


@pytest.fixture(scope="module")
def full(no_reports):
    return with_precision("float32")


@pytest.mark.parametrize(
    ("precision", "share", "cost"),
    [("float16", 0.51, 0.02), ("8-bit", 0.27, 0.02), ("labels", 0.05, 0.06)],
)
def test_compact_messages_are_small_and_nearly_as_good(precision, share, cost, full):
    small = with_precision(precision)
    assert small.history["bytes_sent"].sum() < share * full.history["bytes_sent"].sum()
    assert small.scores["together"].mean() > full.scores["together"].mean() - cost


LIES = {
    "flipped": lambda sent, rng: np.roll(sent, 1, axis=1),
    "random": lambda sent, rng: np.eye(10, dtype=np.float32)[rng.randint(10, size=len(sent))],
    "colluding": lambda sent, rng: np.eye(10, dtype=np.float32)[np.arange(len(sent)) % 10],
}


HONEST, LIARS = [f"p{i}" for i in range(5)], ["p5", "p6"]
UNUSED = LogisticRegression(tol=0.01).fit(*own(5, 100))


def honest_mean(consensus, names, out, tamper=None):
    parties = [
        Party(name, LogisticRegression(tol=0.01), own(i), pool=POOL[:200], test=TEST)
        for i, name in enumerate(names)
    ]
    # A liar's own model doesn't count, and a pretrained one takes no time.
    parties[len(HONEST) :] = [
        Party(name, UNUSED, pool=POOL[:200], test=TEST) for name in names[len(HONEST) :]
    ]
    settings = {"rounds": 1, "consensus": consensus, "keep_own": False, "exchange": "open"}
    quick = {"block": 20, "calibrate": False, "validation_share": 0.5}
    Wire(parties, tamper).start(PredictionSharing(parties=names, out=out, **settings, **quick))
    return load(out).scores["together"][HONEST].mean()


@pytest.fixture(scope="module")
def without_liars(tmp_path_factory):
    return honest_mean("robust", HONEST, tmp_path_factory.mktemp("honest"))


@pytest.mark.parametrize("lie", LIES)
def test_the_default_and_the_robust_consensus_withstand_liars(lie, without_liars):
    rng = np.random.RandomState(0)

    def lying(sent):
        predictions = LIES[lie](sent.predictions, rng)
        return Predictions(predictions=predictions, score=1.0, class_counts=[10**6] * 10)

    def tamper(name, request, reply):
        return with_payloads(reply, lying) if name in LIARS and payloads(reply) else None

    def with_liars(consensus):
        return honest_mean(consensus, HONEST + LIARS, consensus, tamper)

    assert with_liars("robust") > without_liars - 0.01
    assert with_liars("class-wise") > without_liars - 0.01
    assert with_liars("score") < without_liars - 0.1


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
