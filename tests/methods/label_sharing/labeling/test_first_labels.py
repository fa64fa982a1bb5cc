"""Label sharing that begins with labels: an earlier run's, or the user's own."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from flower_cl import C2AL, LabelSharing, Paused, Person, RunError, SetupError, load, simulate
from tests.helpers import ROOT, cli, contents
from tests.methods.label_sharing.helpers import LightConsortium

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")

IDS = [f"{n:03}" for n in range(40)]


def run(world, out=None, parties=None, kind=C2AL, resume=False, **options):
    options = {"oracle": world.oracle, "batch_size": 4, "explore": 0.5, **options}
    parties = parties or world.parties(test=None)[:2]
    return simulate(kind(**options), parties, out=out, resume=resume)


@pytest.fixture
def world():
    return LightConsortium(pool=40, ids=IDS)


@pytest.fixture(scope="module")
def earlier(tmp_path_factory, no_reports, small_forests):
    """It bought 8 labels, and skipped the first row that it was asked about."""
    world = LightConsortium(pool=40, ids=IDS)

    def oracle(ids):
        return [None if key == world.asked[0] else x for key, x in world.oracle(ids).items()]

    return run(world, tmp_path_factory.mktemp("first"), oracle=oracle, budget=8), world.asked


@pytest.fixture
def first(earlier):
    result, _ = earlier
    before = contents(result.folder)
    yield result
    assert contents(result.folder) == before


def test_a_larger_budget_buys_only_the_difference_and_asks_nothing_twice(world, first, earlier):
    second = run(world, "second", start_from=first.folder, budget=12)
    assert len(world.asked) == 4
    assert not set(world.asked) & set(earlier[1])
    assert second.labels.to_dict() == world.truth[first.queried + world.asked].to_dict()
    assert second.history["labels"].tolist() == [8, 8, 12, 12]

    third = run(world, start_from="second", budget=14, parties=world.parties()[1:])
    assert third.queried == first.queried + world.asked
    assert earlier[1][0] not in world.asked
    assert third.summary["started_from"]["rounds"] == first.summary["rounds"] + 1


@pytest.mark.parametrize("exchange", ["open", "sealed"])
def test_two_runs_buy_and_learn_what_one_long_run_does(world, exchange):
    options = {"parties": world.parties(trained=None)[:2], "exchange": exchange}
    run(world, "half", budget=4, **options)
    whole = run(world, budget=8, **options)
    carried = run(world, start_from="half", budget=8, **options)
    assert carried.labels.equals(whole.labels)
    assert carried.scores.equals(whole.scores)


def test_a_new_party_needs_no_oracle_and_its_views_are_used(world, first):
    parties = world.parties(model=None)[1:]
    result = run(world, None, parties, LabelSharing, oracle=None, start_from=first.folder, budget=8)
    assert result.labels.equals(first.labels)
    assert set(result.importances["b"]["parties"]) == {"b", "c"}


def test_it_resumes_after_the_earlier_folder_has_gone(world, first):
    shutil.copytree(first.folder, "first")
    options = {"start_from": "first", "budget": 12, "oracle": Person()}
    with pytest.raises(Paused, match=r"8 of 12"):
        run(world, "second", **options)
    shutil.rmtree("first")
    result = run(world, "second", resume=True, **options | {"oracle": world.oracle})
    assert result.queried == first.queried + world.asked
    with pytest.raises(SetupError, match="began from another run"):
        run(world, "second", resume=True, start_from="second", budget=12)


def test_labels_follow_their_ids_and_outlast_a_pool_that_lacks_them(world, first):
    gone = first.queried[:2]
    smaller = world.pool.drop(gone).iloc[::-1]
    with pytest.warns(UserWarning, match="2 of the 8 labels .* not in this pool"):
        second = run(
            world, "second", world.parties(pool=smaller)[:2], start_from=first.folder, budget=10
        )
    assert (len(world.asked), second.summary["labels"]) == (2, 8)
    third = run(world, start_from="second", budget=10)
    assert third.summary["labels"] == 10
    assert third.labels.to_dict() == world.truth[first.queried + world.asked].to_dict()


def test_labels_by_position_are_refused_for_other_rows_but_not_for_more():
    world = LightConsortium(pool=40, ids=range(40))
    first = run(world, "first", world.parties(pool=world.pool[:30])[:2], budget=4)
    wider = world.parties(pool=world.pool.assign(new=1.0))[:2]
    assert run(world, None, wider, start_from="first", budget=4).labels.equals(first.labels)
    shuffled = world.pool.iloc[::-1].reset_index(drop=True)
    with pytest.raises(SetupError, match="positions now hold other rows"):
        run(world, "second", world.parties(pool=shuffled)[:2], start_from="first", budget=8)


def test_what_cannot_be_carried_on_is_refused_before_anything_is_bought(world, first):
    for name, lacking in {"unfinished": ["summary.json"], "bare": ["labels.*"]}.items():
        shutil.copytree(first.folder, name, ignore=shutil.ignore_patterns(*lacking))
    Path("seeds/seed-0").mkdir(parents=True)
    Path("seeds/summary.json").write_text("{}")
    renamed = world.parties(pool=world.pool.rename(index="x{}".format))
    cases = {
        "there is no folder": {"start_from": "nowhere"},
        "has not finished": {"start_from": "unfinished"},
        "had 8 labels": {"start_from": "bare"},
        "one of its seed-N": {"start_from": "seeds"},
        "give it as known_labels": {"start_from": first.folder / "labels.csv"},
        "is prediction-sharing": {"start_from": ROOT / "tests/fixtures/format-1/predictions"},
        "For 4 more, set budget = 12": {"budget": 4},
        "none of the pool's": {"parties": renamed},
        "has the classes '0', '1'": {"parties": world.parties(model=None), "classes": ["x", "y"]},
        "disagree about 1 rows": {"known_labels": 1 - first.labels[:1]},
    }
    for words, options in cases.items():
        with pytest.raises(SetupError, match=words):
            run(world, "second", **{"start_from": first.folder, "budget": 12, **options})
    assert world.asked == []
    assert len(run(world, "second", start_from=first.folder, budget=8).labels) == 8


def test_a_run_that_fails_before_its_first_round_ends_leaves_its_folder_free(world, first):
    def broken(probabilities):
        raise ZeroDivisionError

    with pytest.raises(RunError, match="ZeroDivisionError"):
        run(world, "second", start_from=first.folder, budget=12, sampling=broken)
    assert len(run(world, "second", budget=4).labels) == 4


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_a_stored_run_is_carried_on_from_a_scenario(stored):
    shutil.copytree(ROOT / "tests/fixtures" / stored, "project")
    changes = ["oracle=known.csv", "budget=14", "start_from=labels"]
    cli("run", "project/labels.toml", "--out", "more", *(f"--set={x}" for x in changes))
    labels = load("more").labels
    assert len(labels) == 14
    assert labels[:12].equals(load("project/labels").labels)


def test_known_labels_are_free_in_this_run_and_the_next(world):
    known = {**world.truth[:6].to_dict(), IDS[6]: None, "stranger": 1}
    with pytest.warns(UserWarning, match="left out 1 of 7 labels"):
        result = run(world, "first", known_labels=known, budget=4)
    assert result.history["labels"].tolist() == [6, 6, 10, 10]
    assert len(run(world, start_from="first", budget=6).labels) == 12
    assert len(world.asked) == 6
    assert not set(world.asked) & set(IDS[:6])

    Path("first/summary.json").unlink()
    unasked = world.truth.drop(result.queried)[:1]
    with pytest.raises(SetupError, match="known_labels has changed"):
        run(world, "first", resume=True, known_labels=unasked, budget=4)


def test_a_runs_own_table_is_an_oracle_even_when_it_was_edited(world, first):
    table = first.folder / "labels.csv"
    with pytest.warns(UserWarning, match="labels 8 of the 40 rows"):
        again = run(world, oracle=table, budget=20, batch_size=8)
    assert again.labels.to_dict() == first.labels.to_dict()

    edited = pd.read_csv(table, dtype=str).set_index("id")
    edited.loc[first.queried[0], "label"] = str(1 - first.labels.iloc[0])
    edited.to_csv("edited.csv", sep=";")
    with pytest.warns(UserWarning, match="read as it stands"):
        corrected = run(world, known_labels="edited.csv", oracle=None, budget=0)
    flipped = {first.queried[0]: 1 - first.labels.iloc[0]}
    assert corrected.labels.to_dict() == first.labels.to_dict() | flipped


def sheets_of(world, skips, **options):
    """Label every sheet, but for the first rows of some. Returns their sizes, and the result."""
    sizes = []
    while True:
        try:
            resume = bool(sizes)
            return sizes, run(world, "run", resume=resume, oracle=Person(), **options)
        except Paused:
            sheet = Path(f"run/labeling/batch-{len(sizes) + 1:03}.csv")
        tasks = json.loads(sheet.with_suffix(".json").read_text())
        labels = world.truth[[task["data"]["pool_id"] for task in tasks]].astype(object)
        sizes.append(len(labels))
        labels.iloc[: skips.get(len(sizes), 0)] = "skip"
        labels.rename("label").rename_axis("pool_id").to_csv(sheet)


def test_the_last_sheet_makes_up_for_an_earlier_skip(world):
    sizes, result = sheets_of(world, {1: 1}, budget=8)
    assert (sizes, len(result.labels)) == ([4, 5], 8)


def test_a_skip_on_the_last_sheet_ends_the_run_one_short(world):
    with pytest.warns(UserWarning, match="leave 1 of the budget of 4 unspent"):
        sizes, result = sheets_of(world, {1: 1}, budget=4)
    assert (sizes, len(result.labels)) == ([4], 3)


def test_many_skips_are_worth_a_sheet(world):
    sizes, result = sheets_of(world, {1: 3}, budget=4)
    assert (sizes, len(result.labels)) == ([4, 3], 4)
