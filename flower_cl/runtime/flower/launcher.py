"""Running a job on Flower's own engines, as simply as on the embedded one."""

import math
import subprocess
import sys
from dataclasses import replace

import cloudpickle
import joblib

from flower_cl.core.settings import amended
from flower_cl.errors import RunError, require
from flower_cl.runtime import pickling
from flower_cl.runtime.deployment import rehearsal
from flower_cl.runtime.embedded.engine import check_job
from flower_cl.runtime.failures import explained
from flower_cl.runtime.flower.dispatches import Dispatches
from flower_cl.runtime.flower.processes import Sandbox, sandbox
from flower_cl.runtime.flower.superlink import SuperLink
from flower_cl.runtime.job import Job
from flower_cl.server.journal import exclusive, stored_run
from flower_cl.server.origin import STARTED_FROM
from flower_cl.server.tracking.trackers import Trackers

APPS = "flower_cl.runtime.flower.launched"
PATIENCE_SECONDS = 600.0


def launch(job: Job, *, rehearse: bool) -> None:
    """Run a job to its end, on the Simulation Runtime or as a rehearsal of a deployment."""
    require("simulation", "This engine", "psutil")
    if not rehearse:
        require("simulation", "This engine", "ray")
    _refuse_early(job)
    job.strategy.wait = max(job.strategy.wait, PATIENCE_SECONDS)
    with sandbox() as box, explained(job.folder / "parties"):
        if rehearse:
            rehearsal.rehearse(job, box)
        else:
            trackers = Trackers(job.strategy.trackers)
            with trackers.ending_on_error():
                _simulate(job, box, trackers)


def _refuse_early(job: Job) -> None:
    """Flower takes half a minute to start, so whatever can be refused is refused first."""
    with exclusive(job.folder):
        about = stored_run(job.folder, resume=job.strategy.resume)
    if STARTED_FROM not in (about or {}):  # a check needs the earlier run, which may have gone
        check_job(job)


def _simulate(job: Job, box: Sandbox, trackers: Trackers) -> None:
    """The trackers stay in this process, where the user's lists and active MLflow run are."""
    dispatches = Dispatches(box.folder)
    job = replace(job, strategy=amended(job.strategy, trackers=[dispatches]))
    link = SuperLink(box, "--simulation")
    pickled = box.folder / "job.pkl"
    pickled.write_bytes(pickling.dumps(job))
    options = ["--federation-config", _resources(job)]
    run = link.submit(f"{APPS}:server_app", f"{APPS}:client_app", {"job": str(pickled)}, *options)
    ending = box.folder / "ending.pkl"
    while not ending.exists():
        dispatches.deliver(trackers)
        if link.process.poll() is not None:
            raise RunError(f"Flower's SuperLink stopped:\n{box.tail('superlink')}")
        if _has_ended(run) and not ending.exists():
            raise RunError(f"Flower's run ended before its strategy did:\n{box.tail('run')}")
    dispatches.deliver(trackers)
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
    """Flower's default, two nodes of two CPUs each, would run one party at a time on two cores."""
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
