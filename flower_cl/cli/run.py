"""flower-cl run: run a scenario on this machine, or at a consortium's sites."""

import shlex
import sys
import warnings
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

from flower_cl.cli.console import output, pairs
from flower_cl.cli.display import progress, show_results
from flower_cl.errors import Paused, SetupError
from flower_cl.evaluation.assessments import read_assessments
from flower_cl.evaluation.result import RunResult, load
from flower_cl.evaluation.scores import standings
from flower_cl.methods.label_sharing.strategy import LabelSharing
from flower_cl.runtime.deployment.grid import run_on
from flower_cl.runtime.simulation import Engine, simulate, write_report_if_possible
from flower_cl.scenario.consortium import Consortium
from flower_cl.scenario.documents import override, parse_value, read_toml
from flower_cl.scenario.loading import Scenario, load_scenario
from flower_cl.server.journal import check_unused, holds_run
from flower_cl.server.strategy import Collaboration
from flower_cl.storage.files import write_json
from flower_cl.storage.run_folder import RunFolder, seed_folders


@dataclass(frozen=True)
class ThisMachine:
    """Runs a scenario's own parties on this machine."""

    engine: Engine

    def load(self, path: Path, seed: int | None, changes: dict[str, Any]) -> Scenario:
        """Read a scenario, which must have data."""
        scenario = load_scenario(path, seed=seed, changes=changes)
        if not scenario.parties:
            raise SetupError(
                f"{path} is a coordinator's scenario, with no data. "
                "Run it with --on consortium.toml, or submit it with flwr run."
            )
        return scenario

    def run(self, scenario: Scenario, folder: Path, *, resume: bool) -> RunResult:
        """Run to the end, and write the report."""
        return simulate(
            scenario.strategy, scenario.parties, out=folder, engine=self.engine, resume=resume
        )


@dataclass(frozen=True)
class Sites:
    """Runs a scenario at the sites of a consortium whose hub is on this machine."""

    consortium: Consortium

    def load(self, path: Path, seed: int | None, changes: dict[str, Any]) -> Scenario:
        """Read a scenario. One that names no parties is for all the members."""
        document = read_toml(path)
        override(document, changes)
        if not _has_parties(document):
            changes = {**changes, "strategy.parties": list(self.consortium.members)}
        scenario = load_scenario(path, seed=seed, changes=changes)
        if getattr(scenario.strategy, "away", 0) or getattr(scenario.strategy, "late", 0):
            raise SetupError(
                f"{path}: away and late simulate absences. Leave them out at real sites."
            )
        if scenario.parties:
            warnings.warn(
                f"The rows and models in {path} are not used: each site has its own.", stacklevel=2
            )
        return scenario

    def run(self, scenario: Scenario, folder: Path, *, resume: bool) -> RunResult:
        """Run to the end, and write the report."""
        strategy = scenario.strategy
        strategy.out = folder.absolute()
        strategy.resume = resume
        run_on(self.consortium, strategy)
        write_report_if_possible(folder, [folder])
        return load(folder)

    def score(self, scenario: Scenario) -> None:
        """Have the sites score their batch together, which leaves nothing on this machine."""
        counts = run_on(self.consortium, scenario.strategy).evaluate_metrics_clientapp[1]
        output.print(
            f"{counts['parties']} sites scored {counts['rows']} rows. "
            "Each has its own scores, beside its model."
        )


Backend: TypeAlias = ThisMachine | Sites


def _has_parties(document: dict[str, Any]) -> bool:
    """Whether a scenario names its parties. Joint scoring takes those of the ``trained`` run."""
    strategy = document.get("strategy")
    if isinstance(strategy, dict) and strategy.keys() & {"parties", "trained"}:
        return True
    return bool(document.get("party"))


RUNS = Path("runs")


