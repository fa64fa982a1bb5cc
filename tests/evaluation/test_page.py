import base64
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, recall_score

from flower_cl import (
    Disclosure,
    LabelSharing,
    Party,
    PredictionSharing,
    PrivateSharing,
    load,
    simulate,
)
from flower_cl.cli.display import show_results
from flower_cl.client.local import Evidence
from flower_cl.evaluation.report import plots
from flower_cl.evaluation.report.page import _curves, write_report
from flower_cl.metrics.assessment import Assessment
from flower_cl.scenario.site import Site
from flower_cl.storage.files import read_archive
from tests.evaluation.pages import Page
from tests.helpers import POOL, ROOT, TEST, Consortium, Wire, cli, run, same_numbers, trio
from tests.sites import Sites

NASTY = '<script>alert("$x_$")</script>'


def test_the_page_is_whole_and_names_stay_text():
    world = Consortium(pool=60)
    first, other, _ = world.parties()
    strategy = LabelSharing(oracle=world.oracle, budget=30)
    simulate(strategy, [replace(first, name=NASTY), other], out="run")
    page = Page("run/report.html")
    assert NASTY in page.text
    assert not page.tags & {"script", "link", "iframe"}
    titles = ["Did collab", "95% interval", "Mean risk", "Recall", "Reliability", "Diagnostics"]
    titles += ["Learning curves", "Who learned", "Variable importances", "Bytes sent", "Settings"]
    places = [page.text.index(title) for title in titles]
    assert places == sorted(places)
    assert "Each party chose its standalone model" in page.words
    assert page.links
    cli("report", "run", "--party", NASTY, "--out", "own.html")
    assert NASTY in Page("own.html").text
    assert "script" not in Page("own.html").tags
    for link in page.links:
        picture = base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert not list(ElementTree.fromstring(picture).iterfind(".//{*}script"))


def test_it_says_plainly_who_lost():
    def mislead_b(heard):
        return np.roll(heard.predictions.mean(axis=0), heard.listener == "b", axis=1)

    strategy = PredictionSharing(rounds=1, consensus=mislead_b, keep_own=False)
    scores = simulate(strategy, trio(), POOL, test=TEST, out="run").scores
    loss = scores["alone"]["b"] - scores["together"]["b"]
    assert f"'b' lost {loss:.3f} by collaborating" in Page("run/report.html").text


ROWS, OUTCOMES = make_classification(
    4000, 20, n_clusters_per_class=1, weights=[0.85], random_state=3
)
HELD_OUT = ROWS[2000:], OUTCOMES[2000:]


def banks(**shared):
    sizes = {"small": slice(40), "large": slice(40, 1000)}
    return [
        Party(x, LogisticRegression(), (ROWS[n], OUTCOMES[n]), **shared) for x, n in sizes.items()
    ]


def assessment(folder, name):
    (path,) = Path(folder).glob(f"**/{name}/run-*/assessment.zip")
    return Assessment.restore(read_archive(path))


def test_the_figures_are_those_of_the_model_that_a_party_keeps():
    result = simulate(PredictionSharing(rounds=1), banks(), ROWS[1000:2000], test=HELD_OUT, out="a")
    model = result.models["small"]
    risks = model.predict_proba(HELD_OUT[0])[:, 1]
    own = assessment("a", "small")
    scores = {score.metric: score for score in own.scores}
    assert scores["log-loss"].together == pytest.approx(log_loss(HELD_OUT[1], risks), rel=1e-3)
    assert scores["accuracy"].baseline == pytest.approx(1 - HELD_OUT[1].mean())
    assert scores["accuracy"].alone == result.scores["alone"]["small"]
    assert own.targets[1].predicted["together"] == pytest.approx(risks.mean(), rel=1e-3)
    recall = recall_score(HELD_OUT[1], model.predict(HELD_OUT[0]))
    assert own.targets[1].recall["together"] == pytest.approx(recall)
    assert [target.train for target in own.targets] == np.bincount(OUTCOMES[:40]).tolist()


