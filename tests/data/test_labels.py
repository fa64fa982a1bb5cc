import numpy as np
import pytest

from flower_cl import SetupError
from flower_cl.data.labels import agree_on_classes, distinct, encode


def test_spellings_of_one_label_are_joined_aloud():
    with pytest.warns(UserWarning, match="count as one class"):
        classes = agree_on_classes(["<=50K", ">50K", " <=50k.", ">50K."])
    assert classes == ["<=50K", ">50K"]
    assert encode([">50k. ", "<=50K."], classes).tolist() == [1, 0]


def test_a_number_is_one_class_however_it_is_written():
    assert encode(["1.0", 1, "2", 2.0, 1.5], [1, 2]).tolist() == [0, 0, 1, 1, -1]


def test_thousands_of_numbers_are_refused_with_a_hint():
    with pytest.raises(SetupError, match=r"5,000 distinct values.*regression"):
        distinct(np.linspace(0, 1, 5000))
