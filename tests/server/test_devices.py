"""Parties that are late, miss messages, are sampled, or are away at the end."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Error, Message
from flwr.common.constant import ErrorCode
from sklearn.naive_bayes import GaussianNB

from flower_cl import (
    LabelSharing,
    Party,
    PredictionSharing,
    PrivateSharing,
    RunError,
    SetupError,
    Topology,
    finish_from_checkpoint,
    load,
    simulate,
)
from flower_cl.client import dispatcher
from flower_cl.core.settings import amended
from flower_cl.methods.label_sharing.messages import CombineRequest, RefitRequest
from flower_cl.methods.prediction_sharing.messages import TrainRequest
from flower_cl.protocol.records import from_records
from flower_cl.protocol.replies import Declined
from flower_cl.protocol.requests import Finish, Hello, PeerKeys, RunConfig, WithKeys
from flower_cl.server import messenger, nodes
from tests.helpers import EXACT, POOL, TEST, Wire, X, Y, own, same_numbers, same_scores
from tests.methods.label_sharing.helpers import LightConsortium

pytestmark = pytest.mark.usefixtures("small_forests")

NAMES = list("abcd")
SHORT = {"rounds": 4, "block": 2, "keep_own": False, "teacher": False}
D = 103
"""The node of the party "d"."""


@pytest.fixture(autouse=True)
def _no_long_waits(monkeypatch):
    for module in (nodes, messenger):
        monkeypatch.setattr(module, "POLL_SECONDS", 0.01)
        monkeypatch.setattr(module, "GRACE_SECONDS", 0.05)
    monkeypatch.setattr(nodes, "APPROVAL_POLL_SECONDS", 0.0)


def devices(names=NAMES, **shared):
    shared = {"pool": POOL[:64], "test": (TEST[0][:100], TEST[1][:100])} | shared
    return [
        Party(name, GaussianNB(var_smoothing=0.1), own(i, 30), **shared)
        for i, name in enumerate(names)
    ]


def strategy(**options):
    return PredictionSharing(**{"parties": NAMES, "out": "run", "quorum": 3, **SHORT, **options})


class Comings(Wire):
    """A node is not connected while ``is_away(node, rounds that have ended)``."""

    def __init__(self, parties, is_away, **options):
        super().__init__(parties, folder="run/parties", **options)
        self.is_away = is_away
        self.count = len(parties)

    def get_node_ids(self):
        metrics = Path("run/metrics.csv")
        ended = (metrics.read_text().count("\n") - 1) // self.count if metrics.exists() else 0
        return [node for node in self.contexts if not self.is_away(node, ended)]


def last_comes_in(number, node=D):
    return lambda asked, ended: asked == node and ended < number


def left_out(name="d"):
    history = load("run").history.dropna(subset="left_out")
    return history.loc[history["party"] == name, "round"].tolist()


def senders_to(wire, name):
    """For each round that the party took, whose predictions it opened."""
    return [
        sorted({x.sender for part in request.incoming for x in part.deliveries} - {*reply.dropped})
        for request, reply in wire.exchanged(TrainRequest, name)
    ]


@pytest.mark.parametrize("exchange", ["sealed", "open"])
def test_a_late_party_joins_and_then_sends_and_receives(exchange):
    wire = Comings(devices(), last_comes_in(2))
    wire.start(strategy(exchange=exchange))
    assert left_out() == [0, 1]
    assert senders_to(wire, "d") == [[], NAMES, NAMES]
    assert senders_to(wire, "a")[2:] == [list("abc"), NAMES, NAMES]
    assert not any(reply.dropped for _, reply in wire.exchanged(TrainRequest))
    assert load("run").models["d"].score(*TEST) > 0.6


@pytest.mark.parametrize("loses", ["request", "reply"])
@pytest.mark.parametrize("number", range(1, 10))
def test_a_party_may_miss_any_one_message(number, loses):
    class Blip(Wire):
        def call(self, message):
            seen[message.metadata.dst_node_id] += 1
            if (message.metadata.dst_node_id, seen[D]) != (D, number):
                return super().call(message)
            if loses == "reply":
                super().call(message)
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION), reply_to=message), 0.0

    seen = Counter()
    wire = Blip(devices(), folder="run/parties")
    wire.start(strategy())
    assert seen[D] >= number
    assert len(left_out()) <= 1
    assert not any(reply.dropped for _, reply in wire.exchanged(TrainRequest))
    assert NAMES in senders_to(wire, "d")
    assert load("run").scores["together"].notna().all()


def test_below_quorum_a_party_that_has_yet_to_join_makes_it_up():
    def is_away(node, ended):
        polls[node, ended] += 1
        return (node == 100 and ended == 2) or (node == D and (ended, polls[node, 2]) < (2, 20))

    polls = Counter()
    Comings(devices(), is_away).start(strategy(wait=30))
    assert (left_out("a"), left_out("d")) == ([2], [0, 1])


def test_too_few_parties_are_told_of_the_quorum():
    with pytest.raises(
        RunError, match=r"3 of 4 parties came, and 4 must, by the strategy's quorum"
    ):
        Comings(devices(), last_comes_in(9)).start(strategy(quorum=None, wait=0.1))


def test_a_party_that_never_comes_is_named():
    with pytest.warns(UserWarning, match="never joined the run:\n'd' is not connected"):
        Comings(devices(), last_comes_in(9)).start(strategy())
    assert load("run").scores["together"].notna().tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"pool": POOL[1:65]}, "'d' has a pool or classes that don't go"),
        ({"train": (X[:30], np.minimum(Y[:30], 1) + 10)}, r"began without \('10', '11'\)"),
    ],
)
def test_a_late_party_that_does_not_fit_is_dismissed_and_sent_no_config(change, told):
    *others, d = devices()
    wire = Comings([*others, amended(d, test=None, **change)], last_comes_in(2))
    with pytest.warns(UserWarning, match=told):
        wire.start(strategy())
    assert not wire.exchanged(RunConfig, "d")


def gone(message):
    return Message(Error(ErrorCode.NODE_UNAVAILABLE), reply_to=message), 0.0


def asks(message, node, kind):
    request = from_records(message.content)[1]
    request = request.request if isinstance(request, WithKeys) else request
    return message.metadata.dst_node_id == node and isinstance(request, kind)


def test_a_party_that_comes_during_the_handshake_takes_the_place_of_one_that_goes():
    class Changing(Comings):
        def call(self, message):
            if asks(message, 102, RunConfig):
                self.is_away = lambda node, ended: node == 102
                return gone(message)
            return super().call(message)

    with pytest.warns(UserWarning, match="never joined the run:\n'c'"):
        Changing(devices(), last_comes_in(9)).start(strategy(wait=0.1))
    assert left_out() == []


@pytest.mark.filterwarnings("ignore")
def test_a_new_node_is_taken_once_the_old_one_is_lost_even_if_it_came_before_that():
    def is_away(node, ended):
        return node == D or (node == 102 and ended >= 2) or (node == 200 and ended < 1)

    wire = Comings(devices(), is_away)
    wire.contexts[200] = wire.contexts[102]
    wire.start(strategy(quorum=2))
    assert left_out("c") == []


def test_a_silent_node_does_not_hold_up_every_round(monkeypatch):
    monkeypatch.setattr(nodes, "SILENT_REST", 1e9)
    wire = Comings(
        devices(), last_comes_in(1), tamper=lambda name, *_: None if name != "d" else False
    )
    with pytest.warns(UserWarning, match="never joined"):
        wire.start(strategy())
    assert len(wire.exchanged(Hello, "d")) == 1


def test_one_party_that_declines_does_not_keep_late_ones_from_being_matched():
    def tamper(name, request, reply):
        has_begun = any(x.ahead[0] for x, _ in wire.exchanged(TrainRequest))
        return Declined(code="refused") if name == "a" and has_begun else None

    wire = Comings(devices(pool_ids=range(64)), last_comes_in(2), tamper=tamper)
    with pytest.warns(UserWarning, match="missed the last exchange"):
        wire.start(strategy(match="id", quorum=2))
    assert left_out() == [0, 1]


def test_a_party_that_missed_the_config_of_common_ids_joins():
    class Blip(Wire):
        has_dropped = False

        def call(self, message):
            if self.has_dropped or not asks(message, D, RunConfig):
                return super().call(message)
            self.has_dropped = True
            return gone(message)

    Blip(devices(pool_ids=range(64))).start(strategy(match="common-ids"))
    assert left_out() == []


def test_a_party_that_never_combined_is_no_part_of_joint_scoring():
    class Failing(Comings):
        def call(self, message):
            return gone(message) if asks(message, 102, RefitRequest) else super().call(message)

    world = LightConsortium(pool=100)
    settings = {"oracle": world.oracle, "budget": 20, "quorum": 2}
    with pytest.warns(UserWarning, match="missed the last exchange"):
        Failing(world.parties(), last_comes_in(2, 102)).start(
            LabelSharing(parties=list("abc"), out="run", **settings)
        )
    assert load("run").summary["hears"] == {"a": ["a", "b"], "b": ["a", "b"]}


def test_the_run_waits_for_an_owner_who_is_asked_again_halfway():
    def tamper(name, request, reply):
        is_second = isinstance(request, TrainRequest) and request.ahead[0] == 2
        if name == "d" and is_second and len(wire.exchanged(TrainRequest, "d")) < 4:
            return Declined(code="approval")
        return None

    wire = Wire(devices(), tamper)
    wire.start(strategy(quorum=None))
    assert left_out() == []


def stop_in(number):
    def tracker(record):
        if record["round"] == number:
            raise KeyboardInterrupt

    return [tracker]


@pytest.mark.parametrize("stopped_in", [0, 1, 2])
def test_a_party_joins_a_resumed_run_as_it_would_an_unbroken_one(stopped_in):
    Comings(devices(), last_comes_in(2)).start(strategy())
    Path("run").rename("unbroken")
    with pytest.raises(KeyboardInterrupt):
        Comings(devices(), last_comes_in(2)).start(strategy(trackers=stop_in(stopped_in)))
    wire = Comings(devices(), last_comes_in(2))
    wire.start(strategy(resume=True))
    assert not any(reply.dropped for _, reply in wire.exchanged(TrainRequest))
    same_numbers(load("run"), load("unbroken"))


def test_a_run_that_is_sealed_on_resuming_takes_in_those_who_were_away_then():
    with pytest.raises(KeyboardInterrupt):
        Comings(devices(), last_comes_in(9)).start(strategy(exchange="open", trackers=stop_in(1)))
    wire = Comings(devices(), lambda node, ended: node > 101 and ended < 3)
    wire.start(strategy(resume=True, quorum=2, exchange="sealed"))
    assert (left_out("c"), left_out("d")) == ([2], [0, 1, 2])
    assert senders_to(wire, "c")[-1] == senders_to(wire, "d")[-1] == NAMES


@pytest.mark.parametrize("exchange", ["sealed", "open"])
def test_a_late_party_of_label_sharing_gets_the_base_models_that_were_sent_before(exchange):
    world = LightConsortium(pool=160)
    exact = amended(EXACT, family="label-sharing")
    wire = Comings(world.parties(disclosure=exact), last_comes_in(2, node=102))
    settings = {"oracle": world.oracle, "budget": 30, "quorum": 2, "exchange": exchange}
    wire.start(LabelSharing(parties=list("abc"), out="run", **settings))
    assert left_out("c") == [0, 1]
    combined = wire.exchanged(CombineRequest, "c")
    assert [x.sender for request, _ in combined for x in request.bases] == ["a", "b"]
    assert not any(reply.dropped for _, reply in wire.exchanged(CombineRequest))
    assert load("run").scores["together"].nunique() == 1


@pytest.mark.parametrize(("shift", "rounds_missed"), [(0, [0, 1]), (1, [0, 1, 2, 3, 4])])
@pytest.mark.filterwarnings("ignore:The run has its quorum")
def test_a_late_party_is_matched_by_its_ids(shift, rounds_missed):
    *others, d = devices(pool_ids=range(64))
    d = amended(d, pool_ids=range(shift, 64 + shift))
    Comings([*others, d], last_comes_in(2)).start(strategy(match="id"))
    assert left_out() == rounds_missed


@pytest.mark.parametrize(
    ("shared", "options"),
    [({"pool_ids": range(64)}, {"match": "common-ids"}), ({"pool": "synthetic"}, {})],
)
def test_a_pool_that_depends_on_all_waits_for_all(shared, options):
    with pytest.raises(RunError, match="'d' is not connected") as failure:
        Comings(devices(**shared), last_comes_in(9)).start(strategy(wait=0.1, **options))
    assert "starts only with every party" in failure.value.__notes__[0]


def test_private_sharing_in_the_open_starts_with_its_quorum():
    settings = {"classes": list(range(10)), "exchange": "open", "quorum": 3}
    with pytest.warns(UserWarning, match="never joined"):
        Comings(devices(), last_comes_in(9)).start(
            PrivateSharing(parties=NAMES, out="run", **settings)
        )
    assert len(list(Path("run/parties").glob("*/run-*/model.zip"))) == 3


def test_the_run_waits_for_an_approval_and_shows_for_whom():
    class Showing(Wire):
        def show_status(self, status):
            shown.append(status)

    def until_approved(name, request, reply):
        is_waiting = name == "d" and isinstance(request, Hello) and len(wire.log) < 8
        return Declined(code="approval") if is_waiting else None

    shown = []
    wire = Showing(devices(), until_approved)
    wire.start(strategy(quorum=None))
    assert (shown[1].round, shown[1].awaiting_approval) == (None, ["d"])
    assert "flower-cl approve" in shown[1].missing["d"]
    assert (shown[-1].round, shown[-1].rounds, shown[-1].missing) == (4, 4, {})
    assert left_out() == []


def test_a_party_that_is_away_at_the_end_finishes_from_its_own_checkpoint():
    parties = devices()
    with pytest.warns(UserWarning, match="finishes from its own checkpoint"):
        Comings(parties, lambda node, ended: node == D and ended >= 3).start(strategy())
    (folder,) = Path("run/parties/d").glob("run-*")
    assert not finish_from_checkpoint(parties[3], folder, only_if_last=True)
    assert not (folder / "model.zip").exists()
    assert finish_from_checkpoint(parties[3], folder)
    alone = GaussianNB(var_smoothing=0.1).fit(*parties[3].train)
    assert load("run").models["d"].score(*TEST) > alone.score(*TEST)


def test_a_model_that_was_saved_early_goes_when_the_party_carries_on():
    parties = devices()
    with pytest.raises(KeyboardInterrupt):
        Wire(parties, folder="run/parties").start(strategy(trackers=stop_in(1)))
    (folder,) = Path("run/parties/d").glob("run-*")
    assert finish_from_checkpoint(parties[3], folder)

    def check(name, request, reply):
        if name == "d" and isinstance(request, TrainRequest | Finish):
            has_model.append((folder / "model.zip").exists())

    has_model = []
    Wire(parties, check, folder="run/parties").start(strategy(resume=True))
    assert has_model == [False, False, False, True]


def test_finishing_early_never_replaces_the_model_of_a_run_that_has_ended_meanwhile(monkeypatch):
    def overtaken(*arguments):
        monkeypatch.setattr(dispatcher, "_final", final)
        Wire(parties, folder="run/parties").start(strategy(resume=True))
        saved.append((folder / "model.zip").read_bytes())
        return final(*arguments)

    parties, saved, final = devices(), [], dispatcher._final
    with pytest.raises(KeyboardInterrupt):
        Wire(parties, folder="run/parties").start(strategy(trackers=stop_in(0)))
    (folder,) = Path("run/parties/d").glob("run-*")
    monkeypatch.setattr(dispatcher, "_final", overtaken)
    assert finish_from_checkpoint(parties[3], folder)
    assert [(folder / "model.zip").read_bytes()] == saved


def crowd(count):
    return devices([f"p{number:02}" for number in range(count)])


def test_fraction_train_samples_each_round_and_passes_nobody_over():
    parties = crowd(10)
    wire = Wire(parties)
    wire.start(strategy(parties=[x.name for x in parties], quorum=None, fraction_train=0.4))
    history = load("run").history
    taken = history.dropna(subset="steps")
    assert taken.groupby("round").size().tolist() == [4] * 5
    assert taken.groupby("party").size().tolist() == [2] * 10
    assert taken.groupby("round")["party"].agg(tuple).nunique() > 3
    assert history["left_out"].isna().all()
    assert (history[history["steps"].isna() & (history["round"] > 0)]["bytes_received"] == 0).all()
    assert load("run").scores["together"].notna().all()


def test_a_party_gets_only_the_keys_of_its_neighbours_and_each_once():
    parties = crowd(8)
    wire = Comings(parties, last_comes_in(2, node=107))
    wire.start(strategy(parties=[x.name for x in parties], graph=Topology("ring")))
    given = {node: [] for node in wire.contexts}
    for message in wire.raw[::2]:
        request = from_records(message.content)[1]
        if isinstance(request, PeerKeys | WithKeys):
            given[message.metadata.dst_node_id] += request.keys
    assert sorted(given[100]) == ["p00", "p01", "p07"]
    assert sorted(given[107]) == ["p00", "p06", "p07"]
    assert sorted(given[103]) == ["p02", "p03", "p04"]


def test_a_simulation_states_absences_and_every_exchange_has_the_same():
    settings = {"away": 0.4, "late": 0.2, "fraction_train": 0.8, **SHORT}
    plain = simulate(PredictionSharing(**settings), crowd(10))
    stopping = PredictionSharing(exchange="sealed", trackers=stop_in(2), **settings)
    with pytest.raises(KeyboardInterrupt):
        simulate(stopping, crowd(10), out="run")
    sealed = simulate(
        PredictionSharing(exchange="sealed", **settings), crowd(10), out="run", resume=True
    )
    same_scores(plain, sealed)
    assert 0.35 < plain.history["left_out"].notna().mean() < 0.65
    assert plain.scores["together"].notna().all()
    assert len(plain.models) == 10


def test_simulated_absences_leave_the_quorum():
    result = simulate(PredictionSharing(away=1.0, **SHORT), crowd(5))
    there = result.history[result.history["left_out"].isna()]
    assert there.groupby("round").size().tolist() == [2] * 5


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"fraction_train": 0}, "fraction_train"),
        ({"away": 1.5}, "away"),
        ({"exchange": "summed", "fraction_train": 0.5}, "needs every party in every round"),
    ],
)
def test_wrong_settings_are_refused(options, told):
    with pytest.raises(SetupError, match=told):
        PredictionSharing(**options)
