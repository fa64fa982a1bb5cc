"""By default a run smooths first predictions, allows for skew, and stops once nobody learns."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from flower_cl import DSFL, Disclosure, Party, PredictionSharing, load, simulate
from flower_cl.core.settings import amended
from flower_cl.evaluation.report.plots import over_seeds
from flower_cl.methods.prediction_sharing.class_mix import class_mix
from flower_cl.methods.prediction_sharing.heard import SenderPredictions, build_heard
from flower_cl.methods.prediction_sharing.weights import by_class
from flower_cl.tasks.classification import Classification
from tests.helpers import POOL, Wire, X, Y, own, same_scores
from tests.methods.prediction_sharing.helpers import sent_by

pytestmark = pytest.mark.usefixtures("no_reports")

QUICK = {"calibrate": False, "keep_own": False}
FEW_X, FEW_Y = X[Y < 4, 16:32], Y[Y < 4]
"""A task on which a refit takes little time: four digits, by a quarter of their pixels."""
FEW_POOL, FEW_TEST = FEW_X[120:220], (FEW_X[220:], FEW_Y[220:])


def first_sent(party, **settings):
    wire = Wire([party, amended(party, name="b")])
    wire.start(
        PredictionSharing(parties=["a", "b"], rounds=1, exchange="open", **QUICK, **settings)
    )
    return sent_by(wire, "a")[0].predictions


def tree(train, pool=POOL, **options):
    return Party("a", DecisionTreeClassifier(random_state=0), train, pool=pool, **options)


def test_a_small_party_predicts_better_for_smoothing():
    def accuracy(sent):
        return np.mean(sent.argmax(axis=1) == Y[400:800])

    plain = first_sent(tree(own(0)), smooth=False)
    assert accuracy(first_sent(tree(own(0)))) > accuracy(plain) + 0.02


def test_it_does_not_smooth_where_near_rows_are_of_any_class():
    rows = np.random.RandomState(0).normal(size=(600, 100))
    party = tree((rows[:200], rows[:200, 0] > 0), rows[200:])
    np.testing.assert_array_equal(first_sent(party), first_sent(party, smooth=False))


def test_it_does_not_smooth_by_private_columns_whose_distances_that_would_show():
    rows, labels = own(0)
    party = tree((pd.DataFrame(rows), labels), pd.DataFrame(POOL))
    assert set(np.unique(first_sent(party, match="id"))) == {0, 1}


def test_smoothing_does_not_tell_the_rows_of_a_party_that_withholds_its_counts():
    rows, labels = own(0)
    once, thrice = (rows, labels), (np.tile(rows, (3, 1)), np.tile(labels, 3))

    def sent(**options):
        return [first_sent(tree(x, **options), validation_share=0) for x in (once, thrice)]

    assert not np.allclose(*sent())
    np.testing.assert_allclose(*sent(disclosure=Disclosure(class_counts=False)))


def test_a_table_of_nothing_but_free_text_has_no_distances():
    table = pd.DataFrame({x: [f"{x} {i % 2} of {i}" for i in range(250)] for x in ("one", "two")})
    words = make_column_transformer((TfidfVectorizer(), "one"), (TfidfVectorizer(), "two"))
    model = make_pipeline(words, LogisticRegression())
    party = Party("a", model, (table[:50], np.arange(50) % 2), pool=table[50:])
    np.testing.assert_array_equal(first_sent(party), first_sent(party, smooth=False))


def test_a_large_block_is_smoothed_in_groups(monkeypatch):
    whole = first_sent(tree(own(0)))
    monkeypatch.setattr("flower_cl.methods.prediction_sharing.smoothing.GROUP_ROWS", 200)
    in_groups = first_sent(tree(own(0)))
    assert 0.8 < np.mean(in_groups.argmax(axis=1) == whole.argmax(axis=1)) < 1


@pytest.mark.parametrize(
    ("counts", "least", "most"),
    [([[90, 10]] * 3, 0.09, 0.11), ([[100, 0], [140, 0], [30, 30]], 0.2, 0.5)],
)
def test_class_counts_are_believed_as_far_as_the_parties_are_alike(counts, least, most):
    shares = np.array(counts) / np.sum(counts, axis=1, keepdims=True)
    sent = {str(i): SenderPredictions(np.tile(shares[i], (5, 1)), 0.8, counts[i]) for i in range(3)}
    heard = build_heard("0", 0, dict.fromkeys(sent, 1.0), sent, "custom", Classification([0, 1]))
    assert least < class_mix(heard, by_class(heard, 10))[1] < most


def refitting(**options):
    rows = {name: (FEW_X[i:120:3], FEW_Y[i:120:3]) for i, name in enumerate("abc")}
    return [
        Party(name, LogisticRegression(tol=0.01), train, **options) for name, train in rows.items()
    ]


def run(strategy, parties, **options):
    return simulate(strategy, parties, FEW_POOL, test=FEW_TEST, workers=1, **options)


@pytest.mark.parametrize("exchange", ["open", "sealed", "summed"])
def test_a_run_ends_once_its_parties_have_stopped_learning(exchange):
    short = run(PredictionSharing(exchange=exchange, **QUICK), refitting())
    full = run(PredictionSharing(exchange=exchange, rounds=12, **QUICK), refitting())
    assert (short.summary["rounds"], full.summary["rounds"]) == (5, 12)
    assert short.scores["together"].mean() > full.scores["together"].mean() - 0.03


def test_trackers_are_told_of_the_earlier_end():
    records = []
    run(PredictionSharing(trackers=[records.append], **QUICK), refitting())
    assert [(x["round"], x["rounds"]) for x in records[::3]][-3:] == [(3, 12), (4, 5), (5, 5)]


def test_a_party_that_withholds_its_scores_does_not_show_by_its_predictions_that_it_is_done():
    wire = Wire(refitting(pool=FEW_POOL, disclosure=Disclosure(scores=False)))
    wire.start(PredictionSharing(parties=list("abc"), exchange="open", **QUICK))
    assert len({sent.predictions.tobytes() for sent in sent_by(wire, "a")[:4]}) == 4


def test_a_seed_that_has_ended_still_counts_in_the_mean_curve():
    rows = pd.DataFrame({"seed": [0, 0, 1, 1, 1], "at": [0, 1, 0, 1, 2], "x": [0, 1, 0, 3, 3]})
    assert over_seeds(rows, "at", "x")["mean"].tolist() == [0, 2, 2]


def test_regression_ends_early_too():
    rows = np.random.RandomState(0).normal(size=(500, 4))
    numbers = rows.sum(axis=1) + np.random.RandomState(1).normal(size=500)
    parties = [
        Party(f"p{i}", LinearRegression(), (rows[i:90:3], numbers[i:90:3])) for i in range(3)
    ]
    assert simulate(PredictionSharing(), parties, rows[90:], workers=1).summary["rounds"] <= 4


@pytest.mark.parametrize(
    ("strategy", "parties"),
    [
        (PredictionSharing(graph=nx.path_graph("abc"), **QUICK), refitting()),
        (PredictionSharing(refit_rows=50, **QUICK), refitting()),
        (
            PredictionSharing(block=5, **QUICK),
            [*refitting(), Party("e", GaussianNB(), (FEW_X[220:260], FEW_Y[220:260]))],
        ),
        (PredictionSharing(**QUICK), refitting(disclosure=Disclosure(scores=False))),
        (DSFL(), refitting()),
    ],
)
def test_a_run_goes_on_while_more_rounds_may_help_or_nobody_can_tell(strategy, parties):
    assert simulate(strategy, parties, FEW_POOL, workers=1).summary["rounds"] == 12


@pytest.mark.parametrize("exchange", ["open", "summed"])
def test_a_run_that_stops_before_its_last_round_resumes_to_the_same_end(exchange):
    class Stopped(PredictionSharing):
        stops_in = 5

        def configure_train(self, server_round, *rest):
            if server_round == Stopped.stops_in:
                raise KeyboardInterrupt
            return super().configure_train(server_round, *rest)

    strategy = Stopped(exchange=exchange, **QUICK)
    with pytest.raises(KeyboardInterrupt):
        run(strategy, refitting(), out="run")
    Stopped.stops_in = None
    resumed = run(strategy, refitting(), out="run", resume=True)
    assert load("run").summary["rounds"] == 5
    same_scores(resumed, run(strategy, refitting()))
