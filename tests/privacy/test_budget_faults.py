"""Whatever fails in a private run, it can be finished, and each site pays for it once."""

import json
import re
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from flwr.clientapp import ClientApp
from sklearn.tree import DecisionTreeClassifier

from flower_cl import Disclosure, Party, PrivateSharing, RunError, SetupError
from flower_cl.client.handlers import Handler, register
from flower_cl.exchange.members import Membership, new_private_key, parse_private_key
from flower_cl.methods.private_sharing.client import VoteState
from flower_cl.methods.private_sharing.messages import (
    PrivateConfig,
    ReserveRequest,
    VoteRequest,
    VoteTotal,
)
from flower_cl.privacy.budget import Budget
from flower_cl.privacy.noise import epsilon_of, scale_for, share_of
from flower_cl.protocol.records import from_records
from flower_cl.protocol.requests import Finish, GroupSecret, PeerKeys
from flower_cl.storage.files import read_archive, state_folder, unnest, unpack_arrays
from flower_cl.storage.stores import FolderStore
from tests.helpers import ROOT, Wire, cli

pytestmark = pytest.mark.usefixtures("no_reports")

ROWS = np.random.RandomState(0).normal(size=(120, 2))
LABELS = (ROWS[:, 0] > 0).astype(int)
KEYS = {name: parse_private_key(new_private_key()) for name in "abcd"}
UNSPENT = "0 is spent. What is left buys one run at epsilon 3."
STEPS = {
    "open": [PrivateConfig, ReserveRequest, VoteRequest, VoteTotal, Finish],
    "summed": [
        PrivateConfig,
        PeerKeys,
        GroupSecret,
        ReserveRequest,
        VoteRequest,
        VoteTotal,
        Finish,
    ],
}


class Killed(BaseException):
    """The coordinator's process ends."""


def party(name, epsilon=3, rows=None):
    own = rows or slice("abcd".index(name), 80, 4)
    train = ROWS[own], LABELS[own]
    disclosure = Disclosure(epsilon=epsilon, exchanges=list(STEPS))
    validation = ROWS[80:90], LABELS[80:90]
    return Party(
        name,
        DecisionTreeClassifier(),
        train,
        validation=validation,
        pool=ROWS[90:],
        disclosure=disclosure,
    )


class Sites(Wire):
    """Members of a consortium, which share out the noise.

    ``before(name, kind)`` is called as a request sets out, and may return False to lose it.
    """

    def __init__(self, parties="abc", before=None, tamper=None, *, consortium=True):
        parties = [party(x) if isinstance(x, str) else x for x in parties]
        super().__init__(parties, tamper, folder="sites")
        self.names = [site.name for site in parties]
        self.before = before or (lambda *_: None)
        members = {name: KEYS[name].public_key() for name in self.names}

        def find(context):
            return parties[context.node_config["partition-id"]]

        def membership(context):
            return Membership(KEYS[find(context).name], members) if consortium else None

        handler = Handler(find, "sites", audited=True, membership=membership)
        self.app = register(ClientApp(), handler)

    def send_and_receive(self, messages, *, timeout=None):
        replies = []
        for message in messages:
            place = self.contexts[message.metadata.dst_node_id].node_config["partition-id"]
            kind = type(from_records(message.content)[1])
            if self.before(self.names[place], kind) is not False:
                replies += super().send_and_receive([message], timeout=timeout)
        return replies

    def run_votes(self, out="run", **settings):
        usual = {"parties": self.names, "classes": [0, 1], "epsilon": 3, "wait": 0, "out": out}
        self.start(PrivateSharing(metric="accuracy", **usual | settings))


def charges(name):
    path = Path("sites", name, "budget.zip")
    return json.loads(read_archive(path)["charges.json"])["charges"] if path.exists() else []


def released(names="abc"):
    paths = {name: Path("sites", name, "budget.zip") for name in names}
    return {
        name: [votes.tolist() for votes in unpack_arrays(read_archive(path)).values()]
        for name, path in paths.items()
        if path.exists()
    }


def budget(name, epsilon=3):
    return Budget(FolderStore(Path("sites", name)), Disclosure(epsilon=epsilon))


