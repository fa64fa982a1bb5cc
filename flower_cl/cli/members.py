"""flower-cl members: change the member list at the hub, and see and accept that at a site."""

from pathlib import Path
from typing import TYPE_CHECKING

from flower_cl.cli.console import output
from flower_cl.core.limits import MAX_PARTIES
from flower_cl.errors import SetupError, listing
from flower_cl.runtime.deployment import channel
from flower_cl.runtime.deployment.certificates import hub_folder
from flower_cl.runtime.deployment.site_status import awaited_members, is_joining
from flower_cl.scenario.consortium import Consortium, is_consortium
from flower_cl.scenario.members import MemberChange, edited, editing, write_members

if TYPE_CHECKING:
    from flower_cl.scenario.site import Site


def change_members(
    path: Path, add: list[str], remove: list[str], replace: list[str], accept: str | None
) -> None:
    """Show or change the members of a consortium file, or of the one that a site file names."""
    if is_consortium(path):
        if accept is not None:
            raise SetupError(f"--accept goes with a site's own file, and {path} is a consortium's.")
        if add or remove or replace:
            _change_at_hub(path, add, remove, replace)
        else:
            _show(Consortium.read(path))
        return
    if add or remove or replace:
        raise SetupError(
            "Only the coordinator adds, removes and replaces members, in the hub's consortium "
            f"file. To see such a change at this site, run: flower-cl members {path}"
        )
    from flower_cl.scenario.site import Site  # it imports scikit-learn, which a hub has no use for

    site = Site.read(path)
    own = site.consortium()
    if own is None:
        raise SetupError(f'{path} names no consortium. Add: consortium = "consortium.toml"')
    if accept is None:
        _show_at_site(site, own)
    else:
        _accept(site, own.path, accept.strip().lower())


def _show(consortium: Consortium) -> None:
    output.print(f"The members in {consortium.path}: {listing(consortium.members, MAX_PARTIES)}.")
    if consortium.has_certificate:
        output.print(f"The consortium's fingerprint is {consortium.fingerprint()}")


def _change_at_hub(path: Path, add: list[str], remove: list[str], replace: list[str]) -> None:
    with editing(path) as old:
        new = write_members(old, edited(old.lines, add, remove, replace))
        hub = channel.ask_status(hub_folder(new))
    change = MemberChange.between(old.lines, new.lines)
    if not change:
        output.print(f"{path} has those members already.")
        return
    output.print(f"The new member list in {path} {change}.")
    if new.has_certificate:
        output.print(f"The consortium's fingerprint is now {new.fingerprint()}")
    if hub is None:
        output.print("No hub is running for that file here. It gets the list when it starts.")
    else:
        output.print(hub.problem or "The hub has taken it up.")
    output.print("Each site keeps its own list until its owner runs: flower-cl members site.toml")
    if change.added:
        output.print(f"Send {listing(change.added)} a copy of {path}.")


def _show_at_site(site: "Site", own: Consortium) -> None:
    _show(own)
    proposed = awaited_members(site.home(), own)
    if proposed is None:
        output.print(f"No change awaits you.{_unless_joining(site)}")
        return
    change = MemberChange.between(own.lines, proposed.lines)
    output.print("\nThe hub has another list, which:")
    for clause in change.clauses(most=MAX_PARTIES):
        output.print(f"  {clause}")
    output.print(f"With it, the fingerprint would be {proposed.fingerprint()}\n")
    _check_own_key(site, own, proposed)
    output.print(
        "Any member may be sent this site's predictions. So first compare that fingerprint with "
        "the other sites' owners, by a route that the coordinator doesn't control."
    )
    new_keys = [name for name in (*change.added, *change.replaced) if name != site.file.name]
    if new_keys:
        output.print(
            f"Above all, ask {listing(new_keys, MAX_PARTIES)}: nobody else knows whether the key "
            "under that name is theirs, or the coordinator's."
        )
    output.print(f"To accept: flower-cl members {site.path} --accept {proposed.fingerprint()}")


def _accept(site: "Site", path: Path, fingerprint: str) -> None:
    """Write the fetched list to the site's file, if it is exactly the one with this fingerprint."""
    with editing(path) as own:
        if fingerprint == own.fingerprint():
            output.print(f"{path} has that list already.")
            return
        proposed = awaited_members(site.home(), own)
        if proposed is None:
            raise SetupError(f"No change of members awaits you.{_unless_joining(site)}")
        if fingerprint != proposed.fingerprint():
            raise SetupError(
                "The list that the hub gave this site has another fingerprint, so nothing is "
                "accepted. The hub may have changed it again, or have given other sites another. "
                f"See it with: flower-cl members {site.path}"
            )
        _check_own_key(site, own, proposed)
        write_members(own, proposed.lines)
    output.print(f"Accepted. The new list {MemberChange.between(own.lines, proposed.lines)}.")
    output.print(f"The consortium's fingerprint is now {fingerprint}")


def _check_own_key(site: "Site", own: Consortium, proposed: Consortium) -> None:
    """Refuse a list that lacks this site, or gives its name another's key or a retired one."""
    keys = [key.public_key() for key in (site.private_key(), site.key_in(own)) if key]
    if proposed.members.get(site.file.name) not in keys:
        raise SetupError(
            f"The hub's list doesn't have this site's key under {site.file.name!r}, so it can't be "
            "accepted. Warn the other sites: whoever has that name in their list is not this site."
        )


def _unless_joining(site: "Site") -> str:
    if is_joining(site.home()):
        return ""
    return f" But only a joined site gets the hub's list. Start: flower-cl join {site.path}"
