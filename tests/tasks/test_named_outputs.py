"""What the tasks with named columns or times do in their own ways."""

import numpy as np
import pytest
from sksurv.nonparametric import kaplan_meier_estimator

from flower_cl import SetupError
from flower_cl.data.records import observations_of, records_of
from flower_cl.tasks.base import BadPredictions
from flower_cl.tasks.columns import MultiLabel, MultiOutput
from flower_cl.tasks.survival import Survival

LABELS, NUMBERS, SURVIVAL = MultiLabel("ab"), MultiOutput("ab"), Survival([1, 2, 4, 8])
NAN = np.nan
RNG = np.random.RandomState(0)
ENDS, LEAVES = RNG.exponential(4, (2, 300))
OBSERVED = observations_of(ENDS < LEAVES, np.minimum(ENDS, LEAVES))


@pytest.mark.parametrize(
    ("kind", "values", "why"),
    [
        (LABELS, [[0.5, NAN], [0.5, 0.5]], "some rows only"),
        (LABELS, [[0.5, 1.5], [0.5, 0.5]], "no model of this task"),
        (NUMBERS, [[0, np.inf], [0, 0]], "no model of this task"),
        (NUMBERS, [[0], [0]], "wrong shape"),
        (SURVIVAL, [[1, 0.5, 0.6, 0]] * 2, "no survival curves"),
        (SURVIVAL, [[1, NAN, 0, 0]] * 2, "NaN"),
    ],
)
def test_what_no_honest_party_sends_is_refused(kind, values, why):
    with pytest.raises(BadPredictions, match=why):
        kind.unpack(np.array(values, np.float32), 2)


def test_16_bits_are_used_only_if_they_hold_every_column():
    assert NUMBERS.pack(np.array([[1, NAN]]), "float16").dtype == np.float16
    assert NUMBERS.pack(np.array([[1, 1e-9]]), "float16").dtype == np.float32


def test_each_column_is_rounded_on_its_own_scale_and_a_lacking_one_stays_so():
    exact = RNG.normal(size=(2000, 1)) * [1e-6, 1e6, NAN]
    coarse = MultiOutput("abc").coarse(exact, lambda: exact)
    assert np.isnan(coarse[:, 2]).all()
    for rounded, column in zip(coarse.T[:2], exact.T, strict=False):
        assert len(np.unique(rounded)) < 40
        assert np.std(rounded - column) < 0.1 * column.std()


def test_columns_are_matched_by_name_and_unnamed_ones_must_be_alike():
    assert LABELS.agreed({"x": ["b", "C"], "y": ["c", "a"]}, []) == ["b", "C", "a"]
    assert LABELS.counts(LABELS.targets(records_of({"b": [0, None, 1]}))) == [0, 2]
    with pytest.raises(SetupError, match="have no names"):
        LABELS.agreed({"x": ["0", "1"], "y": ["0", "1", "2"]}, [])
    with pytest.raises(SetupError, match="have no names"):
        LABELS.agreed({"x": ["0", "1"], "y": ["0", "1"]}, ["a", "b"])


def test_the_mean_pseudo_observation_is_the_kaplan_meier_curve():
    times, curve = kaplan_meier_estimator(OBSERVED["event"], OBSERVED["time"])
    expected = curve[np.searchsorted(times, SURVIVAL.times, "right") - 1]
    np.testing.assert_allclose(SURVIVAL.targets(OBSERVED).mean(axis=0), expected, atol=1e-5)


def test_curves_are_not_judged_past_the_follow_up():
    targets = SURVIVAL.targets(observations_of(ENDS < 2, np.minimum(ENDS, 2)))
    flat, falling = (np.tile([0.8, 0.6, *late], (300, 1)) for late in ([0.6, 0.6], [0.4, 0.1]))
    errors = (SURVIVAL.squared_errors(targets, curves) for curves in (flat, falling))
    np.testing.assert_array_equal(*errors)


@pytest.mark.parametrize("kind", [SURVIVAL, Survival(range(1, 30))], ids=["apart", "close"])
def test_coarse_curves_are_curves_and_round_to_themselves(kind):
    exact = np.exp(-np.outer(np.geomspace(1e-9, 1e3, 500), kind.times)).astype(np.float32)
    coarse = kind.coarse(exact, lambda: exact)
    kind.check_outputs(coarse)
    np.testing.assert_allclose(coarse, exact, atol=0.07)
    np.testing.assert_allclose(kind.blur(coarse, "coarse", 1), coarse, atol=1e-6)


def test_the_times_show_only_the_power_of_two_nearest_to_a_median():
    (offer,) = Survival().offered(observations_of([True, False, True], [100, 900, 5000]))
    times = Survival().agreed({"a": [offer]}, [])
    assert (offer, times[0], times[-1], len(times)) == (1024, 128, 4100, 11)
    with pytest.raises(SetupError, match="one unit"):
        Survival().agreed({"days": [1024], "years": [2]}, [])