def check_finished_and_paid_once(before=None, names="abc"):
    """Each site has a model, and received the others' votes as they were first released."""
    assert Path("run/summary.json").exists()
    now = released(names)
    assert now | (before or {}) == now
    for name in names:
        assert [charge["scale"] for charge in charges(name)] == [scale_for(3.0, 1e-5)]
        (model,) = Path("sites", name).glob("run-*/model.zip")
        *_, before_finish, _ = sorted(model.parent.glob("turn-*.zip"))
        received = VoteState.restore(unnest("client", read_archive(before_finish))).others
        others = [now[other][0] for other in names if other != name]
        np.testing.assert_array_equal(received, np.sum(others, axis=0))


def stop_at(step, name="c", parties="abc", **settings):
    def kill(to, kind):
        if (to, kind) == (name, step):
            raise Killed

    with pytest.raises(Killed):
        Sites(parties, kill).run_votes(**settings)


def clear():
    for folder in ("run", "sites"):
        shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.filterwarnings("ignore:There is no run in")
@pytest.mark.parametrize(("exchange", "step"), [(x, step) for x in STEPS for step in STEPS[x]])
def test_whoever_dies_at_whatever_step_a_resume_finishes_the_run(exchange, step):
    def down(name, kind, *_):
        kind = kind if isinstance(kind, type) else type(kind)
        return False if (name, kind) == (victim, step) else None

    for fault, victim in [("coordinator", "b"), ("request", "a"), ("reply", "c")]:
        clear()
        if fault == "coordinator":
            stop_at(step, victim, exchange=exchange)
        else:
            sites = Sites(before=down) if fault == "request" else Sites(tamper=down)
            with pytest.raises(RunError, match=repr(victim)):
                sites.run_votes(exchange=exchange)
        before = released()
        Sites().run_votes(exchange=exchange, resume=True)
        check_finished_and_paid_once(before)


def spoil(path, how):
    if how == "lost":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:100])


def resume_as_advised(**settings):
    try:
        Sites().run_votes(resume=True, **settings)
    except RunError as error:
        if "delete checkpoint.zip and resume" in str(error):
            Path("run/checkpoint.zip").unlink()
        else:
            assert "delete the damaged budget-count" in Path("sites/c/last_error.txt").read_text()
            Path("sites/c/budget-count.zip").unlink()
        Sites().run_votes(resume=True, **settings)


@pytest.mark.filterwarnings("ignore:.*(put back|starts again)")
@pytest.mark.parametrize("step", [VoteRequest, VoteTotal], ids=["no checkpoint", "checkpoint"])
@pytest.mark.parametrize("exchange", STEPS)
def test_whatever_file_is_lost_or_damaged_the_advice_finishes_the_run(exchange, step):
    stop_at(step, exchange=exchange)
    before = released()
    for folder in ("run", "sites"):
        shutil.copytree(folder, f"stopped/{folder}")
    faults = [[path] for path in Path("run").iterdir() if path.name != ".lock"]
    faults += [[path] for path in Path("sites/a").glob("run-*/*")]
    faults += [[path] for path in Path("sites/c").glob("budget-*")]
    faults += [list(Path("sites").glob(f"{names}/run-*/*")) for names in ("a", "c", "*")]
    faults += [[path for path in Path("run").iterdir() if not path.name.startswith(".")]]
    for paths, how in product(faults, ["cut", "lost"] if step == VoteRequest else ["cut"]):
        clear()
        shutil.copytree("stopped", ".", dirs_exist_ok=True)
        for path in paths:
            spoil(path, how)
        resume_as_advised(exchange=exchange)
        check_finished_and_paid_once(before)


@pytest.mark.parametrize("exchange", STEPS)
def test_new_rows_and_new_landmarks_change_nothing_that_was_released(exchange, monkeypatch):
    stop_at(VoteRequest, exchange=exchange)
    before = released()
    for run in Path("sites").glob("*/run-*"):
        shutil.rmtree(run)
    monkeypatch.setattr(
        "flower_cl.methods.private_sharing.client.choose_landmarks", lambda _: [1, 2, 3]
    )
    Sites([party("a", rows=slice(30)), "b", "c"]).run_votes(exchange=exchange, resume=True)
    check_finished_and_paid_once(before)


