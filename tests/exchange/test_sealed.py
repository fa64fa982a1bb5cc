"""Sealed exchange gives the open run's numbers, and shows the coordinator no predictions."""

import dataclasses
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge, SGDClassifier

from flower_cl import (
    C2AL,
    CollectiveLearning,
    Disclosure,
    FedCT,
    JointScoring,
    LabelSharing,
    Party,
    PredictionSharing,
    Schedule,
    SetupError,
    Topology,
    load,
    simulate,
)
from flower_cl.methods.prediction_sharing.messages import TrainRequest
from flower_cl.protocol.replies import Sent
from tests.cheats import looks_random
from tests.helpers import POOL, TEST, Wire, X, net, own, quick, same_scores, trio
from tests.methods.label_sharing.helpers import LightConsortium

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")
ABC = list("abc")
SHORT = {"parties": ABC, "rounds": 1, "block": 1, "keep_own": False}
RING = nx.DiGraph([("a", "b"), ("b", "c", {"weight": 3}), ("c", "a")])
FLICKERING = Schedule([RING, RING.reverse()], every=1)


def steppers(**shared):
    a, _, c = trio(**shared)
    b = Party("b", SGDClassifier(loss="log_loss"), own(1), **shared)
    return [dataclasses.replace(a, model=quick(net(), epochs=2)), b, c]


def both(kind, parties, *data, test=None, **settings):
    return [
        simulate(kind(exchange=exchange, **settings), parties, *data, test=test)
        for exchange in ("open", "sealed")
    ]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (PredictionSharing, {}),
        (PredictionSharing, {"graph": RING, "consensus": "robust", "precision": "8-bit"}),
        (PredictionSharing, {"graph": Topology("erdos-renyi", p=0.6, every=2), "block": 5}),
        (PredictionSharing, {"consensus": lambda heard: heard.predictions.max(axis=0)}),
        (CollectiveLearning, {"graph": FLICKERING, "score_every": 2}),
        (FedCT, {"keep_own": False}),
    ],
)
def test_prediction_sharing_gives_the_open_numbers(kind, settings):
    parties = steppers()
    shy = Disclosure(predictions="rounded", scores=False, class_counts=False)
    parties[2] = dataclasses.replace(parties[2], disclosure=shy)
    # The choice of the final model comes after all exchanges, so only the defaults' case has it.
    short = {"rounds": 2, "block": 3, "validation_share": 0.5, "keep_own": not settings}
    settings = short | settings
    plain, sealed = both(kind, parties, POOL[:64], test=TEST, **settings)
    same_scores(plain, sealed)
    for name in ABC:
        np.testing.assert_array_equal(
            *(x.models[name].predict_proba(POOL) for x in (plain, sealed))
        )


def test_so_does_regression():
    y = X[:, 20] * 1e5 + X[:, 30]
    parties = [Party(name, Ridge(), (X[i:150:3], y[i:150:3])) for i, name in enumerate(ABC)]
    same_scores(*both(PredictionSharing, parties, POOL, test=(X[1400:], y[1400:]), rounds=2))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (LabelSharing, {"explore": 0}),
        (LabelSharing, {"sampling": "committee", "graph": RING, "precision": "8-bit"}),
        (LabelSharing, {"sampling": lambda said: said[:, 0], "graph": FLICKERING}),
        (C2AL, {"sampling": "random"}),
    ],
)
def test_label_sharing_gives_the_open_numbers(kind, settings):
    world = LightConsortium(pool=200)  # so that no party reaches its cap on nominations

    def skipping(ids):
        return [None if key % 5 == 0 else world.truth[key] for key in ids]

    same_scores(*both(kind, world.parties(), oracle=skipping, budget=16, batch_size=8, **settings))


@pytest.mark.parametrize("family", ["predictions", "labels"])
def test_a_party_that_is_away_leaves_the_same_numbers(family):
    def result(exchange):
        world = LightConsortium(pool=80)

        def away(name, request, reply):
            is_second_round = getattr(request, "round", None) == 1
            if name == "a" and (is_second_round or getattr(request, "ahead", None) == [1, 2]):
                return False
            return None

        shared = {"parties": ABC, "quorum": 2, "exchange": exchange, "out": exchange}
        wire = Wire(trio(pool=POOL[:64], test=TEST), away)
        strategy = PredictionSharing(
            rounds=3, block=1, validation_share=0, keep_own=False, **shared
        )
        if family == "labels":
            every_round = Disclosure(family="label-sharing", max_views=3)
            wire = Wire(world.parties(disclosure=every_round), away)
            strategy = LabelSharing(oracle=world.oracle, budget=18, batch_size=6, **shared)
        wire.start(strategy)
        return load(exchange)

    plain = result("open")
    assert plain.summary["parties"]["a"]["rounds_left_out"] == 1
    same_scores(plain, result("sealed"))


