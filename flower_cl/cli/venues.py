"""Where flower-cl run finds the parties: on this machine, or at a consortium's sites."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from flower_cl.cli.console import output
from flower_cl.errors import SetupError
from flower_cl.evaluation.result import RunResult, load
from flower_cl.runtime.deployment.coordinating import run_on
from flower_cl.runtime.simulation import Engine, simulate, write_report_if_possible
from flower_cl.scenario.consortium import Consortium
from flower_cl.scenario.documents import override, read_toml
from flower_cl.scenario.loading import Scenario, load_scenario


@dataclass(frozen=True)
class ThisMachine:
    """The scenario brings its own parties."""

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
    """The parties are members of a consortium that this machine serves."""

    consortium: Consortium

    def load(self, path: Path, seed: int | None, changes: dict[str, Any]) -> Scenario:
        """Read a scenario. One that names no parties is for all the members."""
        document = read_toml(path)
        override(document, changes)
        if not _has_parties(document):
            changes = {**changes, "strategy.parties": list(self.consortium.members)}
        scenario = load_scenario(path, seed=seed, changes=changes)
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


Venue: TypeAlias = ThisMachine | Sites


def _has_parties(document: dict[str, Any]) -> bool:
    """Joint scoring has those of the run that was ``trained``."""
    strategy = document.get("strategy")
    if isinstance(strategy, dict) and strategy.keys() & {"parties", "trained"}:
        return True
    return bool(document.get("party"))
