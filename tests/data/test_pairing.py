"""Each row gets its own label, and what can't be a row or a label is refused by name."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from flower_cl import Party, PredictionSharing, SetupError, load_scenario, simulate
from flower_cl.methods.private_sharing.rows import as_private_party
from flower_cl.party import holdings_of, identity
from flower_cl.runtime.job import Job

ROWS = pd.DataFrame({"size": [1.0, 2.0, 3.0]}, index=["c", "a", "b"])
LABELS = pd.Series({"a": 2, "b": 3, "c": 1})


def party(rows, labels, **options):
    return Party("p", GaussianNB(), (rows, labels), **{"pool": rows, **options})


def test_labels_and_weights_go_by_their_index():
    train = holdings_of(party(ROWS, LABELS, fit_params={"sample_weight": LABELS * 2})).train
    assert (train.labels.tolist(), train.weights.tolist()) == ([1, 2, 3], [2, 4, 6])


def test_labels_go_by_the_column_of_ids():
    held = holdings_of(party(ROWS.reset_index(names="key"), LABELS, pool_ids="key"))
    assert held.train.labels.tolist() == [1, 2, 3]


@pytest.mark.parametrize("index", [["c", "a", "b"], [2, 0, 1]])
def test_a_shared_test_set_keeps_its_pairs(index):
    rows, labels = ROWS.set_axis(index), pd.Series([1, 2, 3], index)
    shuffled = labels if index[0] == 2 else labels.sort_index()
    job = Job.assemble(PredictionSharing(), [party(rows, labels)], test=(rows, shuffled))
    assert holdings_of(job.parties[0]).test.labels.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("rows", "labels"), [([0, 1, 2], [7, 2, 5]), ([7, 2, 5], [0, 1, 2]), ([5, 5, 4], [5, 5, 4])]
)
def test_an_index_that_was_reset_or_is_the_same_pairs_by_position(rows, labels):
    held = holdings_of(party(ROWS.set_axis(rows), LABELS.set_axis(labels)))
    assert held.train.labels.tolist() == [2, 3, 1]


@pytest.mark.parametrize(
    ("rows", "labels", "problem"),
    [
        ([2, 0, 1], [0, 1, 2], "in another order"),
        ([5, 5, 4], [4, 5, 5], "in another order"),
        ([5, 6, 7], [6, 7, 8], "with partly other ids"),
    ],
)
def test_an_index_that_could_mean_either_is_refused(rows, labels, problem):
    with pytest.raises(SetupError, match=f"labels of train have an index.*{problem}"):
        identity(party(ROWS.set_axis(rows), LABELS.set_axis(labels)))


def test_in_private_sharing_a_row_with_no_label_changes_no_other():
    twin = as_private_party(party(ROWS, LABELS.rename({"b": "z"})))
    assert holdings_of(twin).given_train.labels.tolist() == [1, 2, None]


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (ROWS, [["a"], ["a", "b"], []], r"such as \['a'\], are lists of tags"),
        (ROWS, np.eye(4), r"3 rows, but labels of shape \(4, 4\)"),
        ([[1], [1, 2], [3]], [0, 1, 0], "rows differ in shape"),
        (pd.Series([[1], [1, 2], [3]]), [0, 1, 0], "lists or arrays"),
        (pd.DataFrame({"tags": [["a"], ["a", "b"], []]}), [0, 1, 0], "'tags' holds lists"),
    ],
)
def test_lists_in_place_of_values_are_refused(rows, labels, message):
    with pytest.raises(SetupError, match=message):
        simulate(PredictionSharing(), [party(rows, labels)])


def test_names_in_one_set_and_numbers_in_another_are_refused():
    with pytest.raises(SetupError, match=r"train has the labels 'ash', 'elm', and test has '0'"):
        identity(party(ROWS, ["ash", "elm", "ash"], test=(ROWS, [0, 1, 0])))


@pytest.mark.parametrize("text", ["Customer {} wants a refund.", "客户{}想要退款。"])
def test_sentences_are_no_classes_unless_the_party_says_so(text):
    rows, sentences = np.eye(30), [text.format(number) for number in range(30)]
    with pytest.raises(SetupError, match="free text: 30 different ones in 30 rows"):
        simulate(PredictionSharing(), [party(rows, sentences)])
    for sound in (party(rows, sentences, task="classification"), party(rows, sentences[:3] * 10)):
        assert len(Job.assemble(PredictionSharing(), [sound]).parties) == 1


def test_a_dataset_that_is_split_is_paired_by_its_index():
    Path("backwards.py").write_text(
        "import pandas as pd\n"
        "def rows():\n"
        "    table = pd.DataFrame({'x': [0, 1] * 30}, index=range(100, 160))\n"
        "    return table, table['x'][::-1].rename('y')\n"
    )
    Path("scenario.toml").write_text(
        '[data]\ndataset = "backwards:rows"\ntrain_rows = 10\n'
        '[[party]]\nname = "a"\nmodel = "sklearn.naive_bayes:GaussianNB"\n'
    )
    rows, labels = load_scenario("scenario.toml").parties[0].train
    assert rows["x"].tolist() == labels.tolist()
