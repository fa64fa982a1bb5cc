from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

from flower_cl import SetupError, load_scenario, simulate
from flower_cl.core.graph import PeerGraph
from tests.helpers import ROOT, Consortium, cli, same_numbers

PAIR = ROOT / "simulations/pair.toml"


def run(path, **changes):
    scenario = load_scenario(path, changes=changes)
    return simulate(scenario.strategy, scenario.parties)


def edit(path, change):
    change(pd.read_csv(path, dtype=str)).to_csv(path, index=False)


def test_columns_match_by_name_and_a_target_in_the_pool_is_no_feature():
    cli("new", ".")
    edit("data/pool.csv", lambda table: table[:60])
    brief = {"rounds": 1, "block": 2, "keep_own": False, "party.north.params.n_estimators": 3}
    clean = run("scenario.toml", **brief)
    edit(
        "data/north.csv",
        lambda table: table.iloc[:, ::-1].rename(columns=lambda x: f" {x.upper()}"),
    )
    edit("data/test.csv", lambda table: table.assign(soil=table["soil"].str.title() + "."))
    edit("data/pool.csv", lambda table: table.assign(soil="clay"))
    edit("data/south.csv", lambda table: table.assign(crop=table["crop"].str.upper() + "."))
    same_numbers(run("scenario.toml", **brief), clean)


def test_a_column_that_only_the_pool_has_names_the_setting_that_leaves_it_out():
    cli("new", ".")
    edit("data/pool.csv", lambda table: table.assign(remarks="checked"))
    with pytest.raises(SetupError, match=r"no column 'remarks', which the pool has.*drop"):
        load_scenario("scenario.toml")
    assert load_scenario("scenario.toml", changes={"data.drop": ["remarks"]}).parties


def test_a_column_has_one_type_in_every_file():
    cli("new", ".")
    edit("data/south.csv", lambda table: table.assign(ph="acid"))
    with pytest.raises(SetupError, match=r"south\.csv, column 'ph', row 2: 'acid' is not a number"):
        load_scenario("scenario.toml")


def test_parties_bring_their_own_files_and_saved_base_models():
    world = Consortium(pool=40, ids=[f"{number:03}" for number in range(40)])
    scenario = '[strategy]\nname = "c2al"\nbudget = 10\noracle = "labels.csv"\n[data]\nid = "id"\n'
    world.truth.rename("y").rename_axis("id").to_csv("labels.csv")
    for place, (name, columns) in enumerate(world.columns.items()):
        world.pool[columns].sample(frac=1, random_state=place).to_csv(
            f"{name}.csv", index_label="id"
        )
        joblib.dump(world.base(name), f"{name}.joblib")
        scenario += (
            f'[[party]]\nname = "{name}"\npool = "{name}.csv"\nmodel_file = "{name}.joblib"\n'
            'ensemble = "sklearn.linear_model:LogisticRegression"\n'
        )
    Path("scenario.toml").write_text(scenario)
    labels = run("scenario.toml").labels
    assert labels.to_dict() == world.truth[labels.index].to_dict()
    assert len(labels) == 10


def test_a_dataset_is_split_without_overlap_and_can_be_pooled():
    def rows(labeled):
        return {row.tobytes() for row in labeled.rows}

    sizes = {"data.validation_rows": 20, "data.common_validation": True, "data.pool_rows": 300}
    one, other = load_scenario(PAIR, changes=sizes).parties
    parts = [rows(one.train), rows(other.train), rows(one.validation), rows(one.test)]
    assert [len(part) for part in parts] == [50, 50, 20, 359]
    assert len(set().union(*parts, (row.tobytes() for row in one.pool))) == 479 + 300
    assert np.array_equal(one.validation.rows, other.validation.rows)
    pooled = load_scenario(PAIR, changes=sizes | {"data.pooled": True}).parties[0]
    assert rows(pooled.train) == parts[0] | parts[1]


def test_a_star_sets_a_key_of_every_party():
    parties = load_scenario(PAIR, changes={"party.*.threads": 2, "party.tree.count": 2}).parties
    assert {x.name: x.threads for x in parties} == {"logistic": 2, "tree-1": 2, "tree-2": 2}


@pytest.mark.parametrize(
    "edges",
    [
        "logistic tree 0.5\n",
        "# who sends to whom\n\nlogistic\ttree\t0.5\n",
        "\ufeffSource,Target,Weight\r\nlogistic,tree,0.5\r\n",
        "logistic; tree; 0.5\n;;\n",
        "Our links\nweight,to,from,note\n0.5,tree,logistic,checked\n",
        "Receiver,Sender,Weight\ntree,logistic,0.5\n",
        "speaker,listener,weight\nlogistic,tree,0.5\n",
        "source target\nlogistic tree 0.5\n",
    ],
)
def test_a_graph_is_read_from_an_edge_list(edges):
    Path("edges.txt").write_bytes(edges.encode())
    strategy = load_scenario(PAIR, changes={"graph": str(Path("edges.txt").absolute())}).strategy
    weights = PeerGraph(strategy.graph, strategy.parties, 0).at(0)
    assert weights == {"logistic": {"logistic": 1}, "tree": {"logistic": 0.5, "tree": 1}}


def test_too_many_parties_are_refused_before_any_is_built():
    with pytest.raises(SetupError, match="1,000,001 parties, past the limit"):
        load_scenario(PAIR, changes={"party.tree.count": 10**6})


@pytest.mark.parametrize("name", ["digits", "c2al_paper", "label_sharing"])
def test_the_shipped_scenarios_are_valid(name):
    assert "is ready" in cli("check", ROOT / f"simulations/{name}.toml").stdout
