"""flower-cl report: write a run's report again, or one party's own page."""

import re
from pathlib import Path

from flower_cl.cli.console import messages, output
from flower_cl.cli.trained import find_party_folder
from flower_cl.client.dispatcher import finish_from_checkpoint
from flower_cl.errors import SetupError, require, suggestion
from flower_cl.evaluation.disclosed import latest_run
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.scenario.site import Site
from flower_cl.storage.files import party_run_folder, read_json
from flower_cl.storage.run_folder import ABOUT_KEYS, seed_folders

OWN_RUN = re.compile(r"run-[0-9a-f]{12}")


def write_report_of(source: Path, party: str | None, out: Path | None) -> None:
    """Write a run's page again, or a party's own, and say where it is."""
    if out is not None and out.suffix.lower() not in {".html", ".htm"}:
        raise SetupError(f"--out {out} must name a file that ends in .html.")
    if not source.exists():
        raise SetupError(f"{source}: there is no such file or folder.")
    require("report", "The report", "jinja2")
    from flower_cl.evaluation.report.own_page import write_own_report

    runs = _coordinators_runs(source)
    if source.is_file():
        site = Site.read(source)
        run = _at_site(site, party)
        path = write_own_report(run, out, _try_to_finish(site, run))
    elif not runs:
        path = write_own_report(_in_own_folder(source, party), out)
    elif party is not None:
        path = write_own_report(_in_simulation(source, party), out)
    elif not (source / "summary.json").exists():
        raise SetupError(
            f"The run in {source} has not finished. Resume it. For what has left a party so far, "
            "add --party NAME or, at a site, run: flower-cl report site.toml"
        )
    else:
        require("report", "The report", "matplotlib")
        from flower_cl.evaluation.report.page import write_report

        path = write_report(source, runs, out)
    output.print(f"Report: {path}")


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


def _at_site(site: Site, party: str | None) -> Path:
    """The site's latest run."""
    run = _latest_run(site.home(party))
    if run is None:
        raise SetupError(f"{site.state} holds no run of {site.file.name!r}.")
    return run


def _try_to_finish(site: Site, run: Path) -> Disclosure | None:
    """Finish a run whose last exchange the site missed. Returns its disclosure, if it was read."""
    if (run / "model.zip").exists():
        return None
    try:
        party = site.party()
        finish_from_checkpoint(party, run)
    except Exception as error:  # it runs the user's code, which the record doesn't need
        messages.print(f"Warning: {run.name} can't be finished here: {error}", style="yellow")
        return None
    return party.disclosure


def _in_own_folder(source: Path, party: str | None) -> Path:
    """Find a party's latest run, from that run's folder, the party's, or a state folder."""
    if OWN_RUN.fullmatch(source.resolve().name) or (source / "model.zip").exists():
        return source
    home = find_party_folder(source, party, _latest_run)
    run = None if home is None else _latest_run(home)
    if run is None:
        whose = "" if party is None else f" of {party!r}"
        raise SetupError(f"{source} holds no finished run{whose}, and no stopped one.")
    return run


def _latest_run(home: Path) -> Path | None:
    """A party's latest run. The audit log also has runs that stopped before they had a folder."""
    logged = latest_run(home)
    if logged is not None:
        return home / f"run-{logged}"
    archives = sorted(home.glob("run-*/*.zip"), key=lambda path: path.stat().st_mtime)
    return archives[-1].parent if archives else None
