"""Each claim of docs/no-pool.md, and an attempt to break it."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

from flower_cl import Disclosure, Party, PredictionSharing, SetupError
from flower_cl.data.holdings import UNDRAWN
from flower_cl.methods.synthetic_pool.local import LocalRows
from flower_cl.methods.synthetic_pool.messages import SurveyConfig, SurveySum
from flower_cl.methods.synthetic_pool.names import read_names
from flower_cl.protocol.requests import GroupSecret, Hello, PeerKeys, RunConfig
from tests.cheats import Cheat, add, delivery, looks_random, prediction_config
from tests.helpers import POOL, Wire, trio
from tests.surveys import ABC, Surveyed, clinics, numbers, patients


def with_secrets(word, extreme, day):
    """Four rows of one party are like nobody else's."""
    trains = [patients(seed) for seed in range(3)]
    table, _ = trains[1]
    table.loc[:3, "ward"] = word
    table.loc[:3, "dose"] = extreme
    table.loc[4:7, "age"] = -int(extreme)
    table.loc[:3, "seen"] = pd.Timestamp(day)
    return trains


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    trains = with_secrets("Isolation", 987_654.321, "1931-05-17")
    return Surveyed(clinics(trains), tmp_path_factory.mktemp("sites"))


def test_rare_categories_and_extreme_values_leave_no_trace_even_in_the_sums(run):
    other = Surveyed(clinics(with_secrets("Prison", 5000, "1999-12-31")))
    assert run.sums() == other.sums()
    named = {json.loads(name)[1] for name in read_names(np.array(run.sums()[1]))}
    assert named == {"North", "South", "any", "vegan", "", True, False}


def test_no_real_row_and_no_rare_value_is_in_the_pool(run):
    pool = run.pool()
    real = pd.concat([party.train[0] for party in run.parties.values()])
    others = pd.concat([patients(seed)[0] for seed in range(3, 6)])
    assert len(pool.merge(real)) <= len(pool.merge(others)) + 2  # by chance, if it has no dose
    assert not pool["dose"].dropna().isin(real["dose"]).any()
    assert set(pool["ward"]) == {"North", "South"}
    assert pool["dose"].max() < 100
    assert pool["age"].min() > 0
    assert pool["seen"].min().year > 2020


def test_the_coordinator_reads_no_share_no_sum_no_name_and_no_hash_of_them(run):
    shares = [reply for _, reply in run.wire.exchanged(SurveySum) if reply.share is not None]
    assert len(shares) == 3 * len(run.sums()) > 0
    for start in range(0, len(shares), 3):
        of_one_sum = shares[start : start + 3]
        assert all(looks_random(x.share) for x in of_one_sum)
        assert looks_random(add(of_one_sum))
        assert looks_random(add(of_one_sum[:2]))
    assert {reply.fingerprint for _, reply in run.wire.exchanged(Hello)} == {UNDRAWN}
    for message in run.wire.raw:
        text = message.content["flower_cl"]["body"].encode()
        arrays = [array.data for array in message.content["flower_cl.arrays"].values()]
        assert not [x for x in (text, *arrays) for word in (b"North", b"smokes") if word in x]


def tags_for(rng, count):
    names = rng.choice(list("abcd"), 2, replace=False)
    table = pd.DataFrame(rng.randint(2, size=(count, 2)), columns=names, dtype=float)
    table.iloc[: rng.randint(count), 0] = np.nan
    return table


def outcomes_for(rng, count):
    return pd.DataFrame({"died": rng.rand(count) < 0.5, "days": 900 * rng.rand(count)})


@pytest.mark.parametrize(
    ("task", "labels_for"),
    [("multi-label", tags_for), ("multi-output", tags_for), ("survival", outcomes_for)],
)
def test_no_sum_depends_on_a_label_a_gap_an_event_or_a_time(task, labels_for):
    def sums(seed):
        rng = np.random.RandomState(seed)
        rows = [numbers(party)[0] for party in range(3)]
        trains = [(own, labels_for(rng, len(own))) for own in rows]
        return Surveyed(clinics(trains, task=task, model=model), f"sites{seed}").sums()

    model = GaussianNB() if task == "multi-label" else Ridge()
    if task == "survival":
        model = pytest.importorskip("sksurv.linear_model").CoxPHSurvivalAnalysis()
    assert sums(0) == sums(1) != []


def test_another_partys_label_column_is_refused_as_a_feature_before_any_sum():
    table = pd.DataFrame(numbers(0)[0] > 0, columns=list("xab")).astype(int)
    trains = [(table.drop(columns=own), table[own]) for own in ("a", "b", "b")]
    with pytest.raises(SetupError, match="set up wrongly"):
        Surveyed(clinics(trains, task="multi-label"), "refused")
    assert not list(Path("refused").rglob("survey.zip"))
    assert Surveyed(clinics(trains, task="multi-label", columns=["x"])).sums()


def test_the_sums_do_not_say_which_party_has_which_rows(run):
    first, second, third = (party.train for party in run.parties.values())
    assert Surveyed(clinics([third, first, second])).sums() == run.sums()


def test_only_train_rows_in_chosen_columns_that_three_parties_have_are_summed():
    def sums(seed):
        parties = []
        for place, name in enumerate(ABC):
            table, labels = patients(place)
            secret, _ = patients(seed)
            table = table[["age"]].assign(unseen=secret["age"])
            if name != "c":
                table = table.assign(pair=secret["age"], words=f"secret {seed}")
            held_out = table.assign(age=secret["age"]), labels
            chosen = {"columns": table.columns.drop("unseen"), "pool": "synthetic"}
            chosen |= {"validation": held_out, "test": held_out}
            parties.append(Party(name, GaussianNB(), (table, labels), **chosen))
        with pytest.warns(UserWarning, match="constant for 'pair', 'words'"):
            return Surveyed(parties, f"sites{seed}").sums()

    assert sums(5) == sums(6)


