"""flower-cl report: write a run's report again, or a party's own page and its statement."""

import re
from pathlib import Path

from flower_cl.cli.console import messages, output
from flower_cl.cli.trained import find_party_folder
from flower_cl.client.dispatcher import finish_from_checkpoint
from flower_cl.core.limits import Limits
from flower_cl.errors import SetupError, require, suggestion
from flower_cl.evaluation.audit_log import AuditLog
from flower_cl.evaluation.disclosed import latest_run
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.scenario.site import Site
from flower_cl.storage.files import party_run_folder, read_json
from flower_cl.storage.run_folder import ABOUT_KEYS, seed_folders

OWN_RUN = re.compile(r"run-[0-9a-f]{12}")


def write_report_of(source: Path, party: str | None, out: Path | None) -> None:
    """Write a run's page again, or a party's own pages, and say where they are."""
    if out is not None and out.suffix.lower() not in {".html", ".htm"}:
        raise SetupError(f"--out {out} must name a file that ends in .html.")
    if not source.exists():
        raise SetupError(f"{source}: there is no such file or folder.")
    require("report", "The report", "jinja2")

    runs = _coordinators_runs(source)
    if source.is_file():
        site = Site.read(source)
        home = site.home(party)
        run = _latest_run(home)
        _write_at_site(home, run, out, *_rules_of(site, run))
    elif not runs:
        _write_own(*_in_own_folder(source, party), out)
    elif party is not None:
        run = _in_simulation(source, party)
        _write_own(run.parent, run, out)
    elif not (source / "summary.json").exists():
        raise SetupError(
            f"The run in {source} has not finished. Resume it. For what has left a party so far, "
            "add --party NAME or, at a site, run: flower-cl report site.toml"
        )
    else:
        require("report", "The report", "matplotlib")
        from flower_cl.evaluation.report.page import write_report

        output.print(f"Report: {write_report(source, runs, out)}")


def _write_own(home: Path, run: Path | None, out: Path | None) -> None:
    """Write a party's pages. A simulated one keeps no audit log, and so gets no statement."""
    from flower_cl.evaluation.report.own_page import write_own_report

    if run is None or AuditLog(home).exists:
        _write_at_site(home, run, out)
    else:
        output.print(f"Report: {write_own_report(run, out)}")


def _write_at_site(
    home: Path,
    run: Path | None,
    out: Path | None,
    disclosure: Disclosure | None = None,
    limits: Limits | None = None,
) -> None:
    """Write the statement, and the report of one run. With ``out``, that one file has both."""
    from flower_cl.evaluation.report.own_page import write_own_report
    from flower_cl.evaluation.report.statement_page import write_statement

    if out is not None:
        output.print(f"Report: {write_statement(home, out, disclosure, limits, annex=run)}")
        return
    output.print(f"Statement over all runs: {write_statement(home, None, disclosure, limits)}")
    if run is not None:
        output.print(f"Report: {write_own_report(run, None, disclosure)}")


def _coordinators_runs(folder: Path) -> list[Path]:
    """The run in a folder or, after ``--seeds``, the run of each seed. A site's folder has none."""
    if (folder / "run.json").exists():
        return [folder]
    if not any(folder.glob("seed-*/run.json")):
        return []
    if not (folder / "summary.json").exists():
        raise SetupError(f"The seeds in {folder} have not all finished. Resume the run.")
    return seed_folders(folder, read_json(folder / "summary.json", needs=["seeds"])["seeds"])


def _in_simulation(source: Path, party: str) -> Path:
    if not (source / "run.json").exists():
        raise SetupError(f"{source} has several seeds. Choose one of its seed-N folders.")
    about = read_json(source / "run.json", needs=ABOUT_KEYS)
    names = about["settings"]["parties"]
    if party not in names:
        raise SetupError(f"The run has no party {party!r}. {suggestion(party, names)}")
    folder = party_run_folder(source / "parties", party, about["run"])
    if not folder.parent.exists():
        raise SetupError(
            f"{party!r} has no files in this folder. "
            "A site makes its own report, with: flower-cl report site.toml"
        )
    return folder


def _rules_of(site: Site, run: Path | None) -> tuple[Disclosure | None, Limits | None]:
    """The site's disclosure and limits, where they can be known.

    If the site missed only the last exchange of the ``run``, this also finishes that.
    """
    disclosure = limits = None
    try:
        disclosure = site.disclosure()
        limits = site.limits()
    except (SetupError, TypeError):
        text = f"Warning: the limits in {site.path} are wrong. Run: flower-cl check {site.path}"
        messages.print(text, style="yellow")
    if run is None or (run / "model.zip").exists() or not any(run.glob("*.zip")):
        return disclosure, limits
    try:
        party = site.party()
        finish_from_checkpoint(party, run, only_if_last=True)
    except Exception as error:  # it runs the user's code, which the record doesn't need
        messages.print(f"Warning: {run.name} can't be finished here: {error}", style="yellow")
        return disclosure, limits
    return party.disclosure, party.limits


def _in_own_folder(source: Path, party: str | None) -> tuple[Path, Path | None]:
    """Find a party's folder and its latest run, from a run's folder, its own, or a state folder."""
    if OWN_RUN.fullmatch(source.resolve().name) or (source / "model.zip").exists():
        return source.resolve().parent, source
    home = find_party_folder(source, party, lambda x: AuditLog(x).exists or _latest_run(x))
    if home is None:
        whose = "" if party is None else f" of {party!r}"
        raise SetupError(f"{source} holds no finished run{whose}, and no stopped one.")
    return home, _latest_run(home)


def _latest_run(home: Path) -> Path | None:
    """A party's latest run. The audit log also has runs that stopped before they had a folder."""
    logged = latest_run(home)
    if logged is not None:
        return home / f"run-{logged}"
    archives = sorted(home.glob("run-*/*.zip"), key=lambda path: path.stat().st_mtime)
    return archives[-1].parent if archives else None
