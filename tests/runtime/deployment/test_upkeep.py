"""Running a consortium for long: status, logs, and members that change while all keep running."""

import http.server
import json
import re
import shutil
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from flwr.app import Message, RecordDict

from flower_cl import load
from flower_cl.cli.deployment import log
from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.members import Membership, new_private_key, parse_private_key, public_text
from flower_cl.protocol.requests import PeerKeys
from flower_cl.runtime.deployment import news, timeouts
from flower_cl.runtime.deployment.certificates import hub_folder
from flower_cl.runtime.deployment.fleet import Fleet
from flower_cl.runtime.deployment.follower import Follower
from flower_cl.runtime.deployment.grid import ConsortiumGrid
from flower_cl.runtime.deployment.hub_status import Monitor
from flower_cl.runtime.deployment.site_status import Recorder
from flower_cl.runtime.flower.sandbox import sandbox
from flower_cl.runtime.responder import Responder
from flower_cl.scenario.consortium import Address, Consortium
from flower_cl.scenario.site import Site
from flower_cl.server.status import RunStatus
from tests.cheats import Cheat, adds_itself_as_a_receiver
from tests.helpers import cli
from tests.sites import PATIENCE_SECONDS, Deployment, OwnFolders, until

pytestmark = [pytest.mark.flower, pytest.mark.usefixtures("no_reports")]

QUICK = {"rounds": 1, "validation_share": 0, "teacher": False}


@pytest.fixture(scope="module")
def running():
    """A hub and three sites. Each test leaves them joined, with the same three members."""
    with sandbox() as box:
        deployment = Deployment(box, OwnFolders(box.folder / "sites"))
        deployment.serve()
        for name in deployment.sites.names:
            deployment.join(name)
        yield deployment


@pytest.fixture
def sites(running):
    soon(lambda: all(x["connected"] for x in running.sites.status()["members"].values()))
    return running.sites


def soon(happened):
    until(lambda: happened() or time.sleep(0.1))


def run(sites, out, **changes):
    return cli("run", sites.scenario(QUICK | changes), "--on", sites.consortium, "--out", out)


def run_id(out):
    return json.loads(Path(out, "run.json").read_text())["run"]


def refusal(*command):
    done = cli(*command)
    assert done.exit_code == 1
    return done.stderr


def new_key():
    return parse_private_key(new_private_key())


def line(name, key):
    return f'{name} = "{public_text(key.public_key())}"'


def fleet_of(sites, key):
    consortium = Consortium.read(sites.consortium)
    return Fleet(consortium.address, consortium.certificate(), key)


def grid_of(sites, names):
    return ConsortiumGrid(Consortium.read(sites.consortium), names, PATIENCE_SECONDS).running()


@contextmanager
def restoring(sites):
    """Put the hub's file back afterwards, as by hand."""
    before = sites.consortium.read_bytes()
    try:
        yield
    finally:
        sites.consortium.write_bytes(before)
        sites.status()


def test_the_hub_and_a_site_show_and_log_a_run(running, sites):
    before = sites.status()
    assert list(before)[:2] == ["members", "runs"]
    assert run(sites, "out").exit_code == 0
    key = run_id("out")

    (at_hub,) = sites.status()["runs"][len(before["runs"]) :]
    assert (at_hub["run"], at_hub["state"], at_hub["rounds"]) == (key, "finished", 1)
    shown = cli("status", sites.consortium).stdout
    assert "3 of 3 connected" in shown
    assert f"{key}  finished, round 1 of 1, 3 parties" in shown

    north = sites.status("north")
    last = north["runs"][-1]
    assert (north["joined"], north["member_change"], north["awaiting_approval"]) == (True, None, [])
    assert (last["run"], last["state"], last["round"], last["model"]) == (key, "finished", 1, True)
    assert north["limits"]["epsilon"]["left"] == 10
    assert f"{key}  finished, last asked in round 1" in cli("status", sites.file("north")).stdout
    for name in ("hub", "north"):
        for words in ("started", "finished"):
            entry = rf"^\d{{4}}-\d\d-\d\dT[\d:]{{8}}Z Run {key} has {words}"
            assert len(re.findall(entry, running.log(name), re.MULTILINE)) == 1


