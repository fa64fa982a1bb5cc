"""A site's privacy budget, against a coordinator that asks for anything, again and again."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.clientapp import ClientApp
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from flower_cl import (
    Disclosure,
    EmbeddedGrid,
    FedMD,
    LabelSharing,
    Limits,
    Party,
    PredictionSharing,
    PrivateSharing,
    SetupError,
    add_handlers,
    simulate,
)
from flower_cl.client.handlers import Handler, register
from flower_cl.embedding.landmarks import choose_landmarks
from flower_cl.exchange.members import Membership, new_private_key, parse_private_key
from flower_cl.methods.joint_scoring.messages import ScoringConfig
from flower_cl.methods.prediction_sharing.messages import Outgoing, TargetsRequest
from flower_cl.methods.private_sharing.messages import VoteRequest
from flower_cl.methods.private_sharing.voting import Voter
from flower_cl.methods.synthetic_pool.messages import SurveyConfig
from flower_cl.privacy.budget import Budget, Charge
from flower_cl.privacy.gate import Gate
from flower_cl.privacy.noise import ONE_ROW, scale_for
from flower_cl.protocol.records import to_files
from flower_cl.protocol.replies import Outcome, Predictions, Profile, Refusal, Votes
from flower_cl.protocol.requests import Hello
from flower_cl.scenario.site import Site
from flower_cl.storage.files import read_archive, unpack_arrays
from flower_cl.storage.stores import FolderStore
from tests.cheats import Caller, looks_random, prediction_config
from tests.helpers import POOL, Wire, cli, own, payloads
from tests.sites import Sites
from tests.soak.audit import private_config

pytestmark = pytest.mark.usefixtures("no_reports")

CLASSES = list(range(10))
SMALL_POOL = POOL[:60]
THREE = Disclosure(epsilon=3, exchanges=["open", "sealed", "summed"])
VOTE = VoteRequest(landmarks=list(range(20)))


def party(name="a", train=None, model=None, **more):
    more = {"pool": SMALL_POOL, "disclosure": THREE, "validation": own(8, 20)} | more
    return Party(name, model or DecisionTreeClassifier(), train or own(ord(name) % 8), **more)


def strategy(names="abc", **more):
    return PrivateSharing(parties=list(names), classes=CLASSES, **more)


def spent(name="a", folder="sites"):
    return Budget(FolderStore(Path(folder, name)), THREE).spent()


@contextmanager
def one_site(site=None):
    with Wire([site or party()], folder="sites").running() as grid:
        caller = Caller(grid, Path("sites"))
        (node,) = grid.get_node_ids()
        caller.ask = lambda *request: caller.send(node, *request)[1]
        yield caller


def config(**changes):
    return private_config(**{"classes": CLASSES, "rows": 60} | changes)


def test_the_budget_is_a_total_over_all_runs():
    wire = Wire([party(name) for name in "ab"], folder="sites")
    wire.start(strategy("ab", epsilon=2))
    with pytest.raises(SetupError, match="too little left of its privacy budget"):
        wire.start(strategy("ab", epsilon=2.078))
    told = Path("sites/a/last_error.txt").read_text()
    assert "2 is spent. What is left buys one run at epsilon 2.077." in told
    wire.start(strategy("ab", epsilon=2.077))
    assert spent() == pytest.approx(3, abs=1e-3)
    assert len(wire.exchanged(VoteRequest, "a")) == 2


def test_a_budget_of_three_buys_seven_runs_at_epsilon_one():
    replies = []
    with one_site() as caller:
        for number in range(8):
            caller.run = str(number) * 12
            caller.ask(config(epsilon=1.0), 1)
            replies.append(caller.ask(VOTE, 2))
    assert [isinstance(reply, Votes) for reply in replies] == [True] * 7 + [False]
    assert "2.922 is spent. What is left buys one run at epsilon 0.556." in (
        Budget(FolderStore(Path("sites/a")), THREE).in_words()
    )


def test_a_looser_delta_in_the_config_is_paid_for_at_the_sites_own():
    with one_site() as caller:
        assert caller.ask(config(epsilon=3.0, delta=0.1), 1).code == "budget"


def test_runs_that_are_agreed_together_cannot_overspend():
    with one_site() as caller:
        runs = ["a" * 12, "b" * 12]
        for caller.run in runs:
            caller.ask(config(), 1)
        replies = [caller.ask(VOTE, 2) for caller.run in runs]
    assert isinstance(replies[0], Votes)
    assert replies[1].code == "budget"


def test_nor_can_processes_that_share_its_folder():
    def charge(run):
        try:
            budget = Budget(FolderStore(Path("sites/a")), THREE)
            budget.release(Charge(run, run, scale), lambda: np.zeros(1, np.int64))
        except Refusal:
            return 0
        return 1

    scale = scale_for(1.0, 1e-5)
    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(charge, "abcdefghijkl")) == 7


def test_nothing_leaves_unless_the_charge_is_on_disk(monkeypatch):
    write = FolderStore.write

    def full_disk(store, name, files):
        if name == "budget":
            raise OSError("No space left on device")
        write(store, name, files)

    monkeypatch.setattr(FolderStore, "write", full_disk)
    with one_site() as caller:
        caller.ask(config(), 1)
        assert caller.ask(VOTE, 2).code == "error"
    assert caller.arrays == []


def test_a_repeat_or_a_rewind_gets_the_same_bytes_and_another_question_costs_again():
    with one_site() as caller:
        caller.ask(config(), 1)
        first = caller.ask(VOTE, 2).share.tobytes()
        assert caller.ask(VOTE, 2).share.tobytes() == first
        shutil.rmtree(f"sites/a/run-{caller.run}")
        caller.ask(config(), 1)
        assert caller.ask(VOTE, 5).share.tobytes() == first
        assert caller.ask(VOTE, 6).code == "bad-request"
        assert caller.ask(VoteRequest(landmarks=[1, 2]), 5).code == "budget"
        caller.ask(config(seed=1), 1)
        assert caller.ask(VOTE, 2).code == "budget"
    assert spent() == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize("exchange", ["open", "summed"])
def test_a_run_that_starts_again_sends_the_same_bytes_and_costs_nothing_more(exchange):
    parties = [party(name) for name in "abc"]
    sent = []
    for resume in (False, True):
        wire = Wire(parties, folder="sites")
        wire.start(strategy(exchange=exchange, out="run", resume=resume))
        sent.append([to_files(message.content) for message in wire.raw])
        for name in ("checkpoint.zip", "summary.json"):
            Path("run", name).unlink()
    assert sent[0] == sent[1]
    assert spent() == pytest.approx(3, abs=1e-3)


def test_so_does_a_simulation():
    parties = [party(name, test=own(9)) for name in "abc"]
    first = simulate(strategy(), parties, out="run", workers=1).scores
    for path in [Path("run/checkpoint.zip"), Path("run/summary.json"), *Path().rglob("model.zip")]:
        path.unlink(missing_ok=True)
    again = simulate(strategy(), parties, out="run", resume=True, workers=1)
    pd.testing.assert_frame_equal(again.scores, first)
    assert spent(folder="run/parties") == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize("damage", ["cut", "emptied", "deleted", "older"])
def test_a_damaged_budget_refuses(damage):
    charges = Path("sites/a/budget.zip")
    with one_site() as caller:
        copies = []
        for caller.run in ("a" * 12, "b" * 12):
            caller.ask(config(epsilon=0.5), 1)
            caller.ask(VOTE, 2)
            copies.append(charges.read_bytes())
        charges.write_bytes({"cut": copies[1][:-30], "older": copies[0]}.get(damage, b""))
        if damage == "deleted":
            charges.unlink()
        caller.run = "c" * 12
        assert caller.ask(config(epsilon=0.5), 1).code == "budget"
    assert "damaged, missing or out of date" in caller.why("a")


def test_a_damaged_count_does_not_lock_a_sound_budget_or_pass_for_an_unspent_one():
    Wire([party(name) for name in "ab"], folder="sites").start(strategy("ab", epsilon=2))
    Path("sites/a/budget-count.zip").write_bytes(b"torn")
    assert spent() == pytest.approx(2, abs=1e-3)
    Path("sites/a/budget.zip").unlink()
    with pytest.raises(Refusal, match="damaged, missing or out of date"):
        spent()


def test_a_site_that_states_no_budget_has_a_total_of_ten_and_still_takes_other_runs():
    wire = Wire([party(name, disclosure=Disclosure()) for name in "abc"], folder="sites")
    for epsilon, is_refused in [(1000, True), (3, False), (10, True), (9.219, False), (0.5, True)]:
        with pytest.raises(SetupError, match="too little left") if is_refused else nullcontext():
            wire.start(strategy(epsilon=epsilon))
    assert spent() == pytest.approx(10, abs=1e-2)
    assert "default budget for private sharing" in Path("sites/a/last_error.txt").read_text()
    wire.start(PredictionSharing(parties=list("abc"), rounds=1, exchange="sealed"))
    assert len(list(Path("sites/a").glob("run-*/model.zip"))) == 3


def test_a_simulated_party_that_states_none_has_no_total():
    parties = [party(name, disclosure=Disclosure()) for name in "ab"]
    simulate(strategy("ab", epsilon=100), parties, out="run", workers=1)
    assert spent(folder="run/parties") == pytest.approx(100, rel=1e-2)


@pytest.mark.parametrize(
    "other",
    [PredictionSharing(), FedMD(exchange="summed"), LabelSharing(oracle=list, exchange="sealed")],
    ids=lambda other: type(other).__name__,
)
def test_a_site_with_a_budget_refuses_every_other_run(other):
    with pytest.raises(SetupError, match="has a privacy budget"):
        simulate(other, [party(name) for name in "abc"], workers=1)


@pytest.mark.parametrize("run", [PredictionSharing(), strategy()], ids=["survey", "votes"])
def test_and_a_synthetic_pool(run):
    with pytest.raises(SetupError, match=r"on a real pool|sums without noise"):
        simulate(run, [party(name, pool="synthetic") for name in "abc"], workers=1)


def test_and_every_other_request_even_of_a_run_that_began_without_one():
    outgoing = [Outgoing(span=[0, 1], receivers=["a"])]
    predict = TargetsRequest(spans=[], targets=None, ahead=[0, 1], outgoing=outgoing, test=False)
    with one_site(party(disclosure=Disclosure(exchanges=["open"]))) as before:
        before.ask(prediction_config(rows=60), 1)
        (payload,) = payloads(before.ask(predict, 2))
        assert payload.predictions is not None
    with one_site() as caller:
        caller.run = before.run
        for request in [
            (predict, 2),
            (predict, 3),
            (Hello(method="joint-scoring"),),
            (ScoringConfig(), 0, "joint-scoring"),
            (SurveyConfig(parties=list("abc"), seed=0, classes=CLASSES), 1, "synthetic-pool"),
        ]:
            assert caller.ask(*request).code == "private-only"
        caller.run = "c" * 12
        caller.ask(config(), 1)
        assert caller.ask(predict, 2).code == "bad-request"


def test_the_gate_itself_holds_back_all_that_depends_on_its_rows():
    gate = Gate(THREE)
    profile = Profile(classes=["rare"], numbered=3, rows=5, fingerprint="0" * 64, test_rows=7)
    assert gate.release(profile).body == Profile(rows=5, fingerprint="0" * 64)
    assert gate.release(Outcome(alone=0.5, kept_own=True)).body == Outcome()
    for leave in (gate.release, gate.release_to_peers):
        with pytest.raises(TypeError, match="may not leave"):
            leave(Predictions(score=0.5))


class Fussy(GaussianNB):
    def fit(self, rows, labels, sample_weight=None):
        if np.max(rows) > 100:
            raise SystemExit("a patient's name")
        return super().fit(rows, labels, sample_weight)


def all_but_the_noise(first):
    shutil.rmtree("sites", ignore_errors=True)
    wire = Wire([first, party("b")], folder="sites")
    wire.start(strategy("ab", exchange="open"))
    return [(type(x), x.share.shape) if isinstance(x, Votes) else x for _, _, x in wire.log]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("cell", "label"), [(1000, 1), (math.nan, 1), (math.inf, 1), ("x", 1), (0, "rare"), (0, 0.123)]
)
def test_the_coordinator_sees_the_same_whatever_one_row_holds(cell, label):
    rows, labels = own(0)
    planted = [*rows.tolist(), [cell] * 64], [*labels, label]
    without = all_but_the_noise(party(train=(rows, labels), model=Fussy()))
    assert all_but_the_noise(party(train=planted, model=Fussy(), test=own(9))) == without


def test_a_failed_training_is_told_to_the_owner_who_can_mend_it_for_free():
    rows, labels = own(0)
    parties = [party(train=(rows * 1000, labels), model=Fussy()), party("b")]
    with pytest.warns(UserWarning, match="'a' has voted, but has no model: a patient's name"):
        Wire(parties, folder="sites").start(strategy("ab", out="run"))
    assert not list(Path("sites/a").rglob("model.zip"))

    Path("run/summary.json").unlink()
    Wire([party(), party("b")], folder="sites").start(strategy("ab", out="run", resume=True))
    assert list(Path("sites/a").rglob("model.zip"))
    assert spent() == pytest.approx(3, abs=1e-3)


def test_the_size_of_its_model_does_not_show_in_when_its_disk_is_full():
    hello = Hello(method="private-sharing")
    with one_site(party(limits=Limits(disk_mb=1))) as caller:
        Path("sites/a/run-0").mkdir(parents=True)
        Path("sites/a/run-0/model.zip").write_bytes(bytes(2 * 10**6))
        assert isinstance(caller.ask(hello), Profile)
        Path("sites/a/run-0/model.zip").rename("sites/a/run-0/turn-1.zip")
        assert caller.ask(hello).code == "disk-full"


def noise_added(parties, landmarks):
    """Its deviation at each party, as a share of what hides a row."""
    shares = []
    for site in parties:
        (sent,) = unpack_arrays(read_archive(Path("sites", site.name, "budget.zip"))).values()
        voter = Voter(site, config(rows=len(site.pool)))
        noise = sent[:-2] - voter.votes(voter.kernel(landmarks)).ravel()
        shares.append(noise.std() / scale_for(3.0, 1e-5))
    return shares


@pytest.mark.parametrize(
    ("names", "exchange", "consortium", "share"),
    [
        ("abcde", "summed", True, 0.5),
        ("ab", "summed", True, 1),
        ("abc", "open", True, 1),
        ("abc", "summed", False, 1),
    ],
)
def test_each_site_works_out_its_own_share_of_the_noise(names, exchange, consortium, share):
    parties = [party(name, pool=POOL[:300]) for name in names]
    keys = {name: parse_private_key(new_private_key()) for name in names}
    publics = {name: key.public_key() for name, key in keys.items()}
    received = []

    def find(context):
        return parties[context.node_config["partition-id"]]

    def membership(context):
        return Membership(keys[find(context).name], publics) if consortium else None

    class Recording(PrivateSharing):
        def aggregate_train(self, server_round, replies):
            received.extend(reply.content["flower_cl.arrays"] for reply in replies)
            return super().aggregate_train(server_round, replies)

    app = register(ClientApp(), Handler(find, "sites", audited=True, membership=membership))
    with EmbeddedGrid(app, len(names)).running() as grid:
        Recording(parties=list(names), classes=CLASSES, exchange=exchange).start(grid)
    landmarks = choose_landmarks(Voter(parties[0], config(rows=300)).space.points)
    assert noise_added(parties, landmarks) == pytest.approx([share] * len(names), rel=0.15)
    shares = [arrays["0"].numpy() for arrays in received[: len(names)]]
    assert all(map(looks_random, [*shares, sum(shares)])) == (exchange == "summed")


def test_the_noise_does_not_come_from_the_seed():
    shares = []
    for folder in ("one", "other"):
        wire = Wire([party(name) for name in "ab"], folder=folder)
        wire.start(strategy("ab", exchange="open", seed=0))
        shares.append(wire.exchanged(VoteRequest, "a")[0][1].share)
    assert np.std(shares[0] - shares[1]) > ONE_ROW


def test_a_site_file_with_a_bad_cell_votes_and_its_check_and_report_show_what_is_left(tmp_path):
    sites = Sites(tmp_path / "farm", ["tree", "bayes"], small=True)
    train = sites.folder / "data/north.csv"
    table = pd.read_csv(train, dtype=str)
    number = pd.read_csv(train).select_dtypes(float).columns[0]
    table.loc[3, number] = "unknown"
    table.to_csv(train, index=False)
    sites.write_site("bayes")
    assert "buys one run at epsilon 10." in cli("check", sites.file("bayes")).stdout
    for name in sites.names:
        sites.write_site(name, disclosure={"epsilon": 4})
    assert "buys one run at epsilon 4." in cli("check", sites.file("tree")).stdout

    with pytest.warns(UserWarning, match="'unknown' can't be read as a number"):
        parties = [Site.read(sites.file(name)).party() for name in sites.names]
    app = add_handlers(
        ClientApp(), lambda x: parties[x.node_config["partition-id"]], folder=sites.folder / "state"
    )
    with EmbeddedGrid(app, 2).running() as grid:
        classes = list(table["soil"].unique())
        PrivateSharing(parties=sites.names, classes=classes, epsilon=2.5).start(grid)

    left = "2.5 is spent. What is left buys one run at epsilon 2.901."
    assert left in cli("check", sites.file("tree")).stdout
    cli("report", sites.file("tree"), "--out", "own.html")
    assert left in Path("own.html").read_text()
    next(sites.folder.glob("state/tree/run-*/model.zip")).unlink()
    assert cli("predict", sites.file("tree"), sites.folder / "data/pool.csv").exit_code == 0
    (sites.folder / "state/tree/budget.zip").write_bytes(b"")
    assert "damaged" in cli("check", sites.file("tree")).stderr
