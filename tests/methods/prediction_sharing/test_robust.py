"""The robust rule on made-up senders: seven that are often wrong, and three confident liars."""

import numpy as np
import pytest

from flower_cl import PredictionSharing, simulate
from flower_cl.methods.prediction_sharing.aggregation import Aggregator
from tests.cheats import AGGREGATOR
from tests.helpers import POOL, TEST, same_scores, trio
from tests.methods.prediction_sharing.helpers import heard

pytestmark = pytest.mark.usefixtures("no_reports")

ROWS = 4000
TRUTH = np.arange(ROWS) % 10


def honest(rng, right=0.75):
    found = np.where(rng.rand(ROWS) < right, TRUTH, rng.randint(10, size=ROWS))
    return 0.8 * np.eye(10)[found] + 0.02


def targets(sent, scores, counts, **settings):
    aggregator = AGGREGATOR.model_copy(update={"consensus": "robust", **settings})
    return aggregator.aggregate([heard(sent, scores, counts, task=aggregator.task)])[0]


LIES = {
    "one class": np.where(TRUTH == 3, 8, TRUTH),
    "all but every fourth row": np.where(np.arange(ROWS) % 4 == 0, TRUTH, (TRUTH + 1) % 10),
    "a few rows": np.where(np.arange(ROWS) < 200, (TRUTH + 1) % 10, TRUTH),
}


@pytest.mark.parametrize("lie", LIES)
def test_the_rows_that_are_lied_about_keep_their_labels(lie):
    rng = np.random.RandomState(0)
    sent = [*(honest(rng) for _ in range(7)), *[np.eye(10)[LIES[lie]]] * 3]
    claims = [0.75] * 7 + [1] * 3, [[5] * 10] * 7 + [[250] * 10] * 3
    lied_about = LIES[lie] != TRUTH

    def right(**settings):
        return np.mean((targets(sent, *claims, **settings).argmax(axis=1) == TRUTH)[lied_about])

    assert right() > 0.8  # on a fifth of the rows, at most four honest senders are right
    assert right(consensus="class-wise", balance=False) > 0.8
    assert right(consensus="score", balance=False) < 0.1


def test_the_only_party_that_knows_some_classes_counts_for_them():
    common = np.eye(10)[TRUTH % 8]
    rare = np.eye(10)[8 + TRUTH % 2]
    counts = [[10] * 8 + [0, 0]] * 4 + [[0] * 8 + [40, 40]]
    common = np.where(TRUTH[:, None] < 8, common, [1 / 8] * 8 + [0, 0])
    labels = targets([*[common] * 4, rare], [0.9] * 5, counts).argmax(axis=1)
    assert (labels == TRUTH)[TRUTH >= 8].all()


@pytest.mark.parametrize("spike", [1e3, -1e6])
def test_one_huge_number_moves_no_target(spike):
    rng = np.random.RandomState(0)
    truth = rng.randn(ROWS, 1)
    sent = truth + 0.3 * rng.randn(10, ROWS, 1)
    sent[7:, 1] = spike
    found = targets(sent, [0.5] * 7 + [1] * 3, [[50]] * 7 + [[2500]] * 3, task="regression")
    assert np.abs(found - truth).max() < 1


def test_each_party_works_out_its_own_targets_in_either_exchange(monkeypatch):
    calls = []
    aggregate = Aggregator.aggregate
    monkeypatch.setattr(Aggregator, "aggregate", lambda *args: calls.append(1) or aggregate(*args))
    results = []
    for stated in ({}, {"exchange": "sealed"}):
        calls.clear()
        strategy = PredictionSharing(rounds=1, block=5, **stated)
        results.append(simulate(strategy, trio(), POOL, test=TEST, workers=1))
        assert len(calls) == 3
    same_scores(*results)
