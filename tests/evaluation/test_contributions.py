"""What the sites choose to share with the coordinator, and how its report shows that."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from sklearn.datasets import load_breast_cancer
from sklearn.naive_bayes import GaussianNB

from flower_cl import Disclosure, LabelSharing, Party, PredictionSharing, load, simulate
from flower_cl.evaluation.contributions import attendance, helpers
from flower_cl.evaluation.report import page as run_page
from flower_cl.metrics.peers import LOG, PartyLog
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.outcome import check_outcome
from flower_cl.protocol.replies import Outcome
from flower_cl.storage.files import to_json
from flower_cl.storage.run_folder import RunFolder
from tests.evaluation.pages import Page
from tests.helpers import Consortium

pytestmark = pytest.mark.usefixtures("no_reports")
X, Y = load_breast_cancer(return_X_y=True)
SHARING = Disclosure(intervals=True, peer_help=True)
SCORED = {"scored_on": "test", "alone": 0.5, "together": 0.6}


def clinics(out, *disclosures, **settings):
    """The last has its labels reversed."""
    names = ["north", "south", "west", "east"]
    parties = [
        Party(name, GaussianNB(), (X[i::12], Y[i::12] ^ (name == "east")), disclosure=disclosure)
        for i, (name, disclosure) in enumerate(zip(names, disclosures, strict=True))
    ]
    strategy = PredictionSharing(rounds=1, teacher=False, **settings)
    return simulate(strategy, parties, pool=X[4::6], test=(X[5::6], Y[5::6]), out=out)


def as_sent(folder):
    return json.loads(Path(folder, "summary.json").read_text())["parties"]


def words_of(folder, monkeypatch):
    monkeypatch.setattr(run_page, "sections", lambda *_: [])  # the plots take most of the time
    return Page(run_page.write_report(folder, [folder], Path("page.html"))).words


@pytest.fixture(scope="module")
def simulated(tmp_path_factory, no_reports):
    folder = tmp_path_factory.mktemp("clinics") / "run"
    clinics(folder, SHARING, SHARING, Disclosure(), replace(SHARING, scores=False))
    return folder


@pytest.fixture
def coordinators(simulated):
    return shutil.copytree(simulated, Path("run"), ignore=shutil.ignore_patterns("parties"))


def test_a_coordinator_has_the_intervals_of_those_who_chose_to_share(simulated, coordinators):
    own, shared = load(simulated).gains, load(coordinators).gains
    columns = ["low", "high", "change"]
    assert own["low"].notna().sum() == 3
    assert shared["low"].dropna().index.tolist() == ["north", "south"]
    assert shared.loc[["north", "south"], columns].equals(own.loc[["north", "south"], columns])


def test_help_is_by_the_judges_who_share_it_or_whose_folders_are_here(simulated, coordinators):
    shared = helpers([RunFolder.open(coordinators)], [])
    assert shared.judges == 2
    assert (shared.help[-1].party, shared.help[-1].usual, shared.help[-1].ignored_by) == (
        "east",
        0,
        2,
    )
    assert all(one.usual > 0.5 for one in shared.help[:-1])
    assert helpers([RunFolder.open(simulated)], ["north", "south", "west"]).judges == 3


def test_the_page_gives_the_date_the_exchange_and_the_help(simulated, coordinators, monkeypatch):
    assert "the judgements of 3 of the 4 parties" in words_of(simulated, monkeypatch)
    summary = json.loads((coordinators / "summary.json").read_text())
    summary |= {"started": "2026-03-01T09:00:00+00:00", "finished": "2026-03-02T10:30:00+00:00"}
    summary.pop("cipher", None)
    (coordinators / "summary.json").write_text(json.dumps(summary))
    words = words_of(coordinators, monkeypatch)
    for part in (
        "It began on 2026-03-01 09:00 UTC, and finished on 2026-03-02 10:30 UTC.",
        "Sealed exchange: predictions were encrypted",
        "and 1 had no interval to tell by",
        "The intervals are as the sites reported them.",
        "the judgements of 2 of the 4 parties",
    ):
        assert part in words


def test_what_is_shared_does_not_depend_on_a_partys_unlabeled_rows(simulated, monkeypatch):
    def always_worse(local, outcome, archives):
        outputs = local.evidence.outputs
        outputs["together"] = outputs["together"][:, ::-1]
        return outcome, archives

    local = "flower_cl.methods.prediction_sharing.local.PredictionModel"
    monkeypatch.setattr(f"{local}.self_train", always_worse)
    monkeypatch.setattr("flower_cl.runtime.embedded.engine.default_workers", lambda job: 1)
    result = clinics("run", SHARING, SHARING, Disclosure(), replace(SHARING, scores=False))
    assert result.gains.loc["north", "high"] < -0.5
    assert as_sent("run")["north"] == as_sent(simulated)["north"]


@pytest.mark.parametrize("settings", [{"consensus": "score"}, {"exchange": "summed"}])
def test_no_help_is_claimed_where_a_party_does_not_judge_its_peers(settings, monkeypatch):
    clinics("run", *[SHARING] * 4, **settings)
    assert [party["helped_by"] for party in as_sent("run").values()] == [None] * 4
    assert "Judged by" not in words_of(Path("run"), monkeypatch)


def test_in_label_sharing_help_is_a_peers_influence():
    world = Consortium(pool=60)
    parties = [replace(party, disclosure=SHARING) for party in world.parties()]
    result = simulate(LabelSharing(oracle=world.oracle, budget=20), parties, out="run")
    influence = result.importances["a"]["parties"]
    expected = {name: 3 * influence[name] for name in "bc"}
    assert as_sent("run")["a"]["helped_by"] == pytest.approx(expected, abs=0.005)


def test_an_even_share_is_one_for_any_number_of_peers_and_rounds():
    log = PartyLog()
    for edges in ({"a": 1, "b": 1}, {"a": 1, "b": 1, "c": 1, "d": 5}, {"a": 1, "c": 1}):
        log.offered(edges, rows=80)
        log.received({name: 80 * edge / sum(edges.values()) for name, edge in edges.items()})
    assert PartyLog.restore(log.dump()).help_by_sender() == dict.fromkeys("abcd", 1)


def test_a_run_that_began_without_counting_even_shares_reports_no_help():
    log = PartyLog.restore({LOG: to_json({"weights": {"b": 500.0}, "labels": {}})})
    log.offered({"b": 1}, rows=10)
    assert PartyLog.restore(log.dump()).help_by_sender() == {}


@pytest.mark.parametrize(
    "told",
    [
        SCORED | {"low": 0.2, "high": 0.1},
        SCORED | {"low": 0.0},
        SCORED | {"low": 0.0, "high": 50.0},
        SCORED | {"scored_on": "validation", "low": -1e300, "high": 0.0},
        {"low": 0.0, "high": 0.1},
        {"together": 1.5},
        {"helped_by": {"a": 1.0}},
        {"helped_by": {"stranger": 1.0}},
    ],
)
def test_the_coordinator_refuses_what_no_honest_party_would_send(told):
    honest = Outcome(**SCORED, low=-0.1, high=0.3, helped_by={"b": 0.0})
    check_outcome(honest, "a", ["a", "b"], "accuracy")
    with pytest.raises(Malformed):
        check_outcome(Outcome(**told), "a", ["a", "b"], "accuracy")


@pytest.mark.parametrize(
    "helped", [{"b": -1.0}, {"b": 101.0}, {"b": np.nan}, {f"p{n}": 1.0 for n in range(5001)}]
)
def test_help_is_bounded_in_range_and_size(helped):
    with pytest.raises(ValidationError):
        Outcome(helped_by=helped)


def crowd(folder, parties=500, rounds=20):
    """Turn a coordinator's folder into that of many devices, which come and go."""
    rng = np.random.default_rng(0)
    names = [f"device-{n}" for n in range(parties)]
    summary = json.loads((folder / "summary.json").read_text())
    usual = summary["parties"]["north"]
    came = names[10:]
    rows = []
    summary |= {"rounds": rounds, "parties": {}}
    for name in names:
        states = rng.choice(["here", "away", "unasked"], rounds + 1)
        if name not in came:
            states[:] = "away"
        for number, state in enumerate(states):
            left_out = "was not connected" if state == "away" else None
            done = {"steps": number, "test": 0.7 + number / 100 + rng.normal(0, 0.02)}
            row = {"round": number, "party": name, "left_out": left_out}
            rows.append(row | done if state == "here" else row)
        peers = set(rng.choice(came, 8).tolist()) - {name}
        own = usual | {"helped_by": {peer: round(rng.gamma(4, 0.25), 2) for peer in sorted(peers)}}
        if name not in came:
            own = usual | Outcome().model_dump()
        summary["parties"][name] = own | {"rounds_left_out": int((states == "away").sum())}
    (folder / "summary.json").write_text(json.dumps(summary))
    history = pd.DataFrame(rows).reindex(columns=pd.read_csv(folder / "metrics.csv").columns)
    history.to_csv(folder / "metrics.csv", index=False)
    return history


def test_500_parties_that_come_and_go_are_summed_up_before_they_are_listed(
    coordinators, monkeypatch
):
    history = crowd(coordinators)
    one = attendance(history)["device-20"]
    assert one.present + one.away + one.not_asked == 21
    assert one.present == history.query("party == 'device-20'")["steps"].count() > 0
    words = words_of(coordinators, monkeypatch)
    assert "10 took part in none: 'device-0'," in words
    assert "the judgements of 490 of the 500 parties" in words
    html = Path("page.html").read_text()
    unfolded = "".join(part.split("<details>")[0] for part in html.split("</details>"))
    assert unfolded.count("<tr>") < 20
