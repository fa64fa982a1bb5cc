"""flower-cl compare: run a scenario beside its baselines, and print what each adds."""

from pathlib import Path

from rich import box
from rich.table import Table

from flower_cl.cli.console import output, pairs
from flower_cl.cli.display import progress_bar
from flower_cl.evaluation.comparison import BASELINES, Comparison
from flower_cl.runtime.comparison.entry import run_comparison
from flower_cl.scenario.documents import parse_value


def compare_scenario(
    path: Path,
    *,
    baselines: list[str],
    seed: int | None,
    seeds: int,
    changes: list[str],
    out: Path | None,
    jobs: int | None,
) -> None:
    """Run the comparison, and print its table, its findings and where it is saved."""
    settings = {key: parse_value(value) for key, value in pairs(changes).items()}
    chosen = set(baselines or BASELINES)
    with progress_bar() as bar:
        task = bar.add_task("", total=seeds * (1 + len(chosen)), completed=-1, visible=False)

        def begins(column: str) -> None:
            bar.update(task, advance=1, description=column.replace("_", " "), visible=True)

        comparison, files = run_comparison(path, chosen, seed, seeds, settings, out, jobs, begins)
        bar.update(task, advance=1, description="runs")

    if not comparison.filled.empty:
        output.print(comparison.heading)
        output.print(_table(comparison), soft_wrap=False)
    saved = [f"Wrote {file}" for file in files]
    output.print("\n".join([*comparison.findings, *comparison.caveats, *saved]))


def _table(comparison: Comparison) -> Table:
    cells = comparison.as_text()
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    table.add_column("party", overflow="fold")
    for column in cells:
        table.add_column(str(column).replace(" ", "\n"), justify="right", no_wrap=True)
    for name, row in cells.iterrows():
        table.add_row(str(name), *row)
    return table
