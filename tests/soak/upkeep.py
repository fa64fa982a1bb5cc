"""Take one consortium through changes of members, a refused run and a late site, with no restart.

    python -m tests.soak.upkeep

It runs ``serve`` and ``join`` on loopback, and prints what the coordinator and one site's owner
see on the way.
"""

import time

import psutil

from flower_cl import load
from flower_cl.runtime.flower.sandbox import sandbox
from flower_cl.scenario.site import Site
from tests.helpers import cli
from tests.sites import PATIENCE_SECONDS, Deployment, OwnFolders, has_played, until

SHORT = {"rounds": 1}
LATE = {"rounds": 12, "block": 10, "quorum": 3, "wait": 0, "keep_own": False}


def show(*command):
    done = cli(*command)
    print(f"$ flower-cl {' '.join(map(str, command))}\n{done.output}", flush=True)
    assert done.exit_code == 0
    return done.stdout


def soon(happened):
    until(lambda: happened() or time.sleep(0.2))


class Upkeep:
    def __init__(self, box):
        self.sites = OwnFolders(box.folder / "sites")
        self.deployment = Deployment(box, self.sites)
        self.runs = box.folder / "runs"
        self.members = list(self.sites.names)
        self.deployment.serve()
        for name in self.members:
            self.deployment.join(name)

    def start(self, name, strategy):
        return self.deployment.run(strategy, self.runs / name)

    def finish(self, name):
        """Wait for a run, from which every member must have a model."""
        status = self.deployment.processes["run"].wait(PATIENCE_SECONDS)
        assert status == 0, self.deployment.log("run")
        assert sorted(load(self.runs / name).scores.index) == sorted(self.members)
        run = self.sites.status()["runs"][-1]
        assert run["state"] == "finished"
        for member in self.members:
            last = self.sites.status(member)["runs"][-1]
            assert (last["run"], last["model"]) == (run["run"], True)
        print(f"== {name}: {', '.join(self.members)} each have a model.\n", flush=True)

    def run(self, name):
        self.start(name, SHORT)
        self.finish(name)

    def fail(self, words):
        assert self.deployment.processes["run"].wait(PATIENCE_SECONDS) == 1
        print(self.deployment.log("run"), "\n")
        assert words in self.deployment.log("run")
        assert self.sites.status()["runs"][-1]["state"] == "failed"

    def change(self, *options):
        show("members", self.sites.consortium, *options)
        return self.sites.status()["fingerprint"]

    def accept(self, fingerprint, names):
        self.sites.await_list("north", fingerprint)
        show("members", self.sites.file("north"))
        for name in names:
            self.sites.accept(name, fingerprint)

    def add(self, name):
        """Make a site a member. Its own copy of the file doesn't have it yet."""
        fingerprint = self.change("--add", self.sites.new_site(name, like="south").strip())
        self.members.append(name)
        return fingerprint

    def add_a_member(self):
        fingerprint = self.add("east")
        self.deployment.join("east")
        self.sites.accept("east", fingerprint)
        self.start("old lists", SHORT)
        self.fail("flower-cl members")
        self.accept(fingerprint, self.members[:-1])
        self.run("added")

    def remove_a_member(self):
        self.members.remove("west")
        self.accept(self.change("--remove", "west"), self.members)
        self.deployment.wait_for_log("west", "The hub does not know this site's key")
        self.run("removed")

    def replace_a_key(self):
        south = Site.read(self.sites.file("south"))
        old = south.replace_key()
        line = cli("keygen", south.path).stdout.strip()
        self.accept(self.change("--replace", line), self.members)
        old.unlink()
        self.run("replaced")

    def refuse_a_run(self):
        north = self.sites.file("north")
        usual = north.read_text()
        north.write_text(f"approve = true\n{usual}")
        count = len(self.sites.status()["runs"])
        self.start("refused", SHORT)
        soon(lambda: any(x["awaiting_approval"] for x in self.sites.status()["runs"][count:]))
        assert "waits for the approval of 'north'" in show("status", self.sites.consortium)
        assert "waits for your approval" in show("status", north)
        (proposal,) = self.sites.status("north")["awaiting_approval"]
        show("approve", north, proposal["code"], "--refuse")
        self.fail("its owner has refused")
        assert not list(Site.read(north).home().glob(f"run-{proposal['run']}/*.zip"))
        north.write_text(usual)

    def connect_halfway(self):
        self.accept(self.add("late"), self.members[:-1])
        self.sites.copy("late").write_bytes(self.sites.consortium.read_bytes())
        out = self.runs / "halfway"
        running = psutil.Process(self.start(out.name, LATE).pid)
        until(lambda: has_played(out, LATE["rounds"] // 2), lambda: self.deployment.log("run"))
        running.suspend()  # a round takes less time than a site's start
        assert list(self.sites.status()["runs"][-1]["missing"]) == ["late"]
        show("status", self.sites.consortium)
        self.deployment.join("late")
        self.deployment.wait_for_log("late", "Joined")
        running.resume()
        self.finish(out.name)
        left_out = load(out).summary["parties"]["late"]["rounds_left_out"]
        assert LATE["rounds"] // 2 <= left_out < LATE["rounds"]


def main(box):
    upkeep = Upkeep(box)
    first = dict(upkeep.deployment.processes)
    upkeep.run("first")
    upkeep.add_a_member()
    upkeep.remove_a_member()
    upkeep.replace_a_key()
    upkeep.refuse_a_run()
    upkeep.connect_halfway()
    assert all(process.poll() is None for process in first.values())
    show("status", upkeep.sites.file("north"))
    for name in ("hub", "north"):
        print(f"The log of {name}:\n{upkeep.deployment.log(name)}\n")
    print("Passed, and neither the hub nor any site was restarted.")


if __name__ == "__main__":
    with sandbox() as box:
        main(box)
