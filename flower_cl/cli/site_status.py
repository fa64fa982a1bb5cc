"""flower-cl status at a site: its link, its runs, what awaits its owner, and its limits."""

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flower_cl.cli.console import output
from flower_cl.cli.printing import as_text, local_time, print_json, print_rows, print_runs, span
from flower_cl.client.approval import waiting_proposals
from flower_cl.client.dispatcher import FINISHED_EARLY
from flower_cl.errors import SetupError
from flower_cl.privacy.remaining import remaining
from flower_cl.runtime.deployment.site_status import (
    SiteRun,
    awaited_members,
    is_joining,
    read_status,
)
from flower_cl.scenario.members import MemberChange
from flower_cl.scenario.site import Site, is_site
from flower_cl.storage.stores import FolderStore


def show_site_status(path: Path, *, as_json: bool) -> None:
    """Show the status of the site of this file, from its folder alone."""
    if not is_site(path):
        raise SetupError(f"{path} is neither a consortium file nor a site file.")
    status = _site_status(Site.read(path))
    if as_json:
        print_json(status)
    else:
        _print_site(status, path)


def _site_status(site: Site) -> dict[str, Any]:
    home = site.home()
    recorded = read_status(home)
    joining = is_joining(home)
    joined = joining and recorded.since is not None
    allowances = remaining(home, site.disclosure(), site.limits())
    status = {
        "name": site.file.name,
        "joined": joined,
        "since": recorded.model_dump(mode="json")["since"] if joined else None,
        "problem": recorded.problem if joining else "flower-cl join is not running.",
        "hub": None,
        "fingerprint": None,
        "runs": _site_runs(home, recorded.runs),
        "awaiting_approval": _proposals(home),
        "member_change": None,
        "limits": {key: asdict(x) for key, x in allowances.items()},
    }
    own = site.consortium()
    if own is not None and own.has_certificate:
        status |= {"hub": str(own.address), "fingerprint": own.fingerprint()}
        proposed = awaited_members(home, own)
        if proposed is not None:
            change = asdict(MemberChange.between(own.lines, proposed.lines))
            status["member_change"] = change | {"fingerprint": proposed.fingerprint()}
    return status


def _site_runs(home: Path, recorded: list[SiteRun]) -> list[dict[str, Any]]:
    """The recorded runs, and those that only have a folder, as under a stock SuperNode."""
    runs = {run.run: run for run in recorded}
    for folder in home.glob("run-*/"):
        key = folder.name.removeprefix("run-")
        if key not in runs:
            first = min(path.stat().st_mtime for path in (folder, *folder.glob("*.zip")))
            started = datetime.fromtimestamp(int(first), UTC)
            runs[key] = SiteRun(run=key, state="unknown", started=started)
    listed = []
    for run in sorted(runs.values(), key=lambda run: run.started):
        kept = FolderStore(home / f"run-{run.run}").names()
        if run.state == "unknown" and "model" in kept and FINISHED_EARLY not in kept:
            run.state = "finished"
        listed.append(run.model_dump(mode="json") | {"model": "model" in kept})
    return listed


def _proposals(home: Path) -> list[dict[str, Any]]:
    return [
        {"run": proposal.run, "code": proposal.code, "headline": proposal.headline}
        for proposal in waiting_proposals(home)
    ]


def _print_site(status: dict[str, Any], path: Path) -> None:
    if status["joined"]:
        since = local_time(datetime.fromisoformat(status["since"]))
        output.print(f"{status['name']!r} is joined to {status['hub']}, since {since}.")
    else:
        problem = as_text(status["problem"] or "It is connecting.", indent=0)
        output.print(f"{status['name']!r} is not joined. {problem}")
    if status["fingerprint"]:
        output.print(f"The consortium's fingerprint is {status['fingerprint']}")
    for proposal in status["awaiting_approval"]:
        output.print(
            f"\nRun {proposal['run']} waits for your approval. See it: flower-cl approve {path}"
        )
        output.print(f"  {as_text(proposal['headline'], indent=4)}")
    if change := status["member_change"]:
        words = MemberChange(change["added"], change["removed"], change["replaced"])
        output.print(
            f"\nThe hub's member list {words}. See and accept it: flower-cl members {path}"
        )
    print_runs([(run["state"], *_site_run(run)) for run in status["runs"]])
    output.print("\nLimits")
    print_rows((limit["title"], limit["text"]) for limit in status["limits"].values())


def _site_run(listed: dict[str, Any]) -> tuple[str, list[str]]:
    run = SiteRun.model_validate(listed)
    facts: list[str] = ["end unknown" if run.state == "unknown" else run.state]
    if run.state == "finished" and not listed["model"]:
        facts.append("with no model here")
    if run.round is not None:
        facts.append(f"last asked in round {run.round}")
    notes = [] if run.declined is None else [f"It declined: {run.declined}"]
    return f"{run.run}  {', '.join([*facts, *span(run.started, run.ended)])}", notes
