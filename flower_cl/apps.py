"""The ready-made ServerApp and ClientApp, for ``flwr run``.

The run config has ``scenario`` and, if wanted, ``out``, ``seed``, ``resume`` and ``answers``.
A node whose own config has ``site`` reads that file and nothing else. Any other is simulated.
"""

import sys
from functools import lru_cache
from logging import INFO
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.common.logger import log
from flwr.serverapp import Grid, ServerApp

from flower_cl.client.handlers import Handler, register
from flower_cl.core.settings import amended
from flower_cl.errors import Paused, RunError, SetupError
from flower_cl.evaluation.result import load
from flower_cl.exchange.members import Membership
from flower_cl.methods.label_sharing.strategy import LabelSharing
from flower_cl.party import Party
from flower_cl.protocol.replies import Refusal
from flower_cl.runtime.diagnostics import showing_party_errors
from flower_cl.runtime.job import Job
from flower_cl.runtime.responder import write_site_report_if_possible
from flower_cl.runtime.simulation import write_report_if_possible
from flower_cl.scenario.loading import Scenario, load_scenario
from flower_cl.scenario.site import Site
from flower_cl.server.strategy import Collaboration

__all__ = ["client_app", "server_app"]

server_app = ServerApp()


@server_app.main()
def _coordinate(grid: Grid, context: Context) -> None:
    scenario = _scenario(*_scenario_key(context))
    if not isinstance(scenario.strategy, Collaboration):
        scenario.strategy.start(grid)
        return

    out = _out(context)
    resume = bool(context.run_config.get("resume"))
    if scenario.parties:
        strategy = _job(*_scenario_key(context)).in_folder(out, resume=resume).strategy
    else:
        strategy = amended(scenario.strategy, out=out, resume=resume)
    answers = context.run_config.get("answers")
    if isinstance(strategy, LabelSharing) and answers:
        strategy.answers = [str(answers)]
    try:
        with showing_party_errors(out / "parties"):
            strategy.start(grid)
    except Paused as pause:
        log(INFO, "%s\nThen run this again with resume=true and out=%r.", pause, str(out))
        return
    except RunError as error:
        if not isinstance(error, SetupError) and (out / "run.json").exists():
            error.add_note(f"To carry on, run this again with resume=true and out={str(out)!r}.")
        raise
    write_report_if_possible(out, [out])
    log(INFO, "%s\nThe run is in %s", load(out), out)


def _participate(message: Message, context: Context) -> Message:
    if "site" in context.node_config:
        handler = Handler(
            _site_party,
            _site_state,
            audited=True,
            membership=_site_membership,
            finished=write_site_report_if_possible,
        )
        return handler(message, context)
    return Handler(_simulated_party, _simulated_state)(message, context)


client_app = register(ClientApp(), _participate)


def _site(context: Context) -> Site:
    return Site.read(Path(str(context.node_config["site"])))


def _site_state(context: Context) -> Path:
    return _site(context).state


def _site_membership(context: Context) -> Membership | None:
    return _site(context).membership()


def _site_party(context: Context) -> Party:
    site = _site(context)
    if site.file.approve:
        raise Refusal(
            "setup",
            "Its file has approve = true, which a SuperNode can't enforce, since it runs whatever "
            f"code it is sent. Stop the SuperNode, and run: flower-cl join {site.path}",
            party=site.file.name,
        )
    try:
        return site.party()
    except Exception as error:
        raise Refusal("setup", str(error), party=site.file.name) from error


def _simulated_state(context: Context) -> Path:
    # A real node with no site file must never open a path that the coordinator names.
    if "partition-id" not in context.node_config:
        raise SetupError("Start this SuperNode with --node-config 'site=\"site.toml\"'.")
    return _out(context) / "parties"


def _simulated_party(context: Context) -> Party | None:
    return _job(*_scenario_key(context)).party(context)


def _scenario_key(context: Context) -> tuple[str, int, int]:
    config = context.run_config
    return str(config.get("scenario", "scenario.toml")), int(config.get("seed", -1)), context.run_id


def _out(context: Context) -> Path:
    return Path(str(context.run_config.get("out") or f"runs/flwr-{context.run_id}")).absolute()


@lru_cache(maxsize=1)
def _scenario(name: str, seed: int, run_id: int) -> Scenario:
    return load_scenario(_find(name), seed=None if seed < 0 else seed)


@lru_cache(maxsize=1)
def _job(name: str, seed: int, run_id: int) -> Job:
    scenario = _scenario(name, seed, run_id)
    return Job.assemble(scenario.strategy, scenario.parties)


def _find(name: str) -> Path:
    """Find a scenario file in the SuperLink's folder, which has the data, or else in the bundle."""
    here = Path(name).absolute()
    bundles = [Path(entry, name) for entry in sys.path if Path(entry).parent.name == "apps"]
    bundled = next((path for path in bundles if path.is_file()), here)
    if here.is_file() and here.read_bytes() != bundled.read_bytes():
        raise SetupError(
            f"Flower's local SuperLink stays in the folder where it first ran, {Path.cwd()}, whose "
            f"{name} is not the one submitted. Give absolute paths, or use flower-cl run."
        )
    return here if here.is_file() else bundled
