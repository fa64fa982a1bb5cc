"""polars and Arrow tables, and sparse matrices, wherever rows are taken."""

import datetime
import decimal
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB, MultinomialNB

from flower_cl import (
    C2AL,
    LabelSharing,
    Party,
    PredictionSharing,
    SetupError,
    load,
    load_scenario,
    simulate,
)
from flower_cl.client.pool_check import differences_from_pool
from flower_cl.data.kinds import as_pandas, as_rows
from tests.helpers import POOL, TEST, X, Y, cli, own

pytestmark = pytest.mark.usefixtures("no_reports")

RNG = np.random.default_rng(0)
KIND = RNG.choice(["wet", "dry"], 120)
TABLE = pd.DataFrame(
    {
        "depth": np.where(RNG.random(120) < 0.1, np.nan, RNG.normal(2.0 * (KIND == "wet"))),
        "count": RNG.integers(50, size=120),
        "soil": RNG.choice(["clay", "sand", None], 120),
        "day": pd.to_datetime(RNG.integers(20_000, size=120), unit="D"),
    }
)
SHORT = {"rounds": 1, "block": 3, "calibrate": False, "keep_own": False}


def contained(container, frame):
    import polars as pl

    table = pa.Table.from_pandas(frame, preserve_index=False)
    if container == "arrow":
        return table
    if container == "batch":
        return table.to_batches()[0]
    return pl.from_arrow(table).lazy() if container == "lazy" else pl.from_arrow(table)


def run_on_tables(rows_as, labels_as):
    def labeled(rows, shift):
        return rows_as(TABLE[rows].iloc[:, np.roll(range(4), shift)]), labels_as(KIND[rows])

    party = Party(
        "a", LogisticRegression(), labeled(slice(30), 1), validation=labeled(slice(30, 50), 2)
    )
    pool = rows_as(TABLE[50:100])
    return simulate(PredictionSharing(**SHORT), [party], pool, test=labeled(slice(100, 120), 3))


@pytest.fixture(scope="module")
def by_pandas(no_reports, tmp_path_factory):
    result = run_on_tables(pd.DataFrame, pd.Series)
    folder = tmp_path_factory.mktemp("export")
    result.models["a"].export(folder)
    return result, joblib.load(folder / "model.joblib")


@pytest.mark.parametrize("container", ["polars", "lazy", "arrow", "batch"])
def test_columns_match_by_name_in_a_run_a_model_and_an_export(by_pandas, container):
    def labels_as(labels):
        table = contained(container, pd.DataFrame({"kind": labels}))
        return table if container == "lazy" else table["kind"]

    result = run_on_tables(lambda frame: contained(container, frame), labels_as)
    usual, exported = by_pandas
    pd.testing.assert_frame_equal(result.scores, usual.scores, check_exact=True)
    expected = usual.models["a"].predict_proba(TABLE)
    turned = contained(container, TABLE.iloc[:, ::-1])
    assert (result.models["a"].predict_proba(turned) == expected).all()
    np.testing.assert_allclose(exported.predict_proba(turned), expected, atol=1e-6)
    with pytest.raises(SetupError, match="no column 'soil'"):
        usual.models["a"].predict(contained(container, TABLE.drop(columns="soil")))


def test_each_type_of_column_keeps_its_kind_and_its_missing_values():
    import polars as pl

    noon = datetime.datetime(2025, 1, 2, 12, tzinfo=datetime.UTC)
    table = pl.DataFrame(
        {
            "price": [decimal.Decimal("1.25"), None],
            "whole": [3, None],
            "day": [noon.date(), None],
            "time": pl.Series([noon, None]).dt.convert_time_zone("Asia/Tokyo"),
            "flag": [True, None],
            "grade": pl.Series(["low", None], dtype=pl.Enum(["low", "high"])),
            "farm": pl.Series(["north", None], dtype=pl.Categorical),
        }
    )
    rows = [as_rows(given, "rows") for given in (table, table.to_arrow())]
    assert rows[0].fingerprint() == rows[1].fingerprint()
    for read in rows:
        kinds = [column.kind for column in read.schema.values()]
        assert kinds == ["number"] * 2 + ["date"] * 2 + ["text"] * 3
        assert read.plain.iloc[0].tolist()[:4] == [1.25, 3, pd.Timestamp("2025-01-02"), noon]
        assert read.plain.iloc[1].isna().all()
        assert read.plain["grade"].cat.categories.tolist() == ["low", "high"]


def test_an_arrow_table_keeps_the_index_that_pandas_gave_it():
    read = as_pandas(pa.Table.from_pandas(TABLE.iloc[[9, 4, 7]]))
    assert (read.index.tolist(), read.columns.tolist()) == ([9, 4, 7], list(TABLE))


def test_label_sharing_takes_polars_ids_and_an_oracle_that_answers_in_arrow():
    keyed = TABLE.assign(key=range(120))
    parties = [
        Party(name, pool=contained("polars", rows), pool_ids="key", ensemble=LogisticRegression())
        for name, rows in {"a": keyed[["key", "depth"]][::-1], "b": keyed[["count", "key"]]}.items()
    ]
    result = simulate(LabelSharing(oracle=lambda ids: pa.array(KIND[ids]), budget=10), parties)
    assert (result.models["a"].predict(TABLE) == KIND).mean() > 0.7


# Sparse matrices

FORMATS = [
    f"{form}_{kind}"
    for form in ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"]
    for kind in ("matrix", "array")
]


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_the_same_rows(form):
    rows = as_rows(getattr(sparse, form)(X[:8]), "rows")
    assert rows.fingerprint() == as_rows(sparse.csr_array(X[:8].astype(float)), "").fingerprint()
    assert rows.fingerprint() != rows.take(np.arange(8)[::-1]).fingerprint()
    assert (rows.take(np.array([5, 2])).plain.toarray() == X[[5, 2]]).all()


