"""Running a job on Flower's own engines, as simply as on the embedded one."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cloudpickle
import tomli_w

from flower_cl.errors import RunError, require
from flower_cl.runtime.embedded.engine import check_job
from flower_cl.runtime.failures import explained
from flower_cl.runtime.job import Job
from flower_cl.serverapp.run.journal import check_unchanged, check_unused, exclusive

APPS = "flower_cl.runtime.flower.launched"
PATIENCE_SECONDS = 600.0


def launch(job: Job, *, rehearse: bool) -> None:
    require("simulation", "This engine", "psutil", *([] if rehearse else ["ray"]))
    from flower_cl.runtime.flower.processes import sandbox
    from flower_cl.runtime.flower.superlink import SuperLink

    # Flower takes half a minute to start, so whatever can be refused is refused now.
    with exclusive(job.folder):
        if job.strategy.resume and (job.folder / "run.json").exists():
            check_unchanged(job.folder, job.strategy.settings())
        else:
            check_unused(job.folder)
    check_job(job)
    job.strategy.wait = max(job.strategy.wait, PATIENCE_SECONDS)
    with sandbox() as box, explained(job.folder / "parties"):
        link = SuperLink(box, simulation=not rehearse)
        link.start()
        path, watched = box.folder / "job.pkl", {"superlink": link.process}
        path.write_bytes(cloudpickle.dumps(replace(job, parties=[]) if rehearse else job))
        client_app, options = f"{APPS}:client_app", ["--federation-config", _resources(job)]
        if rehearse:
            client_app, options = "flower_cl.apps:client_app", []
            for place in range(len(job.parties)):
                link.register(label := f"node-{place}")
                watched[label] = link.start_node(label, _write_site(job, place, box.folder))
        run = link.submit(f"{APPS}:server_app", client_app, {"job": str(path)}, *options)
        while not (ending := path.with_name("ending.pkl")).exists():
            if stopped := next(
                (x for x, process in watched.items() if process.poll() is not None), None
            ):
                raise RunError(f"Flower's {stopped} stopped:\n{box.tail(stopped)}")
            if _has_ended(run) and not ending.exists():
                raise RunError(f"Flower's run ended before its strategy did:\n{box.tail('run')}")
        if error := cloudpickle.loads(ending.read_bytes()):
            raise error


def _has_ended(process: "subprocess.Popen[bytes]") -> bool:
    try:
        process.wait(timeout=0.2)
    except subprocess.TimeoutExpired:
        return False
    return True


def _resources(job: Job) -> str:
    """Flower's default, two nodes of two CPUs each, would run one party at a time on two cores."""
    cores = os.cpu_count() or 1
    threads = min(max(party.threads for party in job.parties), cores)
    wanted = f"num-supernodes={len(job.parties)} client-resources-num-cpus={threads}"
    if "torch" in sys.modules and (gpus := sys.modules["torch"].cuda.device_count()):
        # Ray hides the GPUs from an actor that asks for no share of one.
        share = 1 / -(-min(len(job.parties), cores // threads) // gpus)
        return f"{wanted} client-resources-num-gpus={share - 1e-4:.4f}"
    return wanted


def _write_site(job: Job, place: int, folder: Path) -> Path:
    """A site file for one party, whose node gets that party's rows and model, and no other's."""
    party, site = job.parties[place], folder / f"site-{place}.toml"
    site.with_suffix(".pkl").write_bytes(cloudpickle.dumps(party))
    settings = {
        "name": party.name,
        "state": str(job.folder / "parties"),
        "party": f"{APPS}:unpickle",
        "params": {"path": str(site.with_suffix(".pkl"))},
    }
    site.write_text(tomli_w.dumps(settings), encoding="utf-8")
    return site
