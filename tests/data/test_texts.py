"""Texts as rows: in a list, or in a column of a file."""

import pickle
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from flower_cl import C2AL, LabelSharing, Party, PredictionSharing, SetupError, load, simulate
from flower_cl.data.kinds import as_rows
from flower_cl.data.media.files import read_rows
from flower_cl.data.rows import Array
from flower_cl.data.tables.files import Roles
from flower_cl.data.tables.formats import TableFormat
from tests.helpers import cli, same_numbers

pytestmark = pytest.mark.usefixtures("no_reports")

WORDS = {
    "sky": ["rain", "cloud", "wind", "storm", "sun"],
    "food": ["bread", "soup", "rice", "salt", "café"],
}
_rng = np.random.RandomState(0)
LABELS = _rng.choice(list(WORDS), 160)
TEXTS = [
    f'So, "they" talked on and on about {" and ".join(_rng.choice(WORDS[x], 2))}' for x in LABELS
]
BRIEF = {"rounds": 2, "block": 3, "batch_size": 8}


def by_words():
    return make_pipeline(TfidfVectorizer(), MultinomialNB())


def run(models, form=list, strategy=None, **options):
    parties = [
        Party(name, model, (form(TEXTS[i:60:3]), LABELS[i:60:3]), ensemble=LogisticRegression())
        for i, (name, model) in enumerate(models.items())
    ]
    test = (form(TEXTS[120:]), LABELS[120:])
    strategy = strategy or PredictionSharing(**BRIEF)
    return simulate(strategy, parties, form(TEXTS[60:120]), test=test, **options)


def test_a_list_has_the_fingerprint_that_it_had_as_an_array():
    texts = [*TEXTS, None, " Padded. "] * 2  # more than one batch
    assert as_rows(texts, "").fingerprint() == Array(np.asarray(texts)).fingerprint()


def test_lists_arrays_and_series_give_the_same_numbers_and_bare_estimators_get_words():
    search = GridSearchCV(by_words(), {"multinomialnb__alpha": [1]}, cv=2)
    models = {"search": search, "bare": LogisticRegression(), "steps": SGDClassifier()}
    listed = run(models, out="run")

    assert (listed.scores["together"] > 0.9).all()
    same_numbers(listed, run(models, pd.Series))
    for name in ("search", "bare"):
        model = load("run").models[name]
        assert model.predict(np.array(["soup", "a storm"])).tolist() == ["food", "sky"]
        model.export(name)
        exported = joblib.load(f"{name}/model.joblib")
        assert np.allclose(exported.predict_proba(TEXTS), model.predict_proba(TEXTS), atol=1e-5)
    with pytest.raises(SetupError, match="a list of texts"):
        model.predict("one text")


@pytest.mark.parametrize("kind", [LabelSharing, C2AL])
def test_labels_are_shared_about_texts(kind):
    strategy = kind(oracle=lambda ids: LABELS[60:][ids], budget=20, batch_size=20)
    result = run({"a": by_words(), "b": LogisticRegression()}, strategy=strategy)
    assert (result.scores["together"] > 0.9).all()


def test_a_pipeline_for_texts_gets_a_tables_one_column_and_is_refused_several():
    result = run({"a": by_words()}, lambda texts: pd.DataFrame({"said": texts}))
    assert result.models["a"].predict(["rice"]).tolist() == ["food"]
    with pytest.raises(SetupError, match="text_column"):
        run({"a": by_words()}, lambda texts: pd.DataFrame({"said": texts, "by": "me"}))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_column_is_read_as_it_was_written_even_by_another_process(suffix):
    texts = [*TEXTS[:60], "two\nlines, and long enough to be put aside on disk", "NA", "007", ""]
    ids = [f"{number:050}" for number in range(len(texts))]
    table = pd.DataFrame({"key": ids, "Said": texts, "about": [None, *LABELS[1 : len(texts)]]})
    path = Path(f"texts.{suffix}")
    getattr(table, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)

    with pytest.warns(UserWarning, match="left out 1 of"):
        file = read_rows(path, TableFormat(text_column="said"), Roles("about", "key"), labeled=True)

    assert file.labels.tolist() == table["about"][1:].tolist()
    for rows in (file.cells, pickle.loads(pickle.dumps(file.cells))):
        assert rows.batch == texts[1:]
        assert rows.ids.tolist() == ids[1:]


def test_a_files_texts_stay_on_disk():
    texts = [f"{number} " + "word " * 2000 for number in range(1000)]
    pd.DataFrame({"said": texts}).to_csv("pool.csv", index=False)
    tracemalloc.start()
    file = read_rows(Path("pool.csv"), TableFormat(text_column="said"), Roles(), labeled=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < Path("pool.csv").stat().st_size / 3
    assert file.cells.take(np.array([999])).batch == [texts[999].strip()]


def test_a_scenario_names_its_column_and_gives_the_numbers_of_python():
    table = pd.DataFrame({"key": range(160), "said": TEXTS, "by": "me", "about": LABELS})
    parts = {"a": table[0:60:3], "b": table[1:60:3], "pool": table[60:120], "test": table[120:]}
    for name, part in parts.items():
        part.to_csv(f"{name}.csv", index=False)
    party = (
        '[[party]]\nname = "{0}"\ntrain = "{0}.csv"\nmodel = "sklearn.naive_bayes:MultinomialNB"\n'
    )
    Path("scenario.toml").write_text(
        "[strategy]\nrounds = 2\nblock = 3\nbatch_size = 8\n"
        '[data]\npool = "pool.csv"\ntest = "test.csv"\ntext_column = "said"\ntarget = "about"\n'
        'id = "key"\n' + party.format("a") + party.format("b")
    )

    assert cli("run", "scenario.toml", "--out", "run").exit_code == 0

    same_numbers(load("run"), run({"a": MultinomialNB(), "b": MultinomialNB()}))
    lines = cli("predict", "run", "test.csv", "--party", "a").stdout.splitlines()
    assert lines[1].startswith(f"120,{LABELS[120]},")
    refused = cli("run", "scenario.toml", "--set", "data.text_column=sad")
    assert "no column 'sad'. Did you mean 'said'?" in refused.stderr
