"""What the reports, the terminal and a site's papers say of several labels, numbers or survival."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sksurv.linear_model import CoxPHSurvivalAnalysis

from flower_cl import Party, PredictionSharing, Scenario, compare, simulate
from flower_cl.cli.display import show_results
from flower_cl.client.approval import Approval, Attempt, Terms
from flower_cl.client.approval_text import in_words
from flower_cl.data.records import observations_of, records_of
from flower_cl.evaluation.assessments import over_seeds
from flower_cl.evaluation.columns import by_label, clearly_lost
from flower_cl.evaluation.report.own_page import write_own_report
from flower_cl.evaluation.scores import as_text, lost, standings
from flower_cl.evaluation.statement import Statement
from flower_cl.evaluation.verdict import Verdict, decision_in_words
from flower_cl.metrics.assessment import Assessment, Decision, LabelColumn, Score, ScoredRows
from flower_cl.metrics.figures import figures_of
from flower_cl.metrics.scoring import Metric
from flower_cl.storage.stores import FolderStore
from tests.evaluation.pages import Page, log_line
from tests.helpers import cli
from tests.metrics.test_tasks import tags

pytestmark = pytest.mark.usefixtures("one_process")

NASTY = "<script>[red]b"
RNG = np.random.RandomState(0)
ROWS = RNG.randn(500, 3)
SIGNALS = ROWS + 0.5 * RNG.randn(500, 3)
TAGS = pd.DataFrame(SIGNALS > 0, columns=["a", NASTY, "c"]).astype(int)
NUMBERS = pd.DataFrame(SIGNALS * [1, 1000, 1], columns=TAGS.columns)
TIMES = observations_of(RNG.rand(500) < 0.7, 100 + 700 * np.exp(-SIGNALS[:, 0]))
ABOUT = {"party": "north", "family": "prediction-sharing", "exchange": "sealed", "rows": {}}


def two_parties(model, labels):
    """With a table of labels, "north" lacks the last column, and "south" the first."""
    own = [labels[:60], labels[60:120]]
    if isinstance(labels, pd.DataFrame):
        own = [own[0].iloc[:, :2], own[1].iloc[:, 1:]]
    shared = {"pool": ROWS[120:300], "test": (ROWS[300:], labels[300:])}
    return [
        Party("north", model, (ROWS[:60], own[0]), **shared),
        Party("south", model, (ROWS[60:120], own[1]), **shared),
    ]


def brief(**settings):
    return PredictionSharing(rounds=1, block=2, teacher=False, **settings)


def own_page(folder="run"):
    cli("report", folder, "--party", "north", "--out", "own.html")
    return Page("own.html")


def test_a_run_with_several_labels_is_shown_label_by_label(capsys):
    result = simulate(brief(), two_parties(LogisticRegression(), TAGS), out="run")
    north = result.by_label.loc["north"]
    assert north["had"].to_dict() == {"a": True, NASTY: True, "c": False}
    assert north["train_rows"].tolist() == [60, 60, 0]
    risks = result.predict_proba(ROWS[300:], "north")
    expected = roc_auc_score(TAGS[300:], risks, average=None)
    np.testing.assert_allclose(north["together"], expected, atol=1e-6)
    assert north.loc["c", ["alone", "change", "model"]].tolist() == [0.5, "gained", "together"]
    assert north["alone"].mean() == pytest.approx(result.scores["alone"]["north"])
    assert result.gains["own_gain"]["north"] == pytest.approx(north["gain"][:2].mean())

    show_results([result.summary], Path("run"))
    assert "own gain" in capsys.readouterr().out
    for page in Page("run/report.html"), own_page():
        assert NASTY in page.text
        assert "script" not in page.tags
        assert "own labels it went from" in page.words
        assert f"On the labels that it never had 0.500{expected[2]:.3f}" in page.words


def test_a_mean_loss_over_several_numbers_comes_with_a_warning():
    result = simulate(brief(metric="mae"), two_parties(Ridge(), NUMBERS), out="run")
    for text in repr(result), Page("run/report.html").words, own_page().words:
        assert "over targets with different scales says little" in text
        assert "in mixed units" in text


def test_survival_is_shown_by_risk_group_and_without_any_rows_time():
    result = simulate(brief(), two_parties(CoxPHSurvivalAnalysis(alpha=1), TIMES), out="run")
    assert result.by_label.empty
    assert result.gains["low"].notna().all()
    for page in Page("run/report.html"), own_page():
        for words in ("C-index", "integrated Brier score", "Survival by risk, together"):
            assert words in page.words
    (folder,) = Path("run/parties/north").glob("run-*")
    own = Assessment.restore(FolderStore(folder).read("assessment"))
    assert own.curves.times == result.summary["classes"]
    stored = own.model_dump_json() + Path("own.html").read_text()
    assert not [time for time in TIMES["time"] if f"{time:.6f}"[:-4] in stored]


@pytest.mark.parametrize(
    ("model", "labels"),
    [(LogisticRegression(), TAGS), (Ridge(), NUMBERS), (CoxPHSurvivalAnalysis(alpha=1), TIMES)],
    ids=["labels", "numbers", "survival"],
)
def test_a_comparison_pools_every_partys_rows_and_columns(model, labels):
    table = compare(Scenario(brief(), two_parties(model, labels)))
    assert table["flower"].isna().all()
    assert any("only for one class or one number" in note for note in table.attrs["notes"])
    assert table["pooled"].nunique() == 1
    assert (table["pooled"] > 0.7).all()
    if isinstance(labels, pd.DataFrame):
        assert (table["no_edges"] < table["pooled"] - 0.1).all()
    else:
        pooled = model.fit(ROWS[:120], labels[:120]).score(ROWS[300:], labels[300:])
        assert table["pooled"].iloc[0] == pytest.approx(pooled, abs=0.01)


def assessed(columns=3, rows=400):
    """A party that had only the first label, and is worse together on that one."""
    labels, kind, (weak, strong) = tags(rows, columns)
    alone = np.where(np.arange(columns) == 0, strong, np.nan)
    scored = ScoredRows(labels, kind, {"alone": alone, "together": weak})
    figures = figures_of(scored, Metric("auc"), records_of({"tag0": [0, 1]}))
    return Assessment(**ABOUT, task="multi-label", scored_on="test", **figures)


def summary_of(own):
    main = own.scores[0]
    scores = {"alone": main.alone, "together": main.together, "standalone": None}
    party = scores | {"scored_on": "test", "kept_own": False, "rounds_left_out": 0}
    return {"metric": "auc", "task": own.task, "parties": {"north": party}}


def test_a_gain_on_new_labels_does_not_hide_a_loss_on_its_own():
    own = assessed()
    summary = summary_of(own)
    table = standings([summary], {"north": own})
    assert lost(table)["north"]
    assert as_text(table).loc["north", "change"] == "gained, with warnings"
    verdict = Verdict.of(table, summary, {"north": own})
    assert f"to {own.own_score.together:.3f}, with a clear loss for 1." in verdict.answer
    assert verdict.alarms[0].startswith("'north' lost on its own labels, in AUC")

    at_coordinator = Verdict.of(standings([summary]), summary, {})
    assert any("could hide a loss on a party's own labels" in x for x in at_coordinator.caveats)


def test_among_many_labels_a_narrow_loss_is_put_down_to_chance():
    def column(gain):
        ends = {"low": gain - 0.02, "high": gain + 0.02}
        score = Score(metric="auc", alone=0.7, together=0.7 + gain, **ends)
        return LabelColumn(label=str(gain), had=True, score=score)

    for others, expected in ((0, ["-0.03", "-0.1"]), (998, ["-0.1"])):
        columns = [column(-0.03), column(-0.1), *[column(0)] * others]
        own = Assessment(**ABOUT, task="multi-label", columns=columns)
        assert [x.label for x in clearly_lost(own)] == expected


def test_a_page_of_many_labels_begins_with_the_least_gain_and_has_them_all():
    store = FolderStore(Path("north/run-0"))
    store.write("assessment", assessed(columns=40, rows=100).dump())
    store.write("model", {})
    words = Page(write_own_report(Path("north/run-0"))).words
    assert "which is a loss" in words
    assert "Its model tag0yes" in words
    assert "The other labels (10)" in words
    assert all(f"tag{place}no" in words for place in range(1, 40))


def test_a_peer_that_was_left_out_of_one_label_is_named_with_it():
    everywhere = {"east": "unrelated"}
    columns = {
        "a": Decision(verdict="no clear change", why="", left_out=everywhere),
        "b": Decision(verdict="kept its own", why="", left_out=everywhere | {"west": "reversed"}),
    }
    decision = Decision(verdict="no clear change", why="so", left_out=everywhere, columns=columns)
    text = decision_in_words("north", decision)
    assert text.startswith("'north' saw no clear change: so. It left out 'east', whose")
    assert "For 'b' it left out 'west', whose predictions run against its labels" in text
    assert text.count("east") == 1


def test_seeds_are_averaged_label_by_label():
    kept, gained = (Decision(verdict=x, why="") for x in ("kept its own", "gained"))
    by_seed = [
        assessed(rows=rows).model_copy(
            update={"decision": gained.model_copy(update={"columns": {"tag0": verdict}})}
        )
        for rows, verdict in ((100, gained), (200, kept), (300, kept))
    ]
    mean = over_seeds(by_seed)
    table = by_label({"north": mean}).loc["north"]
    assert table["model"].tolist() == ["its own", "together", "together"]
    assert table["had"].tolist() == [True, False, False]
    gain = np.mean([own.own_score.gain for own in by_seed])
    assert (table["gain"]["tag0"], mean.own_score.gain) == pytest.approx((gain, gain))


@pytest.mark.parametrize(
    ("task", "phrase"),
    [
        (None, "The names of its classes"),
        ("multi-label", "The names of its label columns"),
        ("survival", "The power of two that is nearest to its rows' median time"),
    ],
)
def test_a_statement_says_what_a_site_listed(task, phrase):
    Path("north").mkdir()
    Path("north/audit.jsonl").write_text(log_line("Profile", {"task": task, "classes": [512]}))
    statement = Statement.read(Path("north"))
    assert phrase in statement.sent
    assert "unknown" not in statement.exposed


@pytest.mark.parametrize(
    ("task", "said", "unsaid"),
    [
        ("regression", ["How many train rows it has.", "quantile"], "names of"),
        ("multi-label", ["names of its label columns", "rows it has for each label"], "quantile"),
        ("multi-output", ["names of its target columns", "quantile", "one or two"], "each class"),
        ("survival", ["power of two", "rows had the event"], "names of"),
    ],
)
def test_an_owner_is_told_what_leaves_in_each_task(task, said, unsaid):
    settings = {"task": task, "exchange": "summed", "match": "rows", "start_from": None}
    terms = Terms(method="prediction-sharing", parties=["a"], settings=settings, most={"rounds": 1})
    proposal = Approval(terms=terms, disclosure={}, synthetic=False, attempts=[Attempt("a" * 12)])
    text = " ".join(in_words(proposal, Path("north")).split())
    assert all(phrase in text for phrase in said)
    assert unsaid not in text