def test_a_party_that_withholds_its_class_counts_adds_nothing_about_its_labels():
    def sums(changed):
        trains = [numbers(seed) for seed in range(3)]
        trains[0][1][:changed] = 1
        parties = clinics(trains, disclosure=Disclosure(class_counts=False))
        return Surveyed(parties, f"sites{changed}").sums()

    assert sums(0) == sums(20)


def test_no_party_can_take_its_own_rows_from_a_class_and_be_left_with_a_few():
    rng = np.random.RandomState(0)
    for _ in range(300):
        counts = rng.choice([0, 0, 1, 2, 4, 5, 30], (3, 5))
        parties = [
            LocalRows({}, np.repeat(np.arange(1, 6), own)) for own in counts if own.sum() >= 10
        ]
        capped = sum(local.capped_counts(6) for local in parties)
        told = [np.bincount(local.groups(capped), minlength=6) for local in parties]
        for own in told:
            others = sum(told) - own
            assert ((others == 0) | (others >= 5)).all()


@pytest.mark.parametrize(
    ("trains", "reason", "sums"),
    [
        ([patients(0), patients(1)], "of two, each could take its own statistics", 0),
        ([patients(0), patients(1), patients(2, 9)], "at least 10 train rows each", 1),
        ([patients(0), patients(1), None], "A sum over fewer would hide nobody", 1),
    ],
)
def test_two_parties_sum_no_statistics_even_beside_a_third_with_no_rows(trains, reason, sums):
    wire = Wire(clinics(trains, test=patients(3)), folder="sites")
    with pytest.raises(SetupError) as refusal:
        wire.start(PredictionSharing(parties=ABC[: len(trains)]))
    logged = [path.read_text() for path in Path("sites").glob("*/last_error.txt")]
    assert reason in "".join([str(refusal.value), *logged])
    answers = [reply for _, reply in wire.exchanged(SurveySum, "a")]
    assert sum(hasattr(reply, "share") for reply in answers) == sums


def test_a_quorum_sums_over_nobody_less():
    parties = clinics([patients(seed) for seed in range(4)])
    parties[3] = dataclasses.replace(parties[3], model=None)
    wire = Wire(parties)
    with pytest.warns(UserWarning, match="quorum"), pytest.raises(SetupError, match="every party"):
        wire.start(PredictionSharing(parties=list("abcd"), quorum=3))
    assert not wire.exchanged(SurveyConfig)


def survey_config(parties=ABC):
    return SurveyConfig(parties=parties, nonce="first", seed=0, classes=["ill", "well"])


class SurveyCheat(Cheat):
    """Addresses a request to the survey, unless it is one that begins a run."""

    def ask(self, name, request, sequence):
        stage = None if isinstance(request, Hello | RunConfig) else "synthetic-pool"
        return self.send(self.nodes[name], request, sequence, stage)[1]


def test_a_site_with_a_real_pool_sums_nothing(tmp_path):
    with Wire(trio(pool=POOL), folder=tmp_path).running() as grid:
        cheat = SurveyCheat(grid, tmp_path)
        cheat.refused("a", survey_config(), 1, "pool", "its own pool isn't synthetic")


@pytest.fixture
def cheat(tmp_path):
    with Wire(clinics(), folder=tmp_path).running() as grid:
        yield SurveyCheat(grid, tmp_path)


def first_shares(cheat):
    keys = cheat.ask_all(survey_config(), 1)
    (envelope,) = cheat.ask_all(PeerKeys(keys=keys), 2)["a"].envelopes
    for name in ABC:
        cheat.ask(name, GroupSecret(delivery=delivery(envelope, "a", name, 2)), 3)
    return cheat.ask_all(SurveySum(total=None), 4)


def test_a_party_never_sends_predictions_for_its_own_rows_in_place_of_the_pool(cheat):
    run_config = prediction_config(classes=["ill", "well"], rows=50, nonce="first")
    cheat.refused("a", run_config, 1, "state-lost", "no sound survey.zip")
    first_shares(cheat)
    cheat.refused("a", run_config, 1, "state-lost", "no sound survey.zip")
    cheat.refused("a", Hello(method="label-sharing"), 0, "pool", "prediction-sharing only")
    by_id = Hello(method="prediction-sharing", exchange="sealed", match="common-ids")
    cheat.refused("a", by_id, 0, "pool", "no ids")
    profile = cheat.ask("a", Hello(method="prediction-sharing", exchange="sealed", outline=True), 0)
    assert (profile.rows, profile.fingerprint, profile.outline) == (2000, UNDRAWN, None)


def test_a_sum_can_be_neither_shrunk_nor_shifted_nor_asked_for_twice(cheat):
    cheat.refused("a", survey_config(["a", "b"]), 1, "few-parties", "would hide nobody")
    shares = first_shares(cheat)
    total = add(shares.values())
    shifted = total.copy()
    shifted[:1] += np.uint64(1)
    for wrong in (add([shares["a"], shares["b"]]), shifted, None):
        cheat.refused("a", SurveySum(total=wrong), 5, "bad-sum", "every party's")
    cheat.refused("a", SurveySum(total=total), 4, "rewound", "A second sum")
    once, again = (cheat.ask("a", SurveySum(total=total), 5) for _ in range(2))
    np.testing.assert_array_equal(once.share, again.share)
    cheat.refused("a", SurveySum(total=None), 4, "rewound", "A second sum")
    cheat.has_read_nothing()
