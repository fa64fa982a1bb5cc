"""How a budget's charges compose, checked by calculations that share no code with it."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import opendp.prelude as dp
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import norm

from flower_cl import Disclosure
from flower_cl.privacy.budget import Budget, Charge
from flower_cl.privacy.noise import ONE_ROW, epsilon_left, scale_for
from flower_cl.protocol.replies import Refusal
from flower_cl.storage.files import read_archive
from flower_cl.storage.stores import FolderStore
from tests.helpers import ROOT


def budget_of(epsilon, delta=1e-5):
    return Budget(FolderStore(Path("site")), Disclosure(epsilon=epsilon, delta=delta))


def charged():
    listed = json.loads(read_archive(Path("site/budget.zip"))["charges.json"])["charges"]
    return [charge["scale"] for charge in listed]


def buys(budget, scale):
    run = f"run-{len(charged()) if Path('site/budget.zip').exists() else 0}"
    try:
        budget.release(Charge(run, run, scale), lambda: np.zeros(1, np.int64))
    except Refusal:
        return False
    return True


def rho_of(scales):
    return sum((ONE_ROW / scale) ** 2 / 2 for scale in scales)


def by_renyi(scales, delta):
    """The epsilon of a Renyi divergence of ``order * rho``, at the best order."""

    def epsilon(log_excess):
        order = 1 + math.exp(log_excess)
        slack = math.log1p(-1 / order) - math.log(delta * order) / (order - 1)
        return order * rho_of(scales) + slack

    return minimize_scalar(epsilon, bounds=(-8, 16), method="bounded").fun


def exact_delta(scales, epsilon):
    """Gaussian releases together are one Gaussian release, whose delta has a closed form."""
    shift = math.sqrt(2 * rho_of(scales))
    tail = norm.logcdf(-shift / 2 - epsilon / shift)
    return norm.cdf(shift / 2 - epsilon / shift) - math.exp(epsilon + tail)


@pytest.mark.parametrize("delta", [1e-2, 1e-5, 1e-12])
def test_what_is_spent_is_the_renyi_bound_at_the_sites_delta(delta):
    budget = budget_of(50, delta)
    for run in [(1, 1e-5), (0.3, 0.1), (3, 1e-9), (1, 1e-5)]:
        assert buys(budget, scale_for(*run))
        assert budget.spent() == pytest.approx(by_renyi(charged(), delta), rel=1e-6)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-5), (3, 1e-5), (3, 1e-20), (1000, 0.1)])
def test_one_run_may_have_the_whole_budget_and_no_more(epsilon, delta):
    budget = budget_of(epsilon, delta)
    assert not buys(budget, scale_for(epsilon, delta) - 1)
    assert buys(budget, scale_for(epsilon, delta))
    assert budget.in_words().endswith("Next to nothing is left.")


@pytest.mark.parametrize("seed", range(3))
def test_a_coordinator_that_takes_all_that_it_can_get_stays_within_the_total(seed):
    """It asks at any delta, and halves its epsilon whenever it is refused."""
    rng = np.random.default_rng(seed)
    budget = budget_of(3)
    epsilon = rng.uniform(0.5, 4)
    while epsilon > 0.001:
        if not buys(budget, scale_for(epsilon, rng.choice([1e-3, 1e-5, 1e-9]))):
            epsilon /= 2
    assert by_renyi(charged(), 1e-5) == pytest.approx(3, abs=1e-3)
    assert budget.spent() <= 3
    assert exact_delta(charged(), 3) <= 1e-5


def test_runs_whose_own_epsilon_is_zero_still_use_the_budget_up():
    scale = 20 * ONE_ROW
    budget = budget_of(0.1, delta=0.1)
    assert buys(budget, scale)
    assert budget.spent() == 0
    assert not all(buys(budget, scale) for _ in range(40))
    assert exact_delta(charged(), 0.1) <= 0.1


def test_it_refuses_what_opendps_filter_for_adaptive_queries_refuses():
    dp.enable_features("contrib")
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="i64")
    odometer = dp.c.make_fully_adaptive_composition(*space, dp.zero_concentrated_divergence())
    whole = dp.m.make_gaussian(*space, float(scale_for(3.0, 1e-5))).map(ONE_ROW)
    ask = dp.c.make_privacy_filter(odometer, ONE_ROW, whole)([0])

    budget = budget_of(3)
    scales = [scale_for(epsilon, 1e-5) for epsilon in (2, 0.5, 1.5, 1, 1)]
    assert [buys(budget, scale) for scale in scales] == [True] * 4 + [False]
    for scale in scales[:4]:
        ask(dp.m.make_gaussian(*space, float(scale)))
    with pytest.raises(dp.OpenDPException, match="privacy"):
        ask(dp.m.make_gaussian(*space, float(scales[4])))


@pytest.mark.parametrize("spent", [[0.3], [1] * 7, [2, 2], [2.9]])
def test_what_is_said_to_be_left_is_the_largest_run_that_fits(spent):
    budget = budget_of(3)
    assert all(buys(budget, scale_for(epsilon, 1e-5)) for epsilon in spent)
    left = epsilon_left(charged(), 3, 1e-5)
    assert f"one run at epsilon {left:g}." in budget.in_words()
    assert not buys(budget, scale_for(left + 0.001, 1e-5))
    assert buys(budget, scale_for(left, 1e-5))


@pytest.mark.parametrize("stored", [2, 3, 4])
def test_the_runs_of_an_earlier_format_count_among_the_seven(stored):
    home = f"tests/fixtures/format-{stored}-runs/at-sites/private-summed/parties/north"
    shutil.copytree(ROOT / home, "site")
    scale = scale_for(1.0, 1e-5)
    assert charged() == [scale] * 2
    assert [buys(budget_of(3), scale) for _ in range(6)] == [True] * 5 + [False]
