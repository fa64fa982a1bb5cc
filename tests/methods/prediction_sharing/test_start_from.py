"""Prediction sharing that begins with an earlier run's models."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from flower_cl import Party, PredictionSharing, SetupError, load, simulate
from flower_cl.core.settings import amended
from flower_cl.errors import PartiesFailed, PartiesUnfit
from flower_cl.methods.prediction_sharing.messages import TrainRequest
from flower_cl.protocol.records import to_files
from flower_cl.protocol.requests import Hello
from flower_cl.storage.files import read_archive, write_archive
from tests.helpers import ROOT, TEST, Wire, X, Y, cli, contents, net, own, quick, same_scores
from tests.methods.prediction_sharing.helpers import sent_by

pytestmark = [
    pytest.mark.usefixtures("no_reports"),
    pytest.mark.filterwarnings("ignore:These start afresh"),
]

POOL = X[400:600]
BRIEF = {"rounds": 1, "block": 4, "validation_share": 0, "calibrate": False}


def brisk(n_classes):
    from torch.optim import Adam

    return quick(net(n_classes), epochs=5, optimizer=partial(Adam, lr=0.03))


def parties(names="abc"):
    models = {
        "a": LogisticRegression(tol=0.001),
        "b": DecisionTreeClassifier(),
        "c": brisk(10),
        "d": GaussianNB(var_smoothing=0.1),
    }
    rows = {"a": own(0, 150), "b": own(8, 20), "c": own(4), "d": own(5)}
    return [Party(name, models[name], rows[name], pool=POOL, test=TEST) for name in names]


def run(members, out=None, resume=False, **options):
    strategy = PredictionSharing(**BRIEF | options)
    return simulate(strategy, members, out=out, resume=resume, workers=1)


def at_sites(members, out, tamper=None, **options):
    """Each party has its own folder, which the coordinator knows nothing of."""
    wire = Wire(members, tamper, folder=Path("sites").absolute())
    names = [party.name for party in members]
    wire.start(PredictionSharing(parties=names, out=out, **BRIEF | options))
    return wire


def answers(result, name):
    return result.models[name].outputs(POOL)


def curve(result, number):
    return result.history[result.history["round"] == number].set_index("party")["test"]


@pytest.fixture(scope="module")
def earlier(tmp_path_factory, no_reports):
    return run(parties(), tmp_path_factory.mktemp("first"), block=20, calibrate=True)


@pytest.fixture
def first(earlier):
    before = contents(earlier.folder)
    yield earlier
    assert contents(earlier.folder) == before


def test_with_no_more_rounds_each_party_has_the_model_that_it_ended_with(first):
    second = run(parties(), start_from=first.folder, rounds=0)
    assert second.scores.equals(first.scores)
    assert first.models["a"].calibration is not None
    for name in "abc":
        assert np.array_equal(answers(second, name), answers(first, name))


def test_a_party_comes_and_another_goes_and_alone_is_still_alone(first):
    with pytest.warns(UserWarning, match="'d': no model from that run"):
        second = run(parties("bcd"), "second", start_from=first.folder)
    unaided = run(parties("bcd"), rounds=0).scores["alone"]
    assert second.scores["alone"].equals(unaided)
    assert curve(second, 0).to_dict() == {**curve(first, 1)[["b", "c"]], "d": unaided["d"]}
    assert second.scores["together"]["b"] > unaided["b"] + 0.1
    assert "'d' started afresh" in repr(second)
    assert not Path("second/parties/a").exists()

    third = run(parties("bcd"), start_from="second", rounds=0)
    assert third.scores.equals(second.scores)
    assert (third.summary["started_from"]["rounds"], third.summary["rounds"]) == (2, 0)


def test_a_refitted_model_keeps_what_it_knew_through_a_short_run(first):
    short = {"block": 1, "batch_size": 4}
    carried = run(parties(), start_from=first.folder, **short).scores["together"]["b"]
    afresh = run(parties(), **short).scores["together"]["b"]
    assert carried > first.scores["together"]["b"] - 0.05 > afresh + 0.05


def test_the_predictions_of_two_runs_are_those_of_one_long_run():
    members = [amended(party, pool=POOL[:40], test=None) for party in parties("ad")]
    rounds = []

    def mean(heard):
        rounds.append(heard.round)
        return heard.predictions.mean(axis=0)

    settings = {"block": 1, "consensus": mean, "exchange": "open"}
    whole = at_sites(members, "whole", rounds=2, **settings)
    at_sites(members, "half", **settings)
    carried = at_sites(members, "rest", start_from="half", **settings)
    assert rounds[:4] == rounds[4:] == [0, 0, 1, 1]
    assert np.array_equal(sent_by(carried, "a")[0].predictions, sent_by(whole, "a")[1].predictions)


def test_sites_are_told_an_id_and_get_the_simulations_numbers(first):
    at_sites(parties(), "private-place", block=20)
    wire = at_sites(parties(), "second", start_from="private-place")
    same_scores(load("second"), run(parties(), start_from=first.folder))

    run_id = json.loads(Path("private-place/run.json").read_text())["run"]
    assert {hello.start_from for hello, _ in wire.exchanged(Hello)} == {run_id}
    sent = b"".join(x for message in wire.raw for x in to_files(message.content).values())
    assert run_id.encode() in sent
    assert b"private-place" not in sent
    with pytest.raises(ValueError, match="pattern"):
        Hello(method="prediction-sharing", start_from="../b/run-0")
    with pytest.raises(SetupError, match="no party can carry on"):
        run(parties(), start_from="private-place")


def test_a_model_with_no_record_of_its_making_is_judged_by_the_sites_checkpoint():
    """As the first release saved them."""
    a, d = parties("ad")
    at_sites([a, d], "first")
    for path in Path("sites").rglob("model.zip"):
        model = dict(read_archive(path))
        del model["provenance.json"]
        write_archive(path, model)
    at_sites([a, amended(d, train=own(6))], "second", start_from="first", rounds=0)
    assert load("second").summary["started_from"]["afresh"] == ["d"]
    assert load("second").scores.loc["a"].equals(load("first").scores.loc["a"])


def test_it_resumes_to_the_same_numbers_after_the_earlier_run_has_gone():
    members = [*parties("ac"), Party("e", LogisticRegression(), pool=POOL, test=TEST)]
    members = [amended(party, pool=POOL[:80], test=own(9)) for party in members]
    at_sites(members, "first")
    at_sites(members, "unbroken", start_from="first", rounds=2)

    def crash(name, request, reply):
        if isinstance(request, TrainRequest) and request.incoming:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        at_sites(members, "broken", crash, start_from="first", rounds=2)
    run_id = json.loads(Path("first/run.json").read_text())["run"]
    for folder in (Path("first"), *Path("sites").glob(f"*/run-{run_id}")):
        shutil.rmtree(folder)
    start = max(Path("sites/a").glob("*/start.zip"), key=lambda path: path.stat().st_mtime_ns)
    start.rename("aside")
    with pytest.raises(PartiesFailed, match="lost its saved state"):
        at_sites(members, "broken", start_from="first", rounds=2, resume=True)
    Path("aside").rename(start)
    at_sites(members, "broken", start_from="first", rounds=2, resume=True)
    same_scores(load("broken"), load("unbroken"))
    assert load("broken").summary["started_from"]["afresh"] == []
    assert curve(load("broken"), 0)["e"] > 0.5


def test_sealed_gives_the_open_numbers_and_a_sum_carries_on_too(first):
    options = {"start_from": first.folder, "rounds": 1}
    opened = run(parties(), **options)
    same_scores(run(parties(), exchange="sealed", **options), opened)
    summed = run(parties(), "summed", exchange="summed", **options)
    assert curve(summed, 0).equals(curve(first, 1))
    assert np.allclose(summed.scores["together"], opened.scores["together"], atol=0.05)
    again = run(parties(), start_from="summed", exchange="summed", rounds=0)
    assert again.scores.equals(summed.scores)


def test_a_site_never_predicts_in_open_exchange_with_a_model_from_a_sealed_run(monkeypatch):
    members = parties("ad")
    at_sites(members, "first", exchange="sealed")
    with pytest.raises(SetupError, match='Set exchange = "sealed"'):
        at_sites(members, "second", start_from="first", exchange="open")

    # A coordinator that skips its own check, and then one that names the run only in the config.
    monkeypatch.setattr("flower_cl.server.origin._check_kind", lambda *_: None)
    with pytest.raises(PartiesUnfit, match="exchange"):
        at_sites(members, "second", start_from="first", exchange="open")
    late = {"start_from": json.loads(Path("first/run.json").read_text())["run"]}
    module = "flower_cl.methods.prediction_sharing.strategy"
    monkeypatch.setattr(f"{module}._carrying_on", lambda _: late)
    with pytest.raises(PartiesUnfit, match="exchange"):
        at_sites(members, "third", exchange="open")


def test_added_rows_carry_on_and_a_removed_row_or_another_model_starts_afresh(first):
    a, b, c = parties()
    more = amended(a, train=(X[:200], Y[:200]))
    fewer = amended(b, train=(X[161:180], Y[161:180]))
    other = amended(c, model=GaussianNB())
    with pytest.warns(UserWarning, match="'b', 'c': another model, other columns or other rows"):
        second = run([more, fewer, other], start_from=first.folder, rounds=0)
    assert second.summary["started_from"]["afresh"] == ["b", "c"]
    assert np.array_equal(answers(second, "a"), answers(first, "a"))
    assert second.scores["alone"]["a"] != first.scores["alone"]["a"]
    assert second.scores["together"][1:].equals(second.scores["alone"][1:])
    with pytest.raises(SetupError, match="no party can carry on"):
        run([fewer, other], start_from=first.folder)


def test_a_new_class_is_learned_by_a_net_too_and_an_old_one_is_kept():
    def with_digits(name, model, digits):
        rows = np.flatnonzero(np.isin(Y[:300], digits))
        pool = POOL[np.isin(Y[400:600], range(4))]
        return Party(name, model, (X[rows], Y[rows]), pool=pool, serves="pool")

    old = [with_digits("net", brisk, [0, 1]), with_digits("linear", LogisticRegression(), [0, 1])]
    third = with_digits("third", LogisticRegression(), [0, 1, 2])
    run([*old, third], "first", block=20)
    newcomer = with_digits("new", LogisticRegression(), [0, 1, 2, 3])
    more = run([*old, third, newcomer], start_from="first", block=20, rounds=3)
    with pytest.warns(UserWarning, match="The classes '?2'? are kept"):
        fewer = run(old, start_from="first", block=20)
    for name in ("net", "linear"):
        assert set(more.models[name].predict(third.pool)) == {0, 1, 2, 3}
        assert set(fewer.models[name].predict(third.pool)) == {0, 1, 2}


def test_rows_that_the_earlier_model_learned_are_never_its_validation():
    members = [amended(party, test=None) for party in parties("ab")]
    options = {"score_every": 2, "validation_share": 0.3}
    first = run(members, "first", **options)
    same = run(members, start_from="first", **options)
    assert same.scores["alone"].equals(first.scores["alone"])
    assert same.summary["parties"]["b"]["scored_on"] == "validation"

    reshuffled = run(members, start_from="first", seed=1, **options)
    assert reshuffled.summary["parties"]["b"]["scored_on"] is None
    assert reshuffled.history.query("party == 'b'")["validation"].max() < 0.7


def test_a_pretrained_model_stays_alone_and_its_trained_copy_carries_on():
    def with_pretrained(rows):
        fitted = DecisionTreeClassifier(random_state=0).fit(X[rows], Y[rows])
        mine = Party("b", fitted, own(8, 20), validation=own(2, 100), pool=POOL, test=TEST)
        return [mine, Party("a", LogisticRegression(), own(0, 150), pool=POOL, test=TEST)]

    members = with_pretrained(slice(20))
    first = run(members, "first", block=20, validation_share=0.2)
    assert first.scores["together"]["b"] > first.scores["alone"]["b"] + 0.1
    assert run(members, start_from="first", rounds=0).scores.equals(first.scores)
    second = run(members, start_from="first")
    assert second.scores["alone"]["b"] == members[0].model.score(*TEST)
    assert curve(second, 0)["b"] == curve(first, 1)["b"]

    retrained = run(with_pretrained(slice(200)), start_from="first", rounds=0)
    assert retrained.summary["started_from"]["afresh"] == ["b"]


def test_a_regression_carries_on_as_a_regression_only(first):
    members = [
        Party(name, LinearRegression(), (own(i)[0], own(i)[0][:, 20] * 9), pool=POOL)
        for i, name in enumerate("ab")
    ]
    numbers = run(members, "numbers")
    second = run(members, start_from="numbers", rounds=0)
    assert np.array_equal(answers(second, "a"), answers(numbers, "a"))
    with pytest.raises(SetupError, match="is a classification, and this one is not"):
        run(members, start_from=first.folder)
    with pytest.raises(SetupError, match="a run's folder, not its result"):
        run(members, start_from=numbers)


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_a_stored_run_is_carried_on_from_a_scenario(stored):
    shutil.copytree(ROOT / "tests/fixtures" / stored, "project")
    before = contents("project/predictions")
    scenario = Path("project/predictions.toml")
    settings = 'rounds = 1\nvalidation_share = 0\ncalibrate = false\nstart_from = "predictions"'
    scenario.write_text(scenario.read_text().replace("rounds = 2", settings))
    done = cli("run", scenario, "--out", "more")
    assert done.exit_code == 0, done.stderr

    more = load("more")
    assert more.summary["started_from"]["afresh"] == []
    expected = load("project/predictions").scores["together"]
    assert curve(more, 0).to_dict() == pytest.approx(expected.to_dict())
    assert contents("project/predictions") == before


def test_each_seed_carries_on_from_its_own(monkeypatch):
    monkeypatch.setattr("flower_cl.evaluation.report.page.write_report", lambda *_: None)
    shutil.copytree(ROOT / "tests/fixtures/format-2", ".", dirs_exist_ok=True)
    one_party, _ = Path("predictions.toml").read_text().split('[[party]]\nname = "xgboost"')
    Path("scenario.toml").write_text(one_party)
    command = "run", "scenario.toml", "--seeds", 2, "--set=rounds=0", "--set=validation_share=0"
    cli(*command, "--out", "first")
    cli(*command, "--out", "second", "--start-from", "first")
    assert load("second/seed-1").summary["started_from"]["folder"].endswith("first/seed-1")

    Path("scenario.toml").write_text(one_party.replace("block = 2", 'start_from = "first/seed-0"'))
    assert cli("check", "scenario.toml").exit_code == 0
