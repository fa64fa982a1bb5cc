import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flower_cl.core.arrays import are_probabilities, normalise
from flower_cl.methods.prediction_sharing.aggregation import balance
from flower_cl.methods.prediction_sharing.paper import score_weights, weighted_sum
from flower_cl.methods.prediction_sharing.weights import WEIGHTS, by_class
from tests.methods.prediction_sharing.helpers import heard


def test_weights_follow_equations_6_and_7():
    expected = np.exp([8, 9, 7]) * [1, 1, 2]
    weights = score_weights(np.array([0.8, 0.9, 0.7]), np.array([1, 1, 2]), gamma=10)
    np.testing.assert_allclose(weights, expected / expected.sum())


def test_gamma_1000_does_not_overflow():
    with np.errstate(over="raise", invalid="raise"):
        weights = score_weights(np.array([1, 0.999, 0]), np.ones(3), gamma=1000)
    np.testing.assert_allclose(weights, [1 / (1 + np.exp(-1)), 1 / (1 + np.e), 0], atol=1e-12)


def test_a_sender_counts_by_its_share_of_each_class():
    received = heard(np.full((2, 1, 3), 1 / 3), [0.9, 0.9], [[30, 10, 0], [0, 10, 30]])
    np.testing.assert_allclose(by_class(received, gamma=10), [[1, 0.5, 0], [0, 0.5, 1]])


def test_balancing_reaches_the_class_mix():
    targets = np.random.RandomState(0).dirichlet([8, 1, 1], 500)
    np.testing.assert_allclose(
        balance(targets, np.array([0.2, 0.3, 0.5])).mean(0), [0.2, 0.3, 0.5], atol=0.01
    )


@pytest.mark.parametrize("rule", WEIGHTS)
@given(
    senders=st.integers(1, 5),
    rows=st.integers(1, 9),
    gamma=st.floats(0, 1000),
    seed=st.integers(0, 99),
)
def test_every_rule_gives_probabilities_whatever_is_withheld(rule, senders, rows, gamma, seed):
    rng = np.random.RandomState(seed)
    scores = np.where(rng.rand(senders) < 0.4, np.nan, rng.rand(senders))
    counts = np.where(rng.rand(senders, 1) < 0.4, np.nan, rng.randint(3, size=(senders, 3)))
    received = heard(rng.dirichlet([0.1] * 3, (senders, rows)), scores, counts)
    total = weighted_sum(received.predictions, WEIGHTS[rule](received, gamma))
    assert are_probabilities(normalise(total))