def test_votes_are_not_taken_for_those_about_another_pool():
    stop_at(VoteRequest)
    with pytest.raises(SetupError, match="another pool than when they were asked to vote"):
        Sites([replace(party(x), pool=ROWS[85:115]) for x in "abc"]).run_votes(resume=True)


def test_in_the_open_a_run_may_start_again_with_another_quorum_and_another_first_party():
    settings = {"exchange": "open", "quorum": 2}
    stop_at(VoteRequest, **settings)
    before = released("b")
    unfit = replace(party("a"), task="regression")
    with pytest.warns(UserWarning, match="goes on without"):
        Sites([unfit, "b", "c"]).run_votes(resume=True, **settings)
    check_finished_and_paid_once(before, names="bc")


def test_a_run_with_no_folder_is_kept_for_as_long_as_it_must_be_resumed():
    with pytest.raises(RunError) as failure:
        Sites(before=lambda name, kind: (name, kind) != ("c", VoteRequest)).run_votes(out=None)
    (folder,) = re.findall(r"out='(.*)' and resume=True", "".join(failure.value.__notes__))
    shutil.move(folder, "run")
    Sites().run_votes(resume=True)
    check_finished_and_paid_once()

    with pytest.raises(SetupError, match="too little left"):
        Sites().run_votes(out=None)
    clear()
    Sites().run_votes(out=None)
    assert not list((state_folder() / "runs").iterdir())


@pytest.mark.parametrize("last_request", [2, 3, 4, 5])
def test_a_stored_run_that_stopped_with_one_site_behind_resumes_at_no_second_charge(last_request):
    """The others' saved shares have masks of that release, and the site's will be of this one."""
    stored = ROOT / "tests/fixtures/format-2-runs"
    for path in [*stored.glob("*.csv"), stored / "private-summed.toml"]:
        shutil.copy(path, ".")
    shutil.copytree(stored / "finished/private-summed", "run")
    for name in ("checkpoint.zip", "summary.json"):
        Path("run", name).unlink()
    for home in Path("run/parties").iterdir():
        reached = last_request if home.name == "south" else min(last_request + 1, 5)
        kept = {f"turn-{number}" for number in range(reached + 1)}
        for path in [*home.glob("run-*/*"), *(home.glob("budget*") if reached < 5 else ())]:
            if path.stem not in kept:
                path.unlink()

    done = cli("run", "private-summed.toml", "--out", "run", "--resume")
    assert done.exit_code == 0, done.stderr
    for home in Path("run/parties").iterdir():
        assert Budget(FolderStore(home), Disclosure()).spent() == pytest.approx(1, abs=1e-3)
        assert list(home.glob("run-*/model.zip"))


# Runs that can't be paid for


@pytest.mark.parametrize(("exchange", "poor"), list(product(STEPS, "ac")))
def test_a_run_that_one_site_cannot_pay_for_charges_nobody(exchange, poor):
    parties = [party(name, epsilon=2 if name == poor else 3) for name in "abc"]
    with pytest.raises(SetupError, match=f"{poor!r} has too little left"):
        Sites(parties).run_votes(exchange=exchange)
    Sites().run_votes(exchange=exchange)
    check_finished_and_paid_once()


@pytest.mark.parametrize(
    ("moment", "winner"),
    [
        (("a", ReserveRequest), "other"),
        (("c", ReserveRequest), "other"),
        (("b", VoteRequest), "run"),
    ],
)
@pytest.mark.parametrize("exchange", STEPS)
def test_of_two_runs_that_race_for_a_sites_budget_the_loser_charges_nobody(
    exchange, moment, winner
):
    def run_the_other(name, kind):
        if (name, kind) == moment:
            attempt(Sites("cd"), "other")

    def attempt(sites, out):
        try:
            sites.run_votes(out, exchange=exchange)
        except RunError as error:
            refusals[out] = str(error)

    refusals = {}
    attempt(Sites("abc", run_the_other), "run")
    (loser,) = refusals
    assert loser != winner
    assert "'c' has too little left" in refusals[loser]
    assert Path(winner, "summary.json").exists()
    for name in "abcd":
        has_paid = name in {"run": "abc", "other": "cd"}[winner]
        left = "3 is spent. Next to nothing is left." if has_paid else UNSPENT
        assert budget(name).in_words().endswith(left)


