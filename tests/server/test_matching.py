"""Parties that hold the same pool in other forms, or only partly the same pool."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from flower_cl import (
    Disclosure,
    LabelSharing,
    Party,
    PredictionSharing,
    SetupError,
    load_scenario,
    simulate,
)
from flower_cl.core.settings import amended
from flower_cl.errors import PartiesFailed
from flower_cl.methods.prediction_sharing.messages import PredictionConfig, TrainRequest
from flower_cl.protocol.records import TEXT
from flower_cl.protocol.replies import KeyedDigests
from flower_cl.protocol.requests import Finish, Hello
from flower_cl.scenario.site import Site
from tests.helpers import POOL, TEST, Wire, own, same_scores
from tests.methods.label_sharing.helpers import LightConsortium

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")

WORLD = LightConsortium(pool=60, ids=[f"client-{number}" for number in range(60)])
NAMES = ["a", "b", "c"]
PARTLY = {"a": slice(0, 50), "b": slice(5, 60), "c": slice(3, 55)}
COMMON = dict.fromkeys(NAMES, slice(5, 50))


def short(**settings):
    usual = {"rounds": 2, "block": 2, "calibrate": False, "keep_own": False}
    return PredictionSharing(**usual | settings)


def viewers(kept=None, shuffled=False, **settings):
    parties = []
    for place, (name, columns) in enumerate(WORLD.columns.items()):
        pool = WORLD.pool[columns][(kept or {}).get(name, slice(None))]
        if shuffled:
            pool = pool.sample(frac=1, random_state=place)
        rows = slice(30 * place, 30 * place + 30)
        train = (WORLD.old[0][columns][rows].to_numpy(), WORLD.old[1][rows])
        common = {"pool": pool, "validation": WORLD.test, "prepare": False, **settings}
        parties.append(Party(name, GaussianNB(), train, **common))
    return parties


def answers(result):
    return [result.models[name].predict_proba(WORLD.test[0]).tolist() for name in NAMES]


@pytest.fixture(scope="module")
def in_order(no_reports):
    return simulate(short(match="id"), viewers())


@pytest.fixture(scope="module")
def cut_by_hand(no_reports):
    return simulate(short(match="id"), viewers(COMMON))


@pytest.mark.parametrize("exchange", ["open", "sealed"])
def test_the_order_of_a_partys_own_pool_changes_nothing(in_order, exchange):
    shuffled = simulate(short(match="id", exchange=exchange), viewers(shuffled=True))
    assert answers(shuffled) == answers(in_order)


def test_arrays_at_two_resolutions_are_matched_by_the_ids_that_come_with_them():
    def run(order, ids):
        coarse = Party(
            "coarse",
            GaussianNB(var_smoothing=0.1),
            (own(1)[0][:, ::2], own(1)[1]),
            pool=POOL[order][:, ::2],
            pool_ids=ids,
            test=(TEST[0][:, ::2], TEST[1]),
        )
        fine = Party("fine", GaussianNB(var_smoothing=0.1), own(0), pool=POOL, test=TEST)
        return simulate(short(match="id"), [coarse, fine])

    order = np.random.RandomState(0).permutation(len(POOL))
    by_position = run(slice(None), None)
    same_scores(run(order, order), by_position)
    assert run(order, None).scores.together["fine"] < by_position.scores.together["fine"]


def test_ids_in_counting_order_give_the_numbers_of_matching_by_rows():
    pool = WORLD.pool.reset_index(drop=True)
    shared = [amended(x, pool=pool, columns=WORLD.columns[x.name]) for x in viewers()]
    turned = [amended(party, pool=pool[::-1]) for party in shared]
    by_rows = simulate(short(teacher=False), shared)  # which private columns don't get
    assert answers(simulate(short(match="id"), turned)) == answers(by_rows)


def test_a_column_holds_the_ids_once_it_is_named(in_order):
    parties = [amended(x, pool=x.pool.reset_index(names="key")) for x in viewers(shuffled=True)]
    named = [amended(party, pool_ids="Key") for party in parties]
    assert answers(simulate(short(match="id"), named)) == answers(in_order)
    unnamed = [amended(party, columns=WORLD.columns[party.name]) for party in parties]
    with pytest.raises(SetupError, match=r"'a' and 'b', 'c' have no ids.*another order"):
        simulate(short(match="id", rounds=0), unnamed)


def with_column(name, first, second):
    """Two parties whose rows have no ids, but for this column."""
    pool = WORLD.pool.reset_index(drop=True)
    return [
        amended(party, pool=pool.assign(**{name: cells}), columns=WORLD.columns[party.name])
        for party, cells in zip(viewers(), (first, second), strict=False)
    ]


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("number", np.arange(60), np.arange(60.0)[::-1]),
        ("client", WORLD.pool.index, WORLD.pool.index + "0"),
        ("client_id", np.arange(60), np.arange(1, 61)),
    ],
    ids=["same values", "codes", "named so"],
)
@pytest.mark.filterwarnings("ignore:.*has no ids")
def test_positions_are_refused_where_a_column_of_ids_does_not_line_up(name, first, second):
    parties = with_column(name, first, second)
    with pytest.raises(SetupError, match="column that looks like ids"):
        simulate(short(match="id", rounds=0), parties)
    stated = [amended(party, pool_ids=range(60)) for party in parties]
    assert len(simulate(short(match="id", rounds=0), stated).models) == 2


@pytest.mark.parametrize("second", [np.arange(60), np.arange(60) * 7], ids=["same", "measured"])
def test_positions_hold_where_no_column_contradicts_them(second):
    with pytest.warns(UserWarning, match="matched by position. If 'income' holds them"):
        simulate(short(match="id", rounds=0), with_column("income", np.arange(60), second))


@pytest.mark.parametrize("exchange", ["open", "sealed", "summed"])
def test_common_ids_give_the_numbers_of_pools_that_were_cut_by_hand(cut_by_hand, exchange):
    strategy = short(match="common-ids", exchange=exchange)
    with pytest.warns(UserWarning, match="the 45 pool rows .* 5 of 'a', 10 of 'b', 7 of 'c'"):
        result = simulate(strategy, viewers(PARTLY, shuffled=True))
    assert result.summary["ids_left_out"] == {"pool": {"a": 5, "b": 10, "c": 7}}
    if exchange == "summed":
        cut_by_hand = simulate(short(match="id", exchange=exchange), viewers(COMMON))
    assert answers(result) == answers(cut_by_hand)


def label_parties(kept, tests):
    return [
        amended(
            party,
            pool=WORLD.pool[kept[party.name]],
            test=tuple(part[tests[party.name]] for part in WORLD.test),
        )
        for party in WORLD.parties()
    ]


@pytest.mark.filterwarnings("ignore:Using the")
def test_label_sharing_cuts_pools_and_test_sets_and_names_only_the_common_ids():
    settings = {"oracle": WORLD.truth, "budget": 10, "parties": NAMES}
    strategy = LabelSharing(match="common-ids", **settings)
    by_hand = simulate(LabelSharing(**settings), label_parties(COMMON, COMMON))
    result = simulate(amended(strategy, exchange="sealed"), label_parties(PARTLY, PARTLY))
    same_scores(result, by_hand)
    assert result.summary["ids_left_out"]["test"] == {"a": 5, "b": 10, "c": 7}

    wire = Wire(label_parties(PARTLY, PARTLY))
    with wire.running():
        strategy.check(wire)
    named = {key for key in WORLD.pool.index if f'"{key}"' in text_of(wire)}
    assert named == set(WORLD.pool.index[5:50])


def text_of(wire):
    return "".join(message.content.config_records[TEXT]["body"] for message in wire.raw)


@pytest.mark.filterwarnings("ignore:Using the")
@pytest.mark.parametrize(("match", "kept"), [("id", None), ("common-ids", PARTLY)])
def test_prediction_sharing_sends_no_id_and_tells_a_party_of_none_that_it_lacks(match, kept):
    wire = Wire(viewers(kept))
    with wire.running():
        short(match=match, parties=NAMES).check(wire)
    assert "client-" not in text_of(wire)
    for name in NAMES:
        profile = wire.exchanged(Hello, name)[1][1]
        ((config, _),) = wire.exchanged(PredictionConfig, name)
        assert profile.outline is None
        if match == "id":
            assert profile.digests is config.common is None
        else:
            assert set(config.common.pool) < set(profile.digests.pool)


def test_a_party_that_keeps_its_ids_sends_no_digest_but_can_match_by_id():
    closed = Disclosure(ids=False)
    for strategy in short(match="common-ids"), LabelSharing(oracle=WORLD.truth):
        wire = Wire(viewers(disclosure=closed))
        with pytest.raises(PartiesFailed, match="keeps its pool's ids to itself"):
            wire.start(amended(strategy, parties=NAMES))
        assert {type(reply).__name__ for _, _, reply in wire.log} == {"Declined"}
    simulate(short(match="id", rounds=0), viewers(disclosure=closed))


@pytest.mark.filterwarnings("ignore:Using the")
def test_a_cap_on_rows_holds_over_runs_about_other_common_ids(tmp_path):
    def run(kept):
        first, *others = viewers({"b": kept, "c": kept})
        parties = [amended(first, disclosure=Disclosure(max_rows=30)), *others]
        wire = Wire(parties, folder=tmp_path)
        with wire.running():
            short(match="common-ids", parties=NAMES).check(wire)

    run(slice(0, 30))
    run(slice(0, 30))
    with pytest.raises(PartiesFailed, match="more rows than it answers for"):
        run(slice(30, 60))


@pytest.mark.filterwarnings("ignore:Using the")
def test_a_party_that_claims_other_ids_is_found_out():
    def claims_anothers(name, request, reply):
        if name == "a" and getattr(reply, "digests", None):
            return reply.model_copy(update={"digests": KeyedDigests(pool=np.uint64([1, 2, 3]))})
        return None

    wire = Wire(viewers(), claims_anothers)
    with pytest.raises(SetupError, match="'a', 'b' have no id in common"):
        wire.start(short(match="common-ids", parties=NAMES))
    with pytest.warns(UserWarning, match="goes on without these:\n'a'"):
        Wire(viewers(), claims_anothers).start(short(match="common-ids", parties=NAMES, quorum=2))


@pytest.mark.filterwarnings("ignore:Using the")
def test_a_resumed_run_keeps_its_common_ids(cut_by_hand, tmp_path):
    def stops(name, request, reply):
        if isinstance(request, TrainRequest) and request.ahead[0] == 4:
            raise KeyboardInterrupt

    parties = viewers(PARTLY, shuffled=True)
    strategy = short(match="common-ids", parties=NAMES, out=tmp_path / "run")
    with pytest.raises(KeyboardInterrupt):
        Wire(parties, stops, folder=tmp_path / "run/parties").start(strategy)
    wire = Wire(parties, folder=tmp_path / "run/parties")
    wire.start(short(parties=NAMES, out=tmp_path / "run", resume=True))
    assert all(reply.digests is None for _, reply in wire.exchanged(Hello))
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["ids_left_out"]["pool"]["b"] == 10
    for name in NAMES:
        assert summary["parties"][name]["together"] == cut_by_hand.scores.together[name]


TABLE = WORLD.pool


@pytest.mark.parametrize(
    ("match", "usual", "odd", "said"),
    [
        ("rows", TABLE, TABLE[::-1], 'in another order. .* match = "id"'),
        ("rows", POOL, POOL[::-1], "in another order"),
        ("rows", TABLE, TABLE[3:], r"\(57 rows\) .*: it has other rows\."),
        ("rows", TABLE, 2 * TABLE, "other rows, or other values"),
        ("rows", TABLE, TABLE.iloc[:, 1:], "other columns.*'a' is missing 1 of the columns .*'u'"),
        ("rows", POOL, POOL[:, 1:], r"other columns.*shape \(63,\)"),
        ("id", TABLE, TABLE[3:], "common-ids.*'a' is missing 3 of the ids .*'client-0'"),
        ("id", TABLE, TABLE.set_axis([7] * 60), "repeated id"),
        ("common-ids", TABLE, TABLE.reset_index(drop=True), "no id in common"),
        ("common-ids", POOL, POOL[3:], "no ids by which to find the common rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore:Using the")
def test_the_message_says_how_pools_differ(match, usual, odd, said):
    pools = {"a": odd, "b": usual, "c": usual}
    parties = [Party(name, GaussianNB(), own(0), pool=pool) for name, pool in pools.items()]
    with pytest.raises(SetupError, match=said):
        simulate(short(match=match), parties)


def test_a_simulation_of_label_sharing_names_the_ids_that_a_party_lacks():
    whole = dict.fromkeys(NAMES, slice(None))
    parties = label_parties(whole | {"b": slice(3, None)}, whole)
    with pytest.raises(SetupError, match=r"'b' is missing 3 of the ids .*'client-0'"):
        simulate(LabelSharing(oracle=WORLD.truth), parties)


@pytest.mark.parametrize(("renamed", "is_back"), [({}, True), ({"client-7": "other"}, False)])
def test_a_party_is_let_back_in_only_with_the_ids_that_it_had(renamed, is_back, recwarn):
    parties = viewers()

    def restarts(name, request, reply):
        if name == "c" and isinstance(request, TrainRequest) and request.ahead[0] == 0:
            parties[0] = amended(parties[0], pool=parties[0].pool.rename(index=renamed))
            wire.contexts[999] = wire.contexts.pop(min(wire.contexts))

    wire = Wire(parties, restarts, folder="sites")
    wire.start(short(match="id", parties=NAMES, quorum=2))
    assert bool(wire.exchanged(Finish, "a")) == is_back
    assert any("another pool" in str(warning.message) for warning in recwarn) != is_back


@pytest.mark.filterwarnings("ignore:Using the")
def test_files_with_their_own_columns_of_ids():
    rows, labels = WORLD.old
    rows[["u", "v"]].assign(kind=labels).to_csv("a.csv", index=False)
    TABLE[["v", "u"]][:50].to_csv("a-pool.csv", index_label="client")
    np.savez("b.npz", X=rows[["w", "x"]], y=labels)
    np.savez("b-pool.npz", X=TABLE[["w", "x"]][:4:-1], key=TABLE.index[:4:-1].to_numpy(str))
    model = 'model = "sklearn.linear_model:LogisticRegression"\n'
    first = f'name = "a"\ntrain = "a.csv"\npool = {{ path = "a-pool.csv", id = "client" }}\n{model}'
    second = f'name = "b"\ntrain = "b.npz"\npool = "b-pool.npz"\n{model}'
    data = '[data]\ntarget = "kind"\nid = "key"\n'
    strategy = '[strategy]\nmatch = "common-ids"\nrounds = 1\n'
    Path("s.toml").write_text(f"{strategy}{data}[[party]]\n{first}[[party]]\n{second}")
    Path("site.toml").write_text(f'state = "state"\n{first}{data}')

    scenario = load_scenario("s.toml")
    result = simulate(
        scenario.strategy, [Site.read(Path("site.toml")).party(), scenario.parties[1]]
    )
    assert result.summary["ids_left_out"]["pool"] == {"a": 5, "b": 10}
    alone = LogisticRegression().fit(rows[["w", "x"]].to_numpy(), labels)
    agree = result.models["b"].predict(TABLE[["w", "x"]]) == alone.predict(TABLE[["w", "x"]].values)
    assert agree.mean() > 0.7

    pd.read_csv("a-pool.csv").drop(columns="client").to_csv("bare.csv", index=False)
    with pytest.raises(SetupError, match=r"bare\.csv: a party's own file needs ids"):
        load_scenario("s.toml", changes={"party.a.pool": "bare.csv", "data.id": ""})