def test_a_site_that_misses_the_end_finishes_when_it_is_back(running, sites, monkeypatch):
    push = ConsortiumGrid.push_messages

    def stop_west_before_round_two(grid, messages):
        west = running.processes["west"]
        if grid._status is not None and grid._status.round == 2 and west.poll() is None:
            west.terminate()
            west.wait()
        return push(grid, messages)

    monkeypatch.setattr(ConsortiumGrid, "push_messages", stop_west_before_round_two)
    assert run(sites, "out", rounds=2, quorum=2, wait=0).exit_code == 0
    key = run_id("out")
    hub = sites.status()
    assert list(hub["runs"][-1]["missing"]) == ["west"]
    assert (hub["members"]["west"]["connected"], hub["members"]["west"]["since"]) == (False, None)
    assert "west   not connected, last seen 2" in cli("status", sites.consortium).stdout
    assert "'west' has left." in running.log("hub")
    away = sites.status("west")
    assert (away["joined"], away["runs"][-1]["model"]) == (False, False)

    running.processes["hub"].terminate()
    running.processes["hub"].wait()
    assert "No hub is running" in refusal("status", sites.consortium)
    down = sites.status()
    assert (down["serving"], down["runs"]) == (False, hub["runs"])
    assert not any(member["connected"] for member in down["members"].values())
    running.serve()
    assert sites.status()["members"]["west"] | {"same_list": True} == hub["members"]["west"]

    home = Site.read(sites.file("west")).home()
    sent = (home / "audit.jsonl").read_bytes()
    running.join("west")
    running.wait_for_log("west", f"Run {key} has finished. This site missed its end, and has")
    soon(lambda: sites.status("west")["runs"][-1]["ended"])
    assert {"model.zip", "report.html"} <= {x.name for x in (home / f"run-{key}").iterdir()}
    assert (home / "audit.jsonl").read_bytes() == sent


def test_a_site_learns_that_a_run_has_stopped_resumed_and_failed(running, sites):
    with grid_of(sites, sites.names) as grid:
        cheat = Cheat(grid, None)
        cheat.ask_all(cheat.config("sealed"), 1)
    status = RunStatus(
        run=cheat.run,
        parties=sites.names,
        missing={"south": "waits", "west": "is \x1b[2J[b]away"},
        awaiting_approval=["south"],
    )

    def end(error, state):
        with suppress(error), grid_of(sites, sites.names) as grid:
            grid.show_status(status)
            soon(lambda: sites.status("north")["runs"][-1]["state"] == "running")
            shown = cli("status", sites.consortium).stdout
            assert "It waits for the approval of 'south'.\n    'west' is \\x1b[2J[b]away." in shown
            raise error("Too few.")
        running.wait_for_log("north", f"Run {cheat.run} has {state}. This site's report: ")
        soon(lambda: sites.status("north")["runs"][-1]["state"] == state)
        return sites.status()["runs"][-1]

    assert end(KeyboardInterrupt, "stopped")["state"] == "stopped"
    assert end(RuntimeError, "failed")["error"] == "Too few."
    assert f"Run {cheat.run} has resumed." in running.log("north")
    assert not sites.status("north")["runs"][-1]["model"]


def test_a_site_that_begins_to_ask_for_approval_needs_no_restart(running, sites):
    north = sites.file("north")
    usual = north.read_text()
    north.write_text(f"approve = true\n{usual}")
    try:
        assert "flower-cl approve" in run(sites, "out", wait=0).stderr
        (proposal,) = sites.status("north")["awaiting_approval"]
        assert proposal["run"] == sites.status()["runs"][-1]["run"]
        assert f"Run {proposal['run']} waits for your approval" in cli("status", north).stdout
        assert cli("approve", north, proposal["code"], "--refuse").exit_code == 0
        assert sites.status("north")["awaiting_approval"] == []
    finally:
        north.write_text(usual)


def test_a_member_learns_only_of_its_own_runs_and_a_stranger_of_none(sites):
    with grid_of(sites, ["north"]) as grid:
        grid.show_status(RunStatus(run="a" * 12, parties=["north"]))
    query = news.Query(members="", runs=["a" * 12, "b" * 12])

    def ask(name):
        return fleet_of(sites, Site.read(sites.file(name)).private_key()).ask_news(query).runs

    assert (ask("north"), ask("south")) == ({"a" * 12: "finished"}, {})
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        fleet_of(sites, new_key()).ask_news(query)
    north = fleet_of(sites, Site.read(sites.file("north")).private_key())
    for count, status in ((news.MOST_RUNS + 1, "400"), (10**4, "413")):
        with pytest.raises(httpx.HTTPStatusError, match=status):
            north.ask_news(news.Query.model_construct(members="", runs=["a" * 12] * count))


def test_a_key_that_is_removed_or_replaced_loses_its_access_at_once(sites):
    first, second = new_key(), new_key()
    with restoring(sites):
        sites.change("--add", line("east", first))
        for key, change in (
            (first, ("--replace", line("east", second))),
            (second, ("--replace", line("east", first))),
            (first, ("--remove", "east")),
        ):
            fleet = fleet_of(sites, key)
            with fleet.joined(), grid_of(sites, ["east"]) as grid:
                sent = grid.push_messages([Message(RecordDict(), *grid.get_node_ids(), "query")])
                assert "The hub has taken it up" in cli("members", sites.consortium, *change).stdout
                with pytest.raises(httpx.HTTPError):
                    fleet.receive()
                assert grid.get_node_ids() == []
                grid.pull_messages(sent)
            with pytest.raises(httpx.HTTPStatusError, match="403"), fleet_of(sites, key).joined():
                pass


