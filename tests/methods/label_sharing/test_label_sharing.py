import dataclasses
import json
import re
from contextlib import nullcontext
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB

from flower_cl import C2AL, LabelSharing, Party, SetupError, load, simulate
from flower_cl.methods.label_sharing import views
from flower_cl.methods.label_sharing.messages import CombineRequest, RefitRequest
from tests.helpers import EXACT, Consortium, Wire, cli, same_numbers
from tests.methods.label_sharing.helpers import LightConsortium, level_one_in

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")

both = pytest.mark.parametrize("kind", [LabelSharing, C2AL])
ABC = list("abc")
DEFAULT_TREES = views.TREES_PER_FOLD


@both
@pytest.mark.parametrize("classes", [2, 3])
def test_together_beats_alone_and_new_rows_are_scored_as_in_the_run(kind, classes, monkeypatch):
    monkeypatch.setattr(views, "TREES_PER_FOLD", DEFAULT_TREES)
    world = Consortium(classes)
    result = simulate(kind(oracle=world.oracle, budget=40, batch_size=20), world.parties())
    assert result.scores["together"].mean() > result.scores["alone"].mean() + 0.05
    assert result.queried == world.asked
    assert len(set(result.queried)) == 40
    rows, labels = world.test
    for probabilities, score in (
        (result.predict_proba(rows, party="b"), result.scores.loc["b", "together"]),
        (
            result.predict_proba(
                {n: rows[c][:: -1 if n == "a" else 1] for n, c in world.columns.items()}, "b"
            ),
            result.scores.loc["b", "together"],
        ),
        (
            result.models["b"].predict_proba(rows[["w", "x"]]),
            result.summary["parties"]["b"]["standalone"],
        ),
    ):
        assert roc_auc_score(np.eye(classes)[labels], probabilities) == pytest.approx(
            score, abs=1e-4
        )


def test_c2al_is_the_papers_protocol():
    world = LightConsortium()
    parties = [
        dataclasses.replace(p, ensemble_from=i)
        for i, p in enumerate(world.parties(disclosure=EXACT), 1)
    ]
    result = simulate(C2AL(oracle=world.oracle, budget=24, batch_size=6), parties)

    pool, bought = world.pool, []
    level_one = {n: world.base(n).predict_proba(pool[c])[:, 1] for n, c in world.columns.items()}
    level_two = dict(level_one)
    for query in range(1, 5):
        for name in ABC * 2:
            ranking = pool.index[np.argsort(np.abs(level_two[name] - 0.5))]
            bought.append(next(row for row in ranking if row not in bought))
        for name in ABC[:query]:
            inputs = pool[world.columns[name]].assign(**level_one)
            ensemble = LogisticRegression().fit(inputs.loc[bought], world.truth[bought])
            level_two[name] = ensemble.predict_proba(inputs)[:, 1]
    assert result.queried == bought


def test_no_shared_prediction_has_seen_its_rows_label():
    def stop_after_the_views(name, request, reply):
        if isinstance(request, CombineRequest) and request.bought.codes:
            raise KeyboardInterrupt

    def shared(flipped):
        world = LightConsortium()
        world.truth[flipped] = 1 - world.truth[flipped]
        wire = Wire(world.parties()[:2], stop_after_the_views)
        buying = {"oracle": world.oracle, "budget": 20, "batch_size": 20}
        with pytest.raises(KeyboardInterrupt):
            wire.start(LabelSharing(parties=ABC[:2], exchange="open", **buying))
        request, reply = wire.exchanged(RefitRequest, "a")[1]
        sent = level_one_in(reply.envelopes)
        assert [x.view for x in sent] == ["trees", "linear"]
        return world.asked, request.bought.positions, np.stack([x.predictions for x in sent])

    ids, positions, before = shared([])
    for key, position in list(zip(ids, positions, strict=True))[:4]:
        after = shared([key])[2]
        np.testing.assert_array_equal(after[:, position], before[:, position])
        assert (after != before).any(axis=(1, 2)).all()


@both
@pytest.mark.filterwarnings("ignore:The peer graph")
def test_frozen_level_one_crosses_each_edge_once(kind):
    world = LightConsortium()
    wire = Wire(world.parties())
    graph = nx.DiGraph(["ab", "cb", "bc"])
    wire.start(kind(parties=ABC, oracle=world.oracle, budget=20, graph=graph, exchange="open"))
    sent = level_one_in(x for _, reply in wire.exchanged(RefitRequest) for x in reply.envelopes)
    assert sorted(x.party for x in sent if x.view == "base") == ABC
    for name, senders in {"a": [], "b": ["a", "c"], "c": ["b"]}.items():
        requests = [request for request, _ in wire.exchanged(CombineRequest, name)]
        received = level_one_in(x.envelope for one in requests for x in one.bases + one.views)
        assert requests
        assert [x.party for x in received if x.view == "base"] == senders
        assert {x.party for x in received} == set(senders)


