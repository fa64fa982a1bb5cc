"""Predictions leave coarse, and a peer can't rebuild a party's rows from them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC, SVR

from flower_cl import Disclosure, Party, PredictionSharing, simulate
from flower_cl.core.arrays import normalise
from flower_cl.methods.prediction_sharing.coarse import FEWEST_LANDMARKS
from flower_cl.methods.prediction_sharing.schedule import BatchSchedule
from flower_cl.privacy.gate import Gate
from flower_cl.tasks.classification import LOG_LEVELS, round_probabilities
from flower_cl.tasks.regression import round_numbers
from tests.soak import rebuilding

pytestmark = pytest.mark.usefixtures("no_reports")

OWN, _, POOL = rebuilding.rows_and_pool(600, seed=0)
QUICK = {"refit_rows": 50, "keep_own": False, "calibrate": False, "validation_share": 0.0}


@given(arrays(np.float32, (5, 4), elements=st.floats(0, 1, width=32)))
def test_rounded_probabilities_keep_the_likeliest_class_and_round_to_themselves(weights):
    exact = normalise(weights)
    rounded = round_probabilities(exact)
    assert rounded.sum(axis=1) == pytest.approx(1)
    assert (rounded.argmax(axis=1) == exact.argmax(axis=1)).all()
    np.testing.assert_array_equal(round_probabilities(rounded), rounded)


def test_rare_risks_stay_apart_on_few_levels():
    def rounded(risks):
        return round_probabilities(np.column_stack([1 - risks, risks]))[:, 1]

    risks = 1e-6 * 1.5 ** np.arange(32)
    assert (np.diff(rounded(risks)) > 0).all()
    assert rounded(risks) == pytest.approx(risks, rel=0.2)
    assert len(np.unique(rounded(np.geomspace(1e-12, 0.49, 10_000)))) == LOG_LEVELS + 1


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (3e5, 1e4), (-2000, 3), (1e-8, 1e-9)])
def test_numbers_of_any_scale_get_few_levels_and_keep_their_signs(centre, spread):
    numbers = centre + spread * np.random.RandomState(0).normal(size=5000)
    rounded = round_numbers(numbers, numbers)
    assert 10 < len(np.unique(rounded)) < 40
    assert np.std(rounded - numbers) < 0.08 * spread
    assert (np.sign(rounded) == np.sign(numbers)).all()


def first_sent(monkeypatch, party, pool=POOL, **settings):
    """By pool row, what the gate let out of the party before it had learned from anyone."""
    passed = []
    release = Gate.release_to_peers

    def noting(gate, payload):
        released = release(gate, payload)
        passed.append(released.body.predictions)
        return released

    peers = [Party(name, party.model, party.train) for name in ("y", "z")]
    settings = {"exchange": "sealed", "smooth": False, "rounds": 1, **QUICK, **settings}
    with monkeypatch.context() as patch:
        patch.setattr(Gate, "release_to_peers", noting)
        strategy = PredictionSharing(**settings)
        simulate(strategy, [party, *peers], pool, workers=1)
    schedule = BatchSchedule(strategy.seed, len(pool), strategy.batch_size)
    return pd.Series(passed[0][:, -1], schedule.rows(0, strategy.block))


@pytest.mark.parametrize("exchange", ["sealed", "summed"])
@pytest.mark.parametrize("model", [Ridge(), LogisticRegression()], ids=["numbers", "classes"])
def test_predictions_are_coarse_unless_the_party_says_otherwise(model, exchange, monkeypatch):
    train = OWN if isinstance(model, Ridge) else (OWN[0], OWN[1] > 0)
    exact = Party("a", model, train, disclosure=Disclosure(predictions="full"))
    full = first_sent(monkeypatch, exact, exchange=exchange)
    coarse = first_sent(monkeypatch, Party("a", model, train), exchange=exchange)
    assert (full.nunique() > 590, coarse.nunique() < 40) == (True, True)
    assert coarse.corr(full) > 0.97


@pytest.mark.parametrize("rows", [100, 600], ids=["rounded", "interpolated"])
@pytest.mark.parametrize("model", [SVR(), SVC()], ids=["numbers", "classes"])
def test_asking_again_gives_the_same_answers_whatever_the_seed_and_block(model, rows, monkeypatch):
    party = Party("a", model, OWN if isinstance(model, SVR) else (OWN[0], OWN[1] > 0))
    whole = first_sent(monkeypatch, party, POOL[:rows])
    for seed, size in ((1, 2), (2, 50)):
        part = first_sent(monkeypatch, party, POOL[:rows], seed=seed, block=1, batch_size=size)
        pd.testing.assert_series_equal(part, whole[part.index])


class Spiked(Ridge):
    """Predicts a million for the rows in ``spiked``."""

    spiked = ()

    def predict(self, rows):
        is_spiked = np.isin(np.float32(rows[:, 0]), np.float32(self.spiked))
        return np.where(is_spiked, 1e6, super().predict(rows))


@pytest.mark.parametrize("copies", [1, 10])
def test_what_a_small_model_predicts_away_from_its_landmarks_never_leaves(copies, monkeypatch):
    party = Party("a", Spiked(), tuple(np.repeat(part, copies, axis=0) for part in OWN))
    usual = first_sent(monkeypatch, party)
    landmarks, others = np.split(np.random.RandomState(0).permutation(600), [FEWEST_LANDMARKS])
    monkeypatch.setattr(Spiked, "spiked", POOL[others, 0])
    pd.testing.assert_series_equal(first_sent(monkeypatch, party), usual)
    monkeypatch.setattr(Spiked, "spiked", POOL[landmarks[:1], 0])
    assert first_sent(monkeypatch, party).max() > 1e5


def test_a_table_with_categories_dates_and_missing_values_is_interpolated(monkeypatch):
    def table(rows):
        return pd.DataFrame(
            {
                "size": np.where(rows[:, 3] > 1.5, np.nan, rows[:, 0]),
                "kind": np.where(rows[:, 1] > 0, "oak", "ash"),
                "day": pd.Timestamp("2024-06-01") + pd.to_timedelta((30 * rows[:, 2]).round(), "D"),
            }
        )

    train = (table(OWN[0]), OWN[0][:, 0] + 2 * (OWN[0][:, 1] > 0))
    exact = Party("a", Ridge(), train, disclosure=Disclosure(predictions="full"))
    coarse = first_sent(monkeypatch, Party("a", Ridge(), train), table(POOL))
    assert coarse.corr(first_sent(monkeypatch, exact, table(POOL))) > 0.95


@pytest.mark.parametrize("model", ["SVR", "Gaussian process"])
def test_a_peer_rebuilds_rows_from_exact_predictions_and_none_from_the_default(model):
    assert rebuilding.attack(model, 1000, seed=0, predictions="full")[0] >= 10
    assert rebuilding.attack(model, 1000, seed=0, predictions="coarse", runs=2)[0] == 0
