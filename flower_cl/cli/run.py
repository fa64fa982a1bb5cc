"""flower-cl run"""

import shlex
import sys
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from flower_cl.cli.console import output, pairs
from flower_cl.cli.display import progress, show_results
from flower_cl.errors import Paused, SetupError
from flower_cl.results.scores import standings
from flower_cl.runtime.simulation import simulate, write_report_if_possible
from flower_cl.scenario.documents import parse_value
from flower_cl.scenario.loading import Scenario, load_scenario
from flower_cl.serverapp.run.journal import check_unused
from flower_cl.serverapp.strategies.label_sharing import LabelSharing
from flower_cl.storage.files import write_json

RUNS = Path("runs")


def run_scenario(
    path: Path,
    answers: list[Path],
    engine: Any,
    out: Path | None,
    seed: int | None,
    seeds: int,
    changes: list[str],
    resume: bool,
) -> None:
    settings = {key: parse_value(value) for key, value in pairs(changes).items()}
    scenario = load_scenario(path, seed=seed, changes=settings)
    if not scenario.parties:
        raise SetupError(
            f"{path} is a coordinator's scenario, with no data. Submit it with flwr run."
        )
    if answers and not (resume and isinstance(scenario.strategy, LabelSharing)):
        raise SetupError(f"{answers[0]}: a person's answers go with --resume, in label sharing.")
    folder = out or (_latest_folder(path.stem) if resume else new_folder(path.stem))
    if not resume:
        check_unused(folder)
    again = _resume_command(answers, None if out else folder)
    first, summaries = scenario.strategy.seed, []
    folders = [folder / f"seed-{first + n}" for n in range(seeds)] if seeds > 1 else [folder]
    for number, own in enumerate(folders):
        if number:
            scenario = load_scenario(path, seed=first + number, changes=settings)
        if answers:
            scenario.strategy.answers = [file.absolute() for file in answers]
        try:
            summaries.append(_run_once(scenario, engine, own, again, resume=resume))
        except Paused as pause:
            output.print(f"{pause}\nThen run: {again}\nFor Label Studio, add its export's path.")
            return
    if seeds > 1:
        _summarise(folder, summaries)
        write_report_if_possible(folder, folders)
    show_results(summaries, folder)


def new_folder(stem: str) -> Path:
    """Claimed by making it, so that two runs in one second get two folders."""
    RUNS.mkdir(exist_ok=True)
    stamp = f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    for number in count(1):
        folder = RUNS / (stamp if number == 1 else f"{stamp}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise AssertionError


def _latest_folder(stem: str) -> Path:
    ours = [path for path in RUNS.glob("*-????????-??????*") if path.name.startswith(f"{stem}-2")]
    if not (begun := [path for path in ours if any(path.glob("**/run.json"))] or ours):
        raise SetupError(f"There is no run of {stem!r} under {RUNS}/ to resume. Give --out.")
    return max(begun)


def _resume_command(answers: list[Path], chosen: Path | None) -> str:
    words = [word for word in sys.argv[1:] if word != "--resume" and Path(word) not in answers]
    return shlex.join(
        ["flower-cl", *words, *(["--out", str(chosen)] if chosen else []), "--resume"]
    )


def _run_once(scenario: Scenario, engine: Any, folder: Path, again: str, *, resume: bool) -> Any:
    try:
        with progress(folder, f"seed {scenario.strategy.seed}, round"):
            result = simulate(
                scenario.strategy, scenario.parties, out=folder, engine=engine, resume=resume
            )
    except BaseException as error:
        if (folder / "run.json").exists() and not isinstance(error, SetupError):
            error.add_note(f"To carry on: {again}")
        raise
    return result.summary


def _summarise(folder: Path, summaries: list[dict[str, Any]]) -> None:
    means = standings(summaries).astype(object)
    parties = means.where(means.notna(), None).to_dict(orient="index")
    seeds = [summary["seed"] for summary in summaries]
    write_json(
        folder / "summary.json",
        {"metric": summaries[0]["metric"], "seeds": seeds, "parties": parties},
    )