def run_scenario(
    path: Path,
    *,
    answers: list[Path],
    engine: Any,
    on: Path | None,
    out: Path | None,
    seed: int | None,
    seeds: int,
    changes: list[str],
    resume: bool,
    start_from: Path | None = None,
) -> None:
    """Run a scenario once for each seed, and show the scores."""
    settings = {key: parse_value(value) for key, value in pairs(changes).items()}
    if start_from is not None:
        settings["strategy.start_from"] = str(start_from.absolute())
    backend: Backend = ThisMachine(engine)
    if on is not None:
        if engine != "embedded":
            raise SetupError("--engine is for a run on this machine alone. Drop it, or --on.")
        backend = Sites(Consortium.read(on))
    scenario = backend.load(path, seed, settings)
    if answers and not (resume and isinstance(scenario.strategy, LabelSharing)):
        raise SetupError(f"{answers[0]}: a person's answers go with --resume, in label sharing.")
    if isinstance(backend, Sites) and not isinstance(scenario.strategy, Collaboration):
        backend.score(scenario)
        return
    folder = _choose_folder(path, out, resume=resume)
    again = _resume_command(answers, folder, named=out is not None)
    first_seed = scenario.strategy.seed
    folders = seed_folders(folder, range(first_seed, first_seed + seeds))
    summaries = []
    for number, own in enumerate(folders):
        if number > 0:
            scenario = backend.load(path, first_seed + number, settings)
        if seeds > 1:
            _start_from_own_seed(scenario.strategy)
        if answers:
            scenario.strategy.answers = [file.absolute() for file in answers]
        try:
            is_yet_to_begin = number > 0 and not holds_run(own)
            resumes = resume and not is_yet_to_begin
            summaries.append(_run_once(scenario, backend, own, again, resume=resumes))
        except Paused as pause:
            output.print(f"{pause}\nThen run: {again}\nFor Label Studio, add its export's path.")
            return
    if seeds > 1:
        _summarise(folder, folders)
        write_report_if_possible(folder, folders)
    show_results(summaries, folder)


def new_folder(stem: str) -> Path:
    """Make a new folder under runs/, named by the time. Two runs in one second get two."""
    RUNS.mkdir(exist_ok=True)
    stamp = f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    folder = RUNS / stamp
    numbers = count(2)
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            folder = RUNS / f"{stamp}-{next(numbers)}"
        else:
            return folder


def _start_from_own_seed(strategy: Collaboration) -> None:
    """If the earlier run had several seeds too, start from its run with the same seed."""
    if strategy.start_from is not None and any(Path(strategy.start_from).glob("seed-*")):
        strategy.start_from = Path(strategy.start_from, f"seed-{strategy.seed}")


def _choose_folder(scenario: Path, out: Path | None, *, resume: bool) -> Path:
    if resume:
        return out or _latest_folder(scenario.stem)
    folder = out or new_folder(scenario.stem)
    check_unused(folder)
    return folder


def _latest_folder(stem: str) -> Path:
    stamped = RUNS.glob("*-????????-??????*")
    ours = [path for path in stamped if path.name.startswith(f"{stem}-2")]
    if not ours:
        raise SetupError(f"There is no run of {stem!r} under {RUNS}/ to resume. Give --out.")
    begun = [path for path in ours if any(path.glob("**/run.json"))]
    return max(begun or ours)


def _resume_command(answers: list[Path], folder: Path, *, named: bool) -> str:
    words = [word for word in sys.argv[1:] if word != "--resume" and Path(word) not in answers]
    if not named:
        words += ["--out", str(folder)]
    return shlex.join(["flower-cl", *words, "--resume"])


def _run_once(
    scenario: Scenario, backend: Backend, folder: Path, again: str, *, resume: bool
) -> Any:
    try:
        with progress(f"seed {scenario.strategy.seed}, round") as bar:
            scenario.strategy.trackers = [*(scenario.strategy.trackers or ()), bar]
            result = backend.run(scenario, folder, resume=resume)
    except BaseException as error:
        if (folder / "run.json").exists() and not isinstance(error, SetupError):
            error.add_note(f"To continue: {again}")
        raise
    return result.summary


def _summarise(folder: Path, run_folders: list[Path]) -> None:
    runs = [RunFolder.open(path) for path in run_folders]
    summaries = [run.summary for run in runs]
    means = standings(summaries, read_assessments(runs)).astype(object)
    parties = means.where(means.notna(), None).to_dict(orient="index")
    seeds = [summary["seed"] for summary in summaries]
    write_json(
        folder / "summary.json",
        {"metric": summaries[0]["metric"], "seeds": seeds, "parties": parties},
    )
