"""With a quorum, no single reply stops a run or gets the others blamed."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

from flower_cl import LabelSharing, Party, PredictionSharing, load, simulate
from flower_cl.protocol.replies import Declined, Ready
from tests.helpers import POOL, TEST, Wire, X, own, payloads, with_payloads
from tests.methods.label_sharing.helpers import LightConsortium

pytestmark = pytest.mark.usefixtures("small_forests")

NAMES = list("abcd")
PRICES = 3e5 + 2e5 * X[:, 20] + 1e5 * X[:, 43]


def changing(kind, change):
    def tamper(name, request, reply):
        if name == "a" and kind == "Predictions" and payloads(reply):
            return with_payloads(reply, lambda payload: payload.model_copy(update=change))
        if name != "a" or type(reply).__name__ != kind:
            return None
        return reply.model_copy(update=change) if isinstance(change, dict) else change

    return tamper


def valuers():
    test = (X[1400:], PRICES[1400:])
    return [
        Party(name, Ridge(), (X[i:400:4], PRICES[i:400:4]), pool=POOL[:64], test=test)
        for i, name in enumerate(NAMES)
    ]


def assert_only_a_was_left_out():
    parties = load("run").summary["parties"]
    assert [name for name, party in parties.items() if party["rounds_left_out"]] == ["a"]
    assert all(parties[name]["together"] is not None for name in parties.keys() - {"a"})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("exchange", "kind", "change"),
    [
        ("open", "Profile", {"classes": list(range(1000))}),
        ("open", "Profile", {"classes": list(range(5, 1005))}),
        ("open", "Profile", {"classes": [0, "\ud800"]}),
        ("open", "Profile", {"classes": [0, "9" * 5000]}),
        ("open", "Profile", {"fingerprint": "0" * 64}),
        ("open", "Profile", Declined(code="setup")),
        ("open", "Ready", Declined(code="error")),
        ("open", "Predictions", {"score": 1e308}),
        ("open", "Sent", {"score": 1e308}),
        ("open", "Sent", {"envelopes": []}),
        ("open", "Outcome", {"together": -5.0}),
        ("sealed", "RunKey", {"public": "00" * 32}),
        ("sealed", "RunKey", Ready()),
        ("sealed", "Sent", {"envelopes": []}),
        ("sealed", "Sent", Declined(code="bad-key", count=1)),
    ],
)
def test_in_prediction_sharing(exchange, kind, change):
    model = GaussianNB(var_smoothing=0.1)
    parties = [Party(x, model, own(i), pool=POOL[:64], test=TEST) for i, x in enumerate(NAMES)]
    settings = {"rounds": 1, "block": 1, "validation_share": 0, "keep_own": False}
    settings |= {"quorum": 3, "wait": 0}
    strategy = PredictionSharing(parties=NAMES, exchange=exchange, out="run", **settings)
    Wire(parties, changing(kind, change)).start(strategy)
    assert_only_a_was_left_out()


@pytest.mark.parametrize(
    "change", [{"predictions": np.full((64, 1), 3e38, "f")}, {"score": -1e308}]
)
def test_in_regression(change):
    settings = {"rounds": 1, "block": 1, "quorum": 3, "task": "regression", "keep_own": False}
    strategy = PredictionSharing(parties=NAMES, exchange="open", out="run", **settings)
    Wire(valuers(), changing("Predictions", change)).start(strategy)
    assert_only_a_was_left_out()
    assert load("run").scores["together"][1:].min() > 0.9


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("kind", "change"),
    [("Nominations", {"places": [10**6]}), ("Profile", {"ids": list(range(40))})],
)
def test_in_label_sharing(kind, change):
    world = LightConsortium(pool=40)
    settings = {"oracle": world.oracle, "budget": 8, "quorum": 2, "exchange": "sealed"}
    strategy = LabelSharing(parties=list("abc"), out="run", **settings)
    Wire(world.parties(), changing(kind, change)).start(strategy)
    assert_only_a_was_left_out()


def test_house_prices_do_not_overflow_in_16_bits():
    full, half = (
        simulate(PredictionSharing(rounds=1, precision=precision), valuers()).scores
        for precision in ("float32", "float16")
    )
    assert half.equals(full)


def test_a_strategy_describes_itself_before_it_starts(caplog):
    with caplog.at_level("INFO", "flwr"):
        PredictionSharing(parties=NAMES).summary()
        LabelSharing().summary()
    assert caplog.messages == ["PredictionSharing among 'a', 'b', 'c', 'd'", "LabelSharing"]
