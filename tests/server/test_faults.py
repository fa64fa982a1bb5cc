import dataclasses
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Error, Message
from flwr.common.constant import ErrorCode

from clients.centroids import Centroids
from flower_cl import LabelSharing, PredictionSharing, RunError, SetupError, load, simulate
from flower_cl.core.settings import amended
from flower_cl.methods.label_sharing.messages import CombineRequest, RefitRequest
from flower_cl.methods.prediction_sharing.messages import TrainRequest
from flower_cl.protocol.requests import RunConfig
from tests.helpers import (
    EXACT,
    POOL,
    TEST,
    Wire,
    payloads,
    same_numbers,
    trio,
    with_payloads,
)
from tests.methods.label_sharing.helpers import LightConsortium

pytestmark = pytest.mark.usefixtures("small_forests")

ABC = list("abc")
ROUND_ONE = 4
"""Its sequence number, after those of the config, the keys and round 0."""


def strategy(**options):
    short = {"rounds": 3, "block": 2, "keep_own": False}
    return PredictionSharing(**{"parties": ABC, "out": "run", "wait": 0, **short, **options})


def parties():
    a, b, c = trio(pool=POOL[:64], test=(TEST[0][:100], TEST[1][:100]))
    return [dataclasses.replace(a, model=c.model), b, c]


def in_round_one(name, request):
    return name == "b" and isinstance(request, TrainRequest) and request.ahead[0] == 2


def is_for_b_in_round_one(message):
    return (message.metadata.dst_node_id, message.content["flower_cl"]["sequence"]) == (
        101,
        ROUND_ONE,
    )


def left_out():
    history = load("run").history.dropna(subset="left_out")
    return history[["round", "party", "left_out"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda x: {"predictions": x.predictions * np.nan}, "NaN"),
        (lambda x: {"predictions": x.predictions[1:]}, "wrong shape"),
        (lambda x: {"predictions": np.tile(x.predictions, (20_000, 1))}, "past the limit"),
        (lambda x: {"predictions": x.predictions * 2}, "no probabilities"),
        (lambda x: {"predictions": x.predictions * 2 - 0.1}, "no probabilities"),
        (lambda x: {"predictions": np.full(len(x.predictions), 10, np.uint8)}, "no class"),
        (lambda x: {"predictions": None}, "no predictions"),
        (lambda x: {"score": 1.5}, "impossible score"),
        (lambda x: {"score": float("nan")}, "invalid envelopes"),
        (lambda x: {"class_counts": [-1] * 10}, "invalid envelopes"),
        (lambda x: {"class_counts": [1]}, "number of class counts"),
    ],
)
def test_a_bad_reply_is_dropped_and_named(damage, reason):
    def tamper(name, request, reply):
        if not in_round_one(name, request):
            return None
        return with_payloads(reply, lambda x: x.model_copy(update=damage(x)))

    Wire(parties(), tamper).start(strategy(quorum=2, exchange="open", rounds=2))
    ((number, name, why),) = left_out()
    assert (number, name) == (1, "b")
    assert reason in why
    with pytest.raises(RunError, match=f"'b' sent .*{reason}"):
        Wire(parties(), tamper).start(strategy(out=None, exchange="open", rounds=2))


def test_without_a_party_its_neighbours_weights_are_renormalised():
    wire = Wire(parties(), lambda name, request, _: False if in_round_one(name, request) else None)
    wire.start(strategy(quorum=2, consensus="even", balance=False, temperature=1, exchange="open"))
    a, c = (payloads(wire.exchanged(TrainRequest, name)[1][1])[0].predictions for name in "ac")
    for name in "ab":
        np.testing.assert_allclose(wire.targets[name][2], (a + c) / 2, atol=1e-6)
    assert left_out() == [[1, "b", "missed the deadline"]]


class Moody(Centroids):
    def __init__(self, trouble):
        self.trouble = trouble

    def learn(self, *data):
        with Path("calls").open("a") as calls:  # a file outlives a worker that is killed
            calls.write("x")
        if Path("calls").read_text() == "xx":
            self.trouble()
        super().learn(*data)


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [(lambda: 1 / 0, "raised an error"), (lambda: time.sleep(2.1), "missed the deadline")],
)
def test_a_party_that_raises_or_is_slow_misses_one_round_and_the_report_says_so(trouble, reason):
    a, b, c = parties()
    result = simulate(
        strategy(quorum=2, deadline=2, validation_share=0),
        [a, dataclasses.replace(b, model=Moody(trouble)), c],
        out="run",
    )
    assert [row[:2] for row in left_out()] == [[1, "b"]]
    assert reason in Path("run/report.html").read_text()
    assert result.scores.loc["b", "together"] > 0.6


