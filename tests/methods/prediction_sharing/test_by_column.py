"""Several labels or numbers a row: each column is aggregated, judged and chosen by itself."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neighbors import KNeighborsRegressor

from flower_cl import (
    DSFL,
    CollectiveLearning,
    Disclosure,
    FedCT,
    FedMD,
    Party,
    PredictionSharing,
    SetupError,
    simulate,
)
from flower_cl.methods.prediction_sharing.by_task import MATHS
from flower_cl.methods.prediction_sharing.heard import SenderPredictions, build_heard
from flower_cl.methods.prediction_sharing.training import PseudoLabels
from flower_cl.tasks.columns import MultiLabel, MultiOutput
from tests.cheats import AGGREGATOR
from tests.helpers import Wire

pytestmark = pytest.mark.usefixtures("no_reports")

RNG = np.random.RandomState(0)
ROWS = RNG.normal(size=(1500, 4))
SIGNALS = pd.DataFrame(ROWS[:, :3] + 0.3 * RNG.normal(size=(1500, 3)), columns=list("abc"))
LABELS = (SIGNALS > 0.3).astype(float)
NUMBERS = SIGNALS * [1e-6, 1, 1e6]
POOL, TEST = ROWS[800:920], slice(1000, None)
NAN = np.nan


def party(number, columns, table=LABELS, size=80, **more):
    own = slice(100 * number, 100 * number + size)
    are_labels = table.max().max() == 1
    model = more.pop("model", LogisticRegression() if are_labels else Ridge())
    more["task"] = "multi-label" if are_labels else "multi-output"
    return Party(f"p{number}", model, (ROWS[own], table[list(columns)][own]), **more)


def run(parties, kind=PredictionSharing, rounds=1, more=None, **settings):
    strategy = kind(rounds=rounds, block=2, **settings)
    return simulate(strategy, parties, POOL, workers=1, **(more or {}))


def predicted(result, name):
    model = result.models[name]
    return pd.DataFrame(model.outputs(ROWS[TEST]), columns=model.classes_)


def auc(result, name, column):
    return roc_auc_score(LABELS[column][TEST], predicted(result, name)[column])


def aggregated(senders, kind, **changes):
    heard = build_heard("a", 0, dict.fromkeys(senders, 1.0), senders, "custom", kind)
    aggregator = AGGREGATOR.model_copy(update={"task": kind.name, **changes})
    return aggregator.aggregate([heard])[0]


@pytest.mark.parametrize("rule", ["class-wise", "score", "even", "agreement", "robust"])
@pytest.mark.parametrize("kind", [MultiLabel("wxyz"), MultiOutput("wxyz")], ids=str)
@pytest.mark.parametrize("counted", [True, False])
def test_a_sender_has_no_weight_in_a_column_that_it_lacks(rule, kind, counted):
    def sent(values, counts, second_hand):
        return SenderPredictions(
            np.tile(values, (5, 1)), 0.7, counts * counted, None, None, second_hand
        )

    senders = {
        "a": sent([0.2, 0.9, NAN, NAN], [50, 0, 0, 0], [1]),
        "b": sent([0.2, 0.4, NAN, NAN], [50, 50, 0, 0], None),
        "c": sent([NAN, 0.9, 0.6, NAN], [0, 0, 0, 0], [1, 2]),
    }
    targets = aggregated(senders, kind, consensus=rule)
    np.testing.assert_allclose(targets, np.tile([0.2, 0.4, 0.6, NAN], (5, 1)), rtol=1e-5)


@pytest.mark.parametrize("exchange", ["sealed", "open", "summed"])
def test_each_party_learns_the_labels_that_it_never_had(exchange):
    table = LABELS.assign(nobody=NAN)
    parties = [party(0, "ab"), party(1, ["b", "c", "nobody"], table), party(2, "c")]
    result = run([*parties, Party("new", LogisticRegression())], rounds=2, exchange=exchange)
    for name in ("p0", "p1", "p2", "new"):
        assert min(auc(result, name, column) for column in "abc") > 0.9
        assert predicted(result, name)["nobody"].isna().all()
        assert predicted(result, name)["a"].mean() == pytest.approx(LABELS["a"].mean(), abs=0.1)


@pytest.mark.parametrize("settings", [{"exchange": "summed"}, {"precision": "float16"}], ids=str)
def test_numbers_keep_their_own_scales(settings):
    parties = [party(i, columns, NUMBERS) for i, columns in enumerate(["ab", "bc", "ca"])]
    result = run(parties, **settings)
    for name in result.models:
        assert r2_score(NUMBERS[TEST], predicted(result, name)[list("abc")]) > 0.85


def test_a_label_travels_along_a_path_without_counts():
    quiet = {"disclosure": Disclosure(class_counts=False)}
    parties = [party(i, columns, **quiet) for i, columns in enumerate("abbc")]
    path = nx.path_graph([x.name for x in parties])
    early, late = (run(parties, rounds=rounds, graph=path, teacher=False) for rounds in (2, 3))
    assert predicted(early, "p3")["a"].isna().all()
    assert min(auc(late, "p3", "a"), auc(late, "p0", "c")) > 0.9


@pytest.mark.parametrize(
    ("table", "spoilt", "fault"),
    [
        (LABELS, LABELS.assign(a=1 - LABELS["a"]), "reversed"),
        (NUMBERS, NUMBERS.assign(a=1000 * NUMBERS["a"]), "scale"),
        (NUMBERS, NUMBERS.assign(a=1e-6 * ROWS[:, 3]), "unrelated"),
    ],
    ids=["reversed", "scale", "noise"],
)
def test_a_partner_is_left_out_of_its_one_bad_column(table, spoilt, fault, decisions):
    result = run([party(0, "ab", table), party(1, "abc", spoilt)], rounds=2)
    columns = decisions["p0"].columns
    assert [columns[x].left_out for x in "abc"] == [{"p1": fault}, {}, {}]
    assert (columns["a"].verdict, columns["c"].verdict) == ("kept its own", "gained")
    assert decisions["p0"].left_out == {}
    alone = run([party(0, "ab", table), party(1, "abc", spoilt)], rounds=0)
    np.testing.assert_allclose(predicted(result, "p0")["a"], predicted(alone, "p0")["a"], rtol=1e-5)


def test_in_a_sum_the_last_check_keeps_a_spoilt_column_and_takes_the_rest(decisions):
    spoilt = NUMBERS.assign(a=-NUMBERS["a"])
    weak = party(0, "ab", NUMBERS, size=30, model=KNeighborsRegressor(10))
    result = run([weak, party(1, "ab", spoilt), party(2, "ab", spoilt)], exchange="summed")
    assert decisions["p0"].columns["a"].verdict == "kept its own"
    assert decisions["p0"].columns["b"].verdict == decisions["p0"].verdict == "gained"
    assert r2_score(NUMBERS["a"][TEST], predicted(result, "p0")["a"]) > 0.3


def test_a_party_has_kept_its_own_only_if_it_did_in_every_column(decisions):
    test = (ROWS[TEST], LABELS[["a", "b"]][TEST])
    result = run([party(0, "ab"), party(1, "ab", 1 - LABELS)], more={"test": test})
    assert decisions["p0"].left_out == {"p1": "reversed"}
    assert result.summary["parties"]["p0"]["kept_own"]
    assert result.scores["together"]["p0"] == result.scores["alone"]["p0"]


@pytest.mark.parametrize("kind", [CollectiveLearning, FedMD, DSFL])
def test_the_papers_methods_take_several_labels(kind):
    result = run([party(0, "ab"), party(1, "bc")], kind, batch_size=64)
    assert auc(result, "p0", "c") > 0.9


def test_sending_only_labels_is_refused():
    with pytest.raises(SetupError, match="is for classes, not multi-label"):
        run([party(0, "ab"), party(1, "bc")], FedCT)


@pytest.mark.parametrize("exchange", ["sealed", "open"])
def test_a_user_s_rule_can_t_turn_a_missing_label_into_a_no(exchange):
    parties = [party(0, ["a", "nobody"], LABELS.assign(nobody=NAN)), party(1, "bc")]

    def by(rule):
        return run(parties, exchange=exchange, consensus=lambda x: rule(x.predictions, axis=0))

    result = by(np.nansum)
    assert auc(result, "p0", "c") > 0.9
    assert predicted(result, "p1")["nobody"].isna().all()
    with pytest.raises(Exception, match=r"np\.nanmedian"):
        by(np.median)


def test_a_party_that_is_rebuilt_for_each_message_ends_the_same():
    gaps = LABELS.mask((np.random.RandomState(0).rand(*LABELS.shape) < 0.3) & [True, False, True])
    test = (ROWS[TEST], LABELS[TEST])
    parties = [
        party(i, columns, gaps, pool=POOL, test=test, serves="own")
        for i, columns in enumerate(["ab", "bc"])
    ]
    strategy = PredictionSharing(rounds=2, block=2, exchange="open", parties=["p0", "p1"])
    live = simulate(strategy, parties, workers=1)
    wire = Wire(parties)
    wire.start(strategy)
    outcomes = {name: reply for name, _, reply in wire.log if hasattr(reply, "together")}
    assert {x: y.together for x, y in outcomes.items()} == live.scores["together"].to_dict()


def test_a_later_run_keeps_what_was_learned_and_adds_a_column(tmp_path):
    first = [party(0, "a"), party(1, "b")]
    run(first, more={"out": tmp_path / "first"})
    later = {"start_from": tmp_path / "first", "more": {"out": tmp_path / "later"}}
    result = run([first[0], party(2, "c")], **later)
    assert min(auc(result, name, column) for name in ("p0", "p2") for column in "abc") > 0.9


def test_unlabeled_rows_are_left_with_a_warning():
    with pytest.warns(UserWarning, match="unlabeled rows are not used: .*multi-label"):
        run([party(0, "ab", unlabeled=ROWS[:50])], rounds=0)


def test_a_row_keeps_a_column_that_its_newer_pseudo_label_lacks():
    older = PseudoLabels(np.array([3]), np.array([[0.1, 0.2, NAN]]))
    newer = older.updated(np.array([5, 3]), np.array([[0.5, NAN, NAN], [0.3, NAN, NAN]]), most=9)
    np.testing.assert_array_equal(newer.targets, [[0.3, 0.2, NAN], [0.5, NAN, NAN]])


def test_a_change_in_any_one_column_is_something_to_learn():
    known = np.array([[0, 0, NAN], [1e6, 1e-6, NAN]])
    change = MATHS["multi-output"].change
    assert change(known, known, known) == 0
    assert change(known, known, known * [1, 2, 1]) == pytest.approx(2)
    assert change(known, known, np.nan_to_num(known)) == np.inf


@pytest.mark.parametrize("columns", ["a", ["a", "b"]])
def test_a_party_may_have_validation_rows_and_no_train_rows(columns):
    labels = LABELS[columns].astype(int)
    parties = [
        Party("teacher", LogisticRegression(), (ROWS[:80], labels[:80])),
        Party("new", LogisticRegression(), validation=(ROWS[100:140], labels[100:140])),
    ]
    assert run(parties).models["new"].score(ROWS[TEST], labels[TEST]) > 0.8
