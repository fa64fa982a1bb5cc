import numpy as np
import pytest

from flower_cl import SetupError
from flower_cl.data.splits import split_among_parties

CODES = np.arange(2000) % 10


@pytest.mark.parametrize(("alpha", "least", "most"), [(None, 0.1, 0.2), (0.3, 0.3, 0.7)])
def test_every_row_goes_to_one_place_with_the_skew_asked_for(alpha, least, most):
    splits, rest = split_among_parties(CODES, 8, 100, np.random.RandomState(0), alpha)
    assert sorted(np.concatenate([*splits, rest])) == list(range(2000))
    assert {len(rows) for rows in splits} == {100}
    assert least < np.mean([np.bincount(CODES[rows]).max() / 100 for rows in splits]) < most


def test_too_few_rows_are_refused():
    with pytest.raises(SetupError, match="need 2,400"):
        split_among_parties(CODES, 8, 300, np.random.RandomState(0))
