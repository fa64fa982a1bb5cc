"""How long an export takes to predict, against the same estimator in a plain Pipeline.

The plain Pipeline imputes, scales and one-hot encodes a table, and takes an array as it is. The
exported model comes from a real run with the default settings, so it also calibrates its
probabilities. Times are CPU time on one thread. The two are called in turns, and each one's figure
is the median of its repeats.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from flower_cl import Party, PredictionSharing, simulate
from simulations.benchmarks.harness import show

SIZES = (1, 50_000)
OWN_ROWS = 500
POOL_ROWS = 1000
CATEGORIES = {"region": 12, "crop": 6, "owner": 30, "irrigated": 2}
ESTIMATORS = {
    "logistic": LogisticRegression(max_iter=1000),
    "boosting": HistGradientBoostingClassifier(max_iter=30),
}
SECONDS_PER_REPEAT = 0.02


def array(size: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Make rows of 30 numbers, and labels of three classes."""
    rows = rng.normal(size=(size, 30))
    return rows, (rows[:, :3] + rng.normal(size=(size, 3))).argmax(axis=1)


def table(size: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Make a table of eight numbers and four categories. One cell in 20 is missing."""
    numbers, labels = array(size, rng)
    rows = pd.DataFrame(numbers[:, :8], columns=[f"measure {place}" for place in range(8)])
    for name, count in CATEGORIES.items():
        rows[name] = [f"{name} {code}" for code in rng.integers(count, size=size)]
    return rows.mask(rng.random(rows.shape) < 0.05), np.array(["clay", "loam", "sand"])[labels]


def dated_table(size: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Add a column of dates from five years to ``table``."""
    rows, labels = table(size, rng)
    return rows.assign(day=pd.to_datetime(rng.integers(18_000, 19_825, size), unit="D")), labels


def two_class_array(size: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Join two of the classes of ``array``."""
    rows, labels = array(size, rng)
    return rows, labels > 0


CASES = {
    "table": table,
    "dated-table": dated_table,
    "array": array,
    "two-class-array": two_class_array,
}


def plain_pipeline(estimator: Any, rows: Any) -> Any:
    """Put the estimator behind the preprocessing that a scikit-learn user would write."""
    if not isinstance(rows, pd.DataFrame):
        return make_pipeline(estimator)
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    parts = [
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), list(CATEGORIES)),
    ]
    if "day" in rows:
        parts.append((make_pipeline(FunctionTransformer(_date_parts), StandardScaler()), "day"))
    return make_pipeline(make_column_transformer(*parts), estimator)


def _date_parts(cells: "pd.Series[Any]") -> Any:
    when = pd.DatetimeIndex(cells)
    return np.column_stack([when.as_unit("s").astype(int), when.month, when.day_of_week, when.hour])


def exported(estimator: Any, own: list[tuple[Any, Any]], pool: Any) -> Any:
    """Run prediction sharing between two parties, and load the first one's export."""
    parties = [Party(name, estimator, rows) for name, rows in zip("ab", own, strict=True)]
    # keep_own could leave the party with the mean of two estimators, which is not the same model.
    result = simulate(PredictionSharing(rounds=1, keep_own=False), parties, pool, workers=1)
    with tempfile.TemporaryDirectory() as folder:
        result.models["a"].export(folder)
        return joblib.load(Path(folder, "model.joblib"))


def milliseconds(calls: dict[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """Time the calls in turns, and give the median CPU time of each."""
    slowest = max(_seconds(call, 1) for call in calls.values())  # which also warms them up
    count = max(round(SECONDS_PER_REPEAT / slowest), 1)
    times = [{name: _seconds(call, count) for name, call in calls.items()} for _ in range(repeats)]
    return {name: 1000 * statistics.median(one[name] for one in times) for name in calls}


def _seconds(call: Callable[[], Any], count: int) -> float:
    start = time.process_time()
    for _ in range(count):
        call()
    return (time.process_time() - start) / count


def measure(case: str, model: str, repeats: int) -> list[dict[str, Any]]:
    """Time one estimator on one kind of rows, for each method and number of rows."""
    rng = np.random.default_rng(0)
    make = CASES[case]
    own = [make(OWN_ROWS, rng) for _ in range(2)]
    pipelines = {
        "plain": plain_pipeline(clone(ESTIMATORS[model]), own[0][0]).fit(*own[0]),
        "export": exported(ESTIMATORS[model], own, make(POOL_ROWS, rng)[0]),
    }
    figures = []
    for size in SIZES:
        rows, _ = make(size, rng)
        if case == "dated-table":  # as pd.read_csv leaves them
            rows["day"] = rows["day"].dt.strftime("%Y-%m-%d")
        for method in ("predict_proba", "predict"):
            calls: dict[str, Callable[[], Any]] = {
                name: partial(getattr(one, method), rows) for name, one in pipelines.items()
            }
            about = {"case": case, "model": model, "method": method, "rows": size}
            figures.append(about | milliseconds(calls, repeats))
    return figures


def main() -> None:
    """Print each time in milliseconds, and the export's as a multiple of the plain Pipeline's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--models", nargs="+", choices=ESTIMATORS, default=list(ESTIMATORS))
    parser.add_argument("--repeats", type=int, default=9)
    args = parser.parse_args()
    with threadpool_limits(1):
        runs = [measure(case, model, args.repeats) for case in args.cases for model in args.models]
    times = pd.concat(map(pd.DataFrame, runs)).set_index(["case", "model", "method", "rows"])
    show("Milliseconds", times.assign(ratio=times["export"] / times["plain"]))


if __name__ == "__main__":
    main()
