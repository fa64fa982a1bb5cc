"""What the benchmarks share: their flags, and a loop over cases and seeds."""

import argparse
from collections.abc import Callable, Collection
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed

SCENARIOS = Path(__file__).parents[1]


def flags(about: str | None, cases: Collection[str], seeds: int) -> argparse.Namespace:
    """Read a benchmark's command line. ``seeds`` is how many it runs by default."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--first-seed", type=int, default=0, help="we tune from 1000 on")
    parser.add_argument("--jobs", type=int, default=-1, help="runs at a time")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the UCI tables' folder")
    parser.add_argument("--out", type=Path, help="a CSV file. Runs that it holds aren't repeated")
    return parser.parse_args()


def sweep(measure: Callable[[str, int], pd.DataFrame], args: argparse.Namespace) -> pd.DataFrame:
    """``measure(case, seed)`` for each case and seed, as one table, saved as the runs end."""
    out: Path | None = args.out
    table = pd.DataFrame()
    if out and out.exists():
        table = pd.read_csv(out)
    done = {(row["case"], row["seed"]) for row in table.to_dict(orient="records")}
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    todo = [run for run in product(args.cases, seeds) if run not in done]
    results = Parallel(args.jobs, return_as="generator", verbose=5)(
        delayed(measure)(*run) for run in todo
    )
    for (case, seed), result in zip(todo, results, strict=True):
        table = pd.concat([table, result.assign(case=case, seed=seed)], ignore_index=True)
        if out:
            table.to_csv(out, index=False, float_format="%.4f")
    return table[table["case"].isin(args.cases) & table["seed"].isin(seeds)]


def show(title: str, table: "pd.DataFrame | pd.Series[Any]") -> None:
    """Print a table under its title, to three decimals."""
    print(f"\n{title}\n{table.round(3).to_string()}")
