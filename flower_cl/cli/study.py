"""flower-cl study: run a scenario over a grid of settings and seeds, and plot the results."""

from pathlib import Path

import pandas as pd

from flower_cl.cli.console import output, pairs
from flower_cl.cli.display import progress_bar
from flower_cl.errors import SetupError, require
from flower_cl.runtime.study import metric_names, plan, run_trials, study_decimals, tidy, variants
from flower_cl.scenario.documents import parse_value
from flower_cl.storage.files import to_csv, write_atomically


def run_study(
    path: Path,
    out: Path,
    seeds: int | None,
    changes: list[str],
    cases: list[str],
    jobs: int,
    epsilons: str | None,
) -> None:
    """Run the study's unfinished trials, then write its table and plots, and print its means."""
    require("report", "Plotting a study", "matplotlib")
    from flower_cl.evaluation.report.study_plots import write_study_plots

    values = {key: parse_value(text) for key, text in pairs(changes).items()}
    trials = plan(path, seeds, values, cases, _numbers(epsilons))
    runs = out.absolute() / "runs"
    try:
        with progress_bar() as bar:
            task = bar.add_task("runs", total=len({trial.name for trial in trials}))
            for _ in run_trials(trials, runs, jobs):
                bar.advance(task)
    except KeyboardInterrupt as stop:
        stop.add_note("The same command continues the study.")
        raise

    table = tidy(trials, runs)
    lines = [list(table.columns), *table.to_numpy().tolist()]
    written = out / f"{path.stem}.csv"
    write_atomically(written, to_csv(lines).encode())
    number = f"{{:.{study_decimals(table)}f}}".format
    table = table.assign(variant=variants(table))
    metric = metric_names(trials, runs)
    plots = write_study_plots(table, metric, out / path.stem)
    output.print(f"{metric}, as the mean of the parties. Seeds: {table['seed'].nunique()}.")
    output.print(_overview(table).to_string(float_format=number, na_rep="-"))
    output.print("\n".join(f"Wrote {file}" for file in (written, *plots)))


def _numbers(epsilons: str | None) -> list[float]:
    if epsilons is None:
        return []
    try:
        return [float(word) for word in epsilons.split(",")]
    except ValueError:
        raise SetupError(f"--epsilons {epsilons} must be numbers, as in 0.3,1,3,8.") from None


def _overview(table: pd.DataFrame) -> pd.DataFrame:
    final = table[table["quantity"].isin(["alone", "together"])]
    by_seed = final.pivot_table("value", ["variant", "seed"], "quantity", sort=False)
    groups = by_seed.reindex(columns=["alone", "together"]).groupby(level=0, sort=False)
    means = groups.mean().assign(deviation=groups["together"].std())
    return means.rename_axis(index=None, columns=None)
