"""With no setting stated, the coordinator reads no prediction."""

import json
import shutil
from pathlib import Path

import pytest
from flwr.clientapp import ClientApp
from sklearn.naive_bayes import GaussianNB

from flower_cl import (
    C2AL,
    DSFL,
    CollectiveLearning,
    Disclosure,
    EmbeddedGrid,
    FedCT,
    FedMD,
    LabelSharing,
    PredictionSharing,
    RunError,
    SetupError,
    add_handlers,
    load,
    simulate,
)
from flower_cl.core.settings import amended
from flower_cl.evaluation.report.page import sections
from flower_cl.methods.prediction_sharing.messages import PredictionConfig, ResendRequest
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.requests import Renewal
from flower_cl.runtime.job import with_population
from flower_cl.storage.run_folder import RunFolder
from tests.helpers import Wire, same_scores
from tests.methods.label_sharing.helpers import LightConsortium
from tests.surveys import clinics, numbers

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")

ABC = list("abc")
SHORT = {"rounds": 3, "block": 2, "keep_own": False}


def at_sites(strategy, parties):
    """As a user would, with each party just as it is, and serving whom it does under ``Wire``."""
    parties = with_population(parties)
    app = add_handlers(
        ClientApp(), lambda context: parties[context.node_config["partition-id"]], folder="sites"
    )
    with EmbeddedGrid(app, nodes=len(parties)).running() as grid:
        amended(strategy, parties=[party.name for party in parties]).start(grid)


def audit_log():
    return [json.loads(line) for line in Path("sites/a/audit.jsonl").read_text().splitlines()]


def envelopes_sent(since=0):
    """Which kinds of envelope a site's audit log shows: "payload", "ciphertext", or both."""
    envelopes = [x for entry in audit_log()[since:] for x in entry["body"].get("envelopes", ())]
    return {field for envelope in envelopes for field in envelope} - {"keys"}


def small_parties(**shared):
    shared = {"pool": numbers(3, 60)[0], "test": numbers(4, 100), **shared}
    return clinics([numbers(seed) for seed in range(3)], model=GaussianNB(), **shared)


def made(kind, **settings):
    """A strategy and its parties."""
    if issubclass(kind, LabelSharing):
        world = LightConsortium(pool=80)  # so that no party reaches its cap on nominations, a fifth
        return kind(oracle=world.oracle, budget=12, batch_size=4, **settings), world.parties()[:2]
    return kind(**SHORT, **settings), small_parties()


@pytest.mark.parametrize(
    "kind", [PredictionSharing, CollectiveLearning, FedMD, DSFL, FedCT, LabelSharing, C2AL]
)
def test_every_strategy_seals_its_predictions(kind):
    at_sites(*made(kind))
    assert envelopes_sent() == {"ciphertext"}


def test_a_site_takes_part_in_open_exchange_only_if_it_lists_it():
    strategy, parties = made(PredictionSharing, exchange="open")
    with pytest.raises(SetupError, match="doesn't allow this exchange"):
        at_sites(strategy, parties)
    assert {entry["kind"] for entry in audit_log()} == {"Declined"}
    assert 'add "open" to exchanges' in Path("sites/a/last_error.txt").read_text()

    at_sites(strategy, [amended(x, disclosure=Disclosure(exchanges=["open"])) for x in parties])
    assert envelopes_sent() == {"payload"}


@pytest.mark.parametrize("kind", [PredictionSharing, LabelSharing])
def test_the_embedded_engine_skips_the_cipher_only_unasked_and_gives_the_same_numbers(kind):
    unstated = simulate(*made(kind))
    assert (unstated.summary["exchange"], unstated.summary["cipher"]) == ("sealed", "skipped")
    for exchange in ("sealed", "open"):
        stated = simulate(*made(kind, exchange=exchange))
        assert (stated.summary["exchange"], "cipher" in stated.summary) == (exchange, False)
        same_scores(unstated, stated)


def test_a_simulated_party_that_lists_its_exchanges_is_held_to_them():
    parties = small_parties(disclosure=Disclosure(exchanges=["sealed"]))
    assert "cipher" not in simulate(PredictionSharing(**SHORT), parties).summary
    with pytest.raises(SetupError, match="allows only 'sealed'"):
        simulate(PredictionSharing(**SHORT, exchange="open"), parties)


@pytest.mark.parametrize("kind", [PredictionSharing, C2AL])
def test_a_sealed_simulations_report_has_the_diagnostics_of_an_open_one(kind):
    def drawn(exchange):
        result = simulate(*made(kind, exchange=exchange), out=exchange)
        found = sections([RunFolder.open(result.folder)], result.history.assign(seed=0), {})
        return {section.title: section.pictures for section in found}

    sealed, plain = drawn("sealed"), drawn("open")
    assert sealed.keys() == plain.keys()
    assert sealed["Agreement"] == plain["Agreement"]
    if kind is PredictionSharing:  # in label sharing, that section comes from the importances
        assert sealed["Who learned from whom"] == plain["Who learned from whom"]


def stop_after(last_round):
    def track(record):
        if record["round"] == last_round:
            raise KeyboardInterrupt

    return [track]


@pytest.fixture(scope="module")
def sealed_throughout(kind, tmp_path_factory, small_forests):
    out = tmp_path_factory.mktemp("whole")
    strategy, parties = made(kind, out=out)
    strategy = amended(strategy, parties=[party.name for party in parties])
    Wire(parties, folder=out / "parties").start(strategy)
    return load(out)


@pytest.mark.parametrize("last_round", [0, 1, 3])
@pytest.mark.parametrize("kind", [PredictionSharing, LabelSharing], scope="module")
def test_a_run_that_was_open_goes_on_sealed_to_the_same_numbers(
    kind, last_round, sealed_throughout
):
    strategy, parties = made(kind, out="run")
    strategy = amended(strategy, parties=[party.name for party in parties])
    stopping = amended(strategy, exchange="open", trackers=stop_after(last_round))
    with pytest.raises(KeyboardInterrupt):
        Wire(parties, folder="sites").start(stopping)

    before = len(audit_log())
    at_sites(amended(strategy, resume=True), parties)
    assert "payload" not in envelopes_sent(since=before)
    shutil.copytree("sites", "run/parties")
    same_scores(load("run"), sealed_throughout)


def test_a_run_that_stops_again_while_it_is_being_sealed_still_goes_on():
    strategy, parties = made(PredictionSharing, parties=ABC, out="run", wait=0)
    with pytest.raises(KeyboardInterrupt):
        Wire(parties, folder="sites").start(
            amended(strategy, exchange="open", trackers=stop_after(1))
        )

    def lose_the_repeat(name, request, reply):
        return False if isinstance(request, ResendRequest) else None

    with pytest.raises(RunError):
        Wire(parties, lose_the_repeat, folder="sites").start(amended(strategy, resume=True))
    at_sites(amended(strategy, resume=True), parties)
    assert load("run").summary["rounds"] == SHORT["rounds"]


def test_a_sealed_run_cannot_be_turned_into_an_open_one():
    wire = Wire(small_parties(), folder="sites")
    wire.start(PredictionSharing(parties=ABC, rounds=0))
    config = next(request for _, request, _ in wire.log if isinstance(request, PredictionConfig))
    renewal = Renewal.of(config.model_copy(update={"exchange": "open"}))
    with pytest.raises(Malformed, match="has its keys"):
        renewal.applied_to(config)
