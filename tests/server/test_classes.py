"""What counts as a class, through whole runs of both families."""

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import accuracy_score
from sklearn.naive_bayes import GaussianNB

from flower_cl import C2AL, LabelSharing, Party, Paused, PredictionSharing, load, simulate
from tests.helpers import Consortium

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")

X, Y = load_iris(return_X_y=True)


def share(first, second, test=Y, names=("a", "b"), **options):
    parties = [
        Party(names[0], GaussianNB(), (X[::5], first[::5])),
        Party(names[1], GaussianNB(), (X[1::5], second[1::5])),
    ]
    strategy = PredictionSharing(rounds=1, **options)
    return simulate(strategy, parties, X[2::5], test=(X[3::5], test[3::5]), out="run")


@pytest.mark.parametrize("kind", [object, str])
def test_one_partys_stray_word_leaves_the_numbers_as_numbers(kind):
    stray = Y.astype(object)
    stray[1] = "unsure"
    with pytest.warns(UserWarning, match="'unsure' counts as a class"):
        share(Y, stray.astype(kind), metric=accuracy_score)
    result = load("run")
    assert result.classes_.tolist() == [0, 1, 2, "unsure"]
    right = np.mean(result.models["a"].predict(X[3::5]) == Y[3::5])
    assert right == pytest.approx(result.scores["together"]["a"])
    assert right > 0.85


def test_rows_marked_minus_one_among_words_are_left_out():
    words = np.array(["clay", "loam", "sand"], object)[Y]
    marked = np.where(np.arange(len(Y)) % 15 == 0, -1, words)
    with pytest.warns(UserWarning, match="10 rows have -1"):
        assert share(marked, words, words).classes_.tolist() == ["clay", "loam", "sand"]


def test_classes_that_differ_only_in_case_stay_apart_once_they_are_named():
    letters = np.array(["a", "A", "b"])[Y]
    result = share(letters, letters, letters, classes=["a", "A"])
    assert result.classes_.tolist() == ["A", "a", "b"]
    assert np.mean(result.models["a"].predict(X) == letters) > 0.85


def test_a_long_name_in_any_script_takes_part():
    names = ["𠮷" * 100, "/" * 100]
    share(Y, Y, names=names)
    for name in names:
        assert np.mean(load("run").models[name].predict(X) == Y) > 0.85


def lettered(world, words):
    """Parties whose base models learn the words, and the oracle's labels."""
    spelt = np.array(words, object)
    old, test = ((rows, spelt[codes]) for rows, codes in (world.old, world.test))
    parties = world.parties(model=GaussianNB(), train=old, test=test)[:2]
    return parties, world.truth.map(words.__getitem__)


def test_bought_labels_that_differ_only_in_case_stay_apart_too():
    parties, truth = lettered(Consortium(pool=30), ["a", "A"])
    result = simulate(LabelSharing(oracle=truth, budget=10, classes=["a", "A"]), parties)
    assert result.classes_.tolist() == ["A", "a"]
    assert result.labels.tolist() == truth[result.queried].tolist()
    assert (result.scores["together"] > 0.7).all()


@pytest.mark.filterwarnings("ignore:.*count as one class")
def test_a_resumed_run_keeps_the_classes_that_it_began_with():
    parties, truth = lettered(Consortium(classes=3, pool=30), ["a", "A", "b"])
    with pytest.raises(Paused):
        simulate(C2AL(oracle="person", budget=10), parties, out="run")
    strategy = C2AL(oracle=truth, budget=10, classes=["a", "A"])
    assert simulate(strategy, parties, out="run", resume=True).classes_.tolist() == ["A", "b"]


def test_an_oracles_minus_one_among_words_is_a_skip_that_costs_nothing():
    parties, truth = lettered(Consortium(pool=30), ["no", "yes"])
    truth = truth.astype(object).mask(np.arange(30) % 2 == 0, -1)
    with pytest.warns(UserWarning, match="-1 among text labels"):
        result = simulate(C2AL(oracle=truth, budget=8), parties)
    assert result.classes_.tolist() == ["no", "yes"]
    assert len(result.labels) == 8
    assert set(result.labels) == {"no", "yes"}


def test_an_oracles_stray_word_leaves_the_numbers_as_numbers():
    world = Consortium(pool=30)

    def oracle(ids):
        return ["unsure", *world.truth[ids[1:]]]

    with pytest.warns(UserWarning, match="'unsure' counts as a class"):
        result = simulate(LabelSharing(oracle=oracle, budget=10), world.parties()[:2])
    assert result.classes_.tolist() == [0, 1, "unsure"]
    assert np.mean(result.predict(world.test[0], "a") == world.test[1]) > 0.6
    assert np.mean(result.models["a"].predict(world.test[0]) == world.test[1]) > 0.5


def test_an_oracles_file_keeps_its_codes_apart():
    world = Consortium(pool=30)
    truth = world.truth.map(["345.1", "345.10"].__getitem__)
    parties = world.parties(model=None, test=None)[:2]
    truth.rename("code").to_csv("known.csv", index_label="id")
    result = simulate(C2AL(oracle="known.csv", budget=10), parties)
    assert result.classes_.tolist() == ["345.1", "345.10"]
    assert result.labels.tolist() == truth[result.queried].tolist()


def test_an_oracles_series_goes_by_its_index():
    world = Consortium(pool=30)
    strategy = C2AL(oracle=lambda ids: world.truth[ids][::-1], budget=10)
    result = simulate(strategy, world.parties()[:2])
    assert result.labels.tolist() == world.truth[result.queried].tolist()
