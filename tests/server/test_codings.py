"""One outcome in two codings is refused, and parties that each lack some classes are not."""

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from flower_cl import Party, PredictionSharing, SetupError, simulate
from flower_cl.protocol.replies import Profile
from flower_cl.server.classes import classes_of


def agreed(*lists, stated=None):
    return classes_of({f"p{i}": Profile(classes=x, rows=1) for i, x in enumerate(lists)}, stated)


@pytest.mark.parametrize(
    "lists",
    [
        ([0, 1], [1, 2], [1, 2]),
        ([False, True], [-1, 1]),
        ([0, 1, 2], [1, 2, 3]),
        (["no", "yes"], [0, 1]),
        (["ash", "elm", "oak"], [0, 1]),
        (["No", "Yes"], ["N", "Y"]),
        (["B", "M"], ["benign", "malignant"]),
    ],
)
@pytest.mark.filterwarnings("ignore:The labels mix")
def test_two_codings_are_refused_until_the_classes_are_stated(lists):
    with pytest.raises(SetupError, match=r"'p0' has the classes.*'p1' has.*coded in two ways"):
        agreed(*lists)
    every = list(dict.fromkeys(label for own in lists for label in own))
    assert set(agreed(*lists, stated=every)) == set(every)


@pytest.mark.parametrize(
    "lists",
    [
        ([0, 1], [1, 2], [0, 2]),
        ([0, 1], [1, 2], [2, 3]),
        ([0, 1], [1, 2], [0, 1, 2]),
        ([0, 1], [2, 3]),
        ([0], [1]),
        ([0], [0, 1], [1, 2], [2]),
        (["cat", "dog"], ["bus", "car"]),
        ([False, True], [0, 1]),
    ],
)
def test_parties_may_each_lack_some_classes(lists):
    assert agreed(*lists) == sorted({label for own in lists for label in own})


@pytest.mark.usefixtures("no_reports")
def test_a_test_set_with_every_class_shows_that_the_parties_lack_some():
    y = np.arange(30) % 3
    rows = (y + np.arange(30) / 100)[:, None]
    parties = [Party(f"p{k}", GaussianNB(), (rows[y != k], y[y != k])) for k in (0, 2)]
    strategy = PredictionSharing(rounds=0)
    assert simulate(strategy, parties, rows, test=(rows, y)).classes_.tolist() == [0, 1, 2]
    with pytest.raises(SetupError, match="coded in two ways"):
        simulate(strategy, parties, rows, test=(rows, y % 2))


@pytest.mark.filterwarnings("ignore:.*count as one class")
def test_a_code_at_one_party_and_its_number_at_another_are_asked_about():
    lists = ([345.1, 401.9], ["345.10", "401.9"])
    with pytest.raises(SetupError, match=r"'p0' has the class '345.1', and 'p1' has '345.10'"):
        agreed(*lists)
    assert agreed(*lists, stated=["345.1", "345.10"]) == ["345.1", "345.10", "401.9"]
    assert agreed(*lists, stated=[345.1]) == [345.1, 401.9]
    assert agreed(*lists, ["345.1", "345.10"]) == ["345.1", "345.10", "401.9"]
