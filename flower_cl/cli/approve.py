"""flower-cl approve: show a site's owner a proposed run, and record the answer."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from flower_cl.cli.console import output
from flower_cl.client.approval import Approval, Approvals
from flower_cl.client.approval_text import in_words
from flower_cl.errors import SetupError
from flower_cl.scenario.site import Site


def answer_proposal(path: Path, code: str | None, *, refuse: bool) -> None:
    """Show the proposal with this code, or the only one that waits, and approve or refuse it."""
    site = Site.read(path)
    if not site.file.approve:
        raise SetupError(
            f"{path} doesn't have approve = true, so the site takes part in any run that its "
            "disclosure allows. To be asked about each, add that line above its first [table]."
        )
    home = site.home()
    command = f"flower-cl approve {shlex.quote(str(path))}"
    _check_readable(home, command)
    approvals = Approvals(home)
    chosen = _choose(approvals.read(), code, command)
    if chosen.state == ("refused" if refuse else "approved"):
        output.print(f"Proposal {chosen.code} is {chosen.state} already.")
        return

    shown = in_words(chosen, home)
    output.print(f"{shown}\n")
    if _is_at_terminal() and not typer.confirm(f"{'Refuse' if refuse else 'Approve'} this run?"):
        other = f"{command} {chosen.code}{'' if refuse else ' --refuse'}"
        output.print(f"Nothing has changed. To {'approve' if refuse else 'refuse'} it: {other}")
        return
    with _as_owner_of(home):
        approvals.answer(chosen.code, approved=not refuse, shown=shown)
    if refuse:
        output.print(f"Refused {chosen.code}. From now on this site sends nothing in that run.")
    else:
        output.print(
            f"Approved {chosen.code}, for one run. If the coordinator has stopped waiting, it can "
            f"start again with the same settings.\nTo withdraw: {command} {chosen.code} --refuse"
        )


def _choose(proposals: list[Approval], code: str | None, command: str) -> Approval:
    waiting = [x for x in proposals if x.state == "waiting"]
    found = waiting if code is None else [x for x in proposals if x.code == code.strip().lower()]
    if len(found) == 1:
        return found[0]
    unknown = "" if code is None else f"No proposal has the code {code!r:.40}. "
    if not waiting:
        raise SetupError(
            f"{unknown}No run waits for your approval. One appears here once flower-cl join is "
            "running and the coordinator has started a run."
        )
    which = "These wait" if unknown else f"{len(waiting)} proposals wait, so name the one you mean"
    raise SetupError(
        "\n".join([f"{unknown}{which}:", *(f"  {x.headline}" for x in waiting)])
        + f"\nApprove one with {command} CODE, and clear the others with CODE --refuse."
    )


def _check_readable(home: Path, command: str) -> None:
    """Refuse a folder that this user can't open, in which no proposal would seem to wait."""
    try:
        next(home.iterdir(), None)
    except FileNotFoundError:
        return
    except PermissionError:
        raise SetupError(
            f"{home} is open only to the user who runs flower-cl join. Run: sudo {command}"
        ) from None


def _is_at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


@contextmanager
def _as_owner_of(folder: Path) -> Iterator[None]:
    """Have root write as the folder's owner, so that the service can use the files."""
    if sys.platform == "win32" or os.geteuid() != 0:
        yield
        return
    owner, group = folder.stat(), os.getegid()
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