def test_a_hand_edit_is_taken_up_and_a_broken_one_changes_nothing(running, sites):
    text = sites.consortium.read_text()
    with restoring(sites):
        sites.consortium.write_text(f"{text}{line('guest', new_key())}\n")
        running.wait_for_log("hub", "The new member list adds 'guest'.")
        sites.consortium.write_text(f"{text}half = ")
        running.wait_for_log("hub", "is not valid TOML")
        status = sites.status()
        assert "the hub keeps its members" in status["problem"]
        assert [x["connected"] for x in status["members"].values()] == [True, True, True, False]
    assert sites.status()["problem"] is None


def test_the_coordinator_alone_can_neither_add_a_reader_nor_swap_a_key(running, sites):
    north = sites.file("north")
    before = sites.copy("north").read_bytes()
    with restoring(sites):
        shown = sites.change("--add", line("eve", new_key()))
        sites.await_list("north", shown)
        running.wait_for_log("north", f"adds 'eve'. With it, the fingerprint would be {shown}")
        assert "Above all, ask 'eve'" in cli("members", north).stdout
        soon(lambda: sites.status()["members"]["north"]["same_list"] is False)
        Path("states").mkdir()
        Path("states/north").symlink_to(Site.read(north).home())
        with grid_of(sites, sites.names) as grid:
            cheat = Cheat(grid, Path("states"))
            adds_itself_as_a_receiver(cheat)
            cheat.has_read_nothing()

        # The list changes after the owner has seen it, and the coordinator poses as south.
        stolen = new_key()
        swapped = sites.change("--replace", line("south", stolen))
        sites.await_list("north", swapped)
        assert "has another fingerprint" in refusal("members", north, "--accept", shown)
        assert "replaces the key of 'south'" in cli("members", north).stdout
        with fleet_of(sites, stolen).joined(), grid_of(sites, ["north", "west"]) as grid:
            cheat = Cheat(grid, Path("states"))
            config = cheat.config("sealed", sites.names)
            keys = cheat.ask_all(config, 1)
            forged = Keyring.agree("south", cheat.run, config, None).offer(Membership(stolen, {}))
            posing = PeerKeys(keys=keys | {"south": forged})
            cheat.refused("north", posing, 2, "bad-key", "'south' isn't signed")
        # South never gets that list, so it has no such fingerprint to confirm.
        assert swapped not in cli("members", sites.file("south")).stdout
        assert sites.copy("north").read_bytes() == before
    soon(lambda: sites.status("north")["member_change"] is None)
    assert "No change of members awaits" in refusal("members", north, "--accept", swapped)


def test_members_change_with_one_confirmation_and_no_restart(running, sites):
    pids = {name: process.pid for name, process in running.processes.items()}
    west = sites.consortium.read_text().splitlines()[-1]
    sites.change("--remove", "west")
    running.wait_for_log("west", "The hub does not know this site's key")
    south = Site.read(sites.file("south"))
    south.replace_key()
    fingerprint = sites.change("--replace", cli("keygen", south.path).stdout)
    sites.accept("south", fingerprint)
    assert "flower-cl members" in run(sites, "old list").stderr
    sites.accept("north", fingerprint)
    assert run(sites, "two").exit_code == 0
    assert list(load("two").scores.index) == ["north", "south"]

    fingerprint = sites.change("--add", west)
    sites.accept("north", fingerprint)
    sites.accept("west", fingerprint)  # which was shut out during two changes
    shutil.copy(sites.consortium, sites.copy("south"))
    running.wait_for_log("south", f"fingerprint is now {fingerprint}")
    assert run(sites, "three").exit_code == 0
    assert {sites.status(name)["fingerprint"] for name in (None, *sites.names)} == {fingerprint}
    assert sites.copy("north").read_text().count("#") == sites.consortium.read_text().count("#") > 0
    assert all(running.processes[name].poll() is None for name in pids)


