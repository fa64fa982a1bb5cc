"""A real deployment on this machine: a hub, and a process with a key of its own for each party."""

import subprocess
import sys
import time
from pathlib import Path

import tomli_w

from flower_cl.core.locking import process_lock
from flower_cl.errors import RunError
from flower_cl.exchange.keys import public_text
from flower_cl.runtime import pickling
from flower_cl.runtime.deployment.coordinating import run_on
from flower_cl.runtime.flower.processes import Sandbox, free_port
from flower_cl.runtime.job import Job
from flower_cl.scenario.consortium import Consortium
from flower_cl.scenario.site import Site
from flower_cl.storage.files import folder_name

COMMAND = (sys.executable, "-P", "-c", "from flower_cl.cli import main; main()")
CONSORTIUM = "consortium.toml"


def rehearse(job: Job, box: Sandbox) -> None:
    """Run a job through ``serve`` and ``join``."""
    sites = [_write_site(job, place, box.folder) for place in range(len(job.parties))]
    consortium = _write_consortium(sites, box.folder)
    processes = {"serve": box.start("serve", *COMMAND, "serve", consortium.path)}

    def check_alive() -> None:
        for log, process in processes.items():
            _check_alive(process, log, box)

    while not consortium.has_certificate:
        check_alive()
        time.sleep(0.05)
    for site in sites:
        log = f"join-{site.path.stem}"
        processes[log] = box.start(log, *COMMAND, "join", site.path)
    with process_lock():
        run_on(consortium, job.strategy, watch=check_alive)


def _check_alive(process: "subprocess.Popen[bytes]", log: str, box: Sandbox) -> None:
    if process.poll() is not None:
        raise RunError(
            f"The rehearsal's process {log} ended with status {process.returncode}.\n"
            f"{box.tail(log)}"
        )


def _write_site(job: Job, place: int, folder: Path) -> Site:
    """A site file for one party, whose process gets that party's rows and model, and no other's."""
    party = job.parties[place]
    path = folder / f"site-{place}.toml"
    pickled = path.with_suffix(".pkl")
    pickled.write_bytes(pickling.dumps(party))
    state = job.folder / "parties"
    settings = {
        "name": party.name,
        "state": str(state),
        "key": str(state / folder_name(party.name) / "site.key"),  # a resume needs the same one
        "consortium": CONSORTIUM,
        "party": "flower_cl.runtime.flower.launched:unpickle",
        "params": {"path": str(pickled)},
    }
    path.write_text(tomli_w.dumps(settings), encoding="utf-8")
    site = Site.read(path)
    site.make_key()
    return site


def _write_consortium(sites: list[Site], folder: Path) -> Consortium:
    members = {site.file.name: public_text(site.private_key().public_key()) for site in sites}
    settings = {"address": f"127.0.0.1:{free_port()}", "certificate": "ca.crt", "members": members}
    path = folder / CONSORTIUM
    path.write_text(tomli_w.dumps(settings), encoding="utf-8")
    return Consortium.read(path)
