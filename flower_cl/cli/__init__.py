"""The flower-cl command. Each command imports its work late, so that --help answers at once."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from flower_cl.cli.console import reporting

app = typer.Typer(
    help="Learn from each other's private models, by exchanging predictions and labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Engine(StrEnum):
    """What runs the parties, when they are all on this machine."""

    embedded = "embedded"
    flower = "flower"
    rehearsal = "rehearsal"


class Family(StrEnum):
    """What the parties of a new project share."""

    prediction_sharing = "prediction-sharing"
    label_sharing = "label-sharing"


class RowKind(StrEnum):
    """What the parties of a new project learn from."""

    tables = "tables"
    text = "text"
    images = "images"


class Baseline(StrEnum):
    """What a run can be compared with."""

    no_edges = "no_edges"
    pooled = "pooled"
    flower = "flower"


Out = Annotated[
    Path | None, typer.Option(help="The run's folder. By default, a new one under runs/.")
]


@app.command()
def demo(out: Out = None) -> None:
    """Train four different models together on handwritten digits."""
    with reporting():
        from flower_cl.cli.demo import run_demo

        run_demo(out)


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(help="A folder that is new or empty.")],
    family: Annotated[
        Family, typer.Option(help="What the parties share.")
    ] = Family.prediction_sharing,
    rows: Annotated[
        RowKind, typer.Option(help="The kind of rows that they learn from.")
    ] = RowKind.tables,
    consortium: Annotated[
        bool, typer.Option("--consortium", help="Write a hub and three sites for this machine.")
    ] = False,
) -> None:
    """Write a small project that runs as it is."""
    with reporting():
        from flower_cl.cli.new import write_project

        write_project(folder, family.value, rows.value, consortium=consortium)


@app.command()
def check(file: Annotated[Path, typer.Argument(help="A scenario or a site file.")]) -> None:
    """List every problem in a scenario or a site file, without training."""
    with reporting():
        from flower_cl.cli.check import check_file

        check_file(file)


@app.command()
def run(
    scenario: Annotated[Path, typer.Argument(help="A scenario file.")],
    answers: Annotated[
        list[Path] | None, typer.Argument(help="With --resume: files with a person's labels.")
    ] = None,
    engine: Annotated[
        Engine, typer.Option(help="What runs the parties. All give the same numbers.")
    ] = Engine.embedded,
    on: Annotated[
        Path | None,
        typer.Option(help="Run at the sites of this consortium file, whose hub is here."),
    ] = None,
    out: Out = None,
    seed: Annotated[int | None, typer.Option(help="Replaces the scenario's seed.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Run this many seeds, and report means.")] = 1,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in strategy.rounds=3."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue a stopped run.")] = False,
    start_from: Annotated[
        Path | None,
        typer.Option(help="A finished run, whose models or labels this one begins with."),
    ] = None,
) -> None:
    """Run a scenario, and write its report."""
    with reporting():
        from flower_cl.cli.run import run_scenario

        run_scenario(
            scenario,
            answers=answers or [],
            engine=engine.value,
            on=on,
            out=out,
            seed=seed,
            seeds=seeds,
            changes=changes or [],
            resume=resume,
            start_from=start_from,
        )


@app.command()
def compare(
    scenario: Annotated[Path, typer.Argument(help="A scenario file.")],
    baselines: Annotated[
        list[Baseline] | None,
        typer.Option("--baseline", help="Run only this baseline. It may be repeated."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the scores as a CSV file, and a page.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Replaces the scenario's seed.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Run this many seeds, and report means.")] = 1,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in strategy.rounds=3."),
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Cores to use. By default all.")] = None,
) -> None:
    """Compare a run with no edges, pooled rows and Flower's strategies.

    Flower's FedAvg or FedXgbCyclic is run where all the parties' models allow it.
    """
    with reporting():
        from flower_cl.cli.compare import compare_scenario

        compare_scenario(
            scenario,
            baselines=[baseline.value for baseline in baselines or []],
            seed=seed,
            seeds=seeds,
            changes=changes or [],
            out=out,
            jobs=jobs,
        )


@app.command()
def keygen(
    site: Annotated[Path, typer.Argument(help="A site file.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Make a new key, and keep the old one beside it.")
    ] = False,
) -> None:
    """Make a site's key, unless it has one, and print its line for the consortium file."""
    with reporting():
        from flower_cl.cli.deployment import print_member_line

        print_member_line(site, replace=replace)


@app.command()
def serve(
    consortium: Annotated[Path, typer.Argument(help="A consortium file.")],
    host: Annotated[
        str | None,
        typer.Option(help="The interface to listen on. By default all, unless the hub is local."),
    ] = None,
) -> None:
    """Start a consortium's hub, which its sites join and its runs go through."""
    with reporting():
        from flower_cl.cli.deployment import serve_consortium

        serve_consortium(consortium, host)


