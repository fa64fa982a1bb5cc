from pathlib import Path

import numpy as np

from flower_cl.runtime import pickling


def test_large_arrays_are_shared_through_files():
    large, small = np.arange(300_000.0).reshape(-1, 3), np.arange(5)
    pickling.save([large, small, large], Path())
    first, second, third = pickling.load(Path())
    assert len(list(Path().glob("*.array"))) == 1
    assert first is third
    assert np.array_equal(first, large)
    assert np.array_equal(second, small)
