"""A site holds to its disclosure and its limits, whatever a coordinator asks of it."""

import dataclasses
import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from flwr.clientapp import ClientApp
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge, SGDClassifier

from flower_cl import (
    C2AL,
    Disclosure,
    EmbeddedGrid,
    JointScoring,
    LabelSharing,
    Limits,
    Party,
    PredictionSharing,
    SetupError,
    add_handlers,
    load,
    simulate,
)
from flower_cl.methods.label_sharing.messages import (
    Bought,
    CombineRequest,
    LabelConfig,
    NominateRequest,
    RefitRequest,
)
from flower_cl.methods.prediction_sharing.messages import Outgoing, TargetsRequest
from flower_cl.privacy.tally import Tally
from flower_cl.protocol.replies import Ready, Refusal
from flower_cl.protocol.requests import Hello
from flower_cl.storage.files import to_json
from flower_cl.storage.stores import FolderStore
from tests.cheats import Caller, prediction_config
from tests.helpers import POOL, TEST, Consortium, Wire, X, listing_open, net, own, payloads, trio

pytestmark = pytest.mark.usefixtures("no_reports", "one_process")

ABC = list("abc")
PREDICTIONS = Hello(method="prediction-sharing")
LABELS = Hello(method="label-sharing")
SALARIES = (50_000 + 9_000 * X[:50, 20] + np.arange(50)).round(2)


@contextmanager
def site(party):
    app = add_handlers(ClientApp(), lambda _: listing_open(party), folder="sites")
    with EmbeddedGrid(app, 1).running() as grid:
        caller = Caller(grid, Path("sites"))
        (node,) = grid.get_node_ids()
        caller.ask = lambda request, sequence=0: caller.send(node, request, sequence)[1]
        yield caller


def north(model=None, **settings):
    given = {"train": own(0), "pool": POOL, **settings}
    return Party("north", SGDClassifier(loss="log_loss") if model is None else model, **given)


def label_config(**changes):
    usual = {"seed": 0, "classes": [0, 1], "metric": "auc", "precision": "float32"}
    return LabelConfig(**{"level_two": "stack", **usual, **changes})


def refit(seed, rows=40, server_round=1):
    codes = np.random.RandomState(seed).randint(2, size=rows).tolist()
    bought = Bought(classes=[0, 1], positions=list(range(rows)), codes=codes)
    return RefitRequest(bought=bought, round=server_round, receivers=["north"], base_receivers=None)


def predict(first, last, **changes):
    outgoing = [Outgoing(span=[first, last], receivers=["north"])]
    usual = {"spans": [], "targets": None, "ahead": [first, last], "test": False}
    return TargetsRequest(outgoing=outgoing, **usual | changes)


def views_in(reply):
    assert payloads(reply)
    return [view for payload in payloads(reply) for view in payload.views]


@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (Ridge(), SALARIES),
        (Ridge(), np.arange(50) % 3),
        (net(outputs=1), SALARIES),
        (net(outputs=1), SALARIES.round(-2)),
        (net(outputs=1), np.arange(50)),
        (net(outputs=1), SALARIES.astype(str)),
        (RandomForestClassifier(), SALARIES),
    ],
)
def test_measured_values_are_never_listed_as_classes(model, targets):
    with site(north(model, train=(X[:50], targets))) as caller:
        guess = prediction_config(classes=targets[:20].tolist())
        for request in (PREDICTIONS, LABELS, guess):
            assert caller.ask(request, sequence=1).code == "task"
        assert caller.ask(Hello(method="label-sharing", task="regression")).code == "bad-request"
    sent = Path("sites/north/audit.jsonl").read_text().splitlines()
    assert [json.loads(line)["kind"] for line in sent] == ["Declined"] * 4


def test_the_coordinator_is_told_to_set_the_task():
    parties = [Party(name, Ridge(), (X[:50], SALARIES), pool=POOL) for name in "ab"]
    with pytest.raises(SetupError, match="set the strategy's task"):
        Wire(parties).start(PredictionSharing(parties=["a", "b"]))


def test_a_site_can_say_that_its_labels_are_classes_after_all():
    one_of_each = (X[:50], np.arange(50))
    with site(north(net(50), train=one_of_each, task="classification")) as caller:
        assert len(caller.ask(PREDICTIONS).classes) == 50
        assert caller.ask(Hello(method="prediction-sharing", task="regression")).code == "task"


def test_a_site_refuses_other_families_and_exchanges():
    only = Disclosure(family="prediction-sharing", exchanges=["summed"])
    with site(north(disclosure=only, batch=POOL)) as caller:
        for request in (LABELS, Hello(method="joint-scoring"), label_config()):
            assert caller.ask(request, sequence=1).code == "family"
        for request in (PREDICTIONS, prediction_config()):
            assert caller.ask(request, sequence=1).code == "exchange"
        assert "allows only 'summed'" in caller.why("north")