def test_a_gain_does_not_hide_a_risk_that_has_fallen(monkeypatch, capsys):
    note = Evidence.note

    def ranked_alike_but_too_low(evidence, role, truth, outputs, classes):
        risks = outputs[:, 1].astype(float) ** (6 if role == "together" else 1)
        note(evidence, role, truth, np.column_stack([1 - risks, risks]), classes)

    monkeypatch.setattr(Evidence, "note", ranked_alike_but_too_low)
    strategy = PredictionSharing(rounds=1, metric="auc")
    result = simulate(strategy, banks(), ROWS[1000:2000], test=HELD_OUT, out="run")
    risk = np.mean(result.models["small"].predict_proba(HELD_OUT[0])[:, 1] ** 6)
    assert result.gains["change"]["small"] == "gained"
    show_results([result.summary], Path("run"))
    for text in (repr(result), capsys.readouterr().out, Page("run/report.html").words):
        assert "not the whole story for 'small'" in text
        assert "gained, with warnings" in text
        assert f"of {risk:.3f}, against a true {HELD_OUT[1].mean():.3f}" in text
        assert "'small' is clearly worse together in" in text
        assert "log loss (" in text
        assert f"In its train rows the rate is {OUTCOMES[:40].mean():.3f}" in text


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "run"
    a, b, c = trio()
    b = replace(b, disclosure=Disclosure(scores=False))
    c = replace(c, disclosure=Disclosure(class_counts=False))
    return simulate(PredictionSharing(rounds=1, block=20), [a, b, c], POOL, test=TEST, out=folder)


def test_a_simulations_page_shows_nothing_that_a_party_withholds(digits):
    page = Page(digits.folder / "report.html").words
    assert page.count("Its rows:") == 2
    assert page.count("ClassTrain rows") == 1
    assert "nan" not in page.lower()
    assert digits.gains.loc["b", "gain":"change"].isna().all()
    cli("report", digits.folder, "--party", "b", "--out", "b.html")
    assert f"{assessment(digits.folder, 'b').scores[0].together:.3f}" in Page("b.html").text


def test_a_coordinator_calls_nothing_a_gain(digits):
    shutil.copytree(digits.folder, "run", ignore=shutil.ignore_patterns("parties"))
    for text in (repr(load("run")), Page(write_report(Path("run"), [Path("run")])).words):
        assert "gained" not in text.replace(".gained", "")
        assert "may be chance" in text
    assert "flower-cl report site.toml" in cli("report", "run", "--party", "a").stderr


def test_a_damaged_assessment_costs_only_its_interval(digits):
    shutil.copytree(digits.folder, "run")
    next(Path("run").glob("parties/a/*/assessment.zip")).write_bytes(b"PK")
    with pytest.warns(UserWarning, match=r"assessment\.zip is damaged"):
        changes = load("run").gains["change"]
    assert (changes["a"], changes["c"]) == ("no interval", digits.gains["change"]["c"])


def test_of_many_parties_those_with_warnings_are_detailed(digits, monkeypatch):
    monkeypatch.setattr("flower_cl.evaluation.report.page.MOST_CARDS", 1)
    monkeypatch.setattr("flower_cl.evaluation.report.page.MOST_CLASSES", 3)
    page = Page(write_report(Path(), [digits.folder])).words
    assert page.count("Its rows:") == 1
    assert "Of 2 parties, here are the 1" in page
    assert "3 of its 10 classes" in page


def test_the_assessment_changes_no_number_or_message_size_and_its_failure_loses_no_model(
    digits, monkeypatch
):
    def once():
        return simulate(PredictionSharing(rounds=1), banks(), ROWS[1000:1300], test=HELD_OUT)

    assessed = once()
    monkeypatch.setattr("flower_cl.client.local.assess", lambda *_: 1 / 0)
    monkeypatch.setattr("flower_cl.client.local.differences_from_pool", lambda _: [])
    with pytest.warns(UserWarning, match="no details for"):
        bare = once()
    same_numbers(assessed, bare)
    assert assessed.gains["low"].notna().all()
    assert bare.models["small"].predict(ROWS[:2]).shape == (2,)


def test_a_party_that_kept_its_own_model_is_assessed_after_a_restart():
    def mislead(heard):
        return np.roll(heard.predictions.mean(axis=0), 1, axis=1)

    strategy = PredictionSharing(parties=list("abc"), rounds=1, exchange="sealed")
    Wire(trio(pool=POOL, validation=TEST, consensus=mislead), folder=Path("sites")).start(strategy)
    own = assessment("sites", "a")
    assert (own.kept_own, own.scored_on) == (True, "validation")
    assert (own.scores[0].gain, own.scores[0].low, own.scores[0].high) == (0, 0, 0)