def test_a_late_reply_never_counts_for_a_later_round():
    class Laggy(Wire):
        held = None

        def send_and_receive(self, messages, *, timeout=None):
            replies = super().send_and_receive(messages, timeout=timeout)
            sequence = replies[1].content["flower_cl"]["sequence"]
            if sequence == ROUND_ONE:
                self.held = replies.pop(1)
            elif sequence == ROUND_ONE + 1:  # round 1's predictions, as the answer to round 2
                replies[1].content = self.held.content
                replies.append(self.held)
            return replies

    Laggy(parties()).start(strategy(quorum=2))
    assert [row[:2] for row in left_out()] == [[1, "b"], [2, "b"]]


class Restarting(Wire):
    """The second party's node dies in round 1. Once missed, it returns with a new id."""

    def send_and_receive(self, messages, *, timeout=None):
        replies = []
        for message in messages:
            if is_for_b_in_round_one(message):
                self.push_messages([message])
                replies.append(Message(Error(ErrorCode.NODE_UNAVAILABLE), reply_to=message))
                self.contexts[999] = self.contexts.pop(101)
            else:
                replies += super().send_and_receive([message], timeout=timeout)
        return replies


def test_a_party_rejoins_by_name_under_a_new_node_id():
    Restarting(parties(), folder="sites").start(strategy(quorum=2))
    assert left_out() == [[1, "b", "is not connected"]]


def test_below_quorum_the_run_waits_for_it_and_loses_nothing():
    Restarting(parties(), folder="sites").start(strategy(wait=30))
    same_numbers(load("run"), simulate(strategy(out=None, exchange="sealed"), parties()))


def test_a_dead_ray_actor_stops_the_run_at_once_with_the_cause():
    class DeadActor(Wire):
        def call(self, message):
            if not is_for_b_in_round_one(message):
                return super().call(message)
            asked.append(message)
            return Message(Error(ErrorCode.UNKNOWN), reply_to=message), 0.0

    asked = []
    with pytest.raises(RunError, match="'b' lost the process that ran it"):
        DeadActor(parties(), folder="sites").start(strategy(wait=30))
    assert len(asked) == 1


def test_a_party_that_comes_back_without_its_state_is_named():
    wire = Wire(parties())

    def forget(name, request, reply):
        if in_round_one(name, request):
            shutil.rmtree(f"{wire.folder}/b")

    wire.tamper = forget
    with pytest.raises(RunError, match="'b' has lost its saved state"):
        wire.start(strategy())


def test_two_nodes_cannot_claim_one_name():
    with pytest.raises(SetupError, match="Two nodes claim to be 'a'"):
        Wire([*parties(), parties()[0]]).start(strategy())


def test_a_party_that_never_arrives_is_named_and_the_run_can_be_resumed():
    with pytest.raises(RunError, match="'c' is not connected"):
        Wire(parties()[:2]).start(strategy(wait=0.6))
    Wire(parties()).start(strategy(resume=True))
    assert left_out() == []


def test_below_quorum_the_run_stops_and_resumes_to_the_same_numbers():
    wire = Wire(
        parties(),
        lambda name, request, _: False if in_round_one(name, request) else None,
        folder="sites",
    )
    with pytest.raises(
        RunError, match=r"2 of 3 parties answered, and 3 must\.\n'b' missed the deadline"
    ):
        wire.start(strategy())
    wire = Wire(parties(), shuffle=5, folder="sites")
    wire.start(strategy(resume=True))
    assert [request.ahead[0] for request, _ in wire.exchanged(TrainRequest, "a")] == [2, 4, 6]
    same_numbers(load("run"), simulate(strategy(out=None, exchange="sealed"), parties()))


@pytest.mark.parametrize(("version", "where"), [(1, "there"), (7, "here")])
def test_another_protocol_version_is_named_before_training(version, where):
    wire = Wire(parties())

    def age(name, request, reply):
        if name == "c":
            wire.raw[-1].content["flower_cl"]["version"] = version

    wire.tamper = age
    told = f"'c' sent a message in protocol version {version}, .*upgrade flower-cl {where}"
    with pytest.raises(SetupError, match=told):
        wire.start(strategy())
    assert not wire.exchanged(RunConfig)


@pytest.mark.parametrize("exchange", ["open", "sealed"])
@pytest.mark.parametrize("kind", [RefitRequest, CombineRequest])
@pytest.mark.parametrize("labels", [0, 10])
def test_label_sharing_goes_on_without_a_party_which_then_catches_up(exchange, kind, labels):
    def tamper(name, request, reply):
        if name == "b" and isinstance(request, kind) and len(request.bought.codes) == labels:
            return False
        return None

    world = LightConsortium(pool=160)
    settings = {"oracle": world.oracle, "budget": 30, "quorum": 2, "exchange": exchange}
    exact = amended(EXACT, family="label-sharing")  # so that all end with the same stack
    wire = Wire(world.parties(disclosure=exact), tamper, folder="run/parties")
    wire.start(LabelSharing(parties=ABC, out="run", **settings))
    assert left_out() == [[labels // 10, "b", "missed the deadline"]]
    result = load("run")
    assert len(result.queried) == 30
    assert result.scores["together"].nunique() == 1
