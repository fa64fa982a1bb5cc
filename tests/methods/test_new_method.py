"""A method that is defined in one file outside the package needs only its line in the table."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from flower_cl import RunError, SetupError, load, simulate
from flower_cl.methods import METHODS
from tests.cheats import looks_random
from tests.helpers import POOL, TEST, Wire, trio
from tests.methods.mean_method import METHOD, MeanSharing, Train

ABC = list("abc")
pytestmark = pytest.mark.usefixtures("no_reports", "one_process")


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setitem(METHODS, "mean", METHOD)


def at_sites(exchange, out, tamper=None, **settings):
    wire = Wire(trio(pool=POOL, test=TEST), tamper, folder=f"{out}/parties")
    wire.start(MeanSharing(parties=ABC, exchange=exchange, out=out, wait=0, **settings))
    return wire, load(out)


def test_it_gives_the_same_gains_in_every_exchange():
    results = [
        simulate(MeanSharing(exchange=exchange), trio(), POOL, test=TEST)
        for exchange in METHOD.exchanges
    ]
    answers = [result.models["a"].predict_proba(POOL) for result in results]
    for other in answers[1:]:
        np.testing.assert_allclose(other, answers[0], atol=0.02)
    scores = results[0].scores
    assert scores["together"].mean() > scores["alone"].mean() + 0.03


@pytest.mark.parametrize("exchange", ["sealed", "summed"])
def test_its_coordinator_carries_only_noise(exchange):
    wire, _ = at_sites(exchange, "run")
    arrays = [x.numpy() for sent in wire.raw for x in sent.content["flower_cl.arrays"].values()]
    assert max(array.size for array in arrays) >= 10 * len(POOL)
    assert all(looks_random(array) for array in arrays)


@pytest.mark.parametrize("exchange", ["sealed", "summed"])
def test_it_resumes_with_nothing_more_written(exchange):
    def away(name, request, reply):
        return False if name == "b" and isinstance(request, Train) else None

    with pytest.raises(RunError, match="'b' missed the deadline"):
        at_sites(exchange, "broken", away)
    wire, resumed = at_sites(exchange, "broken", resume=True)
    assert [type(request).__name__ for name, request, _ in wire.log if name == "a"] == [
        "Hello",
        "Train",
        "Finish",
    ]
    answers = [x.models["b"].predict_proba(POOL) for x in (resumed, at_sites(exchange, "whole")[1])]
    np.testing.assert_array_equal(*answers)


def test_a_party_takes_part_only_in_the_exchanges_that_its_table_lists():
    strategy = MeanSharing(parties=ABC, exchange="summed")

    class OlderSites(Wire):
        def call(self, message):
            with patch.dict(METHODS, mean=replace(METHOD, exchanges=("sealed",))):
                return super().call(message)

    with pytest.raises(SetupError, match="could not read the request"):
        OlderSites(trio(pool=POOL), folder="sites").start(strategy)
    assert "summed exchange in mean" in Path("sites/a/last_error.txt").read_text()