def test_regression_and_a_party_with_no_scored_rows():
    prices = ROWS @ np.arange(20) * 1000
    parties = [
        Party("a", Ridge(), (ROWS[:9], prices[:9]), test=(ROWS[2000:], prices[2000:])),
        Party("b", Ridge(), (ROWS[9:200], prices[9:200])),
    ]
    simulate(PredictionSharing(rounds=1), parties, ROWS[200:500], out="run")
    page = Page("run/report.html").words
    for words in ("Always the mean", "RMSE", "mean true value", "191 train", "it has no score"):
        assert words in page
    assert "Recall" not in page


def test_a_party_with_only_a_pretrained_model_and_one_with_no_labels():
    teacher = Party("teacher", LogisticRegression().fit(ROWS[:500], OUTCOMES[:500]))
    parties = [teacher, Party("pupil", LogisticRegression())]
    strategy = PredictionSharing(rounds=1)
    result = simulate(strategy, parties, ROWS[1000:1300], test=HELD_OUT, out="run")
    page = Page("run/report.html").words
    for text in (repr(result), page):
        assert "No party gained, 1 saw no clear change and 1 had no score alone." in text
        assert "'teacher' kept its own model: it only sent" in text
        assert "nan" not in text.lower()
    assert page.count("Reliability") == 2
    cli("report", "run", "--party", "pupil", "--out", "own.html")
    together = result.scores["together"]["pupil"]
    assert f"is {together:.3f} together. It has no score alone" in Page("own.html").words


@pytest.mark.parametrize("stored", ["format-1/labels", "format-2/predictions"])
def test_a_stored_run_gets_a_page_with_no_intervals(stored):
    folder = ROOT / "tests/fixtures" / stored
    cli("report", folder, "--out", "run.html")
    assert "may be chance" in Page("run.html").words
    cli("report", folder, "--party", next(iter(load(folder).models)), "--out", "own.html")
    assert "has no assessment" in Page("own.html").words


def test_curves_that_are_compared_share_their_axes_and_flat_ones_are_dropped(monkeypatch):
    monkeypatch.setattr(plots, "as_image", lambda axes: axes)
    tests = {"round": [0, 1, 2], "test": [0.9, 0.95, 1.0], "validation": [0.0, 0.3, 0.4]}
    summary = {"metric": "accuracy", "parties": {}}
    history = pd.DataFrame(tests).assign(party="a", seed=0, labels=np.nan)
    pictures = _curves(history, summary, 1).pictures
    assert [axes.get_ylim() for _, axes in pictures] == [(0, 1), (0, 1)]
    flat = history.assign(test=0.9, validation=[0.2, np.nan, 0.3])
    assert _curves(flat, summary, 1).pictures == []


@pytest.mark.parametrize("exchange", ["open", "summed"])
def test_a_sites_page_says_what_left_it_in_that_run(exchange):
    disclosure = Disclosure(class_counts=False, max_rows=500, exchanges=[exchange])
    parties = trio(pool=POOL, test=TEST, disclosure=disclosure)
    strategy = PredictionSharing(
        parties=list("abc"), rounds=1, block=2, exchange=exchange, keep_own=False
    )
    Wire(parties, folder=Path("state")).start(strategy)
    log = Path("state/a/audit.jsonl")
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    another_run = entries[-1] | {"run": "f" * 12, "kind": "Nominations", "body": {"places": [1]}}
    log.write_text(f"{log.read_text()}{json.dumps(another_run)}\n{{half a li")

    done = cli("report", "state", "--party", "a")
    page = Page(done.stdout.partition("Report: ")[2].strip()).words
    assert f"{len(entries)} replies" in page
    assert "1 of the log's lines can't be read" in page
    assert "rows400" in page
    assert "nominated" not in page
    assert "train rows it has of each class" not in page
    together = f"{assessment('state', 'a').scores[0].together:.3f}"
    assert together in page
    assert (f"together {together}" in page) == (exchange == "open")
    assert ("Predictions for pool rows" in page) == (exchange == "open")
    assert ("Masked shares" in page) == (exchange == "summed")
    assert "The field" not in page


