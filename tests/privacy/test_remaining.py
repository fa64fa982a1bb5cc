"""What a site has left of its limits, read from its folder alone."""

from pathlib import Path

import numpy as np
import pytest

from flower_cl import Disclosure, Limits
from flower_cl.privacy.budget import Budget, Charge
from flower_cl.privacy.noise import scale_for
from flower_cl.privacy.remaining import remaining
from flower_cl.privacy.tally import Tally
from flower_cl.storage.stores import FolderStore

HOME = Path("north")
STATED = Disclosure(epsilon=3, max_rows=500, max_nominations=2)


@pytest.fixture
def used():
    store = FolderStore(HOME)
    charge = Charge("a" * 12, "first", scale_for(2, 1e-5))
    Budget(store, STATED).release(charge, lambda: np.zeros(2, np.int64))
    Tally(store).charge_rows({"pool": 120}, 500)
    Tally(store).take_nominations("pool", ["a", "b", "c"], 2, in_all=True)


def numbers(allowance):
    return allowance.used, allowance.limit, allowance.left


def test_a_new_site_has_everything_left_and_gets_no_folder():
    left = remaining(HOME, Disclosure(), Limits())
    assert numbers(left["epsilon"]) == (0, 10, 10)
    assert numbers(left["max_views"]) == (0, None, None)
    assert numbers(left["disk_mb"]) == (0, 20_000, 20_000)
    assert not HOME.exists()


def test_it_gives_what_was_charged_and_writes_nothing(used):
    (HOME / "audit.jsonl").write_bytes(bytes(400_000))
    (HOME / "model.zip").write_bytes(bytes(400_000))  # which a site that votes doesn't count
    before = {path: path.stat().st_mtime_ns for path in HOME.rglob("*")}
    left = remaining(HOME, STATED, Limits(disk_mb=1))
    assert numbers(left["epsilon"]) == pytest.approx((2, 3, 2.077), abs=1e-3)
    assert numbers(left["max_rows"]) == (120, 500, 380)
    assert numbers(left["max_nominations"]) == (2, 2, 0)
    assert numbers(left["disk_mb"]) == (0.4, 1, 0.6)
    assert before == {path: path.stat().st_mtime_ns for path in HOME.rglob("*")}


def test_without_its_settings_only_the_budget_has_a_limit(used):
    left = remaining(HOME)
    assert left["epsilon"].limit == 3
    assert numbers(left["max_rows"]) == (120, None, None)


def test_a_damaged_record_never_passes_for_unspent(used):
    for name in ("budget.zip", "tally.zip"):
        (HOME / name).write_bytes(b"torn")
    left = remaining(HOME, STATED)
    for key, file in (("epsilon", "budget.zip"), ("max_rows", "tally.zip")):
        assert (left[key].damaged, left[key].used, left[key].left) == (True, None, None)
        assert file in left[key].text
