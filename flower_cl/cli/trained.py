"""Finding a party's trained model, in a run's folder or at a site, for predict and export."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from flower_cl.cli.console import messages
from flower_cl.client.dispatcher import finish_from_checkpoint
from flower_cl.core.importing import extend_path
from flower_cl.errors import SetupError, listing
from flower_cl.evaluation.result import load
from flower_cl.learners.model import Model
from flower_cl.scenario.documents import read_toml
from flower_cl.scenario.site import Site
from flower_cl.storage.files import folder_name, read_archive

MODEL = "model.zip"


@dataclass(frozen=True)
class Trained:
    """A party's model, and the ``[data]`` that it was trained with, as far as that is known.

    ``targets`` are the parties' own, each as a file has it.
    """

    party: str
    model: Model
    data: dict[str, Any]
    targets: Sequence[Any] = ()


def open_trained(source: Path, party: str | None) -> Trained:
    """Open a party's model from a site's file, a site's state folder, or a run's folder."""
    if source.is_file():
        return _of_site(Site.read(source), party)
    if not (source / "run.json").exists():
        folder = find_party_folder(source, party, _runs)
        if folder is not None:
            return Trained(party or unquote(folder.name), _newest_model(folder, None), {})
    return _of_run(source, party)


def _of_run(folder: Path, party: str | None) -> Trained:
    models = load(folder).models
    if party is None or party not in models:
        raise SetupError(f"Choose a party with --party: {listing(models, most=30)}.")
    resolved = folder / "resolved.toml"
    scenario = read_toml(resolved) if resolved.exists() else {}
    targets = [one["target"] for one in scenario.get("party", ()) if "target" in one]
    return Trained(party, models[party], scenario.get("data", {}), targets)


def _of_site(site: Site, party: str | None) -> Trained:
    model = _newest_model(site.home(party), site)
    data = site.file.data.model_dump(exclude_none=True)
    return Trained(site.file.name, model, data, site.reader.targets)


def find_party_folder(
    state: Path, party: str | None, has_run: Callable[[Path], object]
) -> Path | None:
    """The one party's folder for which ``has_run`` is true: ``state`` itself, or one inside it.

    If several parties have a run and ``party`` names none, the user is asked to choose.
    """
    found = [folder for folder in (state, *sorted(state.glob("*/"))) if has_run(folder)]
    if party is not None:
        found = [folder for folder in found if folder.resolve().name == folder_name(party)]
    if len(found) > 1:
        names = [unquote(folder.name) for folder in found]
        raise SetupError(f"Choose a party with --party: {listing(names, most=30)}.")
    return next(iter(found), None)


def _newest_model(folder: Path, site: Site | None) -> Model:
    run = _newest_run(folder, site)
    messages.print(f"Using the model of {_title(run)}.")
    return Model.restore(read_archive(run / MODEL))


def _newest_run(folder: Path, site: Site | None) -> Path:
    """The newest run. If that has no model, warn and take the newest that has one."""
    runs = _runs(folder)
    if not runs:
        raise SetupError(f"{folder} holds no trained model. Has a run finished?")
    newest = runs[0]
    if not (newest / MODEL).exists():
        try:
            _finish(newest, site, has_older=any((run / MODEL).exists() for run in runs))
        except SetupError as why:
            lacking = f"The newest run, {_title(newest)}, has no model. {why}"
            runs = [run for run in runs if (run / MODEL).exists()]
            if not runs:
                raise SetupError(f"{folder} holds no trained model. {lacking}") from why
            messages.print(f"Warning: {lacking} An older run is used.", style="yellow")
    return runs[0]


def _finish(run: Path, site: Site | None, *, has_older: bool) -> None:
    """Write a run's model from the site's own checkpoint, or raise the reason why not.

    A run that may still be going doesn't displace an older model.
    """
    if site is None:
        raise SetupError("If only its end was missed, give the site's file in place of its folder.")
    if not finish_from_checkpoint(site.party(), run, only_if_last=has_older):
        raise SetupError("At this site's last checkpoint, rounds were still to come.")
    messages.print(f"The site missed the end of {run.name}, and finished it from its checkpoint.")


def _runs(folder: Path) -> list[Path]:
    """A party's runs, newest first."""
    runs = [run for run in folder.glob("run-*/") if _training_files(run)]
    return sorted(runs, key=_last_trained, reverse=True)


def _last_trained(run: Path) -> float:
    """When a run last trained. The folder's own time would change when a batch is scored."""
    return max(path.stat().st_mtime for path in _training_files(run))


def _training_files(run: Path) -> list[Path]:
    return [path for path in run.glob("*.zip") if path.stem not in {"matching", "scoring"}]


def _title(run: Path) -> str:
    return f"{run} ({datetime.fromtimestamp(_last_trained(run)):%Y-%m-%d %H:%M})"


def export_model(source: Path, party: str | None, out: Path) -> None:
    """Export the model that ``flower-cl predict`` would use, and name the files written."""
    extend_path([str(Path.cwd())])
    trained = open_trained(source, party)
    names = ", ".join(path.name for path in trained.model.export(out))
    messages.print(f"Wrote the model of {trained.party} to {out}: {names}")
