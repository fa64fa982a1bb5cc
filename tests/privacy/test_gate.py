"""The gate by itself: for every reply and each of its fields, whether it may leave a party."""

import numpy as np
import pytest

from flower_cl import Disclosure
from flower_cl.privacy.gate import TO_COORDINATOR, TO_PEERS, UNDER_PRIVACY, Gate
from flower_cl.privacy.tally import Tally
from flower_cl.protocol import replies
from flower_cl.protocol.base import Body
from flower_cl.protocol.records import to_bytes
from flower_cl.storage.stores import FolderStore

HASH = "0" * 64
EXACT = np.array([[0.7123, 0.2877], [0.0451, 0.9549]], np.float32)
WORDS = np.arange(3, dtype=np.uint64)

PREDICTIONS = replies.Predictions(
    predictions=EXACT, score=0.5, class_counts=[3, 4], source="pretrained", ceiling=0.9,
    second_hand=[1], quantiles=[0.9, None],
)  # fmt: skip
VIEW = replies.ViewPredictions(party="a", view="linear", classes=[0, 1], predictions=EXACT)
LEVEL_ONE = replies.LevelOnePredictions(views=[VIEW])
CIPHERTEXT = replies.Ciphertext(ciphertext=WORDS, keys={"b": "00"})
DIGESTS = replies.KeyedDigests(pool=WORDS, test=WORDS)
OUTLINE = replies.Outline(columns=HASH, rows=HASH)
ID_COLUMN = replies.IdColumn(name=HASH, values=HASH, order=HASH)
EXAMPLES = [
    *(PREDICTIONS, VIEW, LEVEL_ONE, CIPHERTEXT, DIGESTS, OUTLINE, ID_COLUMN),
    replies.Plaintext(payload=PREDICTIONS),
    replies.Ready(),
    replies.Declined(code="error", count=1),
    replies.Profile(
        classes=["rare"], numbered=3, rows=5, fingerprint=HASH, max_rows=5, ids=[1], test_rows=7,
        test_fingerprint=HASH, start="changed", digests=DIGESTS, voucher=HASH, outline=OUTLINE,
        lacks_classes=True, id_columns=[ID_COLUMN], task="multi-label",
    ),
    replies.RunKey(public=HASH, signature="00"),
    replies.Sent(envelopes=[], dropped=["b"], score=0.5, test=0.5, alone=0.5, passed=True),
    replies.MaskedShare(share=WORDS, passed=True),
    replies.Nominations(places=[1], dropped=["b"]),
    replies.Landmarks(positions=[1]),
    replies.Votes(share=WORDS),
    replies.Outcome(
        scored_on="test", alone=0.5, together=0.5, standalone=0.5, base=0.5, kept_own=True,
        low=0.0, high=0.1, helped_by={"b": 1.0},
    ),
]  # fmt: skip

# What may leave, written apart from the gate's own lists, so that nothing joins those unnoticed.
PAYLOADS = {
    "Predictions": "predictions score class_counts source ceiling second_hand quantiles",
    "LevelOnePredictions": "views",
    "ViewPredictions": "party view classes predictions",
}
ANY_RUN = {
    "Ready": "",
    "Declined": "code count",
    "Profile": "classes numbered rows fingerprint max_rows ids test_rows test_fingerprint start "
    "digests voucher outline lacks_classes id_columns task",
}
KEYS = {"RunKey": "public signature", "Ciphertext": "ciphertext keys", "Sent": "envelopes"}
SCORED = {
    "Sent": "envelopes dropped score test alone passed",
    "Outcome": "scored_on alone together standalone base kept_own",
}
OPEN = ANY_RUN | SCORED | PAYLOADS | {"Plaintext": "payload"}
SEALED = ANY_RUN | KEYS | SCORED | {"Nominations": "places dropped"}
SUMMED = ANY_RUN | KEYS | {"MaskedShare": "share passed", "Outcome": ""}
PRIVATE = ANY_RUN | KEYS | {"Landmarks": "positions", "Votes": "share", "Outcome": ""}
PRIVATE["Profile"] = "rows fingerprint max_rows"

USUAL = Disclosure()
PRIVATE_GATES = {
    "private and open": Gate(USUAL, "open", private=True),
    "private and summed": Gate(USUAL, "summed", private=True),
    "open with a budget": Gate(Disclosure(epsilon=3), "open"),
    "sealed with a budget": Gate(Disclosure(epsilon=3), "sealed"),
}
GATES = {name: Gate(USUAL, name) for name in ("open", "sealed", "summed")} | PRIVATE_GATES


def let_out(release):
    """The fields that leave, for each class that isn't refused whole."""
    fields = {}
    for body in EXAMPLES:
        try:
            fields[type(body).__name__] = release(body).body.model_fields_set
        except TypeError as refusal:
            if "may not leave a party" not in str(refusal):
                raise
    return fields


def as_sets(listed, without=""):
    return {name: set(fields.split()) - set(without.split()) for name, fields in listed.items()}


