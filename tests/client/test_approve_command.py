"""flower-cl approve, and a site file with approve = true wherever it is used."""

import os
import tempfile
from pathlib import Path

import pytest
from flwr.clientapp import ClientApp

from flower_cl import EmbeddedGrid, apps
from flower_cl.client.approval import Approvals, waiting_proposals
from flower_cl.client.handlers import Handler, register
from flower_cl.protocol.proposal import Proposal
from flower_cl.protocol.replies import Profile
from flower_cl.protocol.requests import Hello
from flower_cl.scenario.site import Site
from tests.cheats import Caller
from tests.client.owners import answered_proposals
from tests.helpers import cli

SITE = """name = "north"
state = "state"
approve = true
model = "sklearn.naive_bayes:GaussianNB"
train = "rows.csv"
data = { pool = "pool.csv", target = "kind" }
"""
FILE = Path("site.toml")
NOBODY = 65534


def hello(seed=0):
    proposal = Proposal(parties=["north", "south"], settings={"seed": seed}, most={"rounds": 2})
    return Hello(method="prediction-sharing", exchange="sealed", proposal=proposal)


def write_site():
    FILE.write_text(SITE)
    Path("rows.csv").write_text("size,kind\n" + "1.5,small\n9.5,large\n2.5,small\n" * 5)
    Path("pool.csv").write_text("size\n1.5\n7.5\n3.5\n")
    return Site.read(FILE)


def greet(site, request, app=None):
    handler = Handler(lambda _: site.party(), site.state, audited=True, needs_approval=True)
    with EmbeddedGrid(app or register(ClientApp(), handler), 1).running() as grid:
        (node,) = grid.get_node_ids()
        grid.contexts[node].node_config["site"] = str(FILE)
        caller = Caller(grid, site.state)
        caller.run = "a" * 12
        return caller.send(node, request)[1]


@pytest.fixture
def site():
    return write_site()


def test_with_no_code_it_shows_and_accepts_the_only_proposal(site):
    assert "No run waits for your approval" in cli("approve", FILE).stderr
    assert not site.state.exists()
    assert greet(site, hello()).code == "approval"
    done = cli("approve", FILE)
    (approval,) = answered_proposals(site.home())
    (answer,) = approval.answers
    assert (done.exit_code, answer.approved) == (0, True)
    assert done.stdout.startswith(answer.shown)
    assert "'north', 'south'" in answer.shown
    assert isinstance(greet(site, hello()), Profile)
    assert "approved already" in cli("approve", FILE, approval.code).stdout

    assert "Refused" in cli("approve", FILE, approval.code, "--refuse").stdout
    assert greet(site, hello()).code == "refused"
    cli("approve", FILE, approval.code)
    assert isinstance(greet(site, hello()), Profile)
    assert [x.approved for x in answered_proposals(site.home())[0].answers] == [True, False, True]


def test_a_proposal_that_is_swapped_in_after_the_owner_has_read_one_is_not_approved(site):
    greet(site, hello())
    (read,) = waiting_proposals(site.home())
    greet(site, hello(seed=1))
    done = cli("approve", FILE)
    assert done.exit_code == 1
    assert "2 proposals wait" in done.stderr
    assert read.headline in done.stderr
    assert "No proposal has the code '../x'" in cli("approve", FILE, "../x").stderr
    assert cli("approve", FILE, read.code).exit_code == 0
    assert greet(site, hello(seed=1)).code == "approval"


@pytest.mark.parametrize("agrees", [True, False])
def test_at_a_terminal_it_asks_and_answers_only_what_it_showed(site, monkeypatch, agrees):
    def confirm(question):
        greet(site, hello(seed=1))
        return agrees

    monkeypatch.setattr("flower_cl.cli.approve._is_at_terminal", lambda: True)
    monkeypatch.setattr("typer.confirm", confirm)
    greet(site, hello())
    cli("approve", FILE)
    assert [x.terms.settings["seed"] for x in answered_proposals(site.home())] == [0] * agrees


def test_a_damaged_approval_approves_nothing(site):
    greet(site, hello())
    cli("approve", FILE)
    (path,) = site.home().glob("approvals/*.json")
    path.write_text(path.read_text()[:100])
    with pytest.warns(UserWarning, match="is damaged, and so approves nothing"):
        assert greet(site, hello()).code == "approval"


@pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="only root can be another user")
def test_root_leaves_files_that_the_service_can_use_and_a_stranger_is_told_of_sudo(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.chdir(folder)
        Path(folder).chmod(0o755)
        site = write_site()
        greet(site, hello())
        for path in site.state.rglob("*"):
            os.chown(path, NOBODY, NOBODY)
        assert cli("approve", FILE).exit_code == 0
        assert {path.stat().st_uid for path in site.state.rglob("*")} == {NOBODY}
        assert Approvals(site.home()).read()[0].state == "approved"

        os.seteuid(NOBODY - 1)
        try:
            refused = cli("approve", FILE)
        finally:
            os.seteuid(0)
        assert "Run: sudo flower-cl approve site.toml" in refused.stderr


def test_a_site_that_asks_for_no_approval_is_told_so(site):
    FILE.write_text(FILE.read_text().replace("approve = true\n", ""))
    assert "doesn't have approve = true" in cli("approve", FILE).stderr


def test_approve_is_never_ignored_where_it_cant_hold(site):
    assert greet(site, hello(), apps.client_app).code == "setup"
    assert "Stop the SuperNode" in (site.home() / "last_error.txt").read_text()
    assert "holds only under flower-cl join" in cli("check", FILE).stderr
