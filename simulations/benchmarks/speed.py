"""Wall time on Fashion-MNIST, against the paper's algorithm as a plain loop. Needs a quiet machine.

Each time includes reading the data, and starting any workers or Flower itself.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from flower_cl import PredictionSharing, RunResult, load_scenario, simulate
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep
from simulations.benchmarks.plain_loop import collective_learning

GOAL = 0.80


def accuracy(result: RunResult) -> float:
    """The parties' mean final accuracy."""
    return float(result.scores["together"].mean())


def paper(engine: Any, seed: int, **changes: Any) -> float:
    """The paper's method on an engine or, with None, as the plain loop."""
    scenario = load_scenario(SCENARIOS / "fashion_paper.toml", seed=seed, changes=changes)
    if engine is None:
        return collective_learning(scenario.parties, seed)
    return accuracy(simulate(scenario.strategy, scenario.parties, engine=engine))


class Reached(Exception):
    """Ends a run early. Its argument is the accuracy."""


class UntilTheGoal(PredictionSharing):
    """The default strategy, stopped when the mean test accuracy reaches the goal."""

    def aggregate_train(self, server_round: int, replies: Any) -> Any:
        """End the run with the first round that reaches it."""
        arrays, metrics = super().aggregate_train(server_round, replies)
        means: Any = metrics
        if means["test"] >= GOAL:
            raise Reached(means["test"])
        return arrays, metrics


def default_strategy(seed: int) -> float:
    """The accuracy with which the default strategy stops."""
    parties = load_scenario(SCENARIOS / "fashion_default.toml", seed=seed).parties
    try:
        return accuracy(simulate(UntilTheGoal(), parties, seed=seed))
    except Reached as stop:
        return float(stop.args[0])


CASES: dict[str, Callable[[int], float]] = {
    "plain-loop": partial(paper, None),
    "embedded": partial(paper, "embedded"),
    "embedded-no-curves": partial(paper, "embedded", test_every=1000),  # as the loop has none
    "flower": partial(paper, "flower"),
    "default-to-0.80": default_strategy,
}


def measure(case: str, seed: int) -> pd.DataFrame:
    """One case's seconds, and the accuracy that they bought."""
    start = time.perf_counter()
    reached = CASES[case](seed)
    return pd.DataFrame([{"seconds": time.perf_counter() - start, "accuracy": reached}])


if __name__ == "__main__":
    args = flags(__doc__, CASES, seeds=1)
    args.jobs = 1
    means = sweep(measure, args).groupby("case", sort=False)[["seconds", "accuracy"]].mean()
    speed = means["seconds"].get("plain-loop", float("nan")) / means["seconds"]
    show("Measured", means.assign(times_as_fast=speed))
