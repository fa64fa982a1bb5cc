"""A small table of soils, small boosters, and a party that refits one as in a round."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from flower_cl import (
    Party,
)
from flower_cl.client.fitting import fit_context_of, trained_on
from flower_cl.core.seeds import repeatable
from flower_cl.data.holdings import weights_of
from flower_cl.learners.model import Model, learn_own
from flower_cl.party import holdings_of
from flower_cl.tasks import Task

SOILS = ("clay", "loam", "sand")
_rng = np.random.RandomState(0)
CODES = _rng.randint(3, size=300)
LABELS = np.array(SOILS)[CODES]
TABLE = pd.DataFrame(
    {
        "plot": np.array(["east", "west", "north"])[CODES],
        "soil ph": np.abs(2 * CODES + 1 + _rng.normal(0, 0.4, 300)),
        "zone": _rng.randint(3, size=300),
    }
)
INCOMPLETE = TABLE.assign(plot=TABLE["plot"].mask(_rng.rand(300) < 0.05))
NUMBERS = TABLE[["soil ph", "zone"]]
OWN = np.flatnonzero(CODES[:60] > 0)
"""The party has no clay."""
POOL, LATER = slice(100, 200), slice(200, 300)


def xgboost(**settings):
    from xgboost import XGBClassifier

    return XGBClassifier(**{"n_estimators": 6} | settings)


def lightgbm(**settings):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(**{"n_estimators": 8, "min_child_samples": 3} | settings)


def catboost(**settings):
    from catboost import CatBoostClassifier

    return CatBoostClassifier(iterations=6, depth=2, learning_rate=0.5, **settings)


def histogram(**settings):
    return HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=3, **settings)


def encoded(model):
    words = make_column_transformer((OneHotEncoder(), ["plot"]), remainder=StandardScaler())
    return make_pipeline(words, model)


def party(model, table=TABLE, **options):
    return Party("north", model, (table.iloc[OWN], LABELS[OWN]), pool=table[POOL], **options)


def refitted(model, table=TABLE, targets=None, threads=1, **options):
    """Trained alone, and then refitted to its own rows and the pool's, as in a round."""
    north = party(model, table, **options)
    held = holdings_of(north)
    own = held.train

    def build(prepare):
        task = Task(SOILS, seed=0)
        return Model.build(model, task, held.pool, own.rows, None, prepare, fit_context_of(north))

    with repeatable(0, threads):
        built = trained_on(own, build, None)
        if targets is None:
            targets = 0.55 * built.targets(LABELS[POOL]) + 0.15
        rows = built.features(pd.concat([table.iloc[OWN], table[POOL]]))
        weights = np.concatenate([weights_of(own), np.full(100, 0.9, np.float32)])
        targets = np.concatenate([built.targets(own.labels), targets])
        learn_own(built, rows, targets, weights, np.arange(len(OWN)))
    return built
