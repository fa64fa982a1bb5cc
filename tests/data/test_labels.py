import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from flower_cl import SetupError
from flower_cl.data.labels import agree_on_classes, are_labels, distinct, encode, label_key


def test_spellings_of_one_label_are_joined_with_a_warning():
    with pytest.warns(UserWarning, match="count as one class"):
        classes = agree_on_classes(["<=50K", ">50K", " <=50k.", ">50K."])
    assert classes == ["<=50K", ">50K"]
    assert encode([">50k. ", "<=50K."], classes).tolist() == [1, 0]


def test_a_number_is_one_class_however_it_is_written():
    assert encode(["1.0", 1, "2", 2.0, 1.5], [1, 2]).tolist() == [0, 0, 1, 1, -1]


def test_thousands_of_numbers_are_refused_with_a_hint():
    with pytest.raises(SetupError, match=r"5,000 distinct values.*regression"):
        distinct(np.linspace(0, 1, 5000))


@given(st.text() | st.text("0123456789.e+-٣²") | st.floats() | st.integers() | st.none())
@example("9" * 5000)
@example("1e+999")
def test_every_value_has_a_key_that_is_its_own(value):
    key = label_key(value)
    assert key is value or {key: "found"}[label_key(value)] == "found"
    assert isinstance(key, str) or not isinstance(value, str) or np.isfinite(float(key))


@pytest.mark.parametrize("stray", [[0, 1, "unsure"], ["0", "1", "unsure"]])
def test_one_word_does_not_turn_numbers_into_text(stray):
    for spellings in ([*stray, 0, 1, 2], [0, 1, 2, *stray]):
        with pytest.warns(UserWarning, match="mix text and numbers: 'unsure'"):
            assert agree_on_classes(spellings) == [0, 1, 2, "unsure"]


@pytest.mark.filterwarnings("error")
def test_classes_that_were_agreed_before_keep_their_spelling():
    stored = ["0", "1", "unsure"]
    assert agree_on_classes([*stored, 1, 0], stored) == stored


@pytest.mark.parametrize("marker", [-1, -1.0, "-1"])
def test_minus_one_among_words_is_no_label(marker):
    with pytest.warns(UserWarning, match="1 rows have -1"):
        known = are_labels(np.array(["clay", marker, None, "sand"], object))
    assert known.tolist() == [True, False, False, True]
    with pytest.warns(UserWarning, match="'-1(.0)?' counts as a class"):
        agree_on_classes(["clay", "sand", marker])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", [[-1, 1], ["-1", "+1"], ["-1", "0", "1"]])
def test_minus_one_among_numbers_is_a_class(labels):
    assert are_labels(np.array(labels, object)).all()
    assert len(agree_on_classes(labels)) == len(labels)


def test_a_spelling_that_fits_two_classes_is_given_to_neither():
    with pytest.warns(UserWarning, match="'a.' could be more than one"):
        assert agree_on_classes(["a", "A", "a."], ["a", "A"]) == ["A", "a", "a."]


def test_an_accent_is_one_letter_however_it_is_stored():
    assert encode(["cafe\N{COMBINING ACUTE ACCENT}"], ["tea", "café"]).tolist() == [1]


def test_full_width_letters_spell_the_same_class_unless_a_list_has_both():
    wide = "\uff23\uff4c\uff41\uff59"
    with pytest.warns(UserWarning, match="count as one class"):
        assert agree_on_classes(["clay", wide]) == ["clay"]
    assert agree_on_classes(["clay", wide], ["clay", wide]) == ["clay", wide]
    assert encode([wide, "m\N{SUPERSCRIPT TWO}"], ["m2", "clay"]).tolist() == [1, -1]
