"""An honest coordinator's runs at sites whose owners approve each one, and what the owners see."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import networkx as nx
import pytest
from sklearn.linear_model import Ridge

from flower_cl import (
    C2AL,
    CollectiveLearning,
    Disclosure,
    FedMD,
    JointScoring,
    LabelSharing,
    RunError,
    load,
)
from flower_cl.client.approval import Approvals, waiting_proposals
from flower_cl.methods import METHODS
from flower_cl.methods.prediction_sharing.messages import TrainRequest
from flower_cl.methods.private_sharing.messages import ReserveRequest
from flower_cl.privacy.budget import Budget
from flower_cl.protocol.records import to_bytes
from flower_cl.protocol.replies import Declined, Outcome
from flower_cl.protocol.requests import Hello
from flower_cl.storage.stores import FolderStore
from tests.client.owners import (
    ABC,
    AT_ONCE,
    STATE,
    Owned,
    answered_proposals,
    brief,
    private,
    shown,
    sites,
)
from tests.methods.label_sharing.helpers import LightConsortium
from tests.methods.mean_method import METHOD, MeanSharing
from tests.surveys import clinics, numbers

pytestmark = pytest.mark.usefixtures("small_forests")


def finished(grid):
    return [name for name, _, reply in grid.log if isinstance(reply, Outcome)]


def crash_at(grid, step):
    """Stop the coordinator once, when a site has answered the round that begins at this step."""

    def tamper(name, request, reply):
        if isinstance(request, TrainRequest) and request.ahead[0] == step:
            grid.tamper = None
            raise KeyboardInterrupt

    grid.tamper = tamper
    return pytest.raises(KeyboardInterrupt)


def plain_mean(heard):
    return heard.predictions.mean(axis=0)


@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        (
            brief(),
            ["for those parties, encrypted", "At most 2 rounds", "4 steps"],
        ),
        (brief(exchange="summed"), ["parties, in a sum", "but no score"]),
        (brief(exchange="open", consensus=plain_mean), ["NOT ENCRYPTED", 'consensus="own"']),
        (brief(match="id", fraction_train=0.7, graph=nx.path_graph(ABC)), ["How many ids"]),
        (CollectiveLearning(**AT_ONCE, block=9), ["at most 3.0 passes", "every 9 steps"]),
        (FedMD(**AT_ONCE, block=2, rounds=0, metric="f1_macro"), ['blending="logits"']),
        (private(epsilon=2), ["epsilon 10, of which 0 is used. This run would make that 2,"]),
    ],
    ids=["sealed", "summed", "own rule", "sampled by id", "epochs", "variant", "private"],
)
def test_a_run_waits_and_then_goes_through_as_approved(strategy, words):
    grid = sites()
    grid.run_approved(strategy)
    assert sorted(finished(grid)) == ABC
    for phrase in words:
        assert phrase in shown()
    (approval,) = answered_proposals(STATE / "a")
    assert [path.name for path in (STATE / "a").glob("run-*")] == [f"run-{approval.run}"]
    assert (approval.used.repeats, approval.refusals) == (0, [])
    grid.propose(strategy)  # an approval is for one run


def test_the_words_follow_the_sites_own_disclosure():
    disclosure = Disclosure(predictions="full", scores=False, class_counts=False, max_rows=70)
    grid = sites(disclosure=disclosure)
    grid.parties[1] = replace(grid.parties[1], disclosure=Disclosure(family="label-sharing"))
    grid.propose(brief())
    grid.answer()
    assert "EXACT" in shown("a")
    assert "0 of 70, which leaves 70" in shown("a")
    for phrase in ("score on its own rows", "scores, alone and with", "rows it has of each class"):
        assert phrase not in shown("a")
        assert phrase in shown("b")
    assert "would decline it anyway. It takes part in label-sharing only" in shown("b")


def test_the_budget_that_is_shown_is_the_one_that_is_left():
    grid = sites(disclosure=Disclosure(epsilon=3))
    grid.run_approved(private(epsilon=2))
    assert "would buy one more run at epsilon 2.077" in shown()
    grid.propose(private(epsilon=2.5))
    assert "of which 2 is used. IT CAN'T AFFORD" in " ".join(grid.told[-1].split())


def test_a_synthetic_pool_is_shown_and_drawn():
    trains = [(rows, rows.sum(axis=1)) for rows, _ in map(numbers, range(3))]
    grid = Owned(clinics(trains, model=Ridge()))
    grid.run_approved(brief(task="regression", rounds=1))
    assert "STATISTICS OF ITS OWN ROWS" in shown()
    assert "class" not in shown().partition("leaves first")[0]


@pytest.mark.parametrize("kind", [LabelSharing, C2AL])
def test_label_sharing_and_each_joint_scoring_are_approved_apart(kind):
    world = LightConsortium(pool=40)
    grid = Owned(world.parties(batch=world.test[0][:9]))
    match = "common-ids" if kind is C2AL else "id"
    grid.run_approved(kind(**AT_ONCE, oracle=world.oracle, budget=10, match=match, out="run"))
    assert "THE IDS OF THE POOL'S ROWS" in shown()
    assert "It plans to buy 10 in all" in shown()

    scoring = JointScoring(trained="run", wait=0)
    grid.run_approved(scoring)
    assert "for each row of its batch" in shown()
    assert len(list(STATE.glob("*/run-*/scores-*.csv"))) == 3
    grid.propose(scoring)


def test_a_new_method_is_covered_with_no_code_of_its_own(monkeypatch):
    monkeypatch.setitem(METHODS, "mean", METHOD)
    grid = sites()
    grid.run_approved(MeanSharing(**AT_ONCE))
    assert "no description of this method" in shown()


def test_a_run_that_starts_from_another_says_so():
    grid = sites()
    grid.run_approved(brief(rounds=1, out="first"))
    grid.run_approved(brief(rounds=1, start_from="first"))
    first = json.loads(Path("first/run.json").read_text())["run"]
    assert f"carry on from its earlier run {first!r}" in shown()


@pytest.mark.parametrize("step", [0, 4])
def test_an_approved_run_is_resumed_after_restarts_without_asking(step):
    grid = sites()
    grid.propose(brief(rounds=3, out="run"))
    grid.answer()
    with crash_at(grid, step):
        grid.start(brief(rounds=3, out="run"))
    grid.restart()
    grid.start(brief(rounds=3, out="run", resume=True))
    assert sorted(finished(grid)) == ABC
    assert waiting_proposals(STATE / "a") == []


def test_a_run_that_lost_its_checkpoint_starts_again_only_with_the_owners_word():
    grid = sites()
    grid.propose(brief(out="run"))
    grid.answer()
    with crash_at(grid, 4):
        grid.start(brief(out="run"))
    Path("run/checkpoint.zip").unlink()
    with pytest.raises(RunError, match="waits for its owner"):
        grid.start(brief(out="run", resume=True))
    grid.answer()
    assert "would start again from its beginning" in shown()
    grid.start(brief(out="run", resume=True))
    assert sorted(finished(grid)) == ABC


@pytest.mark.parametrize("began", ["sealed", "open"])
def test_a_run_from_before_approve_was_set_goes_on_once_approved(began):
    grid = sites()
    grid.restart(needs_approval=False)
    with crash_at(grid, 2):
        grid.start(brief(out="run", exchange=began))
    grid.restart()
    resumed = brief(out="run", resume=True, exchange="sealed")
    grid.propose(resumed)
    grid.answer()
    assert "This run has begun here" in shown()
    grid.start(resumed)
    assert sorted(finished(grid)) == ABC


@pytest.mark.parametrize("match", ["rows", "id"])
def test_a_site_that_is_approved_late_joins_and_one_that_refuses_is_left_out(monkeypatch, match):
    monkeypatch.setattr("flower_cl.server.nodes.APPROVAL_POLL_SECONDS", 0)
    grid = sites()
    strategy = brief(rounds=3, quorum=1, match=match, out="run")
    grid.propose(strategy)
    grid.answer("a")
    grid.answer("c", approved=False)

    def owners(name, request, reply):
        if isinstance(request, TrainRequest) and waiting_proposals(STATE / "b"):
            grid.answer("b")
            grid.answer("c", approved=False)

    grid.tamper = owners
    with pytest.warns(UserWarning, match="'c' won't take part"):
        grid.start(strategy)
    assert finished(grid) == ["a", "b"]
    assert {type(reply) for name, _, reply in grid.log if name == "c"} == {Declined}
    assert load("run").summary["parties"]["b"]["rounds_left_out"] == 1


def test_an_owner_who_withdraws_before_the_vote_gets_the_reserved_budget_back():
    def withdraw(name, request, reply):
        if name == "c" and isinstance(request, ReserveRequest):
            (approval,) = answered_proposals(STATE / "c")
            Approvals(STATE / "c").answer(approval.code, approved=False, shown="")
            assert budget.balance().taken > 0
        return False if name == "b" and isinstance(request, ReserveRequest) else None

    grid = sites()
    budget = Budget(FolderStore(STATE / "c"), grid.parties[2].disclosure)
    grid.propose(private())
    grid.answer()
    grid.tamper = withdraw
    with pytest.raises(RunError, match="'b' missed the deadline"):
        grid.start(private())
    assert budget.balance().taken == 0


def test_the_proposal_is_small_and_has_nothing_of_the_coordinators_own():
    def secret_rule(probabilities):
        return probabilities.max(axis=1)

    @dataclass(kw_only=True, eq=False)
    class SecretSharing(LabelSharing):
        token: str = "secret"

    world = LightConsortium(pool=40)
    grid = Owned(world.parties())
    grid.propose(
        SecretSharing(
            **AT_ONCE,
            oracle="secret.csv",
            known_labels={0: "secret"},
            about={"note": "secret"},
            sampling=secret_rule,
            metric=lambda truth, secret: 0.0,
            trackers=[print],
            graph=nx.cycle_graph(ABC),
            out="secret",
        )
    )
    (hello, _), *_ = grid.exchanged(Hello)
    sent = to_bytes(hello)
    assert b"secret" not in sent.lower()
    assert len(sent) < 1100
