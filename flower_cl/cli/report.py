"""flower-cl report"""

from pathlib import Path

from flower_cl.cli.console import output
from flower_cl.cli.trained import own_run_folder
from flower_cl.errors import SetupError, require, suggestion
from flower_cl.storage.files import party_run_folder, read_json
from flower_cl.storage.run_folder import RunFolder, seed_folders


def write_report_of(source: Path, party: str | None, out: Path | None) -> None:
    """Write a run's page again, or a party's own, and say where it is."""
    if out is not None and out.suffix.lower() not in {".html", ".htm"}:
        raise SetupError(f"--out {out} must name a file that ends in .html.")
    if not source.exists():
        raise SetupError(f"{source}: there is no such file or folder.")
    require("report", "The report", "jinja2")
    from flower_cl.results.report import write_own_report, write_report

    runs = _coordinators_runs(source)
    if not runs:
        path = write_own_report(own_run_folder(source, party), out)
    elif party is not None:
        path = write_own_report(_in_simulation(RunFolder.open(source), party), out)
    else:
        require("report", "The report", "matplotlib")
        path = write_report(source, runs, out)
    output.print(f"Report: {path}")


def _coordinators_runs(folder: Path) -> list[Path]:
    """The folder itself or, after ``--seeds``, that of each seed. A site's folder has none."""
    if (folder / "run.json").exists():
        return [folder]
    if not any(folder.glob("seed-*/run.json")):
        return []
    if not (folder / "summary.json").exists():
        raise SetupError(f"The seeds in {folder} have not all finished. Resume the run.")
    return seed_folders(folder, read_json(folder / "summary.json", needs=["seeds"])["seeds"])


def _in_simulation(run: RunFolder, party: str) -> Path:
    if party not in run.names:
        raise SetupError(f"The run has no party {party!r}. {suggestion(party, run.names)}")
    folder = party_run_folder(run.path / "parties", party, run.id)
    if not (folder / "model.zip").exists():
        raise SetupError(
            f"{party!r} has no finished run in this folder. "
            "A site makes its own report, with: flower-cl report site.toml"
        )
    return folder
