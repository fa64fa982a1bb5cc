"""The auxiliary teacher: what it adds to a party's predictions, and when it stays out of them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_circles
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from flower_cl import (
    DSFL,
    CollectiveLearning,
    FedCT,
    FedMD,
    Party,
    PredictionSharing,
    PrivateSharing,
    SetupError,
    load,
    load_scenario,
    simulate,
)
from flower_cl.methods.private_sharing.voting import Voter
from flower_cl.tasks.classification import round_probabilities
from tests.helpers import EXACT, Wire, textures
from tests.soak import rebuilding
from tests.soak.audit import private_config

pytestmark = pytest.mark.usefixtures("no_reports")

RINGS, RING = make_circles(700, noise=0.08, factor=0.5, random_state=0)
POOL, TEST = slice(200, 500), slice(500, None)


def sent(party, pool, rounds=1, **settings):
    """What a party sends for the whole pool in each round, while it learns from the mean."""
    kept = []

    def keep(heard):
        kept.append(heard.predictions[0])
        return heard.predictions.mean(axis=0)

    quick = {"smooth": False, "keep_own": False, "calibrate": False, "block": 1}
    strategy = PredictionSharing(
        consensus=keep, rounds=rounds, batch_size=len(pool), **quick, **settings
    )
    simulate(strategy, [party], pool, workers=1)
    return kept[-1]


def accuracy(predictions, truth):
    return np.mean(predictions.argmax(axis=1) == truth)


def linear(**more):
    return Party("a", LogisticRegression(), (RINGS[:100], RING[:100]), **more)


@pytest.mark.parametrize("exchange", ["sealed", "summed"])
def test_parties_with_linear_models_teach_a_peer_what_no_line_can_show(exchange):
    other = Party("b", LogisticRegression(), (RINGS[100:200], RING[100:200]))
    parties = [linear(), other, Party("c", KNeighborsClassifier())]
    shared = {"pool": RINGS[POOL], "test": (RINGS[TEST], RING[TEST]), "workers": 1}
    results = [
        simulate(PredictionSharing(rounds=2, teacher=on, exchange=exchange), parties, **shared)
        for on in (True, False)
    ]
    with_teachers, without = (result.scores["together"] for result in results)
    assert with_teachers["c"] > 0.97 > 0.75 > without["c"]
    assert with_teachers["a"] < 0.75  # it takes home its own kind of model


def test_it_teaches_numbers_too():
    radius = np.linalg.norm(RINGS, axis=1) * 1e6 + 1e9
    party = Party("a", LinearRegression(), (RINGS[:100], radius[:100]))
    errors = [sent(party, RINGS[POOL], teacher=on)[:, 0] - radius[POOL] for on in (True, False)]
    assert errors[0].std() < 0.4 * errors[1].std()


def test_it_knows_images_by_their_patches():
    images, stripes = textures(340)
    party = Party("a", LogisticRegression(), (images[:40], stripes[:40]))
    assert accuracy(sent(party, images[40:]), stripes[40:]) > 0.9
    assert accuracy(sent(party, images[40:], teacher=False), stripes[40:]) < 0.7


def test_rounds_bring_the_teachers_near_to_one_that_has_everyones_rows():
    rng = np.random.RandomState(0)
    centres = rng.normal(size=(60, 6))
    cluster = np.arange(1500) % 60
    rows, labels = centres[cluster] + rng.normal(0, 0.15, (1500, 6)), cluster % 3
    knows = [np.flatnonzero(cluster[:600] // 20 == third) for third in range(3)]
    parties = [
        Party(f"p{i}", LogisticRegression(), (rows[x], labels[x])) for i, x in enumerate(knows)
    ]
    votes = {}

    def mean(heard):
        votes[heard.round] = heard.predictions.mean(axis=0)
        return votes[heard.round]

    quick = {"keep_own": False, "calibrate": False, "block": 1, "batch_size": 900}
    simulate(PredictionSharing(consensus=mean, rounds=4, **quick), parties, rows[600:], workers=1)
    first, last = (accuracy(votes[x], labels[600:]) for x in (0, 3))
    assert last > 0.97 > 0.9 > first


# Where it has no share


def test_a_model_that_is_right_is_not_diluted():
    rows = np.random.RandomState(0).normal(size=(500, 12))
    party = Party("a", DecisionTreeClassifier(), (rows[:200], rows[:200, 3] > 0))
    np.testing.assert_array_equal(sent(party, rows[200:]), sent(party, rows[200:], teacher=False))


def test_a_pretrained_model_is_not_diluted_though_the_own_rows_favour_the_teacher():
    model = LogisticRegression().fit(RINGS[TEST], RING[TEST])
    party = replace(linear(validation=(RINGS[100:200], RING[100:200])), model=model)
    plain = sent(party, RINGS[POOL], teacher=False)
    np.testing.assert_array_equal(sent(party, RINGS[POOL]), plain)


def test_private_columns_get_no_teacher():
    pool = pd.DataFrame(RINGS[POOL], index=np.arange(300) + 1000)
    plain = sent(linear(), pool, match="id", teacher=False)
    np.testing.assert_array_equal(sent(linear(), pool, match="id"), plain)
    assert accuracy(sent(linear(), pool), RING[POOL]) > 0.95


def test_it_reads_only_the_partys_chosen_columns():
    rows = np.column_stack([RINGS[:, 0], RING])
    party = Party("a", LogisticRegression(), (rows[:100], RING[:100]), columns=[0])
    assert accuracy(sent(party, rows[POOL]), RING[POOL]) < 0.85


@pytest.mark.parametrize("form", [np.asarray, lambda rows: pd.DataFrame(rows).add_prefix("x")])
def test_it_does_not_read_a_column_that_a_pipeline_drops(form):
    dropping = make_pipeline(make_column_transformer(("passthrough", [0, 2])), LogisticRegression())

    def with_secret(secret):
        rows = np.insert(RINGS, 1, np.concatenate([secret[:100], 1 - RING[100:]]), axis=1)
        return sent(Party("a", dropping, (form(rows[:100]), RING[:100])), form(rows[POOL]), 2)

    np.testing.assert_array_equal(with_secret(RING), with_secret(np.arange(700)))
    assert accuracy(with_secret(RING), RING[POOL]) > 0.95


def test_rows_that_give_no_features_are_left_to_the_model():
    letters = np.random.RandomState(0).choice(list("ACGT"), (300, 30))
    table = pd.DataFrame({"dna": ["".join(row) for row in letters]})
    counting = make_column_transformer((CountVectorizer(analyzer="char"), "dna"))
    rich = (letters == "A").sum(axis=1) > 7
    party = Party("a", make_pipeline(counting, LogisticRegression()), (table[:60], rich[:60]))
    model = simulate(PredictionSharing(rounds=1), [party], table[60:], workers=1).models["a"]
    assert model.score(table[60:], rich[60:]) > 0.85


def test_it_learns_nothing_from_rows_of_no_weight():
    labels = np.concatenate([RING[:80], 1 - RING[80:200]])
    weights = {"sample_weight": np.arange(200) < 80}
    validation = (RINGS[TEST], RING[TEST])
    party = Party("a", LogisticRegression(), (RINGS[:200], labels), validation=validation)
    assert accuracy(sent(replace(party, fit_params=weights), RINGS[POOL]), RING[POOL]) > 0.95


@pytest.mark.parametrize("method", [CollectiveLearning, FedMD, DSFL, FedCT])
def test_the_papers_methods_have_none(method):
    assert not method().teacher


# What leaves, and what is kept


def test_its_part_is_coarse_even_where_the_models_predictions_are_exact():
    party = linear(disclosure=EXACT)
    by_model = sent(party, RINGS[POOL], teacher=False)[:, 1]
    mixed = sent(party, RINGS[POOL])
    shares = np.linspace(0.5, 1, 50_001)[:, None]
    by_teacher = (mixed[:, 1] - (1 - shares) * by_model) / shares
    levels = np.unique(round_probabilities(np.linspace([0, 1], [1, 0], 100_001))[:, 1])
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, by_teacher)
    assert np.abs(by_teacher - levels[nearest]).max(axis=1).min() < 1e-4


def test_a_peer_rebuilds_no_row_from_a_teachers_predictions():
    rng = np.random.RandomState(0)
    rows = rng.normal(size=(2020, rebuilding.COLUMNS))
    own, pool = rows[:20], rows[20:]
    party = Party("a", KNeighborsRegressor(15), (own, own.sum(axis=1)))
    predictions = sent(party, pool)[:, 0].astype(float)
    assert np.corrcoef(predictions, sent(party, pool, teacher=False)[:, 0])[0, 1] < 0.9
    guesses = rebuilding.guess_rows("SVR", pool, predictions, seed=0)
    assert rebuilding.count_rebuilt(own, guesses)[0] == 0


def shaken(rows):
    """A data set that changes its rows at random, as one with augmentation does."""
    import torch

    class Shaken(torch.utils.data.Dataset):
        def __len__(self):
            return len(rows)

        def __getitem__(self, place):
            return torch.tensor(rows[place]) + torch.randn(2) / 100

    return Shaken()


@pytest.mark.parametrize("form", [np.asarray, shaken])
def test_parties_that_are_rebuilt_for_each_message_send_what_live_ones_do(form):
    pool = form(RINGS[POOL])
    other = Party("b", LogisticRegression(), (RINGS[100:200], RING[100:200]), pool=pool)
    parties = [linear(pool=pool), other]
    settings = {"rounds": 3, "keep_own": False, "calibrate": False}
    live = simulate(PredictionSharing(**settings), parties, workers=1)
    wire = Wire(parties, folder="run/parties")
    wire.start(PredictionSharing(parties=["a", "b"], out="run", **settings))
    assert accuracy(wire.targets["a"][-1], RING[POOL]) > 0.95
    for name, model in load("run").models.items():
        expected = live.models[name].predict_proba(RINGS)
        np.testing.assert_array_equal(model.predict_proba(RINGS), expected)


# An encoder of the party's own


def noisy_rings():
    return np.hstack([RINGS, np.random.RandomState(0).normal(size=(700, 30))])


def radius_of(batch):
    return np.linalg.norm(np.asarray(batch)[:, :2], axis=1)


def test_an_encoder_takes_the_place_of_the_learned_features():
    rows = noisy_rings()
    party = Party("a", LogisticRegression(), (rows[:100], RING[:100]))
    assert accuracy(sent(party, rows[POOL]), RING[POOL]) < 0.75
    assert accuracy(sent(replace(party, embed=radius_of), rows[POOL]), RING[POOL]) > 0.95


def test_an_encoder_gets_texts_as_they_are_and_may_return_a_tensor():
    import torch

    texts = [f"{x:.3f} {y:.3f}" for x, y in RINGS]
    layer = torch.nn.Linear(2, 8)

    def embed(batch):
        assert isinstance(batch, list)
        return layer(torch.tensor([list(map(float, text.split())) for text in batch]))

    party = Party("a", LogisticRegression(), (texts[:100], RING[:100]), embed=embed)
    assert accuracy(sent(party, texts[POOL]), RING[POOL]) > 0.9


def test_a_faulty_encoder_is_refused_before_any_training(monkeypatch):
    monkeypatch.setattr(LogisticRegression, "fit", lambda *_, **__: pytest.fail("it trained"))
    with pytest.raises(SetupError, match="embed was given 2 rows"):
        sent(linear(embed=lambda batch: batch[:1]), RINGS[POOL])


def test_an_encoder_that_goes_unused_is_warned_of():
    never = linear(embed=lambda batch: pytest.fail("it was used"))
    with pytest.warns(UserWarning, match="a's embed is not used"):
        simulate(PredictionSharing(rounds=1, teacher=False), [never], RINGS[POOL], workers=1)
    pretrained = LogisticRegression().fit(RINGS[TEST] * 5 + 1, RING[TEST])
    with pytest.warns(UserWarning, match="a's embed is not used"):
        sent(replace(linear(embed=radius_of), model=pretrained), RINGS[POOL])


def test_an_encoder_has_no_part_in_private_votes():
    def votes(**more):
        voter = Voter(linear(pool=RINGS[POOL], **more), private_config(classes=[0, 1], rows=300))
        return voter.votes(voter.kernel(list(range(20))))

    np.testing.assert_array_equal(votes(embed=radius_of), votes())
    strategy = PrivateSharing(classes=[0, 1], exchange="open")
    with pytest.warns(UserWarning, match="a's embed is not used"):
        simulate(strategy, [linear(embed=radius_of), replace(linear(), name="b")], RINGS[POOL])


def test_a_scenario_names_an_encoder(tmp_path):
    path = tmp_path / "run.toml"
    party = '[[party]]\nname = "a"\nmodel = "sklearn.svm:SVC"\nembed = "numpy:sqrt"\n'
    path.write_text(f'[data]\ndataset = "digits"\n{party}')
    assert load_scenario(path).parties[0].embed is np.sqrt
