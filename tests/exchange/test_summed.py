"""Summed exchange comes close to the open run, and shows nobody one party's values or score."""

import dataclasses
import json
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import networkx as nx
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

from flower_cl import (
    DSFL,
    CollectiveLearning,
    Disclosure,
    FedCT,
    FedMD,
    LabelSharing,
    Party,
    PredictionSharing,
    PrivateSharing,
    RunError,
    SetupError,
    load,
    simulate,
)
from flower_cl.exchange import sealing
from flower_cl.exchange.masking import Masks
from flower_cl.methods.prediction_sharing import aggregation, summed
from flower_cl.methods.prediction_sharing.heard import SenderPredictions, build_heard
from flower_cl.methods.prediction_sharing.messages import SumVotes
from flower_cl.methods.prediction_sharing.weights import by_class
from flower_cl.tasks.classification import Classification
from tests.cheats import AGGREGATOR, add, looks_random
from tests.helpers import POOL, TEST, Wire, X, same_scores, trio

pytestmark = pytest.mark.usefixtures("no_reports", "one_process")
ABC = list("abc")


def targets_both_ways(aggregator, senders, made_in):
    width = senders["a"].predictions.shape[1]
    kind = Classification(range(width)) if aggregator.kind.has_classes else aggregator.kind
    everyone = build_heard("a", made_in, dict.fromkeys(senders, 1.0), senders, "custom", kind)
    each = [build_heard(name, made_in, {name: 1.0}, senders, "custom", kind) for name in senders]
    parts = [summed.Weighting.of(own, aggregator) for own in each]
    total = summed.Weighting.from_flat(sum(x.flat() for x in parts), each[0].predictions.shape[2])
    votes = sum(
        summed.weighted_share(own, part.weights, total, aggregator)
        for own, part in zip(each, parts, strict=True)
    )
    # A sum can't be judged peer by peer, so its weights go by what each party says of itself.
    with patch.object(aggregation, "rate", lambda x, gamma, *_: (x, by_class(x, gamma), {})):
        plain = aggregator.aggregate([everyone])[0]
    return plain, summed.targets_from(votes, each[0], total, aggregator)


@pytest.mark.parametrize(
    ("changes", "made_in"),
    [
        ({}, 1),
        ({"gamma": 20}, 1),
        ({"class_mix": [0.1, 0.2, 0.3, 0.4]}, 0),
        ({"consensus": "score", "balance": False}, 0),
        ({"consensus": "even", "blending": "logits", "balance": False}, 0),
        ({"consensus": "even", "blending": "votes", "balance": False, "targets": "hard"}, 0),
    ],
)
def test_the_sum_gives_the_targets_that_the_predictions_would(changes, made_in):
    rng = np.random.RandomState(0)
    senders = {
        name: SenderPredictions(
            rng.dirichlet([0.3] * 4, 50), rng.uniform(0.4, 0.9), [*rng.randint(40, size=4)]
        )
        for name in "abcde"
    }
    plain, from_sum = targets_both_ways(AGGREGATOR.model_copy(update=changes), senders, made_in)
    np.testing.assert_allclose(from_sum, plain, atol=1e-4)


@pytest.mark.parametrize("unit", [1e-9, 1, -1e12])
def test_numbers_of_any_size_are_summed_in_full_precision(unit):
    rng = np.random.RandomState(0)
    senders = {name: SenderPredictions(unit * (1 + rng.rand(50, 1)), 0.5, [30]) for name in "ab"}
    senders["c"] = SenderPredictions(np.zeros((50, 1)), 0.4, [30])
    plain, from_sum = targets_both_ways(
        AGGREGATOR.model_copy(update={"task": "regression"}), senders, 0
    )
    np.testing.assert_allclose(from_sum, plain, rtol=1e-6)


@pytest.mark.parametrize("kind", [PredictionSharing, FedMD, DSFL, FedCT])
def test_a_run_ends_where_the_open_one_does(kind):
    plain, by_sum = (
        simulate(kind(rounds=2, block=20, exchange=exchange), trio(), POOL[:200], test=TEST)
        for exchange in ("open", "summed")
    )
    assert by_sum.scores["alone"].equals(plain.scores["alone"])
    assert by_sum.scores["together"].mean() == pytest.approx(
        plain.scores["together"].mean(), abs=0.02
    )
    assert by_sum.history["test"].notna().all()


def test_so_does_regression():
    y = X[:, 20] * 1e5 + X[:, 30]
    parties = [Party(name, Ridge(), (X[i:150:3], y[i:150:3])) for i, name in enumerate(ABC)]
    strategy = partial(PredictionSharing, rounds=2, consensus="score", keep_own=False)
    plain, by_sum = (
        simulate(strategy(exchange=x), parties, POOL, test=(X[1400:], y[1400:]))
        for x in ("open", "summed")
    )
    np.testing.assert_allclose(by_sum.scores, plain.scores, atol=1e-4)