@app.command()
def join(site: Annotated[Path, typer.Argument(help="A site file.")]) -> None:
    """Take part in a consortium's runs, with only the code that is installed here."""
    with reporting():
        from flower_cl.cli.deployment import join_consortium

        join_consortium(site)


@app.command()
def status(
    file: Annotated[Path, typer.Argument(help="A consortium file, at its hub, or a site file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a hub's members and runs, or a site's runs and what is left of its limits."""
    with reporting():
        from flower_cl.cli.status import show_status

        show_status(file, as_json=as_json)


@app.command()
def approve(
    site: Annotated[Path, typer.Argument(help="A site file.")],
    code: Annotated[
        str | None, typer.Argument(help="The code that was shown with the run's settings.")
    ] = None,
    refuse: Annotated[bool, typer.Option("--refuse", help="Refuse the run.")] = False,
) -> None:
    """Show the settings of a run that waits for this site, and accept exactly those."""
    with reporting():
        from flower_cl.cli.approve import answer_proposal

        answer_proposal(site, code, refuse=refuse)


@app.command()
def members(
    file: Annotated[Path, typer.Argument(help="A consortium file, at its hub, or a site file.")],
    add: Annotated[
        list[str] | None,
        typer.Option(metavar="LINE", help="At the hub: add the site whose keygen printed this."),
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="At the hub: remove a member.")
    ] = None,
    replace: Annotated[
        list[str] | None,
        typer.Option(metavar="LINE", help="At the hub: give a member the key in this line."),
    ] = None,
    accept: Annotated[
        str | None,
        typer.Option(metavar="FINGERPRINT", help="At a site: accept the hub's new member list."),
    ] = None,
) -> None:
    """Change the members at the hub, or see and accept such a change at a site."""
    with reporting():
        from flower_cl.cli.members import change_members

        change_members(file, add or [], remove or [], replace or [], accept)


@app.command()
def study(
    file: Annotated[Path, typer.Argument(help="A study file or, with --epsilons, a scenario.")],
    out: Annotated[Path, typer.Option(help="A folder for the results and the runs.")] = Path(
        "runs/studies"
    ),
    seeds: Annotated[
        int | None, typer.Option(min=1, help="How many seeds, in place of the study's number.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key, or a grid's list."),
    ] = None,
    cases: Annotated[list[str] | None, typer.Option("--case", help="Run only this case.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Cores to use. By default all.")] = None,
    epsilons: Annotated[
        str | None,
        typer.Option(metavar="0.3,1,3,8", help="Plot private sharing's gain at these epsilons."),
    ] = None,
) -> None:
    """Run a scenario for a grid of settings and seeds. Run it again to continue."""
    with reporting():
        from flower_cl.cli.study import run_study

        run_study(file, out, seeds, changes or [], cases or [], jobs or -1, epsilons)


@app.command()
def predict(
    source: Annotated[
        Path, typer.Argument(help="A run's folder, or a site's file or state folder.")
    ],
    rows: Annotated[Path, typer.Argument(help="A table, a NumPy file, or a folder of images.")],
    party: Annotated[str | None, typer.Option(help="Whose model to use.")] = None,
    together: Annotated[
        bool, typer.Option("--together", help="In label sharing, use the others' predictions too.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="A CSV file. By default, standard output.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="How the file is saved, as in decimal=,."),
    ] = None,
) -> None:
    """Predict new rows with a party's trained model."""
    with reporting():
        from flower_cl.cli.predict import predict_file

        predict_file(source, rows, party, out, changes or [], together=together)


@app.command()
def export(
    source: Annotated[
        Path, typer.Argument(help="A run's folder, or a site's file or state folder.")
    ],
    out: Annotated[Path, typer.Option(help="A folder that holds no exported model yet.")],
    party: Annotated[str | None, typer.Option(help="Whose model to export.")] = None,
) -> None:
    """Write a party's trained model as files that load without flower-cl."""
    with reporting():
        from flower_cl.cli.trained import export_model

        export_model(source, party, out)


@app.command()
def report(
    source: Annotated[
        Path, typer.Argument(help="A run's folder, or a site's file or state folder.")
    ],
    party: Annotated[str | None, typer.Option(help="Write this party's own page.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="An HTML file. By default, report.html beside the run.")
    ] = None,
) -> None:
    """Write a run's report again or, for a site, its statement over all runs and its own report."""
    with reporting():
        from flower_cl.cli.report import write_report_of

        write_report_of(source, party, out)


class _PlainHelp(TyperCommand):
    """Shows help without the backslash that Typer puts before a bracket, as in [default: 1]."""

    def get_help(self, ctx: Any) -> str:
        return super().get_help(ctx).replace("\\[", "[")


for _command in app.registered_commands:
    _command.cls = _PlainHelp


def main() -> None:
    """Run the command line."""
    app()