def test_an_untidy_matrix_is_read_by_its_values_and_left_as_it_was():
    places = np.array([2, 0, 2, 1], np.int64), np.array([0, 4], np.int64)
    given = sparse.csr_array((np.array([1.0, 5, 2, 0]), *places), (1, 3))
    read = as_rows(given, "rows").plain
    assert (read.data.tolist(), read.indices.dtype) == ([5, 3], np.int32)
    assert (given.data.tolist(), given.indices.tolist()) == ([1, 5, 2, 0], [2, 0, 2, 1])


def test_sparse_rows_give_the_numbers_of_dense_ones_and_either_can_be_predicted(tmp_path):
    def run(form):
        rows, labels = own(0)
        party = Party("a", MultinomialNB(), (form(rows), labels), columns=np.arange(8, 60))
        strategy = PredictionSharing(**SHORT, smooth=False, teacher=False)  # whose axes differ
        return simulate(strategy, [party], form(POOL)).models["a"]

    models = {"dense": run(np.asarray), "sparse": run(sparse.coo_array)}
    expected = models["dense"].predict_proba(TEST[0])
    for name, model in models.items():
        model.export(tmp_path / name)
        for predictor in model, joblib.load(tmp_path / name / "model.joblib"):
            for rows in TEST[0], sparse.csc_array(TEST[0]):
                np.testing.assert_allclose(predictor.predict_proba(rows), expected, atol=1e-4)


@pytest.mark.parametrize("family", ["predictions", "labels", "c2al"])
def test_no_step_of_a_run_makes_a_dense_copy(family, monkeypatch):
    rows = sparse.hstack([sparse.csr_array(X[:400]), sparse.csr_array((400, 3000))], "csr")
    labels = np.isin(Y[:400], [0, 4, 6])

    def only_if_small(toarray):
        def guarded(matrix, *args, **kwargs):
            assert np.prod(matrix.shape) < 5 * rows.shape[1]
            return toarray(matrix, *args, **kwargs)

        return guarded

    for form in (sparse.csr_matrix, sparse.csr_array, sparse.csc_matrix, sparse.coo_matrix):
        monkeypatch.setattr(form, "toarray", only_if_small(form.toarray))
    bayes = MultinomialNB(alpha=0.01)
    models = {"a": bayes, "b": SGDClassifier(loss="log_loss")}
    parties = [
        Party(name, model, (rows[first:80:2], labels[first:80:2]), ensemble=bayes)
        for first, (name, model) in enumerate(models.items())
    ]
    buying = {"oracle": lambda ids: labels[80:300][ids], "budget": 20, "batch_size": 20}
    strategy = {
        "predictions": PredictionSharing(rounds=1, block=3),
        "labels": LabelSharing(**buying),
        "c2al": C2AL(**buying),
    }[family]
    simulate(strategy, parties, rows[80:300], test=(rows[300:], labels[300:]), out="run")
    risks = load("run").models["a"].predict_proba(rows[300:])[:, 1]
    assert roc_auc_score(labels[300:], risks) > 0.75


def test_hashing_and_comparing_with_the_pool_take_no_dense_memory():
    rows = sparse.hstack([sparse.csr_array(X[:400]), sparse.csr_array((400, 10**6))], "csr")
    tracemalloc.start()
    as_rows(rows, "rows").fingerprint()
    alike = differences_from_pool(Party("a", train=(rows[:50], Y[:50]), pool=rows))
    (found,) = differences_from_pool(Party("a", train=(255 * rows[:50], Y[:50]), pool=rows))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert alike == []
    assert "a value is typically" in found
    assert peak < 4 * 10**6  # one dense row


def test_what_cannot_be_sparse_is_refused_before_training():
    pool = sparse.csr_array(POOL)
    with pytest.raises(SetupError, match=r"GaussianNB takes no sparse rows.*toarray"):
        simulate(PredictionSharing(), [Party("a", GaussianNB(), own(0))], pool)
    mixed = [Party("a", MultinomialNB(), own(0), pool=POOL), Party("b", MultinomialNB(), own(1))]
    with pytest.raises(SetupError, match=r"match = \"id\".*'b' has sparse rows"):
        simulate(PredictionSharing(), mixed, pool)
    with pytest.raises(SetupError, match="two dimensions"):
        as_rows(sparse.coo_array([1, 0, 2]), "rows")


def test_a_scenario_reads_the_files_that_scipy_saves():
    sparse.save_npz("pool.npz", sparse.csc_array(POOL))
    sparse.save_npz("rows.npz", sparse.csr_matrix(own(0)[0]))
    np.savez("train.npz", **np.load("rows.npz"), y=own(0)[1])
    Path("s.toml").write_text(
        '[strategy]\nrounds = 1\nblock = 2\n[data]\npool = "pool.npz"\n[[party]]\nname = "a"\n'
        'train = "train.npz"\nmodel = "sklearn.naive_bayes:MultinomialNB"\n'
    )
    scenario = load_scenario("s.toml")
    assert sparse.issparse(scenario.parties[0].pool)
    simulate(scenario.strategy, scenario.parties, out="run")
    assert cli("predict", "run", "pool.npz", "--party", "a", "--out", "said.csv").exit_code == 0
    assert (pd.read_csv("said.csv")["prediction"] == Y[400:800]).mean() > 0.5

    np.savez("pool.npz", **dict(np.load("rows.npz")) | {"shape": [50, 3]})
    with pytest.raises(SetupError, match=r"pool\.npz is not a NumPy file"):
        load_scenario("s.toml")
