"""flower-cl status: a hub's members and runs. A site's status is in ``site_status.py``."""

from pathlib import Path

from flower_cl.cli.console import output
from flower_cl.cli.printing import as_text, local_time, print_json, print_rows, print_runs, span
from flower_cl.errors import SetupError, listing
from flower_cl.runtime.deployment import channel
from flower_cl.runtime.deployment.certificates import hub_folder_beside
from flower_cl.runtime.deployment.hub_status import HubRun, HubStatus, MemberStatus, saved_status
from flower_cl.scenario.consortium import Consortium, is_consortium


def show_status(path: Path, *, as_json: bool) -> None:
    """Show the status of the hub that serves this consortium file, or of this file's site."""
    if hub_folder_beside(path).is_dir() or is_consortium(path):
        _show_hub(path, as_json)
    else:
        from flower_cl.cli.site_status import show_site_status  # it imports scikit-learn

        show_site_status(path, as_json=as_json)


def _show_hub(path: Path, as_json: bool) -> None:
    """With no hub running, show what it last saved, and then raise an error that says so."""
    status = channel.ask_status(hub_folder_beside(path)) or _without_hub(path)
    if as_json:
        print_json(status.model_dump(mode="json"))
    else:
        _print_hub(status)
    if not status.serving:
        raise SetupError(
            f"No hub is running for {path} on this machine. At the hub, start: flower-cl serve "
            f"{path}. At a site, run: flower-cl status site.toml"
        )


def _without_hub(path: Path) -> HubStatus:
    saved = saved_status(hub_folder_beside(path))
    members = {
        name: MemberStatus(last_seen=saved.members.get(name, MemberStatus()).last_seen)
        for name in Consortium.read(path).members
    }
    return HubStatus(members=members, runs=saved.runs)


def _print_hub(status: HubStatus) -> None:
    if status.serving:
        count = sum(member.connected for member in status.members.values())
        output.print(f"The consortium's fingerprint is {status.fingerprint}")
        if status.problem:
            output.print(as_text(status.problem, indent=0), style="yellow")
        output.print(f"\nMembers: {count} of {len(status.members)} connected")
    else:
        output.print("Members")
    print_rows((name, _presence(member)) for name, member in status.members.items())
    print_runs([(run.state, *_hub_run(run, status.serving)) for run in status.runs])


def _presence(member: MemberStatus) -> str:
    words = "not connected, never seen"
    if member.connected:
        words = f"connected since {local_time(member.since)}"
    elif member.last_seen is not None:
        words = f"not connected, last seen {local_time(member.last_seen)}"
    if member.same_list is False:
        words += ", with another member list: its owner must run flower-cl members"
    return words


def _hub_run(run: HubRun, serving: bool) -> tuple[str, list[str]]:
    state: str = run.state
    if state == "running" and not serving:
        state = "was running when the hub stopped"
    progress = "before its first round"
    if run.follow_up:
        progress = "as a follow-up such as joint scoring"
    elif run.round is not None:
        progress = f"round {run.round}" + ("" if run.rounds is None else f" of {run.rounds}")
    facts = [state, progress, f"{len(run.parties)} parties", *span(run.started, run.ended)]
    notes = []
    if run.awaiting_approval:
        notes.append(f"It waits for the approval of {listing(run.awaiting_approval, most=30)}.")
    by_reason: dict[str, list[str]] = {}
    for name, reason in run.missing.items():
        if name not in run.awaiting_approval:
            by_reason.setdefault(reason, []).append(name)
    if run.error is not None:
        notes.append(run.error)
    else:
        for reason, names in by_reason.items():
            each = ": each" if len(names) > 1 else ""
            notes.append(f"{listing(names, most=30)}{each} {reason}.")
    return f"{run.run}  {', '.join(facts)}", notes
