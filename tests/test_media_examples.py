"""Tiny versions of the scenarios with pretrained models, which download those by name."""

from pathlib import Path

import pytest

from flower_cl import load, load_scenario, simulate
from tests.helpers import ROOT, cli

pytestmark = pytest.mark.usefixtures("no_reports")

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BRIEF = {"rounds": 1, "block": 2, "batch_size": 2, "own_batch_size": 2}
UNJUDGED = {"validation_share": 0, "calibrate": False}
DEALT = {"train_rows": 6, "validation_rows": 0, "test_rows": 3, "pool_rows": 4, "alpha": 100}
SCENARIOS = {
    "text": {
        "data.dataset": "data/test.csv",
        "data.test": "data/north.csv",
        "data.text_column": "message",
        "data.target": "topic",
        "party.transformer.params": {"name": SMALL_ENCODER, "epochs": 1},
    },
    "images": {
        "data.dataset": "data/test",
        "data.test": "data/north",
        "party.backbone.params": {"name": "microsoft/resnet-50", "side": 32},
        "party.small-net.params": {"side": 12, "epochs": 1},
    },
}


def cut_down(folder):
    """Leave a few rows in each set."""
    for table in folder.glob("*.csv"):
        table.write_text("".join(table.read_text().splitlines(keepends=True)[:7]))
    for images in {path.parent for path in folder.rglob("*.png")}:
        for path in sorted(images.iterdir())[2:]:
            path.unlink()


@pytest.mark.parametrize(("rows", "name"), [("text", "texts"), ("images", "images")])
def test_the_scenario_and_the_new_project_run(rows, name):
    assert cli("new", ".", "--rows", rows).exit_code == 0
    strategy = {f"strategy.{key}": value for key, value in (BRIEF | UNJUDGED).items()}
    changes = strategy | {f"data.{key}": value for key, value in DEALT.items()} | SCENARIOS[rows]
    changes |= {key: str(Path(changes[key]).absolute()) for key in ("data.dataset", "data.test")}
    scenario = load_scenario(ROOT / f"simulations/{name}.toml", changes=changes)

    scores = simulate(scenario.strategy, scenario.parties).scores

    assert list(scores.index) == [party.name for party in scenario.parties]
    assert scores.notna().all(axis=None)

    cut_down(Path("data"))
    net, pool = {"text": ("west", "data/pool.csv"), "images": ("south", "data/pool")}[rows]
    project = load_scenario("scenario.toml", changes=strategy | {f"party.{net}.torch.epochs": 1})
    result = simulate(project.strategy, project.parties, out="run")
    said = cli("predict", "run", pool, "--party", net).stdout.splitlines()[1:]
    expected = result.models[net].predict(project.parties[0].pool)
    assert [line.split(",")[1] for line in said] == expected.tolist()
    assert load("run").scores.notna().all(axis=None)