class Stop(BaseException):
    pass


def stopped_run(method):
    """Stops as the last party's first predictions, or its like, come in."""
    consortium = Consortium(pool=40)
    parties = consortium.parties() if method == "labels" else trio(pool=POOL[:60])
    shared = {"parties": list("abc"), "out": "run"}
    strategy = PredictionSharing(**shared, exchange="summed" if method == "summed" else "sealed")
    if method == "labels":
        strategy = LabelSharing(**shared, oracle=consortium.oracle, exchange="sealed")
    if method == "votes":
        strategy = PrivateSharing(**shared, classes=list(range(10)))

    def stop(name, request, reply):
        if name == "c" and (request.category == "train" or method == "greeting"):
            raise Stop

    with pytest.raises(Stop):
        Wire(parties, stop, folder=Path("run/parties")).start(strategy)


@pytest.mark.parametrize(
    ("method", "words"),
    [
        (
            "sealed",
            ["prediction sharing, sealed exchange", "encrypted messages carry its predictions"],
        ),
        ("summed", ["prediction sharing, summed exchange", "Masked shares of a sum"]),
        ("labels", ["label sharing, sealed exchange", "The size and fingerprint of its pool"]),
        ("votes", ["private sharing, summed", "votes, with noise", "one run at epsilon 9.219"]),
        ("greeting", ["The names of its classes"]),
    ],
)
def test_a_stopped_run_still_has_its_record_of_what_left(method, words):
    stopped_run(method)
    ways = [["run", "--party", "a"], ["run/parties/a"], ["run/parties", "--party", "a"]]
    ways += [[folder] for folder in Path("run/parties/a").glob("run-*")]
    for way in ways:
        done = cli("report", *way, "--out", "own.html")
        assert done.exit_code == 0, done.stderr
        page = Page("own.html").words
        assert [part for part in ["didn't finish", *words] if part not in page] == []
    assert "add --party NAME" in cli("report", "run").stderr


def test_a_sites_file_gives_the_page_of_its_latest_run_even_if_that_stopped(tmp_path):
    def stop(name, request, reply):
        if request.category == "train":
            raise Stop

    sites = Sites(tmp_path / "farm", ["tree", "bayes"], small=True)
    for name in sites.names:
        sites.write_site(name)
    parties = [Site.read(sites.file(name)).party() for name in sites.names]
    strategy = PredictionSharing(
        parties=sites.names, rounds=1, block=2, exchange="sealed", keep_own=False
    )
    Wire(parties, folder=sites.folder / "state").start(strategy)
    cli("report", sites.file("tree"), "--out", "finished.html")
    with (sites.folder / "state/tree/audit.jsonl").open("a") as log:
        log.write('{"format": 2, "ti')
    with pytest.raises(Stop):
        Wire(parties, stop, folder=sites.folder / "state").start(strategy)
    cli("report", sites.file("tree"), "--out", "stopped.html")

    finished, stopped = (Page(f"{name}.html").words for name in ("finished", "stopped"))
    assert "didn't finish" not in finished
    assert "0 is spent. What is left buys one run at epsilon 10." in finished
    for part in ("didn't finish", "The names of its classes", "1 of the log's lines can't be"):
        assert part in stopped


def test_a_site_writes_its_page_without_matplotlib(digits):
    shutil.copytree(digits.folder / "parties/a", "a")
    program = (
        "import sys, pathlib; from flower_cl.runtime import responder;"
        "responder.write_site_report_if_possible(next(pathlib.Path('a').glob('run-*')));"
        "print('matplotlib' in sys.modules)"
    )
    done = run(sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}); {program}")
    assert done.stdout.strip() == "False", done.stderr
    assert "Reliability" in Page(next(Path("a").glob("*/report.html"))).text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "no such file or folder"),
        (["."], "holds no finished run"),
        ([".", "--out", "model.zip"], "ends in .html"),
    ],
)
def test_the_command_names_what_is_wrong(words, message):
    done = cli("report", *words)
    assert (done.exit_code, message in done.stderr) == (1, True)
