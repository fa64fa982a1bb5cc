"""The synthetic consortium of C2AL, by Z.-K. Chong, H. Ohsaki and B. Ng, arXiv:2403.18436.

c2al_paper.toml lists what the paper leaves open.
"""

import warnings
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

Labeled = tuple[NDArray[Any], NDArray[Any]]

BANDS = {"linear": 0.5, "forest": 0.6, "boosting": 0.7, "xgboost": 0.8}
"""Each party's base model has an AUC from this value to 0.1 more."""
PRIVATE = 4
OLD_ROWS = 100
POOL_ROWS = 1600
MOST_FITS = 20

# Unshuffled, the first nine columns carry the signal.
COMMON = [9, 10, 11, 12]
NOISE = [13, 14, 15, 16]
OTHERS = [*range(9), 17, 18, 19]


def learner(party: str, seed: int | None = None) -> Any:
    """A party's kind of model, for both its base model and its ensemble."""
    if party == "linear":
        return LogisticRegression(max_iter=1000)
    if party == "xgboost":
        return XGBClassifier(n_estimators=30, n_jobs=1, random_state=seed)
    if party == "forest":
        return RandomForestClassifier(n_estimators=30, random_state=seed)
    return GradientBoostingClassifier(n_estimators=30, random_state=seed)


def consortium(seed: int) -> dict[str, Any]:
    """A labeled pool and test set, and each party's columns and fitted base model."""
    rng = np.random.RandomState(seed)
    rows, labels = make_classification(
        3000, 20, n_informative=3, n_redundant=6, class_sep=0.7, shuffle=False, random_state=seed
    )
    ends = [*range(OLD_ROWS, 5 * OLD_ROWS, OLD_ROWS), 4 * OLD_ROWS + POOL_ROWS]
    *old, pool, test = ((rows[at], labels[at]) for at in np.split(rng.permutation(3000), ends))
    free = OTHERS
    pairs = {}
    fitted = {}
    for party, own in reversed(list(zip(BANDS, old, strict=True))):
        among = NOISE if party == "linear" else free
        pairs[party], fitted[party] = _in_band(party, among, own, pool, seed)
        free = [column for column in free if column not in pairs[party]]
    spare = iter(rng.permutation(free).tolist())
    parties = {}
    for party in BANDS:
        more = NOISE
        if party != "linear":
            more = [next(spare) for _ in range(PRIVATE - 2)]
        columns = list(dict.fromkeys([*pairs[party], *more, *COMMON]))
        first_two = ColumnTransformer([("pair", "passthrough", [0, 1])]).fit(rows[:, columns])
        parties[party] = {"columns": columns, "model": make_pipeline(first_two, fitted[party])}
    return {"pool": pool, "test": test, "parties": parties}


def _in_band(
    party: str, among: list[int], old: Labeled, pool: Labeled, seed: int
) -> tuple[list[int], Any]:
    """A model on two columns whose AUC on the pool is in the party's band, or else the nearest."""

    def distance(model: Any, pair: list[int]) -> float:
        predicted = model.fit(old[0][:, pair], old[1]).predict_proba(pool[0][:, pair])[:, 1]
        return abs(float(roc_auc_score(pool[1], predicted)) - (BANDS[party] + 0.05))

    pairs = [list(pair) for pair in combinations(among, 2)]
    pairs.sort(key=lambda pair: distance(QuadraticDiscriminantAnalysis(reg_param=0.01), pair))
    tried = []
    for pair in pairs[:MOST_FITS]:
        model = learner(party, seed)
        off = distance(model, pair)
        tried.append((off, pair, model))
        if off <= 0.05:
            break
    off, pair, model = min(tried, key=lambda one: one[0])
    if off > 0.05:
        warnings.warn(f"Seed {seed}: {party} misses its band by {off - 0.05:.3f}.", stacklevel=2)
    return pair, model