def test_the_coordinator_gets_only_noise_and_keeps_only_noise():
    world = LightConsortium(pool=60)
    predictions = Wire(trio(pool=POOL[:128]))
    predictions.start(PredictionSharing(**SHORT | {"block": 100}, exchange="sealed", out="run"))
    labels = Wire(world.parties())
    labels.start(LabelSharing(parties=ABC, oracle=world.oracle, budget=10, exchange="sealed"))
    for wire in (predictions, labels):
        arrays = [x.numpy() for sent in wire.raw for x in sent.content["flower_cl.arrays"].values()]
        assert arrays
        assert all(array.dtype == np.uint8 and looks_random(array) for array in arrays)
        replies = "".join(reply.content["flower_cl"]["body"] for reply in wire.raw[1::2])
        assert "class_counts" not in replies
    assert load("run").summary["listening"] == {}


def test_a_payload_travels_only_along_its_edges():
    wire = Wire(trio(pool=POOL))
    wire.start(PredictionSharing(**SHORT, exchange="sealed", graph=RING))
    (_, first), (second, _) = wire.exchanged(TrainRequest, "a")
    assert [set(envelope.keys) for envelope in first.envelopes] == [{"a", "b"}]
    assert [x.sender for x in second.incoming[0].deliveries] == ["a", "c"]


def test_receivers_drop_a_bad_payload_and_go_on(caplog):
    def garbled(name, request, reply):
        if name == "a" and isinstance(reply, Sent) and reply.envelopes:
            (envelope,) = reply.envelopes
            bad = envelope.model_copy(update={"ciphertext": envelope.ciphertext[::-1]})
            return reply.model_copy(update={"envelopes": [bad]})
        return None

    wire = Wire(trio(pool=POOL, test=TEST), garbled, folder="sites")
    wire.start(PredictionSharing(parties=ABC, rounds=1, exchange="sealed", out="run"))
    assert "'b' says that it couldn't use the predictions of 'a'" in caplog.text
    assert "dropped the predictions of 'a'" in Path("sites/b/last_error.txt").read_text()
    scores = load("run").scores.loc["b"]
    assert scores["together"] > scores["alone"] + 0.05


def test_a_rule_of_ones_own_is_set_at_the_site():
    def loudest(heard):
        receivers.add(heard.listener)
        return heard.predictions.max(axis=0)

    receivers = set()
    a, b, c = trio(pool=POOL)
    parties = [dataclasses.replace(a, consensus=loudest), b, c]
    Wire(parties).start(PredictionSharing(**SHORT, exchange="sealed"))
    assert receivers == {"a"}

    wire = Wire(parties, folder="sites")
    with pytest.raises(SetupError, match="'b' and 'c': each is set up wrongly"):
        wire.start(PredictionSharing(**SHORT, exchange="sealed", consensus=loudest))
    assert "never names code" in Path("sites/b/last_error.txt").read_text()
    assert "loudest" not in "".join(x.content["flower_cl"]["body"] for x in wire.raw)
    with pytest.raises(SetupError, match="only sealed exchange would use"):
        simulate(PredictionSharing(exchange="open"), parties)


def test_joint_scoring_is_sealed_like_the_run_that_it_follows():
    world = LightConsortium(pool=80)
    wire = Wire(world.parties(batch=world.test[0][:50]), folder="sites")
    wire.start(
        LabelSharing(parties=ABC, oracle=world.oracle, budget=10, exchange="sealed", out="run")
    )

    def scores(**settings):
        wire.raw.clear()
        wire.start(JointScoring(trained="run", **settings))
        (path,) = Path("sites/a").glob("*/scores-*.csv")
        table = pd.read_csv(path)
        path.unlink()
        arrays = [x for sent in wire.raw for x in sent.content["flower_cl.arrays"].values()]
        return table, {array.dtype for array in arrays}

    sealed, kinds = scores()
    assert kinds == {"uint8"}
    plain, kinds = scores(exchange="open")
    assert kinds - {"uint8"} == {"float32"}  # the key for the ids is sealed in any exchange
    pd.testing.assert_frame_equal(sealed, plain)
