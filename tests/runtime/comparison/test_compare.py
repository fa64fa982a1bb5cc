"""``compare``: what each column holds, and what it says where one doesn't apply."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from flower_cl import (
    Disclosure,
    LabelSharing,
    Party,
    Person,
    PredictionSharing,
    PrivateSharing,
    Scenario,
    SetupError,
    compare,
    simulate,
)
from flower_cl.core.settings import amended
from flower_cl.evaluation.comparison import Comparison
from tests.helpers import POOL, TEST, X, Y, cli, own

pytestmark = pytest.mark.usefixtures("one_process")

SCENARIO = """
[strategy]
rounds = 1
block = 10

[data]
dataset = "digits"
train_rows = 40
pool_rows = 200

[[party]]
name = "=<b>bayes"
model = "sklearn.naive_bayes:GaussianNB"

[[party]]
name = "tree"
model = "sklearn.tree:DecisionTreeClassifier"
"""
FRAME = pd.DataFrame(X[:, 18:22], columns=list("abcd"))


def bayes():
    return GaussianNB(var_smoothing=0.1)


def parties(count=2, **shared):
    shared = {"pool": POOL[:200], "test": TEST} | shared
    return [Party(f"p{number}", bayes(), own(number), **shared) for number in range(count)]


def short(**settings):
    return PredictionSharing(**{"rounds": 1, "block": 10} | settings)


def notes(table):
    return " ".join(table.attrs["notes"])


def test_each_column_is_what_it_says():
    members = parties()
    table = compare(Scenario(short(), members), seed=3)
    assert table.index.tolist() == [(3, "p0"), (3, "p1")]
    assert list(table) == ["alone", "no_edges", "together", "pooled", "flower"]
    run = simulate(short(), members, seed=3)
    pd.testing.assert_frame_equal(table.loc[3][["alone", "together"]], run.scores)
    assert "comes from the pool and not from peers: flower-cl compare" in repr(run)
    assert table["pooled"].tolist() == pytest.approx([bayes().fit(*own(0, 100)).score(*TEST)] * 2)
    assert table["flower"].isna().all()
    assert "FedAvg needs one torch architecture" in notes(table)

    # With no edges, another peer's rows change nothing.
    others = [members[0], amended(members[1], train=own(5))]
    again = compare(Scenario(short(), others), seed=3, baselines=["no_edges"])
    assert list(again) == ["alone", "no_edges", "together"]
    assert again.loc[(3, "p0"), "no_edges"] == table.loc[(3, "p0"), "no_edges"]
    assert again.loc[(3, "p0"), "together"] != table.loc[(3, "p0"), "together"]


def test_rows_are_pooled_by_the_names_of_their_columns_where_everyone_has_them():
    def party(name, number, columns):
        rows = slice(50 * number, 50 * number + 50)
        shared = {"pool": FRAME[400:600], "test": (FRAME[1400:], Y[1400:]), "columns": columns}
        return Party(name, bayes(), (FRAME[rows][columns], Y[rows]), **shared)

    members = [party("narrow", 0, list("cb")), party("wide", 1, list("abcd"))]
    table = compare(Scenario(short(rounds=0), members), baselines=["pooled"]).loc[0]
    everyones = amended(members[0], train=(FRAME[:100][list("cb")], Y[:100]))
    assert (
        table["pooled"]["narrow"] == simulate(short(rounds=0), [everyones]).scores["alone"].item()
    )
    assert np.isnan(table["pooled"]["wide"])
    assert "No pooled score for 'wide': the rows of 'narrow' lack columns" in notes(table)


def test_a_pretrained_model_and_a_party_that_withholds_its_scores_get_no_pooled_score():
    one, two, three = parties(3)
    trained = amended(one, model=DecisionTreeClassifier(random_state=0).fit(*own(1, 200)))
    silent = amended(two, disclosure=Disclosure(scores=False))
    table = compare(Scenario(short(rounds=0), [trained, silent, three]), baselines=["pooled"])
    assert table["pooled"].notna().tolist() == [False, False, True]
    assert "the model of 'p0' is trained already" in notes(table)


@pytest.mark.parametrize(
    ("strategy", "shared", "note"),
    [
        (short(exchange="summed"), {}, "no edges is run in sealed exchange"),
        (
            PrivateSharing(classes=list(range(10))),
            {"disclosure": Disclosure(epsilon=3)},
            "no edges is run in open exchange",
        ),
        (short(), {"pool": "synthetic"}, "even with no edges a party learns something"),
    ],
    ids=["summed", "private", "synthetic"],
)
def test_other_exchanges_are_compared_and_leave_nothing_behind(strategy, shared, note):
    rounds = []
    strategy = amended(strategy, out="run", trackers=[rounds.append])
    table = compare(Scenario(strategy, parties(3, **shared)), baselines=["no_edges", "pooled"])
    assert (table > 0.3).all(axis=None)
    assert note in notes(table)
    assert rounds == []
    assert list(Path().iterdir()) == []
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()  # where a site's budget would be


@pytest.mark.usefixtures("small_forests")
def test_label_sharing_has_only_its_own_columns():
    strategy = LabelSharing(oracle=pd.Series(Y[400:600] % 2), budget=20, batch_size=20)
    rows = {"pool": POOL[:200], "test": (TEST[0], TEST[1] % 2)}
    members = [Party(name, columns=[20 + i, 42 + i], **rows) for i, name in enumerate("ab")]
    table = compare(Scenario(strategy, members))
    assert list(table.dropna(axis="columns")) == ["alone", "together"]
    assert notes(table).count("Label sharing has no other baseline") == 1


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        (Scenario(LabelSharing(oracle=Person()), parties()), {}, "never asks a person"),
        (Scenario(LabelSharing(oracle="person"), parties()), {}, "never asks a person"),
        (Scenario(LabelSharing(oracle=input), parties()), {}, "nor a function that might"),
        (Scenario(short(start_from="first"), parties()), {}, "Leave start_from out"),
        (Scenario(short(), parties(test=None)), {}, "needs test or validation rows"),
        (Scenario(short(), []), {}, "has no data"),
        (Scenario(short(), parties()), {"baselines": ["pool"]}, "Did you mean 'pooled'"),
        (Scenario(short(), parties()), {"seeds": [1, 2]}, "must be a count"),
        (Scenario(short(), parties()), {"changes": {"rounds": 1}}, "loaded already"),
        (Scenario(short(), parties()), {"out": __file__}, "is a file, not a folder"),
        (short(), {}, r"Scenario\(strategy, parties\)"),
    ],
)
def test_what_cannot_be_compared_is_refused(scenario, options, message):
    with pytest.raises(SetupError, match=message):
        compare(scenario, **options)


def test_the_command_prints_a_table_and_saves_names_as_text():
    Path("scenario.toml").write_text(SCENARIO)
    done = cli("compare", "scenario.toml", "--seed", 5, "--seeds", 2, "--out", "saved")
    assert done.exit_code == 0, done.stderr
    saved = pd.read_csv("saved/comparison.csv")
    assert saved["seed"].tolist() == [5, 5, 6, 6]
    assert saved["party"].tolist() == ["'=<b>bayes", "tree"] * 2
    means = saved.mean(numeric_only=True)
    pool, peers = means["no_edges"] - means["alone"], means["together"] - means["no_edges"]
    sentence = f"{pool:+.3f} from the pool, with no edges, and {peers:+.3f} from the peers."
    page = Path("saved/comparison.html").read_text()
    assert sentence in done.stdout
    assert sentence in page
    assert done.stdout.count("No baseline from Flower") == 1
    assert "=&lt;b&gt;bayes" in page
    assert "<b>" not in page


@pytest.mark.parametrize(
    ("metric", "together", "pooled", "finding"),
    [
        ("accuracy", 0.6, [0.69, 0.7, 0.71], "gains +0.200, and together closes 50% of that gap"),
        ("log-loss", 0.45, [0.29, 0.3, 0.31], "gains +0.200, and together closes 25% of that gap"),
        ("accuracy", 0.6, [0.45, 0.55, 0.65], "gains +0.050, but it takes more seeds"),
        ("accuracy", 0.6, [0.4, 0.4, 0.4], "gains -0.100, so there is no gap"),
    ],
)
def test_a_share_of_the_gap_is_given_only_where_the_gap_is_clear(metric, together, pooled, finding):
    index = pd.MultiIndex.from_product([[0], list("abcd")], names=["seed", "party"])
    scores = pd.DataFrame({"alone": 0.5, "together": together, "pooled": [*pooled, None]}, index)
    comparison = Comparison(scores, metric, None, [])
    assert finding in comparison.findings[1]
    assert ("gap closed" in comparison.as_text()) == ("closes" in finding)
    assert comparison.caveats == ["The means leave out 'd', for lack of a score."]