def test_a_site_keeps_its_budget_for_a_run_that_others_have_paid_for():
    stop_at(VoteRequest)
    with pytest.raises(SetupError, match="too little left"):
        Sites("cd").run_votes("other")
    run = json.loads(Path("run/run.json").read_text())["run"]
    told = budget("c").in_words()
    assert f"0 is spent. A vote is reserved in run '{run}', which will make that 3." in told
    assert told.endswith("Next to nothing is left.")

    # Nor does a resume that fails take the reservation back.
    with pytest.raises(RunError):
        Sites(before=lambda *asked: asked != ("a", ReserveRequest)).run_votes(resume=True)
    assert "reserved" in budget("c").in_words()


def test_a_site_whose_votes_the_quorum_did_without_gets_its_budget_back():
    Sites(before=lambda *asked: asked != ("c", VoteRequest)).run_votes(exchange="open", quorum=2)
    assert budget("c").in_words().endswith(UNSPENT)


# Sending the same votes again must give away no more than is charged.


def start_again(sites):
    for name in ("checkpoint.zip", "summary.json"):
        Path("run", name).unlink(missing_ok=True)
    sites.run_votes(resume=True)


@pytest.mark.parametrize("backup", [False, True], ids=["lost", "restored"])
def test_a_share_of_the_noise_that_is_drawn_twice_no_longer_counts(backup):
    """From two sums that differ only in d's noise, that noise could be averaged away."""

    def forget():
        shutil.rmtree("sites/d")
        if backup:
            shutil.copytree("backup", "sites/d")

    rich = [party(name, epsilon=9) for name in "abcd"]
    Sites(rich).run_votes("earlier", epsilon=0.001)
    shutil.copytree("sites/d", "backup")
    Sites(rich).run_votes()
    before = released()
    forget()

    refused = Sites([party("a", epsilon=3.5), *rich[1:]])
    with pytest.raises(RunError, match="'a' has too little left"):
        start_again(refused)
    assert not refused.exchanged(VoteRequest)
    assert "may have lost its share" in Path("sites/a/last_error.txt").read_text()

    # One of four may collude, so only two shares now hide a's rows, however often d forgets.
    two_shares = int(share_of(scale_for(3.0, 1e-5), 4) * 2**0.5)
    for _ in range(2):
        start_again(Sites(rich))
        assert released() == before
        assert budget("a").spent() == epsilon_of([scale_for(0.001, 1e-5), two_shares], 1e-5)
        forget()


def test_a_sum_over_other_parties_is_another_release():
    """Else the difference of the two sums would be one site's votes, with a share of the noise."""
    rich = [party(name, epsilon=9) for name in "abcd"]
    Sites(rich).run_votes()
    about = json.loads(Path("run/run.json").read_text())
    about["settings"]["parties"] = list("abc")
    Path("run/run.json").write_text(json.dumps(about))
    start_again(Sites(rich[:3]))
    first, second = released()["a"]
    assert first != second
    assert budget("a").spent() == pytest.approx(4.44, abs=1e-2)  # two runs at 3


def test_a_share_of_the_noise_is_never_sent_again_to_parties_that_it_cannot_check():
    Sites().run_votes()
    shutil.rmtree(next(Path("sites/b").glob("run-*")))
    unchecked = Sites([party(name, epsilon=9) for name in "abc"], consortium=False)
    with pytest.raises(RunError, match="not on its member list"):
        start_again(unchecked)
    assert {reply.code for _, reply in unchecked.exchanged(VoteRequest)} == {"stranger"}


def test_a_site_that_has_lost_its_budget_files_draws_no_second_noise_for_one_mask():
    Sites().run_votes()
    for path in Path("sites/b").glob("budget*"):
        path.unlink()
    with pytest.raises(RunError, match=r"'b' .* can't keep count"):
        start_again(Sites())
    assert not charges("b")
