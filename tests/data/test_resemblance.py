import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from flower_cl import Party
from flower_cl.client.pool_check import differences_from_pool
from tests.helpers import POOL, X, Y, cli


def customers(rows, seed):
    rng = np.random.RandomState(seed)
    age = rng.gamma(6, 4, rows).round() + 18
    return pd.DataFrame(
        {
            "age": age,
            "height": rng.normal(170, 9, rows),
            "balance": np.where(rng.rand(rows) < 0.2, 0, rng.lognormal(4 + age / 20, 1.5)).round(),
            "days": np.where(rng.rand(rows) < 0.8, -1, rng.randint(90, 400, rows)),
            "job": np.where(
                age > 62, "retired", rng.choice(["clerk", "blue-collar", "cook"], rows)
            ),
            "name": [f"customer {seed}-{row}" for row in range(rows)],
            "opened": pd.Timestamp(2000 + 9 * seed, 1, 1) + pd.to_timedelta(age, "D"),
        }
    )


SHARED = customers(3000, 0)
ALL = customers(3000, 1)
OWN = ALL[:100]


def differences(rows, pool=SHARED, role="train", **settings):
    labeled = {role: (rows, np.arange(len(rows)) % 2)}
    return differences_from_pool(Party("a", pool=pool, **labeled, **settings))


@pytest.mark.parametrize(
    "rows",
    [
        OWN,
        OWN[:3],
        ALL.nsmallest(100, "age"),
        ALL.nlargest(100, "age"),
        ALL.nlargest(300, "balance"),
        ALL.nsmallest(1000, "balance"),
        ALL[ALL["days"] > 0],
        OWN[["job", "age"]],
        OWN.assign(job=OWN["job"].str.upper() + " ", height=np.nan),
    ],
)
def test_any_slice_of_the_population_is_ordinary(rows):
    assert differences(rows) == []


@pytest.mark.parametrize("shape", [(64,), (1, 8, 8)])
def test_images_of_one_class_are_ordinary_and_another_scale_is_not(shape):
    pool = POOL.reshape(-1, *shape)
    for digit in range(10):
        assert differences(X[digit == Y].reshape(-1, *shape), pool) == []
    (found,) = differences(255 * X[:50].reshape(-1, *shape), pool)
    assert found.startswith("a value is typically 1")


@pytest.mark.parametrize(
    ("column", "factor"),
    [("age", 12), ("height", 0.01), ("height", 1 / 2.54), ("balance", 100), ("balance", 0.001)],
)
@pytest.mark.parametrize("role", ["train", "test"])
def test_a_column_in_other_units_is_named(column, factor, role):
    rows = ALL[ALL["age"] < 35][:100]
    rows = rows.assign(**{column: factor * rows[column]})
    (found,) = differences(rows, role=role)
    assert found.startswith(f"'{column}' is typically")
    assert f"in its {role} rows" in found
    assert differences(rows, role=role, columns=["job", "days"]) == []


def test_one_column_of_a_wide_array_is_named():
    rows = np.random.RandomState(0).lognormal(size=(400, 3000))
    rows[:60, 1234] *= 1000
    (found,) = differences(rows[:60], rows[60:])
    assert found.startswith("column 1234 is typically")


def test_a_category_in_another_spelling_is_named_with_the_pools():
    (found,) = differences(OWN.replace({"blue-collar": "Blue collar"}))
    assert found.startswith("'job' is 'blue collar' in 3")
    assert found.endswith("never in the pool, which has 'blue-collar'")


def test_case_counts_for_a_pipeline_which_gets_the_text_as_it_is():
    pipeline = make_pipeline(LogisticRegression())
    (found,) = differences(OWN.replace({"cook": "Cook"}), model=pipeline)
    assert "'Cook'" in found


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}, b"\xff"])
def test_cells_that_are_no_words_are_passed_over(cell):
    rows = OWN.assign(basket=[cell] * len(OWN))
    pipeline = make_pipeline(LogisticRegression())
    assert differences(rows, rows, model=pipeline) == []
    assert differences(rows, rows.assign(basket="empty"), model=pipeline) == []


def test_check_the_run_and_the_report_all_say_so():
    SHARED[["age", "height"]][:200].to_csv("pool.csv", index=False)
    own = OWN[["age", "height"]].assign(old=OWN["age"] > 40, height=OWN["height"] / 100)
    own.to_csv("own.csv", index=False)
    party = 'name = "a"\ntrain = "own.csv"\nmodel = "sklearn.naive_bayes:GaussianNB"\n'
    data = '[data]\npool = "pool.csv"\ntarget = "old"\n'
    Path("site.toml").write_text(f'{party}state = "state"\n{data}')
    Path("scenario.toml").write_text(f"[strategy]\nrounds = 0\n{data}[[party]]\n{party}")
    warning = "The pool doesn't resemble the rows of 'a': 'height' is typically 1.7"
    warnings.simplefilter("always")
    for file in ("site.toml", "scenario.toml"):
        done = cli("check", file)
        assert (done.exit_code, done.stderr.count(warning)) == (0, 1)
        assert "is ready" not in done.stdout
    done = cli("run", "scenario.toml", "--out", "run")
    assert warning in done.stderr
    assert warning in done.stdout
    assert warning in Path("run/report.html").read_text().replace("&#39;", "'")
