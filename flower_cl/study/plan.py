"""A study file, and the runs that it stands for. docs/studies.md explains its keys."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field

from flower_cl.base.settings import Count, Section
from flower_cl.errors import SetupError, suggestion
from flower_cl.scenario.documents import Problems, full_key, override, read_toml, validate
from flower_cl.storage.files import content_hash

NO_CASE = ""
EPSILON = "strategy.epsilon"
PRIVATE = "private-sharing"
SEEDS_FOR_EPSILONS = 5


class StudyFile(Section):
    """The keys of a study file."""

    scenario: str
    seeds: Count = 1
    first_seed: int = 0
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    case: dict[str, dict[str, Any]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """One run. ``variant`` is its case and its place in the grid, as the table shows them."""

    scenario: Path
    changes: dict[str, Any]
    seed: int
    variant: dict[str, Any]

    @property
    def name(self) -> str:
        """Equal for equal settings, so that studies share the runs that they have in common."""
        document = read_toml(self.scenario)
        override(document, self.changes)
        _drop_trackers(document)
        digest = content_hash(json.dumps(document, sort_keys=True, default=str).encode())
        return f"{self.scenario.stem}-{digest[:10]}-seed-{self.seed}"


def plan(
    path: Path,
    seeds: int | None,
    changes: Mapping[str, Any],
    cases: Sequence[str],
    epsilons: Sequence[float] = (),
) -> list[Trial]:
    """Every run, seed by seed. ``changes`` go over ``[set]`` and ``[grid]``, but under a case.

    ``epsilons`` add to the grid. The file may then be a scenario, run by private sharing.
    """
    document = read_toml(path)
    replaced = {}
    if epsilons and "scenario" not in document:
        replaced = {"strategy": _as_private(document.get("strategy"))}
        document = {"scenario": path.name, "seeds": SEEDS_FOR_EPSILONS}
    problems = Problems()
    file = validate(StudyFile, document, problems)
    problems.raise_if_any()
    for name in cases:
        if name not in file.case:
            raise SetupError(f"{path} has no case {name!r}. {suggestion(name, file.case)}")

    fixed, grid = _settings(file, changes)
    if epsilons:
        grid[EPSILON] = list(epsilons)
    seed_range = range(file.first_seed, file.first_seed + (seeds or file.seeds))
    case_names = list(cases or file.case) or [NO_CASE]
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]

    trials = []
    for seed, case, point in product(seed_range, case_names, points):
        own = dict(file.case.get(case, {}))
        scenario = path.parent / str(own.pop("scenario", file.scenario))
        variant = dict(point)
        if case != NO_CASE:
            variant = {"case": case, **point}
        settings = replaced | fixed | point | _dotted(own)
        trials.append(Trial(scenario.absolute(), settings, seed, variant))
    return trials


def _as_private(strategy: Any) -> dict[str, Any]:
    """A scenario's ``[strategy]``, for private sharing whatever it was for."""
    if not isinstance(strategy, dict):
        strategy = {}
    if strategy.get("name") == PRIVATE:
        return dict(strategy)
    kept = {key: strategy[key] for key in ("classes", "metric") if key in strategy}
    return {"name": PRIVATE, **kept}


def _drop_trackers(document: dict[str, Any]) -> None:
    """They change no result, so a run that was made without them is the same run."""
    strategy = document.get("strategy")
    if isinstance(strategy, dict) and "trackers" in strategy:
        del strategy["trackers"]
        if not strategy:
            del document["strategy"]


def _settings(
    file: StudyFile, changes: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The keys that every run has, and the grid's lists, after the command line's changes."""
    fixed = _dotted(file.set)
    grid = _dotted(file.grid)
    for key, value in _dotted(changes).items():
        if key not in grid:
            fixed[key] = value
        elif isinstance(value, list):
            grid[key] = value
        else:
            grid[key] = [value]
    for key, values in grid.items():
        if not (isinstance(values, list) and values):
            raise SetupError(f"grid: {key} = {values!r} must be a list of values.")
    return fixed, grid


def _dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    """Nested tables as the keys of ``--set``.

    >>> _dotted({"data": {"split": "even"}, "gamma": 1})
    {'data.split': 'even', 'strategy.gamma': 1}
    """

    def leaves(inner: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in inner.items():
            if isinstance(value, Mapping):
                yield from leaves(value, f"{prefix}{key}.")
            else:
                yield prefix + key, value

    return {full_key(key): value for key, value in leaves(table, "")}