def in_the_open(gate, payload):
    sent = replies.Sent(envelopes=[replies.Plaintext(payload=payload)])
    (envelope,) = gate.release(sent).body.envelopes
    return envelope.payload


def test_the_examples_have_every_reply_class_and_every_field():
    defined = {x for x in vars(replies).values() if isinstance(x, type) and issubclass(x, Body)}
    assert {type(body) for body in EXAMPLES} == defined - {Body}
    for body in EXAMPLES:
        assert body.model_fields_set == type(body).model_fields.keys()


@pytest.mark.parametrize(
    ("key", "fields"), [("intervals", {"low", "high"}), ("peer_help", {"helped_by"})]
)
def test_intervals_and_help_leave_only_by_choice_and_only_with_scores(key, fields):
    def more_than_usual(disclosure, exchange, **options):
        usual = let_out(Gate(USUAL, exchange, **options).release)["Outcome"]
        return let_out(Gate(disclosure, exchange, **options).release)["Outcome"] - usual

    chosen = Disclosure(**{key: True})
    for exchange in ("open", "sealed"):
        assert more_than_usual(chosen, exchange) == fields
        assert not more_than_usual(Disclosure(scores=False, **{key: True}), exchange)
    assert not more_than_usual(chosen, "summed")
    assert not more_than_usual(chosen, "open", private=True)
    assert not more_than_usual(Disclosure(epsilon=3, **{key: True}), "open")


def test_every_listed_field_exists():
    for listed in (*TO_COORDINATOR.values(), TO_PEERS, UNDER_PRIVACY):
        assert all(fields <= kind.model_fields.keys() for kind, fields in listed.items())


@pytest.mark.parametrize("name", GATES)
def test_only_listed_classes_and_fields_reach_the_coordinator(name):
    listed = {"open": OPEN, "sealed": SEALED, "summed": SUMMED}.get(name, PRIVATE)
    assert let_out(GATES[name].release) == as_sets(listed)


@pytest.mark.parametrize("name", GATES)
def test_only_payloads_reach_a_peer_and_none_under_privacy(name):
    listed = {} if name in PRIVATE_GATES else PAYLOADS
    assert let_out(GATES[name].release_to_peers) == as_sets(listed)


@pytest.mark.parametrize(
    ("exchange", "listed"), [("open", OPEN), ("sealed", SEALED), ("summed", SUMMED)]
)
def test_scores_and_class_counts_stay_at_a_party_that_withholds_them(exchange, listed):
    gate = Gate(Disclosure(scores=False, class_counts=False), exchange)
    withheld = f"score ceiling test passed class_counts {SCORED['Outcome']}"
    assert let_out(gate.release) == as_sets(listed, withheld)
    assert let_out(gate.release_to_peers) == as_sets(PAYLOADS, withheld)


@pytest.mark.parametrize("payload", [PREDICTIONS, LEVEL_ONE], ids=["predictions", "level 1"])
@pytest.mark.parametrize("name", [name for name in GATES if name != "open"])
def test_a_plaintext_leaves_only_in_open_exchange_even_beside_a_ciphertext(name, payload):
    assert len(GATES[name].release(replies.Sent(envelopes=[CIPHERTEXT])).body.envelopes) == 1
    with pytest.raises(TypeError, match="Plaintext may not leave"):
        GATES[name].release(
            replies.Sent(envelopes=[CIPHERTEXT, replies.Plaintext(payload=payload)])
        )


@pytest.mark.parametrize("precision", ["float32", "8-bit"])
@pytest.mark.parametrize("predictions", ["coarse", "rounded", "labels"])
def test_a_plaintext_is_rounded_and_cut_as_a_sealed_payload_is(predictions, precision):
    disclosure = Disclosure(predictions=predictions, scores=False, class_counts=False)
    plain, sealed = (Gate(disclosure, x, precision=precision) for x in ("open", "sealed"))
    exact = Gate(Disclosure(predictions="full"), precision=precision).as_received(VIEW).predictions
    for payload in (PREDICTIONS, LEVEL_ONE):
        assert to_bytes(in_the_open(plain, payload)) == to_bytes(sealed.as_received(payload))

    sent = in_the_open(plain, PREDICTIONS)
    (view,) = in_the_open(plain, LEVEL_ONE).views
    assert (sent.score, sent.ceiling, sent.class_counts) == (None, None, None)
    assert not np.array_equal(sent.predictions, exact)
    np.testing.assert_array_equal(view.predictions, sent.predictions)


def test_views_in_a_plaintext_count_against_the_cap(tmp_path):
    tally = Tally(FolderStore(tmp_path))
    gate = Gate(Disclosure(max_views=1), "open", run="run", tally=tally, pool=HASH)
    for _ in range(2):  # the same views count once
        in_the_open(gate, LEVEL_ONE)
    assert tally.totals()["views"] == 1
    other = replies.LevelOnePredictions(views=[VIEW.model_copy(update={"predictions": 1 - EXACT})])
    with pytest.raises(replies.Refusal, match="all the views"):
        in_the_open(gate, other)