def test_the_coordinator_sees_no_share_no_sum_and_no_score():
    wire = Wire(trio(pool=POOL, test=TEST), folder="sites")
    wire.start(PredictionSharing(parties=ABC, rounds=1, exchange="summed", out="run"))
    votes = [reply for _, reply in wire.exchanged(SumVotes)]
    assert all(looks_random(share) for share in [*(x.share for x in votes), add(votes)])
    for reply in wire.raw[1::2]:
        body = json.loads(reply.content["flower_cl"]["body"])
        told = {key for key, value in body.items() if value not in (None, [], 0)}
        assert told <= {
            "classes",
            "rows",
            "fingerprint",
            "public",
            "signature",
            "envelopes",
            "share",
        }
    assert load("run").scores.isna().all(axis=None)
    assert load("run").history[["validation", "test"]].isna().all(axis=None)
    assert len(list(Path("sites").glob("*/run-*/scores.zip"))) == 3


@pytest.mark.parametrize("is_one_secret", [True, False])
@pytest.mark.parametrize("kind", ["predictions", "survey", "votes"])
def test_masks_cancel_only_among_parties_that_opened_the_same_group_secret(
    kind, is_one_secret, monkeypatch
):
    """A first party can make one AES-GCM ciphertext open to two secrets, under two keys."""
    unseal, cover = sealing.unseal, Masks.cover
    masks = {}

    def open_to_another_at_c(keyring, *rest):
        secret = unseal(keyring, *rest)
        return secret if is_one_secret or keyring.name != "c" else secret[::-1]

    def note_first_masks(self, values):
        mask = cover(self, np.zeros(8, np.int64))
        if self.keyring.name == "a":  # the first party's also has the pad
            mask -= self._stream(self.group_secret, "pad", len(mask))
        masks.setdefault(self.keyring.name, mask)
        return cover(self, values)

    monkeypatch.setattr(sealing, "unseal", open_to_another_at_c)
    monkeypatch.setattr(Masks, "cover", note_first_masks)
    strategy = PredictionSharing(parties=ABC, rounds=1, block=1, keep_own=False, exchange="summed")
    if kind == "votes":
        strategy = PrivateSharing(parties=ABC, classes=list(range(10)))
    parties = trio(pool="synthetic" if kind == "survey" else POOL[:60])
    wire = Wire([dataclasses.replace(x, model=GaussianNB(var_smoothing=0.1)) for x in parties])
    with nullcontext() if is_one_secret else pytest.raises(RunError, match="refused the sum"):
        wire.start(strategy)
    assert len(masks) == 3
    assert (sum(masks.values()) == 0).tolist() == [is_one_secret] * 11


def test_a_simulation_shows_the_scores_that_its_parties_would_disclose():
    a, b, c = trio()
    parties = [dataclasses.replace(a, disclosure=Disclosure(scores=False)), b, c]
    strategy = PredictionSharing(rounds=1, block=1, keep_own=False, exchange="summed")
    simulate(strategy, parties, POOL, test=TEST, out="run")
    assert load("run").scores["together"].isna().tolist() == [True, False, False]


def test_a_missing_party_stops_the_run_which_then_resumes():
    def start(out, tamper=None, **settings):
        strategy = PredictionSharing(
            parties=ABC, rounds=2, block=2, keep_own=False, exchange="summed", out=out, **settings
        )
        Wire(trio(pool=POOL, test=TEST), tamper, folder=f"{out}/parties").start(strategy)
        return load(out)

    def gone_from_the_second_vote(name, request, reply):
        votes.extend([name] if isinstance(request, SumVotes) else [])
        return False if name == "c" and len(votes) > 3 else None

    votes = []
    with pytest.raises(RunError, match="2 of 3 parties answered, and 3 must"):
        start("broken", gone_from_the_second_vote)
    same_scores(start("broken", resume=True), start("whole"))


@pytest.mark.parametrize(
    ("strategy", "count", "reason"),
    [
        (PredictionSharing(exchange="summed"), 2, "each could work out the other's predictions"),
        (PredictionSharing(exchange="summed", quorum=2), 3, "Leave quorum out"),
        (PredictionSharing(exchange="summed", graph=nx.path_graph(ABC)), 3, "must be complete"),
        (PredictionSharing(exchange="summed", consensus="robust"), 3, "must see each"),
        (PredictionSharing(exchange="summed", consensus=np.mean), 3, "must see each"),
        (CollectiveLearning(exchange="summed"), 3, "at gamma = 100"),
    ],
)
def test_what_cannot_be_summed_is_refused_before_training(strategy, count, reason):
    wire = Wire(trio(pool=POOL)[:count])
    with pytest.raises(SetupError, match=reason):
        wire.start(dataclasses.replace(strategy, parties=ABC[:count]))
    assert {type(request).__name__ for _, request, _ in wire.log} == {"Hello"}


def test_label_sharing_cannot_be_summed():
    with pytest.raises(SetupError, match="can't be used in label-sharing"):
        LabelSharing(exchange="summed")
