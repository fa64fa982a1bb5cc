"""The mechanism of private sharing: what one row can move, and the noise that hides it."""

import datetime
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import norm

from flower_cl import Party
from flower_cl.embedding.landmarks import choose_landmarks
from flower_cl.methods.private_sharing.voting import Voter
from flower_cl.privacy.noise import ONE_ROW, epsilon_of, scale_for
from tests.helpers import POOL, own
from tests.soak.audit import least_epsilon, private_config

pytestmark = pytest.mark.filterwarnings("ignore")

NUMBERS = st.floats() | st.sampled_from([1e300, -1e38, 5e-324])
CELLS = st.one_of(
    NUMBERS,
    st.integers(),
    st.booleans(),
    st.none(),
    st.text(max_size=5),
    st.datetimes(),
    st.sampled_from(["clay", "13/01/2020", "01/02/2020", "1,5", "1e999", "nan", "0001-01-01"]),
)
LABELS = st.sampled_from([-1, "-1", "yes", "YES.", "no", 1, True, 2.5, None, math.nan, math.inf])


def table(count, seed):
    rng = np.random.RandomState(seed)
    days = [datetime.datetime(2020, 1, 1) + datetime.timedelta(days) for days in range(count)]
    soil = rng.choice(["clay", "sand", "1"], count)
    return pd.DataFrame({"depth": rng.randn(count), "soil": soil, "day": days, "none": np.nan})


class Scene:
    """One set of landmarks, and the votes of any rows at them."""

    def __init__(self, pool, classes):
        self.pool = pool
        self.config = private_config(classes=classes, rows=60)
        voter = Voter(Party("a", pool=pool), self.config)
        self.kernel = voter.kernel(choose_landmarks(voter.space.points))

    def votes(self, rows, labels):
        party = Party("a", train=(rows, labels), pool=self.pool)
        return Voter(party, self.config).votes(self.kernel)

    def moved(self, one, other):
        """The squared distance, exactly."""
        return sum(int(step) ** 2 for step in (self.votes(*one) - self.votes(*other)).ravel())


@pytest.fixture(scope="module")
def of_tables():
    return Scene(table(60, seed=0), [-1, "yes", "no"])


@pytest.fixture(scope="module")
def of_arrays():
    return Scene(POOL, list(range(10)))


@settings(max_examples=60)
@given(cells=st.tuples(CELLS, CELLS, CELLS, CELLS), label=LABELS, place=st.integers(0, 8))
def test_one_row_of_a_table_moves_the_votes_by_at_most_the_sensitivity(
    of_tables, cells, label, place
):
    """Its cells change the columns' types, and its label whether -1 looks like a class."""
    rows = table(8, seed=1).assign(soil=[1, 1, "clay", "sand"] * 2)
    labels = [-1] * 8
    listed = rows.astype(object).to_numpy().tolist()
    more_rows = pd.DataFrame([*listed[:place], cells, *listed[place:]], columns=rows.columns)
    more_labels = [*labels[:place], label, *labels[place:]]
    assert of_tables.moved((rows, labels), (more_rows, more_labels)) <= ONE_ROW**2


@settings(max_examples=60)
@given(row=st.lists(NUMBERS, min_size=64, max_size=64), place=st.integers(0, 50))
def test_so_does_one_row_of_an_array(of_arrays, row, place):
    rows, labels = own(0)
    more = np.insert(rows.astype(float), place, row, axis=0), np.insert(labels, place, 3)
    assert 0.99 * ONE_ROW**2 < of_arrays.moved((rows, labels), more) <= ONE_ROW**2


def test_a_row_of_no_stated_class_has_no_vote(of_arrays):
    rows, labels = own(0)
    others = np.vstack([rows, rows[:3]]), [*labels, "ten", 11, None]
    assert of_arrays.moved((rows, labels), others) == 0


def test_columns_that_a_party_does_not_see_do_not_move_its_votes(of_tables):
    def votes(rows):
        party = Party("a", train=(rows, ["yes"] * 8), pool=of_tables.pool, columns=["soil"])
        return Voter(party, of_tables.config).votes(of_tables.kernel)

    rows = table(8, seed=1)
    np.testing.assert_array_equal(votes(rows), votes(rows.assign(depth=2.0)))
    assert (votes(rows) != votes(rows.assign(soil="clay"))).any()


@pytest.mark.parametrize("epsilon", [0.001, 0.3, 3, 1000])
def test_the_noise_is_no_less_than_the_exact_gaussian_bound_needs(epsilon):
    """That of Balle and Wang, 2018."""

    def delta_at(sigma):
        tail = norm.logcdf(-0.5 / sigma - epsilon * sigma)
        return norm.cdf(0.5 / sigma - epsilon * sigma) - math.exp(epsilon + tail)

    needed = brentq(lambda sigma: delta_at(sigma) - 1e-5, 0.01, 1e5)
    scale = scale_for(epsilon, 1e-5)
    assert needed <= scale / ONE_ROW < 1.25 * needed
    assert epsilon_of([scale], 1e-5) <= epsilon < epsilon_of([scale - 1], 1e-5)


def test_the_audit_passes_and_fails_with_a_quarter_of_the_noise():
    assert least_epsilon("open", 3, releases=200) < 3
    assert least_epsilon("summed", 3, releases=100) < 3
    assert least_epsilon("open", 3, releases=1500, noise_left=0.25) > 3
