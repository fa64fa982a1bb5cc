"""torch's and Hugging Face's data sets as rows."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from flower_cl import Party, PredictionSharing, SetupError, load_scenario, simulate
from flower_cl.data.kinds import as_rows, open_labeled
from tests.helpers import POOL, TEST, X, Y, net, own, quick, same_numbers

pytestmark = pytest.mark.usefixtures("no_reports")

BRIEF = {"rounds": 2, "block": 3, "batch_size": 8, "calibrate": False, "keep_own": False}


def tensors(*arrays):
    import torch

    return torch.utils.data.TensorDataset(*map(torch.tensor, arrays))


def dataset_of(size, item):
    import torch

    members = {"__len__": lambda _: size, "__getitem__": lambda _, position: item(position)}
    return type("Made", (torch.utils.data.Dataset,), members)()


def test_data_sets_give_the_numbers_of_their_arrays():
    def run(north, south, pool, test):
        parties = [
            Party("a", quick(net(), epochs=2), north),
            Party("b", LogisticRegression(), south),
        ]
        strategy = PredictionSharing(rounds=1, block=3, smooth=False)  # which only arrays get
        return simulate(strategy, parties, pool, test=test)

    as_arrays = run(own(0), own(1), POOL, TEST)
    mixed = run(tensors(*own(0)), own(1), tensors(POOL, Y[400:800]), tensors(*TEST))

    same_numbers(as_arrays, mixed)
    model = mixed.models["a"]
    assert np.array_equal(model.predict(tensors(POOL)), model.predict(POOL))
    assert as_rows(tensors(POOL), "").fingerprint() == as_rows(POOL, "").fingerprint()


def test_a_pool_is_hashed_once_and_then_a_round_reads_only_its_own_rows():
    size = 5000
    reads = Counter()
    by_round = []

    def item(position):
        reads[position] += 1
        return X[position % len(X)]

    def after_a_round(*_):
        by_round.append(reads.copy())
        reads.clear()

    parties = [Party(name, quick(net(), epochs=1), own(i)) for i, name in enumerate("ab")]
    strategy = PredictionSharing(**BRIEF | {"rounds": 3}, trackers=[after_a_round])
    simulate(strategy, parties, dataset_of(size, item), workers=1)

    first, *later = by_round
    assert len(first) == size
    assert Counter(first.values()).most_common(1)[0][0] == 1
    # A round learns one block of 3 steps of 8 rows, and predicts the next.
    assert [len(read) for read in later if read] == [48, 48, 24]


def test_rows_that_change_at_random_have_one_fingerprint():
    noisy = dataset_of(5, lambda position: X[position] + np.random.rand())
    assert as_rows(noisy, "").fingerprint() == as_rows(noisy, "").fingerprint()


def test_records_reach_inputs_by_field_and_without_their_label():
    from flower_cl import TorchLearner

    def records(rows, labels):
        return dataset_of(len(rows), lambda i: {"x": rows[i], "note": "n" * i, "label": labels[i]})

    def inputs(batch):
        assert sorted(batch) == ["note", "x"]
        return batch["x"]

    pool = records(POOL, Y)
    party = Party("a", TorchLearner(net(), inputs=inputs, epochs=1), records(*own(0)))
    assert len(simulate(PredictionSharing(**BRIEF), [party], pool).models["a"].predict(pool)) == 400
    with pytest.raises(SetupError, match="the fields 'x', 'note'"):
        simulate(PredictionSharing(**BRIEF), [Party("a", GaussianNB(), party.train)], pool)


def test_what_is_no_set_of_labeled_rows_is_refused():
    from torch.utils.data import ChainDataset, DataLoader

    refused = {
        "loader.dataset": DataLoader(tensors(X, Y)),
        "is a stream": ChainDataset([]),
        "has no labels": tensors(X),
        "items of 3 parts": tensors(X, X, Y),
        "Masks": tensors(X, np.zeros((len(X), 3, 3))),
    }
    for message, given in refused.items():
        with pytest.raises(SetupError, match=message):
            open_labeled(given, "train")


def test_hugging_face_sets_give_one_column_as_rows_and_their_classes_by_name():
    from datasets import ClassLabel, Dataset, DatasetDict

    columns = {"idx": [7, 8, 9], "text": ["a", "b", "c"], "mood": [1, 0, -1]}
    dataset = Dataset.from_dict(columns).cast_column("mood", ClassLabel(names=["sad", "glad"]))

    rows, labels = open_labeled(dataset, "train")

    assert (rows.batch, rows.ids.tolist()) == (["a", "b", "c"], [7, 8, 9])
    assert labels[:2].tolist() == ["glad", "sad"]
    assert labels[2] not in {"glad", "sad"}
    assert as_rows(dataset["text"], "").batch == rows.batch
    table = Dataset.from_dict({"height": [1.5], "town": ["Ur"], "label": [1]})
    assert as_rows(table, "").names == ["height", "town"]
    with pytest.raises(SetupError, match="the splits 'train'"):
        as_rows(DatasetDict(train=dataset), "The pool")


def test_a_scenario_names_a_saved_set_or_a_function():
    from datasets import Dataset

    Dataset.from_dict({"pixels": POOL, "label": Y[400:800]}).save_to_disk("pool")
    Path("my_rows.py").write_text(
        "from tests.data.test_datasets import own, tensors\ndef north():\n return tensors(*own(0))"
    )
    Path("scenario.toml").write_text(
        '[strategy]\nrounds = 1\nsmooth = false\n[data]\npool = "pool"\n[[party]]\nname = "a"\n'
        'train = "my_rows:north"\nmodel = "sklearn.linear_model:LogisticRegression"'
    )
    scenario = load_scenario("scenario.toml")

    from_file = simulate(scenario.strategy, scenario.parties, test=TEST)

    party = Party("a", LogisticRegression(), own(0))
    strategy = PredictionSharing(rounds=1, smooth=False)
    from_python = simulate(strategy, [party], POOL.astype(float), test=TEST)
    same_numbers(from_file, from_python)


def numbering(names, codes, **more):
    dataset = dataset_of(len(codes), lambda position: (X[position], codes[position]))
    vars(dataset).update(classes=names, **more)
    return dataset


def test_a_torch_sets_classes_go_by_its_own_names():
    from torch.utils.data import ConcatDataset, Subset

    north = numbering(["birch", "elm"], [1, 0, 1])
    south = numbering(None, [0, 5], class_to_idx={"ash": 0, "elm": 5})
    both = Subset(ConcatDataset([north, south]), [4, 3, 1])
    assert open_labeled(north, "train")[1].tolist() == ["elm", "birch", "elm"]
    assert open_labeled(both, "train")[1].tolist() == ["elm", "ash", "birch"]


def test_labels_that_are_not_numbered_by_the_names_stay_numbers():
    for dataset in (
        numbering(["a", "b", "c"], [1, 2], target_transform=abs),
        numbering(["a", "b"], [1, 2]),
        numbering([5, 1, 2], [1, 2]),
    ):
        assert open_labeled(dataset, "train")[1].tolist() == [1, 2]


def test_hugging_faces_names_hold_in_a_subset_and_in_a_feature():
    from datasets import ClassLabel, Dataset
    from torch.utils.data import Subset

    dataset = Dataset.from_dict({"size": [1, 2], "town": [1, 0], "label": [0, 1]})
    dataset = dataset.cast_column("town", ClassLabel(names=["Ur", "Kish"]))
    dataset = dataset.cast_column("label", ClassLabel(names=["1.1", "1.10"]))
    rows, labels = open_labeled(Subset(dataset, [1, 0]), "train")
    assert (rows.plain["town"].tolist(), labels.tolist()) == (["Ur", "Kish"], ["1.10", "1.1"])