@both
def test_fresh_clients_in_any_order_get_the_same_numbers(kind):
    world, forest = LightConsortium(pool=60), RandomForestClassifier(2)
    sealed = kind(oracle=world.oracle, budget=20, exchange="sealed")
    parties = world.parties(ensemble=forest, trained=None)
    expected = simulate(sealed, parties)
    wire = Wire(parties, shuffle=1, folder="run/parties")
    wire.start(kind(parties=ABC, oracle=world.oracle, budget=20, out="run"))
    same_numbers(load("run"), expected)
    assert load("run").importances == expected.importances
    assert not any("importances" in message.content["flower_cl"]["body"] for message in wire.raw)


@both
@pytest.mark.parametrize("with_base", [True, False])
def test_no_labels_then_one_class_then_a_class_that_nobody_knows(kind, with_base):
    world, batches = LightConsortium(), []

    def oracle(ids):
        batches.append(ids)
        if len(batches) < 3:
            return [1] * len(ids)
        return np.where(world.pool.loc[ids, "u"] > world.pool["u"].median(), -7, world.truth[ids])

    parties = world.parties(trained=None) if with_base else world.parties(model=None)
    with pytest.warns(UserWarning, match="adds a class: '-7'") if with_base else nullcontext():
        result = simulate(kind(oracle=oracle, budget=60), parties[:2])
    assert result.classes_.tolist() == result.models["a"].classes_.tolist() == [-7, 0, 1]
    new = result.predict_proba(world.pool, party="a")[:, 0]
    assert roc_auc_score(world.pool["u"] > world.pool["u"].median(), new) > 0.65


@both
@pytest.mark.parametrize("sampling", ["least-confidence", "committee", "random"])
@pytest.mark.parametrize(
    ("budget", "batch_size", "bought"), [(13, 5, 13), (99, 7, 20), (4, 50, 4), (0, 5, 0)]
)
def test_identical_rows_are_bought_once_each_within_the_budget(
    kind, sampling, budget, batch_size, bought
):
    world = LightConsortium(pool=20)
    world.pool[:] = 1.0
    strategy = kind(oracle=world.oracle, budget=budget, batch_size=batch_size, sampling=sampling)
    # The comparison with the base model, at the end, is the same under every sampling.
    parties = world.parties(test=None, trained=None if sampling == "random" else False)
    assert simulate(strategy, parties[:2]).queried == world.asked
    assert len(world.asked) == len(set(world.asked)) == bought


@pytest.mark.parametrize(
    ("settings", "by_chance"), [({}, 0), ({"sampling": "margin"}, 4), ({"explore": 0.25}, 2)]
)
def test_only_a_rule_that_ranks_leaves_half_to_chance_unasked(settings, by_chance):
    world = LightConsortium(pool=30)
    strategy = LabelSharing(oracle=world.oracle, budget=8, **settings)
    simulate(strategy, world.parties(ensemble=GaussianNB(), test=None)[:2], out="run")
    assert Path("run/labels.csv").read_text().count(",chance,") == by_chance


def test_rows_are_aligned_by_id_whatever_their_order():
    world = LightConsortium(ids=[f"{n:03}" for n in range(7, 607, 3)])
    strategy, parties = LabelSharing(oracle=world.oracle, budget=10), world.parties()[:2]
    expected = simulate(strategy, parties)
    rows, labels = world.test
    parties[1] = dataclasses.replace(
        parties[1],
        pool=world.pool[["x", "w"]].sample(frac=1, random_state=0),
        test=(rows[::-1], labels[::-1]),
    )
    same_numbers(simulate(strategy, parties), expected)
    assert all(re.fullmatch(r"\d{3}", key) for key in expected.queried)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda pool: pool[3:], r"'b' \(197 rows\) .* other ids"),
        (lambda pool: pd.concat([pool, pool[:2]]), "'b'.* repeated id: 2"),
        (lambda pool: pool.rename(index={0: None}), "'b'.* no id: 1"),
    ],
)
def test_missing_or_repeated_ids_are_refused(damage, cause):
    world = LightConsortium()
    a, b, c = world.parties()
    parties = [a, dataclasses.replace(b, pool=damage(world.pool)), c]
    with pytest.raises(SetupError, match=cause):
        simulate(LabelSharing(oracle=world.oracle), parties)
    with pytest.raises(SetupError, match=cause):
        Wire(parties).start(LabelSharing(parties=ABC, oracle=world.oracle))
    assert world.asked == []


