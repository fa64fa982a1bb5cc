import dataclasses
import json
import logging
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from flower_cl import Disclosure, LabelSharing, Party, PredictionSharing, RunError, SetupError, load
from flower_cl.methods.label_sharing.messages import CombineRequest
from flower_cl.methods.prediction_sharing.messages import TrainRequest
from flower_cl.metrics.peers import PartyLog
from flower_cl.protocol.records import from_records, to_records
from flower_cl.protocol.replies import Sent
from flower_cl.protocol.requests import Finish
from flower_cl.storage.files import read_archive
from tests.helpers import POOL, TEST, Wire, payloads, trio
from tests.methods.label_sharing.helpers import LightConsortium

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")

ABC, MARKER = list("abc"), "XYZZY"


def share(disclosure, **options):
    a, *others = trio(pool=POOL, test=TEST)
    wire = Wire([dataclasses.replace(a, disclosure=disclosure), *others], folder="sites")
    short = {"rounds": 2, "block": 1, "keep_own": False}
    wire.start(PredictionSharing(parties=ABC, exchange="open", **short | options))
    return wire


def sent_predictions(wire, name="a"):
    return [x.predictions for _, reply in wire.exchanged(Sent, name) for x in payloads(reply)]


def test_rounded_probabilities():
    tenths = np.concatenate(sent_predictions(share(Disclosure(predictions="rounded")))) * 10
    np.testing.assert_allclose(tenths, tenths.round(), atol=1e-5)


def test_labels_only_whatever_the_coordinator_asks():
    wire = share(Disclosure(predictions="labels"))
    assert [(x.dtype, x.ndim) for x in sent_predictions(wire)] == [(np.uint8, 1)] * 2
    assert sent_predictions(wire, "b")[0].ndim == 2


def test_scores_and_counts_can_be_withheld_and_the_party_still_learns():
    wire = share(Disclosure(scores=False, class_counts=False), out="run", keep_own=True)
    for _, reply in wire.exchanged(TrainRequest, "a") + wire.exchanged(Finish, "a"):
        for body in (reply, *payloads(reply)):
            told = {key for key, value in body if value is not None}
            assert told <= {"envelopes", "dropped", "predictions"}
    assert load("run").scores["together"].isna().tolist() == [True, False, False]
    assert wire.targets["a"][1] is not None
    (log,) = Path(wire.folder).glob("b/run-*/listening.zip")
    weights = PartyLog.restore(read_archive(log)).weights
    assert weights["a"] > 0.02 * sum(weights.values())


@pytest.mark.filterwarnings("ignore:Using 30 of 400 pool rows")
def test_a_cap_holds_over_all_runs_together():
    def distinct_rows(seed):
        return {
            row.round(4).tobytes()
            for row in sent_predictions(share(Disclosure(max_rows=30), seed=seed))[0]
        }

    assert len(distinct_rows(0) | distinct_rows(1)) == 30


def test_a_cap_is_enforced_against_a_coordinator_that_ignores_it():
    parties = trio(pool=POOL, disclosure=Disclosure(max_rows=30))
    wire = Wire(
        parties,
        lambda name, request, x: (
            x.model_copy(update={"max_rows": None}) if hasattr(x, "max_rows") else None
        ),
    )
    with pytest.raises(SetupError, match="more rows than it answers for"):
        wire.start(PredictionSharing(parties=ABC))


def test_label_sharing_obeys_the_same_choices():
    world = LightConsortium()
    wire = Wire(world.parties(disclosure=Disclosure(predictions="labels", scores=False)))
    wire.start(LabelSharing(parties=ABC, oracle=world.oracle, budget=20, exchange="open"))
    arrays = [
        x.numpy() for reply in wire.raw[1::2] for x in reply.content["flower_cl.arrays"].values()
    ]
    assert {(x.dtype.name, x.ndim) for x in arrays} == {("uint8", 1)}
    assert {reply.test for _, reply in wire.exchanged(CombineRequest)} == {None}


def test_the_audit_log_holds_everything_that_was_sent():
    wire = share(Disclosure(predictions="rounded"))
    entries = [json.loads(line) for line in Path("sites/a/audit.jsonl").read_text().splitlines()]
    sent = [x.content for x in wire.raw if x.content["flower_cl"].get("party") == "a"]
    assert [entry["body"] for entry in entries] == [
        json.loads(x["flower_cl"]["body"]) for x in sent
    ]
    logged = [
        np.load(Path("sites/a", name)) for entry in entries for name in entry["arrays"].values()
    ]
    np.testing.assert_array_equal(np.concatenate(logged), np.concatenate(sent_predictions(wire)))


def test_a_repeated_message_gets_the_saved_reply_and_changes_nothing(monkeypatch):
    class Twice(Wire):
        def call(self, message):
            first, _ = super().call(message)
            files = {path: path.read_bytes() for path in Path("sites").glob("*/run-*/*")}
            with monkeypatch.context() as patch:
                patch.setattr("flower_cl.Model.outputs", lambda *_: pytest.fail("It worked again."))
                second, seconds = super().call(message)
            assert second.content == first.content
            assert files == {path: path.read_bytes() for path in files}
            return second, seconds

    assert Twice(trio(pool=POOL), folder="sites").start(
        PredictionSharing(parties=ABC, rounds=1, block=1)
    )


def test_a_run_id_cannot_lead_out_of_the_folder():
    class Crafty(Wire):
        def call(self, message):
            message.content = to_records(*from_records(message.content))
            message.content["flower_cl"]["run"] = "/../../../x"
            return super().call(message)

        def _seen(self, message, reply):
            return reply

    with pytest.raises(SetupError, match="could not read the request"):
        Crafty(trio(pool=POOL), folder="sites").start(PredictionSharing(parties=ABC))


class XYZZYModel(LogisticRegression):
    def fit(self, rows, labels, **more):
        if len(rows) > 100:
            raise ValueError(f"patient {MARKER} is not a number")
        return super().fit(rows, labels, **more)


@pytest.mark.parametrize("quorum", [1, 2])
def test_a_marker_in_rows_model_and_exception_never_reaches_the_coordinator(quorum, caplog):
    world = LightConsortium()
    rows, labels = world.old
    parties = [
        Party(
            "a", XYZZYModel(), (rows.assign(note=MARKER), labels), pool=world.pool.assign(note="")
        ),
        Party(
            "b",
            LogisticRegression(),
            (rows.assign(note=""), labels),
            pool=world.pool.assign(note=""),
        ),
    ]
    wire, error = Wire(parties, folder="sites"), ""
    with caplog.at_level(logging.DEBUG, "flwr"):
        try:
            wire.start(PredictionSharing(parties=["a", "b"], rounds=2, quorum=quorum, out="run"))
        except RunError as stop:
            error = str(stop)
    assert bool(error) == (quorum == 2)
    received = [repr(dict(x.content["flower_cl"])).encode() for x in wire.raw]
    received += [array.data for x in wire.raw for array in x.content["flower_cl.arrays"].values()]
    everything = b"".join(
        [
            *received,
            error.encode(),
            caplog.text.encode(),
            *(x.read_bytes() for x in Path("run").iterdir()),
        ]
    )
    assert b"raised an error" in everything
    assert MARKER.encode() not in everything
    assert MARKER in Path("sites/a/errors.log").read_text()
