"""With several numbers or survival, a peer can rebuild neither a party's rows nor their times."""

import numpy as np
import pandas as pd
from sklearn.svm import SVR
from sksurv.linear_model import CoxPHSurvivalAnalysis

from flower_cl import Disclosure, Party, PredictionSharing, simulate
from flower_cl.data.records import observations_of
from tests.soak import rebuilding


def received(model, train, pool, predictions, **settings):
    """A party's first predictions, as its peer opens them. The coordinator asks for all at once."""
    kept = []

    def keep(heard):
        kept.append(heard.predictions[heard.names.index("me")].astype(float))
        return heard.predictions[0]

    parties = [
        Party("me", model, train, disclosure=Disclosure(predictions=predictions)),
        Party("peer", model, train),
    ]
    quick = {"refit_rows": 50, "keep_own": False, "teacher": False, "validation_share": 0.0}
    strategy = PredictionSharing(
        consensus=keep, rounds=1, block=1, batch_size=len(pool), **quick, **settings
    )
    simulate(strategy, parties, pool, workers=1)
    return kept[0]


def test_the_few_rows_of_a_rare_column_can_t_be_rebuilt(no_reports):
    (rows, numbers), _, pool = rebuilding.rows_and_pool(1000, seed=0)
    others = np.random.RandomState(1).normal(size=(200, rebuilding.COLUMNS))
    every_row = np.vstack([rows, others])
    labels = pd.DataFrame({"rare": pd.Series(numbers), "common": pd.Series(every_row[:, 0])})

    def rebuilt(predictions):
        sent = received(SVR(gamma=rebuilding.GAMMA), (every_row, labels), pool, predictions)
        guesses = rebuilding.guess_rows("SVR", pool, sent[:, 0], seed=0)
        return rebuilding.count_rebuilt(rows, guesses)[0]

    assert rebuilt("full") >= 10
    assert rebuilt("coarse") == 0


def test_asking_about_every_day_shows_no_patient_s_time(no_reports):
    rng = np.random.RandomState(0)
    rows, pool = rng.normal(size=(30, 2)), rng.normal(size=(60, 2))
    days = np.arange(1, 201)
    events = np.array([23, 45, 67, 88, 117, 171])

    def curves(event_days, predictions):
        labels = observations_of(np.arange(30) < 6, np.r_[event_days, np.full(24, 250)])
        model = CoxPHSurvivalAnalysis(alpha=1.0)
        return received(model, (rows, labels), pool, predictions, classes=days.tolist())

    def guessed(sent):
        steps = -np.diff(sent.mean(axis=0), prepend=1)
        return days[np.argsort(steps)[-len(events) :]]

    assert set(guessed(curves(events, "full"))) == set(events)
    coarse = curves(events, "coarse")
    assert len(set(guessed(coarse)) & set(events)) <= 1

    def bends(sent):
        hazards = np.diff(-np.log(sent).mean(axis=0), prepend=0)
        return days[:-1][np.abs(np.diff(hazards)) > 1e-5].tolist()

    assert len(bends(coarse)) < 16
    assert set(bends(curves(events + 3, "coarse"))) ^ set(bends(coarse)) <= set(range(events[0]))