def test_a_site_that_tightens_its_disclosure_stops_the_run_that_it_is_in():
    with site(north()) as caller:
        caller.ask(prediction_config(), 1)
    with site(north(disclosure=Disclosure(exchanges=["sealed"]))) as later:
        later.run = caller.run
        assert later.ask(predict(0, 1), 2).code == "exchange"


@pytest.mark.parametrize(("family", "rows"), [(None, 400), ("label-sharing", 400 + 397)])
def test_only_a_site_that_declared_label_sharing_sends_predictions_for_its_test_rows(family, rows):
    party = Party("north", pool=POOL, test=TEST, disclosure=Disclosure(family=family))
    with site(party) as caller:
        assert caller.ask(LABELS).test_rows == rows - 400
        caller.ask(label_config(), 1)
        assert {len(view.predictions) for view in views_in(caller.ask(refit(0), 2))} == {rows}


def test_sites_that_differ_about_their_test_rows_do_without_them():
    world = Consortium(pool=60)
    a, b, c = world.parties()
    wire = Wire([dataclasses.replace(a, disclosure=Disclosure()), b, c])
    with pytest.warns(UserWarning, match="No test rows are used, since 'a' offered none"):
        wire.start(LabelSharing(parties=ABC, oracle=world.oracle, budget=10, out="run"))
    assert load("run").scores["estimate"].all()


def test_max_rows_counts_the_pool_the_test_rows_and_every_batch():
    world = Consortium(pool=60)

    def wire(cap, batch=None):
        disclosure = Disclosure(family="label-sharing", max_rows=cap)
        return Wire(world.parties(disclosure=disclosure, batch=batch)[:2], folder="sites")

    strategy = LabelSharing(parties=ABC[:2], oracle=world.oracle, budget=10, out="run")
    with pytest.raises(SetupError, match="more rows than it answers for"):
        wire(60 + 299).start(strategy)
    wire(60 + 300).start(strategy)

    first = world.old[0][:30]
    for _ in range(2):  # the same rows count once
        wire(400, first).start(JointScoring(trained="run"))
    with pytest.raises(SetupError, match="more rows than it answers for"):
        wire(400, world.old[0][30:60]).start(JointScoring(trained="run"))
    assert "would make 420 in all its runs" in Path("sites/a/last_error.txt").read_text()


def test_a_new_pool_gets_only_what_is_left_of_max_rows():
    capped = Disclosure(max_rows=130)
    with site(north(disclosure=capped)) as caller:
        assert caller.ask(prediction_config(rows=100), 1) == Ready()
    with site(north(disclosure=capped, pool=X[800:1200])) as caller:
        assert caller.ask(PREDICTIONS).max_rows == 30
        assert caller.ask(prediction_config(rows=31), 1).code == "row-cap"


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({"batch_size": 10**8}, "batch"),
        ({"own_batch_size": 3 * 10**7}, "batch"),
        ({"steps": 10**12}, "steps"),
        ({"steps": 10**4, "rows": 1}, "steps"),
        ({"steps": 10**5, "review_every": 1, "batch_size": 1}, "steps"),
        ({"classes": list(range(1000))}, "classes"),
        ({"classes": [*range(10), *[0] * 990]}, "classes"),
    ],
)
def test_a_config_past_a_limit_is_refused_before_any_work(changes, limit, monkeypatch):
    monkeypatch.setattr("flower_cl.Model.build", lambda *_: pytest.fail("It began to work."))
    with site(north()) as caller:
        assert caller.ask(prediction_config(**changes), 1).code == "too-costly"
        assert f"asked for {limit} = " in caller.why("north")


def test_a_request_past_the_memory_limit_is_refused():
    with site(north(limits=Limits(memory_mb=1))) as caller:
        caller.ask(prediction_config(steps=1000), 1)
        assert caller.ask(predict(0, 1000), 2).code == "too-costly"
        assert caller.ask(predict(0, 1, targets=np.zeros(10**6)), 2).code == "too-costly"
        assert caller.ask(predict(0, 1, spans=[[0, 5]] * 2), 2).code == "bad-request"
        assert [len(x.predictions) for x in payloads(caller.ask(predict(0, 1), 2))] == [64]


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_a_full_folder_grows_no_further():
    def size():
        return sum(path.stat().st_size for path in Path("sites").rglob("*"))

    with site(north(limits=Limits(disk_mb=1))) as caller:
        caller.ask(prediction_config(classes=list(range(250)), rows=400, steps=100), 1)
        replies = [caller.ask(predict(0, 10), sequence) for sequence in range(2, 60)]
        codes = [getattr(reply, "code", None) for reply in replies]
        assert (codes[0], codes[-1]) == (None, "disk-full")
        full = size()
        for request in (PREDICTIONS, PREDICTIONS.model_copy(update={"task": "no"})):
            assert caller.ask(request).code == "disk-full"
        assert size() == full


