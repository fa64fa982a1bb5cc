"""Runs a job in other processes: on Flower's Simulation Runtime, or as a rehearsal."""

import math
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import cloudpickle
import joblib
import tomli_w

from flower_cl.core.locking import process_lock
from flower_cl.core.settings import amended
from flower_cl.errors import RunError, require
from flower_cl.exchange.members import public_text
from flower_cl.runtime import pickling
from flower_cl.runtime.deployment.grid import run_on
from flower_cl.runtime.diagnostics import showing_party_errors
from flower_cl.runtime.embedded.engine import check_job
from flower_cl.runtime.flower.launched import TrackerRelay
from flower_cl.runtime.flower.sandbox import Sandbox, free_port, sandbox
from flower_cl.runtime.flower.superlink import SuperLinkProcess
from flower_cl.runtime.job import Job
from flower_cl.scenario.consortium import Consortium
from flower_cl.scenario.site import Site
from flower_cl.server.journal import exclusive, stored_run
from flower_cl.server.origin import STARTED_FROM
from flower_cl.server.tracking.trackers import Trackers
from flower_cl.storage.files import folder_name

APPS = "flower_cl.runtime.flower.launched"
PATIENCE_SECONDS = 600.0
COMMAND = (sys.executable, "-P", "-c", "from flower_cl.cli import main; main()")
CONSORTIUM = "consortium.toml"


def launch(job: Job, *, rehearse: bool) -> None:
    """Run a job to its end, on the Simulation Runtime or as a rehearsal of a deployment."""
    require("simulation", "This engine", "psutil")
    if not rehearse:
        require("simulation", "This engine", "ray")
    _refuse_early(job)
    job.strategy.wait = max(job.strategy.wait, PATIENCE_SECONDS)
    with sandbox() as box, showing_party_errors(job.folder / "parties"):
        if rehearse:
            _rehearse(job, box)
        else:
            trackers = Trackers(job.strategy.trackers)
            with trackers.ending_on_error():
                _simulate(job, box, trackers)


def _refuse_early(job: Job) -> None:
    """Check the job before starting Flower, which takes half a minute."""
    with exclusive(job.folder):
        about = stored_run(job.folder, resume=job.strategy.resume)
    if STARTED_FROM not in (about or {}):  # a check needs the earlier run, which may have gone
        check_job(job)


def _simulate(job: Job, box: Sandbox, trackers: Trackers) -> None:
    """Run a job on Ray. The trackers stay here, with the user's lists and active MLflow run."""
    relay = TrackerRelay(box.folder)
    job = replace(job, strategy=amended(job.strategy, trackers=[relay]))
    link = SuperLinkProcess(box, "--simulation")
    pickled = box.folder / "job.pkl"
    pickled.write_bytes(pickling.dumps(job))
    options = ["--federation-config", _resources(job)]
    run = link.submit(f"{APPS}:server_app", f"{APPS}:client_app", {"job": str(pickled)}, *options)
    ending = box.folder / "ending.pkl"
    while not ending.exists():
        relay.deliver(trackers)
        if link.process.poll() is not None:
            raise RunError(f"Flower's SuperLink stopped:\n{box.tail('superlink')}")
        if _has_ended(run) and not ending.exists():
            raise RunError(f"Flower's run ended before its strategy did:\n{box.tail('run')}")
    relay.deliver(trackers)
    error = cloudpickle.loads(ending.read_bytes())
    if error is not None:
        raise error


def _has_ended(process: "subprocess.Popen[bytes]") -> bool:
    try:
        process.wait(timeout=0.2)
    except subprocess.TimeoutExpired:
        return False
    return True


def _resources(job: Job) -> str:
    """Return a federation config with a node for each party, and a share of the cores and GPUs.

    Flower's default, two nodes of two CPUs each, would run one party at a time on two cores.
    """
    cores = joblib.cpu_count()  # within a container's quota, which Ray would round another way
    threads = min(max(party.threads for party in job.parties), cores)
    wanted = (
        f"num-supernodes={len(job.parties)} init-args-num-cpus={cores} "
        f"client-resources-num-cpus={threads}"
    )
    gpus = 0
    if "torch" in sys.modules:
        gpus = sys.modules["torch"].cuda.device_count()
    if gpus == 0:
        return wanted
    # Ray hides the GPUs from an actor that asks for no share of one.
    actors = min(len(job.parties), cores // threads)
    share = 1 / math.ceil(actors / gpus)
    return f"{wanted} client-resources-num-gpus={share - 1e-4:.4f}"


def _rehearse(job: Job, box: Sandbox) -> None:
    """Run a job through ``serve`` and ``join``.

    A rehearsal is a real deployment on this machine: a hub, and a process with a key for each
    party.
    """
    sites = [_write_site(job, index, box.folder) for index in range(len(job.parties))]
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


def _write_site(job: Job, index: int, folder: Path) -> Site:
    """Write one party's site file. Its process gets its own rows and model, and no other's."""
    party = job.parties[index]
    path = folder / f"site-{index}.toml"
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