@pytest.mark.parametrize("out", ["run", None])
def test_labels_bought_before_the_oracle_raises_are_kept_and_not_bought_again(out):
    world, calm = LightConsortium(pool=60), LightConsortium(pool=60)

    def run(oracle, **options):
        strategy = LabelSharing(oracle=oracle, budget=20, classes=[0, 1])
        return simulate(strategy, world.parties(model=None), **options)

    def flaky(ids):
        for key in ids:
            if len(world.asked) == 14:
                raise ConnectionError("the lab is closed")
            yield from world.oracle([key])

    with pytest.raises(ConnectionError) as raised:
        run(flaky, out=out)
    folder = Path(
        re.search(r"14 labels bought so far are kept in (.*)\. Resume", raised.value.__notes__[0])[
            1
        ]
    )
    queries = json.loads((folder / "labels.json").read_text())["queries"]
    assert [(q["id"], q["label"]) for q in queries[:14]] == list(world.truth[world.asked].items())
    assert {q["party"] for q in queries} == set(ABC)
    same_numbers(run(world.oracle, out=folder, resume=True), run(calm.oracle))
    assert world.asked == calm.asked


def test_known_labels_come_from_a_file_a_series_or_a_dict():
    world = LightConsortium()
    world.truth.rename("label").rename_axis("id").to_csv("known.csv")
    oracles = [world.oracle, "known.csv", world.truth, lambda ids: world.truth[ids[::-1]].to_dict()]
    parties = world.parties(model=None, test=None)[:2]
    first, *others = (simulate(C2AL(oracle=x, budget=20), parties).labels for x in oracles)
    assert all(labels.equals(first) for labels in others)


def test_a_skipped_row_costs_nothing_and_is_not_asked_again():
    world = LightConsortium()
    result = simulate(
        C2AL(oracle=lambda ids: world.oracle(ids).where(np.array(ids) % 2 == 0), budget=15),
        world.parties()[:1],
    )
    assert len(result.queried) == 15
    assert result.queried == [key for key in world.asked if key % 2 == 0]
    assert len(set(world.asked)) == len(world.asked)


def test_an_oracle_that_miscounts_is_refused():
    with pytest.raises(SetupError, match="gave 1 labels for 10 ids"):
        simulate(C2AL(oracle=lambda ids: [1]), LightConsortium().parties())


def test_a_base_model_may_be_trained_from_old_rows_with_fewer_columns():
    world = LightConsortium()
    rows, labels = world.old
    fitted = LogisticRegression().fit(rows[["u"]], labels)
    parties = [
        Party("fitted", fitted, columns=["u", "v"]),
        Party(
            "trained",
            LogisticRegression(),
            (rows[["u"]], labels),
            columns=["u", "v"],
            prepare=False,
        ),
    ]
    summary = simulate(
        C2AL(oracle=world.oracle, budget=0), parties, world.pool, test=world.test
    ).summary
    expected = roc_auc_score(world.test[1], fitted.predict_proba(world.test[0][["u"]])[:, 1])
    assert [party["base"] for party in summary["parties"].values()] == pytest.approx(
        [expected] * 2, abs=1e-4
    )


def test_an_unfitted_base_model_is_refused():
    world = LightConsortium()
    with pytest.raises(SetupError, match="not fitted"):
        simulate(C2AL(oracle=world.oracle), world.parties(model=LogisticRegression(), trained=None))


@both
def test_without_test_rows_the_scores_are_marked_estimates(kind, monkeypatch):
    monkeypatch.setattr(views, "TREES_PER_FOLD", DEFAULT_TREES)
    world = LightConsortium()
    strategy = kind(oracle=world.oracle, budget=80, batch_size=40, sampling="random")
    estimated, tested = (
        simulate(strategy, world.parties(test=None), out="run"),
        simulate(strategy, world.parties()),
    )
    assert estimated.scores["estimate"].all()
    cli("report", "run")
    assert "estimates" in Path("run/report.html").read_text()
    np.testing.assert_allclose(estimated.scores["together"], tested.scores["together"], atol=0.08)


@both
def test_a_party_with_noise_columns_relies_on_the_others(kind):
    world = LightConsortium()
    for table in (world.old[0], world.pool, world.test[0]):
        table[["u", "v"]] = np.random.RandomState(len(table)).normal(size=(len(table), 2))
    result = simulate(
        kind(oracle=world.oracle, budget=80, batch_size=40), world.parties(trained=None)
    )
    shares, scores = result.importances["a"], result.summary["parties"]["a"]
    assert list(shares["columns"]) == ["u", "v"]
    assert shares["parties"]["b"] + shares["parties"]["c"] > 0.6
    assert scores["together"] - scores["standalone"] > 0.2