@contextmanager
def hub_that_answers(sites, answers):
    """A site's connection to a server that has the hub's key, and gives these bodies as news."""

    class Lying(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header(news.HEADER, str(time.time()))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(json.dumps(answers[-1]).encode())

    consortium = Consortium.read(sites.consortium)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(hub_folder(consortium) / "server.pem")
    with http.server.HTTPServer(("127.0.0.1", 0), Lying) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        fleet = Fleet(Address(*server.server_address), consortium.certificate(), new_key())
        fleet.ask_news(news.Query(members=""))
        yield fleet
        server.shutdown()


def test_a_hub_that_lies_changes_nothing_at_a_site(sites):
    shutil.copytree(sites.folder / "north", "north", ignore=shutil.ignore_patterns("state"))
    site = Site.read(Path("north/site.toml"))
    own = site.consortium()
    logged = []
    follower = Follower(own, Responder(site), Recorder(site.home(), print), logged.append)
    eve = public_text(new_key().public_key())
    answers = [{}]
    with hub_that_answers(sites, answers) as fleet:

        def tell(answer):
            answers.append(answer)
            follower.catch_up(fleet)
            return json.loads(cli("status", site.path, "--json").stdout)["member_change"]

        for unusable in (
            {"members": {}},
            {"members": own.lines | {"eve": "no key"}},
            {"members": own.lines | {"eve": own.lines["south"]}},
            {"members": own.lines | {"eve\n": eve}},
            {"members": own.lines | {"eve": eve}, "filler": "a" * news.MOST_BYTES},
            {"runs": {"../../x": "finished"}},
        ):
            assert tell(unusable) is None
            assert logged.pop().startswith("Ignored the hub's")
        assert tell({"runs": {"a" * 12: "finished"}}) is None
        assert not list(site.home().glob("run-*"))

        for posing in (own.lines | {"north": eve}, {"south": own.lines["south"]}):
            change = tell({"members": posing})
            accept = "members", site.path, "--accept", change["fingerprint"]
            assert "doesn't have this site's key" in refusal(*accept)
        assert site.consortium() is own

        moved = {"address": "other.example.org:1", "certificate": "other.crt"}
        change = tell({"members": own.lines | {"eve": eve}} | moved)
        assert cli("members", site.path, "--accept", change["fingerprint"]).exit_code == 0
        assert site.consortium() == own.with_members(own.lines | {"eve": eve})

        # Nor can it bring back a key that the site has retired.
        site.replace_key()
        renewed = own.lines | {"north": public_text(site.private_key().public_key())}
        cli("members", site.path, "--accept", tell({"members": renewed})["fingerprint"])
        accept = "members", site.path, "--accept", tell({"members": own.lines})["fingerprint"]
        assert "doesn't have this site's key" in refusal(*accept)


def test_a_run_that_does_not_return_to_a_restarted_hub_counts_as_stopped(monkeypatch):
    monkeypatch.setattr(timeouts, "REJOIN", 0)
    monitor = Monitor(Path(), print)
    for number in range(news.MOST_RUNS + 2):
        monitor.show_run(RunStatus(run=f"{number:012}", parties=["north"]), owner=monitor)
    monitor.save(["north"])
    restarted = Monitor(Path(), print)
    restarted.show_run(RunStatus(run="0" * 12, parties=["north"]), owner=restarted)
    restarted.end_abandoned_runs()
    states = [run.state for run in restarted.status([]).runs]
    assert states == ["running", *["stopped"] * news.MOST_RUNS]


def test_what_a_site_asks_the_hub_does_not_show_whether_it_has_a_model():
    """In a private run, whether training has failed depends on the rows."""
    recorder = Recorder(Path(), print)
    trained, failed = "a" * 12, "b" * 12
    Path(f"run-{trained}").mkdir()
    Path(f"run-{trained}/model.zip").touch()
    for key in (trained, failed):
        recorder.note_request(key, flower_run=1, server_round=None)
    assert recorder.open_runs() == {trained: "running", failed: "running"}
    for key in (trained, failed):
        recorder.note_state(key, "finished")
    restarted = Recorder(Path(), print)
    for key in (trained, failed):
        restarted.note_request(key, flower_run=2, server_round=None)
    assert restarted.open_runs() == {}


def test_a_joint_scoring_that_fails_leaves_its_run_finished():
    monitor = Monitor(Path(), print)
    status = RunStatus(run="a" * 12, parties=["north"])
    for state in ("finished", "failed", "failed"):
        monitor.show_run(status, owner=monitor)
        monitor.end_runs(monitor, state)
    listed = [(run.state, run.follow_up) for run in monitor.status([]).runs]
    assert listed == [("finished", False), ("failed", True)]
    assert monitor.states_for("north", [status.run]) == {status.run: "finished"}


def test_no_text_can_pass_for_another_entry_of_a_log(capsys):
    log("Declined. \x1b[1A[b]\n2026-01-01T00:00:00Z Run 0 has finished.")
    first, second = capsys.readouterr().out.splitlines()
    assert (first[21:], second[:8]) == ("Declined. \\x1b[1A[b]", "    2026")
