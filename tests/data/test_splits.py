import numpy as np
import pytest

from flower_cl import SetupError
from flower_cl.data.splits import split_among_parties

CODES = np.arange(2000) % 10


@pytest.mark.parametrize(("alpha", "least", "most"), [(None, 0.1, 0.2), (0.3, 0.3, 0.7)])
def test_every_row_goes_to_one_place_with_the_skew_asked_for(alpha, least, most):
    hands, rest = split_among_parties(CODES, 8, 100, np.random.RandomState(0), alpha)
    assert sorted(np.concatenate([*hands, rest])) == list(range(2000))
    assert {len(hand) for hand in hands} == {100}
    assert least < np.mean([np.bincount(CODES[hand]).max() / 100 for hand in hands]) < most


def test_too_few_rows_are_refused():
    with pytest.raises(SetupError, match="need 2,400"):
        split_among_parties(CODES, 8, 300, np.random.RandomState(0))