def test_a_simulated_party_has_limits_only_if_they_are_given():
    many = PredictionSharing(rounds=0, classes=range(300))
    assert len(simulate(many, trio(), POOL).classes_) == 300
    with pytest.raises(SetupError, match="classes = 290, past its limit of 250"):
        simulate(many, trio(limits=Limits())[2:], POOL)


def released(wire, name):
    sent = [views_in(reply) for _, reply in wire.exchanged(RefitRequest, name)]
    return {x.predictions.tobytes() for views in sent for x in views if x.view == "linear"}


def test_a_site_releases_no_more_views_than_its_cap_and_keeps_its_own():
    world = Consortium(pool=40)

    few = world.test[0][:30], world.test[1][:30]

    def run(out, caps, folder=None):
        parties = [
            dataclasses.replace(party, disclosure=Disclosure(family="label-sharing", max_views=cap))
            for party, cap in zip(world.parties(trained=False, test=few), caps, strict=True)
        ]
        wire = Wire(parties, folder=folder)
        strategy = {"oracle": world.oracle, "budget": 24, "batch_size": 8, "sampling": "random"}
        wire.start(LabelSharing(parties=ABC, out=out, exchange="open", calibrate=False, **strategy))
        return [len(released(wire, name)) for name in ABC]

    assert run("default", [None] * 3) == [1, 1, 1]
    assert run("capped", [0, 1, 2], "sites") == [0, 1, 2]
    assert run("later", [0, 1, 5], "sites") == [0, 0, 3]
    assert load("capped").scores["alone"].equals(load("later").scores["alone"])


def test_the_one_release_is_in_the_last_round_though_skipped_rows_make_the_run_longer():
    world = Consortium(pool=40)
    wire = Wire(world.parties()[:2])

    def skipping(ids):
        return [None if key % 2 else world.truth[key] for key in ids]

    buying = {"oracle": skipping, "budget": 16, "batch_size": 8}
    wire.start(LabelSharing(parties=ABC[:2], exchange="open", **buying))
    *earlier, last = (views_in(reply) for _, reply in wire.exchanged(RefitRequest, "a"))
    assert len(earlier) > 2
    assert {x.view for views in earlier for x in views} == {"base"}
    assert [x.view for x in last] == ["trees", "linear"]


@pytest.mark.parametrize("method", ["stack", "ensemble"])
def test_level_two_gives_no_withheld_view_away(method):
    def level_two(columns):
        party = Party("north", pool=POOL, columns=columns, disclosure=Disclosure(max_views=0))
        asked = refit(0)
        with site(party) as caller:
            caller.ask(label_config(level_two=method), 1)
            assert views_in(caller.ask(asked, 2)) == []
            combine = CombineRequest(
                round=1,
                bought=asked.bought,
                edges={"north": 1.0},
                bases=[],
                views=[],
                receivers=["north"],
            )
            (payload,) = payloads(caller.ask(combine, 3))
            assert len(payload.predictions) == len(POOL) - len(asked.bought.positions)
            return payload.predictions

    np.testing.assert_array_equal(level_two([20, 21]), level_two([42, 43]))


def test_rewinding_a_request_gets_no_further_view():
    once = Disclosure(max_views=1, predictions="full")  # coarse views of random labels are alike
    with site(Party("north", pool=POOL, disclosure=once)) as caller:
        caller.ask(label_config(), 1)
        assert len(views_in(caller.ask(refit(0), 2))) == 2
        assert caller.ask(refit(1), 2).code == "view-cap"


def test_a_site_nominates_no_more_rows_than_its_cap_and_the_run_goes_on():
    world = Consortium(pool=40)
    wire = Wire(world.parties(disclosure=Disclosure(max_nominations=8))[:2], folder="sites")
    settings = {"oracle": world.oracle, "budget": 18, "batch_size": 6, "exchange": "sealed"}
    wire.start(C2AL(parties=["a", "b"], **settings))
    counts = [len(reply.places) for _, reply in wire.exchanged(NominateRequest, "a")]
    assert counts[0] == 6 > max(counts[1:])  # a row that it has nominated before is free
    assert Tally(FolderStore(Path("sites/a"))).totals()["nominations"] == 8
    assert len(world.asked) == 18


def test_a_damaged_tally_refuses():
    with site(north(disclosure=Disclosure(max_rows=100))) as caller:
        caller.ask(prediction_config(), 1)
        Path("sites/north/tally.zip").write_bytes(b"")
        assert caller.ask(PREDICTIONS).code == "setup"
        assert "tally.zip" in caller.why("north")


def test_views_that_format_2_released_stay_counted_and_do_not_block_their_runs_resume():
    store = FolderStore(Path("site"))
    store.write("tally", {"tally.json": to_json({"rows": {}, "views": {"run": ["unmasked"]}})})
    tally = Tally(store)
    tally.charge_views("run", "pool", "masked", in_run=1, max_views=None)
    assert tally.totals()["views"] == 2
    with pytest.raises(Refusal, match="all the views"):
        tally.charge_views("run", "pool", "a third", in_run=1, max_views=None)
